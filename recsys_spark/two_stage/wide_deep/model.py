"""A trained Wide & Deep ranker, which scores without PyTorch, and the inputs of both its parts."""

from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from recsys_spark.kernels.arrays import Doubles, Floats, Longs
from recsys_spark.two_stage.features import IDS, rank_feature, source_label

WIDE_SIZE, EMBEDDED_IDS = 2**16, 2**13

_QUANTILES = np.concatenate([np.linspace(0, 0.9, 19), 1 - np.geomspace(0.07, 0.001, 12), [1]])
_BINS = 6  # of a continuous feature, in a cross
_ITEM, _CATEGORY, _LAST_ITEM, _LAST_CATEGORY = IDS
_CROSSED_IDS = (_LAST_ITEM, _ITEM), (_LAST_CATEGORY, _CATEGORY)
_MULTIPLIER = 0x9E3779B1

Knots = dict[str, list[float]]  # each continuous feature's distinct quantiles


class Inputs(NamedTuple):
    """Each has a row for each candidate."""

    dense: Floats  # from -1 to 1
    ids: Longs  # rows of the embeddings
    crosses: Longs  # places of the wide weights. The crosses of ids come first.

    def at(self, rows: Longs) -> "Inputs":
        return Inputs(self.dense[rows], self.ids[rows], self.crosses[rows])


ID_CROSSES = len(_CROSSED_IDS)


def fit_knots(features: dict[str, Floats]) -> Knots:
    """Leaves out the ids, and any feature that never changes."""
    found = {
        name: np.unique(np.quantile(values, _QUANTILES, method="nearest")).tolist()
        for name, values in features.items()
        if name not in IDS
    }
    return {name: knots for name, knots in found.items() if len(knots) > 1}


def build_inputs(knots: Knots, column: Callable[[str], Floats]) -> Inputs:
    ids = {name: column(name).astype(np.int64) for name in IDS}
    dense = np.empty((len(knots), len(ids[_ITEM])), np.float32)
    for row, (name, own) in zip(dense, knots.items(), strict=True):
        row[:] = np.interp(column(name), own, np.linspace(-1, 1, len(own)))
    bins = dict(zip(knots, np.ceil((dense + 1) * ((_BINS - 1) / 2)).astype(np.int8), strict=True))
    of_ids = [(ids[a] * _MULTIPLIER >> 12) + ids[b] for a, b in _CROSSED_IDS]
    of_bins = [
        np.int32(at * _BINS**2) + bins[a] * _BINS + bins[b]
        for at, (a, b) in enumerate(_crossed(list(knots)))
    ]
    half = WIDE_SIZE // 2
    crosses = np.array(
        [*(half + each % half for each in of_ids), *(each % half for each in of_bins)]
    )
    # An item has one embedding as a candidate, and another as the user's last item.
    embedded = np.array([(each + at * 1009) % EMBEDDED_IDS for at, each in enumerate(ids.values())])
    return Inputs(dense.T, embedded.T, crosses.T)


def _crossed(names: list[str]) -> list[tuple[str, str]]:
    """Each source's rank is crossed with every other's, and with the user's number of ratings."""
    ranks = [name for name in names if name == rank_feature(str(source_label(name)))]
    return list(combinations([*ranks, *{"user's ratings"} & set(names)], 2))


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
