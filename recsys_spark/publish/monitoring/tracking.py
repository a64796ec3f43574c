"""Logs a run to an MLflow tracking server."""

import os
import posixpath
import re
import time
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from recsys_spark.config.publishing import Mlflow
from recsys_spark.errors import ConfigError, Failure, describe
from recsys_spark.masking import masked
from recsys_spark.publish.monitoring import measures
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.store import MANIFEST, Run, RunStore

_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # By default a server that is down would hold up the night for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # which --json needs for itself
}


def check_installed() -> None:
    if not find_spec("mlflow"):
        raise ConfigError("monitoring.mlflow needs an extra: pip install 'recsys-spark[mlflow]'.")


def check_server(config: Mlflow) -> None:
    check_installed()
    try:
        _client(config).get_experiment_by_name(_experiment_name(config))
    except Exception as error:
        raise Failure(f"MLflow failed. Check monitoring.mlflow. {describe(error)}") from None


def log_run(run: Run, store: RunStore, config: Mlflow) -> None:
    """Logs each attempt as a new MLflow run, since MLflow cannot change a logged parameter."""
    from mlflow.entities import Metric, Param

    client, manifest, name = _client(config), run.manifest, _experiment_name(config)
    found = client.get_experiment_by_name(name)
    experiment = found.experiment_id if found else client.create_experiment(name)
    tags = {"status": manifest.status, "date": str(manifest.date), "output": masked(store.root)}
    started = int(manifest.started.timestamp() * 1000)
    tracked = client.create_run(experiment, started, tags, run.id).info.run_id
    now = int(time.time() * 1000)
    metrics = [Metric(_key(name), value, now, 0) for name, value in _metrics(manifest)]
    client.log_batch(tracked, metrics, [Param(*each) for each in _parameters(manifest)])
    client.set_terminated(tracked, "FAILED" if manifest.exit_status else "FINISHED")
    client.log_text(tracked, manifest.model_dump_json(indent=2), MANIFEST)


def _experiment_name(config: Mlflow) -> str:
    """Returns the name, which on Databricks must be an absolute path in the workspace."""
    is_databricks = config.tracking_uri.partition(":")[0] == "databricks"
    return posixpath.join("/Shared", config.experiment) if is_databricks else config.experiment


def _client(config: Mlflow) -> Any:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    return MlflowClient(config.tracking_uri)


def _metrics(run: Manifest) -> Iterator[tuple[str, float]]:
    groups: dict[str, Any] = {
        "count": measures.counts(run),
        "seconds": run.seconds,
        "figure": measures.list_figures(run),
        "validation_ndcg": measures.validation_ndcg(run),
        "metric": {".".join(key): value for key, value in measures.metrics(run).items()},
    }
    yield "exit_status", run.exit_status or 0
    for group, values in groups.items():
        yield from ((f"{group}.{name}", value) for name, value in values.items())


def _parameters(run: Manifest) -> Iterator[tuple[str, str]]:
    """Yields the model's settings as they were used, including automatic ones."""
    for name, value in run.model.items():
        if isinstance(value, str | int | float):
            yield f"model.{name}", str(value)
    if run.ranker:
        yield "ranker", run.ranker.chosen


def _key(name: str) -> str:
    """Replaces the punctuation that MLflow does not allow in a name."""
    return re.sub(r"[^\w.-]", "_", name.replace("@", "_at_"))
