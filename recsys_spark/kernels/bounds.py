"""Limits the influence of one rating or one user on training. The manual says why.

A rating's size is its distance from the neutral rating. Extreme sizes are capped, and the ratings
of extremely active users are sampled. Each bound comes from a reference user, who ranks a little
below the most extreme one, so that no single user can move it.
"""

import json
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys_spark.kernels.arrays import Doubles, Floats

FILE = "item_stats/_bounds.json"  # in a run's folder; Parquet readers skip such a name

STRAY_FACTOR = 2  # a size over this multiple of the reference user's largest is an outlier
_USER_FACTOR = 3  # a user with over this multiple of the reference user's ratings is sampled
_ALWAYS_ALLOWED = 50  # this many ratings of the usual size never cause sampling
_FEWEST_SAMPLED = 10
FEW_REPEATS = 2.0  # three events after the log transform; allowed even if nobody else repeats


class Histogram(NamedTuple):
    """The distribution of a per-user statistic, in narrow bins from the highest value down."""

    values: Doubles  # the highest value in each bin
    users: Doubles  # the number of users in each bin

    def at_rank(self, place: int) -> float:
        """Returns the value at rank `place`, where 1 is the top, or 0 if there are fewer users."""
        return float(np.append(self.values, 0.0)[np.searchsorted(np.cumsum(self.users), place)])


class Bounds(NamedTuple):
    largest: float  # the cap on every rating's size
    usual: float  # sizes up to this are not capped, even if no other user gave the item as much
    most_ratings: float  # a user with more ratings is sampled
    most_strength: float  # likewise for the sum of a user's sizes, excluding their largest

    @classmethod
    def from_histograms(
        cls, ratings: Histogram, strength: Histogram, largest: Histogram, stars: bool
    ) -> "Bounds":
        """Derives the bounds from histograms, which leave out users whose statistic is 0."""
        place, with_size = reference_rank(int(ratings.users.sum())), int(largest.users.sum())
        reference = largest.at_rank(reference_rank(with_size))
        top = float(largest.values[largest.values <= STRAY_FACTOR * reference].max(initial=0))
        # With time decay, the median user's ratings may be close to zero, hence the floor.
        usual = top if stars else max(largest.at_rank((with_size + 1) // 2), reference / 4)
        most_strength = max(_USER_FACTOR * strength.at_rank(place), _ALWAYS_ALLOWED * usual)
        if not stars:
            usual = max(usual, min(FEW_REPEATS, STRAY_FACTOR * reference))
        return cls(
            max(top, usual),
            usual,
            max(_USER_FACTOR * ratings.at_rank(place), _ALWAYS_ALLOWED),
            most_strength,
        )

    @classmethod
    def parse(cls, text: str) -> "Bounds":
        return cls(**json.loads(text))

    def text(self) -> str:
        return json.dumps(self._asdict()) + "\n"

    def share_kept(self, ratings: float, strength: float) -> float:
        """Returns the fraction of a user's ratings to keep, which falls as their excess grows."""
        excess = max(1, ratings / self.most_ratings, strength / (self.most_strength or np.inf))
        return min(1.0, max(excess**-2, _FEWEST_SAMPLED / max(ratings, 1)))


UNBOUNDED = Bounds(np.inf, np.inf, np.inf, np.inf)


def reference_rank(users: int) -> int:
    """Returns the reference user's rank: 1% of `users`, within 3 to 100, at most the median's."""
    return max(1, min(max(users // 100, 3), 100, (users + 1) // 2))


def rating_sizes(ratings: Floats, neutral: float) -> Doubles:
    """Returns each rating's size, capped so that a sum less its largest term stays precise."""
    return np.minimum(np.abs(ratings.astype(np.float64) - neutral), 1e15)


def capped(ratings: Floats, limits: Doubles | float, neutral: float) -> Floats:
    """Clips ratings to within `limits` of `neutral`. NaN stays NaN."""
    return np.clip(ratings.astype(np.float64), neutral - limits, neutral + limits).astype("f4")


def share_of_repeats(repeats: NDArray[np.number], limits: NDArray[np.floating]) -> Doubles:
    """Returns the weight of each user's repeated purchases of one item.

    Up to twice the item's limit they count in full. With e times as many, the weight is 1 / e².
    """
    return np.minimum(1, STRAY_FACTOR * limits.astype(np.float64) / repeats) ** 2


def unit_hashes(item_ids: NDArray[np.object_]) -> Doubles:
    """Hashes ids uniformly into [0, 1), identically in every run. A sample keeps the lowest."""
    # Slow to import, and few tasks meet a sampled user.
    from pandas.util import hash_array

    return (hash_array(item_ids, categorize=False) >> np.uint64(32)) / 2**32
