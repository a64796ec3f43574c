"""`Events`: a run's events, from which its dataset can be built again as of any cut-off."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.encoding import encode
from recsys_spark.dataset.filters import LIKED, filtered_pairs
from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.groups import GroupCodes, Groups, pairs_by_group
from recsys_spark.dataset.histories import FIRST_DAY
from recsys_spark.dataset.pairs import RatingRule
from recsys_spark.dataset.shown import SHOWN_LATER, with_shown
from recsys_spark.dataset.splits import AtDay, CutOff, Split, user_draws
from recsys_spark.dataset.user_rows import UserRows
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared, Table
from recsys_spark.engine.in_process import ROWS_PER_BATCH, InProcess
from recsys_spark.kernels.arrays import Ints

_MOST_USERS, _MOST_LABELS = 20_000, 50_000  # in a cut-off's sample, which the driver collects
_TURN = (5**0.5 - 1) / 2  # each day's sample starts so much further along the users' hashes
_LABELS = "user string, draw double, labels binary"

# Sums the impressions from a first to a last day, with or without decay, as `Dataset.shown` has it.
ShownBetween = Callable[[int, int, bool], Table]


@dataclass(frozen=True)
class Events:
    """Grouped events, with the rule and the filters that turn them into ratings."""

    blocks: UserBlocks
    rule: RatingRule  # as of the last day
    neutral: float  # the rating that shows no preference
    fewest_users: int = 1  # of an item
    fewest_items: int = 1  # of a user
    shown_between: ShownBetween | None = None
    groups: Groups | None = None

    def unread_as_next_day(self, day: int, read_until: int) -> "Events":
        """Moves that day's events after the time `read_until` to the next day.

        A run that started before its day was over lacks them, so they are among its labels.
        """
        return replace(self, blocks=self.blocks.select(partial(_moved_on, day, read_until)))

    def split(self, cut_off: CutOff) -> Split:
        return cut_off.for_events(self.blocks, self.rule.first_day)

    @contextmanager
    def dataset_before(self, split: Split) -> Iterator[Dataset | None]:
        """Yields the dataset that a run would have had then, or None if nothing had been liked."""
        rule, blocks = self._rule_at(split), self.blocks.select(split.before)
        pairs, counts = filtered_pairs(
            blocks, rule, self.neutral, self.fewest_users, self.fewest_items
        )
        with closing(pairs):
            if not counts[LIKED]:
                yield None
                return
            with_days = "day" in pairs.columns
            data = encode(pairs, self.neutral, rule=rule, with_days=with_days, groups=self.groups)
            data = replace(data, histories=data.histories.map(_in_slices, data.histories.schema))
            if self.shown_between:
                data = replace(data, shown=self.shown_between(FIRST_DAY, rule.last_day, True))
            yield data

    def labels_after(self, split: Split, past: Dataset, size: float = 1.0) -> Table | None:
        """Finds what a sample of users went on to like. Those events pass no filter.

        Args:
            size: That of the sample, as a share of the largest.

        Returns:
            A table on the driver, or None if nothing was liked. Its columns are user, draw (a hash
            of the id) and labels (packed indices of `past`, or -1 for an item that it lacks). With
            impressions, it also has SHOWN_LATER.
        """
        rule = self._rule_at(split).for_labels()._replace(daily_cap=None)
        pairs, _ = filtered_pairs(self.blocks.select(split.after), rule, self.neutral)
        with closing(pairs):
            liked = pairs.blocks.map(partial(_liked, self.neutral))
            ids = pairs.item_ids.value
            if past.groups:
                codes = GroupCodes.for_items(ids, past.groups)
                liked, ids = (
                    liked.map(partial(_by_group, pairs.cache.share(codes), rule)),
                    codes.ids,
                )
            counts = liked.map(lambda block: np.array([len(block.users), block.size]))
            users, entries = counts.reduce(add, np.zeros(2))
            if not users:
                return None
            indices = pc.index_in(ids, past.all_ids).fill_null(-1).to_numpy()
            share = size * min(_MOST_USERS / users, _MOST_LABELS / entries)
            rows = partial(_label_rows, pairs.cache.share(indices), rule.last_day * _TURN, share)
            labels = past.engine.from_batches(liked.flat_map(rows), _LABELS)
            if self.shown_between and isinstance(split, AtDay):
                shown = self.shown_between(
                    split.last_day + 1, split.last_day + split.horizon, False
                )
                labels = with_shown(labels, past.items.table, shown, SHOWN_LATER)
            return InProcess().table(labels.collect())

    def close(self) -> None:
        self.blocks.close()

    def _rule_at(self, split: Split) -> RatingRule:
        """The window moves back with the cut-off."""
        back = self.rule.last_day - split.last_day if isinstance(split, AtDay) else 0
        first_day = self.rule.first_day - back
        return self.rule._replace(first_day=first_day, last_day=self.rule.last_day - back)


class OpenEvents(Protocol):
    def __call__(self, first_day: int, share: float = 1.0) -> Events:
        """Opens a run's events from that day on, of that share of the users."""


def _in_slices(users: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """A block's histories come as one batch, and what a model makes of a batch is far larger."""
    return (users.slice(start, ROWS_PER_BATCH) for start in range(0, len(users), ROWS_PER_BATCH))


def _moved_on(day: int, after: int, events: UserRows) -> UserRows:
    if "time" not in events.columns:
        return events
    days = events.columns["day"]
    return events.with_columns(day=days + ((days == day) & (events.columns["time"] > after)))


def _liked(neutral: float, pairs: UserRows) -> UserRows:
    return pairs.where(pairs.columns["rating"] > np.float32(neutral))


def _by_group(codes: Shared[GroupCodes], rule: RatingRule, pairs: UserRows) -> UserRows:
    return pairs_by_group(pairs, codes.value, rule) if pairs.size else pairs


def _label_rows(
    indices: Shared[Ints], start: float, share: float, pairs: UserRows
) -> list[pa.RecordBatch]:
    labels = arrow.pack_cells(pairs.indptr, indices.value[pairs.columns["item"]])
    draws = user_draws(pairs.users)
    rows = pa.record_batch({"user": pairs.users, "draw": draws, "labels": labels})
    return [rows.filter((draws + start) % 1 < share)] if pairs.size else []
