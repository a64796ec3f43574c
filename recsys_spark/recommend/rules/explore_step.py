"""Applies `explore` in tasks. `explore_pool` builds this step.

For a slot, Thompson sampling picks one of the user's categories, and then an item of that category.
docs/reference/impressions.md has the posteriors.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys_spark.dataset.histories import History
from recsys_spark.engine import arrow
from recsys_spark.kernels import bounds, objective, thompson
from recsys_spark.kernels.arrays import Doubles, Longs, positions_in
from recsys_spark.kernels.lists import Lookup, Ragged, joined, kept_indptr, row_ids, select_rows
from recsys_spark.recommend.sources import Insertions, ListSource, insert_at_slots, slots
from recsys_spark.recommend.user_batch import Draft, UserBatch

BY_CATEGORY = "shown_by_category"  # a column of structs: category, exposure, clicks

_UNIFORM_SHARE = 0.1  # of each slot's probability, so that every item of the pool can be drawn
_PRIOR_CLICKS, _PRIOR_LIKES = 2.0, 2.0
_LIKES_HALF_LIFE_DAYS = 14
_USERS_AT_A_TIME = 1024


class Categories(NamedTuple):
    """The arms of each user's bandit. Any beyond `names` has the items that are in no other."""

    names: pa.Array
    of_rated: sparse.csr_array  # 1 for each item index and category
    usual: Doubles  # each one's share of all ratings
    within: Doubles  # by category and item of the pool: the probability that it is the best there
    normals: Doubles  # as `thompson.win_shares` takes them, and the same for every user


@dataclass
class ExploreStep:
    pool: pa.RecordBatch  # columns: index (ascending), id, appeal (click-through over the average)
    categories: Categories
    click_rate: float
    neutral: float
    last_day: int
    share: float
    salt: int  # from the seed and the date

    def __call__(self, draft: Draft) -> None:
        lists, users, k = draft.lists, draft.users_for_insertion(), draft.k
        count, taken = slots(self.share, k), joined(users.seen, lists.lists)
        starts = range(0, len(users.table), _USERS_AT_A_TIME)
        drawn = [self._draw(users, taken, start, count) for start in starts]
        arms, propensities = map(np.concatenate, zip(*drawn, strict=True))
        owners, numbers = np.nonzero(is_filled := propensities > 0)
        items, scores = (
            self.pool[name].to_numpy()[arms[is_filled]] for name in ("index", "appeal")
        )
        places = (numbers + 0.5) * k / count - 0.01
        insertions = Insertions(owners, places, items, scores)
        mixed = insert_at_slots(lists, insertions, ListSource.EXPLORE, k)
        inserted = Ragged(
            kept_indptr(np.arange(len(arms) + 1) * count, is_filled.reshape(-1)), items
        )
        found = Lookup(inserted, mixed.lists).values(propensities[is_filled], 1)
        draft.lists = mixed._replace(propensities=found)

    def _draw(
        self, batch: UserBatch, taken: Ragged, start: int, count: int
    ) -> tuple[Longs, Doubles]:
        """Draws for the users from `start` on, among the items that aren't seen or listed."""
        part = batch.part(start, _USERS_AT_A_TIME)
        users, only = part.table, part.only
        weights = self._category_shares(users) @ self.categories.within
        weights = (1 - _UNIFORM_SHARE) * weights + _UNIFORM_SHARE / len(self.pool)
        taken = select_rows(taken, start + np.arange(len(users)))
        arms = positions_in(self.pool["index"].to_numpy(), taken.items)
        weights[row_ids(taken)[arms >= 0], arms[arms >= 0]] = 0
        if len(only.stock):
            pool = np.tile(self.pool["index"].to_numpy(), len(users))
            whole_pool = Ragged(np.arange(len(users) + 1) * len(self.pool), pool)
            weights *= only.allows(whole_pool).reshape(weights.shape)
        ids = bounds.unit_hashes(users["user"].to_numpy(zero_copy_only=False))
        keys = ((ids * 2**32).astype(np.int64) << 16 ^ self.salt)[:, None] + np.arange(count)
        return thompson.draw(weights, objective.unit_hashes(keys))

    def _category_shares(self, users: pa.RecordBatch) -> Doubles:
        """Returns, by user and category, the probability that it earns the most clicks."""
        shapes = _PRIOR_CLICKS * self._lifts(users)
        rates = np.full(shapes.shape, _PRIOR_CLICKS)
        if BY_CATEGORY in users.schema.names:
            names, exposure, clicks = users[BY_CATEGORY].flatten().flatten()
            owners, arms = _positions(users[BY_CATEGORY], names, self.categories.names)
            cells = owners[arms >= 0], arms[arms >= 0]
            shapes[cells] += clicks.to_numpy()[arms >= 0]
            rates[cells] += exposure.to_numpy()[arms >= 0] * self.click_rate
        appeals = self.categories.within @ self.pool["appeal"].to_numpy()
        return thompson.win_shares(shapes, rates / appeals, self.categories.normals)

    def _lifts(self, users: pa.RecordBatch) -> Doubles:
        """Returns each category's share of a user's recent likes, over its share of everyone's."""
        liked, usual = History.from_batch(users).liked(self.neutral), self.categories.usual
        ages = np.zeros(len(liked.items)) if liked.days is None else self.last_day - liked.days
        entries = np.exp2(-ages / _LIKES_HALF_LIFE_DAYS), liked.items, liked.indptr
        likes = sparse.csr_array(entries, (len(users), self.categories.of_rated.shape[0]))
        found = (likes @ self.categories.of_rated).toarray()
        return (found + _PRIOR_LIKES) / (likes.sum(axis=1)[:, None] * usual + _PRIOR_LIKES)


def _positions(lists: pa.Array, texts: pa.Array, known: pa.Array) -> tuple[Longs, Longs]:
    """Returns the user of each entry of `lists`, and the position of its text in `known`, or -1."""
    owners = np.repeat(np.arange(len(lists)), arrow.list_lengths(lists))
    return owners, pc.index_in(texts, known).fill_null(-1).to_numpy()
