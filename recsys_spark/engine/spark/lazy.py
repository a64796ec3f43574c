"""A Spark session that starts on first use, so that work on local files needs no JVM."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, TypeAlias

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class LazySession:
    """Stands for a local session whose default file system is the local one."""

    def __init__(self, start: Callable[[], SparkSession]) -> None:
        self._start = start
        self._spark: SparkSession | None = None

    def get(self) -> SparkSession:
        self._spark = self._spark or self._start()
        return self._spark


def _refuse() -> NoReturn:
    raise RuntimeError("This needs a Spark session, and there is none.")


NO_SESSION = LazySession(_refuse)
Session: TypeAlias = "SparkSession | LazySession"


def is_remote(session: Session) -> bool:
    """Whether it is a session of Spark Connect, which has no JVM on this side."""
    return any(".connect." in each.__module__ for each in type(session).__mro__)


def started(session: Session) -> SparkSession:
    return session.get() if isinstance(session, LazySession) else session


def defaults_to_local_files(session: Session) -> bool:
    """Whether a path without a scheme is a local one."""
    if isinstance(session, LazySession) or is_remote(session):
        return True
    from recsys_spark.engine.spark import internals

    return internals.hadoop_settings(session).get("fs.defaultFS").startswith("file:")
