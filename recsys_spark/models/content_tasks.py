"""The embeddings of `content`, and its search. docs/reference/catalogue.md has the formulas.

A user's profile and an item's embedding are sparse vectors over the catalogue's terms.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys_spark.dataset.content import ANY_ITEM
from recsys_spark.dataset.histories import History
from recsys_spark.kernels.arrays import Doubles, Longs
from recsys_spark.kernels.lists import Lists, joined
from recsys_spark.kernels.objective import Csr
from recsys_spark.kernels.sparse_rows import Formula, Measure
from recsys_spark.models.base import Scorer
from recsys_spark.models.embedders import pack_sparse
from recsys_spark.models.sparse import SparseModel, SparseScorer

_ITEMS_OF_A_TERM = 256


class Profile(NamedTuple):
    """How a user's liked items are summed. With times, the k-th latest of them has the weight
    exp(-k / decay_steps) + old_weight.
    """

    latest_items: int
    decay_steps: int
    old_weight: float
    terms: int


# `content` takes the first, since the ranker's other sources know a user's lasting tastes. The
# rules that insert new items have no other source, and take the second.
RECENT_INTERESTS = Profile(latest_items=100, decay_steps=4, old_weight=0.1, terms=64)
LASTING_TASTES = Profile(latest_items=1000, decay_steps=20, old_weight=0.2, terms=256)


@dataclass(frozen=True)
class ContentModel(SparseModel):
    @property
    def make_source_scorer(self) -> Callable[[pa.RecordBatch], Scorer]:
        return partial(limited_scorer, _ITEMS_OF_A_TERM)


def limited_scorer(items_of_a_term: int, items: pa.RecordBatch) -> Scorer:
    """Each term finds only the items in which it weighs most, so a search has a bounded cost."""
    return SparseScorer(Measure(Formula.SUM), items, items_of_a_term)


def as_matrix(vectors: Csr) -> sparse.csr_array:
    shape = vectors.size, int(vectors.indices.max(initial=ANY_ITEM)) + 1
    return sparse.csr_array((vectors.ratings, vectors.indices, vectors.indptr), shape)


def profiles(
    profile: Profile, vectors: sparse.csr_array, neutral: float, users: pa.RecordBatch
) -> pa.Array:
    """Each user's weighted mean of their liked items' vectors."""
    liked, weights = profile_weights(profile, History.from_batch(users).liked(neutral))
    rows = weights.astype(np.float32), liked.items, liked.indptr
    means = sparse.csr_array(rows, (len(users), vectors.shape[0])) @ vectors
    return as_queries(means, profile.terms)


def profile_weights(profile: Profile, liked: History) -> tuple[History, Doubles]:
    """Returns the ratings that count, and their weights. Without times, all weigh alike."""
    weights = np.ones(len(liked.items))
    if liked.days is not None:
        liked = liked.where(liked.steps_back() < profile.latest_items)
        weights = np.exp(-liked.steps_back() / profile.decay_steps) + profile.old_weight
    return liked, weights / np.bincount(liked.owners(), weights)[liked.owners()]


def as_queries(vectors: sparse.csr_array, terms: int = RECENT_INTERESTS.terms) -> pa.Array:
    """Keeps each vector's heaviest terms, and adds the term ANY_ITEM."""
    from recsys_spark.kernels.merging import heaviest_entries  # the driver need not import numba

    rows = heaviest_entries(Csr.from_scipy(vectors), terms)
    return pack_sparse(_with_any_item(rows, np.ones(rows.size)))


def item_embeddings(
    vectors: sparse.csr_array, items: Longs, scales: Doubles, floors: Doubles | None = None
) -> Csr:
    """Returns those items' scaled vectors. A floor is the match of a user who shares no term."""
    rows = Csr.from_scipy(vectors[items])
    rows = rows if floors is None else _with_any_item(rows, floors)
    return rows._replace(ratings=rows.ratings * scales.astype(np.float32)[rows.owners()])


def _with_any_item(rows: Csr, weights: Doubles) -> Csr:
    terms = np.full(rows.size, ANY_ITEM, np.int32)
    return Csr(*joined(Lists(*rows), Lists(np.arange(rows.size + 1), terms, weights.astype("f4"))))
