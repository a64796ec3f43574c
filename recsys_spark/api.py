"""The job as Python functions. See docs/guide/8-pyspark.md."""

import datetime
import html
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.config.documents import Layer
from recsys_spark.config.loading import LoadedConfig, as_date, load_config
from recsys_spark.config.recommend import MAIN
from recsys_spark.engine.spark.session import library_session
from recsys_spark.engine.spark.spec import SessionSpec
from recsys_spark.errors import ConfigError, Held, InputError, suggest
from recsys_spark.estimator.model import ALSModel
from recsys_spark.evaluation import carousels, replay
from recsys_spark.inference import audience
from recsys_spark.models.registry import spec_class
from recsys_spark.pipeline import resume as retry
from recsys_spark.pipeline.runner import Consent, run_stages
from recsys_spark.progress import Progress
from recsys_spark.runs import served_tables
from recsys_spark.runs.results import Outcome
from recsys_spark.runs.stages import STAGES
from recsys_spark.runs.store import REPORT, Run, RunStore
from recsys_spark.tables.opening import GIVEN_TABLE, giving

Configs = Layer | Sequence[Layer]
Day = datetime.date | str | None

_GIVEN_SOURCE = {"source": {"table": GIVEN_TABLE, "path": None, "sql": None, "format": None}}


class Result:
    """What `run`, `evaluate` and `open_run` return. A notebook shows it as its report.

    Its DataFrames read the run's folder, so they last until retention removes that.

    Example::

        result.recommendations.join(customers, "user")
        result.lists["again"]
        result.model.transform(pairs)
    """

    def __init__(self, run: Run) -> None:
        self._run, self._manifest = run, run.manifest

    @property
    def run_id(self) -> str:
        """The id by which `open_run` and the commands find the run."""
        return self._run.id

    @property
    def date(self) -> datetime.date | None:
        """The last day whose events count."""
        return self._manifest.date

    @property
    def manifest(self) -> dict[str, Any]:
        """All that manifest.json holds, which docs/reference/output.md describes."""
        return self._manifest.model_dump(mode="json")

    @property
    def recommendations(self) -> DataFrame:
        """The main list, with a row for each `user`. In an evaluation it is the first model's."""
        return self._table(next(iter(self._tables.values())))

    @property
    def lists(self) -> dict[str, DataFrame]:
        """The main list as "main", and each carousel. An evaluation uses the names in `metrics`."""
        return {name: self._table(table) for name, table in self._tables.items()}

    @property
    def similar_items(self) -> DataFrame:
        """Each `item`'s list, if the config has `recommend.similar_items`."""
        return self._table("similar")

    @property
    def bought_together(self) -> DataFrame:
        """Each `item`'s list, if the config has `recommend.bought_together`."""
        return self._table("bought_together")

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each metric, and a column for each model that was evaluated.

        A run also has the column "served", with the dispersion and the change of its main list.
        """
        found = {label: outcome.metrics for label, outcome in self._outcomes().items()}
        if self._manifest.status != "evaluated":
            found["served"] = self._manifest.lists
        values = {label: {k: v.value for k, v in own.items()} for label, own in found.items()}
        return pd.DataFrame(values)

    @cached_property
    def model(self) -> ALSModel:
        """The run's ALS, which answers by real ids. It knows neither the ranker nor the rules."""
        summary = self._manifest.model
        if not (self._run.has("model") and summary and spec_class(summary).has_factors):
            raise InputError(f"Run {self.run_id} has no model with factors. Use its lists.")
        folder, source = self._run.folder / "model", self._manifest.config["source"]
        model = ALSModel.read().session(folder.spark).load(str(folder))
        return model.setUserCol(source["user"]).setItemCol(source["item"])

    @property
    def report(self) -> str:
        """The text of report.html."""
        return (self._run.folder / REPORT).read_text()

    def list_of(self, user: str | int, name: str | None = None) -> list[str]:
        """Returns the items of one user's list, best first.

        Args:
            user: The user's id. A run's ids are text, and an integer stands for its digits.
            name: A key of `lists`. By default it is the first.

        Returns:
            The items' ids, as text.

        Raises:
            InputError: The run has no such list, or none for that user.
        """
        if (table := self._tables.get(name or next(iter(self._tables)))) is None:
            raise InputError(f"There is no list {name!r}.{suggest(str(name), self._tables)}")
        if not (rows := self._run.rows_with(table, "user", [str(user)])):
            raise InputError(f"Run {self.run_id} has no list for {user!r}. Check the id.")
        return rows[0]["items"]

    def users_for(self, items: Sequence[str | int] | str | int, k: int = 1000) -> DataFrame:
        """Returns the users to tell about some items, by the run's ranker and under its rules.

        A user is among them only if their main list could hold the item. For an episode, it must
        be their next.

        Args:
            items: The items' ids, up to 1,000. A new item needs `catalogue.released`.
            k: The most users for each item.

        Returns:
            The columns item, rank (from 1), user and score.

        Raises:
            InputError: The run does not know an item, or its rules let no list hold it.

        Example::

            recsys_spark.open_run("out/").users_for(["v42"], k=1000).show()
        """
        ids = [items] if isinstance(items, str | int) else items
        with library_session(self._run.folder.spark, SessionSpec({})):
            return audience.users_for(self._run, [str(each) for each in ids], k)

    def __repr__(self) -> str:
        return f"<Result of {self.run_id} for {self.date}: {self._manifest.status}>"

    def _repr_html_(self) -> str:
        """Shows the report in a frame, so that its styles do not affect the notebook."""
        size = 'style="width: 100%; height: 800px; border: 0"'
        return f'<iframe sandbox {size} srcdoc="{html.escape(self.report)}"></iframe>'

    @cached_property
    def _tables(self) -> dict[str, str]:
        if self._manifest.status == "evaluated":
            return {label: f"lists/{label}" for label in self._outcomes()}
        return {name: served_tables.list_table(name) for name in (MAIN, *self._manifest.carousels)}

    def _outcomes(self) -> dict[str, Outcome]:
        if not (main := self._manifest.evaluation):
            return {}
        return {
            carousels.table_name(name, label): outcome
            for name, evaluation in ({MAIN: main} | main.carousels).items()
            for label, outcome in evaluation.models.items()
        }

    def _table(self, name: str) -> DataFrame:
        if not self._run.has(name):
            raise InputError(f"Run {self.run_id} has no {name}/. Check its config and its status.")
        return self._run.read(name)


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

    Returns:
        The published run.

    Raises:
        ConfigError, InputError: The config or the data is at fault, and nothing is published.
        Held: The gate holds the run. `open_run` opens it by the error's `run_id`.

    Example::

        result = recsys_spark.run("job.yaml", spark=spark, events=clicks)
        result.recommendations.show()
    """
    with _job(config, spark, events) as (spark, loaded):
        day, consent = as_date(date, loaded.config), Consent(take_over=take_over)
        if resume:
            done = retry.resume(spark, loaded, run_id, day, Progress(), consent)
        else:
            done = run_stages(spark, loaded, STAGES, run_id, day, Progress(), consent)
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

    Args:
        config: A YAML file's path, a dict of its sections, or a list of those to overlay.
        spark: The session. By default it is that of `events`, the active one, or a new one.
        events: Rows to use in place of the source's table. `source` still names their columns.
        date: The last day whose events count. By default it is the newest in the data.

    Returns:
        The evaluation, whose `metrics` has a column for each model.

    Example::

        recsys_spark.evaluate("job.yaml", spark=spark).metrics.loc["ndcg@20"]
    """
    with _job(config, spark, events) as (spark, loaded):
        return Result(replay.evaluate(spark, loaded, as_date(date, loaded.config), Progress()))


def open_run(
    output: str | os.PathLike[str], run_id: str | None = None, spark: SparkSession | None = None
) -> Result:
    """Opens a stored run or evaluation.

    Args:
        output: The config's `output.path`.
        run_id: The run or evaluation to open. By default it is the live run.
        spark: The session. By default it is the active one, or a new one.

    Returns:
        The run or the evaluation, whose tables are read when they are used.

    Example::

        recsys_spark.open_run("out/").list_of("some-user")
    """
    with library_session(spark, SessionSpec({}, output_path=os.fspath(output))) as spark:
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
        layers.append(_GIVEN_SOURCE)
    loaded = load_config(layers)
    with library_session(spark, loaded.config.session, giving(events)) as spark:
        yield spark, loaded
