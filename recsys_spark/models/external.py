"""Another system's lists as a source of the ranker's candidates. No `model` section names it."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from recsys_spark.models.spec_bases import ImplicitOnly

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.engine.storage.location import Location
    from recsys_spark.models.base import FitModel, Model, Summary, Workspace

_LONGEST = 200


class External(ImplicitOnly):
    """Each user's list, as a sparse model in which each item is its own only neighbour."""

    name = "external"
    is_collaborative = False

    entries: str = ""  # the URI of a table of user, order, id and day, which may be null

    def prepare(self, data: Encoded, workspace: Workspace) -> AbstractContextManager[FitModel]:
        return nullcontext(lambda spec: nullcontext(_fit(data, spec)))

    @classmethod
    def load(cls, folder: Location, summary: Summary) -> Model:
        from recsys_spark.models.sparse import SparseModel

        return SparseModel.load(folder, summary)


def _fit(data: Encoded, spec: External) -> Model:
    """Takes each user's newest list that is not from after the data's last day."""
    from pyspark.sql import Window
    from pyspark.sql import functions as F

    from recsys_spark.engine.arrow import Batches
    from recsys_spark.models import sparse

    spark, day = data.histories.sparkSession, F.coalesce(F.unix_date("day"), F.lit(data.last_day))
    entries = (
        spark.read.parquet(spec.entries).withColumn("day", day).where(F.col("day") <= data.last_day)
    )
    newest = entries.withColumn("newest", F.max("day").over(Window.partitionBy("user")))
    once = newest.where("day = newest").groupBy("user", "id").agg(F.min("order").alias("order"))
    best = F.slice(F.sort_array(F.collect_list(F.struct("order", "index")))["index"], 1, _LONGEST)
    lists = once.join(data.items.table, "id", "inner").groupBy("user").agg(best.alias("items"))
    lists = lists.join(data.users.table.withColumnRenamed("id", "user"), "user", "inner")
    users = Batches.of(lists.select("index", "items")).map(sparse.of_lists, sparse.EMBEDDINGS)
    items = spark.sparkContext.parallelize([data.items.size], 1).flatMap(sparse.identity)
    sides = users, Batches(items, (), sparse.EMBEDDINGS)
    return sparse.SparseModel.of_batches(spark, *sides, spec.summary())
