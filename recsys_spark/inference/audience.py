"""`users_for`: the users to tell about some items, by a run's ranker and under its rules."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from recsys_spark.config.recommend import MAIN, Recommend
from recsys_spark.dataset.dataset import Dataset, IdMap
from recsys_spark.dataset.groups import Groups
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Cache
from recsys_spark.engine.spark.engine import from_frame, to_frame
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import InputError
from recsys_spark.inference.audience_tasks import SCORED, best_users
from recsys_spark.recommend.loading import pairs_seen
from recsys_spark.recommend.new_item_tables import read_item_content, with_new_items
from recsys_spark.recommend.requests import ListRequest, Recommender
from recsys_spark.recommend.rules.base import CONTENT, Condition
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.stage import ListJob
from recsys_spark.recommend.stored_filters import stored_filters
from recsys_spark.runs import models
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.runs.store import Run
from recsys_spark.two_stage.model import load_two_stage

MOST_ITEMS, MOST_ROWS = 1000, 10_000_000


def users_for(run: Run, items: Sequence[str], k: int) -> DataFrame:
    """Returns each item's best `k` users. Columns: item, rank (from 1), user, score."""
    ids = pa.array(list(dict.fromkeys(items)), pa.string())
    if not (0 < len(ids) <= MOST_ITEMS and 0 < k * len(ids) <= MOST_ROWS):
        raise InputError(
            f"Give 1 to {MOST_ITEMS:,} items, and a k that makes 1 to {MOST_ROWS:,} rows in all."
        )
    if not (facts := run.manifest.served_lists.get(MAIN)) or run.manifest.status == "evaluated":
        raise InputError(f"Run {run.id} has no lists with recorded rules. Start a new `run`.")
    data = open_dataset(run)
    model = models.load(run, data.engine)
    ranker, tables = load_two_stage(run, model), _tables(run, data, ids)
    plain = {"exclude_seen": facts.exclude_seen, "sink_after": 0, "recent_releases_share": 0}
    request = ListRequest(Recommend.model_validate(plain | facts.rules.model_dump()), tables)
    with Cache(data.engine) as cache:
        recommender = Recommender(data, model, {MAIN: ranker} if ranker else {})
        job = ListJob(recommender, {MAIN: request}, cache)
        known = data.items.size + len(data.new_ids)
        score = partial(best_users, job.shards[MAIN], job.options[MAIN], ids, known, k)
        order = Window.partitionBy("item").orderBy(F.desc("score"), F.desc("match"), "user")
        found = to_frame(job.users.map(score, SCORED))
        found = found.withColumn("rank", F.row_number().over(order)).where(F.col("rank") <= k)
        found = run.spark_engine.backend.fixed(found.select("item", "rank", "user", "score"))
    return found.orderBy("item", "rank")


def summary(run: Run, items: Sequence[str], k: int, out: str | None, most: int) -> dict[str, Any]:
    """Returns each item's number of users, and the `most` first rows. All rows go to `out`."""
    folder = Location(run.folder.spark, out) if out else None
    if folder and folder.exists():
        raise InputError(f"{folder.shown} exists already. Give --out a new folder.")
    found = users_for(run, items, k)
    if folder:
        from_frame(found).save(folder)
    counts = dict.fromkeys(items, 0) | dict(map(tuple, found.groupBy("item").count().collect()))
    rows = found.where(F.col("rank") <= max(1, most // len(counts))).collect()
    return {"run_id": run.id, "counts": counts, "users": [row.asDict() for row in rows]}


def _tables(run: Run, data: Dataset, ids: pa.Array) -> SideTables:
    """Returns the main list's filters, with the content of any of `ids` that have no rating."""
    tables = replace(stored_filters(run, data), unrated=pairs_seen(run))
    passing = tables.passing(data.engine.table(pa.table({"id": ids}))).collect()["id"]
    if barred := set(ids.to_pylist()) - set(passing.to_pylist()):
        raise InputError(
            f"The rules of run {run.id} let no list hold {min(barred)!r}, for example because it "
            "has not been released. `explain` says why."
        )
    if tables.stores:
        homes = run.table(f"{tables.folders['availability']}/homes", data.engine)
        tables = replace(tables, stores=tables.stores._replace(homes=homes))
    if data.groups:
        _check_no_special(data.groups, ids)
        tables = replace(tables, conditions=(*tables.conditions, _no_other_variants(data, ids)))
    leads = IdMap.from_ids(data.lead_ids(ids).unique(), data.engine)
    if not len(unrated := leads.ids.filter(~leads.is_in(data.items.table))):
        return tables
    described = run.batch_with(CONTENT, "id", unrated.to_pylist()) if run.has(CONTENT) else None
    if unknown := set(unrated.to_pylist()) - set(described["id"].to_pylist() if described else ()):
        raise InputError(
            f"Run {run.id} has neither a rating nor the content of {min(unknown)!r}. Check the id. "
            "A new item needs catalogue.released."
        )
    content = read_item_content(run.table(CONTENT, data.engine), data, {MAIN: unrated})
    assert content
    return with_new_items(tables, content, unrated, 1, fill=False)


def _check_no_special(groups: Groups, ids: pa.Array) -> None:
    is_special = (groups.episodes > 0)[groups.by_member] & ~arrow.to_numpy(
        groups.rows["is_episode"]
    )
    if specials := set(ids.to_pylist()) & set(groups.ids.filter(is_special).to_pylist()):
        raise InputError(f"{min(specials)!r} is a special, which no list holds. Give it a number.")


def _no_other_variants(data: Dataset, ids: pa.Array) -> Condition:
    """Any variant may be chosen for a user, and so only those that are asked about remain."""
    groups = data.groups
    assert groups
    others = (
        np.isin(groups.by_member, groups.numbers(ids)) & (groups.episodes == 0)[groups.by_member]
    )
    others[(asked := groups.members(ids))[asked >= 0]] = False
    return Condition("deny", data.engine.table(pa.table({"id": groups.ids.filter(others)})), False)
