"""How much one value, or one user, may weigh in training. docs/algorithm.md gives the reasons.

A rating's size is its distance from the neutral rating. Each bound is measured on a reference
user, some places below the most extreme one, so that no single user can move it.
"""

import json
from typing import Any, NamedTuple

import numpy as np

from recsys_spark.kernels.arrays import Doubles, Floats

FILE = "item_stats/_bounds.json"  # in a run's folder; Parquet readers skip such a name

STRAY_FACTOR = 2  # a size beyond so many times the reference user's largest is a stray
_USER_FACTOR = 3  # a user with over so many times the reference user's ratings is sampled
_ALWAYS_ALLOWED = 50  # ratings of the usual size
_FEWEST_SAMPLED = 10
_FEW_REPEATS = 2.0  # three events, after the log: ordinary even where nobody has repeated one yet


class Histogram(NamedTuple):
    """One measure of all users, in narrow bins from the highest down."""

    values: Doubles  # the highest in each bin
    users: Any

    def at_place(self, place: int) -> float:
        """The value of the user at that place from the top, or 0 if there are fewer users."""
        return float(np.append(self.values, 0.0)[np.searchsorted(np.cumsum(self.users), place)])


class Bounds(NamedTuple):
    largest: float  # no size counts for more
    usual: float  # a size that counts in full even if no other user gave the item as much
    most_ratings: float  # of a user who is not sampled
    most_strength: float  # likewise, for the sum of their sizes without the largest

    @classmethod
    def of(
        cls, ratings: Histogram, strength: Histogram, largest: Histogram, stars: bool
    ) -> "Bounds":
        """The histograms leave out users whose measure is 0."""
        place, with_size = reference_place(int(ratings.users.sum())), int(largest.users.sum())
        reference = largest.at_place(reference_place(with_size))
        top = float(largest.values[largest.values <= STRAY_FACTOR * reference].max(initial=0))
        # Where ratings fade, the median user's may be long gone.
        usual = top if stars else max(largest.at_place((with_size + 1) // 2), reference / 4)
        most_strength = max(_USER_FACTOR * strength.at_place(place), _ALWAYS_ALLOWED * usual)
        if not stars:
            usual = max(usual, min(_FEW_REPEATS, STRAY_FACTOR * reference))
        return cls(
            max(top, usual),
            usual,
            max(_USER_FACTOR * ratings.at_place(place), _ALWAYS_ALLOWED),
            most_strength,
        )

    @classmethod
    def parse(cls, text: str) -> "Bounds":
        return cls(**json.loads(text))

    def text(self) -> str:
        return json.dumps(self._asdict()) + "\n"

    def share_kept(self, ratings: float, strength: float) -> float:
        """Of a user's ratings. The further a user is beyond the bounds, the fewer they keep."""
        excess = max(1, ratings / self.most_ratings, strength / (self.most_strength or np.inf))
        return min(1.0, max(excess**-2, _FEWEST_SAMPLED / max(ratings, 1)))

    def of_history(
        self, items: list[str], ratings: Floats, limits: Doubles, neutral: float
    ) -> tuple[Any, Floats]:
        """Which of one user's ratings training would take, and each as it would count."""
        sizes = sizes_of(ratings, neutral)
        share = self.share_kept(len(sizes), sizes.sum() - sizes.max(initial=0))
        kept = (
            unit_hashes(np.array(items, object)) < share if share < 1 else np.ones(len(items), bool)
        )
        return kept, capped(ratings, limits, neutral)


UNBOUNDED = Bounds(np.inf, np.inf, np.inf, np.inf)


def reference_place(users: int) -> int:
    """A hundredth of the way down, from the 3rd to the 100th place, and never past the middle."""
    return max(1, min(max(users // 100, 3), 100, (users + 1) // 2))


def sizes_of(ratings: Floats, neutral: float) -> Doubles:
    """Held low enough that a sum of them, less the largest, keeps its digits."""
    return np.minimum(np.abs(ratings.astype(np.float64) - neutral), 1e15)


def capped(ratings: Floats, limits: Doubles | float, neutral: float) -> Floats:
    """NaN stays NaN."""
    return np.clip(ratings.astype(np.float64), neutral - limits, neutral + limits).astype("f4")


def unit_hashes(item_ids: Any) -> Doubles:
    """Evenly spread from 0 up to 1, and the same on every night. A sample takes the lowest."""
    # Slow to import, and few tasks meet a sampled user.
    from pandas.util import hash_array

    return (hash_array(item_ids, categorize=False) >> np.uint64(32)) / 2**32
