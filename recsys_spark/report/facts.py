"""Gathers the report's figures from a run's tables, collecting only counts and sampled lists."""

from collections import Counter
from dataclasses import dataclass
from operator import add

import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.recommend.beyond_accuracy import ListSample
from recsys_spark.report import tallies
from recsys_spark.report.charts import Bar, doubling_bars, rating_bars

ROWS = 10


@dataclass(frozen=True)
class Facts:
    distributions: dict[str, list[Bar]]
    sampled_lists: int
    # Each item, with the share of sampled lists that hold it.
    most_recommended: list[tuple[str, float]]


def gather(data: Dataset, sample: ListSample) -> Facts:
    counts = pa.RecordBatch.from_struct_array(pc.value_counts(sample.lists.flatten()))
    commonest = counts.sort_by([("counts", "descending"), ("values", "ascending")])[:ROWS]
    most = [(row["values"], row["counts"] / len(sample.lists)) for row in commonest.to_pylist()]
    return Facts(_distributions(data), len(sample.lists), most)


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
