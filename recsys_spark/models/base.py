"""What every model provides, so that all of them save, load and recommend by one path."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from recsys_spark.progress import Progress

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

    from recsys_spark.config import schema
    from recsys_spark.io.storage import Location
    from recsys_spark.kernels.arrays import Floats, Longs
    from recsys_spark.kernels.lists import Lists, Seen
    from recsys_spark.spark.resources import Budget


class Scorer(Protocol):
    """Works on executors. `features` is an Arrow array with a cell, or null, for each user."""

    def top_k(self, features: Any, seen: Seen, k: int) -> Lists:
        """Their lists. One is short or empty where the model has no more to say."""

    def predict(self, features: Any, wanted: Seen) -> Floats:
        """The score of each wanted item, or NaN where this scorer has none."""


class Model(Protocol):
    @property
    def summary(self) -> dict[str, Any]:
        """The settings used and what training found. It goes into the manifest."""

    @property
    def user_embeddings(self) -> DataFrame:
        """index, features"""

    @property
    def item_embeddings(self) -> DataFrame:
        """index, features"""

    def item_bytes(self, items: int) -> Longs:
        """The memory that each item's features take, by index."""

    def pool_users(self, members: Column) -> Column:
        """A group's features, from an array of its users'."""

    @property
    def make_scorer(self) -> Callable[[Any], Scorer]:
        """Runs on executors, on an Arrow batch of the eligible items' index and features."""

    def save(self, folder: Location) -> None: ...


# A context, because a fresh model lives in Spark's memory until it is saved.
FitModel = Callable[["schema.ModelConfig"], AbstractContextManager[Model]]


@dataclass(frozen=True)
class WarmStart:
    """An earlier model's vectors, for the users who are still there."""

    run_id: str
    summary: dict[str, Any]
    user_embeddings: DataFrame  # by the new indices


@dataclass(frozen=True)
class Workspace:
    """What training has to work with."""

    scratch: Location  # for checkpoints; the caller removes it
    budget: Budget
    progress: Progress = field(default_factory=Progress)
    shared_folder: Path | None = None  # on this machine, if every task runs on it
    warm_start: WarmStart | None = None
    earlier: dict[str, Any] = field(default_factory=dict)  # the live model's summary, if comparable
