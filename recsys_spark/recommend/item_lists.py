"""Makes and stores each item's lists: its similar items, and the items that are bought with it.

Similar items are top-K lists with items in the role of users. docs/reference/lists.md has the score
of bought-together.
"""

import math
from dataclasses import replace
from functools import partial
from operator import add, attrgetter, methodcaller

import numpy as np
import pyarrow as pa

from recsys_spark.config.recommend import Recommend
from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import EVERY_EVENT
from recsys_spark.dataset.item_stats import Extremes
from recsys_spark.dataset.outliers import fit_bounds
from recsys_spark.engine.base import Budget, Cache, Partitions, Shared, Table
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.kernels.arrays import Longs
from recsys_spark.kernels.sparse_rows import Formula
from recsys_spark.models import sparse
from recsys_spark.models.base import Model
from recsys_spark.models.content_tasks import as_matrix
from recsys_spark.models.factors import EMBEDDINGS, FactorModel, embedding_width, unit_vectors
from recsys_spark.models.links import best_targets
from recsys_spark.models.ranges import Ranges, balanced_bounds
from recsys_spark.models.registry import spec_class
from recsys_spark.models.sparse import SparseModel
from recsys_spark.recommend import baskets
from recsys_spark.recommend.by_store import DEPTH, StoresOfItems, first_of_each_store
from recsys_spark.recommend.decoding import SCHEMA
from recsys_spark.recommend.due import events_for, purchase_rule
from recsys_spark.recommend.groups.of_items import for_members
from recsys_spark.recommend.item_shard import ListOptions
from recsys_spark.recommend.new_items import NewItems
from recsys_spark.recommend.rules.base import BLOCKED
from recsys_spark.recommend.rules.stock import Stock
from recsys_spark.recommend.sharding import eligible_items, item_shards, rules_for
from recsys_spark.recommend.side_tables import SideTables, stored_eligibility
from recsys_spark.recommend.similar_content import (
    ContentNeighbours,
    lists_by_content,
    with_new_neighbours,
)
from recsys_spark.recommend.sources import ListSource
from recsys_spark.recommend.stage import ranked
from recsys_spark.recommend.storing import store_published
from recsys_spark.runs.manifest import ByStore, ListRules
from recsys_spark.runs.served_tables import OF_ITEMS, by_store_table
from recsys_spark.runs.store import Run

_QUERIES_AT_A_TIME = 10_000


def store_item_lists(
    run: Run, data: Dataset, model: Model, config: Config, tables: SideTables
) -> None:
    """They hold only what the main list's filters allow. `tables` are that list's."""
    for name, key in OF_ITEMS.items():
        if not (k := getattr(config.recommend, key)):
            continue
        with Cache(data.engine) as cache:
            depth = max(k, DEPTH) if tables.stores else k
            lists = _made(name, depth, run, data, model, config, tables, cache)
            lists = _for_members(lists, data, tables, cache) if data.groups else lists
            if tables.stores:
                counts = _store_by_store(run, name, k, lists, tables, model)
            else:
                counts = store_published(run, name, lists, model, "item")
        run.manifest.counts[f"{name}_lists"] = counts["lists"]


def _made(
    name: str,
    k: int,
    run: Run,
    data: Dataset,
    model: Model,
    config: Config,
    main: SideTables,
    cache: Cache,
) -> Table:
    fewest = rules_for(config.recommend, model.summary).min_item_ratings
    settings = config.recommend.model_copy(update={OF_ITEMS[name]: k, "min_item_ratings": fewest})
    # Only the main list must have a rated item, so these lists go by their own name.
    tables = replace(stored_eligibility(run, data.engine), name=name)
    if data.groups:  # the allowed groups have a member that is not denied, if not their lead
        tables = replace(tables, conditions=tuple(c for c in tables.conditions if not c.is_denial))
    if name == "similar":
        return similar_items(data, model, settings, tables, main.new_items, cache)
    config = config.model_copy(update={"recommend": settings})
    return bought_together(run, data, config, tables, cache)


def _for_members(lists: Table, data: Dataset, main: SideTables, cache: Cache) -> Table:
    assert data.groups
    blocking = replace(main, conditions=tuple(c for c in main.conditions if c.rule == BLOCKED))
    flags = main.stocked_members, ~blocking.eligible_members
    return for_members(lists, data.groups, data.member_popularity, *flags, cache)


def _store_by_store(
    run: Run, name: str, k: int, deep: Table, tables: SideTables, model: Model
) -> dict[str, int]:
    """Stores what any store needs of the lists, and then the lists for a reader without a store."""
    assert tables.stores
    stock = tables.stores.stock
    with Cache(deep.engine) as cache:

        def first_of(stores: Stock, lists: Table) -> Table:
            sent = cache.share(StoresOfItems.from_stock(stores, tables.known_ids))
            return lists.map(partial(first_of_each_store, sent, k), lists.schema)

        table = by_store_table(name)
        counts = store_published(run, table, first_of(stock, deep), model, "item")
        run.manifest.by_store[name] = ByStore(rows=counts["lists"], k=k)
        run.save(name, first_of(stock.without_stores(), run.table(table, deep.engine)))
    return counts


def similar_items(
    data: Dataset,
    model: Model,
    config: Recommend,
    side_tables: SideTables,
    new: NewItems | None,
    cache: Cache,
) -> Table:
    """Returns a list of similar eligible items for every rated item and every eligible new one.

    The schema is `decoding.SCHEMA`, with the item's id in `user`.
    """
    k, reads_catalogue = config.similar_items, spec_class(model.summary).reads_catalogue
    content = new.content if new else data.content if reads_catalogue else None
    assert k
    if not content:
        return _by_model(data, model, config, side_tables, cache)
    unrated = new.eligible if new else np.empty(0, np.int64)
    admitted = unrated if new and new.are_admitted else unrated[:0]
    rated = eligible_items(data.items, data.stats, rules_for(config, model.summary), side_tables)

    def search_among(targets: Longs) -> Shared[ContentNeighbours]:
        return cache.share(ContentNeighbours(content.ids, as_matrix(content.vectors), targets))

    def by_content(rows: Longs) -> Table:
        work = partial(lists_by_content, search_among(np.append(rated["index"], admitted)), k)
        chunks = np.array_split(rows.astype(np.int32), len(rows) // _QUERIES_AT_A_TIME + 1)
        batches = data.engine.partitions([pa.record_batch({"index": each}) for each in chunks])
        return data.engine.from_batches(batches.flat_map(work), SCHEMA)

    if reads_catalogue:
        return by_content(np.append(np.arange(data.items.size), unrated))
    lists = _by_model(data, model, config, side_tables, cache)
    if len(admitted):
        lists = lists.map(partial(with_new_neighbours, search_among(admitted), k), SCHEMA)
    return lists.union(by_content(unrated)) if len(unrated) else lists


def _by_model(
    data: Dataset, model: Model, config: Recommend, side_tables: SideTables, cache: Cache
) -> Table:
    assert config.similar_items
    scoring, as_users = (
        _by_cosine(model) if isinstance(model, FactorModel) else _by_links(model, data)
    )
    queries = data.items.table.join(as_users, "index").select("features", "items", user="id")
    added = {"also_seen": pa.scalar(b""), "source": pa.scalar(int(ListSource.SIMILAR), pa.int8())}
    queries = queries.with_constants(**added)
    plain = Recommend.model_validate({"min_item_ratings": config.min_item_ratings, "sink_after": 0})
    shards = item_shards(data, scoring, plain, side_tables, cache)
    return ranked(queries, shards, ListOptions(config.similar_items, EVERY_EVENT, fill=False))


def _by_cosine(model: FactorModel) -> tuple[Model, Table]:
    """Returns a model to score with, and each item as its user: index, features and items."""
    work = partial(unit_vectors, model.summary["rank"], embedding_width(model.summary))
    directions = model.item_embeddings.map(work, f"{EMBEDDINGS}, items binary")
    summary = model.summary | {"biases": False}
    return FactorModel(directions, directions.drop("items"), summary), directions


def _by_links(model: Model, data: Dataset) -> tuple[Model, Table]:
    """As `_by_cosine`. A model that keeps no links between items has each item's ratings."""
    assert isinstance(model, SparseModel)
    schema = f"{sparse.EMBEDDINGS}, items binary"
    as_users = data.items.table.select("index").map(sparse.each_alone, schema)
    if spec_class(model.summary).embedder(model.summary, data):
        return replace(model, formula=Formula.SUM), as_users
    raters = as_users.drop("features").join(model.item_embeddings, "index", "left")
    return replace(model, formula=Formula.COSINE), raters


_BYTES_PER_PAIR = 80  # at the peak, while a block's baskets are joined


def bought_together(
    run: Run, data: Dataset, config: Config, side_tables: SideTables, cache: Cache
) -> Table:
    """Returns a list for every rated item, in `decoding.SCHEMA`, with the item's id in `user`."""
    settings, size = config.recommend, data.items.size
    assert settings.bought_together
    rule = purchase_rule(run, data, config, data.purchases(settings.exclude_seen), cache)
    events = events_for(run, rule, data.engine)
    if config.source.basket and "baskets" not in events.columns:
        raise ConfigError(f"Run {run.id} was ingested without source.basket. Start a new `run`.")
    every = cache.keep(events.partitions().flat_map(partial(baskets.find_baskets, rule)))
    found = _bounded(every, size, cache)
    counts, sizes = found.map(methodcaller("totals", size)).reduce(
        add, np.zeros((2, size), np.int64)
    )
    if not (sizes > counts).any():
        raise InputError("recommend.bought_together: no basket has two items. Check source.basket.")
    rules = ListRules(min_item_ratings=settings.min_item_ratings or 1)
    eligible = eligible_items(data.items, data.stats, rules, side_tables)["index"].to_numpy()
    weights = baskets.partner_weights(counts, eligible, settings.bought_together_lift)
    groups = found.map(partial(baskets.as_groups, cache.share((counts, weights))))
    best = best_targets(
        groups, _ranges(counts, sizes, data.engine.budget), settings.bought_together
    )
    lists = best.map(partial(baskets.as_lists, cache.share(data.items.ids)))
    return data.engine.from_batches(lists, SCHEMA)


def _bounded(
    every: Partitions[baskets.UsersBaskets], size: int, cache: Cache
) -> Partitions[baskets.Baskets]:
    """A user's number of baskets with an item is judged as `encode` judges the size of a rating."""
    bounds = fit_bounds(every.map(attrgetter("repeats")), neutral=0.0, stars=False)
    each = every.map(methodcaller("extremes", size, bounds))
    limits = each.reduce(Extremes.plus, Extremes.none()).second
    return every.map(partial(baskets.bounded, cache.share(limits)))


def _ranges(counts: np.ndarray, sizes: np.ndarray, budget: Budget) -> Ranges:
    """Blocks of items whose sampled pairs fit in a task."""
    pairs = (sizes * np.minimum(1, baskets.MOST_PER_ITEM / np.maximum(counts, 1))).astype(np.int64)
    fewest = math.ceil(pairs.sum() * _BYTES_PER_PAIR / budget.task_bytes)
    return Ranges(balanced_bounds(pairs, len(pairs), max(fewest, budget.tasks_for(pairs.sum()))))
