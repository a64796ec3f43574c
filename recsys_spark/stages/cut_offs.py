"""Goes back to a cut-off: encodes the events before it, and labels users by the events after it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from functools import partial

import numpy as np
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from recsys_spark.config.inputs import Filters
from recsys_spark.config.schema import Config
from recsys_spark.encoding.grouping import UserBlocks
from recsys_spark.encoding.histories import day_number, day_of
from recsys_spark.ingest.block_lists import read_block_lists
from recsys_spark.ingest.filters import LIKED
from recsys_spark.ingest.pairs import RatingRule
from recsys_spark.ingest.ratings import rule_for
from recsys_spark.ingest.source import Window
from recsys_spark.ingest.stage import filtered_pairs
from recsys_spark.ingest.stored_events import read_blocks
from recsys_spark.io.tables.failures import explaining_read_failures
from recsys_spark.ranker import labels
from recsys_spark.ranker.labels import AtDay, AtRandom, CutOff
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.store import Run
from recsys_spark.spark.arrow import Batches
from recsys_spark.stages import steps

FOLDER = "cut_off"

_MOST_CUT_OFFS = 4
_MOST_USERS = 20_000  # at each cut-off
_HORIZON_DAYS = 7
_MOST_IN_HORIZON, _MOST_AFTER_CUT_OFF = 0.2, 0.5  # shares of the events


def cut_offs_of(manifest: Manifest, config: Config) -> list[CutOff]:
    """Returns the cut-offs that may be used, from the latest back."""
    if not config.source.dated:
        return list(map(AtRandom, range(_MOST_CUT_OFFS)))
    end, total = manifest.date, max(manifest.counts["events"], sum(manifest.days.values()))
    assert end

    def share_in_last(days: int) -> float:
        return sum(n for day, n in manifest.days.items() if day > end - timedelta(days)) / total

    # A model that has lost much of its data would teach the ranker little about tonight's.
    short = (
        days for days in range(_HORIZON_DAYS, 0, -1) if share_in_last(days) <= _MOST_IN_HORIZON
    )
    horizon = config.ranker.horizon_days or next(short, 1)
    backs = range(horizon, horizon * _MOST_CUT_OFFS + 1, horizon)
    return [
        AtDay(day_number(end) - back, horizon)
        for back in backs
        if back == config.ranker.horizon_days or share_in_last(back) <= _MOST_AFTER_CUT_OFF
    ]


def events_of(run: Run, config: Config) -> UserBlocks:
    """Returns the run's stored events as cached blocks, which the caller must close."""
    with explaining_read_failures():
        blocked = read_block_lists(run.folder.spark, config).get("item")
        return read_blocks(run.read("events"), run.read("event_items"), blocked)


@contextmanager
def as_of(
    run: Run, config: Config, events: UserBlocks, cut_off: CutOff
) -> Iterator[tuple[Run, DataFrame] | None]:
    """Yields a temporary run that is encoded as of the cut-off, and its labels in `labels.SCHEMA`.

    It yields None if no rating is positive on one side of the cut-off.
    """
    manifest, neutral = run.manifest, run.manifest.neutral_rating
    day = day_of(cut_off.last_day) if isinstance(cut_off, AtDay) else manifest.date
    assert day
    past = Run(run.folder / FOLDER, Manifest(run_id=run.id, date=day, neutral_rating=neutral))
    rule = rule_for(config.ratings, Window.ending(day, config.source.window_days), _stars(run))
    past.folder.delete()
    try:
        pairs, counts = filtered_pairs(events.select(cut_off.before), rule, config.filters, neutral)
        with closing(pairs):
            if counts[LIKED]:
                past.manifest.counts["ratings"] = counts["ratings"]
                steps.store_encoded(past, config, pairs)
        later = events.select(cut_off.after)
        found = _store_labels(past, later, rule) if counts[LIKED] else None
        yield (past, found) if found else None
    finally:
        past.folder.delete()


def _stars(run: Run) -> float:
    """The neutral value before any transform."""
    neutral = run.manifest.neutral_rating
    return (
        float(np.sign(neutral) * (2 ** abs(neutral) - 1)) if run.manifest.log_ratings else neutral
    )


def _store_labels(past: Run, later: UserBlocks, rule: RatingRule) -> DataFrame | None:
    """As in an evaluation, later events are rated without decay and without filters."""
    rule, neutral = rule._replace(half_life_days=None), past.manifest.neutral_rating
    pairs, _ = filtered_pairs(later, rule, Filters(), neutral)
    with closing(pairs):
        liked = pairs.blocks.map(partial(labels.liked, neutral))
        if not (users := liked.map(lambda block: len(block.users)).sum()):
            return None
        indices = pc.index_in(later.item_ids.value, steps.encoded(past).items.ids).fill_null(-1)
        rows = partial(labels.label_rows, pairs.cache.broadcast(indices.to_numpy()))
        sampled = liked.flatMap(partial(rows, _MOST_USERS / users))
        return past.write("labels", Batches(sampled, (), labels.SCHEMA))
