"""Whatever has been damaged, there is a way forward, and the gate stays on."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from recsys_spark.runs.store import RunStore
from tests.helpers import write
from tests.redis_servers import wait_for


def empty_pointer(out):
    write(out / "CURRENT", "")


def damaged_manifest(out):
    write(out / "runs/second/manifest.json", '{"format_version": 1, "run')


def damaged_lists(out):
    for file in out.glob("runs/second/recommendations/*.parquet"):
        file.write_bytes(file.read_bytes()[:100])


DAMAGES = [empty_pointer, damaged_manifest, damaged_lists]


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.slow
def test_status_and_rollback_work_after_damage(published, damage):
    damage(published.out)
    status = published.do("status")
    assert (damage is damaged_lists) or "`rollback`" in status["problem"]
    assert published.do("rollback")["live"] == "first"
    assert published.served()[0] == published.stored("first")


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGES)
def test_the_gate_stays_on_after_damage_and_a_run_can_be_released(published, damage):
    damage(published.out)
    few = "--set", "source.where=user in ('u1', 'u2', 'u3')", "--set", "model.warm_start=true"
    status, _, errors = published.call("run", "--run-id", "third", *few)
    assert (status, "collapsed" in errors) == (3, True), errors
    published.do("publish", "--run-id", "third", "--force", *few)
    assert published.served()[0] == published.stored("third")


@pytest.mark.slow
def test_a_retry_mends_empty_pointers(published):
    empty_pointer(published.out)
    empty_pointer(published.folder / "csv")
    published.do("run", "--resume", "--date", "2026-03-16")
    assert published.served()[0] == published.stored("second")


def test_a_damaged_run_is_not_made_live(published):
    next(published.out.glob("runs/first/recommendations/*.parquet")).unlink()
    for command in (["rollback"], ["publish", "--run-id", "first", "--force"]):
        status, _, errors = published.call(*command)
        assert (status, "damaged: recommendations/" in errors) == (2, True), errors
    assert published.served()[0] == published.stored("second")


@pytest.mark.slow
def test_a_rollback_writes_files_again_that_have_been_lost(published):
    next(published.folder.glob("csv/first/part-*")).unlink()
    lines = next(published.out.glob("runs/first/json/part-*"))
    lines.write_text(lines.read_text()[:-20])
    published.do("rollback")
    assert published.served()[0] == published.stored("first")


def test_a_retry_that_waits_for_a_rollback_does_not_undo_it(published, spark, capsys):
    store, file = RunStore(spark, str(published.out)), published.out / "runs/second/manifest.json"

    def set_status(status):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"status": status}))

    set_status("publishing")  # killed just before CURRENT moved
    write(published.out / "CURRENT", "first")
    retry = "run", "--resume", "--date", "2026-03-16"
    with ThreadPoolExecutor() as pool:
        with store.publishing_lock().held():
            waiting = pool.submit(_in_session, spark, published.call, *retry)
            wait_for(lambda: "Waiting for another" in capsys.readouterr().err or waiting.done())
            set_status("rolled_back")
        assert waiting.result()[0] == 3
    assert store.live_id() == "first"


def _in_session(spark, call, *arguments):
    spark._jvm.SparkSession.setActiveSession(spark._jsparkSession)
    return call(*arguments)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.slow
def test_a_full_disk_gets_a_line(published, monkeypatch):
    def write_to_a_full_disk(*_):
        published.spark._jvm.java.io.FileOutputStream("/dev/full").write(1)

    monkeypatch.setattr("recsys_spark.engine.spark.engine.SparkTable.save", write_to_a_full_disk)
    status, _, errors = published.call("run")
    assert (status, "Traceback" in errors, "A disk is full" in errors) == (1, False, True)


def test_a_date_in_the_future_is_refused_and_holds_no_later_night(published):
    status, _, errors = published.call("run", "--date", "2062-03-16")
    assert (status, "in the future" in errors) == (2, True)

    file = published.out / "runs/second/manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"date": "2062-03-16"}))
    published.do("publish", "--run-id", "first", "--set", "export=null")
