"""Finds a column that has another name in some files, where Spark would take it as empty."""

from collections.abc import Callable
from functools import cache

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.ingest.columns import MALFORMED, Wanted, find_columns, folded, quoted
from recsys_spark.runs.storage import Location

_FILES_OPENED = 20  # for each column, the largest of those that have no value in it


def check_none_renamed(
    frame: DataFrame,
    wanted: Wanted,
    first: Location,
    columns_of: Callable[[Location], list[str]],
    case_matters: bool,
) -> None:
    """`frame` has the columns of all files. Collects a row for each file, if they differ."""
    names = find_columns(frame.columns, wanted.columns)
    if wanted.only_names or not names or {*frame.columns} == {*columns_of(first)}:
        return
    columns_at = cache(lambda uri: columns_of(first.at_uri(uri)))
    values = (F.count(quoted(name)) for name in names)
    files = frame.groupBy(F.input_file_name()).agg(F.count("*"), F.array(*values)).collect()
    files.sort(key=lambda file: (-file[1], file[0]))
    for at, (key, name) in enumerate(zip(wanted.columns, names, strict=True)):
        filled = [uri for uri, _, counts in files if counts[at]]
        for uri in [uri for uri, _, counts in files if not counts[at]][:_FILES_OPENED]:
            file, columns = first.at_uri(uri).shown, columns_at(uri)
            if wanted.columns[key] in wanted.counters and folded(name) not in map(folded, columns):
                usual = [
                    *names,
                    *wanted.counters,
                    *(columns_at(filled[0]) if filled else frame.columns),
                ]
                _check_nothing_in_its_place(name, columns, usual, file)
            elif find_columns(columns, {key: name}, f" in {file}") != [name] and case_matters:
                raise InputError(f"{file} writes its keys in another letter case. Mend them.")


def _check_nothing_in_its_place(
    counter: str, columns: list[str], usual: list[str], file: str
) -> None:
    """A file may be older than a counter. With a column of its own instead, that is in doubt."""
    known = {MALFORMED, *map(folded, usual)}
    if others := [name for name in columns if folded(name) not in known]:
        raise InputError(
            f"{file} lacks '{counter}' and has '{others[0][:60]}': was it renamed? Add "
            f"'{others[0][:60]}' to ratings.weights, with a weight of 0 if it is something else."
        )
