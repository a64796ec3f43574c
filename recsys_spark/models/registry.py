"""Each model's name in the config, and how to train and load it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from recsys_spark.config import schema
from recsys_spark.encoding.stage import Encoded
from recsys_spark.io.storage import Location
from recsys_spark.models import mllib, popular, time_aware
from recsys_spark.models.als import trainer as als
from recsys_spark.models.base import FitModel, Model, Workspace
from recsys_spark.models.factors import FactorModel
from recsys_spark.models.neighbours import trainer as neighbours
from recsys_spark.models.sparse import SparseModel


class Kind(NamedTuple):
    # Builds what any number of fits share. Those may differ from its config in the keys that
    # `tune` searches, with a rank and neighbours no larger.
    prepare: Callable[[Encoded, schema.ModelConfig, Workspace], AbstractContextManager[FitModel]]
    load: Callable[[Location, dict[str, Any]], Model]


MODELS = {
    "als": Kind(als.prepare, time_aware.load),
    "mllib_als": Kind(mllib.prepare, FactorModel.load),
    "item_cf": Kind(neighbours.prepare, SparseModel.load),
    "user_cf": Kind(neighbours.prepare, SparseModel.load),
    "popular": Kind(popular.prepare, SparseModel.load),
}


@contextmanager
def train(data: Encoded, config: schema.ModelConfig, workspace: Workspace) -> Iterator[Model]:
    with MODELS[config.name].prepare(data, config, workspace) as fit, fit(config) as model:
        yield model
