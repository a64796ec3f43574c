"""Summarises each column's values, from a sample of rows as text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations

import numpy as np
import pandas as pd

from recsys_spark.cli.starter.words import split_words
from recsys_spark.ingest import placeholders
from recsys_spark.tables.columns import folded
from recsys_spark.tables.nesting import separator_in
from recsys_spark.tables.numbers import parse_seconds

MOST_KINDS = 50
ENOUGH_ROWS = 200  # below this, the number of different values says little

_MOST = 0.9  # the share of values that must fit, since a few are often broken
_NUMBER = r"[+-]?\d[\d.,]*(?:[eE][+-]?\d+)?|[+-]?\.\d+"
_WRITTEN_TIME = (
    r"\d{1,4}([/.-])(?:\d\d?|[A-Za-z]{3})\1\d{1,4}(?![\d.-])|\d{4}年"
    r"|(?:\w+,? )?(?:\d\d? [^\W\d]{3,9}\.?|[^\W\d]{3,9}\.? \d\d?,?|\d\d? \d\d?,) \d{4}"
    r"|(?=.{,40}$)(?=.*\b(?:19|20)\d\d\b).*\d:\d\d"  # any short text with a year and a time of day
)
_DIGITS_TIME = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d{4}|\d{6})?"
_EPOCH_SECONDS = 6e8, 2.5e9  # 1989 to 2049
_FEWEST_CHANGES = 30
_CELLS_COMPARED = 1000


@dataclass(frozen=True)
class TableSample:
    rows: pd.DataFrame  # text, or None
    # Each column's lowest and highest values in the whole table.
    extremes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    partitions: Sequence[str] = ()
    nested: Sequence[str] = ()  # fields inside arrays or maps, which `rows` lacks
    # Reads a column's distinct values; None if `rows` is the whole table.
    all_kinds: Callable[[str], list[str]] | None = None

    def profiles(self) -> list["Profile"]:
        return [Profile(name, self) for name in self.rows.columns]


class Profile:
    """The statistics of one sampled column, from which its role is guessed."""

    def __init__(self, name: str, sample: TableSample) -> None:
        self.name, self.words, self.rows = name, split_words(name), len(sample.rows)
        self.cells = sample.rows[name].fillna("").astype(str).str.strip()
        self.values = self.cells[self.cells != ""]
        self.distinct = self.values.nunique()
        self._extremes = pd.Series([*sample.extremes.get(name, ())], dtype=str).str.strip()
        self._all_kinds = sample.all_kinds

    @cached_property
    def levels(self) -> set[str]:
        """The distinct values in lower case, including extremes that the sample missed."""
        return {*self.values.str.lower(), *self._extremes.str.lower()} - {""}

    @cached_property
    def kinds(self) -> list[str]:
        """The distinct values of the whole table, cut off once there are over MOST_KINDS.

        They include "" if a cell is empty.
        """
        if self._all_kinds:
            return sorted(self._all_kinds(self.name))
        return sorted({*self.levels, *self.cells.str.lower()})

    @cached_property
    def separator(self) -> str | None:
        """The separator between ids if the cells are lists of them, or else None."""
        return None if self.is_time else separator_in(self.values.head(_CELLS_COMPARED))

    @cached_property
    def is_duration(self) -> bool:
        """Whether most values are written as durations, such as 1:11:01."""
        return self.values.head(_CELLS_COMPARED).map(parse_seconds).notna().mean() > 0.5

    @cached_property
    def numbers(self) -> pd.Series:
        """The values as numbers, or nothing if the column is not numeric."""
        values = self.values if len(self.values) else self._extremes
        numbers = _as_numbers(values)
        if self.is_duration:
            numbers = pd.concat([numbers, values.map(parse_seconds).dropna()])
        return numbers if len(numbers) >= _MOST * len(values) else numbers[:0]

    @cached_property
    def bounds(self) -> tuple[float, float]:
        numbers = [*self.numbers, *_as_numbers(self._extremes)]
        return min(numbers, default=0.0), max(numbers, default=0.0)

    @property
    def filled(self) -> float:
        return len(self.values) / max(self.rows, 1)

    @property
    def without_id(self) -> float:
        """The share of cells that are empty, or that hold a word such as NULL in place of an id."""
        return self.cells.isin(["", "NA", *placeholders.CERTAIN, *placeholders.WORDS]).mean()

    @property
    def is_constant(self) -> bool:
        """Whether the column is empty or always the same. One value with gaps is a flag instead."""
        return not self.levels or (len(self.levels) == 1 and self.filled == 1)

    @property
    def is_number(self) -> bool:
        return not self.numbers.empty

    @property
    def is_whole(self) -> bool:
        return self.is_number and bool((self.numbers % 1 == 0).all())

    @property
    def is_flag(self) -> bool:
        return self.is_whole and self.bounds[0] >= 0 and self.bounds[1] <= 1

    def lies_within(self, lowest: float, highest: float) -> bool:
        """Whether the column is numeric, and at least 99% of it is in the range."""
        return self.is_number and self.numbers.between(lowest, highest).mean() >= 0.99

    @property
    def is_scale(self) -> bool:
        """Whether the values look like stars: whole or half steps from -10 to 10."""
        return self.lies_within(-10, 10) and (self.numbers % 0.5 == 0).mean() >= 0.99

    @property
    def has_few_values(self) -> bool:
        """Whether a few repeated values cover nearly all rows, as event kinds do."""
        commonest = self.values.value_counts().head(MOST_KINDS).sum()
        repeats = len(self.values) < 20 or self.distinct <= len(self.values) / 2
        return repeats and commonest >= 0.99 * len(self.values)

    @property
    def is_unique(self) -> bool:
        return self.rows >= ENOUGH_ROWS and self.distinct == self.rows

    @cached_property
    def is_time(self) -> bool:
        timely = self.values.str.match(_WRITTEN_TIME) | self.values.str.fullmatch(_DIGITS_TIME)
        epochs = sum(
            (self.numbers / unit).between(*_EPOCH_SECONDS).sum() for unit in (1, 1e3, 1e6, 1e9)
        )
        return max(timely.sum(), epochs) > len(self.values) / 2

    def is_fixed_by(self, ids: Sequence["Profile"]) -> bool:
        """Whether each user, or each item, keeps one value, as a user keeps their country."""
        return any(self._is_kept(*pair) for pair in permutations(ids, 2))

    def _is_kept(self, owner: "Profile", other: "Profile") -> bool:
        """Whether the value changes within an `owner` id far less often than by chance."""
        cells = {"owner": owner.cells, "other": other.cells, "value": self.cells}
        rows = pd.DataFrame(cells).query("owner != ''").drop_duplicates()
        shuffled = rows.assign(value=np.random.default_rng(0).permutation(rows["value"]))
        changes, by_chance = (
            (each.groupby("owner")["value"].nunique() - 1).sum() for each in (rows, shuffled)
        )
        return by_chance >= _FEWEST_CHANGES and changes <= 0.02 * by_chance

    def sizes(self) -> str:
        return f"median {_short(self.numbers.median())}, maximum {_short(self.bounds[1])}"


def named(columns: Sequence[Profile], names: Sequence[str | None]) -> list[Profile]:
    """Returns the columns with these names, ignoring letter case and outer spaces."""
    wanted = {folded(name) for name in names if name}
    return [column for column in columns if folded(column.name) in wanted]


def _as_numbers(values: pd.Series) -> pd.Series:
    """Parses numbers roughly, dropping other values. A comma before 3 digits marks thousands."""
    text = values.str.lower().replace({"true": "1", "false": "0"})
    text = text[text.str.fullmatch(_NUMBER)].str.replace(r",(?=\d{3}(?!\d))", "", regex=True)
    text = text.str.replace(r"\.(?=.*,)", "", regex=True).str.replace(",", ".")
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    return numbers[np.isfinite(numbers)]


def _short(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.4g}"
