"""The ingest and encode stages on a run's folder, and the way back from there to its events."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime, time, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import pyarrow as pa

from recsys_spark.config.schema import Config
from recsys_spark.dataset.content import CATEGORIES, RELEASED, newest_ids, rows_for
from recsys_spark.dataset.dataset import IdMap
from recsys_spark.dataset.encoding import encode
from recsys_spark.dataset.event_tables import group_events
from recsys_spark.dataset.events import Events
from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.histories import FIRST_DAY, to_date
from recsys_spark.dataset.pairs import RatingRule, untransformed
from recsys_spark.dataset.statuses import USED
from recsys_spark.dataset.words import with_terms
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Engine, Table
from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.ingest.block_lists import read_block_lists
from recsys_spark.ingest.catalogue import read_content
from recsys_spark.ingest.event_log import EventLog
from recsys_spark.ingest.impressions import storing as impressions
from recsys_spark.ingest.ratings import rule_for
from recsys_spark.ingest.source import Window
from recsys_spark.ingest.stage import group_pairs, rate
from recsys_spark.ingest.weights import learned_weights
from recsys_spark.kernels import bounds
from recsys_spark.runs.datasets import (
    CATALOGUE_TABLE,
    GROUPS_TABLE,
    behaviour_facts,
    open_dataset,
    stored_behaviours,
    stored_groups,
    stored_members,
)
from recsys_spark.runs.days import recent_days
from recsys_spark.runs.store import Run
from recsys_spark.tables.failures import explaining_read_failures


def record_log(run: Run, log: EventLog) -> None:
    """Puts the log's date and row counts in the manifest, and stores its rejected rows."""
    manifest = run.manifest
    manifest.date = log.window.end
    manifest.counts, manifest.rejected = log.row_counts.counts(), log.row_counts.rejected
    manifest.days = recent_days(log.row_counts.days, log.window.end)
    run.save("rejected", log.rejected())


def store_ratings(
    run: Run,
    log: EventLog,
    config: Config,
    keep_events: bool = False,
) -> UserBlocks:
    """Returns the stored pairs as cached blocks too, which the caller must close."""
    run.manifest.behaviours = behaviour_facts(log.behaviours, log.behaviours)
    learn = partial(learned_weights, run.manifest, config, log.row_counts.statuses[USED])
    rated = rate(
        log, config, run.save, keep_events, learn if config.ratings.learn_weights else None
    )
    run.manifest.behaviours = behaviour_facts(log.behaviours, rated.rule.behaviours)
    run.manifest.counts |= rated.counts
    run.manifest.counts |= log.groups.counts() if log.groups else {}
    run.manifest.neutral_rating = rated.neutral
    return rated.pairs


def store_encoded(
    run: Run, config: Config, pairs: UserBlocks | None = None, keep_days: bool = False
) -> None:
    """Encodes and closes the blocks from `store_ratings`, or else regroups the stored tables."""
    neutral, counts = run.manifest.neutral_rating, run.manifest.counts
    run.manifest.utc_offset = _utc_offset(run, config)
    with closing(pairs or group_pairs(run.read("ratings"), run.read("unrated"))) as grouped:
        with_days = (keep_days or config.keeps_days) and "day" in grouped.columns
        rule = stored_rule(run, config)
        data = encode(grouped, neutral, run.save, rule, with_days, stored_groups(run))
    assert data.bounded
    (run.folder / bounds.FILE).write_text(data.bounded.bounds.text())
    counts |= {
        "users": data.users.size,
        "items": data.items.size,
        "ratings_capped": data.bounded.capped_ratings,
        "users_sampled": data.bounded.sampled_users,
        "ratings_sampled_out": counts["ratings"] - data.bounded.kept_ratings,
    }
    impressions.check_ids(run)
    impressions.store_shown(run)


def store_catalogue(run: Run, config: Config) -> None:
    """Stores the content that models learn from: of the items with events, and of new releases."""
    assert config.catalogue
    with explaining_read_failures():
        zone, data = config.source.timezone, open_dataset(run)
        every = read_content(run.folder.spark, config.catalogue, zone, stored_members(run))
        if every.columns == ["id", CATEGORIES] and not config.catalogue.categories:
            return  # it serves only rules, or groups
        content = data.without_other_members(from_frame(every))
        # An item that tonight's filters removed may have passed them at a cut-off.
        known = run.table("event_items" if run.has("event_items") else "items", content.engine)
        known = data.with_lead_ids(known, "id")
        rows = content.join(known, "id", "semi").collect()
        if RELEASED in content.columns:
            released = content.where(RELEASED, high=data.served_day)
            new = rows_for(content, newest_ids(released.join(known, "id", "anti")))
            rows = arrow.one_batch(pa.Table.from_batches([rows, new]))
    if (described := with_terms(rows.sort_by("id"))).num_columns > 1:
        run.write(CATALOGUE_TABLE, pa.table(described))


def _utc_offset(run: Run, config: Config) -> int:
    assert run.manifest.date
    end = datetime.combine(run.manifest.date, time.max, ZoneInfo(config.source.timezone))
    return int((end.utcoffset() or timedelta()).total_seconds())


@contextmanager
def open_events(
    run: Run, config: Config, engine: Engine, first_day: int = FIRST_DAY, share: float = 1.0
) -> Iterator[Events]:
    """Yields the run's stored events from that day on, of that share of the users, in blocks."""
    manifest, filters = run.manifest, config.filters
    with explaining_read_failures():
        items = IdMap(run.table("event_items", engine), 0)
        items = replace(items, size=len(items.ids))
        blocked = read_block_lists(run.folder.spark, config).get("item")
        is_blocked = items.is_in(from_frame(blocked.toDF("id"))) if blocked else None
        needs_kinds = manifest.behaviours or config.ratings.watched
        unused = "baskets", *["kinds"] * (not needs_kinds)  # less to shuffle
        stored = run.table("events", engine).drop(*unused)
        blocks = group_events(stored, items.ids, is_blocked, first_day, share)

    def shown_between(first: int, last: int, decayed: bool) -> Table:
        return engine.table(
            from_frame(impressions.sums(run, to_date(first), to_date(last), decayed))
        )

    with closing(blocks):
        yield Events(
            blocks,
            stored_rule(run, config),
            manifest.neutral_rating,
            max(1, round(share * filters.min_users_per_item)),
            filters.min_items_per_user,
            shown_between if manifest.impressions else None,
            stored_groups(run),
        )


def stored_rule(run: Run, config: Config) -> RatingRule:
    """The rule by which ingest rates the run's events under this config."""
    manifest = run.manifest
    assert manifest.date
    window = Window.ending(manifest.date, config.source.window_days)
    stars = untransformed(manifest.neutral_rating, bool(manifest.log_ratings))
    rule = rule_for(config.ratings, window, stars, stored_behaviours(manifest))
    cap = config.filters.max_events_per_user_per_day
    return rule._replace(
        daily_cap=cap, utc_offset=manifest.utc_offset, has_groups=run.has(GROUPS_TABLE)
    )
