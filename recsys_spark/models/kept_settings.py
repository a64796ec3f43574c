"""Reuses the live model's automatically chosen hyperparameters until the data clearly change."""

from dataclasses import asdict
from typing import Any, NamedTuple

from recsys_spark.models.als_options import AlsOptions
from recsys_spark.models.defaults import Hyperparameters, Overrides, Shape

_CLEAR_CHANGE = 2  # growing or shrinking by more than this factor is a clear change


class Kept(NamedTuple):
    """The live model's hyperparameters."""

    settings: Hyperparameters
    shape: Shape  # of the data that they were chosen for, or last tried on

    @classmethod
    def of(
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
