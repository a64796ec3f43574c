"""The ALS training loop: solves items and users in turn, and frees earlier iterations' data."""

import logging
import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from pyspark import RDD

from recsys_spark.dataset.stage import Encoded
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.errors import ConfigError
from recsys_spark.kernels.objective import Objective, Solver, has_converged
from recsys_spark.models.als import time_aware
from recsys_spark.models.als.blocks import Blocks, build_blocks
from recsys_spark.models.als.exchange import Factors, compute
from recsys_spark.models.als.layout import BlockLayout, plan
from recsys_spark.models.als.spec import Als
from recsys_spark.models.als.step import solve_side
from recsys_spark.models.als_options import objective_of
from recsys_spark.models.base import FitModel, Summary, Workspace
from recsys_spark.models.defaults import LARGEST_RANK
from recsys_spark.models.factors import FactorModel
from recsys_spark.models.hyperparameters import settings_for

log = logging.getLogger(__name__)


@contextmanager
def prepare(data: Encoded, spec: Als, workspace: Workspace) -> Iterator[FitModel]:
    """Builds and caches the blocks, and yields a function that fits a model on them."""
    if spec.time and "days" not in data.histories.columns:
        raise ConfigError("This run was encoded without model.time. Run it again from ingest.")
    rank = spec.rank or LARGEST_RANK
    width = (2 * rank + 5) if spec.time else rank + 2 * spec.has_biases
    users, items = plan(data, data.shape(), width, spec, workspace.budget)
    start = workspace.warm_start.user_embeddings if workspace.warm_start else None
    if workspace.scratch and (users.shuffled or items.shuffled):
        data.histories.sparkSession.sparkContext.setCheckpointDir(str(workspace.scratch))
    origin, arrays = data.origin(spec.implicit), ArrayFolder(workspace.shared_folder)
    blocks = build_blocks(data.training_rows(bool(spec.time), start), origin, users, items, arrays)
    try:
        blocks.users.build()
        blocks.items.build()
        yield partial(_fit, data, blocks, workspace)
    finally:
        blocks.users.unpersist()
        blocks.items.unpersist()


@contextmanager
def _fit(data: Encoded, blocks: Blocks, workspace: Workspace, spec: Als) -> Iterator[FactorModel]:
    shape, spark = data.shape(), data.histories.sparkSession
    settings, summary = settings_for(spec, data, workspace.earlier)
    timeline = time_aware.timeline_of(data) if spec.time else None
    objective = objective_of(summary, timeline)
    start = workspace.warm_start
    warm = start is not None and _can_start_from(start.summary, spec, settings.rank)
    if start and warm:
        spec = spec.model_copy(update={"iterations": spec.warm_iterations})
        summary["warm_start"] = start.run_id
    first = blocks.first_user_vectors(objective, settings.rank, spec.seed, warm)
    assert spec.solver != "sgd"
    mean = 0.0 if spec.implicit else data.mean_rating()
    with closing(Alternation(blocks, objective, spec.solver, first, mean)) as state:
        objectives, losses = _iterate(state, spec, shape.ratings, workspace)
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
        model = FactorModel.of_batches(spark, state.users.table(), state.items.table(), summary)
        if objective.biases and timeline:
            with time_aware.as_of_the_date(model, objective.biases, data) as model:
                yield model
        else:
            yield model


def _can_start_from(earlier: Summary, spec: Als, rank: int) -> bool:
    if differing := spec.model_copy(update={"rank": rank}).obstacle_to_warm_start(earlier):
        log.info("train: starting cold, since the live model differs in %s", differing)
    return not differing


class Alternation:
    """Holds both sides' current factors, and advances them one iteration at a time."""

    def __init__(
        self,
        blocks: Blocks,
        objective: Objective,
        solver: Solver,
        first: RDD[Any],
        global_bias: float,
    ) -> None:
        self._blocks = blocks
        self._objective = objective
        self._solver = solver
        self.global_bias = global_bias
        self._retired: list[Factors] = []
        self.users = compute(blocks.users, first)
        self.items: Factors | None = None

    def iterate(self, ratings: int, checkpoint: bool) -> tuple[float, float]:
        """Solves the items and then the users. Returns the objective and the loss to report."""
        blocks, objective = self._blocks, self._objective
        how = objective.of_side(False, self.global_bias), self._solver
        items = compute(
            blocks.items, solve_side(blocks.items, self.users, self.items, *how), checkpoint
        )
        how = objective, self._solver
        users = compute(blocks.users, solve_side(blocks.users, items, self.users, *how), checkpoint)
        if objective.biases:
            self.global_bias = objective.biases.mean_item_bias(items.gramian)
        self._retire()
        before, self.users, self.items = self.users, users, items
        # Until a checkpoint, Spark may need the retired factors to recompute a lost block.
        if not (users.has_lineage or items.has_lineage):
            # Checkpointed items still carry the closure that computed them. It refers to the
            # previous users, and Spark rejects a task that refers to a destroyed broadcast.
            self._destroy_retired(but=before if blocks.items.layout.shuffled else None)
        return objective.losses(items.loss, users.loss, ratings)

    def close(self) -> None:
        self._retire()
        self._destroy_retired()

    def _retire(self) -> None:
        for factors in filter(None, (self.users, self.items)):
            factors.retire()
            self._retired.append(factors)

    def _destroy_retired(self, but: Factors | None = None) -> None:
        for factors in self._retired:
            if factors is not but:
                factors.destroy()
        self._retired = [but] if but else []


def _iterate(
    state: Alternation, spec: Als, ratings: int, workspace: Workspace
) -> tuple[list[float], list[float]]:
    """Trains until done. Returns each iteration's objective, and each one's reported loss."""
    objectives, losses, every = [], [], workspace.checkpoint_every
    for iteration in range(1, spec.iterations + 1):
        checkpoint = bool(every) and iteration % every == 0 and iteration < spec.iterations
        whole, shown = state.iterate(ratings, checkpoint)
        objectives.append(whole)
        losses.append(shown)
        if not math.isfinite(losses[-1]):
            raise ConfigError(
                "The factors overflowed. Use ratings.transform: log or smaller weights, "
                "lower model.alpha, or raise model.regularization."
            )
        detail = f"{'loss' if spec.implicit else 'RMSE'} {losses[-1]:.5g}"
        workspace.progress.advanced("train", iteration, spec.iterations, detail)
        if has_converged(losses, spec.tolerance):
            break
    return objectives, losses


def _describe(layout: BlockLayout) -> dict[str, object]:
    return {"exchange": "shuffle" if layout.shuffled else "broadcast", "blocks": layout.blocks}
