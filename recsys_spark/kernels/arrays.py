"""Array type aliases, cache-aligned matrices and a chunked thread pool for the kernels."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int32]
Longs = NDArray[np.int64]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]

T = TypeVar("T")

_LINE = 16  # floats in a cache line, and in one SIMD vector


def padded_width(rank: int) -> int:
    """Rounds `rank` up to a whole number of SIMD vectors."""
    return -(-rank // _LINE) * _LINE


def aligned_zeros(rows: int, columns: int) -> Floats:
    """Returns a zero matrix whose rows are padded to whole cache lines and aligned to them."""
    width = padded_width(columns)
    memory = np.zeros(rows * width + _LINE, np.float32)
    skip = -memory.ctypes.data // 4 % _LINE
    return memory[skip : skip + rows * width].reshape(rows, width)


def aligned_copy(vectors: Floats) -> Floats:
    copy = aligned_zeros(*vectors.shape)
    copy[:, : vectors.shape[1]] = vectors
    return copy


def stable_order(numbers: Ints) -> Longs:
    """Returns a stable argsort of `numbers`.

    Sorting the numbers with their positions packed into the low bits is several times as fast as
    np.argsort.
    """
    return np.sort(numbers.astype(np.int64) << 32 | np.arange(len(numbers))) & 0xFFFFFFFF


def positions_in(ascending: Ints, wanted: Ints) -> Ints:
    """Returns the position of each `wanted` number in `ascending`, or -1 if it is absent."""
    if len(ascending) and ascending[0] == 0 and ascending[-1] == len(ascending) - 1:
        return np.where(wanted < len(ascending), wanted, -1).astype(np.int32, copy=False)
    if len(ascending) and ascending[-1] < 64 * len(wanted):  # a table is then worth building
        table = np.full(ascending[-1] + 2, -1, np.int32)
        table[ascending] = np.arange(len(ascending))
        return table.take(wanted, mode="clip")
    positions = np.searchsorted(ascending, wanted).astype(np.int32)
    positions[np.append(ascending, -1)[positions] != wanted] = -1
    return positions


def in_chunks(work: Callable[[int, int], T], rows: int, size: int, threads: int) -> list[T]:
    """Calls `work(start, stop)` for each chunk of `size` rows, and returns the results in order.

    The chunks do not depend on `threads`.
    """
    starts = range(0, rows, size)
    stops = [min(start + size, rows) for start in starts]
    if threads == 1:
        return list(map(work, starts, stops))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, starts, stops))
