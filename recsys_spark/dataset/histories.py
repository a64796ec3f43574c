"""The histories table: one row for each user, with their items and ratings packed into bytes.

Spark processes an array element by element at every read, shuffle and write, but moves bytes in one
copy. `items` and `also_seen` (seen but not rated) hold little-endian int32 item indices, and
`ratings` holds float32 values. If a model needs them, `days` holds each rating's day since 1970 as
int32, and the ratings are then in the order of their last events. If those have exact times, `ages`
holds the days from each to the end of the run's date, as float32. If the run tells behaviours
apart, `behaviours` and `also_seen_by` hold those of each entry of `items` and `also_seen`, as
uint16 bit masks. With groups, `members` holds a MEMBER for each episode or variant of the user's.
"""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Table
from recsys_spark.kernels.arrays import Floats, Ints, Longs
from recsys_spark.kernels.lists import kept_indptr

MEMBER = np.dtype(
    [
        ("member", "<i4"),  # as `Groups` numbers them
        ("share", "<f4"),  # that was watched, which is 1 without `ratings.watched`
        ("gain", "<f4"),  # its own rating over the neutral one, or NaN
        ("age", "<f4"),
        ("behaviours", "<u2"),
    ]
)
PACKED: dict[str, Any] = {"items": "<i4", "ratings": "<f4", "also_seen": "<i4", "days": "<i4"}
PACKED |= {"ages": "<f4", "behaviours": "<u2", "also_seen_by": "<u2", "members": MEMBER}
TIMES = "days", "ages"
NOT_FOR_TRAINING = "user", "also_seen", "behaviours", "also_seen_by", "members"

DAY = 86_400_000_000  # in microseconds
NEVER = 36_500  # days since something that has not happened
EVERY_EVENT = -1  # in place of a mask of behaviours. It also takes events that have none.


def unpack(batch: pa.RecordBatch, column: str) -> tuple[Longs, NDArray[Any]]:
    """Returns a packed column in CSR form: the indptr, and all users' values concatenated."""
    return arrow.unpack_cells(batch[column], PACKED[column])


class History(NamedTuple):
    """A batch of users' ratings, in CSR form."""

    indptr: Longs
    items: Ints
    ratings: Floats
    days: Ints | None
    exact_ages: Floats | None = None

    @classmethod
    def from_batch(cls, batch: pa.RecordBatch) -> "History":
        times = (unpack(batch, name)[1] if name in batch.schema.names else None for name in TIMES)
        return cls(*unpack(batch, "items"), unpack(batch, "ratings")[1], *times)

    def ages(self, last_day: int) -> Floats:
        """Returns each rating's age in days, which is a whole number if it has no exact time."""
        assert self.days is not None
        if self.exact_ages is None:
            return (last_day - self.days).astype(np.float32)
        return np.maximum(self.exact_ages, 0)  # where the clocks change, a day may end later

    def latest_ages(self, last_day: int) -> Floats:
        """Returns the age of each user's last rating, or NEVER."""
        ends = self.indptr[1:] * (np.diff(self.indptr) > 0)
        return np.append(np.float32(NEVER), self.ages(last_day))[ends]

    def days_before_latest(self, last_day: int) -> Floats:
        """Returns the days from each rating to its user's last."""
        latest = self.latest_ages(last_day).repeat(np.diff(self.indptr))
        return np.maximum(self.ages(last_day) - latest, 0)

    def owners(self) -> Ints:
        """Returns the row of each rating's user."""
        return np.repeat(np.arange(len(self.indptr) - 1, dtype=np.int32), np.diff(self.indptr))

    def steps_back(self) -> Longs:
        """Returns how many of the user's ratings come after each one."""
        return np.repeat(self.indptr[1:], np.diff(self.indptr)) - np.arange(len(self.items)) - 1

    def where(self, kept: NDArray[np.bool_]) -> "History":
        """Keeps some ratings, and every user."""
        indptr = kept_indptr(self.indptr, kept)
        columns: Any = (None if each is None else each[kept] for each in self[1:])
        return History(indptr, *columns)

    def liked(self, neutral: float) -> "History":
        return self.where(self.ratings > neutral)


def behaviour_mask(names: Iterable[str], behaviours: Sequence[str]) -> int:
    """Returns the bit mask of some of a run's `behaviours`, which are in lower case."""
    return sum({1 << behaviours.index(name.strip().lower()) for name in names})


def rated_users(histories: Table) -> Table:
    """Keeps the users who have a rating, and so an index."""
    return histories.where("index")


def as_rows(histories: Table) -> Table:
    """Returns a row for each rating. Columns: user and item (indices), rating, and day if kept."""
    timed = "days" in histories.columns
    rated = rated_users(histories).select("index", "items", "ratings", *["days"] * timed)
    return rated.map(_rows, "user int, item int, rating float" + ", day int" * timed)


def _rows(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    packed = {name[:-1]: unpack(batch, name)[1] for name in batch.schema.names[1:]}
    users = np.repeat(batch["index"].to_numpy(), np.diff(unpack(batch, "items")[0]))
    return [pa.record_batch({"user": users, **packed})]


def as_of(last_day: int, users: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Moves back the days of each user who has later ones, so that their newest is `last_day`.

    A model of that day can then read a newer history, in which no age is negative.
    """
    if "days" not in users.schema.names:
        return [users]
    indptr, days = unpack(users, "days")
    ahead = np.maximum(np.append(0, days)[indptr[1:]] - last_day, 0).astype(np.int32)
    back = ahead.repeat(np.diff(indptr))
    moved = {"days": days - back}
    if "ages" in users.schema.names:
        moved["ages"] = (unpack(users, "ages")[1] + back).astype(np.float32)
    cells = {name: arrow.pack_cells(indptr, values) for name, values in moved.items()}
    return [arrow.with_columns(users, **cells)]


def end_of_day(day: int, utc_offset: int) -> int:
    """Returns the microseconds from 1970 to the end of that day. The offset is in seconds."""
    return (day + 1) * DAY - utc_offset * 10**6


def day_number(day: date) -> int:
    return (day - date(1970, 1, 1)).days


FIRST_DAY = day_number(date(1000, 1, 1))  # before any event


def to_date(number: int) -> date:
    return date(1970, 1, 1) + timedelta(number)
