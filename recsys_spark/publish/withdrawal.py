"""Keeps whatever is blocked or denied today from going live with lists that were made earlier.

Readers may be using a run's files, so they never change. A copy without those ids goes live.
"""

import logging
import secrets
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from pyspark import Broadcast
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.schema import Config
from recsys_spark.errors import Held
from recsys_spark.ingest.block_lists import read_block_lists, without_ids
from recsys_spark.io.tables.failures import explaining_read_failures
from recsys_spark.io.tables.id_lists import read_ids
from recsys_spark.recommend.published import count_lists
from recsys_spark.recommend.removal import without_items
from recsys_spark.recommend.side_tables import stored_eligibility
from recsys_spark.runs.leases import Lease
from recsys_spark.runs.stages import TABLES
from recsys_spark.runs.store import Run, RunStore
from recsys_spark.spark import arrow
from recsys_spark.storage.location import Location, is_draft

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Removal:
    users: DataFrame | None  # user
    blocked_items: DataFrame | None  # item: these also lose their own list of similar items
    denied: DataFrame | None  # id: all that may be in no list, the run's own denied items too
    listed: Any  # as an Arrow batch, those of them that the run's lists may hold

    def changes(self, run: Run) -> bool:
        keys = [(self.users, "recommendations")] + [(self.blocked_items, "similar")] * run.has(
            "similar"
        )
        return self.listed is not None or any(
            ids and not run.read(name).join(ids, ids.columns, "left_semi").isEmpty()
            for ids, name in keys
        )


def without_blocked(run: Run, store: RunStore, config: Config, lock: Lease) -> Run:
    """The run itself if it serves nothing that is blocked or denied, and otherwise a new copy."""
    with explaining_read_failures():
        removal = _removal_for(run, config)
        if not removal.changes(run):
            return run
        name = f"{run.manifest.origin[:100]}-without-{secrets.token_hex(3)}"
        fields = {
            "run_id": name,
            "copy_of": run.manifest.origin,
            "exports": {},
            "status": "unfinished",
        }
        manifest = run.manifest.model_copy(update=fields, deep=True)
        copy = store.add(manifest.model_copy(update={"seconds": {}}))
        copy.hold(lock)
        _copy_tables(run, copy, removal)
    manifest.counts |= count_lists(copy.read("recommendations"))
    kept = (manifest.counts["entries"] or 0) / max(1, run.manifest.counts["entries"])
    if config.gate.enabled and kept < config.gate.min_lists_share:
        copy.remove()
        raise Held(
            f"Run {run.id} would lose {1 - kept:.0%} of its entries to what is blocked or denied "
            "today. Check those lists, or if they are right add --set gate.min_lists_share=0."
        )
    log.info("Run %s is run %s without what is blocked or denied today", name, run.id)
    manifest.counts["users"] = copy.read("users").count()
    if copy.has("similar"):
        manifest.counts["similar_lists"] = copy.read("similar").count()
    manifest.seconds.setdefault("export", 0.0)
    manifest.exit_status, manifest.error = 0, None
    copy.manifest = manifest
    return copy


def _removal_for(run: Run, config: Config) -> _Removal:
    blocked, deny = read_block_lists(run.folder.session, config), config.recommend.deny
    today = [blocked["item"].toDF("id")] if "item" in blocked else []
    today += [read_ids(run.folder.spark, deny, "recommend.deny", "id")] if deny else []
    if not today:
        return _Removal(blocked.get("user"), None, None, None)
    denied = new = reduce(DataFrame.union, today)
    if stored := stored_eligibility(run).denied:
        denied, new = denied.union(stored), new.join(stored, "id", "left_anti")
    listed = arrow.collect(_listable(run).join(new, "id", "left_semi").distinct())
    return _Removal(blocked.get("user"), blocked.get("item"), denied.distinct(), listed)


def _listable(run: Run) -> DataFrame:
    """id: the rated items, and any others that are in a list. The catalogue bounds their number."""
    items = run.read("items").select("id")
    if run.manifest.serving or run.has("extras/content"):  # external lists, or new items
        return items.union(run.read("recommendations").select(F.explode("items")))
    return items


def _copy_tables(run: Run, copy: Run, removal: _Removal) -> None:
    spark = run.folder.spark
    items = spark.sparkContext.broadcast(removal.listed and removal.listed["id"])

    def copy_folder(folder: Location, name: str) -> None:
        children = [child for child in folder.children() if not is_draft(child.name)]
        if any(child.name.endswith(".parquet") for child in children):
            copy.write(name, _cleaned(run.read(name), name, copy.id, removal, items))
            children = [child for child in children if child.name.endswith(".json")]
        elif not folder.is_folder():
            (copy.folder / name).write_text(folder.read_text())
        for child in children:
            copy_folder(child, f"{name}/{child.name}")

    for folder in run.folder.children():
        if folder.name in TABLES:
            copy_folder(folder, folder.name)
    if removal.denied:
        copy.write("extras/denied", removal.denied)
    items.destroy()


def _cleaned(
    table: DataFrame, name: str, run_id: str, removal: _Removal, items: Broadcast[Any]
) -> DataFrame:
    """Without blocked users' rows, blocked items' own lists, and denied items in any list."""
    if name == "similar":
        table = without_ids(table, ["item"], removal.blocked_items)
    else:
        columns = {"users": ["id"], "rejected": table.columns[:1]}.get(name, ["user", "friend"])
        table = without_ids(table, columns, removal.users)
    if name not in ("recommendations", "similar"):
        return table
    lists = arrow.Batches.of(table.withColumn("run_id", F.lit(run_id)))
    if removal.listed:
        lists = lists.map(partial(without_items, items), lists.schema)
    return lists.frame()
