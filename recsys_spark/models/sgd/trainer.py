"""Runs the rounds of SGD. After each epoch the driver holds the items, to measure the loss."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from pyspark import RDD, StorageLevel

from recsys_spark.engine.arrow import Batches
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.engine.spark import internals
from recsys_spark.engine.spark.cache import Cache
from recsys_spark.engine.spark.partitions import from_blocks, per_block, send
from recsys_spark.errors import ConfigError, TooLarge
from recsys_spark.kernels.arrays import Floats, Longs
from recsys_spark.kernels.objective import Loss, has_converged
from recsys_spark.models.als.blocks import Blocks, build_blocks
from recsys_spark.models.als.layout import plan
from recsys_spark.models.als_options import objective_of
from recsys_spark.models.defaults import LARGEST_RANK
from recsys_spark.models.factors import EMBEDDINGS, FactorModel, table_of
from recsys_spark.models.hyperparameters import settings_for
from recsys_spark.models.ranges import balanced_bounds
from recsys_spark.models.sgd import rounds
from recsys_spark.models.sgd.rounds import Step

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.engine.storage.location import Location
    from recsys_spark.models.als.spec import Als
    from recsys_spark.models.base import FitModel, Workspace

_EPOCHS, _LEARNING_RATE = 30, 0.2
_ROUNDS_BETWEEN_CHECKPOINTS = 10


@contextmanager
def prepare(data: Encoded, spec: Als, workspace: Workspace) -> Iterator[FitModel]:
    width = (spec.rank or LARGEST_RANK) + 2 * spec.has_biases
    if 4 * width * data.items.size > workspace.budget.broadcast_bytes:
        raise TooLarge("solver: sgd")
    # With that exchange, a block's columns are the items' own indices.
    as_broadcast = spec.model_copy(update={"exchange": "broadcast"})
    layouts = plan(data, data.shape(), width, as_broadcast, workspace.budget)
    data.histories.sparkSession.sparkContext.setCheckpointDir(str(workspace.scratch))
    arrays = ArrayFolder(workspace.shared_folder)
    blocks = build_blocks(data.training_rows(), 0.0, *layouts, arrays)
    try:
        blocks.users.build()
        yield partial(_fit, data, blocks, workspace)
    finally:
        blocks.users.unpersist()
        blocks.items.unpersist()


@contextmanager
def _fit(data: Encoded, blocks: Blocks, workspace: Workspace, spec: Als) -> Iterator[FactorModel]:
    (settings, summary), spark = (
        settings_for(spec, data, workspace.earlier),
        data.histories.sparkSession,
    )
    rate, epochs = spec.learning_rate or _LEARNING_RATE, spec.epochs or _EPOCHS
    scale = data.shape().mean_strength or 1.0
    step = Step(objective_of(summary), settings.rank, rate, scale, data.mean_rating(), (spec.seed,))
    objectives, losses = [], []
    assert workspace.scratch
    with closing(_Descent(blocks, step, data.item_counts, workspace.scratch)) as descent:
        for epoch in range(1, epochs + 1):
            whole, error = descent.epoch()
            objectives.append(whole)
            losses.append(error)
            if not error < 10 * (abs(data.neutral) + scale):
                raise ConfigError("The loss of SGD diverged. Lower model.learning_rate.")
            workspace.progress.advanced("train", epoch, epochs, f"RMSE {error:.5g}")
            if has_converged(losses, spec.tolerance):
                break
        summary |= {"solver": "sgd", "epochs": epoch, "losses": losses, "objectives": objectives}
        summary |= {"global_bias": descent.step.global_bias} if spec.has_biases else {}
        yield FactorModel.of_batches(
            spark, descent.users(), table_of(spark, descent.items), summary
        )


class _Descent:
    """Holds each block's users and its current stratum, cached, and advances them."""

    items: Floats  # after the last epoch

    def __init__(self, blocks: Blocks, step: Step, item_counts: Longs, scratch: Location) -> None:
        self.step, self._side, self._counts = step, blocks.users, item_counts
        self._scratch, self._round = scratch, 0
        self._checkpoints: list[str] = []
        count, in_blocks = self._side.layout.blocks, self._side.in_blocks
        bounds = balanced_bounds(item_counts, len(item_counts), count)
        bounds = np.pad(bounds, (0, count + 1 - len(bounds)), "edge")  # some strata may be empty
        parts = [(at, (a, item_counts[a:b])) for at, (a, b) in enumerate(pairwise(bounds))]
        numbered = in_blocks.context.parallelize(parts, count)
        strata = numbered.mapValues(partial(rounds.first_stratum, step))
        vectors = blocks.first_user_vectors(step.objective, step.rank, step.seed[0], False)
        users = per_block([in_blocks, vectors], partial(rounds.first_users, step))
        self._inputs: list[RDD[Any]] = [users, send(strata, count)]
        self._state = users

    def epoch(self) -> tuple[float, float]:
        """Returns the objective for each rating, and the RMSE."""
        for _ in range(self._side.layout.blocks):
            self._next_round()
        parts = sorted(from_blocks([self._state], rounds.item_vectors).collect(), key=itemgetter(0))
        self.items, objective = np.concatenate([part for _, part in parts]), self.step.objective
        if objective.biases:
            self.step = self.step._replace(global_bias=float(self.items[:, -1].mean(dtype=float)))
        with closing(Cache(self._state.context)) as cache:
            measure = partial(rounds.loss_of, objective, cache.broadcast(self.items))
            of_users = from_blocks([self._side.in_blocks, self._state], measure).collect()
        scales = self._counts if objective.scale_by_count else np.ones(len(self._counts))
        ridges = (objective.regularization * scales).astype(np.float32)
        penalty = objective.of_side(False, self.step.global_bias).penalty(self.items, ridges)
        return objective.losses(Loss(0, penalty), Loss.total(of_users), int(self._counts.sum()))

    def users(self) -> Batches:
        embed = partial(rounds.user_embeddings, self._side.layout.bounds)
        return Batches(from_blocks([self._state], embed), (), EMBEDDINGS)

    def close(self) -> None:
        self._state.unpersist()

    def _next_round(self) -> None:
        self._round += 1
        step, count = (
            self.step._replace(seed=(*self.step.seed, self._round)),
            self._side.layout.blocks,
        )
        state = per_block([self._side.in_blocks, *self._inputs], partial(rounds.one_round, step))
        state.persist(StorageLevel.MEMORY_AND_DISK)
        if self._round % _ROUNDS_BETWEEN_CHECKPOINTS == 0:
            state.checkpoint()
        internals.fill_cache(state)
        self._state.unpersist()
        if checkpoint := state.getCheckpointFile():
            for earlier in self._checkpoints:
                self._scratch.at_uri(earlier).delete()
            self._checkpoints = [checkpoint]
        moved = send(from_blocks([state], partial(rounds.to_next_block, count)), count)
        self._state, self._inputs = state, [per_block([state], rounds.only_users), moved]
