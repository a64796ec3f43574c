"""The options of the ALS objective other than rank, alpha and lambda, which can be auto-tuned."""

from dataclasses import asdict, dataclass
from typing import Any

from recsys_spark.kernels.biases import Biases, Timeline
from recsys_spark.kernels.objective import Objective
from recsys_spark.models.defaults import BIAS_RIDGE, Hyperparameters


@dataclass(frozen=True)
class AlsOptions:
    """Each field has the same name in the config and in a model's summary."""

    feedback: str = "implicit"
    regularization_scaling: str = "count"
    biases: bool = False
    bias_regularization: float = BIAS_RIDGE
    nonnegative: bool = False

    @classmethod
    def of(cls, settings: dict[str, Any]) -> "AlsOptions":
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


def objective_of(summary: dict[str, Any], timeline: Timeline | None = None) -> Objective:
    """Rebuilds a model's objective from its summary."""
    settings = Hyperparameters(*(summary[key] for key in Hyperparameters._fields))
    return AlsOptions.of(summary).objective(settings, timeline)
