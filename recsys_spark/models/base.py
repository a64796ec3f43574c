"""The interface of every model, through which all of them are trained, saved and scored."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from recsys_spark.progress import Progress

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import Column, DataFrame

    from recsys_spark.config import schema
    from recsys_spark.io.storage import Location
    from recsys_spark.kernels.arrays import Floats, Longs
    from recsys_spark.kernels.lists import Lists, Seen
    from recsys_spark.spark.resources import Budget


class Scorer(Protocol):
    """Scores items for a batch of users on an executor.

    `features` holds an embedding, or null, for each user.
    """

    def top_k(self, features: pa.Array, seen: Seen, k: int) -> Lists:
        """Returns each user's `k` best unseen items, or fewer if the model cannot score as many."""

    def predict(self, features: pa.Array, wanted: Seen) -> Floats:
        """Returns the score of each entry of `wanted`, or NaN where this scorer has none."""


class Model(Protocol):
    """A trained model: an embedding for each user and item, and a way to score them."""

    @property
    def summary(self) -> dict[str, Any]:
        """The settings used and the results of training, as recorded in the manifest."""

    @property
    def user_embeddings(self) -> DataFrame:
        """Columns: index, features."""

    @property
    def item_embeddings(self) -> DataFrame:
        """Columns: index, features."""

    def item_bytes(self, items: int) -> Longs:
        """Returns the memory that each item's embedding takes, by item index."""

    def pool_users(self, members: Column) -> Column:
        """Combines an array of users' embeddings into one embedding for the group."""

    @property
    def make_scorer(self) -> Callable[[pa.RecordBatch], Scorer]:
        """Builds a scorer on an executor, from a batch of the items' index and features."""

    def save(self, folder: Location) -> None: ...


# Returns a context manager, since a newly trained model lives in Spark's memory until it is saved.
FitModel = Callable[["schema.ModelConfig"], AbstractContextManager[Model]]


@dataclass(frozen=True)
class WarmStart:
    """An earlier model's embeddings of the users who are still in the data."""

    run_id: str
    summary: dict[str, Any]
    user_embeddings: DataFrame  # columns: index (in the new encoding), features


@dataclass(frozen=True)
class Workspace:
    """The resources and earlier results that training may use."""

    scratch: Location  # for checkpoints; the caller removes it
    budget: Budget
    progress: Progress = field(default_factory=Progress)
    shared_folder: Path | None = None  # for memory-mapped arrays, if all tasks run locally
    warm_start: WarmStart | None = None
    earlier: dict[str, Any] = field(default_factory=dict)  # the live model's summary, if comparable
