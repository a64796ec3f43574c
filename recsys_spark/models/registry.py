"""The list of models. The config's `model` section, `evaluate` and `tune` all follow from it."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from recsys_spark.models.external import External
from recsys_spark.models.spec import ModelSpec

if TYPE_CHECKING:
    from recsys_spark.models.base import Summary

_SPECS = [  # each as module:class, within this package
    "als.spec:Als",
    "mllib.spec:MllibAls",
    "neighbours.spec:ItemCf",
    "neighbours.spec:UserCf",
    "popular:Popular",
    "trending:Trending",
    "repeat:Repeat",
    "covisitation.spec:Covisitation",
    "als_variants.spec:AlsNeighbours",
    "als_variants.spec:AlsTrending",
    "lstm.spec:Lstm",
]

MODELS: dict[str, type[ModelSpec]] = {
    spec.name: spec for spec in (resolve_name(f"{__package__}.{each}") for each in _SPECS)
}


def kind_of(summary: Summary) -> type[ModelSpec]:
    """Returns the spec class of a trained model, which has its capabilities and loads it."""
    return External if summary["name"] == External.name else MODELS[summary["name"]]
