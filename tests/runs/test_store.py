import pytest

from recsys_spark.errors import Failure, UserError
from recsys_spark.runs.store import RunStore
from tests.helpers import write


@pytest.mark.parametrize("run_id", ["..", "a/b", "_hidden", "a=b", "*", "CURRENT"])
def test_a_run_id_is_one_plain_name(no_spark, tmp_path, run_id):
    with pytest.raises(UserError, match="A run id"):
        RunStore(no_spark, str(tmp_path)).begin(run_id)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("notes.txt", "mine", "is not a run"),
        ("manifest.json", '{"name": "mine"}', "not ours"),
        ("manifest.json", '{"format_version": 99}', "newer recsys-spark"),
        (
            "manifest.json",
            '{"format_version": 1, "run_id": "a", "status": "published"}',
            "published",
        ),
    ],
)
def test_a_new_run_replaces_only_an_unfinished_one(no_spark, tmp_path, name, text, message):
    write(tmp_path / "runs/a" / name, text)
    with pytest.raises(UserError, match=message):
        RunStore(no_spark, str(tmp_path)).begin("a")
    assert (tmp_path / "runs/a" / name).read_text() == text


def test_an_output_that_cannot_be_written_is_named(no_spark, tmp_path):
    with pytest.raises(UserError, match="Cannot write"):
        RunStore(no_spark, write(tmp_path / "file", "")).begin("a")


def test_a_driver_that_loses_its_lock_in_mid_write_changes_nothing(spark, tmp_path):
    store = RunStore(spark, str(tmp_path))
    run = store.begin("a")
    run.write("ratings", spark.range(3))  # as the driver that took over has published it

    def stall(batches):
        for lock in tmp_path.glob("_locks/*"):
            lock.unlink()
        yield from batches

    with store.lock("a").held() as lease, pytest.raises(Failure, match="stalled"):
        run.hold(lease)
        run.write("ratings", spark.range(5, numPartitions=1).mapInArrow(stall, "id long"))
    assert run.read("ratings").count() == 3
    assert {path.name for path in tmp_path.glob("runs/a/*")} == {"ratings", "manifest.json"}
