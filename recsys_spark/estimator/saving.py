"""Saves and loads in MLlib's layout: metadata/, and for a model userFactors/ and itemFactors/."""

from collections.abc import Callable
from typing import Any

from pyspark.ml.param import Params
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReader, MLWriter
from pyspark.sql import DataFrame

from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.engine.storage.location import Location, as_pattern
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.estimator.factors import Factors
from recsys_spark.estimator.training import FittedAls
from recsys_spark.models.factors import OF_A_RUN
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.store import MANIFEST

_SIDES = {"userFactors": "users", "itemFactors": "items"}  # and a run's table of each one's ids


class Writer(DefaultParamsWriter):
    def save(self, path: str) -> None:
        """On Connect, MLlib's cannot overwrite, and would take a relative path as the server's."""
        if not (path and is_remote(self.sparkSession)):
            return super().save(path)
        folder = Location(self.sparkSession, path)
        if self.shouldOverwrite:
            folder.delete()
        self.saveImpl(str(folder))


class ModelWriter(Writer):
    def __init__(self, model: Params, fitted: FittedAls) -> None:
        super().__init__(model)
        self._fitted = fitted

    def save(self, path: str) -> None:
        """An overwrite deletes the folder first, which a loaded model may still have to read."""
        folder = Location(self.sparkSession, path)
        files = (
            folder.at_uri(file)
            for side in (self._fitted.users, self._fitted.items)
            for file in side.frame.inputFiles()
        )
        if any(str(file).startswith(f"{folder}/") for file in files):
            raise ConfigError(
                f"This model reads its factors from {folder.shown}. Save it elsewhere."
            )
        super().save(path)

    def saveImpl(self, path: str) -> None:
        users, items, summary, params = self._fitted
        for name, side in zip(_SIDES, (users, items), strict=True):
            side.frame.write.parquet(f"{path}/{name}")
        more = {"rank": users.width, "summary": summary, "trainingParams": params}
        # The metadata is last, since it shows that the model is whole.
        self.saveMetadata(self.instance, path, _context(self), more)


class Reader(MLReader[Any]):
    """Also opens what MLlib's class of the same name has saved."""

    def __init__(self, name: str, make: Callable[[Location, dict[str, Any]], Any]) -> None:
        super().__init__()
        self._name, self._make = name, make

    def load(self, path: str) -> Any:
        folder = Location(self.sparkSession, str(path))
        if not (folder / "metadata").exists():
            raise InputError(f"{folder.shown} holds no saved {self._name}. Check the path.")
        metadata = DefaultParamsReader.loadMetadata(as_pattern(str(folder)), _context(self))
        if metadata["class"].rpartition(".")[2] != self._name:
            raise InputError(
                f"{folder.shown} holds a {metadata['class']}. Load it with that class."
            )
        found = self._make(folder, metadata)
        found._resetUid(metadata["uid"])
        for key in ("paramMap", "defaultParamMap"):
            metadata[key] = {k: v for k, v in metadata.get(key, {}).items() if found.hasParam(k)}
        DefaultParamsReader.getAndSetParams(found, metadata)
        return found


def _context(owner: MLWriter | MLReader[Any]) -> Any:
    """Spark 3 reads and writes metadata with a SparkContext, and Spark 4 also with a session."""
    return owner.sparkSession if is_remote(owner.sparkSession) else owner.sc


def read_fitted(folder: Location, metadata: dict[str, Any]) -> FittedAls:
    """A run's `model/` is numbered by indices, so it gets the real ids from the run's folder."""
    sides, summary = [_read(folder / name) for name in _SIDES], metadata.get("summary", {})
    if metadata["uid"] == OF_A_RUN:
        run = _owning_run(folder)
        sides = [
            _read(run / ids).join(side.withColumnRenamed("id", "index"), "index").drop("index")
            for side, ids in zip(sides, _SIDES.values(), strict=True)
        ]
        if folder.name == "model" and str(folder.parent) == str(run):
            summary = Manifest.parse((run / MANIFEST).read_text(), run.shown).model
    users, items = (Factors.from_frame(side, metadata["rank"]) for side in sides)
    return FittedAls(users, items, summary, metadata.get("trainingParams", {}))


def _owning_run(model: Location) -> Location:
    folder = model
    for _ in range(3):  # as deep as strategies/<label>/model
        if ((folder := folder.parent) / MANIFEST).exists():
            return folder
    raise InputError(
        f"{model.shown} is a run's model, and has indices in place of ids. Load it from inside "
        "its run's folder, which has the ids."
    )


def _read(folder: Location) -> DataFrame:
    return folder.spark.read.parquet(as_pattern(str(folder)))
