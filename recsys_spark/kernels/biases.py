"""Stores biases as extra dimensions of the embeddings, so that a score is still one dot product.

          static       time-aware
    user  [x, b, 1]    [x, b, 1, a, z, centre, spread]
    item  [y, 1, v]    [y, 1, v, c]

x and y are the latent factors, and b is the user's bias. v is the global bias plus the item's own,
and is regularised toward the global bias.

On day t, a time-aware model gives a user the factors x + d z and the bias b + d a, and an item the
bias v + e c. d measures how late t is among the user's own rating days, whose mean and standard
deviation are `centre` and `spread`. e measures how late t is among all ratings. So z, a and c
are the coefficients of drift.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys_spark.kernels.arrays import Doubles, Floats, Longs

_SHORTEST_SPREAD = 30  # days; faster changes are left to the user's per-day bias
_ITEM_DRIFT = 0.5  # scales e; under the same ridge, a smaller scale allows less drift


class Timeline(NamedTuple):
    """The mean and standard deviation of rating days: scalars, or arrays with one for each row."""

    centre: Any
    spread: Any

    def lateness(self, days: NDArray[np.number]) -> NDArray[np.floating]:
        """Maps days into (-1, 1). It levels off, so that a trend is not extrapolated for ever."""
        return np.tanh((days - self.centre) / (self.spread + _SHORTEST_SPREAD))


@dataclass(frozen=True)
class Biases:
    """The layout and regularisation of the bias dimensions, for the side being solved."""

    rank: int
    ridge: float
    timeline: Timeline | None = None  # of all ratings; only a time-aware model has one
    solving_users: bool = True  # whether the users are being solved, rather than the items
    global_bias: float = 0.0

    @property
    def fixed(self) -> int:
        """The dimension that is always 1. The other side stores its bias there."""
        return self.rank + self.solving_users

    @property
    def own(self) -> Longs:
        """The dimensions of this side's bias and its drift, which `ridge` regularises."""
        return np.array(
            [self.rank + (not self.solving_users), *[self.rank + 2] * bool(self.timeline)]
        )

    @property
    def priors(self) -> Floats:
        """The value that each of the `own` dimensions is regularised toward."""
        return np.array(
            [0 if self.solving_users else self.global_bias, 0][: len(self.own)], np.float32
        )

    @property
    def factors(self) -> Longs:
        """The dimensions of the latent factors and their drift, which lambda regularises."""
        x = np.arange(self.rank)
        return np.concatenate([x, self.rank + 3 + x]) if self.timeline and self.solving_users else x

    @property
    def free(self) -> Longs:
        """The dimensions that are solved for."""
        return np.concatenate([self.factors, self.own])

    def penalty(self, vectors: Floats) -> float:
        """Returns the biases' regularisation term, summed over `vectors`."""
        return self.ridge * float(np.square(vectors[:, self.own] - self.priors).sum(dtype=float))

    def user_vectors(self, factors: Floats) -> Floats:
        """Extends latent factors to the full user layout, with zero biases."""
        vectors = np.zeros((len(factors), 2 * self.rank + 5 if self.timeline else self.rank + 2))
        vectors[:, : factors.shape[1]], vectors[:, self.rank + 1] = factors, 1
        return vectors.astype(np.float32)

    def mean_item_bias(self, item_gramian: Doubles) -> float:
        """Returns the mean of v, which is the global bias that minimises the loss.

        Every item has a constant 1, so Y'Y holds both the sum of v and the number of items.
        """
        return float(item_gramian[self.rank, self.rank + 1] / item_gramian[self.rank, self.rank])

    def users_on(self, users: Floats, days: NDArray[np.number]) -> Floats:
        """Returns each user's [x, b, 1, e] on their day. Its product with an item is the score."""
        assert self.timeline
        k, late = self.rank, Timeline(users[:, -2], users[:, -1]).lateness(days)
        on = users[:, : k + 3].copy()
        on[:, :k] += late[:, None] * users[:, k + 3 : -2]
        on[:, k] += late * users[:, k + 2]
        on[:, k + 2] = _ITEM_DRIFT * self.timeline.lateness(days)
        return on

    def items_on(self, items: Floats, days: NDArray[np.number]) -> Floats:
        """Returns each item's [y, 1, v] on its day."""
        assert self.timeline
        on = items[:, :-1].copy()
        on[:, -1] += _ITEM_DRIFT * self.timeline.lateness(days) * items[:, -1]
        return on

    def items_in_user_layout(
        self, items: Floats, days: NDArray[np.number], user: Timeline
    ) -> Floats:
        """Expands each rated item to the user layout, for the rating's day and its user's timeline.

        The product of the result with that user's full vector is the score.
        """
        late = user.lateness(days)[:, None]
        drifts = late, late * items[:, : self.rank]
        unused = np.zeros((len(items), 2))
        return np.hstack([self.items_on(items, days), *drifts, unused], dtype=np.float32)
