"""Lines and JSON arrays that would fill the memory are refused."""

import gzip

import pytest

from recsys_spark.errors import InputError
from tests.helpers import ingested, write

ROWS = {"csv": b"user,item,note\n" + b"a,x,\n" * 20_000, "json": b'{"user":"a","item":"x"}\n'}


@pytest.mark.parametrize(
    ("name", "filler"),
    [("b.csv", b"x"), ("b.json", b"x"), ("b.csv.gz", b"\0"), ("b.json.gz", b",")],
)
def test_a_long_line_is_refused(spark, tmp_path, name, filler):
    rows = ROWS[name.split(".")[1]]
    content = rows + filler * (2**24 + 1) + b"\n" + rows
    write(tmp_path / name, gzip.compress(content, 1) if name.endswith("gz") else content)
    with pytest.raises(InputError, match=f"{name} has a line of over 16 MB"):
        ingested(spark, {"path": str(tmp_path)})


def test_a_line_within_the_limit_is_read(spark, tmp_path):
    content = gzip.compress(b"user,item,note\na,x," + b"n" * 2**23 + b"\n", 1)
    assert list(ingested(spark, {"path": write(tmp_path / "a.csv.gz", content)})[0]) == [("a", "x")]


def test_a_large_json_array_is_refused(spark, tmp_path):
    path = write(tmp_path / "a.json.gz", gzip.compress(b"[" + b" " * 2**26 + b"]", 1))
    with pytest.raises(InputError, match=r"a\.json\.gz is a JSON array of over 64 MB"):
        ingested(spark, {"path": path})
