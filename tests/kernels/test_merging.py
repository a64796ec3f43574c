import numpy as np
from hypothesis import given
from hypothesis import strategies as some

from recsys_spark.kernels.lists import Lists
from recsys_spark.kernels.merging import best_entries, union

A_LIST = some.lists(some.integers(0, 12), max_size=6, unique=True)


def indptr_of(rows):
    return np.cumsum([0, *map(len, rows)])


@given(some.lists(some.tuples(A_LIST, A_LIST, A_LIST), min_size=1, max_size=5))
def test_a_union_has_each_item_once_with_its_rank_in_every_list(users):
    sources = [
        Lists(indptr_of(rows), np.array([item for row in rows for item in row], np.int32), None)
        for rows in zip(*users, strict=True)
    ]

    (indptr, items), ranks = union(sources, np.arange(1, 7, dtype=np.float32))

    for user, lists in enumerate(users):
        own = slice(indptr[user], indptr[user + 1])
        distinct = list(dict.fromkeys(item for each in lists for item in each))
        assert items[own].tolist() == distinct
        assert ranks[:, own].tolist() == [
            [each.index(item) + 1 if item in each else 0 for item in distinct] for each in lists
        ]


@given(some.lists(some.lists(some.integers(-3, 3), max_size=8), max_size=5), some.integers(1, 9))
def test_the_best_entries_are_those_of_a_stable_sort(rows, k):
    indptr, scores = indptr_of(rows), np.array([score for row in rows for score in row], np.float32)
    best = best_entries(indptr, scores, k)
    for user in range(len(rows)):
        expected = sorted(range(indptr[user], indptr[user + 1]), key=lambda at: -scores[at])[:k]
        assert best.items[best.indptr[user] : best.indptr[user + 1]].tolist() == expected
