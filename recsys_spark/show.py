"""One user's history and list, from a stored run."""

from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.schema import Config
from recsys_spark.errors import InputError
from recsys_spark.ingest.catalogue import read_titles
from recsys_spark.ingest.failures import explaining_read_failures
from recsys_spark.runs.store import RunStore


def describe_user(
    spark: SparkSession, config: Config, user: str, run_id: str | None, limit: int
) -> dict[str, Any]:
    """The user's `limit` highest ratings and best recommendations.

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
    _add_titles(spark, config, history + recommended)
    return {
        "user": user,
        "run_id": run.id,
        "date": str(run.manifest.date),
        "history": history,
        "recommendations": recommended,
    }


def _add_titles(spark: SparkSession, config: Config, entries: list[dict[str, Any]]) -> None:
    with explaining_read_failures():
        catalogue = read_titles(spark, config.catalogue)
        if catalogue is None:
            return
        wanted = catalogue.where(F.col("item").isin([entry["item"] for entry in entries]))
        titles = dict(map(tuple, wanted.groupBy("item").agg(F.max("title")).collect()))
    for entry in entries:
        entry["title"] = titles.get(entry["item"])
