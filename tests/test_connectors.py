"""Builds of Spark other than PyPI's, of which only the answers that matter are made up."""

from unittest.mock import Mock

import pytest

from recsys_spark.engine.spark import connectors, internals
from recsys_spark.errors import ConfigError


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
@pytest.mark.parametrize("scala", ["2.12", "2.13"])
def test_the_advised_jar_is_for_spark_s_own_scala(kind, scala):
    spark = Mock(version="3.5.7")
    spark._jvm.scala.util.Properties.versionNumberString.return_value = f"{scala}.8"
    assert f"_{scala}:" in connectors.advice(spark, kind)


def test_a_delta_that_is_built_in_needs_no_connector(spark, monkeypatch):
    with pytest.raises(ConfigError, match="needs Delta's Spark connector"):
        connectors.require(spark, "delta", "source")
    monkeypatch.setattr(internals, "parses", lambda _, sql: sql.startswith("DESCRIBE HISTORY"))
    connectors.require(spark, "delta", "source")
