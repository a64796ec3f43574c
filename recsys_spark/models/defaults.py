"""Rank, alpha and lambda for a user who set none. docs/algorithm.md gives the reasons."""

from typing import NamedTuple

LARGEST_RANK = 64


class Shape(NamedTuple):
    """What the choice goes by."""

    users: int
    items: int
    ratings: int
    mean_strength: float  # the mean absolute rating


class Settings(NamedTuple):
    rank: int
    alpha: float
    regularization: float


def choose_settings(
    shape: Shape,
    implicit: bool,
    rank: int | None = None,
    alpha: float | None = None,
    regularization: float | None = None,
) -> Settings:
    """Fill in whichever of the three is None."""
    # The sparser the table, the more each rating must weigh against the empty cells.
    confidence = min(max(0.03 * shape.users * shape.items / shape.ratings, 1.0), 100.0)
    if alpha is None:
        alpha = _rounded(confidence / (shape.mean_strength or 1.0))
    if regularization is None:
        regularization = _rounded(min(0.1 * confidence, 1.5)) if implicit else 0.15
    return Settings(rank or LARGEST_RANK, alpha, regularization)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
