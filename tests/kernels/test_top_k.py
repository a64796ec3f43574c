import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import sparse

from recsys_spark.kernels.lists import Ragged
from recsys_spark.kernels.top_k import ItemVectors, top_k
from tests.helpers import brute_force_lists


def lists_from(users, items, eligible, seen, k, threads=1):
    seen = sparse.csr_array(seen)
    indices = np.flatnonzero(eligible).astype(np.int32)
    left_out = Ragged(seen.indptr.astype(np.int64), seen.indices)
    found = top_k(users, ItemVectors(indices, items[indices]), left_out, k, threads)
    cuts = found.indptr[1:-1]
    return [part.tolist() for part in np.split(found.items, cuts)], np.split(found.scores, cuts)


@given(
    users=st.integers(2, 12),
    items=st.one_of(st.integers(1, 40), st.integers(500, 1700)),
    rank=st.sampled_from([1, 2, 16, 19]),
    k=st.one_of(st.integers(1, 30), st.just(2000)),
    seed=st.integers(0, 1000),
)
@example(users=600, items=1100, rank=2, k=5, seed=0)
def test_equals_brute_force(users, items, rank, k, seed):
    # Small whole numbers have exact products, and tie often.
    random = np.random.default_rng(seed)
    x = random.integers(-2, 3, (users, rank)).astype(np.float32)
    x[~x.any(axis=1), 0] = 1
    y = (random.integers(-2, 3, (items, rank)) * random.choice([1, 1, 4], (items, 1))).astype("f4")
    eligible = random.random(items) < 0.9
    seen = random.random((users, items)) < random.random((users, 1))
    seen[0], seen[1] = True, False

    lists, scores = lists_from(x, y, eligible, seen, k, threads=1 + seed % 2)

    assert lists == brute_force_lists(x @ y.T, eligible & ~seen, k)
    for user, (listed, scored) in enumerate(zip(lists, scores, strict=True)):
        assert scored.tolist() == (y[listed] @ x[user]).tolist()


def test_equal_items_tie_and_a_list_does_not_depend_on_the_other_users():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 64)).astype(np.float32)
    y = np.tile(random.normal(size=(407, 64)).astype(np.float32), (3, 1))
    everything, nothing = np.ones(len(y), bool), np.zeros((300, len(y)), bool)

    lists, scores = lists_from(x, y, everything, nothing, 4)

    for user in (0, 17, 299):
        best, second = np.argsort(-(y[:407] @ x[user]))[:2]
        assert lists[user] == [best, best + 407, best + 814, second]
        alone = lists_from(x[[user]], y, everything, nothing[:1], 4)
        assert alone[1][0].tolist() == scores[user].tolist()


def test_a_zero_vector_gets_no_list():
    x = np.array([[0, 0], [1, 0]], np.float32)
    lists, _ = lists_from(x, np.eye(2, dtype=np.float32), [True, True], np.zeros((2, 2)), 5)
    assert lists == [[], [0, 1]]
