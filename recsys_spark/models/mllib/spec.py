"""The settings of `mllib_als`."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from recsys_spark.models.factor_spec import FactorSpec

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.models.base import FitModel, Workspace


class MllibAls(FactorSpec):
    """The ALS of `pyspark.ml`."""

    name = "mllib_als"
    trains_in_jvm = True
    lacks = {
        **dict.fromkeys(["solver", "exchange", "bias_regularization", "warm_iterations"]),
        **dict.fromkeys(["biases", "time"], "has no biases and no time; use als for those"),
        **dict.fromkeys(
            ["regularization_scaling", "tolerance"],
            "has no plain lambda and no tolerance; use als for those",
        ),
        "warm_start": "cannot start warm; use als for that",
    }

    def prepare(self, data: Encoded, workspace: Workspace) -> AbstractContextManager[FitModel]:
        from recsys_spark.models.mllib.trainer import fit

        return nullcontext(partial(fit, data, workspace))  # MLlib builds its blocks for each fit
