"""Trains Wide & Deep with PyTorch, on the same sample of the labels as the trees.

Several fits run in threads, so every random number comes from the fit's own NumPy generator.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn import functional

from recsys_spark.errors import ConfigError
from recsys_spark.kernels.arrays import Doubles, Floats
from recsys_spark.models.deep import device
from recsys_spark.two_stage.examples import Examples, Flags
from recsys_spark.two_stage.features import IDS
from recsys_spark.two_stage.fitting import FittedRanker, sample_rows, shares
from recsys_spark.two_stage.wide_deep.model import (
    EMBEDDED_IDS,
    ID_CROSSES,
    WIDE_SIZE,
    Inputs,
    Knots,
    WideDeep,
    build_inputs,
    fit_knots,
)

_HIDDEN, _ID_WIDTH = (64, 32), 8
_EPOCHS, _FEWEST_STEPS, _BATCH = 4, 300, 1024
_LEARNING_RATE, _WEIGHT_DECAY = 0.005, 0.05
# Ids can memorise which items the labels' own days favoured, which later days won't repeat. So they
# learn slowly, and most rows hide them, which makes the other features carry the score.
_RATE_OF_IDS, _IDS_SHOWN = 0.2, 0.25
_ROWS_FOR_IMPORTANCE = 4096


class WideDeepNetwork(nn.Module):
    def __init__(self, dense: int, log_odds: float, random: np.random.Generator) -> None:
        super().__init__()
        sizes = dense + len(IDS) * _ID_WIDTH, *_HIDDEN, 1
        layers = [random.normal(0, a**-0.5, (a + 1, b)).astype("f4") for a, b in pairwise(sizes)]
        layers[-1][-1] = log_odds
        self.layers = nn.ParameterList(map(torch.from_numpy, layers))
        self.wide = nn.Parameter(torch.zeros(WIDE_SIZE))
        self.embeddings = nn.Parameter(torch.zeros(EMBEDDED_IDS, _ID_WIDTH))

    def forward(self, dense: Tensor, ids: Tensor, crosses: Tensor, shown: Tensor) -> Tensor:
        """`shown` has a row for each candidate, with the weight of its ids."""
        embedded = functional.embedding(ids, self.embeddings).flatten(1)
        values = torch.cat([dense, embedded * shown], 1)
        for number, layer in enumerate(self.layers):
            values = torch.addmm(layer[-1], values.relu() if number else values, layer[:-1])
        wide = self.wide.index_select(0, crosses.flatten()).view(crosses.shape)
        return values[:, 0] + (wide[:, :ID_CROSSES] * shown).sum(1) + wide[:, ID_CROSSES:].sum(1)

    def served(self, knots: Knots, usual: dict[str, float], offset: float) -> WideDeep:
        """With ids at their mean weight in training, and `offset` added to every score."""
        wide, embeddings, *layers = (
            each.detach().cpu().numpy().copy()
            for each in (self.wide, self.embeddings, *self.layers)
        )
        wide[WIDE_SIZE // 2 :] *= _IDS_SHOWN
        layers[-1][-1] += offset
        values = np.array([*usual.values()], np.float32)
        return WideDeep(
            list(usual), values, knots, wide, embeddings * np.float32(_IDS_SHOWN), layers
        )


def fit_wide_deep(
    examples: Examples, rows: Flags, seed: int, is_trial: bool = False
) -> FittedRanker:
    random = np.random.default_rng(seed)
    kept, weights, rate = sample_rows(examples, rows, random, is_trial)
    features = {name: values[kept] for name, values in examples.features.items()}
    knots, labels = fit_knots(features), examples.labels[kept].astype(np.float32)
    with threadpool_limits(1, "openmp"):  # as for the trees
        network = trained(build_inputs(knots, features.__getitem__), labels, weights, random)
    usual = {name: float(np.median(features[name])) for name in (*knots, *IDS)}
    ranker = network.served(knots, usual, math.log(rate))
    return FittedRanker(ranker, shares(ranker.features, _importances(ranker, features, random)))


def trained(
    given: Inputs, labels: Floats, weights: Floats, random: np.random.Generator
) -> WideDeepNetwork:
    """Minimises the weighted log loss with AdamW, at a rate that falls to 0."""
    positives, where = labels.sum(), device()
    log_odds = math.log((positives + 1) / (weights.sum() - positives + 1))
    network = WideDeepNetwork(given.dense.shape[1], log_odds, random).to(where)
    of_ids = {"params": [network.wide, network.embeddings], "lr": _LEARNING_RATE * _RATE_OF_IDS}
    groups = [{"params": [*network.layers]}, of_ids]
    optimizer = torch.optim.AdamW(groups, _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
    size = min(_BATCH, math.ceil(_EPOCHS * len(labels) / _FEWEST_STEPS))
    order = np.concatenate([random.permutation(len(labels)) for _ in range(_EPOCHS)])
    batches = np.array_split(order, len(order) // size)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
    given = Inputs._make(map(np.ascontiguousarray, given))

    def tensors(*arrays: NDArray) -> list[Tensor]:
        return [torch.from_numpy(each).to(where) for each in arrays]

    for rows in batches:
        shown = (random.random((len(rows), 1)) < _IDS_SHOWN).astype(np.float32)
        scores = network(*tensors(*given.at(rows), shown))
        loss = functional.binary_cross_entropy_with_logits(
            scores, *tensors(labels[rows], weights[rows])
        )
        if not math.isfinite(loss.item()):
            raise ConfigError(
                "The loss of wide_deep diverged. Use ranker.name: gbdt for this data."
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return network


def _importances(
    ranker: WideDeep, features: dict[str, Floats], random: np.random.Generator
) -> Doubles:
    """How far the predicted chance moves when a feature's values are shuffled."""
    size = len(features[ranker.features[0]])
    rows, others = random.integers(size, size=(2, _ROWS_FOR_IMPORTANCE))
    sample = {name: features[name][rows] for name in ranker.features}

    def chances(**shuffled: Floats) -> Floats:
        return expit(ranker.scores((sample | shuffled).__getitem__, len(rows)))

    usual = chances()
    changes = (chances(**{name: features[name][others]}) - usual for name in ranker.features)
    return np.array([np.abs(each).mean() for each in changes], float)
