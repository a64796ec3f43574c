"""Saves and loads a run's second stage.

ranker/ranker.json   the blend or the trees
ranker/state.json    what the next night goes on from, if the ranker learns from night to night
ranker/items/        the items' features
candidates/<label>/  each source that the ranker uses, besides the main model

A carousel's own ranker has the same two folders, in carousel_rankers/<name>/.
"""

from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa

from recsys_spark.config.recommend import MAIN
from recsys_spark.engine import arrow
from recsys_spark.errors import Damaged
from recsys_spark.runs.store import Run
from recsys_spark.stages import models
from recsys_spark.two_stage import online, rankers
from recsys_spark.two_stage.broadcasting import Ensemble
from recsys_spark.two_stage.online import Learner
from recsys_spark.two_stage.rankers import Ranker

T = TypeVar("T")

FOLDER, OF_CAROUSELS = "ranker", "carousel_rankers"

_FILE, _STATE, _ITEMS = (f"{FOLDER}/{name}" for name in ("ranker.json", "state.json", "items"))


def save(run: Run, ranker: Ranker, learner: Learner | None, items: pa.RecordBatch) -> None:
    run.write(_ITEMS, pa.Table.from_batches([items]))
    (run.folder / _FILE).write_text(rankers.as_text(ranker))
    if learner:
        (run.folder / _STATE).write_text(online.as_text(learner))


def set_aside(run: Run, carousel: str) -> None:
    """Makes the ranker that has just been trained that carousel's."""
    if run.manifest.ranker:
        run.manifest.carousel_rankers[carousel] = run.manifest.ranker
    for name in filter(run.has, (FOLDER, models.SOURCES)):
        (run.folder / name).copy_to(run.folder / OF_CAROUSELS / carousel / name)


def load(run: Run, list_name: str = MAIN) -> tuple[Ranker, Ensemble] | None:
    """Returns None if the main model alone orders that list."""
    main = models.load(run)
    if own := run.manifest.carousel_rankers.get(list_name):
        manifest = run.manifest.model_copy(update={"ranker": own})
        run = Run(run.folder / OF_CAROUSELS / list_name, manifest)
    if not ((summary := run.manifest.ranker) and run.manifest.ranked_by):
        return None
    known = {main.summary["name"]: main} | models.load_sources(run, summary.models)
    items = arrow.collect(run.read(_ITEMS)).sort_by("index")
    ensemble = Ensemble(main, {label: known[label] for label in summary.used}, items)
    return load_ranker(run), ensemble


def load_ranker(run: Run) -> Ranker:
    return _parsed(run, _FILE, rankers.parse)


def load_learner(run: Run) -> Learner:
    return _parsed(run, _STATE, online.parse)


def _parsed(run: Run, name: str, parse: Callable[[str], T]) -> T:
    try:
        return parse((run.folder / name).read_text())
    except (ValueError, KeyError, TypeError):
        raise Damaged(f"{name} of run {run.id} cannot be read. Start a new `run`.") from None


def remove(run: Run) -> None:
    for name in (FOLDER, models.SOURCES):
        (run.folder / name).delete()
