"""RDDs in which partition b holds the records of block b.

Spark unions such RDDs partition by partition, with no shuffle, provided that they have equal
partitioners and serializers. The results of `send` and `per_block` do.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pyspark import RDD

from recsys_spark.engine.spark import internals

Records = dict[type, list[Any]]  # one block's records, by their class


def _same_number(block: int) -> int:
    return block


def send(addressed: RDD[tuple[int, Any]], blocks: int) -> RDD[Any]:
    """Shuffle (block, record) pairs to their blocks."""
    return addressed.partitionBy(blocks, _same_number)


def per_block(rdds: list[RDD[Any]], work: Callable[[int, Records], Iterable[Any]]) -> RDD[Any]:
    """Runs `work(block, records)` on each block. Its results stay in that block."""

    def on_partition(block: int, pairs: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        return ((block, record) for record in work(block, _by_class(pairs)))

    result = _together(rdds).mapPartitionsWithIndex(on_partition, preservesPartitioning=True)
    return internals.as_shuffle_output(result)


def from_blocks(rdds: list[RDD[Any]], work: Callable[[int, Records], Iterable[Any]]) -> RDD[Any]:
    """Runs `work(block, records)` on each block, and returns its results as a plain RDD."""
    return _together(rdds).mapPartitionsWithIndex(
        lambda block, pairs: work(block, _by_class(pairs))
    )


def _together(rdds: list[RDD[Any]]) -> RDD[Any]:
    together = rdds[0]
    for rdd in rdds[1:]:
        together = together.union(rdd)
    assert together.getNumPartitions() == rdds[0].getNumPartitions(), "blocks are not aligned"
    return together


def _by_class(pairs: Iterable[tuple[int, Any]]) -> Records:
    records: Records = defaultdict(list)
    for _, record in pairs:
        records[type(record)].append(record)
    return records
