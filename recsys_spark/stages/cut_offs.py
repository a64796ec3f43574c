"""Goes back to a cut-off: encodes the events before it, and labels users by the events after it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date
from functools import partial

import pyarrow.compute as pc
from pyspark.sql import DataFrame

from recsys_spark.config.inputs import Filters
from recsys_spark.config.schema import Config
from recsys_spark.dataset.filters import LIKED
from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.histories import day_of
from recsys_spark.dataset.pairs import RatingRule, untransformed
from recsys_spark.dataset.shown import SHOWN_LATER
from recsys_spark.dataset.stage import Encoded
from recsys_spark.engine.arrow import Batches
from recsys_spark.ingest.block_lists import read_block_lists
from recsys_spark.ingest.impressions.exposure import with_shown
from recsys_spark.ingest.ratings import rule_for
from recsys_spark.ingest.source import Window
from recsys_spark.ingest.stage import filtered_pairs
from recsys_spark.ingest.stored_events import read_blocks
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.store import Run
from recsys_spark.stages import behaviours, impressions, steps
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.two_stage import labels
from recsys_spark.two_stage.labels import AtDay, CutOff

FOLDER = "cut_off"

_MOST_USERS = 20_000  # at each cut-off


def events_of(run: Run, config: Config) -> UserBlocks:
    """Returns the run's stored events as cached blocks, which the caller must close."""
    with explaining_read_failures():
        blocked = read_block_lists(run.folder.spark, config).get("item")
        events = run.read("events").drop("baskets")
        events = events if run.manifest.behaviours else events.drop("kinds")  # less to shuffle
        return read_blocks(events, run.read("event_items"), blocked)


@contextmanager
def as_of(run: Run, config: Config, events: UserBlocks, cut_off: CutOff) -> Iterator[Run | None]:
    """Yields a temporary run that is encoded as of the cut-off, or None if nothing was liked."""
    manifest, neutral = run.manifest, run.manifest.neutral_rating
    day = day_of(cut_off.last_day) if isinstance(cut_off, AtDay) else manifest.date
    assert day
    past = Run(run.folder / FOLDER, Manifest(run_id=run.id, date=day, neutral_rating=neutral))
    past.manifest.behaviours, rule = manifest.behaviours, _rule_on(day, run, config)
    past.folder.delete()
    try:
        pairs, counts = filtered_pairs(events.select(cut_off.before), rule, config.filters, neutral)
        with closing(pairs):
            if counts[LIKED]:
                past.manifest.counts["ratings"] = counts["ratings"]
                steps.store_encoded(past, config, pairs)
                impressions.store_shown(past, run)
        yield past if counts[LIKED] else None
    finally:
        past.folder.delete()


@contextmanager
def labels_after(
    run: Run, config: Config, events: UserBlocks, cut_off: CutOff, past: Encoded
) -> Iterator[DataFrame | None]:
    """Yields a sample of users in `labels.SCHEMA`, with the item indices of `past`.

    It yields None if nothing was liked after the cut-off. With impressions, it has SHOWN_LATER too.
    """
    try:
        rule = _rule_on(day_of(past.last_day), run, config).for_labels()
        users = _store_labels(run, events.select(cut_off.after), rule, past)
        if users and isinstance(cut_off, AtDay):
            first, last = (day_of(cut_off.last_day + later) for later in (1, cut_off.horizon))
            shown = impressions.between(run, first, last, faded=False)
            users = with_shown(users, past, shown, SHOWN_LATER)
        yield users
    finally:
        (run.folder / FOLDER).delete()


def _rule_on(day: date, run: Run, config: Config) -> RatingRule:
    manifest, window = run.manifest, Window.ending(day, config.source.window_days)
    stars = untransformed(manifest.neutral_rating, bool(manifest.log_ratings))
    return rule_for(config.ratings, window, stars, behaviours.of_run(manifest))


def _store_labels(run: Run, later: UserBlocks, rule: RatingRule, past: Encoded) -> DataFrame | None:
    """As in an evaluation, later events are rated without filters."""
    neutral = run.manifest.neutral_rating
    pairs, _ = filtered_pairs(later, rule, Filters(), neutral)
    with closing(pairs):
        liked = pairs.blocks.map(partial(labels.liked, neutral))
        if not (users := liked.map(lambda block: len(block.users)).sum()):
            return None
        indices = pc.index_in(later.item_ids.value, past.items.ids).fill_null(-1)
        rows = partial(labels.label_rows, pairs.cache.broadcast(indices.to_numpy()))
        sampled = liked.flatMap(partial(rows, _MOST_USERS / users))
        return run.write(f"{FOLDER}/labels", Batches(sampled, (), labels.SCHEMA))
