"""The tasks' half of the encode stage, each step for one block of (user, item) pairs."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_spark.dataset import outliers
from recsys_spark.dataset.histories import DAY
from recsys_spark.dataset.item_stats import Extremes, rating_sums
from recsys_spark.dataset.user_rows import UserRows
from recsys_spark.dataset.watching import is_bounce
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Shared
from recsys_spark.errors import SOURCE_CHANGED, InputError
from recsys_spark.kernels.arrays import Doubles, Ints
from recsys_spark.kernels.bounds import Bounds, capped, unit_hashes
from recsys_spark.kernels.objective import scrambled


class ItemMap(NamedTuple):
    """For each position in the blocks' item ids: the item's index or -1, and its cap on sizes."""

    indices: Ints
    limits: Doubles


class BlockTotals(NamedTuple):
    items: Extremes
    users: dict[int, int]  # by block: how many have a rating, and so get an index
    sampled: int  # users

    def plus(self, other: "BlockTotals") -> "BlockTotals":
        items, users = self.items.plus(other.items), self.users | other.users
        return BlockTotals(items, users, self.sampled + other.sampled)


class BlockEncoder(NamedTuple):
    item_ids: Shared[pa.Array]
    neutral: float
    bounds: Bounds
    end: int  # of the run's date, in microseconds since 1970

    def totals(
        self, item_map: Shared[ItemMap] | None, number: int, blocks: Iterable[UserRows]
    ) -> Iterator[BlockTotals]:
        """Given an `item_map`, only its items count."""
        for whole in blocks:
            block, sampled = self._sampled(whole)
            rated = block.where(_is_rated(block, item_map))
            items = Extremes.from_block(rated, len(self.item_ids.value), self.neutral, self.bounds)
            yield BlockTotals(items, {number: len(rated.users)}, sampled)

    def item_sums(self, item_map: Shared[ItemMap], last_day: int, whole: UserRows) -> Doubles:
        block, _ = self._sampled(whole)
        rated = block.where(_is_rated(block, None))
        return rating_sums(rated, item_map.value.limits, self.neutral, last_day)

    def histories(
        self,
        item_map: Shared[ItemMap],
        first_indices: list[int] | None,
        names: list[str],
        number: int,
        blocks: Iterable[UserRows],
    ) -> Iterator[pa.RecordBatch]:
        """Yields the columns user, index and `names`. Blocks start at `first_indices`, or at 0."""
        for whole in blocks:
            block, (indices, limits) = self._sampled(whole)[0], item_map.value
            block = block.in_time_order(self._ties(block)) if "days" in names else block
            items, rated = indices[block.columns["item"]], _is_rated(block, item_map)
            ratings = capped(block.columns["rating"], limits[block.columns["item"]], self.neutral)
            only_seen = ~rated & (items >= 0) & ~is_bounce(block.columns)
            parts = {
                "items": (items, rated),
                "ratings": (ratings, rated),
                "also_seen": (items, only_seen),
                "days": (block.columns.get("day", items), rated),
            }
            if "ages" in names:
                parts["ages"] = ((self.end - block.columns["time"]) / DAY).astype(np.float32), rated
            if "behaviours" in block.columns:
                masks = block.columns["behaviours"].astype(np.uint16)
                parts |= {"behaviours": (masks, rated), "also_seen_by": (masks, only_seen)}
            packed = {
                name: arrow.pack_cells(block.kept_indptr(kept), values[kept])
                for name, (values, kept) in parts.items()
                if name in names
            }
            packed |= {"members": block.members} if "members" in names else {}
            has_index = np.diff(block.kept_indptr(rated)) > 0
            first = first_indices[number] if first_indices else 0
            if first_indices and has_index.sum() != first_indices[number + 1] - first:
                raise InputError(SOURCE_CHANGED)
            index = pa.array(first + np.cumsum(has_index) - 1, pa.int32(), mask=~has_index)
            yield pa.record_batch({"user": block.users, "index": index, **packed})

    def _ties(self, block: UserRows) -> Ints:
        """A hash of each pair's ids, or a basket would read as a sequence in id order."""
        items = arrow.text_at(self.item_ids.value, block.columns["item"])
        of_users, of_items = (
            (unit_hashes(ids.to_numpy(zero_copy_only=False)) * 2**32).astype(np.uint64)
            for ids in (block.users, items.dictionary)
        )
        pairs = of_users[block.owners()] << np.uint64(32) | of_items[items.indices.to_numpy()]
        return (scrambled(pairs) >> np.uint64(48)).astype(np.int32)

    def _sampled(self, block: UserRows) -> tuple[UserRows, int]:
        return outliers.sampled(block, self.item_ids.value, self.neutral, self.bounds)


def user_ids(histories: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Returns the users who have an index. Columns: index, id."""
    return [pa.record_batch({"index": histories["index"], "id": histories["user"]}).drop_null()]


def _is_rated(block: UserRows, item_map: Shared[ItemMap] | None) -> NDArray[np.bool_]:
    is_rated = ~np.isnan(block.columns["rating"])
    return is_rated & (item_map.value.indices >= 0)[block.columns["item"]] if item_map else is_rated
