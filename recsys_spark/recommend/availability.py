"""Reads `recommend.availability`: the stock table into bits, and each user's stores.

The driver holds a bit for each store and item, which must fit in one broadcast.
"""

from contextlib import closing
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.recommend import Availability
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.ingest.groups import read_homes, read_stock
from recsys_spark.recommend.stock import Stock, Tally, tallies
from recsys_spark.spark import arrow
from recsys_spark.spark.cache import Cache, tree_reduce
from recsys_spark.spark.resources import Budget


class Stores(NamedTuple):
    stock: Stock
    homes: DataFrame  # user, stores


def stock_of(spark: SparkSession, config: Availability, key: str, ids: pa.Array) -> Stock:
    """Reads the stock table in one pass. Bit i stands for `ids[i]`."""
    rows, most = read_stock(spark, config.items, key), Budget.of(spark.sparkContext).broadcast_bytes
    with closing(Cache(spark.sparkContext)) as cache:
        parts = arrow.batches_of(rows).mapPartitions(partial(tallies, cache.broadcast(ids), most))
        by_store = tree_reduce(parts, partial(Tally.plus, most_bytes=most), Tally({})).by_store
    if by_store is None:
        raise ConfigError(
            f"{key}: a bit for each store and item takes over {most / 1e6:,.0f} MB, which is the "
            "limit of a broadcast. Give Spark more memory, or group the stores into regions."
        )
    if not by_store:
        raise InputError(f"{key} has no rows, so nothing could be listed. Check the stock table.")
    return Stock.of(by_store, config.without_store)


def homes_of(spark: SparkSession, config: Availability, key: str) -> DataFrame:
    """Columns: user, stores."""
    stores = F.sort_array(F.collect_set("store")).alias("stores")
    return read_homes(spark, config.users, key).groupBy("user").agg(stores)
