"""Trains the network on the driver, and stops once held-out events are predicted no better."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from recsys_spark.errors import ConfigError, InputError
from recsys_spark.kernels.arrays import Ints, Longs
from recsys_spark.kernels.lists import Ragged, entry_ranks, row_ids, select_rows, where
from recsys_spark.kernels.ndcg import ndcg
from recsys_spark.models.deep import device
from recsys_spark.models.lstm.encoder import Weights
from recsys_spark.models.lstm.network import Network
from recsys_spark.progress import Progress

_MOST_EPOCHS, _LEARNING_RATE = 60, 0.003
_NEGATIVES = 512
_EVENTS_PER_BATCH, _FEWEST_BATCHES = 1024, 20
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 3000  # of the users, who each give their last item
_JUDGED_AT = 200  # the length of the lists whose NDCG decides when to stop
_PATIENCE = 5  # epochs


class Settings(NamedTuple):
    """Those of the model's settings that training reads."""

    width: int
    dropout: float
    epochs: int | None
    learning_rate: float | None
    seed: int


class BestEpoch(NamedTuple):
    weights: Weights  # of the best epoch
    losses: list[float]  # up to that epoch
    ndcg: float  # on the held-out events


class _HeldOut(NamedTuple):
    earlier: Ragged
    last: Ints

    def ndcg(self, weights: Weights) -> float:
        from recsys_spark.kernels.top_k import ItemVectors, top_k

        items = ItemVectors(np.arange(len(weights.items), dtype=np.int32), weights.items)
        lists = top_k(weights.encode(self.earlier), items, self.earlier, _JUDGED_AT)
        hits, relevant = lists.items == self.last[row_ids(lists)], np.ones(len(self.last), int)
        return float(
            ndcg(row_ids(lists)[hits], entry_ranks(lists)[hits], relevant, _JUDGED_AT).mean()
        )


def fit(sequences: Ragged, items: int, spec: Settings, progress: Progress) -> BestEpoch:
    """`sequences` are in a random order."""
    training, held_out = _split(sequences)
    epochs, losses, best = spec.epochs or _MOST_EPOCHS, list[float](), None
    with torch.random.fork_rng():  # so that the caller's random numbers stay as they were
        torch.manual_seed(spec.seed)
        trainer = _Trainer(training, items, spec)
        for epoch in range(1, epochs + 1):
            losses.append(trainer.epoch())
            # An even guess among the negatives has a loss of about log(_NEGATIVES).
            if not losses[-1] < 10 * math.log(_NEGATIVES):
                raise ConfigError("The LSTM's loss diverged. Lower model.learning_rate.")
            score = held_out.ndcg(weights := trainer.network.weights())
            progress.advanced("train", epoch, epochs, f"loss {losses[-1]:.4g}, NDCG {score:.4f}")
            if not best or score > best.ndcg:
                best = BestEpoch(weights, [*losses], score)
            elif epoch >= len(best.losses) + _PATIENCE:
                break
    assert best
    return best


def _split(sequences: Ragged) -> tuple[Ragged, _HeldOut]:
    long = np.flatnonzero(np.diff(sequences.indptr) > 1)
    if len(long) < 2:
        raise InputError("lstm needs users with two or more liked items. Use another model.")
    users = long[: min(math.ceil(_HELD_OUT_SHARE * len(long)), _MOST_HELD_OUT)]
    lasts, kept = sequences.indptr[users + 1] - 1, np.ones(len(sequences.items), bool)
    kept[lasts] = False
    rest = where(sequences, kept)
    training = select_rows(rest, np.flatnonzero(np.diff(rest.indptr) > 1))
    return training, _HeldOut(select_rows(rest, users), sequences.items[lasts])


class _Trainer:
    def __init__(self, sequences: Ragged, items: int, spec: Settings) -> None:
        self._sequences, self._items = sequences, items
        self._random, self._device = np.random.default_rng(spec.seed), device()
        self.network = Network(items, spec.width, spec.dropout).to(self._device)
        rate, network = spec.learning_rate or _LEARNING_RATE, self.network
        self._optimizers = (
            torch.optim.SparseAdam([*network.items.parameters()], rate),
            torch.optim.Adam([*network.lstm.parameters(), *network.norm.parameters()], rate),
        )
        shares = np.bincount(sequences.items, minlength=items) / len(sequences.items)
        self._log_odds = self._tensor(np.log((shares + 1 / items) / 2).astype(np.float32))

    def epoch(self) -> float:
        """Takes a step for each batch, and returns their mean loss."""
        losses = []
        for users in self._batches():
            arrays = *padded(select_rows(self._sequences, users)), self._negatives()
            loss = self.network.loss(*map(self._tensor, arrays), self._log_odds)
            self.network.zero_grad()
            loss.backward()
            for optimizer in self._optimizers:
                optimizer.step()
            losses.append(loss.item())
        return float(np.mean(losses))

    def _batches(self) -> Iterator[Longs]:
        """Sequences of about one length share a batch, so that little of it is padding."""
        lengths = np.diff(self._sequences.indptr)
        order = np.argsort(lengths * (1 + 0.2 * self._random.random(len(lengths))))
        size = min(_EVENTS_PER_BATCH, lengths.sum() / _FEWEST_BATCHES)
        starts = np.flatnonzero(np.diff(np.cumsum(lengths[order]) // size)) + 1
        batches = np.split(order, starts)
        return (batches[at] for at in self._random.permutation(len(batches)))

    def _negatives(self) -> Longs:
        """Half are drawn by popularity, and half evenly."""
        popular = self._random.choice(self._sequences.items, _NEGATIVES // 2)
        return np.append(popular, self._random.integers(self._items, size=_NEGATIVES // 2))

    def _tensor(self, values: NDArray) -> torch.Tensor:
        return torch.from_numpy(values).to(self._device)


def padded(sequences: Ragged) -> tuple[Longs, NDArray[np.bool_]]:
    """Returns a row for each sequence, and the mask of its own places. It repeats its last item."""
    lengths = np.diff(sequences.indptr)[:, None]
    steps = np.arange(lengths.max())
    entries = sequences.indptr[:-1, None] + np.minimum(steps, lengths - 1)
    return sequences.items[entries].astype(np.int64), steps < lengths
