"""Explains how an item's content matches a user, by the user's items that it is like."""

from typing import Any

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.content import ItemContent, rows_for
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import History
from recsys_spark.dataset.words import with_terms
from recsys_spark.models.content_tasks import (
    LASTING_TASTES,
    RECENT_INTERESTS,
    as_matrix,
    profile_weights,
)
from recsys_spark.recommend.rules.base import CONTENT
from recsys_spark.runs.store import Run


def content_contributions(
    run: Run, data: Dataset, user: pa.RecordBatch, item: str, limit: int
) -> tuple[float | None, list[dict[str, Any]]]:
    """Returns the match with the user's whole profile, and the ratings that add most to it."""
    if not (content := _content_with(run, data, item)):
        return None, []
    position = content.ids.index(item).as_py()
    profile = RECENT_INTERESTS if position < content.rated else LASTING_TASTES
    liked, weights = profile_weights(profile, History.from_batch(user).liked(data.neutral))
    vectors = as_matrix(content.vectors)
    cosines = vectors[liked.items] @ vectors[[position]].T
    parts = weights * cosines.toarray()[:, 0]
    order = np.argsort(-parts, kind="stable")[: np.count_nonzero(parts)]
    rows: list[dict[str, Any]] = [
        {
            "item": data.items.ids[int(liked.items[at])].as_py(),
            "rating": float(liked.ratings[at]),
            "contribution": float(parts[at]),
        }
        for at in order[:limit]
    ]
    if len(others := order[limit:]):
        rest = {"contribution": float(parts[others].sum()), "title": f"{len(others):,} other items"}
        rows.append({"item": None, "rating": None, **rest})
    return float(parts.sum()), rows


def _content_with(run: Run, data: Dataset, item: str) -> ItemContent | None:
    if data.content and data.content.ids.index(item).as_py() >= 0:
        return data.content
    if not run.has(CONTENT):
        return None
    new = pa.array([item], pa.string())
    rows = rows_for(run.table(CONTENT, data.engine), pa.concat_arrays([data.items.ids, new]))
    return ItemContent.for_items(with_terms(rows), data.items.ids, new)
