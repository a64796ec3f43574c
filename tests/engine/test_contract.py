"""What every engine must do. Results are checked against pandas and plain Python."""

from collections import Counter
from operator import add

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from recsys_spark.engine.base import Cache, no_rows
from recsys_spark.engine.in_process import InProcess
from recsys_spark.engine.spark.engine import SparkEngine, to_frame
from recsys_spark.engine.storage.location import Location
from recsys_spark.kernels.hashing import xxhash64

pytestmark = pytest.mark.main_job

random = np.random.default_rng(0)
LEFT = pa.table(
    {
        "user": [f"u{each}" for each in random.integers(12, size=40)],
        "rank": pa.array(random.permutation(40), pa.int32()),
        "vector": [[float(each)] * (each % 3) for each in range(40)],
    }
)
RIGHT = pa.table({"user": [f"u{each}" for each in (*range(6, 18), 7)], "age": range(13)})


@pytest.fixture(params=["in process", "Spark"])
def engine(request, spark):
    return SparkEngine(spark) if request.param == "Spark" else InProcess()


@pytest.fixture(params=["from the driver", "from tasks", "from files"])
def table(request, engine, spark, tmp_path):
    """Makes a table in each way that an engine may hold it."""

    def make(rows):
        if request.param == "from the driver":
            return engine.table(rows)
        if request.param == "from tasks":
            return engine.from_batches(engine.partitions(rows.to_batches(7)), rows.schema)
        folder = Location(spark, str(tmp_path / str(len(list(tmp_path.iterdir())))))
        InProcess().table(rows).save(folder)
        return engine.read(folder)

    return make


def rows(found):
    found = found if isinstance(found, pa.Table) else found.collect()
    return sorted(found.to_pylist(), key=repr)


def test_columns_and_rows_are_selected(table):
    found = table(LEFT).select("vector", place="rank").where("place", 10, 19).drop("vector", "none")

    assert found.columns == ["place"] and found.count() == 10
    assert sorted(found.collect()["place"].to_pylist()) == list(range(10, 20))
    assert len(found.collect(limit=3)) == 3
    assert found.where("place", 50).collect().schema.names == ["place"]


def test_a_function_maps_batches_and_may_return_dictionaries(table):
    def twice(batch):
        return [pa.record_batch({"id": batch["user"].dictionary_encode()})] * 2

    found = table(LEFT).map(twice, "id string").with_constants(one=pa.scalar(1))

    assert Counter(found.collect()["id"].to_pylist()) == Counter(LEFT["user"].to_pylist() * 2)
    assert rows(found.distinct()) == rows(
        pa.table({"id": (ids := LEFT["user"].unique()), "one": [1] * len(ids)})
    )


@pytest.mark.parametrize("how", ["inner", "left", "full", "semi", "anti"])
@pytest.mark.parametrize("other", ["in process", "Spark"])
def test_joins_agree_with_pandas_for_a_table_of_either_engine(spark, engine, how, other):
    theirs = (SparkEngine(spark) if other == "Spark" else InProcess()).table(RIGHT)
    found = engine.table(LEFT).join(theirs, "user", how)

    left, right = LEFT.to_pandas(), RIGHT.to_pandas()
    if how in ("semi", "anti"):
        expected = left[left["user"].isin(right["user"]) == (how == "semi")]
    else:
        expected = pd.merge(left, right, how.replace("full", "outer"), "user")
    assert found.engine is engine and found.columns == list(expected)
    assert rows(found) == rows(pa.Table.from_pandas(expected, found.schema, preserve_index=False))


@pytest.mark.parametrize(("limit", "descending"), [(None, False), (2, True)])
def test_groups_are_sorted_and_cut(engine, limit, descending):
    source = engine.table(LEFT)
    structs = source.group_by("user", "rows", limit, descending).collect().to_pylist()
    plain = source.drop("vector").group_by("user", "rows", limit, descending).collect().to_pylist()

    expected = {}
    for row in sorted(LEFT.to_pylist(), key=lambda row: row["rank"], reverse=descending):
        expected.setdefault(row.pop("user"), []).append(row)
    assert {row["user"]: row["rows"] for row in structs} == {
        u: e[:limit] for u, e in expected.items()
    }
    for row in plain:
        assert row["rows"] == [each["rank"] for each in expected[row["user"]][:limit]]


def test_tables_are_saved_for_any_reader_even_if_empty(engine, table, spark, tmp_path):
    folder = Location(spark, str(tmp_path / "saved"))
    no_rows(engine, "user string, scores array<float>").save(folder)
    assert spark.read.parquet(str(folder)).dtypes == [
        ("user", "string"),
        ("scores", "array<float>"),
    ]

    table(LEFT).union(engine.table(LEFT[:5])).save(folder)
    assert rows(engine.read(folder)) == rows(pa.concat_tables([LEFT, LEFT[:5]]))
    assert len(pd.read_parquet(tmp_path / "saved")) == 45


def test_blocks_meet_after_a_shuffle(engine):
    numbers = engine.partitions([range(0, 10), range(10, 20)]).flat_map(list)
    whole = numbers.map(lambda number: (number % 3, number)).shuffle(4)
    texts = numbers.map(lambda number: (number % 2, str(number))).shuffle(4)

    both = whole.map_blocks(lambda block, own: [(block, sum(own[int]), len(own[str]))], texts)
    again = (
        both.keep().compute().map_blocks(lambda _, own: [(*own[tuple][0], len(own[int]))], whole)
    )

    assert again.collect() == [(0, 63, 10, 7), (1, 70, 10, 7), (2, 57, 0, 6), (3, 0, 0, 0)]
    both.release()
    assert len(both.collect()) == both.size == 4


def test_each_partition_meets_every_value_of_another(engine):
    pairs = engine.partitions("ab").cross(engine.partitions([1, 2, 3]))

    found = pairs.map_partitions(lambda number, own: [(number, sorted(own))]).collect()

    assert found == [(at, [(own, n) for n in (1, 2, 3)]) for at, own in enumerate("ab")]


def test_values_of_many_partitions_are_combined_in_rounds(engine):
    values = engine.partitions(range(11)).flat_map(lambda number: [[number]] * (number < 7))
    assert sorted(values.reduce(add, [])) == list(range(7))


def test_tasks_read_shared_values_and_add_to_counts(engine):
    counts = engine.counts()
    with Cache(engine) as cache:
        names = cache.share(["even", "odd"])
        engine.partitions(range(5)).map(
            lambda n: counts.add(Counter({names.value[n % 2]: n}))
        ).collect()

    assert counts.value == {"even": 6, "odd": 4}


def test_the_hash_of_ids_is_sparks(spark):
    texts = pa.array(["".join(random.choice([*"aZ0é語🙂"], size)) for size in range(90)])
    frame = to_frame(InProcess().table(pa.table({"a": texts, "b": texts[::-1]})))

    expected = [row[0] for row in frame.select(F.xxhash64("a", "b")).collect()]

    assert xxhash64(texts[::-1], xxhash64(texts)).tolist() == expected
    assert xxhash64(texts[3:]).tolist() == xxhash64(texts)[3:].tolist()


def test_only_small_data_runs_in_process(spark):
    engine = SparkEngine(spark)
    assert isinstance(engine.for_size(1_000_000, 100_000, 20_000_000), InProcess)
    for size in (1_000_001, 1), (1, 100_001), (1, 1, 20_000_001):
        assert engine.for_size(*size) is engine
