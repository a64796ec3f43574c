"""The local file system behaves as Hadoop's view of it does."""

import pytest

from recsys_spark.engine.spark.session import can_start_lazily
from recsys_spark.engine.storage.file_system import Overwrite
from recsys_spark.engine.storage.location import Location
from tests.helpers import write


def through_hadoop(location):
    location._system = location.files
    return location


@pytest.fixture(params=["local", "hadoop"])
def folder(request, no_spark, tmp_path):
    if request.param == "local":
        return Location(no_spark, str(tmp_path))
    return through_hadoop(Location(request.getfixturevalue("spark"), str(tmp_path)))


def test_both_file_systems_write_list_move_and_delete_alike(folder, tmp_path):
    file = folder / "a b" / "50%" / "é.txt"
    assert (file.exists(), file.text_if_any(), file.children()) == (False, None, [])

    for text in ("first", "second"):
        file.write_text(text)
    assert (tmp_path / "a b/50%/é.txt").read_text() == file.read_text() == "second"
    assert (file.read_at(2, 3), file.file_size(), file.parent.file_size()) == (b"con", 6, 0)
    assert [(each.name, each.size) for each in file.parent.entries()] == [("é.txt", 6)]
    assert (file.is_folder(), file.parent.is_folder(), file.children()) == (False, True, [])
    assert (file.is_file(), file.parent.is_file(), (folder / "b").is_file()) == (True, False, False)

    with (folder / "a b").replacing() as draft:
        (draft / "new").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["a b", "new"]

    (tmp_path / "link").symlink_to(tmp_path / "a b")
    (folder / "link").delete()
    assert (tmp_path / "a b/new").exists() and not (tmp_path / "link").exists()
    for _ in range(2):
        (folder / "a b").delete()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "path", ["/a/b/", "/a//b/../c/.", "file:/a b/50%", "file:///a/x:y", "/a/[0-9]*", "/a#b?c", "/"]
)
def test_a_local_path_gets_the_uri_that_hadoop_gives_it(spark, no_spark, path):
    ours, hadoop = Location(no_spark, path), Location(spark, path).files
    assert str(ours) == hadoop.uri
    parent = hadoop.path(hadoop.uri).getParent()
    assert str(ours.parent) == (parent.toString() if parent else "file:/")


def test_a_path_without_a_scheme_is_on_the_default_file_system(spark, tmp_path):
    other = spark.newSession()
    other.conf.set("fs.defaultFS", "viewfs://mounts")
    other.conf.set("fs.viewfs.mounttable.mounts.link./out", tmp_path.as_uri())

    pointer = Location(other, "/out") / "CURRENT"
    pointer.touch()

    assert (str(pointer), pointer.local_path) == ("viewfs://mounts/out/CURRENT", None)
    assert (tmp_path / "CURRENT").exists()


def test_spark_starts_at_once_if_config_files_may_name_another_file_system(monkeypatch, tmp_path):
    monkeypatch.setattr("pyspark.sql.SparkSession.getActiveSession", lambda: None)
    for name in ("HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_CONF_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    write(tmp_path / "conf/spark-defaults.conf.template", "")
    assert can_start_lazily({})
    assert not can_start_lazily({"spark.hadoop.fs.defaultFS": "hdfs://names"})
    assert not can_start_lazily({"spark.master": "yarn"})
    with monkeypatch.context() as patch:
        patch.setenv("HADOOP_CONF_DIR", str(tmp_path))
        assert not can_start_lazily({})
    write(tmp_path / "conf/core-site.xml", "")
    assert not can_start_lazily({})


def test_a_file_is_never_overwritten_in_place_on_adls(spark, tmp_path):
    """The local file system stands in for it, through Hadoop's calls."""
    pointer = through_hadoop(Location(spark, write(tmp_path / "CURRENT", "old")))
    pointer.files.overwrite = Overwrite.BY_DELETE
    with (tmp_path / "CURRENT").open() as reader:
        pointer.write_text("new")
        assert reader.read() == "old"
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("CURRENT", "new")]

    (tmp_path / "CURRENT").rename(tmp_path / ".CURRENT.next")  # as if killed before the last step
    assert pointer.text_if_any() == "new"


def test_hadoop_copies_a_folder_below_missing_ones(spark, tmp_path):
    root = Location(spark, str(tmp_path))
    (root / "model/items/part-0").write_text("vectors")
    root.files.copy(str(root / "model"), str(root / "earlier/blend/model"))
    for folder in ("model", "earlier/blend/model"):
        assert (root / folder / "items/part-0").read_text() == "vectors"
