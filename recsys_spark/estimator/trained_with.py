"""A model's getters for the parameters that it was trained with.

They are not `Param`s of the model, since MLlib's has none such, and setting one would do nothing.
"""

from collections.abc import Callable
from typing import Any

from recsys_spark.errors import InputError
from recsys_spark.estimator.training import FittedAls

_IN_SUMMARY = {
    "rank": "rank",
    "regParam": "regularization",
    "alpha": "alpha",
    "nonnegative": "nonnegative",
    "biases": "biases",
}


def training_getter(name: str) -> Callable[[Any], Any]:
    def get_value(self: Any) -> Any:
        known = _known(self._fitted)
        if name not in known:
            raise InputError(
                f"This model was saved without its {name}. Read it from the ALS or the config "
                "that trained the model."
            )
        return known[name]

    get_value.__doc__ = f"Gets the `{name}` that the model was trained with."
    return get_value


def _known(fitted: FittedAls) -> dict[str, Any]:
    """A run's model has only a summary, and one that MLlib saved has only its rank."""
    summary = fitted.summary
    known: dict[str, Any] = {"rank": fitted.users.width}
    if "feedback" in summary:
        known["implicitPrefs"] = summary["feedback"] == "implicit"
    if "losses" in summary:
        known["maxIter"] = len(summary["losses"])
    # The summary has the values that `chooseSettings` chose.
    used = {name: summary[key] for name, key in _IN_SUMMARY.items() if summary.get(key) is not None}
    return known | dict(fitted.params) | used
