"""Maps each model name in the config to the functions that train and load it."""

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
    """How to train and load one kind of model."""

    # Builds the state that several fits can share. A fit's config may differ from this one in the
    # keys that `tune` searches, provided that its rank and neighbours are no larger.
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
    """Trains the configured model, which is valid until the context ends."""
    with MODELS[config.name].prepare(data, config, workspace) as fit, fit(config) as model:
        yield model
