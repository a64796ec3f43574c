"""`run`, `evaluate` and `open_run`."""

import datetime
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pyspark.sql import DataFrame, SparkSession

from recsys_spark.api.result import Result
from recsys_spark.config.days import as_date
from recsys_spark.config.documents import Layer
from recsys_spark.config.loading import LoadedConfig, load_config
from recsys_spark.engine.spark.compatibility import check_not_connect
from recsys_spark.engine.spark.session import library_session
from recsys_spark.engine.spark.spec import SessionSpec
from recsys_spark.errors import ConfigError, Held
from recsys_spark.evaluation import compare
from recsys_spark.pipeline import resume as retry
from recsys_spark.pipeline.runner import Consent, run_stages
from recsys_spark.progress import Progress
from recsys_spark.runs.stages import STAGES
from recsys_spark.runs.store import RunStore
from recsys_spark.tables import given

Configs = Layer | Sequence[Layer]
Day = datetime.date | str | None

_OF_GIVEN_EVENTS = {"source": {"table": given.NAME, "path": None, "sql": None, "format": None}}


def run(
    config: Configs,
    spark: SparkSession | None = None,
    events: DataFrame | None = None,
    *,
    date: Day = None,
    run_id: str | None = None,
    resume: bool = False,
    take_over: bool = False,
) -> Result:
    """Runs every stage and publishes the lists, as `recsys-spark run` does.

    Args:
        config: A YAML file's path, a dict of its sections, or a list of those to overlay.
        spark: The session. By default it is that of `events`, the active one, or a new one.
        events: Rows to use in place of the source's table. `source` still names their columns.
        date: The last day whose events count. By default it is the newest in the data.
        run_id: The run's id. By default it is a new one.
        resume: Whether to continue that date's run, if there is one.
        take_over: Whether to publish even if the output or an export is another job's.

    Raises:
        ConfigError, InputError: The config or the data is at fault, and nothing is published.
        Held: The gate holds the run. `open_run` opens it by the error's `run_id`.

    Example::

        result = recsys_spark.run("job.yaml", spark=spark, events=clicks)
        result.recommendations.show()
    """
    with _job(config, spark, events) as (spark, loaded):
        how = run_id, as_date(date, loaded.config), Progress(), Consent(take_over=take_over)
        done = (
            retry.resume(spark, loaded, *how) if resume else run_stages(spark, loaded, STAGES, *how)
        )
    if done.manifest.exit_status == Held.exit_status:
        raise Held(str(done.manifest.error), done.id)
    return Result(done)


def evaluate(
    config: Configs,
    spark: SparkSession | None = None,
    events: DataFrame | None = None,
    *,
    date: Day = None,
) -> Result:
    """Compares models on held-out events, as `recsys-spark evaluate` does. Publishes nothing.

    The arguments are those of `run`.

    Example::

        recsys_spark.evaluate("job.yaml", spark=spark).metrics.loc["ndcg@20"]
    """
    with _job(config, spark, events) as (spark, loaded):
        return Result(compare.evaluate(spark, loaded, as_date(date, loaded.config), Progress()))


def open_run(
    output: str | os.PathLike[str], run_id: str | None = None, spark: SparkSession | None = None
) -> Result:
    """Opens a stored run or evaluation.

    Args:
        output: The config's `output.path`.
        run_id: By default, the live run.
        spark: The session. By default it is the active one, or a new one.

    Example::

        recsys_spark.open_run("out/").list_of("some-user")
    """
    with library_session(spark, SessionSpec({})) as spark:
        runs = RunStore(spark, os.fspath(output))
        if run_id is None:
            return Result(runs.open_live())
        return Result(
            next((each for each in runs.studies() if each.has(run_id)), runs).open(run_id)
        )


@contextmanager
def _job(
    config: Configs, spark: SparkSession | None, events: DataFrame | None
) -> Iterator[tuple[SparkSession, LoadedConfig]]:
    layers: list[Layer] = [*config] if isinstance(config, list | tuple) else [config]  # type: ignore[list-item]
    if events is not None:
        if not hasattr(events, "sparkSession"):
            raise ConfigError("events must be a Spark DataFrame. Use spark.createDataFrame.")
        spark = spark or events.sparkSession
        check_not_connect(spark, {})
        layers.append(_OF_GIVEN_EVENTS)
    loaded = load_config(layers)
    with given.giving(events), library_session(spark, loaded.config.session) as spark:
        yield spark, loaded
