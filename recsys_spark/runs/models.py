"""Trains, stores and loads a run's models.

Besides its main model, a run can hold any number of labelled ones, such as an experiment's
strategies or the models that an evaluation compares. The label None means the main model.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import add

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Engine
from recsys_spark.engine.storage.location import Location
from recsys_spark.models.base import Model, Summary, WarmStart, Workspace
from recsys_spark.models.factors import count_sound, embedding_width
from recsys_spark.models.registry import spec_class
from recsys_spark.models.spec import ModelSpec
from recsys_spark.progress import Progress
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.runs.store import Run

log = logging.getLogger(__name__)

LABELLED = "strategies"  # the folder of the labelled models, as the manifest's key is named


def train_main(run: Run, spec: ModelSpec, progress: Progress, live: Run | None = None) -> Summary:
    """Trains the main model, from the live run's if it is to start warm."""
    data = open_dataset(run)
    start = warm_start(data, live) if live and spec.starts_warm else None
    return train(run, data, None, spec, progress, live, start)


def train_labelled(
    run: Run,
    data: Dataset,
    specs: Mapping[str, ModelSpec],
    progress: Progress,
    live: Run | None = None,
) -> None:
    """Replaces the run's labelled models with these."""
    remove_labelled(run)
    for label, spec in specs.items():
        train(run, data, label, spec, progress, live)


def train(
    run: Run,
    data: Dataset,
    label: str | None,
    spec: ModelSpec,
    progress: Progress,
    live: Run | None = None,
    start: WarmStart | None = None,
) -> Summary:
    """Trains and saves one model, and puts its summary in the manifest.

    Automatic settings follow those of the `live` run's model with the same label.
    """
    with workspace(run, progress) as space:
        space = replace(space, warm_start=start, earlier=earlier_summary(run, live, label))
        with spec.trained(data, space) as model, _folder(run, label).replacing() as draft:
            model.save(draft)
    if label:
        run.manifest.strategies[label] = model.summary
    else:
        run.manifest.model = model.summary
    return model.summary


def load(run: Run, engine: Engine, label: str | None = None) -> Model:
    summary = stored_summary(run, label)
    return spec_class(summary).load(engine, _folder(run, label), summary)


def stored_summary(run: Run, label: str | None = None) -> Summary:
    """Returns an empty summary if the run has no such model."""
    return run.manifest.strategies.get(label, {}) if label else run.manifest.model


def remove_labelled(run: Run) -> None:
    run.manifest.strategies = {}
    (run.folder / LABELLED).delete()


def _folder(run: Run, label: str | None) -> Location:
    return run.folder / (f"{LABELLED}/{label}/model" if label else "model")


@contextmanager
def workspace(run: Run, progress: Progress) -> Iterator[Workspace]:
    """Yields a training workspace, and deletes its temporary files afterwards."""
    scratch = run.folder / "checkpoints"
    try:
        yield Workspace(scratch, progress)
    finally:
        scratch.delete()


def earlier_summary(run: Run, live: Run | None, label: str | None = None) -> Summary:
    """Returns the summary of the live run's model with that label.

    It is empty if there is no live run, or that run's `ratings` section differs.
    """
    if not live or _ratings_section(live) != _ratings_section(run):
        return {}
    # Release 0.2 stored no `chosen_for`: it chose settings every night, for that run's counts.
    counts = live.manifest.counts
    sizes = {key: size for key in ("users", "items", "ratings") if (size := counts.get(key))}
    return {"chosen_for": sizes} | stored_summary(live, label)


def _ratings_section(run: Run) -> dict[str, object]:
    """Without the switches that are off, which a run of an earlier release lacks."""
    section = run.manifest.config.get("ratings", {})
    return {key: value for key, value in section.items() if value is not False}


def warm_start(data: Dataset, earlier: Run, label: str | None = None) -> WarmStart | None:
    """Returns the user vectors of the earlier run's model, under the user indices of `data`.

    Returns None if that model's vectors don't suit ALS, or are damaged.
    """
    summary = stored_summary(earlier, label)
    if not (summary and spec_class(summary).folds_in):
        return None
    try:
        engine = earlier.spark_engine
        users, model = earlier.table("users", engine), load(earlier, engine, label)
        by_id = model.user_embeddings.join(users.where("id"), "index")
        expected = earlier.manifest.counts.get("users") or users.count()
        sound = (
            by_id.select("features")
            .partitions()
            .map(partial(count_sound, embedding_width(summary)))
        )
        whole = sound.reduce(add, 0) == expected
    except Exception:  # Spark has many ways to say that a file is missing or damaged
        whole = False
    if not whole:
        log.warning("A model of run %s is damaged, so nothing starts from it.", earlier.id)
        return None
    features = data.users.table.join(by_id.drop("index"), "id").drop("id")
    return WarmStart(earlier.id, summary, features)
