"""`max_per_category`: keeps any one category from filling the first places of a list."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from recsys_spark.config.fields import ListLength, Section
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Table
from recsys_spark.errors import InputError
from recsys_spark.kernels.lists import Ragged
from recsys_spark.recommend.rules.base import CONTENT, Question, Reordering, require
from recsys_spark.recommend.rules.max_per_category_step import CategoryCap

if TYPE_CHECKING:
    from recsys_spark.config.recommend import Recommend
    from recsys_spark.config.schema import Config
    from recsys_spark.engine.base import Cache
    from recsys_spark.recommend.list_tables import TableReader
    from recsys_spark.recommend.sharding import ShardParts
    from recsys_spark.recommend.side_tables import SideTables
    from recsys_spark.runs.manifest import ListFacts
    from recsys_spark.runs.store import Run


class CategoryLimit(Section):
    """Limits how many of a list's first items share a category of the catalogue."""

    count: ListLength = Field(description="The most items of one category.")
    within: ListLength | None = Field(
        default=None, description="How many first places it applies to. If unset, it is all K."
    )


class MaxPerCategory(Reordering):
    key = "max_per_category"
    setting = (
        CategoryLimit | None,
        Field(default=None, description="Varies the first items. It needs `catalogue.categories`."),
    )

    def check(self, key: str, config: Config) -> None:
        require(config.catalogue and config.catalogue.categories, key, "catalogue.categories")

    def load(self, settings: Recommend, tables: SideTables, reader: TableReader) -> SideTables:
        _, found = reader.once(
            tables.name,
            self.key,
            None,
            lambda _: _known_categories(reader.content, reader.known_ids),
        )
        return replace(tables, content=reader.content, known_ids=reader.known_ids, categories=found)

    def restore(self, run: Run, data: Dataset, tables: SideTables) -> SideTables:
        content, ids = run.table(CONTENT, data.engine), tables.known_ids
        if ids is None:
            unrated = content.select("id").join(data.items.table, "id", "anti").collect()
            ids = pa.concat_arrays([data.items.ids, unrated["id"]])
        return replace(
            tables, content=content, known_ids=ids, categories=_known_categories(content, ids)
        )

    def add_to_shard(self, value: CategoryLimit, parts: ShardParts) -> None:
        cap = CategoryCap(value.count, value.within or parts.settings.k)
        parts.shard.add(cap)
        parts.shard.more_candidates = cap.missing_from

    def repair(
        self, run: Run, facts: ListFacts, listable: Table, cache: Cache
    ) -> Callable[[pa.RecordBatch], pa.RecordBatch] | None:
        if not facts.max_per_category:
            return None
        found = _with_categories(run.table(CONTENT, cache.engine), listable)
        if not found:
            return None
        known = cache.share((found["id"], _numbered(found["categories"])))
        return partial(CategoryCap(*facts.max_per_category).restored, known)

    def reasons(self, asked: Question) -> Iterator[str]:
        if not asked.facts.max_per_category:
            return
        (most, places), item = asked.facts.max_per_category, asked.item
        rows = asked.run.rows_with(CONTENT, "id", [item, *asked.listed[:places]])
        counts = Counter(name for row in rows if row["id"] != item for name in row["categories"])
        own = [name for row in rows if row["id"] == item for name in row["categories"]]
        for name in (name for name in own if counts[name] >= most):
            behind = ", and it ranks below the items behind them" * (len(asked.listed) > places)
            yield f"its category {name} has {most} of the first {places} places already{behind}"


def _known_categories(content: Table, ids: pa.Array) -> Ragged:
    """Returns the categories of each of those items."""

    if not (found := _with_categories(content, content.engine.table(pa.table({"id": ids})))):
        raise InputError(
            "max_per_category: the catalogue gives no item a category. Check that its ids are the "
            "source's."
        )
    return _numbered(found["categories"].take(pc.index_in(ids, found["id"])))


def _with_categories(content: Table, ids: Table) -> pa.RecordBatch:
    """Collects those of the `ids` that have a category. Columns: id, categories."""
    found = content.select("id", "categories").join(ids, "id", "semi").collect()
    return found.filter(arrow.list_lengths(found["categories"]) > 0)


def _numbered(names: pa.Array) -> Ragged:
    """Numbers the items' categories, and adds a last item without any, for unknown ids."""

    indptr, numbers = arrow.list_indptr(names), names.flatten().dictionary_encode().indices
    return Ragged(np.append(indptr, indptr[-1]), numbers.to_numpy())
