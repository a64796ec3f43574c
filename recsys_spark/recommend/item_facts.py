"""What the filters that depend on the user know of the items, in tasks."""

from typing import NamedTuple

import pyarrow as pa

from recsys_spark.kernels.arrays import Ints
from recsys_spark.kernels.item_filter import NO_STOCK, ItemFilter
from recsys_spark.kernels.lists import Ragged
from recsys_spark.recommend.rules.stock import Stock


class ItemFacts(NamedTuple):
    """`stock` and `categories` go by an item's key."""

    keys: Ints  # for each item index
    stock: Stock | None
    categories: Ragged

    def filter_for(self, users: pa.RecordBatch, stores_column: str | None) -> ItemFilter:
        (keys, stock, categories), nothing = self, Ragged.nothing(len(users))
        stores = stock.store_rows(users[stores_column]) if stock else nothing
        return ItemFilter(keys, stock.bits if stock else NO_STOCK, stores, categories, nothing)
