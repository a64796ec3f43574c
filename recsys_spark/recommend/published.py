"""Converts lists to their published schema, with source names, the date and the run id."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Counts, Table
from recsys_spark.recommend.decoding import PROPENSITIES
from recsys_spark.recommend.sources import ListSource

_REST = "items array<string>, scores array<float>, sources array<string>, date date, run_id string"

ENTRIES_FROM = "entries_from_"


def as_published(
    lists: Table,
    model: str,
    day: date,
    run_id: str,
    key: str = "user",
    labels: Sequence[str] = (),
    counted: Sequence[str] = (),
) -> tuple[Table, Callable[[], dict[str, int]]]:
    """Returns the published table, and what gives its counters once it has been written.

    Columns: `key`, items, scores, sources, date, run_id, and any propensities. Counters: lists,
    entries, popular_lists (those that start with a popular item), and entries_from_<label> for
    each of a ranker's sources and of the `counted` ones.
    """
    counters = "lists", "popular_lists", "entries", *(ENTRIES_FROM + label for label in labels)
    counters += tuple(ENTRIES_FROM + source for source in counted)
    counts = lists.engine.counts()
    publish = partial(_publish, key, ListSource.names(model, labels), day, run_id, counts)
    table = lists.map(publish, f"{key} string, {_REST}{PROPENSITIES * ('explore' in counted)}")
    return table, lambda: {name: counts.value[name] for name in counters}


def _publish(
    key: str, names: list[str], day: date, run_id: str, counts: Counts, lists: pa.RecordBatch
) -> list[pa.RecordBatch]:
    lengths, sources = lists["items"].value_lengths().to_numpy(), lists["sources"].flatten()
    indptr = np.concatenate([[0], np.cumsum(lengths)])
    codes = sources.to_numpy()
    found = Counter(
        {
            ENTRIES_FROM + name: int(np.count_nonzero(codes == code))
            for code, name in enumerate(names)
        }
    )
    popular = int((codes[indptr[:-1][lengths > 0]] == ListSource.POPULAR).sum())
    found.update(lists=len(lists), entries=int(indptr[-1]), popular_lists=popular)
    counts.add(found)
    columns = {
        key: lists["user"],
        **{name: lists[name] for name in ("items", "scores")},
        "sources": arrow.to_lists(indptr, pa.DictionaryArray.from_arrays(sources, names)),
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
