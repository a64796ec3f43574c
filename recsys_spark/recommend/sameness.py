"""Measures what a sample of a run's lists has in common: one item, or one label of an attribute."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.content import LABELS, attribute_columns, numbered_labels
from recsys_spark.engine import arrow
from recsys_spark.kernels.lists import row_ids
from recsys_spark.recommend.beyond_accuracy import ListSample
from recsys_spark.recommend.rules.base import CONTENT
from recsys_spark.runs.datasets import CATALOGUE_TABLE, lead_ids
from recsys_spark.runs.results import Sameness
from recsys_spark.runs.store import Run

_LISTS, _FIRST_ITEMS, _OF_ONE_LABEL = 1000, 10, 5


def measure_sameness(run: Run, sample: ListSample) -> Sameness | None:
    counts = pc.value_counts(sample.lists.flatten()).field("counts").to_numpy()
    if not len(counts):
        return None
    found = Sameness(commonest_item=counts.max() / len(sample.lists))
    if table := next(filter(run.has, (CATALOGUE_TABLE, CONTENT)), None):
        heads = pc.list_slice(sample.lists[:_LISTS], 0, _FIRST_ITEMS)
        leads = lead_ids(run, pc.unique(heads.flatten()).to_pylist())
        rows = run.batch_with(table, "id", [*leads.values()])
        own = pc.index_in(pa.array(leads.values(), pa.string()), rows["id"])
        rows = rows.take(own.take(pc.index_in(heads.flatten(), pa.array([*leads], pa.string()))))
        for attribute, column in attribute_columns(rows.schema.names, LABELS).items():
            if len(rows[column].flatten()):
                found.dominated[attribute] = _dominated_share(heads, rows[column])
    return found


def _dominated_share(heads: pa.Array, labels: pa.Array) -> float:
    """`labels` has a list for each entry of `heads`."""
    numbered = numbered_labels(labels)
    users = np.repeat(np.arange(len(heads)), arrow.list_lengths(heads))[row_ids(numbered)]
    pairs, counts = np.unique(users << 32 | numbered.items, return_counts=True)
    return len(np.unique(pairs[counts >= _OF_ONE_LABEL] >> 32)) / len(heads)
