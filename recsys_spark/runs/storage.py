"""Small operations on any file system that Hadoop can reach."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import uuid4

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from recsys_spark.errors import ConfigError, first_line
from recsys_spark.resources import shared_folder

_LONGEST_TEXT = 2**24  # of ours; asking for the size first would race with a rewrite

GLOB = re.compile(r"[*?\[\]{}\\]")


def as_pattern(path: str) -> str:
    """Spark's readers take every path as a glob."""
    return GLOB.sub(r"\\\g<0>", path)


class Location:
    """A file or folder. `str()` gives its full URI, which Spark's readers and writers take."""

    def __init__(self, spark: SparkSession, path: str) -> None:
        self.spark = spark
        jvm: Any = spark._jvm
        self._jvm = jvm
        self._hadoop_path = jvm.org.apache.hadoop.fs.Path  # each dot is a search of Spark's jars
        self._settings = spark._jsparkSession.sessionState().newHadoopConf()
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

    def _at(self, path: Any) -> "Location":
        other = object.__new__(Location)
        other.__dict__ = {**self.__dict__, "_path": path}
        return other

    @property
    def name(self) -> str:
        return self._path.getName()

    @property
    def parent(self) -> "Location":
        return self._at(self._path.getParent())

    @property
    def shown(self) -> str:
        """As a person would write it."""
        return str(self).removeprefix("file:")

    @property
    def local_path(self) -> Path | None:
        return Path(self._path.toUri().getPath()) if self._scheme == "file" else None

    def seen_by_tasks(self) -> Path | None:
        """The path, if tasks can open it without Hadoop."""
        return self.local_path if shared_folder(self.spark.sparkContext) else None

    def exists(self) -> bool:
        return self._system.exists(self._path)

    def is_folder(self) -> bool:
        return self._system.isDirectory(self._path)

    def modified(self) -> datetime:
        """By the file system's clock."""
        milliseconds = self._system.getFileStatus(self._path).getModificationTime()
        return datetime.fromtimestamp(milliseconds / 1000, UTC)

    def modified_times(self) -> dict[str, float]:
        """Of each child, in seconds, from one listing."""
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

    def at_uri(self, uri: str) -> "Location":
        """Another place on the same file system."""
        return self._at(self._hadoop_path(unquote(uri)))

    def is_plain_local(self) -> bool:
        return self._scheme == "file" and self._codec() is None

    def head(self, size: int) -> bytes:
        """The first bytes, decompressed if the name ends as a compressed file's does."""
        codec = self._codec()
        if self.local_path and codec is None:
            with self.local_path.open("rb") as file:
                return file.read(size)
        with closing(self._system.open(self._path)) as stream:
            source = codec.createInputStream(stream) if codec else stream
            utilities = self._jvm.org.apache.commons.io
            bounded = utilities.input.BoundedInputStream(source, size)
            return bytes(utilities.IOUtils.toByteArray(bounded))

    def _codec(self) -> Any:
        return self._codecs.getCodec(self._path)

    def read_text(self) -> str:
        return self.head(_LONGEST_TEXT).decode()

    def write_text(self, text: str) -> None:
        """Replace the file in one step: a reader sees the old text or the new."""
        try:
            self._replace(text.encode())
        except OSError as error:
            raise ConfigError(f"Cannot write {self.shown}: {error.strerror}.") from None
        except Py4JJavaError as error:
            reason = first_line(error.java_exception.getMessage())
            raise ConfigError(f"Cannot write {self.shown}: {reason}") from None

    def check_writable(self) -> None:
        mark = self / f".check-{uuid4().hex}"
        mark.write_text("")
        mark.delete()

    def _replace(self, content: bytes) -> None:
        draft = f".{self.name}.{uuid4().hex}"
        if path := self.local_path:  # Hadoop would start a process to set each file's permissions
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_name(draft).write_bytes(content)
            path.with_name(draft).replace(path)
        elif self._scheme in ("hdfs", "viewfs"):
            hadoop, written = self._jvm.org.apache.hadoop.fs, (self.parent / draft)._path
            self._write(written, content)
            gateway: Any = self.spark.sparkContext._gateway
            options = gateway.new_array(hadoop.Options.Rename, 1)
            options[0] = hadoop.Options.Rename.OVERWRITE
            context = hadoop.FileContext.getFileContext(self._path.toUri(), self._settings)
            context.rename(written, self._path, options)
        else:
            self._write(self._path, content)  # an object store shows an object only when whole

    def _write(self, path: Any, content: bytes) -> None:
        with closing(self._system.create(path, True)) as stream:
            stream.write(content)

    def delete(self) -> None:
        self._system.delete(self._path, True)

    def delete_own(self, own: Callable[[str], bool], last: str) -> None:
        """Delete the children whose names are ours, then `last`, then the folder if it is empty.

        `last` is the file that shows whose the folder is, so an interrupted call can be repeated.
        """
        for child in self.children():
            if own(child.name) and child.name != last:
                child.delete()
        (self / last).delete()
        if not self.children():
            self.delete()
