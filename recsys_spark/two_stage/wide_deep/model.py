"""A trained Wide & Deep ranker, which scores without PyTorch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from recsys_spark.kernels.arrays import Doubles, Floats
from recsys_spark.two_stage.wide_deep.inputs import Knots, build_inputs

_ROWS_AT_A_TIME = 8192  # so that the layers' values stay in cache


class WideDeep(NamedTuple):
    """A score is the log-odds that the user will like the item."""

    features: list[str]
    usual: Floats  # the value of each feature that `contributions` start from
    knots: Knots
    wide: Floats
    embeddings: Floats
    layers: list[Floats]  # each with its biases as a last row. All but the last end in a ReLU.

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "WideDeep":
        arrays = {key: np.array(fields[key], "f4") for key in ("usual", "wide", "embeddings")}
        layers = [np.array(each, "f4") for each in fields["layers"]]
        return cls(fields["features"], knots=fields["knots"], layers=layers, **arrays)

    def scores(self, column: Callable[[str], Floats], rows: int) -> Floats:
        columns, scores = {name: column(name) for name in self.features}, np.empty(rows, np.float32)
        for start in range(0, rows, _ROWS_AT_A_TIME):
            part = slice(start, start + _ROWS_AT_A_TIME)
            scores[part] = self._scores({name: each[part] for name, each in columns.items()})
        return scores

    def contributions(self, row: Floats) -> tuple[float, Doubles]:
        """Gives the features their values one by one. Each gets the change that it makes."""
        steps = np.where(np.tri(len(row) + 1, len(row), -1, bool), row, self.usual)
        scores = self._scores(dict(zip(self.features, steps.T, strict=True))).astype(float)
        return scores[0], np.diff(scores)

    def _scores(self, columns: dict[str, Floats]) -> Floats:
        dense, ids, crosses = build_inputs(self.knots, columns.__getitem__)
        values = np.hstack([dense, self.embeddings[ids].reshape(len(ids), -1)])
        for layer in self.layers[:-1]:
            values = np.maximum(values @ layer[:-1] + layer[-1], 0)
        deep = values @ self.layers[-1][:-1, 0] + self.layers[-1][-1, 0]
        return deep + self.wide[crosses].sum(axis=1)
