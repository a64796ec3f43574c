"""Turns each source item's best targets into each target's sources, as a sparse model stores them.

Keeping the best targets of each source, rather than the reverse, lets a popular item be reached
from every item that leads to it.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import RDD

from recsys_spark.engine.spark.partitions import Records, from_blocks, send
from recsys_spark.kernels.arrays import Floats, Ints, stable_order
from recsys_spark.kernels.objective import Csr
from recsys_spark.models.ranges import Ranges
from recsys_spark.models.sparse import embedding_batches


class _Links(NamedTuple):
    targets: Ints
    sources: Ints
    values: Floats


def by_target(by_source: RDD[tuple[int, Csr]], ranges: Ranges) -> RDD[pa.RecordBatch]:
    """`by_source` has blocks of rows, each with its first index. The result is item embeddings."""
    pieces = send(by_source.flatMap(partial(_cut, ranges)), ranges.blocks)
    return from_blocks([pieces], partial(_embeddings, ranges))


def _cut(ranges: Ranges, block: tuple[int, Csr]) -> Iterator[tuple[int, _Links]]:
    first, rows = block
    order = stable_order(rows.indices)
    targets, values = rows.indices[order], rows.ratings[order]
    sources = (rows.owners()[order] + first).astype(np.int32)
    for destination, part in ranges.split(targets):
        yield destination, _Links(targets[part], sources[part], values[part])


def _embeddings(ranges: Ranges, block: int, records: Records) -> Iterator[pa.RecordBatch]:
    if not records[_Links]:
        return iter(())
    targets, sources, values = map(np.concatenate, zip(*records[_Links], strict=True))
    order = np.argsort(targets.astype(np.int64) << 32 | sources)
    first, stop = map(int, ranges.bounds[block : block + 2])
    indptr = np.searchsorted(targets[order], np.arange(first, stop + 1))
    return embedding_batches(first, Csr(indptr, sources[order], values[order]))
