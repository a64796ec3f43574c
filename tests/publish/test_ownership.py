"""An output folder belongs to one job, and an export to one output folder."""

import shutil

import pytest
import yaml

from recsys_spark.config.publishing import FileExport
from recsys_spark.engine.storage.local import LocalFileSystem
from recsys_spark.errors import ConfigError
from recsys_spark.publish.exports.files import JsonFiles
from recsys_spark.runs.served_tables import RECOMMENDATIONS
from tests.helpers import write


def other_config(job, name, **changes):
    config = yaml.safe_load((job.folder / "job.yaml").read_text()) | changes
    write(job.folder / name, yaml.safe_dump(config))
    return config


@pytest.mark.parametrize("export", ["redis", "csv", "table"])
def test_a_trial_with_its_own_output_leaves_each_export_alone(published, export):
    others = (f"--set=export.{name}=null" for name in {"redis", "csv", "table"} - {export})
    trial = f"--set=output.path={published.folder}/trial", *others
    assert "Give this job an export of its own" in published.call("check", *trial)[2]
    status, _, errors = published.call("run", *trial)
    assert (status, f"The {export} export serves" in errors) == (2, True), errors
    assert published.served()[0] == published.stored("second")


@pytest.mark.slow
def test_a_copied_output_gets_the_exports_only_by_taking_them_over(published):
    shutil.copytree(published.out, published.folder / "copy")
    publish = "publish", "--run-id", "first", "--force"
    assert published.call(*publish, "--set", "output.path=copy")[0] == 2

    published.do(*publish, "--take-over", "--set", "output.path=copy")

    original, published.out = published.out, published.folder / "copy"
    assert published.served()[0] == published.stored("first")
    status, _, errors = published.call("rollback")
    assert (status, f"lists of {published.out}, and this job's output is {original}" in errors) == (
        2,
        True,
    )


def test_an_output_keeps_its_exports_under_a_symbolic_link(published):
    (published.folder / "link").symlink_to(published.out)
    published.do("check", "--set", f"output.path={published.folder}/link")


def test_a_second_job_cannot_use_the_first_one_s_output(published):
    url = other_config(published, "books.yaml")["export"]["redis"]["url"]
    other_config(
        published,
        "books.yaml",
        export={"redis": {"url": url, "prefix": "books"}},
        model={"rank": 3},
    )
    for command in (
        ["rollback"],
        ["run", "--resume", "--date", "2026-03-16"],
        ["run"],
        ["publish", "--run-id", "first", "--force"],
        ["check"],
    ):
        status, _, errors = published.call(*command, config="books.yaml")
        assert (status, "belongs to another job" in errors) == (2, True), command
    assert published.redis.keys("books:*") == []
    assert {folder.name for folder in published.out.glob("runs/*")} == {"first", "second"}


@pytest.mark.slow
def test_a_job_is_known_by_two_of_its_file_its_exports_and_its_settings(published):
    published.do("publish", "--run-id", "second", "--take-over")  # which records the job's file
    other_config(published, "renamed.yaml")
    prefix, rank = "--set=export.redis.prefix=new", "--set=model.rank=3"

    def is_taken_for_the_same(config, *changes):
        return not published.call("check", *changes, config=config)[1]["problems"]["output"]

    assert is_taken_for_the_same("renamed.yaml")
    assert is_taken_for_the_same("job.yaml", prefix) and is_taken_for_the_same("job.yaml", rank)
    (published.folder / "124").mkdir()
    other_config(published, "124/job.yaml")
    assert is_taken_for_the_same("124/job.yaml", rank)
    assert not is_taken_for_the_same("124/job.yaml", "--set=source.window_days=7")
    assert not is_taken_for_the_same("job.yaml", rank, "--set=export=null")
    assert not is_taken_for_the_same("renamed.yaml", rank)
    assert not is_taken_for_the_same("renamed.yaml", prefix)


def check_export_to(session, path):
    JsonFiles(session, FileExport(path=str(path)), RECOMMENDATIONS).check()


@pytest.mark.parametrize("file", ["json", "json/CURRENT"])
def test_an_export_does_not_replace_a_foreign_file(no_spark, tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    write(tmp_path / file, "theirs")
    with pytest.raises(ConfigError, match="Name a new folder"):
        check_export_to(no_spark, tmp_path / "json")


def test_an_overlapping_run_may_create_the_export_s_folder_during_the_check(
    no_spark, tmp_path, monkeypatch
):
    exists = LocalFileSystem.exists

    def exists_and_is_then_created(system, uri):
        found = exists(system, uri)
        (tmp_path / "json").mkdir(exist_ok=True)
        return found

    monkeypatch.setattr(LocalFileSystem, "exists", exists_and_is_then_created)
    check_export_to(no_spark, tmp_path / "json")
    assert (tmp_path / "json").is_dir()
