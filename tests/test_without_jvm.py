"""`status`, `show` and `rollback` on local output, in a process that has no Java."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from recsys_spark.reader import recommendations
from tests.helpers import TOY, lists_of, write


@pytest.mark.slow
def test_status_show_and_rollback_start_no_jvm(run_job, start_redis, tmp_path):
    server = start_redis()
    titles = write(tmp_path / "titles.csv", "id,title\n1,One\n2,Two")
    job = TOY | {
        "model": {"name": "popular"},
        "catalogue": {"path": titles, "item": "id"},
        "export": {
            "csv": {"path": str(tmp_path / "csv")},
            "json": {},
            "redis": {"url": server.url},
        },
    }
    first, _ = (run_job(job, run_id=name) for name in ("first", "second"))

    def call(command, *more):
        words = [sys.executable, "-m", "recsys_spark", command, "job.yaml", *more, "--json"]
        environment = os.environ | {"JAVA_HOME": str(tmp_path / "none")}
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return json.loads(done.stdout) if done.returncode == 0 else done.stderr

    assert call("status")["live"]["run_id"] == "second"
    shown = call("show", "1")
    assert [row["item"] for row in shown["recommendations"]] == lists_of(first)["1"]
    rows = shown["history"] + shown["recommendations"]
    assert {row["item"]: row["title"] for row in rows if row["title"]} == {"1": "One", "2": "Two"}

    part = next(tmp_path.glob("csv/first/part-*"))
    whole = part.read_bytes()
    part.write_bytes(bytes(len(whole)))
    assert "Spark needs Java" in call("rollback")  # to write that export again
    part.write_bytes(whole)
    assert call("rollback")["live"] == (tmp_path / "csv/CURRENT").read_text() == "first"
    assert recommendations(server.client, "1")["version"] == "first"

    shutil.rmtree(tmp_path / "out/runs/first/ratings")
    assert "Run first is damaged: ratings/ cannot be read" in call("show", "1")
