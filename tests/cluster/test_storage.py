"""Nights on HDFS and on S3, with drivers that overlap or are killed while a reader watches."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.cluster.readers import current, exported_lists, stored_lists
from tests.helpers import daily_log, documented, write
from tests.processes import Job, wait_for

pytestmark = pytest.mark.cluster

USERS = 200
MODEL = {"name": "als", "rank": 4, "iterations": 2, "alpha": 2, "regularization": 0.1}
COMMITTER = "spark.hadoop.fs.s3a.committer.name"


def documented_s3_settings():
    return yaml.safe_load(documented("reference/deployment.md", "## S3"))["spark"]


class Nights:
    """A job whose source, output and JSON export are in one folder of HDFS or S3."""

    def __init__(self, files, folder, environment, settings):
        self.files, self._folder, self._environment = files, folder, environment
        self.out, self.json = f"{folder.name}/out", f"{folder.name}/json"
        source = daily_log(folder)
        files.write(f"{folder.name}/log/a.parquet", Path(source["path"]).read_bytes())
        job = {
            "source": source | {"path": f"{files.url}/{folder.name}/log"},
            "model": MODEL,
            "output": {"path": f"{files.url}/{self.out}", "keep_runs": 2},
            "export": {"json": {"path": f"{files.url}/{self.json}"}},
            "spark": settings
            | {
                "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
                "spark.sql.shuffle.partitions": "2",
            },
        }
        write(folder / "job.yaml", yaml.safe_dump(job))

    def start(self, command, *options):
        command = "recsys-spark", command, "job.yaml", *options
        return Job(self._folder, *command, env=self._environment)

    def live(self):
        return current(self.files, self.out), current(self.files, self.json)

    @contextmanager
    def watched(self):
        """Gives the lists of each version that a reader saw. A version never changes."""
        seen, stop = {}, []

        def watch():
            wait_for(lambda: stop or "CURRENT" in self.files.names(self.out), 600, 0.2)
            while not stop:
                for read, folder in ((stored_lists, self.out), (exported_lists, self.json)):
                    version = current(self.files, folder)
                    lists = read(self.files, folder, version)
                    assert len(lists) == USERS and seen.setdefault(version, lists) == lists
                time.sleep(0.2)

        with ThreadPoolExecutor() as pool:
            watcher = pool.submit(watch)
            try:
                yield seen
            finally:
                stop.append(True)
            watcher.result()


@pytest.mark.parametrize("system", ["hdfs", "s3"])
def test_overlap_kills_resume_retention_and_rollback(
    request, environment, start_redis, tmp_path, system
):
    files, server = request.getfixturevalue(system), start_redis()
    settings = files.settings | documented_s3_settings() if system == "s3" else {}
    nights = Nights(files, tmp_path, environment, settings)
    redis = "--set", f"export.redis.url={server.url}"
    exports = *redis, "--set", "export.table.name=lists"

    with nights.watched() as seen:
        slowly = *redis, "--set", "export.redis.max_lists_per_second=15"
        both = [nights.start("run", "--run-id", name, *slowly) for name in "ab"]
        assert any("Waiting for another process" in each.succeeds().output for each in both)
        both[1].succeeds()
        before = server.client.get("recs:current")
        assert nights.live() == (before, before)

        for moment in (
            lambda: any(name.startswith(".parts") for name in files.names(f"{nights.json}/c")),
            lambda: current(files, nights.json) == "c",  # the table and CURRENT are still to come
        ):
            attempt = nights.start("run", "--run-id", "c", "--resume", *exports)
            attempt.wait_until_said("export: started", 300)
            wait_for(moment)
            attempt.kill()
            assert nights.live()[0] == before

        last = nights.start("run", "--resume", *exports).succeeds()
        assert "Resuming run c at export" in last.output and nights.live() == ("c", "c")
        assert set(files.names(f"{nights.out}/runs")) == {before, "c"}
        assert set(files.names(nights.json)) == {before, "c", "CURRENT"}

        nights.start("rollback", *exports).succeeds()
        assert (*nights.live(), server.client.get("recs:current")) == (before,) * 3
        nights.start("status", "--max-age", 1, *exports).succeeds()

    assert {before, "c"} <= set(seen) and seen["c"] == seen[before]


@pytest.mark.parametrize("committer", ["file", "directory", "magic"])
def test_each_committer_publishes_night_after_night(s3, environment, tmp_path, committer):
    settings = s3.settings | documented_s3_settings() | {COMMITTER: committer}
    settings["spark.hadoop.fs.s3a.committer.staging.conflict-mode"] = "replace"
    nights = Nights(s3, tmp_path, environment, settings)

    for run_id, day in (("first", "2026-03-15"), ("second", "2026-03-16")):
        nights.start("run", "--run-id", run_id, "--date", day).succeeds()
        lists = stored_lists(s3, nights.out, run_id)
        assert len(lists) == USERS and exported_lists(s3, nights.json, run_id) == lists

    assert nights.live() == ("second", "second")
    summary = s3.read(f"{nights.json}/second/_SUCCESS")  # the classic committer's is empty
    assert json.loads(summary or '{"committer": "file"}')["committer"] == committer


def test_without_the_connector_the_error_names_the_package(environment, tmp_path):
    job = {"source": daily_log(tmp_path), "output": {"path": "s3a://bucket/out"}}
    write(tmp_path / "job.yaml", yaml.safe_dump(job))
    done = Job(tmp_path, "recsys-spark", "run", "job.yaml", env=environment).ends_with(2)
    assert "--packages org.apache.hadoop:hadoop-aws:3." in done.output
