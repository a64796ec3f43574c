"""Converts lists to their published schema, with source names, the date and the run id."""

from collections.abc import Sequence
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark import Accumulator
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.engine import arrow
from recsys_spark.recommend.decoding import PROPENSITIES
from recsys_spark.recommend.sources import ListSource

_REST = "items array<string>, scores array<float>, sources array<string>, date date, run_id string"

ENTRIES_FROM = "entries_from_"

Counts = dict[str, Accumulator[int]]


def as_published(
    lists: arrow.Batches,
    model: str,
    day: date,
    run_id: str,
    key: str = "user",
    labels: Sequence[str] = (),
    counted: Sequence[str] = (),
) -> tuple[arrow.Batches, Counts]:
    """Returns the published table, and counters that are valid once it has been written.

    Columns: `key`, items, scores, sources, date, run_id, and any propensities. Counters: lists,
    entries, popular_lists (those that start with a popular item), and entries_from_<label> for
    each of a ranker's sources and of the `counted` ones.
    """
    counters = "lists", "popular_lists", "entries", *(ENTRIES_FROM + label for label in labels)
    counters += tuple(ENTRIES_FROM + source for source in counted)
    counts = {name: lists.context.accumulator(0) for name in counters}
    publish = partial(_publish, key, ListSource.names(model, labels), day, run_id, counts)
    return lists.map(
        publish, f"{key} string, {_REST}{PROPENSITIES * ('explore' in counted)}"
    ), counts


def _publish(
    key: str, names: list[str], day: date, run_id: str, counts: Counts, lists: pa.RecordBatch
) -> list[pa.RecordBatch]:
    lengths, sources = lists["items"].value_lengths().to_numpy(), lists["sources"].flatten()
    indptr = np.concatenate([[0], np.cumsum(lengths)])
    counts["lists"].add(len(lists))
    counts["entries"].add(int(indptr[-1]))
    counts["popular_lists"].add(
        int((sources.to_numpy()[indptr[:-1][lengths > 0]] == ListSource.POPULAR).sum())
    )
    for code, name in enumerate(names):
        if ENTRIES_FROM + name in counts:
            counts[ENTRIES_FROM + name].add(int(np.count_nonzero(sources.to_numpy() == code)))
    columns = {
        key: lists["user"],
        **{name: lists[name] for name in ("items", "scores")},
        "sources": arrow.lists_of(indptr, pa.DictionaryArray.from_arrays(sources, names)),
        "date": pa.repeat(day, len(lists)),
        "run_id": pa.repeat(run_id, len(lists)),
        **{name: lists[name] for name in lists.schema.names if name == "propensities"},
    }
    return [pa.record_batch(columns)]


def without_stamps(lists: pa.RecordBatch, model: str) -> pa.RecordBatch:
    """A few lists in their published form, with only the columns items, scores and sources."""
    names, text = ListSource.names(model), pa.list_(pa.string())
    sources = [[names[code] for code in each] for each in lists["sources"].to_pylist()]
    items = pa.array(lists["items"].to_pylist(), text)
    return pa.record_batch(
        {"items": items, "scores": lists["scores"], "sources": pa.array(sources, text)}
    )


def not_explored(lists: DataFrame) -> DataFrame:
    """Adds the propensities of lists in which nothing was drawn at random."""
    return lists.withColumn("propensities", F.expr("array_repeat(1F, size(items))"))


def count_lists(lists: DataFrame) -> dict[str, int]:
    """Computes the counters of `as_published` from a stored table."""
    counts = lists.agg(
        F.count("*").alias("lists"),
        F.count_if(F.array_contains(F.slice("sources", 1, 1), "popular")).alias("popular_lists"),
        F.sum(F.size("items")).alias("entries"),
    )
    return counts.collect()[0].asDict()
