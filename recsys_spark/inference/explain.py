"""`explain`: where an item is in a user's lists or why it is not, and what makes up its score."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import EVERY_EVENT, History, rated_users
from recsys_spark.dataset.watching import BEGUN, WATCHED
from recsys_spark.errors import InputError
from recsys_spark.inference.explain_content import content_contributions
from recsys_spark.inference.explain_groups import group_reasons
from recsys_spark.inference.explain_ranker import reasons
from recsys_spark.ingest.catalogue import look_up_titles
from recsys_spark.models.als.fold_in import ItemSide
from recsys_spark.models.base import Model
from recsys_spark.models.registry import spec_class
from recsys_spark.recommend.rules.base import Question
from recsys_spark.recommend.rules.registry import FILTERS, REORDERINGS
from recsys_spark.runs import models
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.runs.manifest import ListFacts
from recsys_spark.runs.served_tables import list_table
from recsys_spark.runs.store import Run, RunStore

Row = dict[str, Any]


def explain(
    spark: SparkSession, config: Config, user: str, item: str, run_id: str | None, limit: int
) -> dict[str, Any]:
    """Returns the item's place in each list, ALS's score for it, and any ranker's reasons."""
    store = RunStore(spark, config.output.path)
    run = store.open(run_id) if run_id else store.open_live()
    is_ranked = run.manifest.ranked_by
    data, model = open_dataset(run), models.load(run, run.spark_engine)
    side = ItemSide.from_model(model, data) if spec_class(model.summary).folds_in else None
    ids = data.items.ids
    lead = data.lead_ids(pa.array([item]))[0].as_py()
    target, history = ids.index(lead).as_py(), _history(run, data, model, user)
    if target < 0 and not _is_in_catalogue(run, item):
        raise InputError(
            f"Run {run.id} has no rating of the item {item!r}, so no score to explain. It is "
            "blocked, filtered out or without events in the window, and in no catalogue."
        )
    score, rows = None, list[Row]()
    if side and target >= 0:
        score, rows = _contributions(run, side, history, target, ids, limit)
    elif target < 0 or spec_class(model.summary).reads_catalogue:
        score, rows = content_contributions(run, data, history, lead, limit)
    titles = look_up_titles(
        spark, config.catalogue, [item, *filter(None, (row["item"] for row in rows))]
    )
    rows = [{"title": titles.get(row["item"])} | row for row in rows]
    found: dict[str, Any] = {
        "user": user,
        "item": item,
        "title": titles.get(item),
        "run_id": run.id,
    }
    has_lists = "recommend" in run.manifest.seconds
    found["lists"] = (
        listings(run, data, history, item, target if target >= 0 else None) if has_lists else {}
    )
    found |= {
        "score": score,
        "contributions": rows,
        "by_content": bool(rows) and (target < 0 or not side),
    }
    if is_ranked:
        seen, is_listed = config.recommend.exclude_seen, has_lists and found["lists"][MAIN]["rank"]
        found["ranker"] = reasons(run, history, lead, seen, limit, bool(is_listed))
    return found


def _is_in_catalogue(run: Run, item: str) -> bool:
    return run.has("titles") and bool(run.rows_with("titles", "item", [item]))


def _contributions(
    run: Run, side: ItemSide, user: pa.RecordBatch, target: int, ids: pa.Array, limit: int
) -> tuple[float, list[dict[str, Any]]]:
    """Returns the score, and the `limit` ratings that contribute most to it.

    Further rows cover the other items, the biases and any remainder, so all add up to the score.
    """
    vector, (_, items, ratings, *_) = (
        user["features"].flatten().to_numpy(),
        History.from_batch(user),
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
    return score, rows


def _history(run: Run, data: Dataset, model: Model, user: str) -> pa.RecordBatch:
    """Returns the user's row of the histories, with their stored embedding."""
    row = rated_users(data.histories).where("user", user, user).collect()
    if not row:
        raise InputError(
            f"Run {run.id} has no rating by the user {user!r}, so no score to explain. "
            "`show` says where their list came from."
        )
    index = row["index"][0].as_py()
    features = model.user_embeddings.where("index", index, index).collect()["features"]
    return row.append_column("features", features if len(features) else pa.nulls(1, features.type))


def listings(
    run: Run, data: Dataset, history: pa.RecordBatch, item: str, index: int | None
) -> dict[str, Row]:
    """Returns, for each list, the item's `rank` and `source`, or else the `reasons` against it."""
    user = history["user"][0].as_py()
    rows: dict[str, Row] = {
        name: next(iter(run.rows_with(list_table(name), "user", [user])), {"items": []})
        for name in (MAIN, *run.manifest.carousels)
    }
    found = {}
    for name, row in rows.items():
        if item in row["items"]:
            at = row["items"].index(item)
            found[name] = {"rank": at + 1, "source": row["sources"][at], "reasons": []}
            continue
        reasons: list[str] = []
        if facts := run.manifest.served_lists.get(name):  # a run of release 0.2 has none
            ratings = 0 if index is None else data.item_counts[index]
            asked = Question(run, facts, user, item, index, ratings, row["items"])
            reasons += _filter_reasons(asked, item)
            if data.groups and data.groups.members(pa.array([item]))[0] >= 0:
                reasons += group_reasons(data, asked, history, partial(_filter_reasons, asked))
            else:
                reasons += _history_reasons(run, data, facts, user, item)
            shown = (other for other in facts.leave_out if _has_group(data, rows[other], item))
            reasons += [f"the list {other} shows it" for other in shown]
            reasons = reasons or [reason for rule in REORDERINGS for reason in rule.reasons(asked)]
        if index is None and not (reasons or (facts and facts.effects.get("entries_of_new_items"))):
            reasons = ["it has no rating yet, and no list of this kind has such an item"]
        reasons = reasons or [f"it ranks below the list's {len(row['items'])} items"]
        found[name] = {"rank": None, "source": None, "reasons": reasons}
    return found


def _filter_reasons(asked: Question, item: str) -> list[str]:
    return [reason for rule in FILTERS for reason in rule.reasons(asked._replace(item=item))]


def _has_group(data: Dataset, row: Row, item: str) -> bool:
    own, *others = data.lead_ids(pa.array([item, *row["items"]])).to_pylist()
    return own in others


def _history_reasons(
    run: Run, data: Dataset, facts: ListFacts, user: str, item: str
) -> Iterator[str]:
    pairs = (row for name in ("ratings", "unrated") for row in run.rows_with(name, "user", [user]))
    own = next((row for row in pairs if row["item"] == item), None)
    own = None if own and own.get(WATCHED) is not None and own[WATCHED] < BEGUN else own

    def has(behaviours: int) -> bool:
        return bool(own and (behaviours == EVERY_EVENT or own.get("behaviours", 0) & behaviours))

    if facts.only_seen:
        is_disliked = own and own.get("rating", float("inf")) <= data.neutral
        if is_disliked or not has(data.purchases(facts.exclude_seen) or EVERY_EVENT):
            yield "the list has only the user's own items, and this is not one"
    elif has(data.seen_by(facts.exclude_seen)):
        yield "the user has seen it"
    folder = facts.tables.get("external")
    if folder and not any(item in row["items"] for row in run.rows_with(folder, "user", [user])):
        yield "it is not in the user's external list"
