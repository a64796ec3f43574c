"""Lists in the form that readers get: each item with its source, each row with its run."""

from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import Accumulator

from recsys_spark import arrow

POPULAR = "popular"
SCHEMA = (
    "user string, items array<string>, scores array<float>, sources array<string>, "
    "date date, run_id string"
)

Counts = dict[str, Accumulator[int]]


def as_published(
    lists: arrow.Batches, model: str, day: date, run_id: str
) -> tuple[arrow.Batches, Counts]:
    """The table, and counts of its rows, which hold once it has been written."""
    context = lists.source.sparkSession.sparkContext
    counts = {name: context.accumulator(0) for name in ("lists", "popular_lists", "entries")}
    return lists.map(partial(_publish, model, day, run_id, counts), SCHEMA), counts


def _publish(model: str, day: date, run_id: str, counts: Counts, lists: Any) -> list[Any]:
    lengths, learned = lists["items"].value_lengths().to_numpy(), lists["learned"].to_numpy()
    runs = np.column_stack([learned, lengths - learned]).reshape(-1)
    is_popular = np.repeat(np.tile(np.arange(2, dtype=np.int8), len(lists)), runs)
    starts = np.concatenate([[0], np.cumsum(lengths)])
    counts["lists"].add(len(lists))
    counts["entries"].add(int(starts[-1]))
    counts["popular_lists"].add(int(((learned == 0) & (lengths > 0)).sum()))
    columns = {
        **{name: lists[name] for name in ("user", "items", "scores")},
        "sources": arrow.lists_of(starts, pa.array([model, POPULAR]).take(is_popular)),
        "date": pa.repeat(day, len(lists)),
        "run_id": pa.repeat(run_id, len(lists)),
    }
    return [pa.record_batch(columns)]
