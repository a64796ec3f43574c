"""Detects a column that is renamed in some files, where Spark would silently read nulls."""

from collections.abc import Callable
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType, NumericType, StringType

from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import InputError
from recsys_spark.tables.columns import ColumnSpec, Field, find_columns, folded, quoted
from recsys_spark.tables.listing import file_name
from recsys_spark.tables.nesting import names_in

_FILES_OPENED = 20  # for each column, only this many of the largest suspect files are opened


class _File(NamedTuple):
    uri: str
    filled: set[str]  # the columns in which it has a value


def check_none_renamed(
    frame: DataFrame,
    wanted: ColumnSpec,
    sample: Location,
    read_columns: Callable[[Location], list[str]],
    case_matters: bool,
) -> None:
    """Refuses files that lack a required column, or seem to have a counter under another name.

    `frame` has the columns of all files. It is scanned only if the `sample` file lacks some.
    """
    find_columns(names_in(frame.schema), wanted.columns)  # its error lists nested names too
    names = find_columns(frame.columns, wanted.columns)
    if wanted.only_names or not names or {*frame.columns} == {*read_columns(sample)}:
        return
    weighted = set(map(folded, wanted.weighted))
    counters = [name for name in names if folded(name) in weighted]
    spare = _spare_columns(frame, counters, {*map(folded, names), *weighted})
    files = _survey(frame, names, spare)
    for key, name in zip(wanted.columns, names, strict=True):
        for uri, other in _suspect_files(files, name, spare if name in counters else None):
            file = sample.at_uri(uri)
            columns = read_columns(file)
            if other and folded(name) not in map(folded, columns):
                raise InputError(
                    f"{file.shown} lacks '{name}' and has '{other[:60]}': was it renamed? Give "
                    "both in ratings.weights while files have both. A weight of 0 ignores a column."
                )
            if find_columns(columns, {key: name}, f" in {file.shown}") != [name] and case_matters:
                raise InputError(f"{file.shown} writes its keys in another letter case. Fix them.")


def _spare_columns(frame: DataFrame, counters: list[str], taken: set[str]) -> list[str]:
    """Returns the unused columns that could be a renamed counter.

    Names that start with _ are skipped, as the writer's own metadata.
    """
    as_text = any(Field(frame, name).is_text for name in counters)
    kinds = (NumericType, BooleanType, *[StringType] * as_text) if counters else ()
    alike = (field.name for field in frame.schema if isinstance(field.dataType, kinds))
    return [name for name in alike if folded(name) not in taken and not name.startswith("_")]


def _survey(frame: DataFrame, names: list[str], spare: list[str]) -> list[_File]:
    """Finds each file's non-empty columns, largest file first. In `spare` only numbers count."""
    values = [F.col(quoted(name)) for name in names]
    values += [F.expr(f"try_cast({quoted(name)} as double)") for name in spare]
    counted = frame.groupBy(file_name(frame)).agg(F.count("*"), F.array(*map(F.count, values)))
    return [
        _File(uri, {name for name, count in zip(names + spare, counts, strict=True) if count})
        for uri, _, counts in sorted(counted.collect(), key=lambda row: (-row[1], row[0]))
    ]


def _suspect_files(files: list[_File], name: str, spare: list[str] | None) -> list[tuple[str, str]]:
    """Returns the files with no value in column `name`, each with its possible replacement.

    A file may predate a counter, so it is suspect only if it has one of the `spare` columns that a
    file with the counter lacks. `spare` is None if the column is not a counter.
    """
    empty = [file for file in files if name not in file.filled]
    if spare is None:
        return [(file.uri, "") for file in empty[:_FILES_OPENED]]
    full = [file for file in files if name in file.filled]
    others = {other for other in spare if any(other not in file.filled for file in full)}
    found = [(file.uri, min(others & file.filled)) for file in empty if others & file.filled]
    return found[:_FILES_OPENED]
