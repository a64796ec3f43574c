"""Python values in files, for the client and for tasks."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

from pyarrow import fs
from pyspark import cloudpickle

T = TypeVar("T")

_LENGTH_BYTES = 8


class Folder(NamedTuple):
    system: fs.FileSystem
    path: str

    def new_file(self) -> "ValuesFile":
        return ValuesFile(self.system, f"{self.path}/{uuid4().hex}")


class ValuesFile(NamedTuple):
    """Pickled values, each for a numbered block. An index at the end says where their pieces are.

    A value's arrays are pieces of their own, so they are not copied into its pickle.
    """

    system: fs.FileSystem
    path: str

    def write(self, pairs: Iterable[tuple[int, Any]]) -> "ValuesFile":
        index = defaultdict(list)
        with self.system.open_output_stream(self.path, None) as file:
            for block, value in pairs:
                buffers: list[pickle.PickleBuffer] = []
                pieces = [cloudpickle.dumps(value, 5, buffers.append), *(b.raw() for b in buffers)]
                index[block].append((file.tell(), [*map(len, pieces)]))
                for piece in pieces:
                    file.write(piece)
            size = file.write(pickle.dumps(index))
            file.write(size.to_bytes(_LENGTH_BYTES))
        return self

    def read(self, block: int = 0) -> Iterator[Any]:
        with self.system.open_input_file(self.path) as file:
            end = file.size() - _LENGTH_BYTES
            size = int.from_bytes(file.read_at(_LENGTH_BYTES, end))
            for start, sizes in pickle.loads(file.read_at(size, end - size))[block]:
                file.seek(start)
                pickled, *buffers = map(file.read_buffer, sizes)
                yield pickle.loads(pickled, buffers=buffers)

    def delete(self) -> None:
        with suppress(OSError):  # its folder may have gone already
            self.system.delete_file(self.path)


class SharedFile(Generic[T]):
    """A shared value. A worker reads it once, and keeps it for as long as its tasks refer to it."""

    def __init__(self, file: ValuesFile) -> None:
        self._file = file

    @classmethod
    def create(cls, folder: Folder, value: T) -> "SharedFile[T]":
        shared = cls(folder.new_file().write([(0, value)]))
        shared.value = value
        return shared

    @cached_property
    def value(self) -> T:
        (value,) = self._file.read()
        return value

    def unpersist(self) -> None:
        """A worker frees its copy by itself."""

    def destroy(self) -> None:
        self._file.delete()

    def __reduce__(self) -> Any:
        return _shared_file, (self._file,)


_shared: WeakValueDictionary[str, SharedFile[Any]] = WeakValueDictionary()


def _shared_file(file: ValuesFile) -> SharedFile[Any]:
    return _shared.setdefault(file.path, SharedFile(file))


class TaskCounts:
    """A task returns what it has added with its result, so a retried task counts once."""

    def __init__(self) -> None:
        self.key, self.value = uuid4().hex, Counter[str]()
        _counts[self.key] = self

    def add(self, term: Counter[str]) -> None:
        (self.value if _added is None else _added[self.key]).update(term)

    def __getstate__(self) -> dict[str, Any]:
        return {"key": self.key}


Additions = dict[str, Counter[str]]  # by the key of the counts

_counts: WeakValueDictionary[str, TaskCounts] = WeakValueDictionary()  # on the client
_added: Additions | None = None  # in a task


@contextmanager
def counting() -> Iterator[Additions]:
    """Yields what the running task adds to any counts."""
    global _added
    _added = defaultdict(Counter)
    yield _added


def add_to_counts(additions: Additions) -> None:
    for key, term in additions.items():
        if counts := _counts.get(key):
            counts.add(term)
