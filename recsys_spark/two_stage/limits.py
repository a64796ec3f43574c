"""Keeps the cost of the ranker's sources and cut-offs from growing with a large log.

A model that is served alone is exact. A source only proposes, and a cut-off only gives examples, so
both may leave something out. docs/reference/ranker.md has the limits.
"""

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.models.als.factor_spec import FactorSpec
from recsys_spark.models.spec import ModelSpec

SMALL_LOG = 2_000_000  # ratings
_USERS_OF_A_CUT_OFF, _ITERATIONS_OF_A_CUT_OFF = 1_000_000, 5


def main_at_cut_offs(main: ModelSpec, data: Dataset) -> ModelSpec:
    """Returns the main model to train at cut-offs, given tonight's dataset."""
    if not (isinstance(main, FactorSpec) and data.shape().ratings > SMALL_LOG):
        return main
    return main.model_copy(update={"iterations": min(main.iterations, _ITERATIONS_OF_A_CUT_OFF)})


def share_at_cut_offs(data: Dataset) -> float:
    """Returns the share of tonight's users that a cut-off has."""
    is_large = data.users.size > 2 * _USERS_OF_A_CUT_OFF
    return _USERS_OF_A_CUT_OFF / data.users.size if is_large else 1.0
