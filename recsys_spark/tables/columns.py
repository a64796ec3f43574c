"""Finds an input table's columns by name, and reads their values as ids, numbers and times.

A value that cannot be read becomes null, whatever Spark's ANSI mode.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from recsys_spark.config.fields import MAX_WEIGHT
from recsys_spark.errors import ConfigError, InputError, first_line, suggest
from recsys_spark.tables import numbers, times

MALFORMED = "_malformed_row"
MIXED = "mixed"  # the separator of a table whose files have different ones
INEXACT = "inexact float "  # prefixes an invalid float id when float and text files are merged

TIME_TYPES = T.TimestampType | T.TimestampNTZType | T.DateType

_NAMES_SHOWN = 30
_EXACT_WHOLE_NUMBERS: dict[T.DataType, int] = {T.FloatType(): 2**24, T.DoubleType(): 2**53}


@dataclass(frozen=True)
class ColumnSpec:
    """The columns that the config needs from a table, and how to read them."""

    columns: Mapping[str, str]  # maps config keys to the columns that they name
    numbers: Sequence[str] = ()
    weighted: Sequence[str] = ()  # counters, also those of weight 0; a file may lack one
    times: Sequence[str] = ()  # time columns with no configured format
    ids: Sequence[str] = ()
    expanded: Sequence[str] = ()  # id columns in which an array gives a row for each id
    separators: Mapping[str, str] = field(default_factory=dict)  # for cells with several ids
    is_log: bool = False  # an event log, in which duplicated files would count twice
    timed: bool = False  # rows have their own time column
    checks_ids: bool = True  # False if the caller checks for mangled ids itself
    only_names: bool = False  # only the schema is needed, so checks that scan rows are skipped


def folded(name: str) -> str:
    """Normalises a column name or an event kind for comparison."""
    return name.strip().lower()


def find_columns(columns: Sequence[str], needed: Mapping[str, str], where: str = "") -> list[str]:
    """Returns the table's own spelling of each needed column, or raises InputError.

    `needed` maps config keys to column names. Letter case and outer spaces are ignored.
    """
    found = []
    names = [name for name in columns if name != MALFORMED]
    for key, wanted in needed.items():
        matches = [name for name in names if folded(name) == folded(wanted)]
        if len(matches) > 1:
            raise InputError(
                f"{key}: {len(matches)} columns are named '{wanted}'{where}. Rename one."
            )
        if not matches:
            listed = ", ".join(name[:60] for name in names[:_NAMES_SHOWN])
            raise InputError(
                f"{key}: there is no column '{wanted}'{where}.{suggest(wanted, names)} "
                f"The columns found are: {listed}."
            )
        found += matches
    return found


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


class Field:
    """One column of a user's table, with expressions that parse it as an id, number or time."""

    def __init__(self, frame: DataFrame, name: str) -> None:
        (self.name,) = find_columns(frame.columns, {name: name})
        self._frame = frame
        self._type = frame.schema[self.name].dataType
        self._notation = frame.schema[self.name].metadata  # from `delimited` and `notation`
        if not isinstance(self._type, T.AtomicType | T.NullType):
            raise InputError(
                f"Column '{name}' holds {self._type.simpleString()}, not plain values. "
                f"Name a field of it, as in {name}.id, or flatten it with `sql`."
            )
        self.raw = F.col(quoted(self.name))

    @property
    def separator(self) -> str | None:
        """The separator of the CSV files that the column comes from, or None if it isn't CSV."""
        return self._notation.get("separator")

    @property
    def is_text(self) -> bool:
        return isinstance(self._type, T.StringType)

    def text(self) -> Column:
        text = self.raw.cast("string")
        if isinstance(self._type, T.BinaryType):  # the cast would keep invalid UTF-8 bytes
            return F.when(text.rlike("\ufffd"), "\ufffd").otherwise(text)
        return text

    def is_empty(self) -> Column:
        if self.is_text:
            # Blank text sorts before "!", so this cheap test avoids trimming most values.
            return self.raw.isNull() | ((self.raw < "!") & (F.trim(self.raw) == ""))
        return self.raw.isNull()

    def id(self) -> Column:
        """Returns the value as text, exactly as written, or null if it is empty.

        A float must be an exact whole number, and loses its ".0": pandas saves an integer column
        with gaps as floats.
        """
        if self._notation.get(INEXACT):
            return F.when(~self.raw.startswith(INEXACT), self.raw)
        if self._type not in _EXACT_WHOLE_NUMBERS:
            return F.when(~self.is_empty(), self.text())
        whole = self._cast("long")
        exact = (self.raw == whole) & (F.abs(self.raw) < _EXACT_WHOLE_NUMBERS[self._type])
        return F.when(exact, whole.cast("string"))

    def number(self) -> Column:
        value = self._cast("double")
        if decimal := self._notation.get("decimal"):
            value = F.coalesce(numbers.in_notation(self.raw, decimal), value)
        if self.is_text:
            flag = F.lower(F.trim(self.raw))
            value = F.when(F.substring(self.raw, -1, 1) <= "9", value)  # Java would read 5d as 5
            value = F.coalesce(value, F.when(flag == "true", 1.0).when(flag == "false", 0.0))
        if self._notation.get("durations"):
            value = F.coalesce(value, numbers.in_seconds(self.raw))
        return F.when(F.abs(value) <= MAX_WEIGHT, value)  # also rejects NaN and infinity

    def count(self) -> Column:
        """Returns 0 for an empty value, and null for a negative or unreadable one."""
        return F.when(self.is_empty(), 0.0).when(self.number() >= 0, self.number())

    def time(self, pattern: str | None) -> Column:
        if isinstance(self._type, TIME_TYPES):
            return self.raw.cast("timestamp")
        if pattern:
            return self._time_by(pattern)
        time = times.plain(self.text(), self._cast("double"))
        order = self._notation.get("order")
        return F.coalesce(time, times.written(self.raw, order)) if order else time

    def _time_by(self, pattern: str) -> Column:
        try:
            self._frame.sparkSession.sql("SELECT date_format(now(), ?)", [pattern]).first()
        except PySparkException as error:
            raise ConfigError(
                f"'{pattern}' is not a Spark datetime pattern, such as dd/MM/yyyy HH:mm. "
                f"{first_line(error, 120)}"
            ) from None
        return times.by_pattern(self.text(), pattern)

    def _cast(self, target: str) -> Column:
        return F.expr(f"try_cast({quoted(self.name)} as {target})")


def text_fields(frame: DataFrame, names: Iterable[str]) -> list[Field]:
    """Returns those of the named columns that hold text."""
    return [field for name in names if (field := Field(frame, name)).is_text]
