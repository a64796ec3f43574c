import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recsys_spark.engine import arrow
from recsys_spark.kernels.lists import Ragged
from recsys_spark.kernels.objective import Csr
from recsys_spark.models.embedders import pack_sparse
from recsys_spark.models.factors import DotProductScorer
from recsys_spark.recommend.ranking import CandidateSources, top_k
from recsys_spark.recommend.rules.fresh_step import FreshStep
from recsys_spark.recommend.rules.new_items_step import NewItemsStep
from recsys_spark.recommend.sources import ListSource, Sourced, slots
from recsys_spark.recommend.user_batch import Draft, UserBatch

USERS, ITEMS = 6, 200


def make_scorer(items):
    return DotProductScorer(3, items)


def shop(seed, k, first=0):
    random = np.random.default_rng(seed)
    x, y = (random.normal(size=(size, 3)).astype(np.float32) for size in (USERS, ITEMS))
    columns = {
        "index": first + np.arange(ITEMS, dtype=np.int32),
        "id": [f"i{first + item}" for item in range(ITEMS)],
        "popularity": np.ones(ITEMS, np.float32),
        "features": arrow.rows_as_lists(y),
        "categories": [["abcde"[item % 5], *["z"] * (item % 7 == 0)] for item in range(ITEMS)],
    }
    items, features = pa.record_batch(columns), arrow.rows_as_lists(x)
    seen = Ragged(np.arange(USERS + 1) * 10, np.tile(np.arange(10, dtype=np.int32), USERS))
    lists, _ = top_k(CandidateSources(items, make_scorer), features, seen, k, True)
    return items, features, seen, Sourced(lists, np.zeros(len(lists.items), np.int8)), x @ y.T


def as_sparse(matrix):
    return pack_sparse(Csr.from_scipy(sparse.csr_array(matrix)))


def rows(made):
    return [np.split(each, made.lists.indptr[1:-1]) for each in (made.lists.items, made.sources)]


@given(st.integers(0, 1000), st.sampled_from([4, 10, 25]), st.sampled_from([0.1, 0.3, 0.5]))
def test_fresh_interest_raises_a_category_up_to_the_cap(seed, k, share):
    items, features, seen, main, scores = shop(seed, k)
    touched = [["a"], ["b"], ["a", "z", "c"], [], None, ["unknown"]]
    kinds = items["categories"].to_pylist()

    made = FreshStep(items, make_scorer, share, 0.5).mixed(
        main, features, pa.array(touched), seen, k
    )

    for user, (before, after) in enumerate(zip(rows(main)[0], rows(made)[0], strict=True)):
        assert len(set(after)) == k and after.min() >= 10
        assert user < 3 or list(after) == list(before)
        for kind in touched[user] or []:
            had, has = ([item for item in each if kind in kinds[item]] for each in (before, after))
            assert len(has) <= max(len(had), k // 2)
            if user < 2:
                best = [
                    item for item in np.argsort(-scores[user]) if item >= 10 and kind in kinds[item]
                ]
                assert has == best[: max(len(had), min(len(had) + slots(share, k), k // 2))]


@given(st.integers(0, 1000), st.sampled_from([1, 7, 20]), st.sampled_from([0.1, 0.35, 1.0]))
def test_new_items_get_their_share_of_slots_spread_evenly(seed, k, share):
    _, features, _, main, _ = shop(seed, k)
    random, wanted = np.random.default_rng(seed), slots(share, k)
    profiles, vectors = (random.random((size, 3)).astype(np.float32) for size in (USERS, ITEMS))
    scores = profiles @ vectors.T
    new = arrow.with_columns(shop(seed, k, first=ITEMS)[0], features=as_sparse(vectors))
    seen = Ragged(np.minimum(np.arange(USERS + 1), 1), np.int32([ITEMS + scores[0].argmax()]))
    users = UserBatch(None, features, seen)
    draft = Draft(users, k, lambda *_: main, None, lambda _: as_sparse(profiles))

    NewItemsStep(new, share)(draft)
    made = draft.lists

    for user, (before, after, sources) in enumerate(zip(rows(main)[0], *rows(made), strict=True)):
        is_new = sources == ListSource.NEW
        assert list(after[is_new] - ITEMS) == list(np.argsort(-scores[user])[user == 0 :][:wanted])
        assert list(after[~is_new]) == list(before[: k - wanted])
        assert np.diff(np.flatnonzero(is_new), prepend=-1).max() <= k / wanted + 1
