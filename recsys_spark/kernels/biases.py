"""Biases as extra places in the vectors, so that a score is still one dot product.

    user  [x, b, 1]       with time  [x, b, 1, a, z, centre, spread]
    item  [y, 1, v]                  [y, 1, v, c]

v is the global bias plus the item's own, and its ridge pulls it to the global bias. On day t a
user has the taste x + d z and the bias b + d a, where d says how late t is in their own history,
and an item has the bias v + e c, where e says how late t is in everyone's.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recsys_spark.kernels.arrays import Floats, Longs

_SHORTEST_SPREAD = 30  # days; what changes sooner is the bias of a day
_ITEM_DRIFT = 0.5  # scales e; under the same ridge, a smaller scale allows less drift


class Timeline(NamedTuple):
    """The mean and the standard deviation of some ratings' days."""

    centre: Any
    spread: Any

    def lateness(self, days: Any) -> Any:
        """From -1 to 1, so that a trend does not run on for ever."""
        return np.tanh((days - self.centre) / (self.spread + _SHORTEST_SPREAD))


@dataclass(frozen=True)
class Biases:
    rank: int
    ridge: float
    timeline: Timeline | None = None  # of all ratings, if biases and tastes drift
    of_users: bool = True  # the side that is being solved
    global_bias: float = 0.0

    @property
    def fixed(self) -> int:
        """The place that is always 1. There the other side has its bias."""
        return self.rank + self.of_users

    @property
    def own(self) -> Longs:
        """The places that have the biases' ridge."""
        return np.array([self.rank + (not self.of_users), *[self.rank + 2] * bool(self.timeline)])

    @property
    def priors(self) -> Floats:
        """What that ridge pulls each of them to."""
        return np.array([0 if self.of_users else self.global_bias, 0][: len(self.own)], np.float32)

    @property
    def factors(self) -> Longs:
        """The places that have lambda's ridge."""
        x = np.arange(self.rank)
        return np.concatenate([x, self.rank + 3 + x]) if self.timeline and self.of_users else x

    @property
    def free(self) -> Longs:
        return np.concatenate([self.factors, self.own])

    def penalty(self, vectors: Floats) -> float:
        return self.ridge * float(np.square(vectors[:, self.own] - self.priors).sum(dtype=float))

    def user_vectors(self, factors: Floats) -> Floats:
        vectors = np.zeros((len(factors), 2 * self.rank + 5 if self.timeline else self.rank + 2))
        vectors[:, : factors.shape[1]], vectors[:, self.rank + 1] = factors, 1
        return vectors.astype(np.float32)

    def mean_item_bias(self, item_gramian: Any) -> float:
        """The global bias that minimises the loss. Y'Y has the sum of 1 v, and of 1 1."""
        return float(item_gramian[self.rank, self.rank + 1] / item_gramian[self.rank, self.rank])

    def users_on(self, users: Floats, days: Any) -> Floats:
        """[x, b, 1, e] of each user on that day. Its product with an item's vector is the score."""
        assert self.timeline
        k, late = self.rank, Timeline(users[:, -2], users[:, -1]).lateness(days)
        on = users[:, : k + 3].copy()
        on[:, :k] += late[:, None] * users[:, k + 3 : -2]
        on[:, k] += late * users[:, k + 2]
        on[:, k + 2] = _ITEM_DRIFT * self.timeline.lateness(days)
        return on

    def items_on(self, items: Floats, days: Any) -> Floats:
        """[y, 1, v] of each item on that day."""
        assert self.timeline
        on = items[:, :-1].copy()
        on[:, -1] += _ITEM_DRIFT * self.timeline.lateness(days) * items[:, -1]
        return on

    def items_as_met(self, items: Floats, days: Any, user: Timeline) -> Floats:
        """Each item as its rater met it: the product with that user's vector is the score."""
        late = user.lateness(days)[:, None]
        drifts = late, late * items[:, : self.rank]
        unused = np.zeros((len(items), 2))
        return np.hstack([self.items_on(items, days), *drifts, unused], dtype=np.float32)
