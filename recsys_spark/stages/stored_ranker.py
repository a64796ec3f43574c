"""Saves and loads a run's second stage.

ranker/ranker.json   the blend or the trees
ranker/state.json    what the next night goes on from, if the ranker learns from night to night
ranker/items/        the items' features
candidates/<label>/  each source that the ranker uses, besides the main model
"""

from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa

from recsys_spark.errors import Damaged
from recsys_spark.ranker import online, rankers
from recsys_spark.ranker.broadcasting import Ensemble
from recsys_spark.ranker.online import Learner
from recsys_spark.ranker.rankers import Ranker
from recsys_spark.runs.store import Run
from recsys_spark.spark import arrow
from recsys_spark.stages import models

T = TypeVar("T")

FOLDER = "ranker"

_FILE, _STATE, _ITEMS = (f"{FOLDER}/{name}" for name in ("ranker.json", "state.json", "items"))


def save(run: Run, ranker: Ranker, learner: Learner | None, items: pa.RecordBatch) -> None:
    run.write(_ITEMS, pa.Table.from_batches([items]))
    (run.folder / _FILE).write_text(rankers.as_text(ranker))
    if learner:
        (run.folder / _STATE).write_text(online.as_text(learner))


def load(run: Run) -> tuple[Ranker, Ensemble] | None:
    """Returns None if the run serves its main model alone."""
    if not ((summary := run.manifest.ranker) and run.manifest.ranked_by):
        return None
    main = models.load(run)
    known = {main.summary["name"]: main} | models.load_sources(run, summary.models)
    items = arrow.collect(run.read(_ITEMS)).sort_by("index")
    ensemble = Ensemble(main, {label: known[label] for label in summary.used}, items)
    return _parsed(run, _FILE, rankers.parse), ensemble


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
