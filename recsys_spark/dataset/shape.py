"""The size of the ratings matrix."""

from typing import NamedTuple


class Shape(NamedTuple):
    """The counts from which block sizes and default hyperparameters are chosen."""

    users: int
    items: int
    ratings: int
    mean_strength: float  # the mean absolute rating
