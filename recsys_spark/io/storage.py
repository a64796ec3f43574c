"""`Location`: a path on any Hadoop file system, with reads, atomic writes and deletes."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import uuid4

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from recsys_spark.errors import ConfigError, describe, first_line
from recsys_spark.spark import internals
from recsys_spark.spark.interruptions import is_full_disk
from recsys_spark.spark.resources import shared_folder

_LONGEST_TEXT = 2**24  # of ours; asking for the size first would race with a rewrite

# An object appears there only when it is whole, so it can be overwritten in place.
_OBJECT_STORES = {"s3", "s3a", "s3n", "gs", "oss", "cosn", "obs"}
_DRAFT = re.compile(r"\..+\.([0-9a-f]{32}|next)")

GLOB = re.compile(r"[*?\[\]{}\\]")


def as_pattern(path: str) -> str:
    """Escapes a path, since Spark's readers take every path as a glob."""
    return GLOB.sub(r"\\\g<0>", path)


def is_draft(name: str) -> bool:
    """Whether a file or folder is one that an interrupted write left behind."""
    return bool(_DRAFT.fullmatch(name))


class Location:
    """A file or folder. `str()` gives its full URI, which Spark's readers and writers take."""

    def __init__(self, spark: SparkSession, path: str) -> None:
        self.spark = spark
        self._check: Callable[[], None] = lambda: None
        jvm = internals.jvm(spark)
        self._jvm = jvm
        self._hadoop_path = jvm.org.apache.hadoop.fs.Path  # each dot is a search of Spark's jars
        self._settings = internals.hadoop_settings(spark)
        try:
            written = self._hadoop_path(path)
            self._system = written.getFileSystem(self._settings)
        except Py4JJavaError as error:
            reason = first_line(error.java_exception.getMessage())
            raise ConfigError(f"Cannot reach the file system of {path}: {reason}") from None
        self._path = self._system.makeQualified(written)
        self._codecs = jvm.org.apache.hadoop.io.compress.CompressionCodecFactory(self._settings)
        self._scheme = self._path.toUri().getScheme()
        if self._scheme == "file":
            self._system = self._system.getRawFileSystem()  # no .crc file beside each of ours

    def __str__(self) -> str:
        return self._path.toString()

    def __truediv__(self, name: str) -> "Location":
        return self._at(self._hadoop_path(self._path, name))

    def _at(self, path: internals.Java) -> "Location":
        other = object.__new__(Location)
        other.__dict__ = {**self.__dict__, "_path": path}
        return other

    def guarded(self, check: Callable[[], None]) -> "Location":
        """The same place. It calls `check`, which may raise, before any change in or below it."""
        other = self._at(self._path)
        other._check = check
        return other

    def resolved(self) -> "Location":
        """The same place without symbolic links."""
        path = self.local_path
        return self._at(self._hadoop_path(f"file:{path.resolve()}")) if path else self

    @property
    def name(self) -> str:
        return self._path.getName()

    @property
    def parent(self) -> "Location":
        return self._at(self._path.getParent())

    @property
    def shown(self) -> str:
        """The path for messages, without `file:`."""
        return str(self).removeprefix("file:")

    @property
    def local_path(self) -> Path | None:
        return Path(self._path.toUri().getPath()) if self._scheme == "file" else None

    @property
    def hadoop_path(self) -> internals.Java:
        return self._path

    @property
    def hadoop_settings(self) -> internals.Java:
        return self._settings

    def seen_by_tasks(self) -> Path | None:
        """The path, if tasks can open it without Hadoop."""
        return self.local_path if shared_folder(self.spark.sparkContext) else None

    def exists(self) -> bool:
        return self._system.exists(self._path)

    def is_folder(self) -> bool:
        return self._system.isDirectory(self._path)

    def modified_times(self) -> dict[str, float]:
        """The modification time of each child in seconds, from one listing."""
        entries = self._system.listStatus(self._path) if self.is_folder() else []
        return {each.getPath().getName(): each.getModificationTime() / 1000 for each in entries}

    def children(self) -> list["Location"]:
        if not self.is_folder():
            return []
        return [self._at(status.getPath()) for status in self._system.listStatus(self._path)]

    def data_files(self) -> Iterator["Location"]:
        """The files, not empty, that Spark would read at this file, folder or glob."""
        pending = list(self._system.globStatus(self._path) or [])
        while pending:
            status = pending.pop()
            if status.isDirectory():
                inside = self._system.listStatus(status.getPath())
                pending += [entry for entry in inside if entry.getPath().getName()[0] not in "._"]
            elif status.getLen():
                yield self._at(status.getPath())

    def at(self, path: str) -> "Location":
        """Another place on the same file system, as `str()` gives it."""
        return self._at(self._hadoop_path(path))

    def at_uri(self, uri: str) -> "Location":
        """As `at`, for a percent-encoded URI."""
        return self.at(unquote(uri))

    def file_size(self) -> int:
        """Zero for a folder, a glob or nothing."""
        if GLOB.search(str(self)) or not self._system.isFile(self._path):
            return 0
        return self._system.getFileStatus(self._path).getLen()

    def is_plain_local(self) -> bool:
        return self._scheme == "file" and self._codec() is None

    def head(self, size: int) -> bytes:
        """The first bytes, decompressed if the name ends as a compressed file's does."""
        codec = self._codec()
        if self.local_path and codec is None:
            with self.local_path.open("rb") as file:
                return file.read(size)
        with closing(self._system.open(self._path)) as stream:
            return self._take(codec.createInputStream(stream) if codec else stream, size)

    def read_at(self, start: int, size: int) -> bytes:
        """Bytes as they are stored."""
        if path := self.local_path:
            with path.open("rb") as file:
                file.seek(start)
                return file.read(size)
        with closing(self._system.open(self._path)) as stream:
            stream.seek(start)
            return self._take(stream, size)

    def is_longer_than(self, size: int) -> bool:
        """Once decompressed. No more than that is decompressed."""
        if (codec := self._codec()) is None:
            return self._system.getFileStatus(self._path).getLen() > size
        with closing(codec.createInputStream(self._system.open(self._path))) as stream:
            return self._jvm.org.apache.commons.io.IOUtils.skip(stream, size + 1) > size

    def _take(self, stream: Any, size: int) -> bytes:
        utilities = self._jvm.org.apache.commons.io
        bounded = utilities.input.BoundedInputStream(stream, size)
        return bytes(utilities.IOUtils.toByteArray(bounded))

    def _codec(self) -> internals.Java:
        return self._codecs.getCodec(self._path)

    def read_text(self) -> str:
        return self.head(_LONGEST_TEXT).decode(errors="replace")

    def text_if_any(self) -> str | None:
        """What `write_text` last wrote, also while it is replacing the file."""
        places = (self, self._next(), self) if self._deletes_to_replace else (self,)
        for place in places:
            try:
                if place.exists():
                    return place.read_text()
            except (OSError, Py4JJavaError):
                if place.exists():  # otherwise it was moved or removed meanwhile
                    raise
        return None

    def write_text(self, text: str) -> None:
        """Replace the file, so that no reader ever sees a part of the text."""
        with self._writing():
            self._replace(text.encode())

    def touch(self) -> None:
        """Create an empty file, or renew its time. It exists throughout."""
        with self._writing():
            self._write(b"")

    def check_writable(self) -> None:
        mark = self / f".check-{uuid4().hex}"
        mark.touch()
        mark.delete()

    @contextmanager
    def draft(self) -> Iterator["Location"]:
        """A hidden place beside this one. Whatever has not been moved from it is deleted."""
        draft = self.parent / f".{self.name}.{uuid4().hex}"
        try:
            yield draft
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                self._system.delete(draft._path, True)
            raise
        self._system.delete(draft._path, True)

    @contextmanager
    def replacing(self) -> Iterator["Location"]:
        """A draft of this folder, which takes its place once it is written.

        A write can take hours, and a driver that loses its lock meanwhile must change nothing.
        """
        with self.draft() as draft:
            yield draft
            draft.move_to(self)

    def move_to(self, target: "Location") -> None:
        """Replaces whatever is there."""
        target.delete()
        if not self._system.rename(self._path, target._path):
            raise ConfigError(f"Cannot write {target.shown}. Check the rights to its folder.")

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

    @property
    def _deletes_to_replace(self) -> bool:
        """As on ADLS, where a rename cannot overwrite and a file shows while it is written."""
        return self._scheme not in {"file", "hdfs", "viewfs", *_OBJECT_STORES}

    def _next(self) -> "Location":
        return self.parent / f".{self.name}.next"

    def _replace(self, content: bytes) -> None:
        if self._scheme in _OBJECT_STORES:
            return self._write(content)
        with self.draft() as draft:
            draft._write(content)
            if self._deletes_to_replace:
                draft.move_to(self._next())  # whole, and read in place of a missing file
                self._next().move_to(self)
            elif draft.local_path:
                draft.local_path.replace(str(self.local_path))
            else:
                self._rename_over(draft)

    def _rename_over(self, draft: "Location") -> None:
        hadoop = self._jvm.org.apache.hadoop.fs
        rename = hadoop.Options.Rename
        options = internals.java_array(self.spark, rename, rename.OVERWRITE)
        context = hadoop.FileContext.getFileContext(self._path.toUri(), self._settings)
        context.rename(draft._path, self._path, options)

    def _write(self, content: bytes) -> None:
        if path := self.local_path:  # Hadoop would start a process to set each file's permissions
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        else:
            with closing(self._system.create(self._path, True)) as stream:
                stream.write(content)

    def delete(self) -> None:
        self._check()
        self._system.delete(self._path, True)

    def delete_own(self, own: Callable[[str], bool], last: str) -> None:
        """Delete the children whose names are ours, then `last`, then the folder if it is empty.

        `last` is the file that shows whose the folder is, so an interrupted call can be repeated.
        """
        for child in self.children():
            if (own(child.name) or is_draft(child.name)) and child.name != last:
                child.delete()
        (self / last).delete()
        if not self.children():
            self.delete()
