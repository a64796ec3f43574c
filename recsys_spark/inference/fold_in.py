"""Makes fresh lists for the users in a table of new events, with the live run's models."""

import math
from contextlib import closing
from dataclasses import replace
from datetime import date
from functools import partial, reduce

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.config.ratings import Ratings
from recsys_spark.config.schema import Config
from recsys_spark.dataset.encoding import encode_against
from recsys_spark.dataset.histories import as_of
from recsys_spark.dataset.pairs import LAST_EVENT, untransformed
from recsys_spark.dataset.statuses import UNRATED, USED
from recsys_spark.dataset.watching import WATCHED
from recsys_spark.engine.base import Cache
from recsys_spark.engine.spark.engine import to_frame
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.inference.stored_list import main_embedder
from recsys_spark.ingest.event_log import read_log
from recsys_spark.ingest.ratings import rule_for, unrated_events
from recsys_spark.ingest.source import SourceReader, Window
from recsys_spark.ingest.stage import group_pairs, unfiltered_ratings
from recsys_spark.ingest.stars import without_negative_stars
from recsys_spark.ingest.storing import record_log, stored_rule
from recsys_spark.models.embedders import Embedder, by_shared, embed_users
from recsys_spark.models.factors import FactorModel
from recsys_spark.recommend.loading import load_side_tables
from recsys_spark.recommend.requests import Recommender
from recsys_spark.recommend.storing import store_one_list
from recsys_spark.runs.datasets import (
    open_dataset,
    stored_behaviours,
    stored_bounds,
    stored_members,
)
from recsys_spark.runs.settings import changed_sections
from recsys_spark.runs.store import Run, RunStore
from recsys_spark.runs.studies import remove_old_studies
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.two_stage.model import load_recommender

_MOST_DAYS_AHEAD = 7


def fold_in(spark: SparkSession, loaded: LoadedConfig, events: str) -> Run:
    """Folds in the events at the path `events`, which has the source's columns.

    Returns a run in `fold-ins/`, which does not go live.
    """
    config = loaded.config
    live = RunStore(spark, config.output.path).open_live()
    if "ratings" in changed_sections(live.manifest, loaded):
        raise ConfigError(
            f"Run {live.id} made its ratings otherwise. Restore the `ratings` section."
        )
    if not config.recommend.is_ranked:
        raise ConfigError("fold-in lists by the model, so drop recommend.only_seen and external.")
    own_only = config.recommend.without_exploring(audience=None, friends=None, segments=None)
    main_only = config.model_copy(update={"recommend": own_only, "lists": {}})
    recommender = load_recommender(live, open_dataset(live), main_only)
    embed, store = main_embedder(live, recommender), RunStore(spark, config.output.path, "fold-ins")
    run = store.begin(None)
    try:
        with explaining_read_failures():
            _store_ratings(run, live, config, events)
        _store_lists(run, live, recommender, embed, main_only)
    except BaseException:
        run.folder.delete()
        raise
    run.manifest.status, run.manifest.exit_status = "folded_in", 0
    run.save_manifest()
    remove_old_studies(store, config.output.keep_runs)
    return run


def _store_ratings(run: Run, live: Run, config: Config, path: str) -> None:
    """Stores these users' live ratings combined with their new events. Only block lists filter."""
    elsewhere = {"path": path, "table": None, "sql": None, "format": None, "partition": None}
    elsewhere |= {"basket": None}
    source = config.source.model_copy(update=elsewhere | {"window_days": None})
    config = config.model_copy(update={"source": source})
    reader = SourceReader(run.folder.spark, source, config.ratings, "source")
    day = _last_day(reader, live)
    tracked = stored_behaviours(live.manifest)  # with any weights that the live run learned
    with closing(read_log(run.folder.spark, config, day, reader=reader)) as log:
        log.check(config)
        record_log(run, log)
    events = log.events
    if config.ratings.zero == "unrated" and live.manifest.neutral_rating > 0:
        # A few events may not show that a negative value means "not rated". The live scale does.
        events = without_negative_stars(events)
    assert live.manifest.date
    end = run.manifest.date = max(log.window.end, live.manifest.date)
    run.manifest.previous_run = live.id
    run.manifest.neutral_rating, run.manifest.model = (
        live.manifest.neutral_rating,
        live.manifest.model,
    )

    old = live.read("ratings")
    old = old if "time" in old.columns else old.withColumn("time", F.lit(None).cast("timestamp"))
    masks = ["behaviours"] * bool(tracked)
    old = old.selectExpr(
        "user", "item", "rating as old", "time as counted_until", *(f"{m} as before" for m in masks)
    )
    sums = config.ratings.model_copy(update={"transform": "none"})
    days_later, neutral = (end - live.manifest.date).days, live.manifest.neutral_rating
    is_watched = bool(config.ratings.watched)
    old = _with_old_shares(old, live) if is_watched else old
    shares = [_total_share().alias(WATCHED)] if is_watched else []
    if LAST_EVENT in live.read("ratings").columns:
        shares.append(F.unix_micros(F.coalesce("time", "counted_until")).alias(LAST_EVENT))
    rating = _combined(config.ratings, days_later, neutral).alias("rating")
    time = F.coalesce("time", "counted_until").alias("time")
    rule = rule_for(sums, Window(log.window.start, end), neutral, tracked)._replace(
        viewing_weight=0
    )
    unread = replace(log, behaviours=tracked).with_events(_unread(events, old))
    with closing(unread), unfiltered_ratings(unread, rule) as rated:
        untimed = run.folder.spark.createDataFrame([], "time timestamp")
        new = to_frame(rated).unionByName(untimed, allowMissingColumns=True)
        if new.isEmpty():
            raise InputError(
                f"Run {live.id} has read all of these events, so no list would change."
            )
        both = old.join(new, "user", "left_semi").join(new, ["user", "item"], "full")
        both = both.where(F.col("old").isNotNull() | F.col("rating").isNotNull())
        every = (F.expr(f"coalesce(before, 0) | coalesce({m}, 0)").alias(m) for m in masks)
        ratings = run.write("ratings", both.select("user", "item", rating, time, *every, *shares))
    unrated = live.read("unrated").join(ratings, "user", "left_semi")
    unrated = unrated.join(ratings, ["user", "item"], "left_anti") if is_watched else unrated
    unknown = ratings.join(live.read("items").selectExpr("id as item"), "item", "left_anti")
    if members := stored_members(live):  # the histories hold these, with or without an index
        unknown = unknown.join(members.selectExpr("id as item"), "item", "left_anti")
    seen = [unrated, unknown]
    if log.row_counts.statuses[UNRATED] or config.ratings.column:
        seen.append(unrated_events(events, tracked).join(ratings, "user", "left_semi"))
    every_kind = reduce(partial(DataFrame.unionByName, allowMissingColumns=True), seen)
    run.write("unrated", every_kind.select(unrated.columns))


def _with_old_shares(old: DataFrame, live: Run) -> DataFrame:
    """Adds `old_share`. A bounce or a viewing from before the window has that, but no rating.

    Its events have been counted too.
    """
    pairs = live.read("ratings").unionByName(live.read("unrated"), allowMissingColumns=True)
    last = F.timestamp_micros(LAST_EVENT) if LAST_EVENT in pairs.columns else F.lit(None)
    shares = pairs.select("user", "item", F.col(WATCHED), last.cast("timestamp"))
    shares = shares.toDF("user", "item", "old_share", "counted_until")
    return old.drop("counted_until").join(shares, ["user", "item"], "full")


def _total_share() -> Column:
    return F.coalesce(F.col("old_share") + F.col(WATCHED), "old_share", WATCHED).cast("float")


def _last_day(reader: SourceReader, live: Run) -> date:
    """A few rows of a new day count. A few far later ones would make all other ratings decay."""
    newest = reader.newest_day(with_strays=True)
    assert live.manifest.date
    if (newest - live.manifest.date).days <= _MOST_DAYS_AHEAD:
        return newest
    filled = reader.newest_day()
    return newest if (newest - filled).days <= _MOST_DAYS_AHEAD else filled


def _unread(events: DataFrame, old: DataFrame) -> DataFrame:
    """Drops the events that the live run counted: those not later than their pair's last there."""
    events = events.where(F.col("status") == USED)
    events = events.join(old.drop("old"), ["user", "item"], "left")
    return events.where(F.coalesce(F.col("time") > F.col("counted_until"), F.lit(True)))


def _combined(ratings: Ratings, days_later: int, neutral: float) -> Column:
    """Combines a pair's old and new rating. New stars replace old ones, and sums are added."""
    old, new = F.col("old").cast("double"), F.col("rating")
    if ratings.takes_log:
        old = F.signum(old) * F.expm1(F.abs(old) * math.log(2))
    neutral = untransformed(neutral, ratings.takes_log)
    decay = 0.5 ** (days_later / ratings.half_life_days) if ratings.half_life_days else 1.0
    if ratings.column:
        value = F.coalesce(new, neutral + (old - neutral) * decay)
    else:
        value = F.coalesce(old * decay, F.lit(0.0)) + F.coalesce(new, F.lit(0.0))
    if ratings.watched:  # `new` has only the other weights
        rated = F.when(F.col("old").isNotNull(), F.col("old_share"))
        before, more = (F.coalesce(each, F.lit(0.0)) for each in (rated, F.col(WATCHED)))
        value += F.least(before + more, F.lit(1.0)) - F.least(before, F.lit(1.0))
    if ratings.takes_log:
        value = F.signum(value) * F.log1p(F.abs(value)) / math.log(2)
    return value.cast("float")


def _store_lists(
    run: Run, live: Run, recommender: Recommender, embed: Embedder, config: Config
) -> None:
    """Stores the users' embeddings and lists. A user without a rating gets popular items.

    Friends and segments are not used, since they would need every user's embedding.
    """
    (known, model, rankers), ratings = recommender, run.read("ratings")
    assert run.manifest.date
    if "days" in known.histories.columns:  # events without times count as the newest
        time = F.coalesce("time", F.lit(run.manifest.date).cast("timestamp"))
        ratings = ratings.withColumns({"time": time, "day": F.to_date(time)})
    with closing(group_pairs(ratings, run.read("unrated"))) as pairs:
        data = encode_against(
            known, stored_bounds(live), stored_rule(live, config), pairs, run.save
        )
    histories = data.histories.map(partial(as_of, data.last_day), data.histories.schema)
    data = replace(data, histories=histories)
    with Cache(data.engine) as cache:
        schema = model.item_embeddings.schema
        users = embed_users(partial(by_shared, cache.share(embed)), data, schema)
        is_dense = isinstance(model, FactorModel)
        name = "model/userFactors" if is_dense else "model/users"
        key = "id" if is_dense else "index"
        stored = run.save(name, users.select(**{key: "index"}, features="features"))
    model = replace(model, user_embeddings=stored.select(index=key, features="features"))
    folded = Recommender(
        data, model, {name: each.folding_in(known) for name, each in rankers.items()}
    )
    tables = load_side_tables(run, known, config, live)
    run.manifest.counts |= store_one_list(run, "recommendations", folded, config.recommend, tables)
