"""A DataFrame that a caller gives in place of a table.

A temporary view would not do, since dropping one also drops the caller's cache of its rows.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from pyspark import StorageLevel
from pyspark.sql import DataFrame

NAME = "(the caller's DataFrame)"  # stands for it in `table`

_given: ContextVar[DataFrame | None] = ContextVar("given", default=None)


@contextmanager
def giving(frame: DataFrame | None) -> Iterator[None]:
    """Caches the rows first: a run changes settings, such as the time zone, that they depend on."""
    with ExitStack() as cleanup:
        if frame is not None:
            if not (frame.storageLevel.useMemory or frame.storageLevel.useDisk):
                cleanup.callback(frame.persist(StorageLevel.DISK_ONLY).unpersist)
            frame.count()
        cleanup.callback(_given.reset, _given.set(frame))
        yield


def given_as(name: str | None) -> DataFrame | None:
    return _given.get() if name == NAME else None
