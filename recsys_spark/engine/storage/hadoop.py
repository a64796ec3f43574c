"""Any file system that Hadoop reaches, such as HDFS, S3 or ADLS, through Spark's JVM."""

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property

from pyspark.sql import SparkSession

from recsys_spark.engine.spark import connectors, internals
from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.engine.storage.file_system import Entry, Overwrite
from recsys_spark.errors import ConfigError, first_line

_OVERWRITES = {
    **dict.fromkeys(["file", "hdfs", "viewfs"], Overwrite.BY_RENAME),
    **dict.fromkeys(["s3", "s3a", "s3n", "gs", "oss", "cosn", "obs"], Overwrite.IN_PLACE),
}


class HadoopFileSystem:
    """Besides the `FileSystem` interface, it has Hadoop's globs and compression codecs."""

    def __init__(self, spark: SparkSession, path: str) -> None:
        """Connects to the file system of `path`, and gives that path's full URI as `uri`."""
        self._spark, self._jvm = spark, internals.jvm(spark)
        self.path = self._jvm.org.apache.hadoop.fs.Path  # each dot is a search of Spark's jars
        self.settings = internals.hadoop_settings(spark)
        try:
            self._system = self.path(path).getFileSystem(self.settings)
        except Py4JJavaError as error:
            reason = first_line(error.java_exception.getMessage())
            if "org.apache.hadoop.fs.s3a" in reason and "not found" in reason:
                reason = f"Spark lacks the S3A connector. {connectors.advice(spark, 's3a')}"
            raise ConfigError(f"Cannot reach the file system of {path}: {reason}") from None
        self.uri: str = self._system.makeQualified(self.path(path)).toString()
        scheme = self.uri.partition(":")[0]
        self.overwrite = _OVERWRITES.get(scheme, Overwrite.BY_DELETE)
        if scheme == "file":
            self._system = self._system.getRawFileSystem()  # no .crc file beside each of ours

    def exists(self, uri: str) -> bool:
        return self._system.exists(self.path(uri))

    def is_folder(self, uri: str) -> bool:
        return self._system.isDirectory(self.path(uri))

    def is_file(self, uri: str) -> bool:
        return self._system.isFile(self.path(uri))

    def file_size(self, uri: str) -> int:
        return self._system.getFileStatus(self.path(uri)).getLen() if self.is_file(uri) else 0

    def entries(self, uri: str) -> list[Entry]:
        return [
            Entry(
                status.getPath().getName(),
                0 if status.isDirectory() else status.getLen(),
                status.getModificationTime() / 1000,
            )
            for status in self._statuses(uri)
        ]

    def read(self, uri: str, start: int, size: int) -> bytes:
        with closing(self._system.open(self.path(uri))) as stream:
            if start:
                stream.seek(start)
            return self._take(stream, size)

    def write(self, uri: str, content: bytes) -> None:
        with closing(self._system.create(self.path(uri), True)) as stream:
            stream.write(content)

    def rename(self, uri: str, target: str) -> bool:
        return self._system.rename(self.path(uri), self.path(target))

    def rename_over(self, uri: str, target: str) -> None:
        hadoop = self._jvm.org.apache.hadoop.fs
        rename = hadoop.Options.Rename
        options = internals.java_array(self._spark, rename, rename.OVERWRITE)
        context = hadoop.FileContext.getFileContext(self.path(uri).toUri(), self.settings)
        context.rename(self.path(uri), self.path(target), options)

    def copy(self, uri: str, target: str) -> None:
        places = self._system, self.path(uri), self._system, self.path(target)
        self._jvm.org.apache.hadoop.fs.FileUtil.copy(*places, False, self.settings)

    def delete(self, uri: str) -> None:
        self._system.delete(self.path(uri), True)

    def glob(self, pattern: str) -> Iterator[str]:
        """Yields the URI of each file or folder that matches."""
        found = self._system.globStatus(self.path(pattern)) or []
        return (status.getPath().toString() for status in found)

    def is_compressed(self, uri: str) -> bool:
        """Whether the name ends as that of a compressed file does."""
        return self._codecs.getCodec(self.path(uri)) is not None

    def decompressed_head(self, uri: str, size: int) -> bytes:
        with closing(self._decompressed(uri)) as stream:
            return self._take(stream, size)

    def decompresses_to_more_than(self, uri: str, size: int) -> bool:
        """Decompresses no more than `size` bytes to find out."""
        with closing(self._decompressed(uri)) as stream:
            return self._jvm.org.apache.commons.io.IOUtils.skip(stream, size + 1) > size

    def _statuses(self, uri: str) -> internals.Java:
        try:
            return self._system.listStatus(self.path(uri)) if self.is_folder(uri) else []
        except Py4JJavaError:
            if self.exists(uri):  # otherwise another process has just removed it
                raise
            return []

    @cached_property
    def _codecs(self) -> internals.Java:
        return self._jvm.org.apache.hadoop.io.compress.CompressionCodecFactory(self.settings)

    def _decompressed(self, uri: str) -> internals.Java:
        path = self.path(uri)
        return self._codecs.getCodec(path).createInputStream(self._system.open(path))

    def _take(self, stream: internals.Java, size: int) -> bytes:
        utilities = self._jvm.org.apache.commons.io
        bounded = utilities.input.BoundedInputStream(stream, size)
        return bytes(utilities.IOUtils.toByteArray(bounded))
