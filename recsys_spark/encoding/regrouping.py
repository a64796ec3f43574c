"""Groups stored (user, item) pairs by user again, when they don't come straight from ingest."""

from collections import Counter
from contextlib import closing

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.encoding.grouping import Packed, UserBlocks, group_by_user, scan
from recsys_spark.encoding.user_rows import Chunk


def group_pairs(ratings: DataFrame, unrated: DataFrame) -> UserBlocks:
    """Returns blocks as `stage.encode` takes them. The tables are those that ingest stores."""
    columns = ["user", "item", "rating", *["day", "time"] * ("day" in ratings.columns)]
    both = ratings.select(columns).unionByName(unrated, allowMissingColumns=True)
    if "day" in columns:
        numbers = {"day": F.unix_date("day"), "time": F.unix_micros("time")}
        both = both.withColumns(numbers).fillna(0, list(numbers))
    with closing(scan(both, _pack)) as scanned:
        grouped = group_by_user(scanned)
        with grouped.cache.closing_on_error():
            grouped.blocks.count()  # while the chunks are still there
    return grouped


def _pack(pairs: pa.Table) -> Packed:
    columns = {name: pairs[name].to_numpy() for name in pairs.column_names[2:]}  # null is NaN
    return Packed(Chunk.of(pairs["user"], pairs["item"], columns), Counter())
