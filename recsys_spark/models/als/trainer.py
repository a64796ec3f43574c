"""Trains `als` on a dataset: plans and builds the blocks, and runs the loop on them."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache
from recsys_spark.errors import ConfigError
from recsys_spark.models.als import head_start, time_aware
from recsys_spark.models.als.alternation import Alternation, FactorOverflow
from recsys_spark.models.als.blocks import Blocks, build_blocks
from recsys_spark.models.als.hyperparameters import LARGEST_RANK, stored_objective
from recsys_spark.models.als.layout import BlockLayout, plan
from recsys_spark.models.als.settings import AlsSettings
from recsys_spark.models.base import FitModel, Summary, Workspace
from recsys_spark.models.factors import FactorModel

log = logging.getLogger(__name__)


@contextmanager
def prepare(data: Dataset, spec: AlsSettings, workspace: Workspace) -> Iterator[FitModel]:
    """Builds and caches the blocks, and yields a function that fits a model on them."""
    if spec.time and "days" not in data.histories.columns:
        raise ConfigError("This run was encoded without model.time. Run it again from ingest.")
    rank = spec.rank or LARGEST_RANK
    width = (2 * rank + 5) if spec.time else rank + 2 * spec.has_biases
    users, items = plan(data, width, spec.exchange, spec.blocks)
    start = workspace.warm_start.user_embeddings if workspace.warm_start else None
    if workspace.scratch and (users.shuffled or items.shuffled):
        data.engine.checkpoint_into(workspace.scratch)
    with Cache(data.engine) as cache:
        rows = data.training_rows(bool(spec.time), start, workspace.seeds_by_index)
        blocks = build_blocks(rows, data.origin(spec.implicit), users, items, cache)
        blocks.users.build()
        blocks.items.build()
        yield partial(_fit, data, blocks, workspace)


@contextmanager
def _fit(
    data: Dataset, blocks: Blocks, workspace: Workspace, spec: AlsSettings
) -> Iterator[FactorModel]:
    settings, summary = spec.hyperparameters(data, workspace.earlier)
    timeline = time_aware.fit_timeline(data) if spec.time else None
    objective = stored_objective(summary, timeline)
    start = workspace.warm_start
    warm = start is not None and _can_start_from(start.summary, spec, settings.rank)
    if start and warm:
        spec = spec.model_copy(update={"iterations": spec.warm_iterations})
        summary["warm_start"] = start.run_id
    assert spec.solver != "sgd"
    mean = 0.0 if spec.implicit else data.mean_rating()
    begin = partial(Alternation, blocks.users, blocks.items, objective, spec.solver)
    if not warm and workspace.may_sample_users and head_start.applies(spec, data.users.size):
        summary["sample_iterations"] = spec.iterations - head_start.FULL_ITERATIONS
        own = {"iterations": summary["sample_iterations"], **settings._asdict()}
        with _on_a_sample(data, spec.model_copy(update=own), workspace) as sampled:
            started = begin(head_start.item_vectors(sampled, blocks.items.layout), mean, True)
        spec = spec.model_copy(update={"iterations": head_start.FULL_ITERATIONS})
        # Each checkpoint removes that iteration's shuffle files.
        workspace = replace(workspace, checkpoint_every=min(1, workspace.checkpoint_every))
    else:
        started = begin(blocks.first_user_vectors(objective, settings.rank, spec.seed, warm), mean)
    with closing(started) as state:
        objectives, losses = _iterate(state, spec, data.shape().ratings, workspace)
        assert state.items
        summary |= {
            "iterations": len(losses),
            "losses": losses,
            **({} if spec.implicit else {"objectives": objectives}),
            **({"global_bias": state.global_bias} if objective.biases else {}),
            **({"timeline": list(timeline)} if timeline else {}),
            "users": _describe(blocks.users.layout),
            "items": _describe(blocks.items.layout),
        }
        model = FactorModel(state.users.table(), state.items.table(), summary)
        if objective.biases and timeline:
            model = time_aware.as_of_the_date(model, objective.biases, data)
        yield model


@contextmanager
def _on_a_sample(data: Dataset, spec: AlsSettings, workspace: Workspace) -> Iterator[FactorModel]:
    cold = replace(workspace, warm_start=None, may_sample_users=False)
    with prepare(head_start.sample_of(data), spec, cold) as fit, fit(spec) as model:
        assert isinstance(model, FactorModel)
        yield model


def _iterate(
    state: Alternation, spec: AlsSettings, ratings: int, workspace: Workspace
) -> tuple[list[float], list[float]]:
    """Returns each iteration's objective, and each one's reported loss."""
    objectives, losses, every = [], [], workspace.checkpoint_every
    try:
        for whole, loss in state.iterations(spec.iterations, spec.tolerance, ratings, every):
            objectives.append(whole)
            losses.append(loss)
            detail = f"{'loss' if spec.implicit else 'RMSE'} {loss:.5g}"
            workspace.progress.advanced("train", len(losses), spec.iterations, detail)
    except FactorOverflow:
        raise ConfigError(
            "The factors overflowed. Use ratings.transform: log or smaller weights, "
            "lower model.alpha, or raise model.regularization."
        ) from None
    return objectives, losses


def _can_start_from(earlier: Summary, spec: AlsSettings, rank: int) -> bool:
    if differing := spec.model_copy(update={"rank": rank}).obstacle_to_warm_start(earlier):
        log.info("train: starting cold, since the live model differs in %s", differing)
    return not differing


def _describe(layout: BlockLayout) -> dict[str, object]:
    return {"exchange": "shuffle" if layout.shuffled else "broadcast", "blocks": layout.blocks}
