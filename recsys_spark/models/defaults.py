"""The default rule for rank, alpha and lambda. docs/algorithm.md gives the reasons."""

from typing import NamedTuple

from recsys_spark.dataset.shape import Shape

LARGEST_RANK = 64
BIAS_RIDGE = 5.0

# `auto_tuning` runs when the number of ratings is in this range. The upper bound falls as a
# configured rank rises above 64.
_AUTO_TUNED_RATINGS = 500, 1_000_000


class Hyperparameters(NamedTuple):
    rank: int
    alpha: float
    regularization: float


class Overrides(NamedTuple):
    """The hyperparameters that the user set. None means that one is chosen from the data."""

    rank: int | None = None
    alpha: float | None = None
    regularization: float | None = None

    def unset(self, implicit: bool) -> list[str]:
        """Returns the names of those left to choose. Explicit feedback has no alpha."""
        names = (name for name, value in self._asdict().items() if value is None)
        return [name for name in names if implicit or name != "alpha"]


def by_rule(shape: Shape, implicit: bool, given: Overrides) -> Hyperparameters:
    """Fills in the hyperparameters that `given` lacks, from the data's density and scale."""
    rank, alpha, regularization = given
    # The sparser the table, the more each rating must weigh against the empty cells.
    confidence = min(max(0.03 * shape.users * shape.items / shape.ratings, 1.0), 100.0)
    if alpha is None:
        alpha = rounded(confidence / (shape.mean_strength or 1.0))
    if regularization is None:
        regularization = rounded(min(0.1 * confidence, 1.5)) if implicit else 0.15
    return Hyperparameters(rank or LARGEST_RANK, alpha, regularization)


def worth_auto_tuning(shape: Shape, implicit: bool, given: Overrides) -> bool:
    fewest, most = _AUTO_TUNED_RATINGS
    most = most * LARGEST_RANK // max(given.rank or 0, LARGEST_RANK)
    return bool(given.unset(implicit)) and fewest <= shape.ratings <= most


def rounded(value: float) -> float:
    """Rounds to three significant digits."""
    return float(f"{value:.3g}")
