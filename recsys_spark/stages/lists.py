"""Makes and stores the users' lists: the main one and the carousels, in one pass."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from recsys_spark.config.recommend import MAIN, Recommend
from recsys_spark.config.schema import Config
from recsys_spark.dataset.stage import Encoded
from recsys_spark.models.base import Model
from recsys_spark.recommend.by_store import NO_STORE, of_stores
from recsys_spark.recommend.published import without_stamps
from recsys_spark.recommend.requests import ListRequest
from recsys_spark.recommend.rule_counts import item_counts
from recsys_spark.recommend.rules.registry import RULES
from recsys_spark.recommend.sharding import rules_for
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.stage import Made, recommend_all
from recsys_spark.runs.manifest import ByStore, ListFacts
from recsys_spark.runs.served_tables import FALLBACKS, by_store_table, table_of
from recsys_spark.runs.store import Run
from recsys_spark.stages import models, ranker, steps

_ON_BY_DEFAULT = set(Recommend().reorderings())  # these need a user's history


def store_served(
    run: Run, config: Config, side_tables: SideTables, names: list[str] | None = None
) -> None:
    """Stores these lists, by default all, where readers find them, and describes them."""
    places = {name: table_of(name) for name in (config.served_lists() if names is None else names)}
    if places:
        record(run, store(run, config, side_tables, places, stored_before(run, config, places)))


def record(run: Run, facts: Mapping[str, ListFacts]) -> None:
    run.manifest.served_lists |= facts
    if MAIN in facts:
        run.manifest.counts |= facts[MAIN].counts


def stored_before(run: Run, config: Config, names: Mapping[str, str]) -> dict[str, DataFrame]:
    """The served lists that these ones leave out, and that were made in an earlier pass."""
    earlier = {each for name in names for each in config.left_out_of(name)} - set(names)
    return {name: run.read(table_of(name)) for name in sorted(earlier)}


def store(
    run: Run,
    config: Config,
    side_tables: SideTables,
    places: Mapping[str, str],
    stored: Mapping[str, DataFrame] | None = None,
    data: Encoded | None = None,
    model: Model | None = None,
    changed: Mapping[str, Recommend] | None = None,
    with_fallbacks: bool = True,
) -> dict[str, ListFacts]:
    """Stores each list that `places` names as that table. `stored` has others that they leave out.

    They come from the run's main model and rankers, unless another `model` is given. `changed`
    has settings that replace the config's.
    """
    data, is_own = data or steps.encoded(run), model is None
    served = {**config.served_lists(), **(changed or {})}
    model = model or models.load(run)
    with ExitStack() as cleanup:
        requests = {}
        for name in places:
            settings, tables, second = served[name], side_tables.of_list(name), None
            if is_own and settings.is_ranked:
                sending = ranker.second_stage(run, data, config, name, tables)
                second = cleanup.enter_context(sending)
            requests[name] = ListRequest(settings, tables, second, config.left_out_of(name))
        made = cleanup.enter_context(
            recommend_all(data, model, requests, steps.budget(run), stored)
        )
        facts = {}
        for name, request in requests.items():
            labels = request.second.labels if request.second else ()
            how = model, "user", labels, request.settings.counted_sources
            counts = steps.store_published(run, places[name], made.lists[name], *how)
            facts[name] = _facts(request, data, model, counts, made.effects[name].value)
        if with_fallbacks and any(_needs_fallback(each) for each in requests.values()):
            _store_fallbacks(run, made, requests, model)
    return facts


def _needs_fallback(request: ListRequest) -> bool:
    """Whether an unknown user's list may be anything but the main list's most popular items."""
    settings, tables = request.settings, request.side_tables
    has_rules = tables.stores or set(settings.reorderings()) - _ON_BY_DEFAULT
    return bool(has_rules or tables.name != MAIN or not settings.is_ranked)


def _store_fallbacks(run: Run, made: Made, requests: dict[str, ListRequest], model: Model) -> None:
    """Stores what an unknown user gets as each list: without a store, and in each store."""
    stores = {name: each.side_tables.stores for name, each in requests.items()}
    names = [each.stock.stores for each in stores.values() if each]
    everywhere = pc.unique(pa.concat_arrays([pa.nulls(1, pa.string()), *names]))
    for name, lists in made.fallbacks(everywhere).items():
        (row,) = lists.map(partial(of_stores, NO_STORE), lists.schema).rdd().collect()
        run.write(f"{FALLBACKS}/{name}", pa.table(without_stamps(row, model.summary["name"])))
        if own := stores[name]:
            rows = lists.map(partial(of_stores, own.stock.stores), lists.schema)
            counts = steps.store_published(run, by_store_table(name), rows, model, "store")
            run.manifest.by_store[name] = ByStore(rows=counts["lists"], k=requests[name].settings.k)


def _facts(
    request: ListRequest,
    data: Encoded,
    model: Model,
    counts: dict[str, int],
    effects: Mapping[str, int],
) -> ListFacts:
    settings, tables = request.settings, request.side_tables
    rules, cap = rules_for(settings, model.summary), settings.max_per_category
    return ListFacts(
        counts=counts,
        effects=item_counts(data, rules, tables) | dict(effects),
        rules=rules,
        exclude_seen=settings.exclude_seen,
        only_seen=settings.only_seen,
        leave_out=list(request.leave_out),
        max_per_category=(cap.count, min(cap.within or settings.k, settings.k)) if cap else None,
        tables=tables.folders,
        applied={
            key: rule.recorded(value)
            for key, rule in RULES.items()
            if (value := getattr(settings, key))
        },
    )
