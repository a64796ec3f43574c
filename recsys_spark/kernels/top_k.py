"""Exact top-K by dot product: a tiled matrix product feeds one min-heap per user."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys_spark.kernels.arrays import Floats, Ints, Longs, aligned_copy, aligned_zeros, in_chunks
from recsys_spark.kernels.compiling import Matrix, Out, kernel
from recsys_spark.kernels.filtering import Filter, passes
from recsys_spark.kernels.heap import EMPTY, empty_heaps, least_score, push, to_lists
from recsys_spark.kernels.item_filter import EVERY_ITEM, ItemFilter
from recsys_spark.kernels.lists import Lists, Ragged
from recsys_spark.kernels.simd import LANES, at_least, dot, load, lowest_bit, splat

USER_TILE = 256
ITEM_TILE = 512  # a tile of scores is 512 KB, which stays in cache


class ItemVectors:
    """The eligible items' embeddings, sorted by descending norm.

    No score exceeds |x| |y|, so a user's search stops at the first tile whose largest norm cannot
    beat their K-th best score.
    """

    def __init__(self, indices: Ints, vectors: Floats) -> None:
        norms = np.linalg.norm(vectors, axis=1)
        order = np.argsort(-norms, kind="stable")
        self.indices = indices[order].astype(np.int32)
        self.norms = norms[order]
        self.vectors = aligned_copy(vectors[order])
        # Maps an item index to its sorted position, or to len(order) if it is not eligible.
        # Lookups clip larger indices to the last entry.
        self.positions = np.full(int(indices.max(initial=-1)) + 2, len(order), np.int32)
        self.positions[self.indices] = np.arange(len(order))

    def longest(self, count: int) -> "ItemVectors":
        """Returns the items with the `count` largest norms."""
        if count >= len(self.indices):
            return self
        return ItemVectors(self.indices[:count], self.vectors[:count])


def top_k(
    users: Floats,
    items: ItemVectors,
    seen: Ragged,
    k: int,
    threads: int = 1,
    only: ItemFilter = EVERY_ITEM,
) -> Lists:
    """Returns each user's `k` best unseen items, given their embeddings as the rows of `users`.

    A list is shorter only if fewer items are eligible and unseen. A zero vector has no preferences,
    and gets an empty list.
    """
    heaps = empty_heaps(len(users), min(k, len(items.indices)))

    def rank_tile(start: int, stop: int) -> None:
        tile_seen = Ragged(seen.indptr[start : stop + 1], seen.items)
        tile = aligned_copy(users[start:stop])
        _fill_heaps(tile, items, tile_seen, only.as_arguments(start), heaps[start:stop])

    in_chunks(rank_tile, len(users), USER_TILE, threads)
    return to_lists(heaps)


def score_pairs(users: Floats, items: ItemVectors, wanted: Ragged) -> Floats:
    """Returns the score of each entry of `wanted`, or NaN if its item is not among `items`."""
    scores, users = np.full(len(wanted.items), np.nan, np.float32), aligned_copy(users)
    positions = items.positions.take(wanted.items, mode="clip")
    vectors, width = items.vectors.reshape(-1), users.shape[1]
    _score_pairs(wanted.indptr, positions, users.reshape(-1), vectors, width, scores)
    return scores


@kernel
def _score_pairs(
    indptr: Longs, positions: Ints, users: Floats, items: Floats, width: int, scores: Out[Floats]
) -> None:
    for user in range(len(indptr) - 1):
        for at in range(indptr[user], indptr[user + 1]):
            if positions[at] * width < len(items):
                scores[at] = dot(users, user * width, items, positions[at] * width, width)


def _fill_heaps(users: Floats, items: ItemVectors, seen: Ragged, only: Any, heaps: Longs) -> None:
    count, width = users.shape
    norms = np.linalg.norm(users, axis=1)
    rounding = np.float32(width * 2.0**-22)  # bounds a float32 product's error relative to |x| |y|
    floors = np.full(count, -np.inf, np.float32)  # the score to beat, once a heap is full
    seen_bits = _seen_bits(items, seen)
    model = users.reshape(-1), items.vectors.reshape(-1), width, items.indices, seen_bits
    scores = aligned_zeros(count, ITEM_TILE)
    active = np.flatnonzero(users.any(axis=1))
    for first in range(0, len(items.indices), ITEM_TILE):
        reach = norms * items.norms[first]
        active = active[reach[active] * (1 + rounding) >= floors[active]]
        if not len(active):
            break
        tile = items.vectors[first : first + ITEM_TILE]
        np.matmul(users[active], tile.T, out=scores[: len(active), : len(tile)])
        scored = scores.reshape(-1), active, reach * rounding, first, len(tile)
        _offer(scored, model, only, heaps, floors)


def _seen_bits(items: ItemVectors, seen: Ragged) -> NDArray[np.uint16]:
    """Returns bit masks of the seen items, indexed by [item position // 16, user]."""
    users = np.repeat(np.arange(len(seen.indptr) - 1), np.diff(seen.indptr))
    positions = items.positions.take(seen.items[seen.indptr[0] : seen.indptr[-1]], mode="clip")
    bits = np.zeros((len(items.indices) // LANES + 1, len(seen.indptr) - 1), np.uint16)
    np.bitwise_or.at(bits, (positions // LANES, users), (1 << positions % LANES).astype(np.uint16))
    return bits


@kernel
def _offer(
    tile: tuple[Floats, Longs, Floats, int, int],
    model: tuple[Floats, Floats, int, Ints, Matrix[NDArray[np.uint16]]],
    only: Filter,
    heaps: Out[Matrix[Longs]],
    floors: Out[Floats],
) -> None:
    """Offer the scores of the `active` users for `size` items, from `first` on, to their heaps."""
    scores, active, slack, first, size = tile
    users, vectors, width, indices, seen_bits = model
    for row in range(len(active)):
        user = active[row]
        heap = heaps[user]
        bar = splat(floors[user] - slack[user])
        for lane in range(0, size, LANES):
            passed = at_least(load(scores, row * ITEM_TILE + lane), bar)
            if not passed:
                continue
            passed &= ~np.int64(seen_bits[(first + lane) // LANES, user])
            passed &= (1 << min(LANES, size - lane)) - 1
            while passed:
                position = first + lane + lowest_bit(passed)
                passed &= passed - 1
                if not passes(only, user, indices[position]):
                    continue
                # BLAS's rounding depends on the position in the tile, so its scores only filter.
                # Rescoring makes a list independent of the batch, and makes equal items tie.
                score = dot(users, user * width, vectors, position * width, width)
                push(heap, score, indices[position])
            if heap[0] != EMPTY:
                floors[user] = least_score(heap)
                bar = splat(floors[user] - slack[user])
