import json
from pathlib import Path

import pytest
import yaml

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.engine.spark.session import session_settings
from recsys_spark.pipeline import preflight
from tests.helpers import TOY, config_of, invoke, write


def test_run_and_show(spark, tmp_path, capsys):
    log = write(tmp_path / "log.csv", "user,item\n-7,x\n-7,y\nb,x\nb,z\n")
    titles = write(tmp_path / "titles.csv", "item,title\nz,[bold]Z\x1b[2J[/]\nx,Ex\n")
    sections = {
        "source": {"path": log, "user": "user", "item": "item"},
        "catalogue": {"path": titles, "item": "item"},
        "model": {"iterations": 2},
        "output": {"path": str(tmp_path / "out")},
    }
    config = write(tmp_path / "job.yaml", yaml.safe_dump(sections))

    status, output, errors = invoke(capsys, "run", config, "--json")
    assert (status, json.loads(output)["status"]) == (0, "published")
    assert "train: 2 of 2, loss" in errors

    shown = json.loads(invoke(capsys, "show", config, "-7", "--json")[1])
    assert [(row["item"], row["title"]) for row in shown["history"]] == [("x", "Ex"), ("y", None)]
    assert [row["item"] for row in shown["recommendations"]] == ["z"]
    assert "[bold]Z\\x1b[2J[/] [z]" in invoke(capsys, "show", config, "-7")[1]
    for arguments in (("show", config, "nobody"), ("run", config, "--set", "model.rnak=1")):
        status, output, errors = invoke(capsys, *arguments)
        assert (status, output, "Error: " in errors) == (2, "", True)


def test_the_config_wins_over_our_defaults_and_only_a_local_run_gets_loopback():
    config = config_of(spark={"spark.app.name": "config", "spark.master": "yarn"})
    cluster = session_settings(config.session)
    assert cluster["spark.app.name"] == "config"
    assert "spark.driver.bindAddress" not in cluster
    assert session_settings(config_of().session)["spark.driver.bindAddress"] == "127.0.0.1"


def test_a_folder_that_executors_cannot_see_is_caught(spark, tmp_path, monkeypatch):
    probe = preflight._probe  # as on another host, where the driver's paths lead nowhere

    def elsewhere(spark, libraries, paths):
        return probe(spark, libraries, {key: f"/elsewhere{path}" for key, path in paths.items()})

    config = LoadedConfig(config_of(output={"path": str(tmp_path)}), {})
    assert preflight.check_all(spark, config)["executors"] is None
    monkeypatch.setattr(preflight, "_probe", elsewhere)
    assert (
        "output.path is on the driver's own disk" in preflight.check_all(spark, config)["executors"]
    )
    monkeypatch.setattr(preflight, "_LIBRARIES", ["numpy", "no_such_library"])
    assert "lacks no_such_library" in preflight.check_all(spark, config)["executors"]


def test_no_error_names_a_user_or_a_column_that_is_not_configured(
    spark, job_file, tmp_path, capsys
):
    rows = "user,mail,item,t\nalice,a@example.org,x,soon\nbob,Smith, b@example.org,x,2026-03-15\n"
    source = {
        "path": write(tmp_path / "log.csv", rows),
        "user": "user",
        "item": "item",
        "time": "t",
    }
    config = job_file({"source": source})
    status, _, errors = invoke(capsys, "run", config, "--date", "2026-03-15")
    assert (status, "unreadable time" in errors, "'soon'" in errors) == (2, True, True)
    said = errors + "".join(invoke(capsys, "status", config)[1:])
    said += "".join(file.read_text() for file in tmp_path.glob("out/runs/*/*.*"))
    assert [text for text in ("alice", "bob", "example.org") if text in said] == []


def test_spark_s_temporary_folders_are_private(spark):
    spark.range(9).repartition(2).collect()
    root = Path(spark.sparkContext._temp_dir).parent.parent
    assert any(root.glob("blockmgr-*/*/shuffle_*")) and root.stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_a_caller_s_session_keeps_its_settings(spark, job_file, tmp_path, capsys):
    def state():
        return spark.sql("SET").collect(), spark.sparkContext.getCheckpointDir()

    spark.conf.set("spark.sql.session.timeZone", "UTC")
    spark.conf.unset("spark.sql.legacy.timeParserPolicy")
    source, before = TOY["source"] | {"timezone": "Asia/Shanghai"}, state()
    config = job_file(
        {"source": source, "model": {"name": "mllib_als", "rank": 2, "iterations": 1}}
    )
    for stage in ("ingest", "encode", "train"):
        assert invoke(capsys, stage, config, "--run-id", "a")[0] == 0
    assert state() == before
