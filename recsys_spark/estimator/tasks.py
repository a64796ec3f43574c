"""What the estimator runs on executors: packing ratings, and ranking one side for the other."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.grouping import Packed
from recsys_spark.dataset.user_rows import Chunk
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared
from recsys_spark.engine.spark.local_daemon import spare_modules_from_collection
from recsys_spark.engine.spark.local_machine import keep_freed_memory
from recsys_spark.engine.threads import task_threads
from recsys_spark.kernels.lists import Ragged, where

WIDE = "wide"  # with a column's name, the tally's key for integers beyond 32 bits

_ENTRIES_PER_BATCH = 500_000
_ROWS_PER_BATCH = 10_000


@cache
def _tune_worker() -> None:
    """Does for a worker of the caller's session what the job's own settings do for its workers."""
    spare_modules_from_collection()
    keep_freed_memory()


def pack(rows: pa.Table) -> Packed:
    """Takes the columns user, item and rating. The tally has each one's nulls, which are errors."""
    _tune_worker()
    tally = Counter[Any]({name: rows[name].null_count for name in rows.column_names})
    if tally.total():
        return Packed(None, tally)
    ids = {name: rows[name].dictionary_encode().combine_chunks() for name in ("user", "item")}
    for name, coded in ids.items():
        if pa.types.is_integer(coded.type.value_type):
            values = coded.dictionary.to_numpy()
            tally[WIDE, name] = int((values != values.astype(np.int32)).sum())
    users, items = (pa.chunked_array([_as_text(coded)]) for coded in ids.values())
    return Packed(Chunk.from_columns(users, items, {"rating": rows["rating"].to_numpy()}), tally)


def _as_text(ids: pa.DictionaryArray) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(ids.indices, ids.dictionary.cast(pa.string()), safe=False)


@dataclass
class FactorShard:
    """The factors of one side, or of a shard of it. A worker prepares them for ranking once."""

    rows: pa.RecordBatch  # columns: id, features
    width: int

    @cached_property
    def searchable(self) -> Any:
        from recsys_spark.kernels.top_k import ItemVectors  # the driver need not load numba

        positions = np.arange(len(self.rows), dtype=np.int32)
        return ItemVectors(positions, arrow.to_matrix(self.rows["features"], self.width))

    def find_positions(self, lists: pa.Array) -> Ragged:
        """Encodes lists of ids, and drops those that are not here."""
        positions = pc.index_in(lists.flatten(), self.rows["id"]).fill_null(-1).to_numpy()
        return where(Ragged(arrow.list_indptr(lists), positions), positions >= 0)


def part_rows(whole: Shared[FactorShard], parts: int, numbers: pa.RecordBatch) -> Iterator[Any]:
    """Yields the rows of each part whose number is in the batch."""
    rows = whole.value.rows
    for number in numbers[0].to_pylist():
        part = rows[len(rows) * number // parts : len(rows) * (number + 1) // parts]
        yield from (part.slice(at, _ROWS_PER_BATCH) for at in range(0, len(part), _ROWS_PER_BATCH))


def best_for(
    targets: Shared[FactorShard], k: int, queries: pa.RecordBatch
) -> Iterator[pa.RecordBatch]:
    """Yields each query's id and its `k` best targets, as the lists items and scores.

    `queries` has the columns id and features, and may have `excluded`, a list of the targets' ids.
    """
    from recsys_spark.kernels.top_k import top_k

    shard, k = targets.value, min(k, len(targets.value.rows))
    for start in range(0, len(queries), step := max(1, _ENTRIES_PER_BATCH // k)):
        batch = queries.slice(start, step)
        vectors, seen = arrow.to_matrix(batch["features"], shard.width), Ragged.nothing(len(batch))
        if "excluded" in batch.schema.names:
            seen = shard.find_positions(batch["excluded"])
        # The kernel gives a zero vector no list, where MLlib gives it any, with scores of 0.
        is_zero = np.count_nonzero(vectors, axis=1) == 0
        vectors[is_zero] = 1
        lists = top_k(vectors, shard.searchable, seen, k, task_threads())
        scores = np.where(np.repeat(is_zero, np.diff(lists.indptr)), np.float32(0), lists.scores)
        columns = {"items": shard.rows["id"].take(lists.items), "scores": scores}
        as_lists = {name: arrow.to_lists(lists.indptr, each) for name, each in columns.items()}
        yield pa.record_batch({"id": batch["id"], **as_lists})


def as_mllib(query: str, target: str, lists: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Lays the lists out as MLlib does, with those names for the two kinds of id."""
    columns = lists["items"].flatten(), lists["scores"].flatten()
    entries = pa.StructArray.from_arrays(columns, [target, "rating"])
    found = arrow.to_lists(arrow.list_indptr(lists["items"]), entries)
    return [pa.record_batch([lists["id"], found], [query, "recommendations"])]
