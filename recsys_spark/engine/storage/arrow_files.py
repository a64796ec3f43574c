"""Any file system that pyarrow reaches, such as S3, GCS, ADLS or HDFS, where there is no JVM."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

import pyarrow as pa
from pyarrow import fs

from recsys_spark.engine.storage.file_system import Entry, Overwrite
from recsys_spark.errors import ConfigError, InputError, first_line

VOLUMES = "dbfs:/Volumes/"  # Spark's name for Databricks' volumes, which Python has at /Volumes

_OWN_SCHEMES = {"s3a": "s3", "s3n": "s3"}
_CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
_HADOOP_CODECS = ".deflate", ".lz4", ".snappy", ".lzo"
_OPTIONS = re.compile(r"://.*\?\w+=")  # for pyarrow, as in s3://bucket/out?region=eu-west-1
_CHUNK = 2**24


class ArrowFileSystem:
    """Besides the `FileSystem` interface, it has globs and codecs, as `HadoopFileSystem` has."""

    def __init__(self, uri: str) -> None:
        """Connects to the file system of `uri`, and gives that in its usual form as `uri`."""
        uri, _, options = uri.partition("?") if _OPTIONS.search(uri) else (uri, "", "")
        scheme, _, rest = uri.partition(":")
        if scheme == "file" or uri.startswith(VOLUMES):
            self.files, self._prefix, self._root = fs.LocalFileSystem(), f"{scheme}:", ""
        else:
            authority = rest.removeprefix("//").partition("/")[0]
            self._prefix = f"{scheme}://{authority}"
            self.files, self._root = _connect(scheme, authority, options)
        self.uri = self._prefix + posixpath.normpath(uri.removeprefix(self._prefix) or "/")
        # A volume is an object store, and HDFS's client here cannot rename over a file.
        by_scheme = {"file": Overwrite.BY_RENAME, "hdfs": Overwrite.BY_DELETE}
        self.overwrite = by_scheme.get(scheme, Overwrite.IN_PLACE)
        if scheme.startswith("abfs"):
            self.overwrite = Overwrite.BY_DELETE

    def path(self, uri: str) -> str:
        """Returns the path by which `files` knows that place."""
        return self._root + uri.removeprefix(self._prefix)

    def exists(self, uri: str) -> bool:
        return bool(self._info(uri).type != fs.FileType.NotFound)

    def is_folder(self, uri: str) -> bool:
        return bool(self._info(uri).type == fs.FileType.Directory)

    def is_file(self, uri: str) -> bool:
        return bool(self._info(uri).is_file)

    def file_size(self, uri: str) -> int:
        return self._info(uri).size or 0

    def entries(self, uri: str) -> list[Entry]:
        found = self._listed(uri, recursive=False)
        return [Entry(each.base_name, each.size or 0, (each.mtime_ns or 0) / 1e9) for each in found]

    def read(self, uri: str, start: int, size: int) -> bytes:
        with self.files.open_input_file(self.path(uri)) as file:
            return file.read_at(max(0, min(size, file.size() - start)), start)

    def write(self, uri: str, content: bytes) -> None:
        self._make_parent(self.path(uri))
        with self.files.open_output_stream(self.path(uri), None) as file:
            file.write(content)

    def rename(self, uri: str, target: str) -> bool:
        """An object store moves a folder a file at a time."""
        try:
            if self.overwrite is Overwrite.IN_PLACE and self.is_folder(uri):
                self.copy(uri, target)
                self.delete(uri)
            else:
                self.rename_over(uri, target)
        except OSError:
            return False
        return True

    def rename_over(self, uri: str, target: str) -> None:
        self.files.move(self.path(uri), self.path(target))

    def copy(self, uri: str, target: str) -> None:
        for each in self._listed(uri, recursive=True):
            if each.is_file:
                path = self.path(target) + each.path.removeprefix(self.path(uri))
                self._make_parent(path)
                self.files.copy_file(each.path, path)

    def delete(self, uri: str) -> None:
        with suppress(FileNotFoundError):
            remove = self.files.delete_dir if self.is_folder(uri) else self.files.delete_file
            remove(self.path(uri))

    def glob(self, pattern: str) -> Iterator[str]:
        """Only the last part of `pattern` may be one."""
        folder, _, name = pattern.rpartition("/")
        folder = folder.replace("\\", "")
        return (f"{folder}/{e.name}" for e in self.entries(folder) if fnmatchcase(e.name, name))

    def is_compressed(self, uri: str) -> bool:
        if uri.endswith(_HADOOP_CODECS):
            raise InputError(
                f"{uri} is compressed in a way of Hadoop's own, which can't be read on Spark "
                "Connect. Use gzip, bzip2 or zstd, or Parquet."
            )
        return uri.endswith(tuple(_CODECS))

    def decompressed_head(self, uri: str, size: int) -> bytes:
        return b"".join(self._decompressed(uri, size))

    def decompresses_to_more_than(self, uri: str, size: int) -> bool:
        return sum(map(len, self._decompressed(uri, size + 1))) > size

    def _decompressed(self, uri: str, size: int) -> Iterator[bytes]:
        try:
            with self.files.open_input_stream(
                self.path(uri), _CODECS[posixpath.splitext(uri)[1]]
            ) as file:
                while chunk := file.read(min(size, _CHUNK)):
                    size -= len(chunk)
                    yield chunk
        except OSError:
            name = uri.removeprefix("file:")
            raise InputError(
                f"Cannot read {name}: it is cut short or damaged. Fetch it again."
            ) from None

    def _info(self, uri: str) -> fs.FileInfo:
        return self.files.get_file_info(self.path(uri))

    def _listed(self, uri: str, recursive: bool) -> list[fs.FileInfo]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return list(self.files.get_file_info(fs.FileSelector(self.path(uri), True, recursive)))
        return []

    def _make_parent(self, path: str) -> None:
        if self.files.type_name not in ("s3", "gcs"):  # these have no folders
            self.files.create_dir(posixpath.dirname(path))


def _connect(scheme: str, authority: str, options: str) -> tuple[fs.FileSystem, str]:
    uri = f"{_OWN_SCHEMES.get(scheme, scheme)}://{authority}/"
    try:
        files, root = fs.FileSystem.from_uri(f"{uri}?{options}" if options else uri)
    except (pa.ArrowException, OSError) as error:
        raise ConfigError(
            f"Cannot reach the file system of {uri} without a JVM: {first_line(error)} Use a "
            "mounted folder, or s3://, gs://, abfs:// or hdfs://."
        ) from None
    return files, root.rstrip("/")
