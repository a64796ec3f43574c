"""Keeps a DataFrame's rows for several uses, also where Spark's cache is refused."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import StorageLevel
from pyspark.sql import DataFrame

from recsys_spark.engine.spark.engine import SparkEngine
from recsys_spark.engine.spark.lazy import is_remote


@contextmanager
def cached(frame: DataFrame) -> Iterator[DataFrame]:
    """Yields the frame's rows as they are now. A cache that the caller has made is left alone."""
    if is_remote(frame.sparkSession):
        yield SparkEngine(frame.sparkSession).backend.fixed(frame)
        return
    is_ours = not (frame.storageLevel.useMemory or frame.storageLevel.useDisk)
    try:
        (frame.persist(StorageLevel.DISK_ONLY) if is_ours else frame).count()
        yield frame
    finally:
        if is_ours:
            frame.unpersist()
