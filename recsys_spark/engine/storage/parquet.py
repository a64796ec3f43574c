"""Encodes and reads Parquet files with pyarrow, which needs no JVM."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys_spark.engine import arrow
from recsys_spark.engine.storage.location import Location

_UNIQUE = ("index", "id", "time")
_GROUP_BYTES = 2**26
FILE_BYTES = 2**26  # a file ends with the row group that takes it past this size
SUFFIX = ".snappy.parquet"
SUCCESS = "_SUCCESS"
_ROWS_PER_BATCH = 10_000


class Query(NamedTuple):
    """Some columns and rows of a stored table."""

    folder: Location
    columns: dict[str, str] | None = None  # each one's stored name, by its new one
    condition: pc.Expression | None = None

    def select(self, columns: dict[str, str]) -> "Query":
        return self._replace(columns={new: self._stored(old) for new, old in columns.items()})

    def where(self, column: str, low: Any, high: Any) -> "Query":
        test = arrow.within(self._stored(column), low, high)
        return self._replace(condition=test if self.condition is None else self.condition & test)

    def schema(self) -> pa.Schema:
        return self._scanner().projected_schema

    def count_rows(self) -> int:
        return self._scanner().count_rows()

    def read(self) -> pa.Table:
        return self._scanner().to_table()

    def count_readable(self) -> int:
        """Decodes every value, a batch at a time."""
        return sum(
            map(len, self._scanner(batch_size=_ROWS_PER_BATCH, use_threads=False).to_batches())
        )

    def _stored(self, name: str) -> str:
        return self.columns[name] if self.columns else name

    def _scanner(self, **options: Any) -> Any:
        from pyarrow import dataset  # it imports pandas

        assert self.folder.arrow_path
        files, path = self.folder.arrow_path
        names = (entry.name for entry in self.folder.entries())
        paths = [f"{path}/{name}" for name in sorted(names) if fnmatch(name, "[!._]*.parquet")]
        if not paths:
            raise FileNotFoundError(path)
        kind = dataset.ParquetFileFormat(page_checksum_verification=True, pre_buffer=False)
        columns = self.columns and {new: pc.field(old) for new, old in self.columns.items()}
        table = dataset.dataset(paths, format=kind, filesystem=files)
        return table.scanner(columns=columns, filter=self.condition, **options)


def write_from_driver(table: pa.Table, folder: Location) -> None:
    content = pa.BufferOutputStream()
    with _writer(content, table.schema) as file:
        file.write_table(table)
    (folder / f"part-00000{SUFFIX}").write_bytes(content.getvalue().to_pybytes())
    (folder / SUCCESS).touch()


def encode_files(size: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Buffer]:
    """Encodes a task's batches as the contents of Parquet files of about `size` bytes."""
    rest = chain.from_iterable(map(_row_groups, batches))
    for first in rest:
        content = pa.BufferOutputStream()
        with _writer(content, first.schema) as file:
            for batch in chain([first], rest):
                file.write_batch(batch, len(batch))
                if content.tell() >= size:
                    break
        yield content.getvalue()


def _row_groups(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Readers hold a row group in memory, and Spark shares a file out by them."""
    rows = max(1, len(batch) * _GROUP_BYTES // max(1, batch.nbytes))
    return (batch.slice(start, rows) for start in range(0, len(batch), rows))


def _writer(sink: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    nested_or_packed = pa.types.is_list, pa.types.is_binary
    plain = [each.name for each in schema if not any(test(each.type) for test in nested_or_packed)]
    repeated = [name for name in plain if name not in _UNIQUE]
    return pq.ParquetWriter(
        sink,
        schema,
        use_dictionary=[*repeated, "items.list.element", "sources.list.element"],
        write_statistics=plain,
        use_deprecated_int96_timestamps=True,  # as Spark writes them
        write_page_checksum=True,
        store_schema=False,
    )
