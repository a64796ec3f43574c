"""Gathers the users who get a list, each with their own embedding or else their group's."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from recsys_spark.encoding.stage import Encoded
from recsys_spark.models.base import Model
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.sources import ListSource

# The most users pooled into a group's embedding. Larger groups are sampled by a hash of the id.
_MOST_FRIENDS, _MOST_MEMBERS = 200, 2000


def users_to_serve(data: Encoded, model: Model, side_tables: SideTables) -> DataFrame:
    """Returns a row for each user who gets a list, as `ItemShard.lists_for` takes them.

    Columns: user, features, items, also_seen, source, and touched if `recommend.fresh` is set.
    """
    users = data.histories.join(model.user_embeddings, "index", "left")
    users = users.select("user", "features", "items", "also_seen")
    if side_tables.audience:
        users = users.join(side_tables.audience, "user", "full")
        users = users.withColumns(
            {name: F.coalesce(name, F.lit(b"")) for name in ("items", "also_seen")}
        )
    users = users.withColumn("source", as_code(ListSource.MODEL))
    for source, groups in _groups(data, model, side_tables).items():
        users = users.join(groups.toDF("user", "of_group"), "user", "left")
        is_cold = F.col("features").isNull()
        changes = {
            "source": F.when(is_cold, as_code(source)).otherwise(F.col("source")),
            "features": F.coalesce("features", "of_group"),
        }
        users = users.withColumns(changes).drop("of_group")
    return users.join(side_tables.touched, "user", "left") if side_tables.touched else users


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
