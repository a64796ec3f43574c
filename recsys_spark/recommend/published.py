"""Converts lists to their published schema, with source names, the date and the run id."""

from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark import Accumulator
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.recommend.sources import ListSource
from recsys_spark.spark import arrow

_REST = "items array<string>, scores array<float>, sources array<string>, date date, run_id string"

Counts = dict[str, Accumulator[int]]


def as_published(
    lists: arrow.Batches, model: str, day: date, run_id: str, key: str = "user"
) -> tuple[arrow.Batches, Counts]:
    """Returns the published table, and counters that are valid once it has been written.

    Columns: `key`, items, scores, sources, date, run_id. Counters: lists, entries, and
    popular_lists (those that start with a popular item).
    """
    context = lists.context
    counts = {name: context.accumulator(0) for name in ("lists", "popular_lists", "entries")}
    return lists.map(
        partial(_publish, key, model, day, run_id, counts), f"{key} string, {_REST}"
    ), counts


def _publish(
    key: str, model: str, day: date, run_id: str, counts: Counts, lists: pa.RecordBatch
) -> list[pa.RecordBatch]:
    lengths, sources = lists["items"].value_lengths().to_numpy(), lists["sources"].flatten()
    indptr = np.concatenate([[0], np.cumsum(lengths)])
    counts["lists"].add(len(lists))
    counts["entries"].add(int(indptr[-1]))
    counts["popular_lists"].add(
        int((sources.to_numpy()[indptr[:-1][lengths > 0]] == ListSource.POPULAR).sum())
    )
    columns = {
        key: lists["user"],
        **{name: lists[name] for name in ("items", "scores")},
        "sources": arrow.lists_of(
            indptr, pa.DictionaryArray.from_arrays(sources, ListSource.names(model))
        ),
        "date": pa.repeat(day, len(lists)),
        "run_id": pa.repeat(run_id, len(lists)),
    }
    return [pa.record_batch(columns)]


def count_lists(lists: DataFrame) -> dict[str, int]:
    """Computes the counters of `as_published` from a stored table."""
    counts = lists.agg(
        F.count("*").alias("lists"),
        F.count_if(F.array_contains(F.slice("sources", 1, 1), "popular")).alias("popular_lists"),
        F.sum(F.size("items")).alias("entries"),
    )
    return counts.collect()[0].asDict()
