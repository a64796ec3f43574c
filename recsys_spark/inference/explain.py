"""Breaks one score down into the contributions of the user's ratings."""

from typing import Any

import numpy as np
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from recsys_spark.config.schema import Config
from recsys_spark.encoding.histories import rated_users, unpack
from recsys_spark.errors import InputError
from recsys_spark.inference.stored import item_side
from recsys_spark.ingest.catalogue import titles_of
from recsys_spark.kernels.arrays import Floats, Ints
from recsys_spark.runs.store import Run, RunStore
from recsys_spark.spark import arrow
from recsys_spark.stages import models, steps


def explain(
    spark: SparkSession, config: Config, user: str, item: str, run_id: str | None, limit: int
) -> dict[str, Any]:
    """Returns the user's score for the item, with its `limit` largest contributions.

    Further rows cover the other items, the biases and any remainder, so all add up to the score.
    """
    store = RunStore(spark, config.output.path)
    run = store.open(run_id) if run_id else store.open_live()
    side, ids = item_side(run), steps.encoded(run).items.ids
    target, (vector, items, ratings) = ids.index(item).as_py(), _user(run, user)
    if target < 0:
        raise InputError(
            f"Run {run.id} has no rating of the item {item!r}, so no score to explain."
        )
    score = float(vector @ side.vectors[target])
    parts, baseline = side.contributions(items, ratings, target)
    order = np.argsort(-np.abs(parts), kind="stable")
    shown, others = sorted(order[:limit], key=lambda at: -parts[at]), order[limit:]
    rows = [
        {
            "item": ids[int(items[at])].as_py(),
            "rating": float(ratings[at]),
            "contribution": parts[at],
        }
        for at in shown
    ]
    titles = titles_of(spark, config.catalogue, [item, *(row["item"] for row in rows)])
    rows = [row | {"title": titles.get(row["item"])} for row in rows]
    drifts = "timeline" in run.manifest.model
    rest = {
        f"{len(others):,} other items": parts[others].sum(),
        "the global and the item's bias": baseline,
        "drift over time" if drifts else "the solver's approximation": score
        - baseline
        - parts.sum(),
    }
    rows += [
        {"item": None, "rating": None, "contribution": float(size), "title": label}
        for label, size in rest.items()
        if abs(size) > 1e-6
    ]
    head = {"user": user, "item": item, "title": titles.get(item), "run_id": run.id}
    return head | {"score": score, "contributions": rows}


def _user(run: Run, user: str) -> tuple[Floats, Ints, Floats]:
    """Returns the user's stored vector, and the item indices and ratings of their history."""
    history = rated_users(run.read("histories")).where(F.col("user") == F.lit(user))
    features = models.load(run).user_embeddings
    row = arrow.collect(history.join(features, "index", "inner"))
    if row is None:
        raise InputError(
            f"Run {run.id} has no rating by the user {user!r}, so no score to explain. "
            "`show` says where their list came from."
        )
    return row["features"].flatten().to_numpy(), unpack(row, "items")[1], unpack(row, "ratings")[1]
