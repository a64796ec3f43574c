"""Decides how a list's filters apply to the ranker's examples at a past cut-off.

A condition with a placeholder for the day is worked out again for that day. Tables have no dates,
so today's stand in for the past ones. That fails for a table that turns over, such as a list of
this week's articles, which would leave a cut-off with nothing to learn from. So a filter is passed
over at a cut-off where it leaves out most of the items that users went on to like, unless enough
of them remain.
"""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import to_date
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Table
from recsys_spark.kernels.lists import Ragged
from recsys_spark.recommend.rules.base import ListDays
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.user_batch import ItemFacts

_ENOUGH_LABELS = 1000


def filters_at(
    tables: SideTables, past: Dataset, labels: Table
) -> tuple[SideTables, ItemFacts | None]:
    """Returns the tables with the conditions that apply, and the stock by `past`'s item indices."""
    tables = replace(tables, groups=past.groups)
    if not (tables.conditions or tables.stores):
        return tables, None
    liked = arrow.unpack_cells(labels.select("labels").collect()["labels"], "<i4")[1]
    liked = liked[(liked >= 0) & (liked < past.items.size)]

    def leaves_enough(passes: NDArray[np.bool_]) -> bool:
        return bool(passes[liked].sum() >= min(_ENOUGH_LABELS, len(liked) / 2))

    days = ListDays.after(to_date(past.last_day))
    dated = (c._replace(ids=c.on_day(days)) if c.on_day else c for c in tables.conditions)
    alone = (replace(tables, conditions=(each,)) for each in dated)
    conditions = (c.conditions[0] for c in alone if leaves_enough(c.is_eligible(past.items)))
    tables = replace(tables, conditions=tuple(conditions))
    if not tables.stores:
        return tables, None
    stock, unknown = tables.stores.stock, len(tables.known_ids)
    keys = pc.index_in(past.all_ids, tables.known_ids).fill_null(unknown).to_numpy()
    if not leaves_enough(stock.anywhere(unknown + 1)[keys]):
        return tables, None
    return tables, ItemFacts(keys, stock, Ragged.nothing(unknown + 1))
