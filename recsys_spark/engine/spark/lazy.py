"""A Spark session that starts on first use, so that work on local files needs no JVM."""

import os
from collections.abc import Callable

from pyspark.sql import SparkSession

from recsys_spark.engine.spark import internals
from recsys_spark.engine.spark.submitted import defaults_folder


class LazySession:
    """Stands for a local session whose default file system is the local one."""

    def __init__(self, start: Callable[[], SparkSession]) -> None:
        self._start = start
        self._spark: SparkSession | None = None

    def get(self) -> SparkSession:
        self._spark = self._spark or self._start()
        return self._spark


Session = SparkSession | LazySession


def started(session: Session) -> SparkSession:
    return session.get() if isinstance(session, LazySession) else session


def defaults_to_local_files(session: Session) -> bool:
    """Whether a path without a scheme is a local one."""
    if isinstance(session, LazySession):
        return True
    return internals.hadoop_settings(session).get("fs.defaultFS").startswith("file:")


def can_start_lazily(settings: dict[str, str]) -> bool:
    """Whether it is certain, without a JVM, that these settings give what `LazySession` stands for.

    Hadoop's and Spark's own config files may name another default file system or master.
    """
    master = settings.get("spark.master", "local")
    if SparkSession.getActiveSession() or not master.startswith("local"):
        return False
    if any(key.lower().startswith("spark.hadoop.fs.default") for key in settings):
        return False
    if any(map(os.environ.get, ("PYSPARK_GATEWAY_PORT", "HADOOP_CONF_DIR", "YARN_CONF_DIR"))):
        return False
    folder = defaults_folder()
    return not folder or all(file.suffix == ".template" for file in folder.glob("*"))
