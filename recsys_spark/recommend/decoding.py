"""Turns the item indices in finished lists back into ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Table
from recsys_spark.kernels.arrays import Ints
from recsys_spark.kernels.lists import Ragged
from recsys_spark.recommend.sources import Sourced

SCHEMA = "user string, items array<string>, scores array<float>, sources array<tinyint>"
PROPENSITIES = ", propensities array<float>"  # ends the schema of lists that explore


class Decoder:
    def __init__(self, tables: list[pa.RecordBatch], members: pa.RecordBatch | None = None) -> None:
        """Between them, the tables have the `index` and `id` of every item that a list may hold.

        `members` has the id of each member of a group, and the group's index or -1.
        """
        indices = np.concatenate([table["index"].to_numpy() for table in tables])
        self._ids = pa.concat_arrays([table["id"] for table in tables])
        self._positions = np.zeros(indices.max(initial=0) + 1, np.int32)
        self._positions[indices] = np.arange(len(indices))
        self._indices = indices.astype(np.int32)
        self.indices = np.unique(self._indices)  # of every item that a list may hold
        self.has_members = members is not None
        if members is not None:
            others = members.filter(pc.invert(pc.is_in(members["id"], self._ids)))
            self._ids = pa.concat_arrays([self._ids, others["id"]])
            self._indices = np.append(self._indices, others["index"].to_numpy())
            self._member_positions = pc.index_in(members["id"], self._ids).to_numpy()

    def encode_ids(self, lists: pa.Array) -> Ragged:
        """Encodes lists of ids. An item that no list may hold gets -1."""
        ids = lists.flatten()
        coded = ids if pa.types.is_dictionary(ids.type) else ids.dictionary_encode()
        rows = pc.index_in(coded.dictionary, self._ids).fill_null(-1).to_numpy()
        found = np.append(self._indices, np.int32(-1))[rows]
        return Ragged(arrow.list_indptr(lists), found[coded.indices.to_numpy()])

    def decode(self, users: pa.Array, made: Sourced, members: Ints | None = None) -> pa.RecordBatch:
        """Returns a row of SCHEMA for each user id. `members` has each entry's member, or -1."""
        (lists, sources, propensities), positions = made, self._positions[made.lists.items]
        if members is not None:
            positions = np.where(members < 0, positions, self._member_positions[members])
        ids = arrow.text_at(self._ids, positions)
        columns = {"items": ids, "scores": lists.scores, "sources": sources}
        columns |= {} if propensities is None else {"propensities": propensities}
        as_lists = {name: arrow.to_lists(lists.indptr, each) for name, each in columns.items()}
        return pa.record_batch({"user": users, **as_lists})


def listed_ids(lists: Table) -> Table:
    """Returns the column `id`, with the `items` of all lists. An id may repeat."""
    return lists.select("items").map(_distinct_ids, "id string")


def _distinct_ids(lists: pa.RecordBatch) -> list[pa.RecordBatch]:
    return [pa.record_batch({"id": pc.unique(lists["items"].flatten())})]
