"""What a run leaves for Prometheus, and the recent nights in its report."""

import json
import re
from unittest.mock import Mock

import pytest
from prometheus_client.parser import text_string_to_metric_families

from recsys_spark.config.publishing import Mlflow
from recsys_spark.publish.monitoring import tracking
from tests.helpers import daily_log, invoke
from tests.processes import free_port


def scraped(file):
    """The output's label, and each value by its metric's name and other labels' values."""
    families = text_string_to_metric_families(file.read_text())
    samples = [sample for family in families for sample in family.samples]
    (output,) = {sample.labels.pop("output") for sample in samples}
    keys = [(each.name.removeprefix("recsys_spark_"), *each.labels.values()) for each in samples]
    assert len(set(keys)) == len(keys)
    return output, dict(zip(keys, (each.value for each in samples), strict=True))


@pytest.mark.slow
def test_each_outcome_reaches_the_metrics_and_the_report(spark, job_file, tmp_path, capsys):
    out, copy = tmp_path / 'the "out"', tmp_path / "textfiles/recs.prom"
    job = {
        "source": daily_log(tmp_path, last_day_rows=30),
        "model": {"name": "popular"},
        "output": {"path": str(out)},
        "monitoring": {"prometheus_file": str(copy)},
    }

    def call(command, *options):
        status, output, errors = invoke(capsys, command, job_file(job), *options, "--json")
        assert copy.read_text() == (out / "metrics.prom").read_text()
        label, values = scraped(copy)
        assert label == str(out)
        return status, json.loads(output or "{}"), errors, values

    call("run", "--run-id", "a", "--date", "2026-03-14")
    evaluated = "--set", "evaluate.every_run=true"
    _, b, _, values = call("run", "--run-id", "b", "--date", "2026-03-15", *evaluated)
    ndcg = b["evaluation"]["models"]["popular"]["metrics"]["ndcg@20"]["value"]
    assert values["run_metric", "popular", "ndcg@20"] == ndcg
    assert (values["run_size", "events"], values[("run_exit_status",)]) == (14 * 300, 0)
    assert values["run_stage_seconds", "export"] == b["seconds"]["export"]
    assert scraped(out / "runs/b/metrics.prom")[1].items() < values.items()
    began = values[("live_start_timestamp_seconds",)]
    assert began == values[("run_start_timestamp_seconds",)]

    copy.unlink()  # as if the driver had been killed before it wrote that
    assert call("run", "--resume", "--date", "2026-03-15", *evaluated)[3] == values

    status, _, _, values = call("run", "--run-id", "thin")
    assert status == values[("run_exit_status",)] == 3
    assert {("run_info", "thin", "2026-03-16", "held"), ("live_info", "b", "2026-03-15")} < {
        *values
    }
    page = (out / "runs/thin/report.html").read_text().split("Recent nights")[1]
    nights = re.findall(r"<th>(2026-\d\d-\d\d).*?>([\d,]+)</td>", page, re.DOTALL)
    assert nights == [("2026-03-14", "4,200"), ("2026-03-15", "4,200"), ("2026-03-16", "3,930")]

    # An MLflow server that is down costs a warning, and hides no error.
    mlflow = "--set", f"monitoring.mlflow.tracking_uri=http://127.0.0.1:{free_port()}"
    status, _, errors, values = call("run", "--set", "source.user=missing", *mlflow)
    assert status == values[("run_exit_status",)] == 2 and "not be logged to MLflow" in errors
    assert values[("live_start_timestamp_seconds",)] == began

    assert call("rollback")[3][("live_start_timestamp_seconds",)] < began


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ({"tracking_uri": "databricks"}, "/Shared/recsys-spark"),
        ({"tracking_uri": "databricks://profile", "experiment": "/Users/me/a"}, "/Users/me/a"),
        ({"tracking_uri": "http://127.0.0.1"}, "recsys-spark"),
    ],
)
def test_an_experiment_on_databricks_has_an_absolute_path(monkeypatch, given, name):
    client = Mock()
    monkeypatch.setattr(tracking, "check_installed", Mock())
    monkeypatch.setattr(tracking, "_client", lambda _: client)
    tracking.check_server(Mlflow(**given))
    client.get_experiment_by_name.assert_called_once_with(name)
