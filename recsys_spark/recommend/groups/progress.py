"""Where each user stands in their groups, as a column of their rows. This runs in tasks."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_spark.engine import arrow
from recsys_spark.kernels.lists import Lists, Lookup, Ragged, entry_ranks, row_ids, where
from recsys_spark.recommend.sources import Insertions, ListSource, Sourced, insert_at_slots

PROGRESS = "progress"

# The column has one of these for each group in which the user's history decides the member.
ENTRY = np.dtype(
    [
        ("item", "<i4"),  # the group's item index
        ("member", "<i4"),  # the one to list
        ("place", "<f4"),  # how many episodes come before it
        ("share", "<f4"),  # of it that the user has watched
        ("viewings", "<f4"),  # the sum of the user's shares of the group's members
        ("idle", "<f4"),  # the days since the user's last event in the group
        ("age", "<f4"),  # the days since the member's release
        ("is_new", "?"),  # whether it is a new episode that the user has been waiting for
    ]
)


def read_progress(users: pa.RecordBatch) -> tuple[Ragged, NDArray[Any]]:
    """Returns each user's groups as item indices, and the ENTRY of each."""
    indptr, entries = arrow.unpack_cells(users[PROGRESS], ENTRY)
    return Ragged(indptr, np.ascontiguousarray(entries["item"])), entries


def to_continue(users: pa.RecordBatch, _: object = None) -> Lists:
    """Scores what each user has begun by how much of it they have watched, and how lately.

    A new episode counts as if they had watched on the day of its release.
    """
    groups, own = read_progress(users)
    days = np.where(own["is_new"], np.minimum(own["idle"], own["age"]), own["idle"])
    return Lists(*groups, (np.log2(1 + own["viewings"]) / (1 + days)).astype(np.float32))


def new_episodes(users: pa.RecordBatch) -> Lists:
    """Returns the series with a new episode for each user, as `to_continue` scores them."""
    return where(to_continue(users), read_progress(users)[1]["is_new"])


def with_new_episodes(made: Sourced, waiting: Lists, k: int) -> Sourced:
    """Gives every other place of a list to the series in `waiting`, which are in order."""
    owners, lists = row_ids(waiting), made.lists
    last_scores = np.append(np.float32(0), lists.scores)[lists.indptr[1:]]
    listed = Lookup(Ragged(lists.indptr, lists.items), waiting)
    scores = np.where(listed.is_there(), listed.values(lists.scores, 0), last_scores[owners])
    insertions = Insertions(owners, entry_ranks(waiting).astype(float) * 2, waiting.items, scores)
    return insert_at_slots(made, insertions, ListSource.NEXT_EPISODE, k)
