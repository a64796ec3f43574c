"""Performs each stage's work, reading its inputs from a run's folder and storing its outputs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pyspark.sql import functions as F

from recsys_spark.config import schema
from recsys_spark.encoding.histories import day_number
from recsys_spark.encoding.id_maps import IdMap
from recsys_spark.encoding.stage import Encoded, encode
from recsys_spark.ingest.stage import EventLog, rate
from recsys_spark.io.tables.failures import explaining_read_failures
from recsys_spark.kernels import bounds
from recsys_spark.models.als_options import has_factors
from recsys_spark.models.base import Model, WarmStart, Workspace
from recsys_spark.models.factors import is_sound
from recsys_spark.models.registry import MODELS, train
from recsys_spark.progress import Progress
from recsys_spark.recommend.published import as_published
from recsys_spark.recommend.side_tables import SideTables, read_side_tables
from recsys_spark.recommend.similar import similar_items
from recsys_spark.recommend.stage import recommend
from recsys_spark.runs.daily_counts import recent_days
from recsys_spark.runs.store import Run
from recsys_spark.spark.arrow import Batches
from recsys_spark.spark.resources import Budget, shared_folder

logger = logging.getLogger(__name__)


def record_log(run: Run, log: EventLog) -> None:
    """Puts the log's date and row counts in the manifest, and stores its rejected rows."""
    manifest = run.manifest
    manifest.date = log.window.end
    manifest.counts, manifest.rejected = log.row_counts.counts(), log.row_counts.rejected
    manifest.days = recent_days(log.row_counts.days, log.window.end)
    run.write("rejected", log.rejected())


def store_ratings(run: Run, log: EventLog, config: schema.Config) -> None:
    rated = rate(log, config, run.write)
    run.manifest.counts |= rated.counts
    run.manifest.neutral_rating = rated.neutral


def store_encoded(run: Run, config: schema.Config) -> None:
    pairs = run.read_batches("ratings", "time"), run.read_batches("unrated")
    with_days = config.trains_with_time and "day" in run.read("ratings").columns
    neutral, counts = run.manifest.neutral_rating, run.manifest.counts
    stars = bool(config.ratings.column)
    data = encode(
        *pairs, neutral, run.write, _last_day(run), with_days, "stars" if stars else "sums"
    )
    assert data.bounded
    (run.folder / bounds.FILE).write_text(data.bounded.bounds.text())
    counts |= {
        "users": data.users.size,
        "items": data.items.size,
        "ratings_capped": data.bounded.capped_ratings,
        "users_sampled": data.bounded.sampled_users,
        "ratings_sampled_out": counts["ratings"] - data.bounded.kept_ratings,
    }


def stored_bounds(run: Run) -> bounds.Bounds:
    """Reads the run's limits on outlying ratings. Runs of release 0.2 have none."""
    file = run.folder / bounds.FILE
    return bounds.Bounds.parse(file.read_text()) if file.exists() else bounds.UNBOUNDED


def encoded(run: Run) -> Encoded:
    """Opens the tables that `store_encoded` wrote."""
    counts = run.manifest.counts
    return Encoded(
        users=IdMap(run.read("users"), counts["users"]),
        items=IdMap(run.read("items"), counts["items"]),
        histories=run.read("histories"),
        item_stats=run.read("item_stats"),
        neutral=run.manifest.neutral_rating,
        last_day=_last_day(run),
    )


def _last_day(run: Run) -> int:
    assert run.manifest.date
    return day_number(run.manifest.date)


def budget(run: Run) -> Budget:
    return Budget.of(run.folder.spark.sparkContext)


@contextmanager
def workspace(run: Run, progress: Progress) -> Iterator[Workspace]:
    """Yields a training workspace, and deletes its checkpoints afterwards."""
    scratch = run.folder / "checkpoints"
    try:
        yield Workspace(scratch, budget(run), progress, shared_folder(scratch.spark.sparkContext))
    finally:
        scratch.delete()


def store_model(
    run: Run, config: schema.ModelConfig, progress: Progress, live: Run | None = None
) -> dict[str, Any]:
    """Trains the run's main model, warm-started if so configured, and returns its summary."""
    start = warm_start(run, live) if live and config.warm_start else None
    return store_trained(run, config, progress, "model", start, earlier_summary(run, live))


def store_trained(
    run: Run,
    config: schema.ModelConfig,
    progress: Progress,
    name: str,
    start: WarmStart | None = None,
    earlier: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Trains a model into the folder `name`, and returns its summary."""
    with workspace(run, progress) as space:
        space = replace(space, warm_start=start, earlier=earlier or {})
        with train(encoded(run), config, space) as model:
            with (run.folder / name).replacing() as draft:
                model.save(draft)
            return model.summary


def earlier_summary(run: Run, live: Run | None, strategy: str | None = None) -> dict[str, Any]:
    """Returns the summary of the live run's model, or of one of its strategies.

    It is empty if there is no live run, or that run's `ratings` section differs.
    """
    if not live or live.manifest.config.get("ratings") != run.manifest.config.get("ratings"):
        return {}
    manifest = live.manifest
    summary = manifest.strategies.get(strategy, {}) if strategy else manifest.model
    # Release 0.2 stored no `chosen_for`: it chose settings every night, for that run's counts.
    sizes = {
        key: size for key in ("users", "items", "ratings") if (size := manifest.counts.get(key))
    }
    return {"chosen_for": sizes} | summary


def warm_start(run: Run, earlier: Run, name: str = "model") -> WarmStart | None:
    """Returns the earlier run's user vectors, under this run's user indices.

    Returns None if the earlier model has no factors, or they are damaged.
    """
    summary = earlier.manifest.model
    if not has_factors(summary):
        return None
    try:
        users = earlier.read("users")
        by_id = stored_model(earlier, summary, name).user_embeddings.join(users, "index")
        expected = earlier.manifest.counts.get("users") or users.count()
        whole = by_id.where(is_sound(summary) & F.col("id").isNotNull()).count() == expected
    except Exception:  # Spark has many ways to say that a file is missing or damaged
        whole = False
    if not whole:
        logger.warning("A model of run %s is damaged, so nothing starts from it.", earlier.id)
        return None
    features = by_id.drop("index").join(run.read("users"), "id", "inner")
    return WarmStart(earlier.id, summary, features.select("index", "features"))


def stored_model(run: Run, summary: dict[str, Any], name: str = "model") -> Model:
    return MODELS[summary["name"]].load(run.folder / name, summary)


def side_tables(run: Run, config: schema.Config, unfiltered: bool = False) -> SideTables:
    with explaining_read_failures():
        return read_side_tables(run, config, unfiltered)


def store_lists(
    run: Run,
    name: str,
    data: Encoded,
    model: Model,
    config: schema.Recommend,
    side_tables: SideTables,
) -> dict[str, int]:
    """Stores the users' recommendations as the table `name`, and returns their counts."""
    with recommend(data, model, config, budget(run), side_tables) as lists:
        return _store(run, name, lists, model, "user")


def store_similar(
    run: Run, data: Encoded, model: Model, config: schema.Recommend, side_tables: SideTables
) -> None:
    (run.folder / "similar").delete()
    if config.similar_items and has_factors(model.summary):
        with similar_items(data, model, config, budget(run), side_tables) as lists:
            _store(run, "similar", lists, model, "item")


def _store(run: Run, name: str, lists: Batches, model: Model, key: str) -> dict[str, int]:
    assert run.manifest.date
    stamped, counts = as_published(lists, model.summary["name"], run.manifest.date, run.id, key)
    run.write_batches(name, stamped)
    return {name: count.value for name, count in counts.items()}
