"""`model.solver: sgd`: stratified SGD over the user blocks of ALS.

The items are cut into as many strata as there are user blocks. In each round, every block holds a
different stratum, and updates its own users and those items. The strata then move on by one block,
so no two tasks ever update one vector, and an epoch is as many rounds as there are blocks.
After each epoch the driver holds the items, to measure the loss.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache, Partitions, Table
from recsys_spark.errors import ConfigError, TooLarge
from recsys_spark.kernels.arrays import Floats, Longs
from recsys_spark.kernels.objective import Loss, has_converged
from recsys_spark.models.als import sgd_rounds
from recsys_spark.models.als.blocks import Blocks, build_blocks
from recsys_spark.models.als.hyperparameters import LARGEST_RANK, stored_objective
from recsys_spark.models.als.layout import plan
from recsys_spark.models.als.settings import AlsSettings
from recsys_spark.models.als.sgd_rounds import Step
from recsys_spark.models.base import FitModel, Workspace
from recsys_spark.models.factors import EMBEDDINGS, FactorModel, embedding_table
from recsys_spark.models.ranges import balanced_bounds

_EPOCHS, _LEARNING_RATE = 30, 0.2
_ROUNDS_BETWEEN_CHECKPOINTS = 10


@contextmanager
def prepare(data: Dataset, spec: AlsSettings, workspace: Workspace) -> Iterator[FitModel]:
    width = (spec.rank or LARGEST_RANK) + 2 * spec.has_biases
    if 4 * width * data.items.size > data.engine.budget.shared_bytes:
        raise TooLarge("solver: sgd")
    # With that exchange, a block's columns are the items' own indices.
    users, items = plan(data, width, "broadcast", spec.blocks)
    if workspace.scratch:
        data.engine.checkpoint_into(workspace.scratch)
    with Cache(data.engine) as cache:
        blocks = build_blocks(data.training_rows(), 0.0, users, items, cache)
        blocks.users.build()
        yield partial(_fit, data, blocks, workspace)


@contextmanager
def _fit(
    data: Dataset, blocks: Blocks, workspace: Workspace, spec: AlsSettings
) -> Iterator[FactorModel]:
    settings, summary = spec.hyperparameters(data, workspace.earlier)
    rate, epochs = spec.learning_rate or _LEARNING_RATE, spec.epochs or _EPOCHS
    scale = data.shape().mean_strength or 1.0
    step = Step(
        stored_objective(summary), settings.rank, rate, scale, data.mean_rating(), (spec.seed,)
    )
    objectives, losses = [], []
    with closing(_Descent(blocks, step, data.item_counts)) as descent:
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
        yield FactorModel(descent.users(), embedding_table(data.engine, descent.items), summary)


class _Descent:
    """Holds each block's users and its current stratum, cached, and advances them."""

    items: Floats  # after the last epoch

    def __init__(self, blocks: Blocks, step: Step, item_counts: Longs) -> None:
        self.step, self._side, self._counts = step, blocks.users, item_counts
        self._round = 0
        self._checkpointed: Partitions[Any] | None = None
        count, in_blocks = self._side.layout.blocks, self._side.in_blocks
        bounds = balanced_bounds(item_counts, len(item_counts), count)
        bounds = np.pad(bounds, (0, count + 1 - len(bounds)), "edge")  # some strata may be empty
        parts = [(at, (a, item_counts[a:b])) for at, (a, b) in enumerate(pairwise(bounds))]
        numbered = in_blocks.engine.partitions(parts)
        strata = numbered.map(lambda part: (part[0], sgd_rounds.first_stratum(step, part[1])))
        vectors = blocks.first_user_vectors(step.objective, step.rank, step.seed[0], False)
        users = in_blocks.map_blocks(partial(sgd_rounds.first_users, step), vectors)
        self._inputs: list[Partitions[Any]] = [users, strata.shuffle(count)]
        self._state: Partitions[Any] = users

    def epoch(self) -> tuple[float, float]:
        """Returns the objective for each rating, and the RMSE."""
        for _ in range(self._side.layout.blocks):
            self._next_round()
        parts = sorted(self._state.map_blocks(sgd_rounds.item_vectors).collect(), key=itemgetter(0))
        self.items, objective = np.concatenate([part for _, part in parts]), self.step.objective
        if objective.biases:
            self.step = self.step._replace(global_bias=float(self.items[:, -1].mean(dtype=float)))
        with Cache(self._state.engine) as cache:
            measure = partial(sgd_rounds.block_loss, objective, cache.share(self.items))
            of_users = self._side.in_blocks.map_blocks(measure, self._state).collect()
        scales = self._counts if objective.scale_by_count else np.ones(len(self._counts))
        ridges = (objective.regularization * scales).astype(np.float32)
        penalty = objective.for_side(False, self.step.global_bias).penalty(self.items, ridges)
        return objective.losses(Loss(0, penalty), Loss.total(of_users), int(self._counts.sum()))

    def users(self) -> Table:
        embed = partial(sgd_rounds.user_embeddings, self._side.layout.bounds)
        return self._state.engine.from_batches(self._state.map_blocks(embed), EMBEDDINGS)

    def close(self) -> None:
        self._state.release()

    def _next_round(self) -> None:
        self._round += 1
        step, count = (
            self.step._replace(seed=(*self.step.seed, self._round)),
            self._side.layout.blocks,
        )
        state = self._side.in_blocks.map_blocks(partial(sgd_rounds.one_round, step), *self._inputs)
        state.keep()
        if is_due := self._round % _ROUNDS_BETWEEN_CHECKPOINTS == 0:
            state.checkpoint()
        state.compute()
        self._state.release()
        if is_due:
            if self._checkpointed:
                self._checkpointed.discard()
            self._checkpointed = state
        moved = state.map_blocks(partial(sgd_rounds.to_next_block, count)).shuffle(count)
        self._state, self._inputs = state, [state.map_blocks(sgd_rounds.only_users), moved]
