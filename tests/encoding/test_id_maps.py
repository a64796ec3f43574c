import pytest

from recsys_spark.encoding import id_maps

# U+FF21 sorts before U+1F600 in UTF-8, and after it in Java's UTF-16.
IDS = ["7", "007", "a", "A", "é", "\uff21", "\U0001f600", "__unknown", *map(str, range(100, 400))]


@pytest.mark.parametrize("limit", [10**6, 0], ids=["StringIndexer", "distributed"])
def test_both_ways_give_the_order_of_utf8_bytes(spark, monkeypatch, limit):
    monkeypatch.setattr(id_maps, "MAX_IDS_ON_DRIVER", limit)
    expected = {name: index for index, name in enumerate(sorted(IDS, key=str.encode))}
    ids = spark.createDataFrame([(name,) for name in IDS], "id string").repartition(3)

    id_map, encode = id_maps.fit_ids(ids, lambda table: table.localCheckpoint())

    def pairs(frame):
        return {row["id"]: row["index"] for row in frame.collect()}

    assert id_map.table.dtypes == [("index", "int"), ("id", "string")]
    assert pairs(id_map.table) == expected
    with_stranger = ids.union(spark.sql("select 'stranger'"))
    assert pairs(encode(with_stranger)) == expected | {"stranger": None}
    assert pairs(id_map.decode(id_map.table.select("index"))) == expected
