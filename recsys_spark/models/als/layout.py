"""Chooses to share or to shuffle each side, and partitions it into blocks of equal work."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Budget
from recsys_spark.kernels.arrays import Ints, padded_width
from recsys_spark.models.ranges import MAX_BLOCK_RATINGS, Ranges, balanced_bounds

SHORTEST_LONG_ROW = 50_000

_BYTES_PER_RATING = 48  # at the peak, while a block is being built


@dataclass(frozen=True)
class BlockLayout(Ranges):
    """One side's blocks, and how its vectors are exchanged.

    `long_rows` has the indices of the rows that `kernels.long_rows` solves from partial sums.
    """

    shuffled: bool  # whether its vectors stay on executors and travel by shuffle
    long_rows: Ints = field(default_factory=lambda: np.empty(0, np.int32))  # ascending


def plan(
    data: Dataset, rank: int, exchange: str, blocks: int | None
) -> tuple[BlockLayout, BlockLayout]:
    """Returns the layouts of the users and of the items. `rank` includes any bias dimensions."""
    shape, budget = data.shape(), data.engine.budget
    vector = 4 * padded_width(rank)
    users_shuffled, items_shuffled = (
        exchange == "shuffle" or (exchange == "auto" and size * vector > budget.shared_bytes)
        for size in (shape.users, shape.items)
    )
    user_side, item_side = (shape.users, users_shuffled), (shape.items, items_shuffled)
    user_blocks = blocks or block_count(shape.ratings, user_side, item_side, vector, budget)
    item_blocks = blocks or block_count(shape.ratings, item_side, user_side, vector, budget)
    users = BlockLayout(
        balanced_bounds(data.user_counts(), shape.users, user_blocks), users_shuffled
    )

    # An item with over a quarter of a block's ratings could need more user vectors than a task can
    # hold, so it becomes a long row. There are at most four such items for each block. Users need
    # no such handling, since the catalogue's size bounds their rows.
    item_work, is_long = data.item_counts, np.zeros(shape.items, bool)
    if users_shuffled:
        shares = 2 * rank * users.blocks  # the size of a long row's equations, in vectors
        is_long = item_work > max(SHORTEST_LONG_ROW, shape.ratings // item_blocks // 4, shares)
        item_work = np.where(is_long, shares, item_work)
    bounds = balanced_bounds(item_work, shape.items, item_blocks)
    return users, BlockLayout(bounds, items_shuffled, np.flatnonzero(is_long).astype(np.int32))


def block_count(
    ratings: int, side: tuple[int, bool], other: tuple[int, bool], vector: int, budget: Budget
) -> int:
    """Returns the fewest blocks that fit the task budget, in whole waves of parallel tasks.

    `side` and `other` are each (number of rows, whether shuffled). `vector` is a size in bytes.
    """
    (rows, sends), (sources, receives) = side, other

    def fits(blocks: int) -> bool:
        own = ratings // blocks
        # Received vectors are held twice (as sent and rotated), and the block's own three times
        # (previous, new and pickled).
        # Sending is a separate task, in which Spark buffers up to a vector for each rating.
        vectors = max(2 * min(own, sources) * receives, own * sends) + 3 * rows // blocks
        size = own * _BYTES_PER_RATING + vectors * vector
        return own <= MAX_BLOCK_RATINGS and size <= budget.task_bytes

    blocks = wave = budget.tasks_for(ratings)
    while not fits(blocks):
        blocks += wave
    return blocks
