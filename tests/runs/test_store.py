import pytest

from recsys_spark.errors import UserError
from recsys_spark.runs.store import RunStore
from tests.helpers import write


@pytest.mark.parametrize("run_id", ["..", "a/b", "_hidden", "a=b", "*", "CURRENT"])
def test_a_run_id_is_one_plain_name(spark, tmp_path, run_id):
    with pytest.raises(UserError, match="A run id"):
        RunStore(spark, str(tmp_path)).begin(run_id)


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
def test_a_new_run_replaces_only_an_unfinished_one(spark, tmp_path, name, text, message):
    write(tmp_path / "runs/a" / name, text)
    with pytest.raises(UserError, match=message):
        RunStore(spark, str(tmp_path)).begin("a")
    assert (tmp_path / "runs/a" / name).read_text() == text


def test_an_output_that_cannot_be_written_is_named(spark, tmp_path):
    with pytest.raises(UserError, match="Cannot write"):
        RunStore(spark, write(tmp_path / "file", "")).begin("a")
