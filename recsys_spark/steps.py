"""The stages' work on a run's folder. Runs, evaluations and tuning all go through these."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from recsys_spark.arrow import Batches
from recsys_spark.config import schema
from recsys_spark.encoding import bounds
from recsys_spark.encoding.histories import day_number
from recsys_spark.encoding.id_maps import IdMap
from recsys_spark.encoding.stage import Encoded, encode
from recsys_spark.ingest.failures import explaining_read_failures
from recsys_spark.ingest.stage import EventLog, rate
from recsys_spark.models.base import Model, WarmStart, Workspace
from recsys_spark.models.recipe import has_factors
from recsys_spark.models.registry import MODELS, train
from recsys_spark.progress import Progress
from recsys_spark.publishing.days import recent_days
from recsys_spark.recommend.extras import Extras, read_extras
from recsys_spark.recommend.published import as_published
from recsys_spark.recommend.similar import similar_items
from recsys_spark.recommend.stage import recommend
from recsys_spark.resources import Budget, shared_folder
from recsys_spark.runs.store import Run


def record_log(run: Run, log: EventLog) -> None:
    manifest = run.manifest
    manifest.date = log.window.end
    manifest.counts, manifest.rejected = log.census.counts(), log.census.rejected
    manifest.days = recent_days(log.census.days, log.window.end)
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
    """Runs of releases 0.1 and 0.2 had none."""
    file = run.folder / bounds.FILE
    return bounds.Bounds.parse(file.read_text()) if file.exists() else bounds.UNBOUNDED


def encoded(run: Run) -> Encoded:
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
    scratch = run.folder / "checkpoints"
    try:
        yield Workspace(scratch, budget(run), progress, shared_folder(scratch.spark.sparkContext))
    finally:
        scratch.delete()


def store_model(
    run: Run,
    config: schema.Model,
    progress: Progress,
    start_from: Run | None = None,
    name: str = "model",
) -> dict[str, Any]:
    """Returns its summary."""
    with workspace(run, progress) as space:
        if start_from and config.warm_start:
            space = replace(space, warm_start=_warm_start(run, start_from))
        with train(encoded(run), config, space) as model:
            (run.folder / name).delete()
            model.save(run.folder / name)
            return model.summary


def _warm_start(run: Run, earlier: Run) -> WarmStart | None:
    summary = earlier.manifest.model
    if not has_factors(summary):
        return None
    by_id = stored_model(earlier, summary).user_features.join(earlier.read("users"), "index")
    features = by_id.drop("index").join(run.read("users"), "id", "inner")
    return WarmStart(earlier.id, summary, features.select("index", "features"))


def stored_model(run: Run, summary: dict[str, Any], name: str = "model") -> Model:
    return MODELS[summary["name"]].load(run.folder / name, summary)


def extras(run: Run, config: schema.Config, unfiltered: bool = False) -> Extras:
    with explaining_read_failures():
        return read_extras(run, config, unfiltered)


def store_lists(
    run: Run, name: str, data: Encoded, model: Model, config: schema.Recommend, extras: Extras
) -> dict[str, int]:
    """Returns counts of the lists."""
    with recommend(data, model, config, budget(run), extras) as lists:
        return _store(run, name, lists, model, "user")


def store_similar(
    run: Run, data: Encoded, model: Model, config: schema.Recommend, extras: Extras
) -> None:
    (run.folder / "similar").delete()
    if config.similar_items and has_factors(model.summary):
        with similar_items(data, model, config, budget(run), extras) as lists:
            _store(run, "similar", lists, model, "item")


def _store(run: Run, name: str, lists: Batches, model: Model, key: str) -> dict[str, int]:
    assert run.manifest.date
    stamped, counts = as_published(lists, model.summary["name"], run.manifest.date, run.id, key)
    run.write_batches(name, stamped)
    return {name: count.value for name, count in counts.items()}
