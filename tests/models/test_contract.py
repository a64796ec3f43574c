"""Takes every registered model through the whole pipeline. A new one needs an entry in ORACLES."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.recommendation import ALSModel

from recsys_spark.models.registry import MODELS
from tests.helpers import as_on_a_cluster, dense_similarities, read_table, write
from tests.models.contract import check_contract, job_for, ratings_of

HALF_LIFE, NEIGHBOURS = 5, 8


def by_mllib(run):
    users, items = (run.read(f"{side}s").toDF(side, f"{side}_id") for side in ("user", "item"))
    scored = ALSModel.load(str(run.folder / "model")).transform(users.crossJoin(items))
    rows = scored.select("user_id", "item_id", "prediction").collect()
    return pd.DataFrame(rows).pivot(index=0, columns=1, values=2)


def by_day(run, half_life, exactly=False):
    """Users x items: the ratings, faded by their age at the end of the run's date."""
    ratings = read_table(run, "ratings")
    end = pd.Timestamp(run.manifest.date, tz="UTC") + pd.Timedelta(days=1)
    ages = (end - pd.to_datetime(ratings["time"], utc=True)) / pd.Timedelta(days=1)
    decayed = ratings.assign(rating=0.5 ** ((ages if exactly else np.ceil(ages) - 1) / half_life))
    return decayed.pivot(index="user", columns="item", values="rating").fillna(0)


def since_own_last(run):
    decayed = by_day(run, HALF_LIFE)
    return decayed.div(decayed.max(axis=1), axis=0)


def sequences(run):
    return read_table(run, "ratings").sort_values("time").groupby("user")["item"].agg(list)


def through(weights, links):
    """Each source item keeps its best targets. `weights` is users x source items."""
    links = pd.DataFrame(links * (1 - np.eye(len(links))), weights.columns, weights.columns)
    best = links.rank(axis=1, ascending=False, method="first") <= NEIGHBOURS
    scores = weights @ links.where(best, 0)
    return scores.where(scores > 0)


def latest(run):
    weights = 0 * ratings_of(run)
    for user, items in sequences(run).items():
        weights.loc[user, items[::-1]] = np.exp(-np.arange(len(items)) / 2) + 0.03
    return weights


def by_item_graph(run):
    ratings = ratings_of(run).to_numpy()
    scaled = ratings / ratings.sum(axis=1, keepdims=True) ** 0.6 / ratings.sum(axis=0) ** 0.4
    return through(since_own_last(run), (scaled.T @ scaled) ** 0.7)


def by_similar_users(run):
    ratings = ratings_of(run)
    alike = dense_similarities(ratings.to_numpy(), ratings.to_numpy() != 0, "cosine", 10, True)
    scores = pd.DataFrame(alike, ratings.index, ratings.index) @ by_day(run, HALF_LIFE)
    return scores.where(scores > 0)


def by_covisits(run):
    counts, links = ratings_of(run).sum(), np.zeros((40, 40))
    for items in sequences(run):
        for (a, source), (b, target) in permutations(enumerate(counts.index.get_indexer(items)), 2):
            weight = 0.7 ** (abs(a - b) - 1) * (1 if b > a else 0.6) * (abs(a - b) <= 10)
            links[source, target] += weight / len(items) ** 0.3
    return through(latest(run), links / np.outer(counts**0.5, counts**0.3))


def by_cosines(run, als):
    vectors = np.stack(read_table(als, "model/itemFactors").sort_values("id")["features"])
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return through(latest(run), units @ units.T)


def recent_shares(run):
    return by_day(run, HALF_LIFE, exactly=True).sum() / ratings_of(run).sum()


def by_pytorch(run):
    """Each user alone, so with no padding, through PyTorch's own layers."""
    import torch

    ids = read_table(run, "items").sort_values("index")["id"]
    vectors = np.stack(read_table(run, "model/itemFactors").sort_values("id")["features"])
    stored = np.load(f"{run.folder.shown}/model/network.npz", allow_pickle=False)
    weights, items = {k: torch.tensor(v) for k, v in stored.items()}, torch.tensor(vectors)
    lstm, scores = torch.nn.LSTM(*[items.shape[1]] * 2), {}
    own = "from_input", "from_state", "gate_biases"
    tensors = *map(weights.get, own), 0 * weights["gate_biases"]
    lstm.load_state_dict(dict(zip(lstm.state_dict(), tensors, strict=True)))
    for user, listed in sequences(run).items():
        inputs = items[pd.Index(ids).get_indexer(listed)]
        last = (lstm(inputs)[0] + inputs)[-1]
        output = torch.layer_norm(last, last.shape, weights["scale"], weights["shift"])
        scores[user] = (items @ output).detach().numpy()
    return pd.DataFrame(scores, ids).T


def by_authors(run):
    """An item's author is its id modulo 7, and its vector has that one term."""
    counts, weights = ratings_of(run).sum(), 0 * ratings_of(run)
    for user, items in sequences(run).items():
        weights.loc[user, items[::-1]] = np.exp(-np.arange(len(items)) / 4) + 0.1
    authors = counts.index.astype(int).to_numpy() % 7
    matches = weights.div(weights.sum(axis=1), axis=0).to_numpy() @ (authors[:, None] == authors)
    rates = counts / 3650 + sum(by_day(run, h, exactly=True).sum() / h for h in (0.5, 1, 7, 30))
    ages = -np.log2(by_day(run, 1, exactly=True).replace(0, np.nan).min())
    scores = pd.DataFrame(matches, weights.index, weights.columns) * rates**0.5 / (ages + 1) ** 0.25
    return scores.where(scores > 0)


ORACLES = {
    "content": by_authors,
    "lstm": by_pytorch,
    "als": by_mllib,
    "mllib_als": by_mllib,
    "item_cf": by_item_graph,
    "user_cf": by_similar_users,
    "popular": lambda run: 0 * ratings_of(run) + ratings_of(run).sum(),
    "trending": lambda run: (
        0 * ratings_of(run)
        + by_day(run, HALF_LIFE, exactly=True).sum()
        + 1e-6 * ratings_of(run).sum()
    ),
    "repeat": lambda run: since_own_last(run).where(ratings_of(run) > 0),
    "covisitation": by_covisits,
    # These also take a run of ALS with the same settings.
    "als_neighbours": by_cosines,
    "als_trending": lambda run, als: by_mllib(als) * np.sqrt(recent_shares(run)),
}


CASES = [
    pytest.param(n, marks=pytest.mark.deep if n == "lstm" else pytest.mark.slow) for n in MODELS
]


@pytest.mark.parametrize("name", CASES)
def test_lists_are_full_unseen_exported_and_the_best_by_an_oracle(spark, run_job, tmp_path, name):
    model = {"name": name, "rank": 4, "iterations": 2, "blocks": 3, "half_life_days": HALF_LIFE}
    model["epochs"] = 2
    model["neighbours"] = 60 if name == "user_cf" else NEIGHBOURS
    job = job_for(model, tmp_path, exclude_seen=not MODELS[name].lists_only_seen)
    if MODELS[name].reads_catalogue:
        rows = "".join(f"{item},a{item % 7}\n" for item in range(40))
        path = write(tmp_path / "items.csv", f"id,author\n{rows}")
        job["catalogue"] = {"path": path, "item": "id", "attributes": "author"}
    with as_on_a_cluster(spark):
        runs = [run_job(job)]
    if name.startswith("als_"):
        runs.append(run_job(job, "model.name=als", stages=["ingest", "encode", "train"]))
    check_contract(runs[0], name, ORACLES[name](*runs))


@pytest.mark.slow
def test_sgd_keeps_the_contract_too(spark, run_job, tmp_path):
    model = {"feedback": "explicit", "solver": "sgd", "rank": 4, "epochs": 4, "blocks": 3}
    job = job_for(model | {"regularization": 0.1}, tmp_path) | {"ratings": {"column": "rating"}}
    with as_on_a_cluster(spark):
        run = run_job(job, "recommend.min_item_ratings=1")
    check_contract(run, "als", by_mllib(run))


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles"])
def test_trends_count_the_hours_to_the_end_of_the_local_day(run_job, tmp_path, zone):
    hours = {"morning": 6, "noon": 12, "evening": 21}
    rows = "".join(f"{name}_user,{name},2026-01-10 {at:02}:00:00\n" for name, at in hours.items())
    path = write(tmp_path / "log.csv", f"user,item,time\n{rows}")
    source = {"path": path, "user": "user", "item": "item", "time": "time", "timezone": zone}
    job = {"source": source, "model": {"name": "trending", "half_life_days": 0.5}}
    first = read_table(run_job(job, "recommend.exclude_seen=false"), "recommendations").iloc[0]
    expected = {name: 0.5 ** ((24 - at) / 12) for name, at in hours.items()}
    assert dict(zip(first["items"], first["scores"], strict=True)) == pytest.approx(expected, 1e-4)
