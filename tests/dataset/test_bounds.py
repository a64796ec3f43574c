"""No single value or user decides what the others get. The logs are synthetic."""

import json

import numpy as np
import pandas as pd
import pytest

from recsys_spark.config.model import ModelConfig
from recsys_spark.config.recommend import Recommend
from recsys_spark.dataset.histories import as_rows
from recsys_spark.engine.spark.engine import to_frame
from recsys_spark.live import LiveModel
from recsys_spark.progress import Progress
from recsys_spark.recommend.requests import Recommender
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.storing import store_one_list
from recsys_spark.report.summary import input_lines
from recsys_spark.runs import models
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.runs.store import RunStore
from tests.helpers import invoke, lists_of, read_table

MODEL = {"rank": 8, "alpha": 2, "regularization": 0.1, "iterations": 3}
RAW = {"weights": {"n": 1}, "transform": "none"}


def honest_log():
    """300 users in five groups, on 200 items, with values from 1 to 5."""
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(300), random.integers(5, 30, 300))
    groups = np.where(
        random.random(len(users)) < 0.8, users % 5, random.integers(5, size=len(users))
    )
    odds = 1 / (np.arange(40) + 3)
    items = groups * 40 + random.choice(40, len(users), p=odds / odds.sum())
    log = pd.DataFrame({"user": users, "item": items}).astype(str).drop_duplicates()
    return log.assign(n=random.integers(1, 6, len(log)).astype(float))


HONEST = honest_log()
COMMON, RARE = (list(HONEST["item"].value_counts().index[part]) for part in np.s_[:20, -10:])
OWN = [f"own{at}" for at in range(10)]


def rows_of(user, items, n):
    return pd.DataFrame({"user": user, "item": items, "n": float(n)})


def source_of(folder, *parts):
    pd.concat(parts).to_csv(folder / "log.csv", index=False)
    return {"path": str(folder / "log.csv"), "user": "user", "item": "item"}


def trained_on(run):
    """user, item and rating, as the models read them."""
    rows = pd.DataFrame(
        to_frame(as_rows(open_dataset(run).histories)).collect(), columns=["user", "item", "n"]
    )
    for side in ("user", "item"):
        rows[side] = rows[side].map(read_table(run, f"{side}s").set_index("index")["id"])
    return rows.set_index(["user", "item"])["n"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ratings", "names"),
    [
        (RAW, ["als", "user_cf", "popular"]),
        ({"weights": {"n": 1}}, ["item_cf", "popular"]),
    ],
    ids=["no transform", "log"],
)
def test_crawlers_and_a_huge_counter_take_no_place_in_the_lists(
    spark, run_job, tmp_path, ratings, names
):
    hammer = rows_of("hammer", COMMON + OWN + RARE[1:], 5000)
    counter = rows_of("7", ["huge"], 1e12)
    job = {"source": source_of(tmp_path, HONEST, hammer, counter), "ratings": ratings}
    run = RunStore(spark, str(tmp_path / "out")).open(run_job(job, stages=["ingest", "encode"]).id)
    shares = {}
    for name in names:
        models.train_main(run, ModelConfig(name=name, **MODEL).spec, Progress())
        trained = Recommender(open_dataset(run), models.load(run, run.spark_engine))
        store_one_list(run, "recommendations", trained, Recommend(k=10), SideTables())
        entries = read_table(run, "recommendations").query("user != 'hammer'")["items"].explode()
        shares[name] = entries.isin([*OWN, "huge"]).mean()
    assert max(shares.values()) < 0.005, shares


@pytest.mark.slow
def test_a_stray_star_counts_as_the_top_of_the_scale_and_nothing_else_changes(run_job, tmp_path):
    job = {"source": source_of(tmp_path, HONEST, rows_of("7", ["huge"], 1e12))}
    run = run_job(job | {"ratings": {"column": "n"}}, stages=["ingest", "encode"])
    expected = HONEST.set_index(["user", "item"])["n"].to_dict() | {("7", "huge"): 5}
    assert trained_on(run).to_dict() == expected
    assert read_table(run, "ratings")["rating"].max() == np.float32(1e12)
    assert run.manifest.counts["ratings_capped"] == 1


@pytest.mark.slow
def test_what_is_bounded_is_counted_still_seen_and_folded_in_alike(
    run_job, job_file, tmp_path, capsys
):
    sweep = rows_of("sweep", [*map(str, range(180)), *(f"own{at}" for at in range(200))], 1)
    keen = [rows_of("1", ["a", "b"], 9), rows_of("2", ["a"], 7), rows_of("3", ["c"], 1e12)]
    job = {"source": source_of(tmp_path, HONEST, sweep, *keen), "ratings": RAW, "model": MODEL}
    job["ranker"] = {"name": "none"}  # a fold-in gives the model's own scores
    run = run_job(job, "model.solver=cholesky")

    found, counts = trained_on(run), run.manifest.counts
    assert [found[pair] for pair in zip("1213", "aabc", strict=True)] == [7, 7, 5, 5]
    assert 0 < len(found["sweep"]) < 30 and not set(lists_of(run)["sweep"]) & set(sweep["item"])
    assert (counts["ratings_capped"], counts["users_sampled"]) == (3, 1)
    assert counts["ratings_sampled_out"] == len(sweep) - len(found["sweep"])
    assert {"Capped", "Sampled"} <= set(dict(input_lines(run.manifest)))
    stats = read_table(run, "item_stats").merge(read_table(run, "items")).set_index("id")
    assert stats["popularity"].to_dict() == pytest.approx(found.groupby("item").sum().to_dict())

    rows_of(["1", "3", "sweep"], ["a", "c", "0"], 0).to_csv(tmp_path / "new.csv", index=False)
    assert invoke(capsys, "fold-in", job_file(job), "--events", tmp_path / "new.csv")[0] == 0
    (folder,) = (tmp_path / "out/fold-ins").iterdir()
    folded = pd.read_parquet(folder / "recommendations").set_index("user")["scores"]
    nightly = read_table(run, "recommendations").set_index("user")["scores"]
    for user in ("1", "3", "sweep"):
        assert folded[user][:10] == pytest.approx(nightly[user][:10], abs=1e-3)
        history = pd.concat([HONEST, sweep, *keen]).query("user == @user").set_index("item")["n"]
        on_demand = LiveModel(tmp_path / "out").recommend(history.to_dict(), 10)
        assert [score for _, score in on_demand] == pytest.approx(nightly[user][:10], abs=1e-3)

    rows_of("stranger", ["unknown"], 1).to_csv(tmp_path / "new.csv", index=False)
    output = invoke(capsys, "fold-in", job_file(job), "--events", tmp_path / "new.csv", "--json")[1]
    assert [set(row["sources"]) for row in json.loads(output)["lists"]] == [{"popular"}]
