"""A batch of users, in the form that the steps of the recommend stage share."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark import Broadcast

from recsys_spark.encoding.histories import EVERY_EVENT, unpack
from recsys_spark.kernels.arrays import Floats
from recsys_spark.kernels.lists import Seen, indptr_of, joined, of_users, where
from recsys_spark.recommend.sources import ListSource
from recsys_spark.spark import arrow


class UserBatch(NamedTuple):
    table: pa.RecordBatch  # as `users.with_embeddings` gives it, with any columns that rules need
    embeddings: pa.Array  # null for a user whom the model cannot score
    seen: Seen  # the items that must not be in each user's list

    @classmethod
    def of(cls, table: pa.RecordBatch, co_rated: NDArray[np.bool_], seen_by: int) -> "UserBatch":
        """`co_rated` says of each item index whether more than one user rated it.

        `seen_by` is the result of `Encoded.seen_by`.
        """
        rated = Seen(*unpack(table, "items"))
        # With no co-rated item, a user's own vector is noise, so they get popular items.
        shared = np.diff(indptr_of(rated.indptr, co_rated[rated.items]))
        is_own = table["source"].to_numpy() == ListSource.MODEL
        is_noise = is_own & (shared == 0)
        embeddings = table["features"].take(pa.array(np.arange(len(table)), mask=is_noise))
        return cls(table, embeddings, _seen(table, seen_by))

    def part(self, start: int, size: int) -> "UserBatch":
        table = self.table.slice(start, size)
        seen = of_users(self.seen, np.arange(start, start + len(table)))
        return UserBatch(table, self.embeddings.slice(start, size), seen)


def _seen(table: pa.RecordBatch, seen_by: int) -> Seen:
    if not seen_by:
        return Seen.nothing(len(table))
    parts = []
    for items, behaviours in (("items", "behaviours"), ("also_seen", "also_seen_by")):
        parts.append(Seen(*unpack(table, items)))
        if seen_by != EVERY_EVENT:
            parts[-1] = where(parts[-1], unpack(table, behaviours)[1] & seen_by > 0)
    return joined(*parts)


def with_own_vectors(matrix: Broadcast[Floats], users: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Sets `features` to each user's row of `matrix`. A user without an index keeps any other."""
    vectors = arrow.rows_as_lists(matrix.value).take(users["index"])
    if "features" in users.schema.names:
        vectors = pc.coalesce(vectors, users["features"].cast(vectors.type))
        users = users.drop_columns("features")
    return [users.append_column("features", vectors)]
