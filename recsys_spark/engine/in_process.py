"""The engine that runs every task at once, in the calling process, and holds its data in memory.

It serves small data, for which Spark's fixed costs would be most of the work, and `LiveModel`.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, product
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from recsys_spark.engine import arrow
from recsys_spark.engine.base import (
    BatchFunction,
    Budget,
    Counts,
    Engine,
    Join,
    Partitions,
    Records,
    Schema,
    Shared,
    Table,
    by_class,
)
from recsys_spark.engine.storage import parquet
from recsys_spark.engine.storage.location import Location
from recsys_spark.engine.threads import using_threads

T = TypeVar("T")
U = TypeVar("U")

ROWS_PER_BATCH = 10_000  # as on Spark
_DEFAULT_BUDGET = Budget(task_bytes=2**32, shared_bytes=2**32, parallel_tasks=1)


class InProcess(Engine):
    """An engine without Spark.

    Args:
        budget: Its limits. Those of a Spark session lead to the choices that Spark would make.
        threads: For the kernels. By default, one for each core.
        remote: The engine that reads the folders which pyarrow cannot open.
    """

    def __init__(
        self,
        budget: Budget = _DEFAULT_BUDGET,
        threads: int | None = None,
        remote: Engine | None = None,
    ) -> None:
        self._budget, self._remote = budget, remote
        self.threads = threads or os.cpu_count() or 1

    @property
    def budget(self) -> Budget:
        return self._budget

    @property
    def holds_results(self) -> bool:
        return True

    def partitions(self, values: Sequence[T]) -> Partitions[T]:
        return LocalPartitions(self, [[value] for value in values])

    def table(self, rows: Table | pa.Table | pa.RecordBatch) -> "LocalTable":
        if isinstance(rows, Table):
            table = rows
            return LocalTable(self, lambda: pa.table(table.collect()))
        return LocalTable(self, lambda: pa.table(rows))

    def from_batches(self, batches: Partitions[pa.RecordBatch], schema: Schema) -> "LocalTable":
        schema = arrow.parse_schema(schema)
        return self.table(pa.Table.from_batches(arrow.cast_all(batches.collect(), schema), schema))

    def read(self, folder: Location, schema: Schema | None = None) -> "LocalTable":
        if folder.arrow_path or not self._remote:
            return StoredTable(self, parquet.Query(folder))
        return self.table(self._remote.read(folder, schema))

    def share(self, value: T) -> Shared[T]:
        return _Value(value)

    def counts(self) -> Counts:
        return _Counts()


@dataclass(frozen=True)
class _Value(Generic[T]):
    value: T

    def unpersist(self) -> None: ...

    def destroy(self) -> None: ...


@dataclass(frozen=True)
class _Counts:
    value: Counter[str] = field(default_factory=Counter)

    def add(self, term: Counter[str]) -> None:
        self.value.update(term)


class LocalPartitions(Partitions[T]):
    engine: InProcess

    def __init__(self, engine: InProcess, parts: list[list[T]]) -> None:
        self.engine, self._parts = engine, parts

    @property
    def size(self) -> int:
        return len(self._parts)

    def map_partitions(self, work: Callable[[int, Iterable[T]], Iterable[U]]) -> Partitions[U]:
        with using_threads(self.engine.threads):
            parts = [list(work(number, iter(part))) for number, part in enumerate(self._parts)]
        return LocalPartitions(self.engine, parts)

    def shuffle(self, blocks: int) -> Partitions[Any]:
        parts: list[list[Any]] = [[] for _ in range(blocks)]
        pairs: list[Any] = self.collect()
        for block, value in pairs:
            parts[block].append(value)
        return LocalPartitions(self.engine, parts)

    def map_blocks(
        self, work: Callable[[int, Records], Iterable[U]], *others: Partitions[Any]
    ) -> Partitions[U]:
        every: list[Any] = [self, *others]
        blocks = [
            list(chain(*parts)) for parts in zip(*(each._parts for each in every), strict=True)
        ]
        together = LocalPartitions(self.engine, blocks)
        return together.map_partitions(lambda block, values: work(block, by_class(values)))

    def cross(self, other: Partitions[U]) -> Partitions[tuple[T, U]]:
        return self.map_partitions(lambda _, values: product(values, other.collect()))

    def collect(self) -> list[T]:
        return list(chain(*self._parts))


class LocalTable(Table):
    """An Arrow table, which `load` gives on first use."""

    engine: InProcess

    def __init__(self, engine: InProcess, load: Callable[[], pa.Table]) -> None:
        self.engine, self._load = engine, load

    @cached_property
    def rows(self) -> pa.Table:
        return self._load()

    @property
    def schema(self) -> pa.Schema:
        return self.rows.schema

    def select(self, *names: str, **renamed: str) -> "LocalTable":
        return LocalTable(self.engine, lambda: arrow.select(self.rows, names, renamed))

    def where(self, column: str, low: Any = None, high: Any = None) -> "LocalTable":
        return LocalTable(self.engine, lambda: self.rows.filter(arrow.within(column, low, high)))

    def map(self, work: BatchFunction, schema: Schema) -> Table:
        return self.engine.from_batches(self.partitions().flat_map(work), schema)

    def join(self, other: Table, on: str | Sequence[str], how: Join = "inner") -> Table:
        keys = [on] if isinstance(on, str) else list(on)
        if how != "full" and not other.fits_the_driver():
            other = other.join(self.select(*keys).distinct(), keys, "semi")
        return self.engine.table(arrow.join(self.rows, pa.table(other.collect()), keys, how))

    def union(self, other: Table) -> Table:
        theirs = pa.table(other.collect()).cast(self.schema)
        return self.engine.table(pa.concat_tables([self.rows, theirs]))

    def distinct(self) -> Table:
        return self.engine.table(self.rows.group_by(self.columns, use_threads=False).aggregate([]))

    def group_by(
        self, key: str, name: str, limit: int | None = None, descending: bool = False
    ) -> Table:
        order = "descending" if descending else "ascending"
        others = [field for field in self.schema if field.name != key]
        by = [key, *(field.name for field in others if not pa.types.is_nested(field.type))]
        rows = self.collect().sort_by([(column, order) for column in by])
        groups = rows[key].dictionary_encode()
        codes = groups.indices.to_numpy()
        kept = np.arange(len(codes)) - np.searchsorted(codes, codes) < (limit or len(codes))
        indptr = np.searchsorted(codes[kept], np.arange(len(groups.dictionary) + 1))
        entries = rows.drop_columns(key).filter(kept).to_struct_array()
        entries = entries.field(0) if len(others) == 1 else entries
        grouped = {key: groups.dictionary, name: arrow.to_lists(indptr, entries)}
        return self.engine.table(pa.table(grouped))

    def partitions(self) -> Partitions[pa.RecordBatch]:
        batches = self.rows.combine_chunks().to_batches(ROWS_PER_BATCH)
        return LocalPartitions(self.engine, [[batch for batch in batches if len(batch)]])

    def collect(self, limit: int | None = None) -> pa.RecordBatch:
        return arrow.one_batch(self.rows[:limit])

    def count(self) -> int:
        return len(self.rows)

    def size_in_bytes(self) -> int:
        return self.rows.nbytes

    def fits_the_driver(self) -> bool:
        return True

    def save(self, folder: Location) -> None:
        with folder.replacing() as draft:
            parquet.write_from_driver(self.rows, draft)


class StoredTable(LocalTable):
    """A stored table, of which only the columns and row groups that are asked for get read."""

    def __init__(self, engine: InProcess, scan: parquet.Query) -> None:
        super().__init__(engine, scan.read)
        self._scan = scan

    @cached_property
    def schema(self) -> pa.Schema:
        return self._scan.schema()

    def select(self, *names: str, **renamed: str) -> LocalTable:
        return StoredTable(
            self.engine, self._scan.select(dict(zip(names, names, strict=True)) | renamed)
        )

    def where(self, column: str, low: Any = None, high: Any = None) -> LocalTable:
        return StoredTable(self.engine, self._scan.where(column, low, high))

    def count(self) -> int:
        return self._scan.count_rows()

    def size_in_bytes(self) -> int:
        """That of its files, which need not be read for this."""
        return sum(entry.size for entry in self._scan.folder.entries())
