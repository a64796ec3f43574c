"""A DataFrame that a caller gives in place of a table.

A temporary view would not do, since dropping one also drops the caller's cache of its rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pyspark.sql import DataFrame

NAME = "(the caller's DataFrame)"  # stands for it in `table`

_given: ContextVar[DataFrame | None] = ContextVar("given", default=None)


@contextmanager
def giving(frame: DataFrame | None) -> Iterator[None]:
    token = _given.set(frame)
    try:
        yield
    finally:
        _given.reset(token)


def given_as(name: str | None) -> DataFrame | None:
    return _given.get() if name == NAME else None
