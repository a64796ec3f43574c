"""Lists whose candidates come with each user's row: their own items, or another system's list."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.kernels.lists import Lists, entry_ranks, where
from recsys_spark.models.embedders import own_ratings, unpack_sparse
from recsys_spark.recommend.decoding import Decoder
from recsys_spark.recommend.groups.choice import first_of_each_item
from recsys_spark.recommend.sources import ListSource


class Given(NamedTuple):
    candidates: Callable[[pa.RecordBatch, Decoder], Lists]  # with scores, in any order
    source: ListSource


def due(column: str, users: pa.RecordBatch, _: Decoder) -> Lists:
    """`column` is `own` of `purchases.DUE`."""
    return Lists(*unpack_sparse(users[column]))


def rated(neutral: float, half_life_days: float | None, users: pa.RecordBatch, _: Decoder) -> Lists:
    """Each user's liked items by their ratings, which may decay."""
    lists = Lists(*unpack_sparse(own_ratings(neutral, half_life_days, users)))
    return where(lists, lists.scores > 0)


def external(column: str, users: pa.RecordBatch, decoder: Decoder) -> Lists:
    """`column` has lists of ids, which are scored 1 / position."""
    found = decoder.encode_ids(users[column])
    lists = Lists(*found, (1 / (entry_ranks(found) + 1)).astype(np.float32))
    lists = where(lists, lists.items >= 0)
    return first_of_each_item(lists) if decoder.has_members else lists
