"""Makes and stores each item's lists: its similar items, and the items that are bought with it."""

from functools import partial

from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache, Table
from recsys_spark.models.base import Model
from recsys_spark.recommend.by_store import DEPTH, StoresOfItems, first_of_each_store
from recsys_spark.recommend.rules.stock import Stock
from recsys_spark.recommend.sharding import rules_for
from recsys_spark.recommend.side_tables import SideTables, stored_eligibility
from recsys_spark.recommend.similar import similar_items
from recsys_spark.recommend.storing import store_published
from recsys_spark.recommend.together import bought_together
from recsys_spark.runs.manifest import ByStore
from recsys_spark.runs.served_tables import OF_ITEMS, by_store_table
from recsys_spark.runs.store import Run


def store_item_lists(
    run: Run, data: Dataset, model: Model, config: Config, tables: SideTables
) -> None:
    """They hold only what the main list's filters allow. `tables` are that list's."""
    for name, key in OF_ITEMS.items():
        if not (k := getattr(config.recommend, key)):
            continue
        with Cache(data.engine) as cache:
            lists = _made(
                name, max(k, DEPTH) if tables.stores else k, run, data, model, config, cache
            )
            if tables.stores:
                _store_by_store(run, name, k, lists, tables.stores.stock, data, model)
            else:
                store_published(run, name, lists, model, "item")


def _made(
    name: str, k: int, run: Run, data: Dataset, model: Model, config: Config, cache: Cache
) -> Table:
    fewest = rules_for(config.recommend, model.summary).min_item_ratings
    settings = config.recommend.model_copy(update={OF_ITEMS[name]: k, "min_item_ratings": fewest})
    tables = stored_eligibility(run, data.engine)
    if name == "similar":
        return similar_items(data, model, settings, tables, cache)
    config = config.model_copy(update={"recommend": settings})
    return bought_together(run, data, config, tables, cache)


def _store_by_store(
    run: Run, name: str, k: int, deep: Table, stock: Stock, data: Dataset, model: Model
) -> None:
    """Stores what any store needs of the lists, and then the lists for a reader without a store."""
    with Cache(data.engine) as cache:

        def first_of(stores: Stock, lists: Table) -> Table:
            sent = cache.share(StoresOfItems.from_stock(stores, data.items.ids))
            return lists.map(partial(first_of_each_store, sent, k), lists.schema)

        table = by_store_table(name)
        counts = store_published(run, table, first_of(stock, deep), model, "item")
        run.manifest.by_store[name] = ByStore(rows=counts["lists"], k=k)
        run.save(name, first_of(stock.without_stores(), run.table(table, data.engine)))
