"""Reads local Parquet tables on the driver with pyarrow, which needs no JVM."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_ROWS_PER_BATCH = 10_000


def count_readable_rows(folder: Path) -> int:
    """Decodes every value, a batch at a time, and verifies the pages' checksums."""
    rows = 0
    for path in _files(folder):
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            rows += sum(map(len, file.iter_batches(_ROWS_PER_BATCH)))
    return rows


def count_rows(folder: Path) -> int:
    return sum(pq.read_metadata(path).num_rows for path in _files(folder))


def read(folder: Path, where: pc.Expression | None = None) -> pa.Table:
    files = _files(folder)
    return pq.read_table(files, filters=where, partitioning=None, page_checksum_verification=True)


def rows_with(folder: Path, column: str, values: list[str]) -> pa.Table:
    """Returns the rows that have one of `values` in `column`."""
    return read(folder, pc.field(column).isin(pa.array(values, pa.string())))


def _files(folder: Path) -> list[Path]:
    if files := sorted(folder.glob("[!._]*.parquet")):
        return files
    raise FileNotFoundError(folder)
