"""Maps text ids to dense indices and back. Indices follow the UTF-8 byte order of the ids.

StringIndexer and IndexToString keep every id on the driver and in every task, so above
MAX_IDS_ON_DRIVER a distributed sort and joins take over. Both give the same mapping.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.ml.feature import IndexToString, StringIndexer
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.spark import arrow

MAX_IDS_ON_DRIVER = 100_000

Save = Callable[[DataFrame], DataFrame]  # stores a table, and returns the stored one
Encoder = Callable[[DataFrame], DataFrame]  # adds `index` to a table with `id`; null if unknown


@dataclass(frozen=True)
class IdMap:
    table: DataFrame  # columns: index, id
    size: int

    def ids_in_order(self) -> pa.Array:
        """Collects every id to the driver, in index order."""
        return arrow.collect(self.table).sort_by("index")["id"]

    def decode(self, frame: DataFrame) -> DataFrame:
        """Adds `id` to a table with `index`."""
        if self.size > MAX_IDS_ON_DRIVER:
            return frame.join(self.table, "index", "inner")
        labels = self.ids_in_order().to_pylist()
        # Column metadata reaches the JVM in one call. A parameter would take a call per label.
        nominal = {"ml_attr": {"type": "nominal", "vals": labels}}
        labelled = frame.withColumn("labelled", F.col("index").alias("labelled", metadata=nominal))
        decoder = IndexToString(inputCol="labelled", outputCol="id")
        return decoder.transform(labelled).drop("labelled")


def fit_ids(ids: DataFrame, save: Save) -> tuple[IdMap, Encoder]:
    """Assigns an index to each value of the column `id`, and stores the mapping with `save`.

    `ids` must be distinct and cached. Returns the mapping, and a function that applies it.
    """
    size = ids.count()
    fit = _fit_on_driver if size <= MAX_IDS_ON_DRIVER else _fit_distributed
    table, encoder = fit(ids.select("id"), size, save)
    return IdMap(table, size), encoder


def _fit_on_driver(ids: DataFrame, size: int, save: Save) -> tuple[DataFrame, Encoder]:
    indexer = StringIndexer(
        inputCol="id", outputCol="label", stringOrderType="alphabetAsc", handleInvalid="keep"
    ).fit(ids)

    def encode(frame: DataFrame) -> DataFrame:
        known = F.col("label") < size  # "keep" gives unknown ids `size`
        index = F.when(known, F.col("label").cast("int"))
        return indexer.transform(frame).withColumn("index", index).drop("label")

    return save(encode(ids).select("index", "id").coalesce(1)), encode


def _fit_distributed(ids: DataFrame, _: int, save: Save) -> tuple[DataFrame, Encoder]:
    # Spark documents this number as the partition times 2^33, plus the row's position in it.
    place = F.monotonically_increasing_id()
    ordered = ids.orderBy("id").select("id", place.alias("place"))
    ordered = ordered.persist(StorageLevel.MEMORY_AND_DISK)  # both passes must see the same ranges
    try:
        partition = F.shiftright("place", 33).cast("int")
        sizes = dict(map(tuple, ordered.groupBy(partition).count().collect()))
        firsts = accumulate((sizes.get(number, 0) for number in range(max(sizes))), initial=0)
        first = F.expr(f"array({', '.join(map(str, firsts))})")[partition]
        index = (first + F.col("place") % 2**33).cast("int")
        table = save(ordered.select(index.alias("index"), "id"))
    finally:
        ordered.unpersist()
    return table, lambda frame: frame.join(table, "id", "left")
