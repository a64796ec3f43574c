"""Decides which lists may hold items without a rating, and loads those items' content."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.config.recommend import MAIN, Recommend
from recsys_spark.config.schema import Config
from recsys_spark.dataset.content import RELEASED, ItemContent, newest_ids, rows_for
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.words import with_terms
from recsys_spark.engine.base import Table
from recsys_spark.recommend.new_items import NewItems
from recsys_spark.recommend.rules.min_item_ratings import fewest_ratings
from recsys_spark.recommend.side_tables import SideTables


def fills_with_new(config: Config, settings: Recommend, tables: SideTables, data: Dataset) -> bool:
    """Whether a short list goes on with such items.

    The main list needs a sign that they are wanted, since a catalogue may hold discontinued items.
    """
    if not (config.catalogue and settings.fill) or settings.only_seen:
        return False
    if fewest_ratings(settings.min_item_ratings, config.model.feedback) > 1:
        return False
    if tables.name != MAIN or settings.new_items_share or config.catalogue.released:
        return True
    return bool(tables.conditions) and not tables.is_eligible(data.items).any()


def inserts_new(config: Config, settings: Recommend, name: str) -> bool:
    """Whether a rule or the ranker may list such items, or the similar items need them."""
    if not config.catalogue:
        return False
    has_similar = name == MAIN and settings.similar_items
    wanted = settings.new_items_share or settings.boost or config.catalogue.released
    return bool(has_similar or (wanted and not settings.only_seen))


def eligible_ids(
    content: Table, data: Dataset, lists: Mapping[str, SideTables]
) -> dict[str, pa.Array]:
    """Returns, for each list, the ids of the items without a rating that meet its conditions."""
    unrated = content.select(*(name for name in ("id", RELEASED) if name in content.columns))
    unrated = data.without_other_members(unrated.join(data.items.table, "id", "anti"))
    every = newest_ids(unrated)
    return {
        name: newest_ids(tables.eligible(unrated)) if len(every) and tables.conditions else every
        for name, tables in lists.items()
    }


def read_item_content(
    content: Table, data: Dataset, ids: Mapping[str, pa.Array]
) -> ItemContent | None:
    """Returns the content of the rated items and of `ids`, or None if no list could need it."""
    new = pc.unique(pa.concat_arrays([*ids.values()])).sort()
    if not (len(new) or RELEASED in content.columns):
        return None
    rows = rows_for(content, pa.concat_arrays([data.items.ids, new]))
    return ItemContent.for_items(with_terms(rows), data.items.ids, new)


def with_new_items(
    tables: SideTables, content: ItemContent, ids: pa.Array, fewest: int, fill: bool
) -> SideTables:
    """`ids` are the list's eligible ones, and `fewest` is its `min_item_ratings`."""
    positions = pc.index_in(ids, content.ids).to_numpy().astype(np.int64)
    return replace(tables, new_items=NewItems(content, positions, fewest == 1, fill))
