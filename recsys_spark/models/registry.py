"""Each model's name in the config, and how to train and load it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from recsys_spark.config import schema
from recsys_spark.encoding.stage import Encoded
from recsys_spark.models import mllib
from recsys_spark.models.als import trainer
from recsys_spark.models.base import Model, Workspace
from recsys_spark.models.factors import FactorModel
from recsys_spark.runs.storage import Location


class Kind(NamedTuple):
    # A context, because a fresh model lives in Spark's memory until it is saved.
    train: Callable[[Encoded, schema.Model, Workspace], AbstractContextManager[Model]]
    load: Callable[[Location, dict[str, Any]], Model]


MODELS = {
    "als": Kind(trainer.train, FactorModel.load),
    "mllib_als": Kind(mllib.train, FactorModel.load),
}
