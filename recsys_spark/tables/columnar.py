"""Reads Parquet and ORC files, including those with differing schemas or nanosecond times."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql.types import LongType

from recsys_spark.engine.spark import internals
from recsys_spark.engine.spark.interruptions import with_causes
from recsys_spark.engine.spark.java_errors import Py4JJavaError
from recsys_spark.engine.storage.arrow_files import ArrowFileSystem
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import InputError
from recsys_spark.tables.columns import ColumnSpec, folded, quoted
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.tables.listing import DataFile, in_threads, spark_paths
from recsys_spark.tables.nesting import flattened

_MOST_SCHEMAS = 50
_NANOSECONDS = re.compile(r"\[([^\[\]]+)\] \w+ int64 [^\[]*?\(TIMESTAMP\(NANOS,(true|false)\)\)")
_LIST_LEVELS = re.compile(r", list, (element|item)\b")


@dataclass(frozen=True)
class Columnar:
    location: Location
    reader: Callable[[], DataFrameReader]
    kind: str
    wanted: ColumnSpec

    def read(self, files: Sequence[DataFile]) -> list[DataFrame]:
        """Returns one flattened frame if Spark can merge the schemas, or else one for each."""
        try:
            frame = self._load(files)
        except (Py4JJavaError, PySparkException) as error:
            if "CANNOT_MERGE" not in with_causes(error):
                raise
        else:
            has_longs = any(isinstance(field.dataType, LongType) for field in frame.schema)
            in_doubt = has_longs and self.kind == "parquet"
            if not (in_doubt and has_nanoseconds_outside_utc(self.location, files)):
                return [frame]
        return [
            _with_times(self._load(alike), _nanosecond_columns(schema))
            for schema, alike in self._by_schema(files).items()
        ]

    def _load(self, files: Sequence[DataFile]) -> DataFrame:
        frame = self.reader().load(spark_paths(files), self.kind, mergeSchema=True)
        return flattened(frame, self.wanted)

    def _by_schema(self, files: Sequence[DataFile]) -> dict[str, list[DataFile]]:
        groups = defaultdict(list)
        for file, schema in zip(files, _schemas(self.location, self.kind, files), strict=True):
            groups[schema].append(file)
        if len(groups) > _MOST_SCHEMAS:
            raise InputError(
                f"The files in {self.location.shown} have {len(groups)} different schemas, and "
                f"the limit is {_MOST_SCHEMAS}. Write them all with one schema."
            )
        return groups


def has_nanoseconds_outside_utc(location: Location, files: Sequence[DataFile]) -> bool:
    """Whether the files have nanosecond timestamps while the session's zone is not UTC.

    Spark reads those as plain numbers, which loses whether they had a zone. Its schema doesn't show
    them, so the footers of the first and the last Parquet file are read.
    """
    if location.spark.conf.get("spark.sql.session.timeZone") == "UTC":
        return False
    schemas = _schemas(location, "parquet", sorted({files[0], files[-1]}))
    return any(map(_nanosecond_columns, schemas))


def _schemas(location: Location, kind: str, files: Sequence[DataFile]) -> list[str]:
    """Reads each file's schema from its footer, as text."""
    system = location.files
    if isinstance(system, ArrowFileSystem):
        return in_threads(partial(_schema_by_arrow, system, kind), files)
    jvm, settings = internals.jvm(location.spark), system.settings
    if kind == "orc":
        orc = jvm.org.apache.orc.OrcFile
    else:
        parquet = jvm.org.apache.parquet.hadoop
        input_file, parquet_reader = parquet.util.HadoopInputFile, parquet.ParquetFileReader

    def read_schema(file: DataFile) -> str:
        path = system.path(file.uri)
        with explaining_read_failures(file.shown):
            if kind == "orc":
                with closing(orc.createReader(path, orc.readerOptions(settings))) as reader:
                    return reader.getSchema().toString()
            with closing(parquet_reader.open(input_file.fromPath(path, settings))) as reader:
                return reader.getFileMetaData().getSchema().getColumns().toString()

    return in_threads(read_schema, files)


def _schema_by_arrow(system: ArrowFileSystem, kind: str, file: DataFile) -> str:
    """Writes a nanosecond column as Parquet's Java library does."""
    from pyarrow import orc, parquet

    with system.files.open_input_file(system.path(file.uri)) as opened:
        if kind == "orc":
            return str(orc.ORCFile(opened).schema)
        stored = parquet.read_metadata(opened).schema
    described = []
    for column in map(stored.column, range(len(stored))):
        meaning = json.loads(column.logical_type.to_json())
        text = f"{column.physical_type} {meaning}"
        if meaning["Type"] == "Timestamp" and meaning["timeUnit"] == "nanoseconds":
            text = f"a int64 a (TIMESTAMP(NANOS,{json.dumps(meaning['isAdjustedToUTC'])}))"
        described.append(f"[{column.path.replace('.', ', ')}] {text}")
    return ", ".join(described)


def _nanosecond_columns(schema: str) -> dict[str, bool]:
    """Maps the dotted name of each nanosecond column to whether it has a time zone."""
    return {
        folded(_LIST_LEVELS.sub("", steps).replace(", ", ".")): zoned == "true"
        for steps, zoned in _NANOSECONDS.findall(schema)
    }


def _with_times(frame: DataFrame, zoned: dict[str, bool]) -> DataFrame:
    """Converts the nanosecond columns in `zoned` from longs to timestamps."""
    for field in frame.schema:
        if folded(field.name) in zoned and isinstance(field.dataType, LongType):
            time = F.expr(f"timestamp_micros({quoted(field.name)} div 1000)")
            if not zoned[folded(field.name)]:
                time = F.to_utc_timestamp(time, F.current_timezone())
            frame = frame.withColumn(field.name, time)
    return frame
