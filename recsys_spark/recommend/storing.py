"""Makes and stores the users' lists: the main one and the carousels, in one pass."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.config.recommend import MAIN, Recommend
from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset, IdMap
from recsys_spark.engine.base import Cache, Table
from recsys_spark.models.base import Model
from recsys_spark.recommend.by_store import NO_STORE, filter_stores
from recsys_spark.recommend.published import as_published, without_stamps
from recsys_spark.recommend.requests import ListRequest, Recommender
from recsys_spark.recommend.rules.base import BLOCKED
from recsys_spark.recommend.rules.boost import promoted_items
from recsys_spark.recommend.rules.registry import RULES
from recsys_spark.recommend.sharding import rules_for
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.stage import ListJob
from recsys_spark.runs.manifest import ByStore, ListFacts, ListRules
from recsys_spark.runs.served_tables import FALLBACKS, by_store_table, list_table
from recsys_spark.runs.store import Run

_ON_BY_DEFAULT = set(Recommend().reorderings())  # these need a user's history


def store_served(
    run: Run,
    config: Config,
    side_tables: SideTables,
    recommender: Recommender,
    names: list[str] | None = None,
) -> None:
    """Stores these lists, by default all, where readers find them, and describes them."""
    places = {
        name: list_table(name) for name in (config.served_lists() if names is None else names)
    }
    if places:
        earlier = stored_before(run, config, places)
        record_lists(run, store_lists(run, config, side_tables, recommender, places, earlier))


def record_lists(run: Run, facts: Mapping[str, ListFacts]) -> None:
    run.manifest.served_lists |= facts
    if MAIN in facts:
        run.manifest.counts |= facts[MAIN].counts


def stored_before(run: Run, config: Config, names: Mapping[str, str]) -> dict[str, Table]:
    """The served lists that these ones leave out, and that were made in an earlier pass."""
    earlier = {each for name in names for each in config.lists_left_out(name)} - set(names)
    return {name: run.table(list_table(name), run.spark_engine) for name in sorted(earlier)}


def store_lists(
    run: Run,
    config: Config,
    side_tables: SideTables,
    recommender: Recommender,
    places: Mapping[str, str],
    stored: Mapping[str, Table] | None = None,
    changed: Mapping[str, Recommend] | None = None,
    with_fallbacks: bool = True,
) -> dict[str, ListFacts]:
    """Stores each list that `places` names as that table. `stored` has others that they leave out.

    `changed` has settings that replace the config's.
    """
    (data, model, _), served = recommender, {**config.served_lists(), **(changed or {})}
    requests = {
        name: ListRequest(served[name], side_tables.for_list(name), config.lists_left_out(name))
        for name in places
    }
    with Cache(data.engine) as cache:
        job, facts = ListJob(recommender, requests, cache, stored), {}
        for name, lists in sorted(job.lists().items(), key=lambda each: [*places].index(each[0])):
            counted = requests[name].settings.counted_sources
            counts = store_published(
                run, places[name], lists, model, "user", job.labels[name], counted
            )
            facts[name] = _facts(requests[name], data, model, counts, job.effects[name].value)
        if with_fallbacks and any(_needs_fallback(each) for each in requests.values()):
            _store_fallbacks(run, job, requests, model)
    return facts


def store_one_list(
    run: Run, name: str, recommender: Recommender, settings: Recommend, side_tables: SideTables
) -> dict[str, int]:
    """Stores the main list with these settings as the table `name`, and returns its counts."""
    with Cache(recommender.data.engine) as cache:
        job = ListJob(recommender, {MAIN: ListRequest(settings, side_tables)}, cache)
        lists, labels = job.lists()[MAIN], job.labels[MAIN]
        return store_published(
            run, name, lists, recommender.model, "user", labels, settings.counted_sources
        )


def _needs_fallback(request: ListRequest) -> bool:
    """Whether an unknown user's list may be anything but the main list's most popular items."""
    settings, tables = request.settings, request.side_tables
    fills = tables.new_items and tables.new_items.fill
    has_rules = fills or tables.stores or set(settings.reorderings()) - _ON_BY_DEFAULT
    return bool(has_rules or tables.groups or tables.name != MAIN or not settings.is_ranked)


def _store_fallbacks(
    run: Run, job: ListJob, requests: dict[str, ListRequest], model: Model
) -> None:
    """Stores what an unknown user gets as each list: without a store, and in each store."""
    stores = {name: each.side_tables.stores for name, each in requests.items()}
    names = [each.stock.stores for each in stores.values() if each]
    everywhere = pc.unique(pa.concat_arrays([pa.nulls(1, pa.string()), *names]))
    for name, lists in job.fallbacks(everywhere).items():
        row = lists.map(partial(filter_stores, NO_STORE), lists.schema).collect()
        run.write(f"{FALLBACKS}/{name}", pa.table(without_stamps(row, model.summary["name"])))
        if own := stores[name]:
            rows = lists.map(partial(filter_stores, own.stock.stores), lists.schema)
            counts = store_published(run, by_store_table(name), rows, model, "store")
            run.manifest.by_store[name] = ByStore(rows=counts["lists"], k=requests[name].settings.k)


def _facts(
    request: ListRequest,
    data: Dataset,
    model: Model,
    counts: dict[str, int],
    effects: Mapping[str, int],
) -> ListFacts:
    settings, tables = request.settings, request.side_tables
    rules, cap = rules_for(settings, model.summary), settings.max_per_category
    return ListFacts(
        counts=counts,
        effects=_removed_items(data, rules, tables) | dict(effects),
        rules=rules,
        exclude_seen=settings.exclude_seen,
        only_seen=settings.only_seen,
        continue_watching=settings.continue_watching,
        leave_out=list(request.leave_out),
        max_per_category=(cap.count, min(cap.within or settings.k, settings.k)) if cap else None,
        tables=tables.folders,
        fills_with_new=bool(tables.new_items and tables.new_items.fill),
        applied={
            key: rule.recorded(value)
            for key, rule in RULES.items()
            if (value := getattr(settings, key))
        },
    )


def store_published(
    run: Run,
    name: str,
    lists: Table,
    model: Model,
    key: str,
    labels: Sequence[str] = (),
    counted: Sequence[str] = (),
) -> dict[str, int]:
    """Stores lists in the form that `as_published` gives them, and returns their counts."""
    assert run.manifest.date
    stamped, counts = as_published(
        lists, model.summary["name"], run.manifest.date, run.id, key, labels, counted
    )
    run.save(name, stamped)
    return counts()


def _removed_items(data: Dataset, rules: ListRules, tables: SideTables) -> dict[str, int]:
    """Counts the rated items that each filter leaves out. One may count under several."""
    passes: dict[str, np.ndarray] = {}
    for each in tables.conditions:
        if each.rule != BLOCKED:
            own = replace(tables, conditions=(each,)).is_eligible(data.items)
            passes[each.rule] = passes.get(each.rule, True) & own
    if rules.min_item_ratings > 1:
        passes["min_item_ratings"] = data.item_counts >= rules.min_item_ratings
    if tables.stores:
        passes["availability"] = replace(tables, conditions=()).is_open_to_newcomers(data.items)
    eligible = np.logical_and.reduce([np.ones(data.items.size, bool), *passes.values()])
    counts = {f"items_removed_by_{rule}": int((~kept).sum()) for rule, kept in passes.items()}
    if tables.stores:
        counts["stores"] = len(tables.stores.stock.stores)
    if new := tables.new_items:
        recent = new.recent_releases(data)
        counts["new_items"] = len(new.eligible) + int(
            eligible[recent[recent < len(eligible)]].sum()
        )
    if "boost" in tables.of_rules:
        promoted = promoted_items(data, tables)
        counts["items_promoted"] = int((data.items.is_in(promoted) & eligible).sum())
        if new and len(new.eligible):
            unrated = IdMap.from_ids(new.content.ids.take(new.eligible), data.engine)
            counts["items_promoted"] += int(unrated.is_in(promoted).sum())
    return {"items_eligible": int(eligible.sum())} | counts
