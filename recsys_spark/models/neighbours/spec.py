"""`item_cf` and `user_cf`, which find each item's or each user's nearest neighbours."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache, Partitions
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.kernels.sparse_rows import Formula, InvertedIndex, Measure
from recsys_spark.models.base import FitModel, Model, Summary, Workspace
from recsys_spark.models.embedders import Embedder, own_ratings
from recsys_spark.models.links import by_target
from recsys_spark.models.neighbours import blocks
from recsys_spark.models.neighbours.blocks import (
    Block,
    Cut,
    NearestUsers,
    cut_into_blocks,
    find_neighbours,
)
from recsys_spark.models.ranges import MAX_BLOCK_RATINGS, Ranges, balanced_bounds
from recsys_spark.models.sparse import EMBEDDINGS, SparseModel, embedding_batches
from recsys_spark.models.spec import Decaying, KeepsNeighbours, NotNegative, Range, SearchSpace

_LATEST_OF_A_SOURCE = 100  # the ratings of a user whose neighbours it proposes
_BYTES_PER_RATING = 80  # at the peak, while a block is being built
_BYTES_PER_NEIGHBOUR = 32  # in a heap, and in the output batches


class NeighbourSpec(KeepsNeighbours, Decaying):
    cost = 2.0
    tunable = ("similarity", "neighbours", "shrink")
    by_item: ClassVar[bool]  # whether items are compared, rather than users

    similarity: Literal["graph", "cosine", "pearson", "euclidean", "jaccard"] | None = Field(
        default=None,
        description="How two items, or two users, are compared. If unset, it is `graph` for "
        "`item_cf` with implicit feedback, and otherwise `cosine`.",
    )
    shrink: NotNegative = Field(
        default=10,
        description="Larger values lower the similarities that rest on few shared ratings. It has "
        "no effect on `graph`.",
    )
    max_links: Annotated[int, Field(ge=1, le=2**31 - 1)] = Field(
        default=1000,
        description="A very active user links only about this many items, and a very popular item "
        "only about this many users. This bounds the cost of training.",
    )

    @contextmanager
    def prepare(self, data: Dataset, workspace: Workspace) -> Iterator[FitModel]:
        """Builds and caches the blocks, and yields a function that fits a model on them."""
        with Cache(data.engine) as cache:
            counts, arrays = cache.share(data.item_counts), cache.arrays
            ranges = _ranges(data, self.by_item, self.neighbours, self.blocks)
            cut = Cut(self.by_item, ranges, self._origin(data), blocks.LONGEST_ROW, self.max_links)
            compared = cache.keep(cut_into_blocks(data, cut, counts, arrays))
            indexes = compared.map(methodcaller("candidates", arrays))
            # Otherwise the first tasks would each build every block.
            cache.keep(indexes).compute()
            yield partial(_fit, data, compared.cross(indexes), ranges, workspace.is_source)

    def _origin(self, data: Dataset) -> float | None:
        return data.neutral if self.implicit else None

    def _measure(self, data: Dataset) -> Measure:
        width = (data.users.size if self.by_item else data.items.size) if self.implicit else 0
        return Measure(Formula[self.similarity_used.upper()], self.shrink, width)

    def search_space(self, centre: dict[str, Any], grid: bool) -> SearchSpace:
        kinds = (
            ["graph", "cosine", "jaccard"] if self.implicit else ["cosine", "pearson", "euclidean"]
        )
        return {
            "similarity": kinds,
            "neighbours": [20, 100, 500] if grid else Range(10, 1000),
            "shrink": [0, 10, 100] if grid else Range(1, 1000),
        }

    def sizes(self) -> dict[str, int]:
        return {"neighbours": self.neighbours}

    @property
    def similarity_used(self) -> str:
        return self.similarity or ("graph" if self.by_item and self.implicit else "cosine")

    @model_validator(mode="after")
    def _suits_the_feedback(self) -> Self:
        if not self.implicit and (self.similarity == "graph" or self.half_life_days):
            raise ValueError("similarity: graph and half_life_days need feedback: implicit")
        return self


class ItemCf(NeighbourSpec):
    """Item neighbours."""

    name = "item_cf"
    by_item = True

    @property
    def links_latest(self) -> bool:
        return self.half_life_days is not None

    @classmethod
    def embedder(cls, summary: Summary, data: Dataset) -> Embedder:
        origin = data.origin(summary["feedback"] == "implicit")
        return partial(
            own_ratings, origin, summary.get("half_life_days"), latest=summary.get("latest")
        )


class UserCf(NeighbourSpec):
    """User neighbours."""

    name = "user_cf"
    by_item = False

    @classmethod
    def fold_in(cls, model: Model, data: Dataset) -> Embedder:
        """The driver holds every rating, as it does for the model's item embeddings."""
        spec = cls(**{key: model.summary[key] for key in cls.model_fields if key in model.summary})
        users = data.users.table.collect()  # the indices of withdrawn ones are missing
        origin, size = spec._origin(data), pc.max(users["index"]).as_py() + 1
        cut = Cut(False, Ranges(np.array([0, size])), origin, blocks.LONGEST_ROW, spec.max_links)
        with Cache(data.engine) as cache:
            nowhere = ArrayFolder(None)
            (block,) = cut_into_blocks(data, cut, cache.share(data.item_counts), nowhere).collect()
        ids = users["id"].take(
            pc.index_in(pa.array(np.arange(size, dtype=np.int32)), users["index"])
        )
        index, count = block.candidates(nowhere), min(spec.neighbours, size)
        return NearestUsers(index, ids, data.item_counts, spec._measure(data), count, origin).embed


@contextmanager
def _fit(
    data: Dataset,
    pairs: Partitions[tuple[Block, InvertedIndex]],
    ranges: Ranges,
    is_source: bool,
    spec: NeighbourSpec,
) -> Iterator[SparseModel]:
    count, similarity = min(spec.neighbours, ranges.size), spec.similarity_used
    best = pairs.map_partitions(partial(find_neighbours, spec._measure(data), count))
    if spec.by_item and similarity == "graph":
        found = by_target(best, ranges)
    else:
        found = best.flat_map(lambda block: embedding_batches(*block))
    keys = {"neighbours", "shrink", "max_links", "half_life_days"}
    summary = spec.summary(
        similarity=similarity, **spec.model_dump(include=keys, exclude_none=True)
    )
    if is_source and spec.links_latest:
        summary["latest"] = _LATEST_OF_A_SOURCE
    with Cache(data.engine) as cache:
        cache.keep(found)
        if embed := spec.embedder(summary, data):
            yield SparseModel.from_links(found, embed, data, summary)
        else:
            sides = found, _ratings_by_item(data, spec, cache)
            users, items = (data.engine.from_batches(side, EMBEDDINGS) for side in sides)
            yield SparseModel(users, items, summary)


def _ratings_by_item(
    data: Dataset, spec: NeighbourSpec, cache: Cache
) -> Partitions[pa.RecordBatch]:
    """An item's embedding in UserCF is its ratings, without sampling."""
    cut = Cut(True, _ranges(data, True, 0, spec.blocks), spec._origin(data))
    cut = replace(cut, half_life_days=spec.half_life_days, last_day=data.last_day)
    whole = cut_into_blocks(data, cut, cache.share(data.item_counts), cache.arrays)
    return cache.keep(whole.flat_map(lambda block: embedding_batches(block.first, block.rows)))


def _ranges(data: Dataset, by_item: bool, neighbours: int, blocks: int | None) -> Ranges:
    """Returns the fewest blocks that fit the task budget, in whole waves of parallel tasks."""
    rows = data.item_counts if by_item else data.user_counts()
    size = data.items.size if by_item else data.users.size
    budget = data.engine.budget
    ratings = int(data.item_counts.sum())
    needed = ratings * _BYTES_PER_RATING + size * min(neighbours, size) * _BYTES_PER_NEIGHBOUR
    fewest = max(needed / budget.task_bytes, ratings / MAX_BLOCK_RATINGS)
    wave = budget.tasks_for(ratings)
    return Ranges(balanced_bounds(rows, size, blocks or wave * int(np.ceil(fewest / wave))))
