"""Looks up one user's history and list in a stored run."""

from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.schema import Config
from recsys_spark.errors import InputError
from recsys_spark.ingest.catalogue import titles_of
from recsys_spark.runs.store import RunStore


def describe_user(
    spark: SparkSession, config: Config, user: str, run_id: str | None, limit: int
) -> dict[str, Any]:
    """Returns the user's `limit` highest ratings and first `limit` recommendations.

    An item that was filtered out, or seen before the window, has no rating.
    """
    store = RunStore(spark, config.output.path)
    run = store.open(run_id) if run_id else store.open_live()
    if "recommend" not in run.manifest.seconds:
        raise InputError(f"Run {run.id} has no lists yet. Run its remaining stages first.")
    is_user = F.col("user") == F.lit(user)
    listed = run.read("recommendations").where(is_user).first()
    if listed is None:
        raise InputError(
            f"Run {run.id} has no list for the user {user!r}, who is blocked or has no events in "
            "the window. Ids are text: letter case and leading zeros count."
        )
    seen = run.read("ratings").unionByName(run.read("unrated"), allowMissingColumns=True)
    ratings = seen.where(is_user).orderBy(F.desc_nulls_last("rating"), "item")
    history = [{"item": row.item, "rating": row.rating} for row in ratings.take(limit)]
    entries = zip(listed["items"][:limit], listed.scores, listed.sources, strict=False)
    recommended = [{"item": item, "score": score, "source": by} for item, score, by in entries]
    group = listed.asDict().get("group")
    for row, strategy in zip(recommended, listed.strategies if group else (), strict=False):
        row["strategy"] = strategy
    if config.catalogue:
        titles = titles_of(spark, config.catalogue, [row["item"] for row in history + recommended])
        for row in history + recommended:
            row["title"] = titles.get(row["item"])
    return {
        "user": user,
        "run_id": run.id,
        "date": str(run.manifest.date),
        **({"group": group} if group else {}),
        "history": history,
        "recommendations": recommended,
    }
