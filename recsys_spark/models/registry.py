"""The list of models. The config's `model` section, `evaluate` and `tune` all follow from it."""

from __future__ import annotations

from recsys_spark.models.als.spec import Als
from recsys_spark.models.als_variants import AlsNeighbours, AlsTrending
from recsys_spark.models.base import Summary
from recsys_spark.models.content import Content
from recsys_spark.models.covisitation import Covisitation
from recsys_spark.models.external import External
from recsys_spark.models.lstm.spec import Lstm
from recsys_spark.models.mllib import MllibAls
from recsys_spark.models.neighbours.spec import ItemCf, UserCf
from recsys_spark.models.popular import Popular
from recsys_spark.models.repeat import Repeat
from recsys_spark.models.spec import ModelSpec
from recsys_spark.models.trending import Trending

MODELS: dict[str, type[ModelSpec]] = {
    spec.name: spec
    for spec in (
        Als,
        MllibAls,
        ItemCf,
        UserCf,
        Popular,
        Trending,
        Repeat,
        Covisitation,
        AlsNeighbours,
        AlsTrending,
        Content,
        Lstm,
    )
}


def spec_class(summary: Summary) -> type[ModelSpec]:
    """Returns the spec class of a trained model, which has its capabilities and loads it."""
    return External if summary["name"] == External.name else MODELS[summary["name"]]
