"""`status` says what readers really get."""

import json
import shutil
from datetime import timedelta

import pytest

from tests.helpers import invoke, write

EXPORTS = ["csv", "json", "table", "similar_csv", "similar_json", "similar_table"]


def faults(job):
    """The faults by name. The plain command succeeds whatever they are."""
    found = {name: fault for name, fault in job.do("status")["serving"].items() if fault}
    assert job.call("status", "--max-age", 1e9)[0] == (4 if found else 0)
    return found


@pytest.mark.slow
def test_each_export_that_does_not_serve_the_live_run_is_named(released):
    """The job is one of release 0.2, whose exports recorded the least."""
    job = released.as_if_written_here()
    assert set(job.do("status")["serving"]) == {"recommendations", "similar", "redis", *EXPORTS}
    assert faults(job) == {}
    forgotten = job.do("status", "--set", "export.redis=null")["serving"]["redis"]
    assert "same config files" in forgotten

    job.redis.delete(job.redis.keys("recs:v:second:users:*")[0])
    assert "has lost some" in faults(job)["redis"]
    job.redis.flushall()
    write(job.folder / "csv/CURRENT", "first")
    shutil.rmtree(job.out / "runs/second/json")
    found = faults(job)
    assert set(found) == {"redis", "csv", "json"}
    assert "serves no lists" in found["redis"] and "serves run first" in found["csv"]
    assert "not served by redis and csv and json" in job.do("status")["problem"]

    job.do("publish", "--run-id", "second")
    assert faults(job) == {}
    part = next(job.out.glob("runs/second/json/part-*"))
    part.write_bytes(part.read_bytes()[:-1])
    next(job.out.glob("runs/second/recommendations/part-*")).unlink()
    assert set(faults(job)) == {"recommendations", "json", "table"}


def test_max_age_fails_for_no_lists_old_lists_and_a_server_that_is_down(
    shop, job_file, start_redis, capsys
):
    source = {"path": "unused", "user": "u", "item": "i"}
    file = job_file({"source": source, "output": {"path": shop.store.root.shown}})

    def status(*options):
        code, output, errors = invoke(capsys, "status", file, "--max-age", 30, *options)
        return code, output + errors

    assert status()[0] == 4 and "Nothing is published" in status()[1]
    run = shop.publish(shop.run("a", {"u": ["i"]}))
    assert status()[0] == 0

    server = start_redis()
    server.stop()
    code, said = status("--set", f"export.redis.url={server.url}")
    assert code == 4 and "could not be checked" in said and "not served" in said

    run.manifest.started -= timedelta(hours=31)
    run.save_manifest()
    assert status()[0] == 4 and "began 31.0 hours ago" in status()[1]
    assert status("--max-age", "nan")[0] == 2


def test_exports_may_be_ahead_while_another_run_switches(shop, job_file, tmp_path, capsys):
    export = {"json": {"path": str(tmp_path / "json")}}
    shop.publish(shop.run("a", {"u": ["i"]}), **export)
    shop.publish(shop.run("b", {"u": ["i"]}), **export)
    shop.store.make_live(shop.store.open("a"))
    source, output = {"path": "unused", "user": "u", "item": "i"}, {"path": shop.store.root.shown}
    file = job_file({"source": source, "output": output, "export": export})

    with shop.store.publishing_lock().held():
        code, said, _ = invoke(capsys, "status", file, "--max-age", 1, "--json")
    assert (code, json.loads(said)["serving"]["json"]) == (0, None)
    assert invoke(capsys, "status", file, "--max-age", 1)[0] == 4  # its driver has died
