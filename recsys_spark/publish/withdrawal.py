"""Removes ids that are blocked or denied today from lists that were made earlier.

Readers may be using a run's files, so they never change. A copy without those ids goes live.
"""

import logging
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache as cached
from functools import partial, reduce
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.publishing import Gate
from recsys_spark.config.schema import Config
from recsys_spark.engine.base import BatchFunction, Cache
from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.engine.storage.location import Location, is_draft
from recsys_spark.errors import Held
from recsys_spark.ingest.block_lists import read_block_lists, without_ids
from recsys_spark.recommend.editing import Repair, without_items
from recsys_spark.recommend.loading import listable_items
from recsys_spark.recommend.rules.deny import DENIED
from recsys_spark.recommend.rules.registry import REORDERINGS
from recsys_spark.recommend.stored_lists import count_lists
from recsys_spark.runs import served_tables
from recsys_spark.runs.leases import Lease
from recsys_spark.runs.served_tables import (
    BY_STORE,
    CAROUSELS,
    FALLBACKS,
    OF_ITEMS,
    RECOMMENDATIONS,
    list_name,
)
from recsys_spark.runs.stages import TABLES
from recsys_spark.runs.store import Run, RunStore
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.tables.id_lists import read_ids

log = logging.getLogger(__name__)

_CAROUSEL_FOLDERS = CAROUSELS, FALLBACKS, BY_STORE  # each has a table for a carousel


@dataclass(frozen=True)
class _Removal:
    users: DataFrame | None  # with the column user
    blocked_items: DataFrame | None  # with the column item; these also lose their own item lists
    denied: DataFrame | None  # with the column id: every item that no list may hold, old or new
    listed: Any  # an Arrow batch of the newly denied ids that the run's lists may hold
    by_carousel: dict[str, pa.Array]  # each carousel's listed ids that its own `deny` now has

    def changes(self, run: Run) -> bool:
        item_tables = (name for name in served_tables.run_tables(run.manifest) if name in OF_ITEMS)
        keys = [
            (self.users, RECOMMENDATIONS),
            *((self.blocked_items, name) for name in item_tables),
        ]
        return bool(self.listed or self.by_carousel) or any(
            ids and not run.read(name).join(ids, ids.columns, "left_semi").isEmpty()
            for ids, name in keys
        )


def without_blocked(run: Run, store: RunStore, config: Config, lock: Lease) -> Run:
    """Returns the run if it serves nothing that is blocked or denied, or else a cleaned copy."""
    with explaining_read_failures():
        removal = _removal_for(run, config)
        if not removal.changes(run):
            return run
        _check_keeps_enough(run, removal, config.gate)
        name = f"{run.manifest.origin[:100]}-without-{secrets.token_hex(3)}"
        manifest = run.manifest.model_copy(deep=True)
        manifest.run_id, manifest.copy_of = name, run.manifest.origin
        manifest.exports, manifest.status = {}, "unfinished"
        copy = store.add(manifest.model_copy(update={"seconds": {}}))
        copy.hold(lock)
        _copy_tables(run, copy, removal)
    counts = cached(lambda table: count_lists(copy.read(table)))
    manifest.counts |= counts(RECOMMENDATIONS)
    log.info("Run %s is run %s without what is blocked or denied today", name, run.id)
    manifest.counts["users"] = copy.read("users").count()
    for name in filter(copy.has, OF_ITEMS):
        manifest.counts[f"{name}_lists"] = copy.read(name).count()
    for name, by_store in manifest.by_store.items():
        by_store.rows = copy.read(served_tables.by_store_table(name)).count()
    for name, facts in manifest.served_lists.items():
        facts.counts |= counts(served_tables.list_table(name))
    manifest.seconds.setdefault("export", 0.0)
    manifest.exit_status, manifest.error = 0, None
    copy.manifest = manifest
    return copy


def _removal_for(run: Run, config: Config) -> _Removal:
    blocked, deny = read_block_lists(run.folder.session, config), config.recommend.deny
    today = [blocked["item"].toDF("id")] if "item" in blocked else []
    today += [read_ids(run.folder.spark, deny, "recommend.deny", "id")] if deny else []
    own = dict(_denied_by_carousels(run, config))
    if not today:
        return _Removal(blocked.get("user"), None, None, None, own)
    denied = new = reduce(DataFrame.union, today)
    if run.has(DENIED):
        stored = run.read(DENIED)
        denied, new = denied.union(stored), new.join(stored, "id", "left_anti")
    listed = from_frame(listable_items(run).join(new, "id", "left_semi").distinct()).collect()
    return _Removal(blocked.get("user"), blocked.get("item"), denied.distinct(), listed, own)


def _denied_by_carousels(run: Run, config: Config) -> Iterator[tuple[str, pa.Array]]:
    for name, settings in config.lists.items():
        if settings.deny and name in run.manifest.carousels:
            denied = read_ids(run.folder.spark, settings.deny, f"lists.{name}.deny", "id")
            lists = map(run.read, filter(run.has, (f"{kind}/{name}" for kind in _CAROUSEL_FOLDERS)))
            ids = reduce(DataFrame.union, (each.select(F.explode("items")) for each in lists))
            if found := from_frame(
                ids.toDF("id").join(denied, "id", "left_semi").distinct()
            ).collect():
                yield name, found["id"]


def _check_keeps_enough(run: Run, removal: _Removal, gate: Gate) -> None:
    """Guards against a broken deny list. Entries that a rule then drops do not count as lost."""
    if not gate.enabled:
        return
    lists = without_ids(run.read(RECOMMENDATIONS), ["user"], removal.users)
    entries = without_ids(lists.select(F.explode("items").alias("id")), ["id"], removal.denied)
    if (kept := entries.count() / max(1, run.manifest.counts["entries"])) < gate.min_lists_share:
        raise Held(
            f"Run {run.id} would lose {1 - kept:.0%} of its entries to what is blocked or denied "
            "today. Check those lists, or if they are right add --set gate.min_lists_share=0."
        )


def _copy_tables(run: Run, copy: Run, removal: _Removal) -> None:
    with Cache(run.spark_engine) as cache:
        clean_lists = cached(partial(_cleaner, run, removal, cache))

        def copy_folder(folder: Location, name: str) -> None:
            children = [child for child in folder.children() if not is_draft(child.name)]
            if any(child.name.endswith(".parquet") for child in children):
                _copy_table(run, copy, name, removal, clean_lists)
                children = [child for child in children if child.name.endswith(".json")]
            elif not folder.is_folder():
                (copy.folder / name).write_text(folder.read_text())
            for child in children:
                copy_folder(child, f"{name}/{child.name}")

        for folder in run.folder.children():
            if folder.name in TABLES:
                copy_folder(folder, folder.name)
    if removal.denied:
        copy.write(DENIED, removal.denied)


def _cleaner(run: Run, removal: _Removal, cache: Cache, name: str) -> BatchFunction:
    """Returns a function that removes the items from the named lists, and reapplies the rules."""
    none = pa.array([], pa.string())
    ids = [removal.listed["id"] if removal.listed else none, removal.by_carousel.get(name, none)]
    repairs: list[Repair | None] = []
    if (facts := run.manifest.served_lists.get(name)) and any(map(len, ids)):
        listable = from_frame(listable_items(run))
        repairs = [rule.repair(run, facts, listable, cache) for rule in REORDERINGS]
    return partial(without_items, cache.share(pa.concat_arrays(ids)), [*filter(None, repairs)])


def _copy_table(
    run: Run, copy: Run, name: str, removal: _Removal, clean_lists: Callable[[str], BatchFunction]
) -> None:
    """Leaves out blocked users' rows, blocked items' own lists, and denied items in any list."""
    has_lists = name.partition("/")[0] in (RECOMMENDATIONS, *served_tables.BESIDE_THE_MAIN_LIST)
    stored = run.read(name)
    if has_lists and list_name(name) in OF_ITEMS:
        kept = without_ids(stored, ["item"], removal.blocked_items)
    else:
        columns = {"users": ["id"], "rejected": stored.columns[:1]}.get(name, ["user", "friend"])
        kept = without_ids(stored, columns, removal.users)
    if has_lists:
        stamped = kept.withColumn("run_id", F.lit(copy.id)) if "run_id" in kept.columns else kept
        lists = from_frame(stamped)
        copy.save(name, lists.map(clean_lists(list_name(name)), lists.schema))
    elif kept is stored and run.folder.local_path:  # elsewhere, the tasks share the copying
        (run.folder / name).copy_to(copy.folder / name)
    else:
        copy.write(name, kept)
