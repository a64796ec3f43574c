"""What every model provides, so that all of them save, load and recommend by one path."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from recsys_spark.progress import Progress

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from recsys_spark.kernels.lists import Lists, Seen
    from recsys_spark.resources import Budget
    from recsys_spark.runs.storage import Location

# Given users' features (an Arrow array), what they have seen and K, their lists.
# A list is short or empty where the model has no more to say.
Ranker = Callable[[Any, "Seen", int], "Lists"]


class Model(Protocol):
    @property
    def summary(self) -> dict[str, Any]:
        """The settings used and what training found. It goes into the manifest."""

    @property
    def user_features(self) -> DataFrame:
        """index, features"""

    @property
    def item_features(self) -> DataFrame:
        """index, features"""

    @property
    def item_bytes(self) -> int:
        """The size of one item's features."""

    @property
    def make_ranker(self) -> Callable[[Any], Ranker]:
        """Runs on executors, on an Arrow batch of the eligible items' index and features."""

    def save(self, folder: Location) -> None: ...


@dataclass(frozen=True)
class Workspace:
    """What training has to work with."""

    scratch: Location  # for checkpoints; the caller removes it
    budget: Budget
    progress: Progress = field(default_factory=Progress)
    shared_folder: Path | None = None  # on this machine, if every task runs on it
