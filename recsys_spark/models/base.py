"""The interface of a trained model, and what its training is given."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.engine.base import Engine, Table
from recsys_spark.engine.storage.location import Location
from recsys_spark.kernels.arrays import Floats, Ints, Longs
from recsys_spark.kernels.item_filter import ItemFilter
from recsys_spark.kernels.lists import Lists, Ragged
from recsys_spark.progress import Progress

Summary = dict[str, Any]  # of a trained model, as JSON: `name`, `feedback`, settings and results

ITEMS_ONLY = "items_only"  # a key of the summary


class Scorer(Protocol):
    """Scores items for a batch of users on an executor.

    `embeddings` holds an embedding, or null, for each user.
    """

    def top_k(self, embeddings: pa.Array, seen: Ragged, k: int, only: ItemFilter) -> Lists:
        """Returns each user's `k` best unseen items that pass `only`, or all that it can score."""

    def predict(self, embeddings: pa.Array, wanted: Ragged) -> Floats:
        """Returns the score of each entry of `wanted`, or NaN where this scorer has none."""


@dataclass(frozen=True)
class Model(ABC):
    """A trained model: an embedding for each user and item, and a way to score them.

    Both tables have the columns index and features. `summary` has the settings that were used and
    the results of training, as the manifest records them.
    """

    user_embeddings: Table
    item_embeddings: Table
    summary: Summary
    folder: Location | None = field(default=None, kw_only=True)  # where it was loaded from

    @classmethod
    @abstractmethod
    def load(cls, engine: Engine, folder: Location, summary: Summary) -> Model:
        """Opens what `save` or `save_items` wrote. No embedding is read until it is used."""

    @abstractmethod
    def save(self, folder: Location) -> None:
        """Saves the model into a new folder."""

    @abstractmethod
    def save_items(self, folder: Location) -> None:
        """Saves the model without its users. It opens with a summary that has ITEMS_ONLY."""

    @abstractmethod
    def item_bytes(self, items: int) -> Longs:
        """Returns the memory that the embedding of each of so many items takes, by index."""

    @property
    @abstractmethod
    def make_scorer(self) -> Callable[[pa.RecordBatch], Scorer]:
        """A function that builds a scorer in a task, from the items' index and features."""

    @property
    def make_source_scorer(self) -> Callable[[pa.RecordBatch], Scorer]:
        """As `make_scorer`, for a candidate source. Its `top_k` may miss items to save time."""
        return self.make_scorer

    @property
    @abstractmethod
    def pool(self) -> Callable[[pa.Array], pa.Array]:
        """A function that combines each list of users' embeddings into one for the group."""

    def collect_items(self, first: int = 0, last: int | None = None) -> pa.RecordBatch:
        """Collects the item embeddings with indices from `first` to `last`, inclusive."""
        return self.item_embeddings.where("index", first, last).collect()

    def features_of(self, indices: Ints, items: int) -> pa.Array:
        """Collects the embeddings of some of so many items, with null for one that has none."""
        table = self.item_embeddings
        if self.item_bytes(items).sum() > table.engine.budget.shared_bytes:
            is_wanted = np.zeros(items + 1, bool)  # the last stands for any larger index
            is_wanted[indices] = True
            table = table.map(partial(_only, is_wanted), table.schema)
        found = table.collect()
        return found["features"].take(pc.index_in(pa.array(indices), found["index"]))


def _only(is_wanted: NDArray[np.bool_], items: pa.RecordBatch) -> list[pa.RecordBatch]:
    return [items.filter(is_wanted.take(items["index"].to_numpy(), mode="clip"))]


@runtime_checkable
class ScoresByDay(Protocol):
    """A model whose prediction for a user and an item also depends on the day."""

    def scores_on_days(self, pairs: Table) -> Table:
        """Adds `prediction` to rows of user index, item index and day. Drops unknown indices."""


# Takes a spec of the class that was prepared. It returns a context manager, since a newly trained
# model lives in the engine's cache until it is saved.
FitModel = Callable[[Any], AbstractContextManager[Model]]


@dataclass(frozen=True)
class WarmStart:
    """An earlier model's embeddings of the users who are still in the data."""

    run_id: str
    summary: Summary
    user_embeddings: Table  # columns: index (in the new encoding), features


@dataclass(frozen=True)
class Workspace:
    """The resources and earlier results that training may use."""

    scratch: Location | None = None  # for temporary files; the caller removes it
    progress: Progress = field(default_factory=Progress)
    warm_start: WarmStart | None = None
    earlier: Summary = field(default_factory=dict)  # the live model's summary, if comparable
    # The lineage of shuffled factors grows with each iteration. Checkpoints bound it, along with
    # the shuffle files on disk and the work lost with an executor. 0 means none.
    checkpoint_every: int = 5
    seeds_by_index: bool = False  # whether ALS's random start follows users' indices, not their ids
    may_sample_users: bool = True  # whether a very large ALS may start on a sample of them
    is_source: bool = False  # whether the model only proposes candidates to a ranker
    main_factors: Model | None = None  # the run's main ALS, for a candidate source
