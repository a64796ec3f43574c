"""Known answers on public data. docs/reference/quality.md credits the data sets."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recsys_spark
from benchmarks import features
from recsys_spark.config.loading import load_config
from recsys_spark.pipeline.runner import run_stages
from tests.helpers import ROOT, invoke, lists_of, read_table, trec_metrics

pytestmark = pytest.mark.public_data


def recall_and_ndcg(lists, wanted, k=20):
    gains = 1 / np.log2(np.arange(k) + 2)
    rows = []
    for user, items in wanted.items():
        hits = np.array([item in items for item in lists[user][:k]])
        rows.append(
            (hits.sum() / len(items), gains[: len(hits)] @ hits / gains[: len(items)].sum())
        )
    return np.mean(rows, axis=0)


@pytest.fixture
def run_ready_config(spark, tmp_path):
    def run(name, log, catalogue):
        paths = [f"source.path={log}", f"catalogue.path={catalogue}", f"output.path={tmp_path}"]
        return lambda *more: run_stages(spark, load_config([ROOT / "conf" / name], [*paths, *more]))

    return run


def test_deskdrop(run_job, datasets):
    weights = {"VIEW": 1, "LIKE": 2, "BOOKMARK": 2.5, "FOLLOW": 3, "COMMENT CREATED": 4}
    source = {"user": "personId", "item": "contentId", "time": "timestamp"}
    run = run_job(
        {
            "source": source | {"path": str(datasets / "deskdrop/interactions.csv")},
            "ratings": {"events": {"column": "eventType", "weights": weights}, "transform": "none"},
            "filters": {"min_items_per_user": 5},
        }
    )
    counts, ratings = run.manifest.counts, read_table(run, "ratings")
    assert (counts["events"], counts["users"], len(ratings)) == (69_868, 1_140, 39_106)
    assert ratings["rating"][ratings["item"] == "-4029704725707465084"].sum() == 457.5
    assert [len(items) for items in lists_of(run).values()] == [100] * 1_895
    assert counts["popular_lists"] == 1_895 - 1_140


def test_online_retail(run_ready_config, datasets):
    file = datasets / "online-retail/online_retail.csv.gz"
    run = run_ready_config("online_retail.yaml", file, file)()
    signs = np.sign(read_table(run, "ratings")["rating"]).value_counts().to_dict()
    assert signs == {1: 265_220, 0: 1_503, -1: 892}
    counts = run.manifest.counts
    assert (counts["rows_read"], counts["rows_anonymous"]) == (541_909, 135_080)
    assert np.isfinite(np.stack(read_table(run, "recommendations")["scores"])).all()


def test_gowalla(run_job, datasets):
    source = {"path": str(datasets / "gowalla/train.csv.gz"), "user": "user_id", "item": "item_id"}
    model = {"name": "als", "rank": 64, "regularization": 1, "alpha": 40, "iterations": 15}
    run = run_job({"source": source, "model": model, "recommend": {"k": 20}})
    test = pd.read_csv(datasets / "gowalla/test.csv.gz", dtype=str)
    recall, ndcg = recall_and_ndcg(lists_of(run), test.groupby("user_id")["item_id"].agg(set))
    print(f"gowalla: Recall@20 {recall:.4f}, NDCG@20 {ndcg:.4f}")
    assert recall >= 0.148


def test_default_lists_from_movielens_stars_beat_popularity(run_ready_config, datasets):
    folder = datasets / "movielens-small"
    run = run_ready_config("movielens.yaml", folder / "train.csv", folder / "movies.csv")()
    train, test = (pd.read_csv(folder / name, dtype=str) for name in ("train.csv", "test.csv"))
    liked = test[test["rating"].astype(float) >= 4].groupby("userId")["movieId"].agg(set)
    ranking = train["movieId"].value_counts().index
    popular = {user: ranking.drop(rows["movieId"]) for user, rows in train.groupby("userId")}
    ours, baseline = (recall_and_ndcg(lists, liked)[1] for lists in (lists_of(run), popular))
    print(f"movielens-small: NDCG@20 {ours:.4f}, popularity {baseline:.4f}")
    assert ours > 1.3 * baseline


def test_the_published_citeulike_rows_and_ir_measures(spark, datasets, tmp_path, capsys):
    configs = (ROOT / f"conf/public/citeulike{end}.yaml" for end in ("", "_published"))
    output = invoke(capsys, "evaluate", *configs, "--set", f"output.path={tmp_path}", "--json")[1]

    result = json.loads(output)
    published = {
        "popular": [0.0578, 0.1568],
        "user_knn": [0.2139, 0.3426],
        "item_knn": [0.2167, 0.3491],
        "ials": [0.2338, 0.4374],
    }
    for label, recalls in published.items():
        metrics = result["models"][label]["metrics"]
        found = [metrics[f"recall@{k}"]["value"] for k in (50, 300)]
        assert found == pytest.approx(recalls, abs=0.005), label
    test = pd.read_csv(datasets / "citeulike-t/test.csv.gz", dtype=str)
    lists = pd.read_parquet(Path(result["folder"], "lists/ials")).set_index("user")["items"]
    wanted = test.groupby("user_id")["item_id"].agg(set).to_dict()
    for name, values in trec_metrics(lists.to_dict(), wanted, 50).items():
        assert metrics[name]["value"] == pytest.approx(values.mean())


def test_default_lists_pass_the_best_published_next_item_result(datasets, tmp_path):
    """It starts the command's own session, since the tests' small one keeps half the examples."""
    settings = "--set", f"output.path={tmp_path}", "--set", "evaluate.models=[auto]"
    config = ROOT / "conf/public/amazon_beauty.yaml"
    command = ["recsys-spark", "evaluate", config, *settings, "--json"]
    found = json.loads(subprocess.check_output(command))

    test = pd.read_csv(datasets / "amazon-beauty/test.csv.gz", dtype=str)
    lists = pd.read_parquet(Path(found["folder"], "lists/auto")).set_index("user")["items"]
    _, ndcg = recall_and_ndcg(lists, test.groupby("user_id")["item_id"].agg(set), k=10)
    assert found["models"]["auto"]["metrics"]["ndcg@10"]["value"] == pytest.approx(ndcg)
    assert ndcg >= 0.077


@pytest.fixture
def lab(spark, datasets, tmp_path):
    return features.Lab(spark, datasets, tmp_path)


def test_biases_and_time_lower_the_error_on_movielens(lab):
    errors = features.stars(lab)
    assert errors["time"] <= 0.835 and errors["biases"] <= 0.845 < errors["plain"]


def test_friends_beat_popularity_for_cold_users(lab):
    found = features.friends(lab)
    assert found["friends"] > found["popular"]


def test_content_doubles_a_random_order_of_new_films(lab):
    found = features.new_items(lab)
    assert found["genres"] >= 2 * found["random"]


def test_with_a_target_the_lists_pass_the_best_published_result_on_taobao(
    spark, datasets, tmp_path, capsys
):
    settings = "--set", f"output.path={tmp_path}", "--set", "evaluate.models=[auto]"
    found = json.loads(
        invoke(capsys, "evaluate", ROOT / "conf/public/taobao.yaml", *settings, "--json")[1]
    )

    test = pd.read_csv(datasets / "taobao/test.csv.gz", dtype=str)
    lists = pd.read_parquet(Path(found["folder"], "lists/auto")).set_index("user")["items"]
    hit_rate, ndcg = recall_and_ndcg(lists, test.groupby("user_id")["item_id"].agg(set), k=10)
    print(f"taobao: HR@10 {hit_rate:.4f}, NDCG@10 {ndcg:.4f}")
    assert found["models"]["auto"]["metrics"]["hit_rate@10"]["value"] == pytest.approx(hit_rate)
    assert hit_rate > 0.3324


def test_the_shop_s_carousels_on_online_retail(spark, datasets, tmp_path):
    file = datasets / "online-retail/online_retail.csv.gz"
    configs = [ROOT / f"conf/online_retail{end}.yaml" for end in ("", "_shop")]
    paths = [f"source.path={file}", f"catalogue.path={file}", f"output.path={tmp_path}"]
    run = run_stages(spark, load_config(configs, [*paths, "model.name=als"]))
    lines = pd.read_csv(file, dtype={"StockCode": str})
    gifts = read_table(run, "lists/small_gifts")["items"]
    assert set(gifts.map(len)) == {10} and run.manifest.status == "published"
    assert set(gifts.explode()) <= set(lines["StockCode"][lines["UnitPrice"].between(0.01, 1)])
    assert "POST" not in set(read_table(run, "lists/again")["items"].explode())


def test_sgd_predicts_movielens_stars_as_well_as_als(spark, datasets, tmp_path):
    models = {"als": {}, "sgd": {"solver": "sgd"}}
    overlay = {"model": {"feedback": "explicit"}, "evaluate": {"models": models}}
    layers = [ROOT / "conf/public/movielens.yaml", overlay, {"output": {"path": tmp_path}}]
    result = recsys_spark.evaluate(layers, spark)
    rmse = result.metrics.loc["rmse"]
    print(rmse, {k: v["seconds"] for k, v in result.manifest["evaluation"]["models"].items()})
    assert rmse["sgd"] == pytest.approx(rmse["als"], abs=0.01) and rmse["als"] < 0.845
