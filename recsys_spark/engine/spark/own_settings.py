"""The settings under spark.recsys, which a managed session may refuse to hold."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from pyspark.sql import SparkSession

from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.engine.spark.run_settings import setting_or_none
from recsys_spark.errors import ConfigError

PREFIX = "spark.recsys."

_given: WeakKeyDictionary[SparkSession, Mapping[str, str]] = WeakKeyDictionary()


@contextmanager
def using(spark: SparkSession, settings: Mapping[str, str]) -> Iterator[None]:
    before, _given[spark] = _given.get(spark, {}), settings
    try:
        yield
    finally:
        _given[spark] = before


def own_setting(spark: SparkSession, key: str) -> str | None:
    """On Connect it is the config's, the session's, or a variable such as RECSYS_SPARK_CORES."""
    if not is_remote(spark):
        return spark.sparkContext.getConf().get(key)
    variable = "RECSYS_SPARK_" + re.sub("(?=[A-Z])", "_", key.removeprefix(PREFIX)).upper()
    return _given.get(spark, {}).get(key) or setting_or_none(spark, key) or os.environ.get(variable)


def in_bytes(key: str, size: str) -> int:
    if not (parts := re.fullmatch(r"(\d+(?:\.\d+)?) *([mg])i?b?", size.strip().lower())):
        raise ConfigError(f"{key} is {size!r}. Give a size such as 1500m or 4g.")
    return int(float(parts[1]) * {"m": 2**20, "g": 2**30}[parts[2]])
