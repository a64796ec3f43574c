"""The interface of a trained model, and what its training is given."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from recsys_spark.progress import Progress

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import Column, DataFrame

    from recsys_spark.engine.spark.resources import Budget
    from recsys_spark.engine.storage.location import Location
    from recsys_spark.kernels.arrays import Floats, Longs
    from recsys_spark.kernels.item_filter import ItemFilter
    from recsys_spark.kernels.lists import Lists, Seen
    from recsys_spark.models.factors import FactorModel

Summary = dict[str, Any]  # of a trained model, as JSON: `name`, `feedback`, settings and results

ITEMS_ONLY = "items_only"  # a key of the summary


class Scorer(Protocol):
    """Scores items for a batch of users on an executor.

    `embeddings` holds an embedding, or null, for each user.
    """

    def top_k(self, embeddings: pa.Array, seen: Seen, k: int, only: ItemFilter) -> Lists:
        """Returns each user's `k` best unseen items that pass `only`, or all that it can score."""

    def predict(self, embeddings: pa.Array, wanted: Seen) -> Floats:
        """Returns the score of each entry of `wanted`, or NaN where this scorer has none."""


class Model(Protocol):
    """A trained model: an embedding for each user and item, and a way to score them."""

    @property
    def summary(self) -> Summary:
        """The settings used and the results of training, as recorded in the manifest."""

    @property
    def user_embeddings(self) -> DataFrame:
        """Columns: index, features."""

    @property
    def item_embeddings(self) -> DataFrame:
        """Columns: index, features."""

    def item_bytes(self, items: int) -> Longs:
        """Returns the memory that each item's embedding takes, by item index."""

    def collect_items(self, first: int, last: int) -> pa.RecordBatch | None:
        """Collects the item embeddings with indices from `first` to `last`, if there are any."""

    def pool_users(self, members: Column) -> Column:
        """Combines an array of users' embeddings into one embedding for the group."""

    @property
    def make_scorer(self) -> Callable[[pa.RecordBatch], Scorer]:
        """Builds a scorer on an executor, from a batch of the items' index and features."""

    def save(self, folder: Location) -> None: ...

    def save_items(self, folder: Location) -> None:
        """Saves the model without its users. It opens with a summary that has ITEMS_ONLY."""


@runtime_checkable
class ScoresByDay(Protocol):
    """A model whose prediction for a user and an item also depends on the day."""

    def scores_on_days(self, pairs: DataFrame) -> DataFrame:
        """Adds `prediction` to rows of user index, item index and day. Drops unknown indices."""


# Takes a spec of the class that was prepared. It returns a context manager, since a newly trained
# model lives in Spark's memory until it is saved.
FitModel = Callable[[Any], AbstractContextManager[Model]]


@dataclass(frozen=True)
class WarmStart:
    """An earlier model's embeddings of the users who are still in the data."""

    run_id: str
    summary: Summary
    user_embeddings: DataFrame  # columns: index (in the new encoding), features


@dataclass(frozen=True)
class Workspace:
    """The resources and earlier results that training may use."""

    scratch: (
        Location | None
    )  # for checkpoints, or None for the session's own; the caller removes it
    budget: Budget
    progress: Progress = field(default_factory=Progress)
    shared_folder: Path | None = None  # for memory-mapped arrays, if all tasks run locally
    warm_start: WarmStart | None = None
    earlier: Summary = field(default_factory=dict)  # the live model's summary, if comparable
    # The lineage of shuffled factors grows with each iteration. Checkpoints bound it, along with
    # the shuffle files on disk and the work lost with an executor. 0 means none.
    checkpoint_every: int = 5
    main_factors: FactorModel | None = None  # of the run's main model, for a candidate source
