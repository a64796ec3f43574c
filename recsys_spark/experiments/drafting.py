"""Team-draft interleaving, on the executors.

In each round a coin flip decides which strategy picks first, and each then adds its best item that
is not in the list yet. So both are equally likely at every position.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_spark.dataset.groups import Groups
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared
from recsys_spark.kernels.arrays import Ints, Longs
from recsys_spark.kernels.objective import scrambled

SCHEMA = (
    "user string, items array<string>, scores array<float>, sources array<string>, "
    "group string, strategies array<string>"
)
TEAMS = ("old", "new")
FIELDS = ("items", "scores", "sources")
UNOPPOSED = "fill"  # picked after the other strategy ran out, so left out of the comparison


def interleaved(
    k: int, users: pa.RecordBatch, groups: Shared[Groups] | None = None
) -> list[pa.RecordBatch]:
    """Interleaves each user's two lists into one of up to `k` items, in SCHEMA.

    `users` has the columns user, group, key (the seed of their coin flips), and each of FIELDS with
    the prefixes old_ and new_.
    """
    flat = {
        name: pa.concat_arrays([users[f"{team}_{name}"].flatten() for team in TEAMS])
        for name in FIELDS
    }
    lengths = np.array([users[f"{team}_items"].value_lengths().to_numpy() for team in TEAMS])
    owners = np.repeat(np.tile(np.arange(len(users)), 2), lengths.reshape(-1))
    ids = groups.value.lead_ids(flat["items"]) if groups else flat["items"]
    codes = ids.dictionary_encode().indices.to_numpy()
    _, pairs = np.unique(owners << 32 | codes, return_inverse=True)
    picks, labels = _draft(pairs, lengths, users["key"].to_numpy(), k)
    made = picks >= 0
    starts = np.concatenate([[0], np.cumsum(made.sum(axis=1))])
    columns = {
        "user": users["user"],
        **{name: arrow.to_lists(starts, values.take(picks[made])) for name, values in flat.items()},
        "group": users["group"],
        "strategies": arrow.to_lists(starts, pa.array([*TEAMS, UNOPPOSED]).take(labels[made])),
    }
    return [pa.record_batch(columns)]


def _draft(pairs: Longs, lengths: Ints, keys: Longs, k: int) -> tuple[Longs, NDArray[np.int8]]:
    """Returns two (users, k) arrays: the entry picked at each position, or -1, and its label.

    Entries index all of the old lists followed by all of the new ones. `pairs` gives each entry a
    number for its (user, item), which is the same in both.
    """
    ends = np.cumsum(lengths).reshape(lengths.shape)
    nexts, everyone = ends - lengths, np.arange(len(keys))
    pairs, taken = np.append(pairs, len(pairs)), np.zeros(len(pairs) + 1, bool)
    has = np.zeros((2, len(taken)), bool)
    has[np.repeat([0, 1], lengths.sum(axis=1)), pairs[:-1]] = True
    remaining = lengths.copy()
    picks, labels = np.full((len(keys), k), -1), np.zeros((len(keys), k), np.int8)
    for place in range(k):
        while (stale := (nexts < ends) & taken[pairs[nexts]]).any():
            nexts += stale
        left = remaining > 0
        if place % 2 == 0:  # a round is fair only if both could pick, whoever goes first
            same = pairs[nexts[0]] == pairs[nexts[1]]
            fair = remaining.min(axis=0) > same
        coins = scrambled(keys.astype(np.uint64) + np.uint64(place // 2)) >> np.uint64(63)
        due = coins.astype(np.int64) ^ place % 2
        team = np.where(left[due, everyone], due, 1 - due)
        picking = left[team, everyone]
        picks[picking, place] = nexts[team, everyone][picking]
        picked = pairs[picks[picking, place]]
        taken[picked] = True
        remaining[:, picking] -= has[:, picked]
        labels[:, place] = np.where(fair, team, len(TEAMS))
    return picks, labels
