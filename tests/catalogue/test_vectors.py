from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from recsys_spark.dataset import content
from recsys_spark.dataset.content import ItemContent, newest_ids
from recsys_spark.dataset.words import with_terms
from recsys_spark.engine.in_process import InProcess
from recsys_spark.kernels.lists import Ragged
from recsys_spark.kernels.merging import heaviest_entries
from recsys_spark.kernels.objective import Csr
from recsys_spark.kernels.profiles import match_profiles
from recsys_spark.models.content_tasks import as_matrix
from recsys_spark.recommend.new_items import NewItems


def cosines(titles, new=0):
    ids = pa.array(map(str, range(len(titles))))
    rows = with_terms(pa.record_batch({"id": ids, "text_title": pa.array(titles, pa.string())}))
    rated = len(ids) - new
    vectors = as_matrix(ItemContent.for_items(rows, ids[:rated], ids[rated:]).vectors)
    return (vectors @ vectors.T).toarray() * (1 - np.eye(len(ids)))


def random_titles(seed, count):
    random = np.random.default_rng(seed)
    return [
        " ".join(random.choice(["red", "old", "car", "hat", "dog", "sea"], 3)) for _ in range(count)
    ]


def test_cosines_are_those_of_dense_tf_idf():
    titles = random_titles(0, 30)
    has = CountVectorizer(ngram_range=(1, 2), binary=True).fit_transform(titles).toarray()
    dense = has * np.log(31 / (has.sum(axis=0) + 0.5))
    dense /= np.linalg.norm(dense, axis=1, keepdims=True)
    assert cosines(titles) == pytest.approx(dense @ dense.T * (1 - np.eye(30)), abs=1e-5)


def test_predicted_popularity_is_that_of_a_dense_ridge_regression():
    rows = pa.record_batch({"id": list(map(str, range(40))), "text_title": random_titles(2, 40)})
    described, counts = ItemContent(with_terms(rows), 30), np.arange(30) ** 2 + 1
    data = SimpleNamespace(items=SimpleNamespace(size=30), item_counts=counts)

    found = NewItems(described, np.arange(30, 40), True, True).predicted_popularity(data)

    rated, new = np.split(np.sqrt(as_matrix(described.vectors).toarray()), [30])
    logs, penalty = np.log1p(counts), 2.5**2 * np.eye(rated.shape[1])
    weights = np.linalg.solve(rated.T @ rated + penalty, rated.T @ (logs - logs.mean()))
    assert found == pytest.approx(np.exp(0.6 * new @ weights), rel=0.01)


def test_new_items_change_no_cosine_of_rated_ones():
    titles = random_titles(1, 40)
    assert cosines(titles, new=20)[:20, :20] == pytest.approx(cosines(titles[:20]), abs=1e-6)


@pytest.mark.parametrize(
    ("title", "alike", "other"),
    [
        ("流浪地球续集", "流浪地球", "三国演义"),
        ("となりのトトロ", "トトロの森", "千尋"),
        ("ข้าวผัดกุ้ง", "ข้าวผัดไก่", "มะลิ"),
        ("Caf&eacute; &#27969;", "café", "caf"),
        ("서울의 밤", "서울에서", "부산"),
        ("हिंदी कहानी", "हिंदी गीत", "हद"),
        ("STRASSE ＡＢＣ", "straße abc", "road"),  # noqa: RUF001
    ],
)
def test_words_are_found_in_any_script(title, alike, other):
    found = cosines([title, alike, other, None, "", "!!!"])[0]
    assert found[1] > 0.1 and not found[2:].any()


@given(st.integers(0, 1000), st.integers(1, 6))
def test_the_kernels_agree_with_dense_arithmetic(seed, most):
    random = np.random.default_rng(seed)
    dense = (random.random((12, 9)) * (random.random((12, 9)) < 0.5)).astype(np.float32)
    vectors = Csr.from_scipy(sparse.csr_array(dense))
    history, wanted = (
        Ragged(np.array(indptr), random.integers(12, size=indptr[-1], dtype=np.int32))
        for indptr in ([0, 3, 3, 8], [0, 4, 6, 9])
    )
    weights = random.random((8, 2)).astype(np.float32)

    found, kept = match_profiles(history, weights, vectors, wanted), heaviest_entries(vectors, most)

    for user in range(3):
        own, theirs = (slice(*each.indptr[user : user + 2]) for each in (history, wanted))
        profiles = weights[own].T @ dense[history.items[own]]
        assert found[:, theirs] == pytest.approx(profiles @ dense[wanted.items[theirs]].T, abs=1e-5)
    least = np.sort(dense)[:, -most, None]
    assert (sparse.csr_array(kept[::-1], dense.shape).toarray() == dense * (dense >= least)).all()


def test_of_too_many_new_items_the_latest_releases_are_kept(monkeypatch):
    monkeypatch.setattr(content, "MOST_NEW_ITEMS", 2)
    items = pa.table({"id": ["a", "b", "c", "d"], "released": [7, 3, 9, 1]})
    assert newest_ids(InProcess().table(items)).to_pylist() == ["a", "c"]
