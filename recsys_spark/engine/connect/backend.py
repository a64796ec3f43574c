"""What `SparkEngine` needs of a session, on Spark Connect."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from recsys_spark.engine.base import Budget, Counts, Engine, Partitions, Shared, Table
from recsys_spark.engine.connect import session
from recsys_spark.engine.connect.files import Folder, SharedFile, TaskCounts
from recsys_spark.engine.connect.partitions import Cluster, FilePartitions
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.engine.spark.backend import Backend
from recsys_spark.engine.storage import parquet
from recsys_spark.engine.storage.location import Location, as_pattern

T = TypeVar("T")


class ConnectBackend(Backend):
    def __init__(self, engine: Engine, spark: SparkSession) -> None:
        self._engine, self._spark = engine, spark

    @property
    def _cluster(self) -> Cluster:
        return Cluster(self._engine, self._spark, session.state(self._spark).scratch.folder)

    def budget(self) -> Budget:
        return session.state(self._spark).budget

    def partitions(self, values: Sequence[T]) -> Partitions[T]:
        return FilePartitions.from_values(self._cluster, values)

    def share(self, value: T) -> Shared[T]:
        return SharedFile.create(self._cluster.folder, value)

    def counts(self) -> Counts:
        return TaskCounts()

    def arrays(self) -> ArrayFolder:
        return ArrayFolder(None)

    def checkpoint_into(self, folder: Location) -> None:
        """Every stored step is as safe as a checkpoint already."""

    def driver_reads(self, folder: Location) -> bool:
        return True

    def batches(self, frame: DataFrame) -> Partitions[pa.RecordBatch]:
        return FilePartitions.from_frame(self._cluster, frame)

    def collect(self, frame: DataFrame) -> list[pa.RecordBatch]:
        return list(frame.toArrow().to_batches())

    def frame(self, table: Table, schema: StructType, *_: Any) -> DataFrame:
        """The rows go through Parquet, so that Spark knows their size when it plans a join."""
        table.save(folder := self._new_location())
        return self._spark.read.schema(schema).parquet(as_pattern(str(folder)))

    def fixed(self, frame: DataFrame) -> DataFrame:
        frame.write.parquet(str(folder := self._new_location()))
        return self._spark.read.schema(frame.schema).parquet(as_pattern(str(folder)))

    def can_save_batches(self, folder: Location) -> bool:
        return True

    def save_batches(
        self, batches: Partitions[pa.RecordBatch], schema: pa.Schema, folder: Location
    ) -> None:
        assert isinstance(batches, FilePartitions)
        with folder.replacing() as draft:
            (draft / parquet.SUCCESS).touch()
            assert draft.arrow_path
            write: Callable[..., list[str]] = partial(_write_files, Folder(*draft.arrow_path))
            written = {
                name for own in self._cluster.run(batches.plan(), write).values() for name in own
            }
            for entry in draft.entries():  # a failed attempt leaves files of other names
                if entry.name not in {*written, parquet.SUCCESS}:
                    (draft / entry.name).delete()
            if not written:
                parquet.write_from_driver(schema.empty_table(), draft)

    def _new_location(self) -> Location:
        return session.state(self._spark).scratch.new_location()


def _write_files(folder: Folder, partition: int, batches: Iterable[pa.RecordBatch]) -> list[str]:
    names, attempt = [], uuid4().hex[:8]
    for number, content in enumerate(parquet.encode_files(parquet.FILE_BYTES, batches)):
        names.append(f"part-{partition:05}-{number:03}-{attempt}{parquet.SUFFIX}")
        with folder.system.open_output_stream(f"{folder.path}/{names[-1]}", None) as file:
            file.write(content)
    return names
