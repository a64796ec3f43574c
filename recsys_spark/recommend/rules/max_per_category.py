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

from recsys_spark.config.fields import ListLength, Section, Text
from recsys_spark.dataset.content import (
    CATEGORIES,
    LABELS,
    attribute_columns,
    column_for,
    numbered_labels,
)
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
    """Limits how many of a list's first items share a category, or a label of an attribute."""

    count: ListLength = Field(description="The most items of one category.")
    within: ListLength | None = Field(
        default=None, description="How many first places it applies to. If unset, it is all K."
    )
    by: Text | None = Field(
        default=None,
        description="One of `catalogue.attributes`, such as an author. If unset, it goes by "
        "`catalogue.categories`.",
    )

    @property
    def column(self) -> str:
        """That of the stored content."""
        return column_for(LABELS, self.by) if self.by else CATEGORIES


class MaxPerCategory(Reordering):
    key = "max_per_category"
    setting = (
        CategoryLimit | None,
        Field(default=None, description="Varies the first items. It needs a catalogue."),
    )

    def check(self, key: str, config: Config) -> None:
        catalogue = config.catalogue
        attributes = (
            {column_for(LABELS, name) for name in catalogue.attributes} if catalogue else set()
        )
        for settings in config.served_lists().values():
            if not (value := settings.rule_values(self.key).get(key)):
                continue
            if value.by:
                require(value.column in attributes, key, f"'{value.by}' in catalogue.attributes")
            else:
                require(catalogue and catalogue.categories, key, "catalogue.categories, or `by`")

    def load(self, settings: Recommend, tables: SideTables, reader: TableReader) -> SideTables:
        column = settings.max_per_category.column
        _, found = reader.once(
            tables.name,
            self.key,
            column,
            lambda _: _known_categories(reader.content, column, reader.known_ids),
        )
        return replace(tables, content=reader.content, known_ids=reader.known_ids, categories=found)

    def restore(self, run: Run, data: Dataset, tables: SideTables) -> SideTables:
        content, ids = run.table(CONTENT, data.engine), tables.known_ids
        if ids is None:
            unrated = content.select("id").join(data.items.table, "id", "anti").collect()
            ids = pa.concat_arrays([data.items.ids, unrated["id"]])
        found = _known_categories(content, _column(run.manifest.served_lists[tables.name]), ids)
        return replace(tables, content=content, known_ids=ids, categories=found)

    def recorded(self, value: CategoryLimit) -> str:
        return value.column

    def add_to_shard(self, value: CategoryLimit, parts: ShardParts) -> None:
        cap = CategoryCap(value.count, value.within or parts.settings.k)
        parts.shard.add(cap)
        parts.shard.more_candidates = cap.missing_from

    def repair(
        self, run: Run, facts: ListFacts, listable: Table, cache: Cache
    ) -> Callable[[pa.RecordBatch], pa.RecordBatch] | None:
        if not facts.max_per_category:
            return None
        found = _with_categories(run.table(CONTENT, cache.engine), _column(facts), listable)
        if not found:
            return None
        known = cache.share((found["id"], _numbered(found["categories"])))
        return partial(CategoryCap(*facts.max_per_category).restored, known)

    def reasons(self, asked: Question) -> Iterator[str]:
        if not asked.facts.max_per_category:
            return
        (most, places), item = asked.facts.max_per_category, asked.item
        rows = asked.run.rows_with(CONTENT, "id", [item, *asked.listed[:places]])
        column = _column(asked.facts)
        (kind,) = attribute_columns([column], LABELS)
        counts = Counter(name for row in rows if row["id"] != item for name in row[column])
        own = [name for row in rows if row["id"] == item for name in row[column]]
        for name in (name for name in own if counts[name] >= most):
            behind = ", and it ranks below the items behind them" * (len(asked.listed) > places)
            yield f"its {kind} {name} has {most} of the first {places} places already{behind}"


def _column(facts: ListFacts) -> str:
    """Release 0.3 recorded no column."""
    column = facts.applied.get(MaxPerCategory.key)
    return column if isinstance(column, str) else CATEGORIES


def _known_categories(content: Table, column: str, ids: pa.Array) -> Ragged:
    """Returns the labels that each of those items has in that column."""
    if not (
        found := _with_categories(content, column, content.engine.table(pa.table({"id": ids})))
    ):
        (kind,) = attribute_columns([column], LABELS)
        raise InputError(
            f"max_per_category: the catalogue gives no item a {kind}. Check that its ids are the "
            "source's."
        )
    return _numbered(found["categories"].take(pc.index_in(ids, found["id"])))


def _with_categories(content: Table, column: str, ids: Table) -> pa.RecordBatch:
    """Collects those of the `ids` that have a category. Columns: id, categories."""
    found = content.select("id", categories=column).join(ids, "id", "semi").collect()
    return found.filter(arrow.list_lengths(found["categories"]) > 0)


def _numbered(names: pa.Array) -> Ragged:
    """Numbers the items' categories, and adds a last item without any, for unknown ids."""
    indptr, numbers = numbered_labels(names)
    return Ragged(np.append(indptr, indptr[-1]), numbers)
