import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from recsys_spark.kernels.heap import empty_heaps, to_lists
from recsys_spark.kernels.lists import Ragged
from recsys_spark.kernels.objective import Csr
from recsys_spark.kernels.sparse_rows import Formula, InvertedIndex, Measure, row_totals
from recsys_spark.kernels.sparse_top_k import offer_candidates
from tests.helpers import dense_similarities


@pytest.mark.parametrize("zeros_count", [True, False], ids=["implicit", "explicit"])
@pytest.mark.parametrize("similarity", ["cosine", "jaccard", "pearson", "euclidean"])
@settings(max_examples=25)
@given(
    seed=st.integers(0, 999), size=st.integers(2, 14), k=st.integers(1, 6), shrink=st.integers(0, 9)
)
def test_neighbours_equal_brute_force(similarity, zeros_count, seed, size, k, shrink):
    random = np.random.default_rng(seed)
    values = random.choice([-1, 0.5, 2, 5], (size, 9)) * (random.random((size, 9)) < 0.5)
    expected = dense_similarities(values, values != 0, similarity, shrink, zeros_count)
    matrix = sparse.csr_array(values, dtype=np.float32)
    rows, heaps = Csr.from_scipy(matrix), empty_heaps(size, k)
    measure = Measure(Formula[similarity.upper()], shrink, 9 * zeros_count)
    itself = Ragged(np.arange(size + 1), np.arange(size, dtype=np.int32))

    for indices in np.array_split(np.arange(size), 2):
        part = Csr.from_scipy(matrix[indices])
        candidates = InvertedIndex.from_rows(indices, part, row_totals(part))
        offer_candidates(rows, row_totals(rows), candidates, measure, itself, heaps)

    found = to_lists(heaps)
    for row in range(size):
        indices, scores = (array[found.indptr[row] : found.indptr[row + 1]] for array in found[1:])
        assert scores == pytest.approx(expected[row, indices], abs=1e-5)
        best = np.pad(np.sort(expected[row])[::-1], (0, k))[:k]
        assert np.pad(scores, (0, k - len(scores))) == pytest.approx(best, abs=1e-5)


@settings(max_examples=40)
@given(seed=st.integers(0, 999), size=st.integers(1, 60), k=st.integers(1, 6))
def test_sums_equal_a_dense_product(seed, size, k):
    random = np.random.default_rng(seed)
    users, items = (random.random((n, 9)) * (random.random((n, 9)) < 0.3) for n in (5, size))
    rows, part = (Csr.from_scipy(sparse.csr_array(x, dtype=np.float32)) for x in (users, items))
    seen, heaps = random.integers(size, size=5).astype(np.int32), empty_heaps(5, k)
    index = InvertedIndex.from_rows(np.arange(size), part, row_totals(part))

    offer_candidates(
        rows, row_totals(rows), index, Measure(Formula.SUM), Ragged(np.arange(6), seen), heaps
    )

    found, expected = to_lists(heaps), users @ items.T
    expected[np.arange(5), seen] = 0
    for row, scores in enumerate(expected):
        best = [item for item in np.argsort(-scores)[:k] if scores[item] > 0]
        assert list(found.items[found.indptr[row] : found.indptr[row + 1]]) == best
