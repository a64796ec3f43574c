"""Groups stored (user, item) pairs by user again, when they don't come straight from ingest."""

from collections import Counter

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.dataset.grouping import Packed, UserBlocks, read_by_user
from recsys_spark.dataset.user_rows import Chunk


def group_pairs(ratings: DataFrame, unrated: DataFrame) -> UserBlocks:
    """Returns blocks as `stage.encode` takes them. The tables are those that ingest stores."""
    columns = ["user", "item", "rating", *["day", "time"] * ("day" in ratings.columns)]
    columns += ["behaviours"] * ("behaviours" in ratings.columns)
    both = ratings.select(columns).unionByName(unrated, allowMissingColumns=True)
    if "day" in columns:
        numbers = {"day": F.unix_date("day"), "time": F.unix_micros("time")}
        both = both.withColumns(numbers).fillna(0, list(numbers))
    return read_by_user(both, _pack)


def _pack(pairs: pa.Table) -> Packed:
    columns = {name: pairs[name].to_numpy() for name in pairs.column_names[2:]}  # null is NaN
    return Packed(Chunk.of(pairs["user"], pairs["item"], columns), Counter())
