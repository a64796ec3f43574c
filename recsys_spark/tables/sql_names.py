"""Finds and replaces the names of tables in SQL text, with the help of Spark's parser."""

import re
from collections.abc import Iterator

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from recsys_spark.engine.spark import internals
from recsys_spark.engine.spark.frames import analysed

_PART = r"(?:\w+|`(?:[^`]|``)+`)"
_TEXT_OR_COMMENT = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|--[^\n]*|/\*.*?\*/"""
_TOKEN = re.compile(rf"{_TEXT_OR_COMMENT}|(?P<name>{_PART}(?:\s*\.\s*{_PART})*)", re.DOTALL)
_UNUSED = "recsys_spark_no_such_table"

Span = tuple[int, int]


def split_name(name: str) -> list[str]:
    """Splits a dotted name into its parts, and removes their quotes."""
    parts = re.findall(_PART, name)
    return [part[1:-1].replace("``", "`") if part[0] == "`" else part for part in parts]


def tables_in(spark: SparkSession, sql: str) -> list[re.Match[str]]:
    """Finds the names of the tables and views that the query reads without time travel.

    It tries VERSION AS OF after each name, which parses only after those and after a WITH query.
    """
    return [
        name
        for name in _names(sql)
        if internals.parses(spark, replaced(sql, {name.span(): f"{name[0]} VERSION AS OF 0"}))
        and not _is_with_query(spark, sql, name)
    ]


def replaced(sql: str, texts: dict[Span, str]) -> str:
    for (start, end), text in sorted(texts.items(), reverse=True):
        sql = f"{sql[:start]}{text}{sql[end:]}"
    return sql


def redirections(spark: SparkSession, sql: str, table: re.Match[str], view: str) -> dict[Span, str]:
    """Returns the replacements that make the query read `view` under the name of `table`."""
    aliased = {table.span(): f"{view} AS {re.findall(_PART, table[0])[-1]}"}
    if not internals.parses(spark, replaced(sql, aliased)):  # the query gives it an alias
        return {table.span(): view}
    return dict(_shortened_qualifiers(sql, _folded(table[0]))) | aliased


def _shortened_qualifiers(sql: str, table: list[str]) -> Iterator[tuple[Span, str]]:
    """Shortens `shop.events.user` to `events.user`, because an alias has only one part."""
    for name in _names(sql):
        parts, is_before_star = _folded(name[0]), sql[name.end() :].lstrip().startswith(".")
        for length in range(2, min(len(table), len(parts) - 1 + is_before_star) + 1):
            if parts[:length] == table[-length:]:
                yield name.span(), ".".join(re.findall(_PART, name[0])[length - 1 :])


def _is_with_query(spark: SparkSession, sql: str, name: re.Match[str]) -> bool:
    """Whether the name refers to a WITH query.

    Spark refuses time travel on one before it looks for missing tables, so the error tells which.
    """
    namesakes = [each.span() for each in _names(sql) if _folded(each[0]) == _folded(name[0])]
    if len(namesakes) == 1 or len(split_name(name[0])) > 1:
        return False
    renamed = dict.fromkeys(namesakes, _UNUSED) | {name.span(): f"{_UNUSED} VERSION AS OF 0"}
    try:
        analysed(spark.sql(replaced(sql, renamed)))
    except AnalysisException as error:
        return "UNSUPPORTED_FEATURE.TIME_TRAVEL" in str(error)
    return True


def _names(sql: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(sql) if token["name"])


def _folded(name: str) -> list[str]:
    return split_name(name.lower())
