"""Beyond-accuracy metrics of lists: item coverage, overlap between users and change over time."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse

from recsys_spark.engine import arrow
from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.kernels.arrays import Ints
from recsys_spark.kernels.ratios import ratio, ratio_sums
from recsys_spark.runs.results import Estimate, Metrics

# The driver collects the lists of about this many users, or fewer to stay within the entry limit.
_SAMPLED_USERS = 10_000
_SAMPLED_ENTRIES = 1_000_000
_PAIRED_USERS = 1000
_DRAWS = 2**40


def item_coverage(lists: DataFrame, items: int, ks: list[int]) -> Metrics:
    """Returns, for each k, the fraction of all `items` that are in some user's top k."""
    entries = lists.select(F.posexplode(F.slice("items", 1, max(ks))).alias("rank", "item"))
    best = entries.groupBy("item").agg(F.min("rank").alias("rank"))
    counts = best.agg(*(F.count_if(F.col("rank") < k) for k in ks)).collect()[0]
    return {
        f"item_coverage@{k}": Estimate(value=min(n / items, 1))
        for k, n in zip(ks, counts, strict=True)
    }


@dataclass(frozen=True)
class ListSample:
    """A random sample of users' lists, in random order.

    Users are chosen by a hash of their id, so samples of two tables hold the same users.
    """

    users: pa.Array
    lists: pa.Array

    @classmethod
    def from_lists(cls, lists: DataFrame, users: int, k: int) -> "ListSample":
        """Collects the first `k` items of sampled lists. `users` is about how many lists exist."""
        share = min(_SAMPLED_USERS, _SAMPLED_ENTRIES // k) / users
        draw = F.pmod(F.xxhash64("user"), F.lit(_DRAWS)).alias("draw")
        chosen = lists.select(draw, "user", F.slice("items", 1, k).alias("items"))
        found = from_frame(chosen.where(F.col("draw") < share * _DRAWS)).collect()
        found = found.sort_by("draw")
        return cls(found["user"], found["items"])

    def metrics(self, previous: "ListSample | None", ks: list[int]) -> Metrics:
        """Returns dispersion@k and, given `previous`, change@k, omitting undefined values."""
        found = {f"dispersion@{k}": self._dispersion(k) for k in ks}
        if previous:
            found |= {f"change@{k}": self._change(previous, k) for k in ks}
        return {name: estimate for name, estimate in found.items() if estimate}

    def _dispersion(self, k: int) -> Estimate | None:
        """Estimates the mean Jaccard overlap of two users' lists."""
        lists = self.lists.filter(pa.array(arrow.list_lengths(self.lists) > 0))[:_PAIRED_USERS]
        if len(lists) < 2:
            return None
        members = _as_matrix(lists, k, pc.unique(lists.flatten()))
        shared = (members @ members.T).toarray()
        overlaps = shared / (shared.diagonal() + shared.diagonal()[:, None] - shared)
        mean = ratio(*ratio_sums((overlaps.sum(axis=1) - 1) / (len(lists) - 1)))
        # Each user is in many pairs, which doubles the standard error of the users' own means.
        value, margin = mean["value"], 2 * (mean["high"] - mean["value"])
        return Estimate(value=value, low=max(value - margin, 0), high=min(value + margin, 1))

    def _change(self, previous: "ListSample", k: int) -> Estimate | None:
        """Estimates the mean fraction of a user's items that their previous list lacked."""
        before = previous.lists.take(pc.index_in(self.users, previous.users))
        lengths = np.minimum(
            np.minimum(arrow.list_lengths(self.lists), arrow.list_lengths(before)), k
        )
        if not lengths.any():
            return None
        items = pc.unique(pa.concat_arrays([self.lists.flatten(), before.flatten()]))
        kept = _as_matrix(self.lists, lengths, items).multiply(_as_matrix(before, lengths, items))
        mean = ratio(*ratio_sums(1 - kept.sum(axis=1)[lengths > 0] / lengths[lengths > 0]))
        return Estimate(**{key: min(value, 1.0) for key, value in mean.items()})


def _as_matrix(lists: pa.Array, most: int | Ints, items: pa.Array) -> sparse.csr_array:
    """Returns a users x `items` matrix with a 1 for each of a user's first `most` items."""
    lengths = arrow.list_lengths(lists)
    users = np.repeat(np.arange(len(lists)), lengths)
    ranks = np.arange(len(users)) - (np.cumsum(lengths) - lengths)[users]
    kept = ranks < np.broadcast_to(most, len(lists))[users]
    cells = users[kept], pc.index_in(lists.flatten(), items).to_numpy()[kept]
    return sparse.csr_array((np.ones(kept.sum()), cells), (len(lists), len(items)))
