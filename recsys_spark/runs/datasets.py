"""Opens a run's dataset and its events, on the engine that suits their size."""

from __future__ import annotations

from datetime import date
from functools import partial
from typing import TYPE_CHECKING

from recsys_spark.dataset.behaviours import Behaviours
from recsys_spark.dataset.dataset import Dataset, IdMap
from recsys_spark.dataset.groups import Groups
from recsys_spark.dataset.histories import day_number
from recsys_spark.engine.base import Engine
from recsys_spark.kernels import bounds
from recsys_spark.runs.days import serving_day
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.results import BehaviourFacts
from recsys_spark.runs.store import Run

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

SHOWN_TABLE, CATALOGUE_TABLE, GROUPS_TABLE = "shown", "catalogue", "groups"


def open_dataset(run: Run, engine: Engine | None = None) -> Dataset:
    """Opens the tables of the encode stage, by default on Spark. Nothing is read yet."""
    manifest, table = run.manifest, partial(run.table, engine=engine or run.spark_engine)
    has_groups = run.has(GROUPS_TABLE)
    assert manifest.date
    return Dataset(
        users=IdMap(table("users"), manifest.counts.get("users", 0)),
        items=IdMap(table("items"), manifest.counts["items"]),
        histories=table("histories"),
        item_stats=table("item_stats"),
        neutral=manifest.neutral_rating,
        last_day=day_number(manifest.date),
        utc_offset=manifest.utc_offset,
        tracked=stored_behaviours(manifest),
        shown=table(SHOWN_TABLE) if manifest.impressions else None,
        catalogue=table(CATALOGUE_TABLE) if run.has(CATALOGUE_TABLE) else None,
        days_to_serving=max(1, (serving_day(manifest, date.max) - manifest.date).days),
        group_table=table(GROUPS_TABLE) if has_groups else None,
        member_stats=table("member_stats") if has_groups else None,
    )


def stored_groups(run: Run) -> Groups | None:
    if not run.has(GROUPS_TABLE):
        return None
    return Groups.from_table(run.table(GROUPS_TABLE, run.spark_engine))


def stored_members(run: Run) -> DataFrame | None:
    """The rows of the run's `Groups`, for Spark SQL."""
    return run.read(GROUPS_TABLE) if run.has(GROUPS_TABLE) else None


def by_group(run: Run, rows: DataFrame, column: str) -> DataFrame:
    """Replaces the item ids of that column with those by which the run's dataset knows them."""
    from pyspark.sql import functions as F

    if (members := stored_members(run)) is None:
        return rows
    leads = members.select(F.col("id").alias(column), "lead")
    joined = rows.join(leads, column, "left").withColumn(column, F.coalesce("lead", column))
    return joined.select(rows.columns)


def lead_ids(run: Run, ids: list[str]) -> dict[str, str]:
    """The same for a few ids."""
    rows = run.rows_with(GROUPS_TABLE, "id", ids) if run.has(GROUPS_TABLE) else []
    return dict(zip(ids, ids, strict=True)) | {row["id"]: row["lead"] for row in rows}


def engine_for(run: Run, *others: Run | None, entries: int = 0) -> Engine:
    """Returns the in-process engine if all these runs are small, and otherwise Spark.

    `entries` is the total length of any lists that are to be made.
    """
    manifests = [each.manifest for each in (run, *others) if each]
    items = max(each.counts.get("items", 0) for each in manifests)
    return run.spark_engine.for_size(max(map(_stored_rows, manifests)), items, entries)


def _stored_rows(manifest: Manifest) -> int:
    """At least as many as the run has of events and impressions."""
    rows, shown = manifest.counts.get("rows_read", 0), manifest.impressions
    return rows + (sum(shown.days.values()) if shown else 0)


def stored_bounds(run: Run) -> bounds.Bounds:
    """Reads the run's limits on outlying ratings. Runs of release 0.2 have none."""
    file = run.folder / bounds.FILE
    return bounds.Bounds.parse(file.read_text()) if file.exists() else bounds.UNBOUNDED


def stored_behaviours(manifest: Manifest) -> Behaviours | None:
    """Returns the behaviours with the weights that the run used, if it tracks them."""
    facts = list(manifest.behaviours.values())
    if not facts:
        return None
    return Behaviours(
        names=tuple(manifest.behaviours),
        weights=tuple(each.learned or each.weight for each in facts),
        kinds=tuple(each.kind for each in facts if each.kind is not None),
        target=sum(each.is_target << number for number, each in enumerate(facts)),
    )


def behaviour_facts(
    configured: Behaviours | None, used: Behaviours | None
) -> dict[str, BehaviourFacts]:
    """The reverse of `stored_behaviours`."""
    if not (configured and used):
        return {}
    return {
        name: BehaviourFacts(
            kind=used.kinds[number] if number < len(used.kinds) else None,
            weight=configured.weights[number],
            learned=None if used == configured else used.weights[number],
            is_target=bool(used.target >> number & 1),
        )
        for number, name in enumerate(used.names)
    }
