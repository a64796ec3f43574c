"""Targets, `exclude_seen` lists and learned weights, on synthetic logs."""

import json
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from recsys_spark.ingest.weight_fitting import Sample, fit_weights
from tests.helpers import config_of, invoke, lists_of, read_table, trec_metrics, write
from tests.two_stage import shop

LOG = shop.with_planted_conversions()
STAGES = ["ingest", "encode", "train", "recommend"]
both_forms = pytest.mark.parametrize("form", ["kinds", "counters"])


def items_by_user(log, action):
    return log[log["action"] == action].groupby("user")["item"].agg(set).to_dict()


@pytest.mark.slow
@both_forms
def test_only_the_listed_behaviours_make_an_item_seen(run_job, job_file, tmp_path, capsys, form):
    log = shop.with_planted_conversions(users=40)
    job = shop.job_of(log, tmp_path / "log.parquet", form)
    job["model"]["name"], job["source"]["window_days"] = "als", 16
    job["recommend"] = {"k": 300, "exclude_seen": ["buy", "Share"], "seen_days": 40}
    for stage in (*STAGES, "export"):  # each on its own, so that the behaviours come from disk
        run = run_job(job, stages=[stage], run_id="first", day=date(2026, 3, 28))

    rated = set(log["item"][log["time"] >= "2026-03-13"])
    seen = log[log["action"].isin(["buy", "share"])].groupby("user")["item"].agg(set)
    lists = lists_of(run)
    assert len(lists) == 40
    assert all(set(items) == rated - seen[user] for user, items in lists.items())

    bought, viewed = lists["7"][:2]
    new = pd.DataFrame(
        {
            "user": "7",
            "item": [bought, viewed, *"1234"[:2]],
            "action": shop.BEHAVIOURS[-1:] + shop.BEHAVIOURS[:3],
        }
    )
    shop.job_of(new.assign(time=pd.Timestamp("2026-03-29")), tmp_path / "new.parquet", form)
    output = invoke(
        capsys, "fold-in", job_file(job), "--events", tmp_path / "new.parquet", "--json"
    )
    assert set(json.loads(output[1])["lists"][0]["items"]) == rated - seen["7"] - {bought, "2"}


@pytest.mark.slow
@both_forms
def test_the_ranker_learns_which_behaviours_lead_to_the_target(job_file, tmp_path, capsys, form):
    job = shop.job_of(LOG, tmp_path / "log.parquet", form)
    job |= {"evaluate": {"test_days": 3, "models": ["gbdt"]}, "ranker": {"horizon_days": 5}}
    job["candidates"] = {"own": {"name": "repeat"}}
    found = json.loads(invoke(capsys, "evaluate", job_file(job), "--json")[1])

    before, wanted = (
        LOG[LOG["time"] < "2026-03-26"],
        items_by_user(LOG.query("time >= '2026-03-26'"), "buy"),
    )
    lists = pd.read_parquet(Path(found["folder"], "lists/gbdt")).set_index("user")["items"]
    ndcg = trec_metrics(lists.to_dict(), wanted, 20)["ndcg@20"].mean()
    assert found["split"]["relevant_pairs"] == sum(map(len, wanted.values()))
    assert found["models"]["gbdt"]["metrics"]["ndcg@20"]["value"] == pytest.approx(ndcg)
    assert found["baseline"] == "repeat" and found["gains"]["gbdt"]["low"] > 0.05
    carts = items_by_user(before, "cart")
    assert np.mean([items[0] in carts[user] for user, items in lists.items()]) > 0.9


@pytest.mark.slow
@both_forms
def test_a_random_split_holds_out_only_the_purchases(job_file, tmp_path, capsys, form):
    job = shop.job_of(LOG.drop(columns="time"), tmp_path / "log.parquet", form)
    job |= {"evaluate": {"models": ["blend"]}, "candidates": {"own": {"name": "repeat"}}}
    found = json.loads(invoke(capsys, "evaluate", job_file(job), "--json")[1])

    test, trained = (pd.read_parquet(Path(found["folder"], name)) for name in ("test", "ratings"))
    relevant = test[test["relevant"]].merge(trained, on=["user", "item"], suffixes=("_test", ""))
    purchases = LOG[LOG["action"] == "buy"]
    assert len(relevant) == len(relevant.merge(purchases)) == found["split"]["relevant_pairs"]
    assert len(relevant) == pytest.approx(0.3 * len(purchases), rel=0.15)
    assert (relevant["rating"] == 1).all()  # the earlier behaviour, and not the purchase
    assert found["models"]["blend"]["ranker"]["recalls"]["own"] == 1


@pytest.mark.slow
@both_forms
def test_learned_weights_have_the_planted_order_and_make_the_ratings(run_job, tmp_path, form):
    job = shop.job_of(LOG, tmp_path / "log.parquet", form)
    job["ratings"] |= {"learn_weights": True, "transform": "none"}
    run = run_job(job | {"ranker": {"name": "none"}}, stages=STAGES)

    learned = {name: each.learned for name, each in run.manifest.behaviours.items()}
    assert learned["cart"] > 1.3 * learned["share"] > 1.3**2 * learned["view"]
    wanted = LOG["action"].map(learned).groupby([LOG["user"], LOG["item"]]).sum()
    ratings = read_table(run, "ratings").set_index(["user", "item"])["rating"]
    np.testing.assert_allclose(ratings[wanted.index], wanted, 1e-6)
    page = Path(run.folder.shown, "report.html").read_text()
    assert f"cart {learned['cart']:.3g} (configured 1)" in page


@pytest.mark.parametrize("seed", range(3))
def test_weights_are_also_learned_from_similar_items(seed):
    """A behaviour is in the user's own category as often as planted, and a success always is."""
    random, planted = np.random.default_rng(seed), [0.15, 0.9, 0.5]
    users = np.repeat(np.arange(1500), 4)

    def matrix(on_topic):
        category = np.where(
            random.random(len(users)) < on_topic, users, random.integers(99, size=len(users))
        )
        items = category % 10 * 30 + random.integers(30, size=len(users))
        return sparse.csr_array((np.ones(len(users)), (users, items)), (1500, 300))

    amounts = list(map(matrix, planted))
    seen = sum(amounts) > 0
    found = fit_weights([Sample(amounts, seen, matrix(1) > 9 * seen)], np.array([5.0, 1, 1]), seed)
    assert found[1] > found[2] > found[0] > 0


def test_with_few_successes_the_configured_weights_stay(run_job, tmp_path):
    job = shop.job_of(shop.with_planted_conversions(users=10), tmp_path / "log.parquet", "kinds")
    run = run_job(job, "ratings.learn_weights=true", stages=["ingest"])
    assert [each.learned for each in run.manifest.behaviours.values()] == [None] * 4


def test_init_suggests_purchases_as_the_target(spark, tmp_path, capsys):
    log = write(tmp_path / "log.csv", "user,item,action\na,b,view\na,c,Purchase\nd,b,cart\n")
    assert invoke(capsys, "init", log, "--out", tmp_path / "job.yaml")[0] == 0
    assert '#   target: ["purchase"]' in (tmp_path / "job.yaml").read_text()


EVENTS = {"events": {"column": "action", "weights": {"view": 1, "buy": 5, "skip": 0, "hide": -2}}}


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"ratings": EVENTS | {"target": ["bye"]}}, "'bye' is no kind .* Did you mean 'buy'"),
        ({"ratings": EVENTS | {"target": "skip"}}, "with a weight other than 0"),
        ({"ratings": EVENTS | {"target": ["hide"]}}, "negative weight"),
        ({"ratings": {"column": "stars", "target": ["buy"]}}, "needs ratings.events or"),
        ({"ratings": EVENTS | {"weights": {"buy": 1}, "target": ["buy"]}}, "cannot tell two"),
        ({"ratings": {"weights": {"plays": 1}, "learn_weights": True}}, "two behaviours"),
        ({"ratings": EVENTS, "recommend": {"exclude_seen": ["cart"]}}, "exclude_seen: 'cart'"),
        ({"ratings": EVENTS, "recommend": {"exclude_seen": "buy"}}, "or a list of behaviours"),
    ],
)
def test_refusals(sections, message):
    with pytest.raises(ValueError, match=message):
        config_of(**sections)
