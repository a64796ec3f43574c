"""ALS's hyperparameters: the default rule, and when the live model's are kept."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from recsys_spark.dataset.dataset import Shape
from recsys_spark.kernels.biases import Biases, Timeline
from recsys_spark.kernels.objective import Objective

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


@dataclass(frozen=True)
class AlsOptions:
    """Each field has the same name in the config and in a model's summary."""

    feedback: str = "implicit"
    regularization_scaling: str = "count"
    biases: bool = False
    bias_regularization: float = BIAS_RIDGE
    nonnegative: bool = False

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "AlsOptions":
        return cls(**{key: settings[key] for key in asdict(cls()) if key in settings})

    @property
    def implicit(self) -> bool:
        return self.feedback == "implicit"

    def objective(self, settings: Hyperparameters, timeline: Timeline | None = None) -> Objective:
        biases = Biases(settings.rank, self.bias_regularization, timeline) if self.biases else None
        by_count = self.regularization_scaling == "count"
        return Objective(
            self.implicit,
            settings.regularization,
            settings.alpha,
            by_count,
            self.nonnegative,
            biases,
        )


def stored_objective(summary: dict[str, Any], timeline: Timeline | None = None) -> Objective:
    """Rebuilds a model's objective from its summary."""
    settings = Hyperparameters(*(summary[key] for key in Hyperparameters._fields))
    return AlsOptions.from_settings(summary).objective(settings, timeline)


_CLEAR_CHANGE = 2  # growing or shrinking by more than this factor is a clear change


class Kept(NamedTuple):
    """The live model's hyperparameters."""

    settings: Hyperparameters
    shape: Shape  # of the data that they were chosen for, or last tried on

    @classmethod
    def from_summary(
        cls, earlier: dict[str, Any], name: str, options: AlsOptions, given: Overrides, shape: Shape
    ) -> "Kept | None":
        """Reads them from the live model's summary, `earlier`.

        Returns None if they were chosen for other options, overrides or another scale of ratings.
        """
        same = {"name": name, **asdict(options), "chosen": given.unset(options.implicit)}
        same |= {key: value for key, value in given._asdict().items() if value is not None}
        if "chosen_for" not in earlier or any(earlier.get(key) != same[key] for key in same):
            return None
        then = shape._replace(**earlier["chosen_for"])
        if _differ(then.mean_strength, shape.mean_strength):
            return None
        return cls(Hyperparameters(*(earlier[key] for key in Hyperparameters._fields)), then)

    def suits(self, shape: Shape) -> bool:
        """Returns whether size and density are still similar, for data that is not auto-tuned."""
        then = self.shape
        densities = (each.ratings / (each.users * each.items) for each in (then, shape))
        return not (_differ(then.ratings, shape.ratings) or _differ(*densities))


def _differ(a: float, b: float) -> bool:
    return max(a, b) > _CLEAR_CHANGE * min(a, b)
