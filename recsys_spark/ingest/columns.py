"""Finds users' columns by name, and reads their values as ids, numbers and times.

A value that cannot be read becomes null, whatever Spark's ANSI mode.
"""

from collections.abc import Mapping, Sequence

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from recsys_spark.config.fields import MAX_WEIGHT
from recsys_spark.errors import ConfigError, InputError, first_line, suggest

MALFORMED = "_malformed_row"

_NAMES_SHOWN = 30
_EXACT_WHOLE_NUMBERS: dict[T.DataType, int] = {T.FloatType(): 2**24, T.DoubleType(): 2**53}
_MILLISECONDS_FROM = 1e11  # as seconds this is the year 5138, and as milliseconds 1973


def folded(name: str) -> str:
    return name.strip().lower()


def find_columns(columns: Sequence[str], needed: Mapping[str, str]) -> list[str]:
    """The table's own spelling of each needed column. Letter case and outer spaces may differ."""
    found = []
    names = [name for name in columns if name != MALFORMED]
    for key, wanted in needed.items():
        matches = [name for name in names if folded(name) == folded(wanted)]
        if len(matches) > 1:
            raise InputError(f"{key}: {len(matches)} columns are named '{wanted}'. Rename one.")
        if not matches:
            listed = ", ".join(name[:60] for name in names[:_NAMES_SHOWN])
            raise InputError(
                f"{key}: there is no column '{wanted}'.{suggest(wanted, names)} "
                f"The columns found are: {listed}."
            )
        found += matches
    return found


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


class Field:
    """One column of a user's table."""

    def __init__(self, frame: DataFrame, name: str) -> None:
        (self.name,) = find_columns(frame.columns, {name: name})
        self._frame = frame
        self._type = frame.schema[self.name].dataType
        if not isinstance(self._type, T.AtomicType | T.NullType):
            raise InputError(
                f"Column '{name}' holds {self._type.simpleString()}, not plain values. "
                "Flatten it with `sql`."
            )
        self.raw = F.col(quoted(self.name))

    def text(self) -> Column:
        return self.raw.cast("string")

    def is_empty(self) -> Column:
        if isinstance(self._type, T.StringType):
            # Blank text sorts before "!", and that test spares most values the trimming.
            return self.raw.isNull() | ((self.raw < "!") & (F.trim(self.raw) == ""))
        return self.raw.isNull()

    def id(self) -> Column:
        """The value as typed. pandas saves a column of whole numbers with gaps as floats."""
        if self._type not in _EXACT_WHOLE_NUMBERS:
            return F.when(~self.is_empty(), self.text())
        whole = self._cast("long")
        exact = (self.raw == whole) & (F.abs(self.raw) < _EXACT_WHOLE_NUMBERS[self._type])
        return F.when(exact, whole.cast("string"))

    def number(self) -> Column:
        value = self._cast("double")
        if isinstance(self._type, T.StringType):
            flag = F.lower(F.trim(self.raw))
            value = F.coalesce(value, F.when(flag == "true", 1.0).when(flag == "false", 0.0))
        return F.when(F.abs(value) <= MAX_WEIGHT, value)  # which NaN and infinity are not

    def time(self, pattern: str | None) -> Column:
        """By the pattern, if any; else ISO 8601, yyyyMMdd, epoch seconds or milliseconds."""
        if isinstance(self._type, T.TimestampType | T.TimestampNTZType | T.DateType):
            return self.raw.cast("timestamp")
        if pattern:
            return self._time_by(pattern)
        number = self.number()
        epoch = F.when(number >= _MILLISECONDS_FROM, number / 1000).otherwise(number)
        return (
            # Spark's cast also takes a bare year, or a bare time of day as one of today.
            F.when(self.text().rlike(r"^\s*\d{4}-\d\d?-\d"), self._cast("timestamp", "string"))
            .when(number.between(19000101, 29991231), self._parsed("yyyyMMdd"))
            .when(epoch.between(1e8, 1e10), F.timestamp_seconds(epoch))  # 1973 to 2286
        )

    def _time_by(self, pattern: str) -> Column:
        try:
            self._frame.sparkSession.sql("SELECT date_format(now(), ?)", [pattern]).first()
        except PySparkException as error:
            raise ConfigError(
                f"'{pattern}' is not a Spark datetime pattern, such as dd/MM/yyyy HH:mm. "
                f"{first_line(error, 120)}"
            ) from None
        return self._parsed(pattern)

    def _parsed(self, pattern: str) -> Column:
        return F.try_to_timestamp(F.trim(self.text()), F.lit(pattern))

    def _cast(self, target: str, through: str | None = None) -> Column:
        source = f"cast({quoted(self.name)} as {through})" if through else quoted(self.name)
        return F.expr(f"try_cast({source} as {target})")
