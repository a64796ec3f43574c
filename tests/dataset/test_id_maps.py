import numpy as np
import pytest

from recsys_spark.dataset import grouping
from recsys_spark.engine.spark.engine import to_frame
from tests.helpers import encoded_pairs, read_table, write

# U+FF21 sorts before U+1F600 in UTF-8, and after it in Java's UTF-16.
IDS = ["7", "007", "a", "A", "é", "\uff21", "\U0001f600", "__unknown", *map(str, range(100, 400))]


@pytest.mark.parametrize("rows", [10**6, 40], ids=["two blocks", "eight blocks"])
def test_indices_follow_the_order_of_utf8_bytes(spark, monkeypatch, rows):
    monkeypatch.setattr(grouping, "_ROWS_PER_BLOCK", rows)
    expected = {name: index for index, name in enumerate(sorted(IDS, key=str.encode))}
    pairs = [(user, item, 1.0) for user, item in zip(IDS, IDS[::-1], strict=True)]
    ratings = spark.createDataFrame(pairs, "user string, item string, rating float").repartition(3)

    data = encoded_pairs(ratings, spark.sql("select '250 unrated' user, 'only seen' item"))

    for id_map in (data.users, data.items):
        assert to_frame(id_map.table).dtypes == [("index", "int"), ("id", "string")]
        assert {row["id"]: row["index"] for row in id_map.table.collect().to_pylist()} == expected
        assert id_map.size == len(IDS)
    indices = {row["user"]: row["index"] for row in data.histories.collect().to_pylist()}
    assert indices == expected | {"250 unrated": None}


def test_a_basket_is_not_stored_as_a_sequence_in_the_order_of_its_ids(run_job, tmp_path):
    rows = (f"u{user},i{item},2026-03-01" for user in range(300) for item in range(3))
    log = write(tmp_path / "log.csv", "\n".join(["user,item,time", *rows]))
    source = {"path": log, "user": "user", "item": "item", "time": "time"}
    run = run_job({"source": source}, stages=["ingest", "encode"])
    lasts = [np.frombuffer(cell, "<i4")[-1] for cell in read_table(run, "histories")["items"]]
    assert np.bincount(lasts, minlength=3).min() > 70
