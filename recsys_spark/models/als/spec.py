"""`als`, the package's own blocked ALS."""

from collections.abc import Iterator
from contextlib import contextmanager

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Engine
from recsys_spark.engine.storage.location import Location
from recsys_spark.models.als import sgd, trainer
from recsys_spark.models.als.settings import AlsSettings
from recsys_spark.models.als.time_aware import TimeAwareModel
from recsys_spark.models.base import FitModel, Model, Summary, Workspace
from recsys_spark.models.factors import FactorModel


class Als(AlsSettings):
    """This package's ALS."""

    @contextmanager
    def prepare(self, data: Dataset, workspace: Workspace) -> Iterator[FitModel]:
        with (sgd if self.solver == "sgd" else trainer).prepare(data, self, workspace) as fit:
            yield fit

    @classmethod
    def load(cls, engine: Engine, folder: Location, summary: Summary) -> Model:
        kind = TimeAwareModel if "timeline" in summary else FactorModel
        return kind.load(engine, folder, summary)
