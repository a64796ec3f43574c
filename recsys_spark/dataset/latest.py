"""The ratings of a large dataset's last days, for a source that would cost too much on all."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import TIMES, History
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Cache
from recsys_spark.kernels.arrays import Longs

_LATEST = "index int, items binary, ratings binary, days binary"
_FEWEST_LATEST, _LATEST_SHARE = 2_500_000, 0.1  # of the ratings


def latest_ratings(data: Dataset, cache: Cache) -> Dataset:
    """Returns the dataset with only the ratings of the last days, if it has very many.

    Its indices stay the same, so an item may have no rating. It is valid as long as `cache`.
    """
    ratings = data.shape().ratings
    if "days" not in data.histories.columns or ratings <= _FEWEST_LATEST:
        return data
    wanted = max(_FEWEST_LATEST, _LATEST_SHARE * ratings)
    days = int(np.searchsorted(np.cumsum(data.activity().by_age), wanted)) + 1
    times = (name for name in TIMES if name in data.histories.columns)
    whole = data.histories.select("index", "items", "ratings", *times)
    batches = cache.keep(whole.partitions().map(partial(_younger, days, data.last_day)))
    counts = batches.map_partitions(partial(_item_counts, data.items.size)).reduce(
        np.add, np.zeros(data.items.size, np.int64)
    )
    histories = data.engine.from_batches(batches, _LATEST)
    stats = data.engine.table(arrow.with_columns(data.stats, ratings=counts))
    return replace(data, histories=histories, item_stats=stats)


def _younger(days: int, last_day: int, users: pa.RecordBatch) -> pa.RecordBatch:
    history = History.from_batch(users)
    kept = history.where(history.ages(last_day) < days)
    columns = {"items": kept.items, "ratings": kept.ratings, "days": kept.days}
    cells = {name: arrow.pack_cells(kept.indptr, values) for name, values in columns.items()}
    return pa.record_batch({"index": users["index"], **cells}).filter(np.diff(kept.indptr) > 0)


def _item_counts(items: int, _: int, batches: Iterable[pa.RecordBatch]) -> list[Longs]:
    counts = np.zeros(items, np.int64)
    for batch in batches:
        np.add.at(counts, History.from_batch(batch).items, 1)
    return [counts]
