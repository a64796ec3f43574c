"""Gathers the report's figures from a run's tables, collecting only counts and sampled lists."""

from collections import Counter
from dataclasses import dataclass
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import rated_users, unpack
from recsys_spark.engine.spark.engine import from_frame, to_frame
from recsys_spark.recommend.beyond_accuracy import ListSample
from recsys_spark.report import tallies
from recsys_spark.report.charts import Bar, doubling_bars, rating_bars

EXAMPLES = 4
ROWS = 10


class Example(NamedTuple):
    user: str
    size: int  # the length of the user's history
    history: list[tuple[str, float]]  # the highest ratings
    items: list[str]


@dataclass(frozen=True)
class Facts:
    distributions: dict[str, list[Bar]]
    sampled_lists: int
    # Each item, with the share of sampled lists that hold it.
    most_recommended: list[tuple[str, float]]
    examples: list[Example]

    def items_shown(self) -> list[str]:
        rows = self.most_recommended + [row for each in self.examples for row in each.history]
        listed = {item for each in self.examples for item in each.items}
        return sorted({item for item, _ in rows} | listed)


def gather(data: Dataset, sample: ListSample) -> Facts:
    counts = pa.RecordBatch.from_struct_array(pc.value_counts(sample.lists.flatten()))
    commonest = counts.sort_by([("counts", "descending"), ("values", "ascending")])[:ROWS]
    most = [(row["values"], row["counts"] / len(sample.lists)) for row in commonest.to_pylist()]
    return Facts(_distributions(data), len(sample.lists), most, _examples(data, sample))


def _distributions(data: Dataset) -> dict[str, list[Bar]]:
    counted = data.histories.select("ratings").partitions().map(tallies.tally)
    counts: dict[str, dict[float, int]] = {"rating": {}, "activity": {}}
    for (name, value), size in counted.reduce(add, Counter()).items():
        counts[name][value] = size
    by_item = dict(zip(*tallies.doublings(data.item_counts), strict=True))
    return {
        "Ratings, by value": rating_bars(counts["rating"]),
        "Users, by their number of ratings": doubling_bars(counts["activity"]),
        "Items, by their number of ratings": doubling_bars(by_item),
    }


def _examples(data: Dataset, sample: ListSample) -> list[Example]:
    """Returns the histories and lists of the first sampled users who have a rating."""
    tried = 4 * EXAMPLES
    lists = dict(
        zip(sample.users[:tried].to_pylist(), sample.lists[:tried].to_pylist(), strict=True)
    )
    chosen = to_frame(rated_users(data.histories)).where(F.col("user").isin(list(lists)))
    histories = from_frame(chosen.select("user", "items", "ratings")).collect()
    if not histories:
        return []
    (starts, items), (_, ratings) = unpack(histories, "items"), unpack(histories, "ratings")
    rows = {user: row for row, user in enumerate(histories["user"].to_pylist())}
    ids, examples = data.items.ids, []
    for user in [user for user in lists if user in rows][:EXAMPLES]:
        own = np.arange(starts[rows[user]], starts[rows[user] + 1])
        best = own[np.lexsort((items[own], -ratings[own]))[:ROWS]]
        history = list(zip(ids.take(items[best]).to_pylist(), ratings[best].tolist(), strict=True))
        examples.append(Example(user, len(own), history, lists[user][:ROWS]))
    return examples
