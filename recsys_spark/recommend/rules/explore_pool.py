"""Chooses tonight's items to explore, and works out on the driver what all users share of that."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import functions as F
from scipy import sparse

from recsys_spark.dataset.content import MOST_NEW_ITEMS
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.shown import ItemClicks
from recsys_spark.engine.base import Table
from recsys_spark.engine.spark.engine import from_frame, to_frame
from recsys_spark.ingest.impressions.exposure import bounded_sums
from recsys_spark.kernels import thompson
from recsys_spark.kernels.arrays import Doubles, Ints, Longs
from recsys_spark.recommend.rules.explore_step import Categories, ExploreStep
from recsys_spark.recommend.side_tables import SideTables

_POOL_SIZE, _MOST_CATEGORIES = 1000, 50
_ITEM_DRAWS, _CATEGORY_DRAWS = 2000, 64
_PRIOR_CLICKS = 1.0
_HEAD_SHARE = 0.5  # the most shown items, with this share of all exposure, need no exploring


class Inventory(NamedTuple):
    """The rated items in the order of their indices, and then the eligible new ones."""

    ids: pa.Array
    categories: pa.Array  # a list for each
    ratings: Longs
    clicks: ItemClicks


def for_run(
    data: Dataset,
    eligible: pa.Array,
    number: Callable[[pa.Array], Ints],
    share: float,
    seed: int,
    side_tables: SideTables,
) -> ExploreStep | None:
    """Collects the inventory, and calls `build`."""
    random = np.random.default_rng([seed, data.last_day % 2**32])
    ids, categories = _catalogue(data, side_tables, int(random.integers(2**31)))
    ratings = np.pad(data.item_counts, (0, len(ids) - data.items.size))
    items = Inventory(ids, categories, ratings, ItemClicks.from_pairs(data.shown, ids))
    return build(items, eligible, number, share, data.neutral, data.last_day, random)


def build(
    items: Inventory,
    eligible: pa.Array,
    number: Callable[[pa.Array], Ints],
    share: float,
    neutral: float,
    last_day: int,
    random: np.random.Generator,
) -> ExploreStep | None:
    """`eligible` has rated items' indices. `number` gives indices to the ids of new items.

    Returns None if no item is eligible.
    """
    ratings, clicks, rated = items.ratings, items.clicks, np.count_nonzero(items.ratings)
    rows = _pool(np.append(eligible, np.arange(rated, len(ratings))), clicks, ratings, random)
    if not len(rows):
        return None
    rows = np.sort(rows)
    indices = np.append(rows[rows < rated], number(items.ids.take(rows[rows >= rated]))).astype(
        np.int32
    )
    rows, indices = rows[np.argsort(indices)], np.sort(indices)
    shapes, rates = (each[rows] for each in clicks.posterior(_PRIOR_CLICKS))
    appeal = (shapes / rates).astype(np.float32)
    pool = pa.record_batch({"index": indices, "id": items.ids.take(rows), "appeal": appeal})
    names, members = _members(items.categories, rows)
    categories = Categories(
        names=names,
        of_rated=members[:rated],
        usual=ratings @ members / ratings.sum(),
        within=np.array(
            [_within(each, shapes, rates, random) for each in members[rows].T.toarray()]
        ),
        normals=random.standard_normal((_CATEGORY_DRAWS, members.shape[1])),
    )
    of_run = clicks.rate, neutral, last_day
    return ExploreStep(pool, categories, *of_run, share, int(random.integers(2**62)))


def _catalogue(data: Dataset, side_tables: SideTables, seed: int) -> tuple[pa.Array, pa.Array]:
    """Returns ids and categories. Of too many new items, it takes another sample each night."""
    ids, no_categories = data.items.ids, pa.nulls(data.items.size, pa.list_(pa.string()))
    if not side_tables.content:
        return ids, no_categories
    content = side_tables.content.select("id", "categories")
    new = to_frame(side_tables.eligible(content.join(data.items.table, "id", "anti")))
    new = new.orderBy(F.xxhash64(F.lit(seed), "id"), "id").limit(MOST_NEW_ITEMS)
    found = content.join(data.items.table, "id", "semi").union(from_frame(new)).collect()
    if not found:
        return ids, no_categories
    ids = pa.concat_arrays([ids, found["id"].filter(pc.invert(pc.is_in(found["id"], ids))).sort()])
    return ids, found["categories"].take(pc.index_in(ids, found["id"]))


def _pool(
    candidates: Longs, clicks: ItemClicks, ratings: Longs, random: np.random.Generator
) -> Longs:
    """Returns the candidates outside the head whose click-through could be the highest.

    Among those that were never shown, the least rated come first.
    """
    exposure = clicks.exposure[candidates]
    order = np.argsort(-exposure, kind="stable")
    in_head = np.cumsum(exposure[order]) < _HEAD_SHARE * exposure.sum()
    in_head &= ratings[candidates[order]] > 0  # no model could list one without ratings
    rest = random.permutation(np.sort(candidates[order[~in_head]]))
    shapes, rates = (each[rest] for each in clicks.posterior(_PRIOR_CLICKS))
    hopes = (shapes + 2 * np.sqrt(shapes)) / rates  # the mean plus two standard deviations
    return rest[np.lexsort((ratings[rest], -hopes))[:_POOL_SIZE]]


def _members(categories: pa.Array, rows: Longs) -> tuple[pa.Array, sparse.csr_array]:
    """Returns the pool's commonest categories, and the matrix of items x those categories.

    If some item of the pool is in none of them, a last column has all such items.
    """
    counts = pa.RecordBatch.from_struct_array(pc.value_counts(categories.take(rows).flatten()))
    names = counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"]
    names = names[:_MOST_CATEGORIES]
    members = _multi_hot(categories, names)
    others = members.sum(axis=1) == 0
    if others[rows].any():
        members = sparse.hstack([members, sparse.csr_array(others[:, None].astype(float))], "csr")
    return names, members


def _multi_hot(labels: pa.Array, vocabulary: pa.Array) -> sparse.csr_array:
    """Returns the multi-hot matrix of items x `vocabulary`, ignoring unknown labels."""
    columns = pc.index_in(labels.flatten(), vocabulary).fill_null(-1).to_numpy()
    cells = pc.list_parent_indices(labels).to_numpy()[columns >= 0], columns[columns >= 0]
    return sparse.csr_array((np.ones(len(cells[0])), cells), (len(labels), len(vocabulary)))


def _within(
    members: Doubles, shapes: Doubles, rates: Doubles, random: np.random.Generator
) -> Doubles:
    shares, arms = np.zeros(len(members)), np.flatnonzero(members)
    normals = random.standard_normal((_ITEM_DRAWS, len(arms)))
    shares[arms] = thompson.win_shares(shapes[None, arms], rates[None, arms], normals)[0]
    return shares


def shown_by_category(shown: Table, content: Table) -> Table:
    """Returns a row for each user, with their exposure and clicks in each category."""
    categories = to_frame(content).select("id", F.explode("categories")).toDF("item", "category")
    sums = (
        to_frame(shown)
        .join(categories, "item", "inner")
        .groupBy("user", "category")
        .agg(*bounded_sums())
    )
    return from_frame(sums).group_by("user", "sums")
