"""Counts the rows by status, and stops the run if too many are rejected or none is usable."""

from collections import Counter
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.inputs import Source
from recsys_spark.config.ratings import Ratings
from recsys_spark.dataset import statuses
from recsys_spark.dataset.histories import day_number, to_date
from recsys_spark.errors import InputError
from recsys_spark.ingest.events import weighted_kinds
from recsys_spark.ingest.packing import RowGroup
from recsys_spark.ingest.source import Window
from recsys_spark.tables.columns import Field, folded
from recsys_spark.tables.failures import not_decodable
from recsys_spark.tables.nesting import separator_in

_EXAMPLES = 3
_IDS_COMPARED, _BYTES_COMPARED = 1000, 300
_HINTS = {
    statuses.BAD_TIME: " (source.time_format sets the pattern)",
    statuses.BROKEN: " (look for a separator too many; JSON needs one bare object on a line)",
}


@dataclass(frozen=True)
class RowCounts:
    statuses: Counter[str]
    kinds_used: set[str]
    days: Counter[date]  # the number of used events on each day that has any

    @classmethod
    def from_tally(
        cls, tally: Counter[RowGroup | str], ratings: Ratings, window: Window, seen_from: date
    ) -> "RowCounts":
        """Sums the counts of a scan, which may have covered more days than the window."""
        kinds = weighted_kinds(ratings)
        found = cls(Counter(), set(), Counter())
        for (status, kind, day), rows in _groups(tally):
            if day is not None and not day_number(seen_from) <= day <= day_number(window.end):
                status = statuses.OUTSIDE
            elif day is not None and day < day_number(window.start) and status in statuses.SEEN:
                status = statuses.EARLIER
            found.statuses[status] += rows
            if status == statuses.USED and kind is not None:
                found.kinds_used.add(kinds[kind])
            if status == statuses.USED and day is not None:
                found.days[to_date(day)] += rows
        return found

    @property
    def rejected(self) -> dict[str, int]:
        """The number of rejected rows for each reason, commonest first."""
        fine = (statuses.USED, *statuses.SKIPPED)
        return {status: rows for status, rows in self.statuses.most_common() if status not in fine}

    def counts(self) -> dict[str, int]:
        outside = self.statuses[statuses.OUTSIDE] + self.statuses[statuses.EARLIER]
        return {
            "rows_read": self.statuses.total(),
            "rows_outside_window": outside,
            "rows_anonymous": self.statuses[statuses.ANONYMOUS],
            "rows_ignored": self.statuses[statuses.IGNORED],
            "rows_rejected": sum(self.rejected.values()),
        }


def rows_by_day(tally: Counter[RowGroup | str], window: Window) -> Counter[date]:
    """Counts the rows of any status on each day of the window."""
    days = Counter[date]()
    for (_, _, day), rows in _groups(tally):
        if day is not None and day_number(window.start) <= day <= day_number(window.end):
            days[to_date(day)] += rows
    return days


def _groups(tally: Counter[RowGroup | str]) -> list[tuple[RowGroup, int]]:
    return [(group, rows) for group, rows in tally.items() if isinstance(group, RowGroup)]


def check_row_counts(
    row_counts: RowCounts, events: DataFrame, source: Source, ratings: Ratings, window: Window
) -> None:
    rejected, used = sum(row_counts.rejected.values()), row_counts.statuses[statuses.USED]
    if rows := row_counts.statuses[statuses.UNDECODABLE]:
        what = f"The source, in which {rows:,} rows cannot be decoded,"
        raise not_decodable(what, source, "source")
    too_many = rejected > source.max_rejected_share * (rejected + used)
    if ratings.events and row_counts.statuses[statuses.UNKNOWN_KIND]:
        weighted = {kind for kind, weight in ratings.events.numbers().items() if weight}
        # A weighted kind that is absent while an unknown one appears was probably renamed.
        absent = weighted - row_counts.kinds_used
        if absent or (too_many and next(iter(row_counts.rejected)) == statuses.UNKNOWN_KIND):
            raise InputError(_describe_unknown_kinds(events, absent))
    if too_many:
        raise InputError(
            f"{rejected:,} of {rejected + used:,} rows are malformed. "
            "Fix them, or raise source.max_rejected_share to leave them out. A run keeps them "
            "in its rejected/ folder.\n"
            + "\n".join(_describe_rejected(events, row_counts, source, ratings))
        )
    if not used:
        days = f" in the window ({window})" if source.dated else ""
        skipped = [
            f"{rows:,} {status.replace('_', ' ')}" for status, rows in row_counts.statuses.items()
        ]
        raise InputError(
            f"There are no events{days}. Rows read: {', '.join(skipped) or 'none'}. "
            "Check --date, source.window_days, source.where and the data."
        )


def check_one_id_each(item_ids: pa.Array, source: Source) -> None:
    """Refuses an item column whose cells are lists of ids. It looks at a thousand of them."""
    some = item_ids[:_IDS_COMPARED].view(pa.binary()).to_pylist()
    cells = (each[:_BYTES_COMPARED].decode(errors="replace") for each in some)
    if not source.item_separator and (separator := separator_in(cells)):
        raise InputError(
            f"The cells of '{source.item}' hold several ids, so each list would count as one item. "
            f'To split them, set source.item_separator: "{separator}". If each cell is one id, '
            "set it to none."
        )


def _describe_unknown_kinds(events: DataFrame, absent: set[str]) -> str:
    unknown = F.count_if(F.col("status") == statuses.UNKNOWN_KIND).alias("unknown")
    kinds = events.groupBy("kind").agg(F.count("*"), unknown).where("unknown > 0")
    commonest = kinds.orderBy(F.desc("unknown"), "kind").take(_EXAMPLES)
    empty = ' For rows without a kind, add "": 0.' * any(not row.kind for row in commonest)
    listed = ", ".join(
        f"{kind[:60]!r} on {rows:,} row(s)" + f" ({used:,} in the window)" * (used < rows)
        for kind, rows, used in commonest
    )
    rename = (
        f" No row has {', '.join(map(repr, sorted(absent)))}: was it renamed?" if absent else ""
    )
    return (
        f"Event kinds have no weight: {listed}.{rename} "
        f"Add them to ratings.events.weights; a weight of 0 ignores a kind.{empty}"
    )


def _describe_rejected(
    events: DataFrame, row_counts: RowCounts, source: Source, ratings: Ratings
) -> list[str]:
    """Returns a line for each reason. It may quote a bad time or number, but never an id or row."""
    columns = {f"{folded(name)} is not a number": name for name in ratings.numbers()}
    columns |= {statuses.BAD_TIME: source.time} if source.time else {}
    written = events.select(F.col("status").alias("_status"), "written.*")
    lines = []
    for reason, rows in list(row_counts.rejected.items())[:_EXAMPLES]:
        example = ""
        if column := columns.get(folded(reason)):
            found = written.where(F.col("_status") == reason).select(Field(written, column).raw)
            example = f", as in {(found.take(1)[0][0] or '')[:40]!r}"
        lines.append(f"  {rows:,} x {reason}{_HINTS.get(reason, '')}{example}")
    return lines
