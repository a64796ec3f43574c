"""The engine's interface: a few collective operations. All else is a function of arrays.

A `Table` has named columns, which tasks see as Arrow record batches. `Partitions` hold any Python
values, such as blocks of a sparse matrix. An `Engine` makes both, and shares values with tasks.

An engine may run a task's function at once or only when its result is needed, and more than once.
So the function must not change its arguments, and must be one that can be pickled.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain, islice
from typing import Any, Generic, Literal, Protocol, Self, TypeAlias, TypeVar

import pyarrow as pa

from recsys_spark.engine import arrow
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.engine.storage.location import Location

T = TypeVar("T")
U = TypeVar("U")
T_co = TypeVar("T_co", covariant=True)

Records = dict[type, list[Any]]  # the values of one block, by their class
Schema: TypeAlias = pa.Schema | str  # text has the form "user string, scores array<float>"
Join = Literal["inner", "left", "full", "semi", "anti"]
BatchFunction = Callable[[pa.RecordBatch], Iterable[pa.RecordBatch]]

_ROWS_WORTH_A_TASK = 1_000_000
_FAN_IN = 8


@dataclass(frozen=True)
class Budget:
    """An engine's limits on memory, and its number of tasks."""

    task_bytes: int  # a task's own arrays
    shared_bytes: int  # one shared value, which passes through the driver
    parallel_tasks: int  # on the executors that are there now
    most_tasks: int = 0  # on those that dynamic allocation may add

    def tasks_for(self, rows: int) -> int:
        """Returns how many tasks should share so many rows. Only much work repays new executors."""
        return max(self.parallel_tasks, min(self.most_tasks, rows // _ROWS_WORTH_A_TASK))


class Shared(Protocol[T_co]):
    """A value that every task can read. On Spark it is a broadcast."""

    @property
    def value(self) -> T_co: ...

    def unpersist(self) -> None:
        """Frees the executors' copies. A later task gets a new one."""

    def destroy(self) -> None:
        """Frees every copy. No task may refer to it afterwards."""


class Counts(Protocol):
    """Counts by name, to which tasks add. The driver reads them once the tasks have run."""

    @property
    def value(self) -> Counter[str]: ...

    def add(self, term: Counter[str]) -> None: ...


class Partitions(ABC, Generic[T]):
    """Python values in numbered partitions. One task works on each partition."""

    engine: "Engine"

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of partitions."""

    @abstractmethod
    def map_partitions(self, work: Callable[[int, Iterable[T]], Iterable[U]]) -> "Partitions[U]":
        """Replaces each partition's values with `work(its number, its values)`."""

    @abstractmethod
    def shuffle(self, blocks: int) -> "Partitions[Any]":
        """Takes (block, value) pairs, and returns `blocks` partitions with each block's values."""

    @abstractmethod
    def map_blocks(
        self, work: Callable[[int, Records], Iterable[U]], *others: "Partitions[Any]"
    ) -> "Partitions[U]":
        """Works on the same block of several collections, without moving any of them.

        Args:
            work: Takes a block's number and its values from all collections, by their class.
            others: Like this one, results of `shuffle` or `map_blocks`, with the same `size`.

        Returns:
            The results of `work`, each in its block.
        """

    @abstractmethod
    def cross(self, other: "Partitions[U]") -> "Partitions[tuple[T, U]]":
        """Pairs each value, in its own partition, with every value of `other` in turn."""

    @abstractmethod
    def collect(self) -> list[T]:
        """Returns all values in the order of their partitions. The caller bounds their size."""

    # An engine that computes results at once, and holds them itself, needs none of the next five.

    def keep(self) -> Self:
        """Caches the values once they are computed."""
        return self

    def compute(self) -> Self:
        """Fills the cache now."""
        return self

    def checkpoint(self) -> Self:
        """Also saves the cached values, so that they no longer depend on what they came from."""
        return self

    def release(self) -> None:
        """Frees the cache. The values can still be computed again."""

    def discard(self) -> None:
        """Removes the files of their checkpoint, or else of the shuffles that they came from."""

    def map(self, work: Callable[[T], U]) -> "Partitions[U]":
        return self.map_partitions(lambda _, values: map(work, values))

    def flat_map(self, work: Callable[[T], Iterable[U]]) -> "Partitions[U]":
        return self.map_partitions(lambda _, values: chain.from_iterable(map(work, values)))

    def reduce(self, combine: Callable[[T, T], T], zero: T) -> T:
        """Combines `zero` and all values in a tree, so that the driver receives only a few."""
        combined = partial(_combined, combine)
        values = self.map_partitions(combined)
        size = values.size
        rounds = math.ceil(math.log(size, _FAN_IN)) if size > _FAN_IN else 0
        for left in reversed(range(rounds)):
            parents = values.map_partitions(_to_parent).shuffle(min(_FAN_IN**left, size))
            values = parents.map_partitions(combined)
        return reduce(combine, values.collect(), zero)


def _combined(combine: Callable[[T, T], T], _: int, values: Iterable[T]) -> list[T]:
    rest = iter(values)
    return [reduce(combine, rest, first) for first in islice(rest, 1)]


def _to_parent(partition: int, values: Iterable[T]) -> Iterator[tuple[int, T]]:
    return ((partition // _FAN_IN, value) for value in values)


def by_class(values: Iterable[Any]) -> Records:
    records: Records = defaultdict(list)
    for value in values:
        records[type(value)].append(value)
    return records


class Table(ABC):
    """Rows with named columns, in no particular order.

    An operation on two tables may take them from different engines. Its result is on the first's.
    """

    engine: "Engine"

    @property
    @abstractmethod
    def schema(self) -> pa.Schema:
        """The columns' types. In a task, text may also come as a dictionary array."""

    @abstractmethod
    def select(self, *names: str, **renamed: str) -> "Table":
        """Keeps the columns `names`, followed by those that are given as new_name="old_name"."""

    @abstractmethod
    def where(self, column: str, low: Any = None, high: Any = None) -> "Table":
        """Keeps the rows in which the column is not null, and within any bounds, inclusive."""

    @abstractmethod
    def map(self, work: BatchFunction, schema: Schema) -> "Table":
        """Replaces each record batch with any number of batches that have `schema`."""

    @abstractmethod
    def join(self, other: "Table", on: str | Sequence[str], how: Join = "inner") -> "Table":
        """Joins as SQL does, on columns that both tables have. No other name may be in both.

        Returns:
            This table's columns, followed by the rest of `other`'s unless `how` is semi or anti.
        """

    @abstractmethod
    def union(self, other: "Table") -> "Table":
        """Adds the rows of a table with the same columns."""

    @abstractmethod
    def distinct(self) -> "Table":
        """Drops repeated rows. No column may be a list."""

    @abstractmethod
    def group_by(
        self, key: str, name: str, limit: int | None = None, descending: bool = False
    ) -> "Table":
        """Gathers the rows of each value of `key` into one row.

        Args:
            key: The column to group by.
            name: The result's second column: a list of the other column, or of structs of several.
            limit: Keeps only so many first rows of a group.
            descending: A group's rows are sorted by their columns in turn; this reverses that.
        """

    @abstractmethod
    def partitions(self) -> Partitions[pa.RecordBatch]:
        """Returns the record batches, none of which is empty."""

    @abstractmethod
    def collect(self, limit: int | None = None) -> pa.RecordBatch:
        """Returns the rows, or any `limit` of them, on the driver. The caller bounds their size."""

    @abstractmethod
    def count(self) -> int:
        """Returns the number of rows."""

    @abstractmethod
    def fits_the_driver(self) -> bool:
        """Whether it is known, without running a task, that the rows may be collected."""

    @abstractmethod
    def save(self, folder: Location) -> None:
        """Writes Parquet files, which take the place of `folder` only once they are whole."""

    @property
    def columns(self) -> list[str]:
        return self.schema.names

    def with_constants(self, **values: pa.Scalar) -> "Table":
        """Adds a column for each of `values`."""
        schema = pa.schema([*self.schema, *((name, each.type) for name, each in values.items())])
        return self.map(partial(_with_constants, values), schema)

    def drop(self, *names: str) -> "Table":
        """Leaves out those of the columns `names` that it has."""
        return self.select(*(name for name in self.columns if name not in names))


def _with_constants(values: dict[str, pa.Scalar], rows: pa.RecordBatch) -> list[pa.RecordBatch]:
    return [
        arrow.with_columns(
            rows, **{name: pa.repeat(each, len(rows)) for name, each in values.items()}
        )
    ]


# Keeps a named table for later use, and returns the kept one.
Store = Callable[[str, Table], Table]


class Engine(ABC):
    """Runs tasks, and holds their data."""

    @property
    @abstractmethod
    def budget(self) -> Budget: ...

    @abstractmethod
    def partitions(self, values: Sequence[T]) -> Partitions[T]:
        """Puts each of a few small values into a partition of its own."""

    @abstractmethod
    def table(self, rows: "Table | pa.Table | pa.RecordBatch") -> Table:
        """Returns rows that the driver or another engine holds as a table of this engine."""

    @abstractmethod
    def from_batches(self, batches: Partitions[pa.RecordBatch], schema: Schema) -> Table:
        """The reverse of `Table.partitions`."""

    @abstractmethod
    def read(self, folder: Location, schema: Schema | None = None) -> Table:
        """Opens a folder of Parquet files. Nothing is read until the table is used."""

    @abstractmethod
    def share(self, value: T) -> Shared[T]:
        """Makes a value of at most `budget.shared_bytes` readable in every task."""

    @abstractmethod
    def counts(self) -> Counts:
        """Returns new, empty counts."""

    @property
    def holds_results(self) -> bool:
        """Whether tables and partitions stay valid after their cache is closed."""
        return False

    def arrays(self) -> ArrayFolder:
        """Returns a new folder for arrays that tasks pass on without copying, where they can."""
        return ArrayFolder(None)

    def checkpoint_into(self, folder: Location) -> None:  # noqa: B027
        """Sets where `Partitions.checkpoint` saves. The caller removes the folder."""


def no_rows(engine: Engine, schema: Schema) -> Table:
    return engine.table(arrow.parse_schema(schema).empty_table())


class Cache:
    """Holds cached partitions, shared values and mapped arrays until its context ends."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.arrays = engine, engine.arrays()
        self._releases: list[Callable[[], object]] = []

    def keep(self, partitions: Partitions[T]) -> Partitions[T]:
        self._releases.append(partitions.release)
        return partitions.keep()

    def share(self, value: T) -> Shared[T]:
        shared = self.engine.share(value)
        self._releases.append(shared.destroy)
        return shared

    def enter(self, context: AbstractContextManager[T]) -> T:
        """Enters another context, which ends with this one."""
        value = context.__enter__()
        self._releases.append(partial(context.__exit__, None, None, None))
        return value

    def close(self) -> None:
        while self._releases:
            with suppress(Exception):  # the JVM may have gone, and then the cache has too
                self._releases.pop()()
        self.arrays.remove()

    @contextmanager
    def closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
