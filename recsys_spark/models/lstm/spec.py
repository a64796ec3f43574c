"""`lstm`: trains on a sample of the users on the driver, and has the tasks embed all of them."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import rated_users
from recsys_spark.engine.base import Cache
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import TooLarge
from recsys_spark.kernels.lists import Ragged, select_rows
from recsys_spark.models.base import Model, Workspace
from recsys_spark.models.deep import require_torch
from recsys_spark.models.embedders import Embedder, by_shared, embed_users
from recsys_spark.models.factors import EMBEDDINGS, FactorModel, embedding_table
from recsys_spark.models.lstm import encoder
from recsys_spark.models.lstm.encoder import Weights
from recsys_spark.models.spec import ByGradients, FromRecentEvents, Range, SearchSpace

_LARGEST_NETWORK = 2**26  # bytes
NETWORK = "network.npz"  # plain arrays, under the names of `Weights`, but for the items'


@dataclass(frozen=True)
class _Trained(FactorModel):
    weights: Weights = field(kw_only=True)

    def save_items(self, folder: Location) -> None:
        super().save_items(folder)
        arrays = {name: each for name, each in self.weights._asdict().items() if name != "items"}
        np.savez(content := io.BytesIO(), **arrays)
        (folder / NETWORK).write_bytes(content.getvalue())


class Lstm(ByGradients, FromRecentEvents):
    """A recurrent network over each user's latest items."""

    name = "lstm"
    model_class = FactorModel
    has_factors = True
    relates_items = True
    tunable = ("width", "dropout")

    width: Annotated[int, Field(ge=2, le=1024)] = Field(
        default=64, description="The size of the network's state, and of each embedding."
    )
    dropout: Annotated[float, Field(ge=0, lt=1)] = Field(
        default=0.4, description="The share of values that training zeroes at random."
    )
    latest_items: Annotated[int, Field(ge=2, le=1000)] = Field(
        default=50, description="How many of a user's latest liked items the network reads."
    )
    training_users: Annotated[int, Field(ge=10, le=10_000_000)] = Field(
        default=200_000,
        description="About the most users that it trains on. The driver holds their latest items.",
    )

    def check_installed(self) -> None:
        require_torch(self.name)

    def fit(self, data: Dataset, workspace: Workspace, cache: Cache) -> Model:
        self.check_installed()
        from recsys_spark.models.lstm import fitting  # it imports PyTorch

        if 4 * self.width * data.items.size > data.engine.budget.shared_bytes:
            raise TooLarge(self.name)
        sample = self._sample(data)
        own = fitting.Settings(**self.model_dump(include=set(fitting.Settings._fields)))
        weights, losses, ndcg = fitting.fit(sample, data.items.size, own, workspace.progress)
        settings = self.model_dump(include={"width", "dropout", "latest_items"})
        results = {
            "losses": losses,
            "held_out_ndcg": ndcg,
            "training_users": len(sample.indptr) - 1,
        }
        summary = self.summary(rank=self.width, epochs=len(losses), **settings, **results)
        embed = partial(encoder.embeddings, weights, data.neutral, self.latest_items)
        users = embed_users(partial(by_shared, cache.share(embed)), data, EMBEDDINGS)
        return _Trained(
            users, embedding_table(data.engine, weights.items), summary, weights=weights
        )

    @classmethod
    def fold_in(cls, model: Model, data: Dataset) -> Embedder:
        assert isinstance(model, FactorModel) and model.folder
        stored = np.load(io.BytesIO((model.folder / NETWORK).read_at(0, _LARGEST_NETWORK)))
        weights = Weights(model.item_matrix(data.items.size), **stored)
        return partial(encoder.embeddings, weights, data.neutral, model.summary["latest_items"])

    def _sample(self, data: Dataset) -> Ragged:
        """The sequences of about `training_users` users, in the order of a hash of their ids."""
        users = rated_users(data.histories).select("user", "items", "ratings").partitions()
        share = self.training_users / data.users.size
        # One more than the network reads, since the last is only a target.
        read = partial(encoder.sample, self.seed, share, data.neutral, self.latest_items + 1)
        keys, parts = zip(*users.map(read).collect(), strict=True)
        lengths = np.concatenate([np.diff(part.indptr) for part in parts])
        items = np.concatenate([part.items for part in parts])
        every = Ragged(np.append(0, np.cumsum(lengths)), items)
        return select_rows(every, np.argsort(np.concatenate(keys), kind="stable"))

    def widest_embedding(self) -> int:
        return self.width

    def search_space(self, centre: dict[str, Any], grid: bool) -> SearchSpace:
        if grid:
            return {"width": [64, 128], "dropout": [0.2, 0.4, 0.6]}
        return {"width": Range(16, 256), "dropout": Range(0.1, 0.7)}
