"""What `SparkEngine` needs besides DataFrames. A classic and a Connect session differ in that."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from recsys_spark.engine.base import BatchFunction, Budget, Counts, Partitions, Shared, Table
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.engine.storage.location import Location

T = TypeVar("T")


class Backend(ABC):
    """The first six methods are as `Engine` describes them."""

    @abstractmethod
    def budget(self) -> Budget: ...

    @abstractmethod
    def partitions(self, values: Sequence[T]) -> Partitions[T]: ...

    @abstractmethod
    def share(self, value: T) -> Shared[T]: ...

    @abstractmethod
    def counts(self) -> Counts: ...

    @abstractmethod
    def arrays(self) -> ArrayFolder: ...

    @abstractmethod
    def checkpoint_into(self, folder: Location) -> None: ...

    @abstractmethod
    def driver_reads(self, folder: Location) -> bool:
        """Whether the driver reads a stored table that it collects, in place of a Spark job."""

    @abstractmethod
    def batches(self, frame: DataFrame) -> Partitions[pa.RecordBatch]:
        """Returns the frame's rows in tasks. A batch may be empty."""

    @abstractmethod
    def collect(self, frame: DataFrame) -> list[pa.RecordBatch]: ...

    @abstractmethod
    def frame(
        self,
        table: Table,
        schema: StructType,
        source: DataFrame | None,
        steps: tuple[BatchFunction, ...],
    ) -> DataFrame:
        """Returns a table that is in Python as a frame. It may be `steps` on the frame `source`."""

    @abstractmethod
    def fixed(self, frame: DataFrame) -> DataFrame:
        """Computes the frame now. The result no longer depends on what it was made from."""

    @abstractmethod
    def can_save_batches(self, folder: Location) -> bool: ...

    @abstractmethod
    def save_batches(
        self, batches: Partitions[pa.RecordBatch], schema: pa.Schema, folder: Location
    ) -> None:
        """As `Table.save`."""
