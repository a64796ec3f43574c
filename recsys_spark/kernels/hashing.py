"""XXH64 of text, as Spark's `xxhash64` computes it, so that all engines agree."""

from typing import Any

import numpy as np
import pyarrow as pa
from numba import uint64
from numpy.typing import NDArray

from recsys_spark.kernels.arrays import Ints, Longs
from recsys_spark.kernels.compiling import Out, helper, kernel

SPARK_SEED = 42
_P1, _P2, _P3, _P4, _P5 = np.array(
    [
        0x9E3779B185EBCA87,
        0xC2B2AE3D27D4EB4F,
        0x165667B19E3779F9,
        0x85EBCA77C2B2AE63,
        0x27D4EB2F165667C5,
    ],
    np.uint64,
)


def xxhash64(texts: pa.Array, seeds: Longs | int = SPARK_SEED, rows: Ints | None = None) -> Longs:
    """Hashes each of `texts`, or those at `rows`. `seeds` may be an earlier column's hashes."""
    texts = texts.cast(pa.large_string())
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int64)[texts.offset :]
    rows = np.arange(len(texts), dtype=np.int32) if rows is None else rows
    hashes = np.array(np.broadcast_to(seeds, len(rows)), np.int64)
    _hash_rows(np.frombuffer(data or b"", np.uint8), starts, rows, hashes.view(np.uint64))
    return hashes


@helper
def _hash(text: Any, seed: Any) -> Any:
    at, size, state = 0, len(text), seed + _P5
    if size >= 32:
        a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
        while at + 32 <= size:
            a, b = _round(a, _word(text, at, 8)), _round(b, _word(text, at + 8, 8))
            c, d = _round(c, _word(text, at + 16, 8)), _round(d, _word(text, at + 24, 8))
            at += 32
        state = _rotated(a, 1) + _rotated(b, 7) + _rotated(c, 12) + _rotated(d, 18)
        for lane in (a, b, c, d):
            state = (state ^ _round(uint64(0), lane)) * _P1 + _P4
    state += uint64(size)
    while at + 8 <= size:
        state = _rotated(state ^ _round(uint64(0), _word(text, at, 8)), 27) * _P1 + _P4
        at += 8
    if at + 4 <= size:
        state = _rotated(state ^ _word(text, at, 4) * _P1, 23) * _P2 + _P3
        at += 4
    for byte in text[at:]:
        state = _rotated(state ^ uint64(byte) * _P5, 11) * _P1
    state = (state ^ state >> uint64(33)) * _P2
    state = (state ^ state >> uint64(29)) * _P3
    return state ^ state >> uint64(32)


@helper
def _round(lane: Any, word: Any) -> Any:
    return _rotated(lane + word * _P2, 31) * _P1


@helper
def _rotated(value: Any, bits: int) -> Any:
    return value << uint64(bits) | value >> uint64(64 - bits)


@helper
def _word(text: Any, at: int, size: int) -> Any:
    """Reads a little-endian number of `size` bytes."""
    value = uint64(0)
    for byte in range(size):
        value |= uint64(text[at + byte]) << uint64(8 * byte)
    return value


@kernel
def _hash_rows(
    data: NDArray[np.uint8], starts: Longs, rows: Ints, hashes: Out[NDArray[np.uint64]]
) -> None:
    for at in range(len(rows)):
        hashes[at] = _hash(data[starts[rows[at]] : starts[rows[at] + 1]], hashes[at])
