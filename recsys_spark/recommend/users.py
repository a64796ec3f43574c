"""Gathers the users who get a list, each with their own embedding or else their group's."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recsys_spark.dataset.histories import PACKED
from recsys_spark.dataset.stage import Encoded
from recsys_spark.engine.arrow import Batches, lists_of
from recsys_spark.engine.spark import internals
from recsys_spark.engine.spark.resources import Budget
from recsys_spark.models.base import Model
from recsys_spark.models.factors import FactorModel
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.sources import ListSource
from recsys_spark.recommend.user_batch import with_own_vectors

# The most users pooled into a group's embedding. Larger groups are sampled by a hash of the id.
_MOST_FRIENDS, _MOST_MEMBERS = 200, 2000
_MOST_BROADCAST_BYTES = 2**28


def users_to_serve(data: Encoded, model: Model, side_tables: SideTables) -> DataFrame:
    """Returns a row for each user who gets a list, still without their own embedding.

    Columns: those of the histories, source, and if groups are configured features, which is the
    group's embedding for a user without an index.
    """
    users = data.histories
    if side_tables.audience:
        users = users.join(side_tables.audience, "user", "full")
        users = users.withColumns(
            {name: F.coalesce(name, F.lit(b"")) for name in PACKED if name in users.columns}
        )
    sources, of_groups = [], []
    for source, groups in _groups(data, model, side_tables).items():
        users = users.join(groups.toDF("user", source.name), "user", "left")
        sources.append(F.when(F.col(source.name).isNotNull(), as_code(source)))
        of_groups.append(source.name)
    users = users.withColumn("source", F.coalesce(*sources, as_code(ListSource.MODEL)))
    if of_groups:
        users = users.withColumn("features", F.coalesce(*of_groups)).drop(*of_groups)
    return users


def unknown_users(
    users: DataFrame, model: Model, stores: pa.Array, store_columns: list[str]
) -> pa.RecordBatch:
    """Returns rows with the columns that `with_embeddings` gives `users`, and no history.

    There is one for each of `stores`, with its name as the user's id. A null stands for no store.
    """
    columns = internals.arrow_schema(users.drop("features").schema)
    features = internals.arrow_schema(model.user_embeddings.schema).field("features")
    values = {"source": int(ListSource.MODEL), **dict.fromkeys(PACKED, b"")}
    rows = {
        each.name: pa.repeat(pa.scalar(values.get(each.name), each.type), len(stores))
        for each in (*columns, features)
    }
    has_store = stores.is_valid().to_numpy(zero_copy_only=False)
    own = lists_of(np.append(0, np.cumsum(has_store)), stores.drop_null())
    return pa.record_batch(
        rows | {"user": stores.fill_null("")} | dict.fromkeys(store_columns, own)
    )


@contextmanager
def with_embeddings(
    users: DataFrame, data: Encoded, model: Model, budget: Budget
) -> Iterator[Batches]:
    """Gives each user their own embedding in `features`, as `ItemShard.lists_for` takes them.

    Dense embeddings that fit are broadcast. That spares a join, which shuffles every history.
    """
    limit = min(budget.broadcast_bytes // 2, _MOST_BROADCAST_BYTES)  # the driver holds a few copies
    if isinstance(model, FactorModel) and 0 < (4 * model.width + 8) * data.users.size <= limit:
        matrix = users.sparkSession.sparkContext.broadcast(model.user_matrix(data.users.size))
        try:
            yield Batches.of(users).map(partial(with_own_vectors, matrix), users.schema)
        finally:
            matrix.destroy()
    else:
        joined = users.join(model.user_embeddings.toDF("index", "own"), "index", "left")
        features = F.coalesce("own", "features") if "features" in users.columns else F.col("own")
        yield Batches.of(joined.withColumn("features", features).drop("own"))


def as_code(source: ListSource) -> Column:
    return F.lit(int(source)).cast("tinyint")


def _groups(data: Encoded, model: Model, side_tables: SideTables) -> dict[ListSource, DataFrame]:
    """Returns pooled embeddings for users without ratings, by source, with friends first.

    Each table has two columns: the user, and the embedding.
    """
    found: dict[ListSource, DataFrame] = {}
    if not (side_tables.friends or side_tables.segments):
        return found
    known = data.users.table.join(model.user_embeddings, "index", "inner").drop("index")
    rated = data.users.table.select(F.col("id").alias("user"))

    def blended(members: DataFrame, most: int) -> DataFrame:
        """Pools up to `most` rated users of each group. Columns of `members`: group, id."""
        order = Window.partitionBy("group").orderBy(F.xxhash64("id"), "id")
        members = members.join(data.users.table, "id", "left_semi")
        chosen = members.withColumn("place", F.row_number().over(order)).where(
            F.col("place") <= most
        )
        # Sort the members, since float sums depend on their order.
        in_order = F.sort_array(F.collect_list(F.struct("place", "features")))["features"]
        groups = chosen.join(known, "id", "inner").groupBy("group").agg(in_order.alias("members"))
        return groups.select("group", model.pool_users(F.col("members")).alias("features"))

    if side_tables.friends:
        links = side_tables.friends.join(rated, "user", "left_anti")
        found[ListSource.FRIENDS] = blended(links.toDF("group", "id"), _MOST_FRIENDS)
    if side_tables.segments:
        tastes = blended(side_tables.segments.toDF("id", "group"), _MOST_MEMBERS)
        cold = side_tables.segments.join(rated, "user", "left_anti").toDF("user", "group")
        in_order = F.sort_array(F.collect_list(F.struct("group", "features")))["features"]
        own = cold.join(tastes, "group", "inner").groupBy("user").agg(in_order.alias("members"))
        found[ListSource.SEGMENT] = own.select("user", model.pool_users(F.col("members")))
    return found
