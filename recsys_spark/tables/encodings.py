"""Handles text encodings. Text is UTF-8 unless `encoding` is set; nothing is guessed."""

from pyspark.sql import Column, SparkSession

from recsys_spark.config.inputs import InputTable
from recsys_spark.engine.spark import internals
from recsys_spark.errors import ConfigError, InputError


def charset_of(spark: SparkSession, table: InputTable, key: str) -> str:
    """Translates the configured encoding from Python's name to Java's."""
    name = table.encoding.replace("_", "-").replace("-le", "le").replace("-be", "be")
    if not internals.jvm(spark).java.nio.charset.Charset.isSupported(name):
        raise ConfigError(f"{key}.encoding: Java cannot read {name}. Save the file as UTF-8.")
    return name


def is_undecodable(text: Column) -> Column:
    """Whether the text has U+FFFD, which Spark puts for undecodable bytes. That would merge ids."""
    return text.contains("\ufffd")


def not_decodable(what: str, table: InputTable, key: str) -> InputError:
    return InputError(
        f"{what} is not {table.encoding.upper()}. Save it as UTF-8, or set {key}.encoding to what "
        f"it is, such as gbk, windows-1252 or utf-16. For binary ids, use hex() in {key}.sql."
    )
