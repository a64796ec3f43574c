"""One run with everything on, in a synthetic shop where user u likes the items of genre u mod 3."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from recsys_spark.config.loading import load_config
from recsys_spark.kernels.objective import Objective
from recsys_spark.live import LiveModel
from recsys_spark.pipeline.runner import run_stages
from recsys_spark.reader import recommendations, similar_items
from tests.helpers import dense_half_step, invoke, read_table, vectors_of, write

pytestmark = [pytest.mark.main_job, pytest.mark.slow]

K, DENIED = 10, {"i03", "n0"}


def genre(item):
    return int(item[1:]) % 3


@pytest.fixture(scope="module")
def shop(spark, either_way, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("shop"), np.random.default_rng(0)
    odds = np.where(np.arange(60)[:, None] % 3 == np.arange(90) % 3, 0.5, 0.02)
    rows = [f"u{u},i{i:02},2026-01-10" for u, i in np.argwhere(random.random(odds.shape) < odds)]
    rows += ["u0,i01,2026-03-15", "u1,i01,2026-03-01", "u2,i01,2026-03-01", "u2,n2,2026-03-01"]
    items = [*(f"i{item:02}" for item in range(90)), *(f"n{item}" for item in range(9))]
    tables = {
        "log": ["user,item,t", *rows],
        "items": ["id;genres", *(f"{item};g{genre(item)}|all{item}" for item in items)],
        "deny": ["id", *DENIED],
        "spam": ["id", "n5", "banned"],
        "audience": ["id", "stranger", "banned", "u5"],
        "friends": ["a,b", "sociable,u1", "u4,sociable"],
        "segments": ["id,town", "u2,x", "u5,x", "local,x", "sociable,x"],
    }
    at = {name: {"path": write(folder / f"{name}.csv", "\n".join(t))} for name, t in tables.items()}
    spam = at["spam"] | {"column": "id"}
    job = {
        "source": at["log"] | {"user": "user", "item": "item", "time": "t"},
        "filters": {"min_users_per_item": 2, "blocked_items": spam, "blocked_users": spam},
        "catalogue": at["items"] | {"item": "id", "categories": "genres"},
        "model": {
            "rank": 3,
            "alpha": 2,
            "regularization": 0.1,
            "solver": "cholesky",
            "iterations": 4,
        },
        "recommend": {
            "k": K,
            "deny": at["deny"] | {"column": "id"},
            "audience": at["audience"] | {"column": "id"},
            "friends": at["friends"] | {"user": "a", "friend": "b"},
            "segments": at["segments"] | {"user": "id", "column": "town"},
            "new_items_share": 0.1,
            "fresh": {"share": 0.4},
            "similar_items": 5,
        },
        "output": {"path": str(folder / "out")},
    }
    config = write(folder / "job.yaml", yaml.safe_dump(job))
    run = run_stages(spark, load_config([config]))
    return config, run, read_table(run, "recommendations").set_index("user")


def item_vectors(run):
    ids = read_table(run, "items").sort_values("index")["id"].tolist()
    return ids, vectors_of(run.read("model/itemFactors"))


def test_each_user_gets_a_full_eligible_list_from_the_right_source(shop):
    _, _, lists = shop
    assert set(lists.index) == {*(f"u{u}" for u in range(60)), "stranger", "sociable", "local"}
    assert {len(set(items)) for items in lists["items"]} == {K}
    assert not set(lists["items"].explode()) & {*DENIED, "n5"}
    for user, source, liked in (
        ("u7", "als", 1),
        ("sociable", "friends", 1),
        ("local", "segment", 2),
    ):
        assert list(lists["sources"][user]) == [source] * 9 + ["new"]
        assert set(map(genre, lists["items"][user])) == {liked}
    assert (lists["sources"]["stranger"][0], lists["items"]["stranger"][0]) == ("popular", "i01")
    assert lists["items"]["u2"][-1] == "n8"  # they have seen n2, and n5 is blocked
    fresh = lists["items"]["u0"][lists["sources"]["u0"] == "fresh"]
    assert list(map(genre, fresh)) == [1] * 2  # the other half is for a label of that item alone
    assert "fresh" not in set(lists["sources"].drop("u0").explode())


def test_similar_items_equal_brute_force_and_reach_every_export(spark, shop, start_redis, capsys):
    config, run, _ = shop
    ids, vectors = item_vectors(run)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = pd.DataFrame(units @ units.T, ids, ids).drop(columns="i03")
    server = start_redis()
    export = {"redis": {"url": server.url}, "csv": {}, "table": {"name": "shop"}}
    spark.sql("drop table if exists shop")
    spark.sql("drop table if exists shop_similar")
    invoke(capsys, "export", config, "--run-id", run.id, "--set", f"export={json.dumps(export)}")

    similar = read_table(run, "similar").set_index("item")
    for item in ids:
        best = cosines.loc[item].drop(item, errors="ignore").nlargest(5)
        assert similar["scores"][item] == pytest.approx(best.to_numpy(), abs=1e-5)
        assert similar_items(server.client, item)["items"] == list(similar["items"][item])
    assert similar_items(server.client, "unknown")["items"] == []
    assert set(ids) - set(recommendations(server.client, "unknown")["items"]) >= {"i03"}
    new = {f"n{item}" for item in range(9)} - {"n0", "n5"}  # which are denied and blocked
    assert set(similar.index) == {*ids, *new} and spark.table("shop_similar").count() == len(
        similar
    )
    rows = pd.concat(map(pd.read_csv, Path(run.folder.shown).glob("similar_csv/part-*")))
    assert (len(rows), list(rows)[:3]) == (5 * len(similar), ["item", "rank", "similar_item"])


def test_a_folded_in_vector_equals_a_direct_solve(shop, tmp_path, capsys):
    config, run, _ = shop
    ids, vectors = item_vectors(run)
    events = ["newcomer,i02,2026-03-16"] * 3 + ["newcomer,gone,2026-03-16", "lost,gone,2026-03-16"]
    events += ["u0,i01,2026-03-15", "u0,i01,2026-03-16", "u1,i01,2026-03-01"]  # two were read
    events += ["newcomer,n2,2026-03-16"]
    file = write(tmp_path / "new.csv", "\n".join(["user,item,t", *events]))

    found = json.loads(invoke(capsys, "fold-in", config, "--events", file, "--json")[1])

    old = read_table(run, "ratings").query("user == 'u0'")["item"]
    histories = {"newcomer": {"i02": 3}, "u0": dict.fromkeys(old, 1) | {"i01": 2}}
    sums = pd.DataFrame(list(histories.values()), columns=ids).fillna(0).to_numpy(float)
    expected = dense_half_step(np.log2(1 + sums), vectors, Objective(True, 0.1, 2))
    stored = pd.read_parquet(Path(found["folder"], "model/userFactors")).sort_values("id")
    assert np.stack(stored["features"]) == pytest.approx(expected, abs=1e-4)
    lists = {row["user"]: row for row in found["lists"]}
    assert (list(lists), lists["lost"]["sources"][0]) == (["lost", "newcomer", "u0"], "popular")

    assert lists["newcomer"]["items"][-1] == "n8"

    model = LiveModel(Path(config).parent / "out")
    assert model.vector(histories["u0"] | {"gone": 1}) == pytest.approx(expected[1], abs=1e-4)
    best = [item for item, _ in model.recommend({"i02": 3}, k=3)]
    assert best == [item for item in lists["newcomer"]["items"] if item in best]
    assert (
        "i03" not in dict(model.recommend({"i00": 1}))
        and model.recommend({"gone": 1}) == model.recommend({}) != []
    )


def test_an_explanation_adds_up_to_the_served_score(shop, capsys):
    config, _, lists = shop
    item, score = lists["items"]["u7"][0], lists["scores"]["u7"][0]
    found = json.loads(invoke(capsys, "explain", config, "u7", item, "--limit", 99, "--json")[1])
    of_items = [row for row in found["contributions"] if row["item"]]
    assert sum(row["contribution"] for row in of_items) == pytest.approx(score, abs=1e-4)
    assert genre(of_items[0]["item"]) == 1
    assert "other items" in invoke(capsys, "explain", config, "u7", item, "--limit", 2)[1]
    assert invoke(capsys, "explain", config, "stranger", item)[0] == 2
