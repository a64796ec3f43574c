"""`Location`: a file or folder on any file system, with reads, atomic writes and deletes."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from copy import copy
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote
from uuid import uuid4

from pyarrow import fs

from recsys_spark.engine.spark.interruptions import is_full_disk
from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.engine.spark.lazy import (
    NO_SESSION,
    Session,
    defaults_to_local_files,
    is_remote,
    started,
)
from recsys_spark.engine.storage.arrow_files import VOLUMES, ArrowFileSystem
from recsys_spark.engine.storage.file_system import Entry, FileSystem, Overwrite
from recsys_spark.engine.storage.local import LocalFileSystem, to_path
from recsys_spark.errors import ConfigError, describe

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from recsys_spark.engine.storage.hadoop import HadoopFileSystem

_LONGEST_TEXT = 2**24  # of ours; asking for the size first would race with a rewrite
_MOVING_THREADS = 32
_READ_TRIES = 3

_DRAFT = re.compile(r"\..+\.([0-9a-f]{32}|next)")
_SCHEME = re.compile(r"[^/:]*:|//")
_LOCAL_SCHEME = re.compile(r"file:(//)?(?=/(?!/))")

GLOB = re.compile(r"[*?\[\]{}\\]")


def as_pattern(path: str) -> str:
    """Escapes a path, since Spark's readers take every path as a glob."""
    return GLOB.sub(r"\\\g<0>", path)


def is_draft(name: str) -> bool:
    """Whether a file or folder is one that an interrupted write left behind."""
    return bool(_DRAFT.fullmatch(name))


def _local_uri(session: Session, path: str) -> str | None:
    """Returns the URI of a local path as Hadoop writes it, or None if only Hadoop can tell."""
    if scheme := _LOCAL_SCHEME.match(path):
        path = path[scheme.end() :]
    elif _SCHEME.match(path) or not defaults_to_local_files(session):
        return None
    return f"file:{posixpath.normpath(Path(path).absolute())}"


def _spark_files(session: Session, path: str) -> HadoopFileSystem | ArrowFileSystem:
    if session is NO_SESSION or is_remote(session):
        return ArrowFileSystem(_local_uri(session, path) or path)
    from recsys_spark.engine.storage.hadoop import HadoopFileSystem  # it imports pyspark

    return HadoopFileSystem(started(session), path)


class Location:
    """A file or folder. `str()` gives its full URI, which Spark's readers and writers take.

    A local one starts no lazy session, until `spark` or `files` is used.
    """

    def __init__(self, session: Session, path: str) -> None:
        self.session = session
        self._check: Callable[[], None] = lambda: None
        if is_remote(session) and f"dbfs:{path}".startswith(VOLUMES):
            path = f"dbfs:{path}"
        self._files = cache(partial(_spark_files, session, path))
        self._uri = _local_uri(session, path) or self.files.uri
        self._system: FileSystem = LocalFileSystem() if self.local_path else self.files

    @classmethod
    def without_spark(cls, path: str) -> Location:
        """A local folder, or one at a URI that pyarrow opens."""
        if "://" not in path or path.startswith("file:"):
            return cls(
                NO_SESSION, str(Path(path).resolve()) if "://" not in path else unquote(path)
            )
        return cls(NO_SESSION, path)

    def __str__(self) -> str:
        return self._uri

    def __truediv__(self, name: str) -> Location:
        return self.at(posixpath.join(self._uri, name.rstrip("/")))

    def at(self, uri: str) -> Location:
        """Another place on the same file system, as `str()` gives it."""
        other = copy(self)
        other._uri = uri
        return other

    def at_uri(self, uri: str) -> Location:
        """As `at`, for a percent-encoded URI."""
        return self.at(_LOCAL_SCHEME.sub("file:", unquote(uri), count=1))

    def guarded(self, check: Callable[[], None]) -> Location:
        """The same place. It calls `check`, which may raise, before any change in or below it."""
        other = copy(self)
        other._check = check
        return other

    def resolved(self) -> Location:
        """The same place without symbolic links."""
        path = self.local_path
        return self.at(f"file:{path.resolve()}") if path else self

    @property
    def spark(self) -> SparkSession:
        return started(self.session)

    @property
    def files(self) -> HadoopFileSystem | ArrowFileSystem:
        """This file system with its globs and codecs, even if it is the local one."""
        return self._files()

    @property
    def name(self) -> str:
        return posixpath.basename(self._uri)

    @property
    def parent(self) -> Location:
        above = self._uri.rpartition("/")[0]
        is_root = "/" not in above.replace("://", ":", 1)
        return self.at(f"{above}/" if is_root else above)

    @property
    def shown(self) -> str:
        """The path for messages, without `file:`."""
        return self._uri.removeprefix("file:")

    @property
    def local_path(self) -> Path | None:
        return to_path(self._uri) if self._uri.startswith("file:") else None

    @property
    def arrow_path(self) -> tuple[fs.FileSystem, str] | None:
        """The file system and the path by which pyarrow can open it, if it can."""
        if isinstance(self._system, ArrowFileSystem):
            return self._system.files, self._system.path(self._uri)
        return (fs.LocalFileSystem(), str(self.local_path)) if self.local_path else None

    @property
    def is_on_object_store(self) -> bool:
        return self._system.overwrite is Overwrite.IN_PLACE

    def exists(self) -> bool:
        return self._system.exists(self._uri)

    def is_folder(self) -> bool:
        return self._system.is_folder(self._uri)

    def is_file(self) -> bool:
        return self._system.is_file(self._uri)

    def entries(self) -> list[Entry]:
        """The name, size and modification time of each child, from one listing."""
        return self._system.entries(self._uri)

    def children(self) -> list[Location]:
        return [self / entry.name for entry in self.entries()]

    def file_size(self) -> int:
        """Zero for a folder or a missing file."""
        return self._system.file_size(self._uri)

    def read_at(self, start: int, size: int) -> bytes:
        """Up to `size` bytes, as they are stored."""
        return self._system.read(self._uri, start, size)

    def read_text(self) -> str:
        read = partial(self.read_at, 0, _LONGEST_TEXT)
        for _ in range(_READ_TRIES - 1):
            with suppress(Py4JJavaError):  # on HDFS and S3, a read fails if the file is replaced
                return read().decode(errors="replace")
        return read().decode(errors="replace")

    def text_if_any(self) -> str | None:
        """What `write_text` last wrote, also while it is replacing the file."""
        has_gap = self._system.overwrite is Overwrite.BY_DELETE
        for place in (self, self._next(), self) if has_gap else (self,):
            try:
                if place.exists():
                    return place.read_text()
            except (OSError, Py4JJavaError):
                if place.exists():  # otherwise it was moved or removed meanwhile
                    raise
        return None

    def write_text(self, text: str) -> None:
        """Replaces the file, so that no reader ever sees a part of the text."""
        self.write_bytes(text.encode())

    def write_bytes(self, content: bytes) -> None:
        with self._writing():
            self._replace(content)

    def touch(self) -> None:
        """Creates an empty file, or renews its time. It exists throughout."""
        with self._writing():
            self._system.write(self._uri, b"")

    def check_writable(self) -> None:
        mark = self / f".check-{uuid4().hex}"
        mark.touch()
        mark.delete()

    @contextmanager
    def draft(self) -> Iterator[Location]:
        """A hidden place beside this one. Whatever has not been moved from it is deleted."""
        draft = self.parent / f".{self.name}.{uuid4().hex}"
        remove = partial(self._system.delete, draft._uri)
        try:
            yield draft
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                remove()
            raise
        remove()

    @contextmanager
    def replacing(self) -> Iterator[Location]:
        """A draft of this folder, which takes its place once it is written.

        A write can take hours, and a driver that loses its lock meanwhile must change nothing.
        """
        with self.draft() as draft:
            yield draft
            draft.move_to(self)

    def move_to(self, target: Location) -> None:
        """Replaces whatever is there."""
        target.delete()
        if not self._system.rename(self._uri, target._uri):
            raise ConfigError(f"Cannot write {target.shown}. Check the rights to its folder.")

    def copy_to(self, target: Location) -> None:
        """Copies this folder within its file system. It replaces whatever is there."""
        target.delete()
        self._system.copy(self._uri, target._uri)

    def delete(self) -> None:
        self._check()
        self._system.delete(self._uri)

    def delete_own(self, own: Callable[[str], bool], last: str) -> None:
        """Deletes the children whose names are ours, then `last`, then the folder if it is empty.

        `last` is the file that shows whose the folder is, so an interrupted call can be repeated.
        """
        for child in self.children():
            if (own(child.name) or is_draft(child.name)) and child.name != last:
                child.delete()
        (self / last).delete()
        if not self.children():
            self.delete()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._check()
        try:
            yield
        except (OSError, Py4JJavaError) as error:
            if is_full_disk(error):
                raise
            reason = getattr(error, "strerror", None) or describe(error)
            raise ConfigError(f"Cannot write {self.shown}: {reason}.") from None

    def _next(self) -> Location:
        return self.parent / f".{self.name}.next"

    def _replace(self, content: bytes) -> None:
        if self.is_on_object_store:
            return self._system.write(self._uri, content)
        with self.draft() as draft:
            self._system.write(draft._uri, content)
            if self._system.overwrite is Overwrite.BY_RENAME:
                return self._system.rename_over(draft._uri, self._uri)
            draft.move_to(self._next())  # whole, and read in place of a missing file
            self._next().move_to(self)


def move_all(moves: Iterable[tuple[Location, Location]]) -> None:
    """Moves each file to its target, many at once, since an object store copies each."""
    with ThreadPoolExecutor(_MOVING_THREADS) as threads:
        list(threads.map(lambda move: move[0].move_to(move[1]), moves))
