"""The tasks of `covisitation`. docs/reference/algorithm.md has the formula.

A window holds the items just before and after one item, the source, in one user's history.
"""

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.histories import History
from recsys_spark.engine.base import Shared
from recsys_spark.kernels.arrays import Longs
from recsys_spark.kernels.objective import Csr, unit_hashes
from recsys_spark.models.links import Groups

MOST_PER_ITEM = 1000  # a more popular item's windows are sampled

_STEPS = np.array([*range(-10, 0), *range(1, 11)], np.int32)
_STEP_WEIGHTS = (0.7 ** (np.abs(_STEPS) - 1) * np.where(_STEPS < 0, 0.6, 1)).astype(np.float32)
_LENGTH_POWER, _SOURCE_POWER, _TARGET_POWER = 0.3, 0.5, 0.3


def cut_windows(counts: Shared[Longs], neutral: float, users: pa.RecordBatch) -> Groups:
    """Returns the windows of a batch of histories. `counts` has each item's number of ratings."""
    liked = History.from_batch(users).liked(neutral)
    owners, lengths = liked.owners(), np.diff(liked.indptr)
    keys = liked.items.astype(np.int64) << 32 | users["index"].fill_null(0).to_numpy()[owners]
    rates = np.minimum(1, MOST_PER_ITEM / counts.value[liked.items])
    kept = np.flatnonzero((unit_hashes(keys) < rates) & (lengths[owners] > 1))

    # Histories are laid end to end with gaps, so that no window reaches into the next one.
    gap = _STEPS.max()
    places = np.arange(len(owners), dtype=np.int32) + gap * (owners + 1)
    line = np.full(len(owners) + gap * (len(users) + 1), -1, np.int32)
    line[places] = liked.items
    sources, targets = liked.items[kept], line[places[kept, None] + _STEPS]
    weights = lengths[owners[kept]] ** -_LENGTH_POWER / rates[kept]
    weights *= counts.value[sources] ** -_SOURCE_POWER
    present = targets >= 0
    values = np.broadcast_to(_STEP_WEIGHTS, targets.shape)[present]
    values *= (np.maximum(counts.value, 1, dtype=np.float32) ** -_TARGET_POWER)[targets[present]]
    members = Csr(np.append(0, np.cumsum(present.sum(axis=1))), targets[present], values)
    return Groups(keys[kept], weights.astype(np.float32), np.arange(len(kept)), members)
