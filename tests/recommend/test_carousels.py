"""A grocer's carousels through every export and command."""

import json
import zlib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recsys_spark import reader
from recsys_spark.errors import ConfigError, Held, InputError
from tests.helpers import as_on_a_cluster, invoke, read_table
from tests.recommend.grocer import Grocer, lists_in

pytestmark = pytest.mark.slow

ALS = {"name": "als", "rank": 4, "alpha": 2, "regularization": 0.1, "iterations": 3}
NAMES = "main", "again", "cheap"


@pytest.fixture
def grocer(tmp_path):
    return Grocer(tmp_path)


@pytest.fixture
def job(grocer):
    rules = grocer.rules()
    recommend = {"k": 10, "availability": rules["availability"], "bought_together": 5}
    lists = {
        "again": {"only_seen": True, "k": 6, "max_per_category": False},
        "cheap": {"where": rules["where"], "leave_out": ["main"], "k": 4},
    }
    recommend["max_per_category"] = {"count": 3}
    return grocer.job() | {"model": ALS, "recommend": recommend, "lists": lists}


@pytest.fixture
def call(spark, job_file, capsys):
    def call(job, command, *options):
        status, output, errors = invoke(capsys, command, job_file(job), *options)
        assert status == 0, errors
        return json.loads(output) if "--json" in options else output

    return call


def items_of(run, name):
    return {user: row.items for user, row in lists_in(run, name).items()}


def as_release_0_2_reads(client, user):
    version = client.get("recs:current")
    found = client.hget(f"recs:v:{version}:users:{zlib.crc32(user.encode()) % 4096}", user)
    return json.loads(found or client.get(f"recs:v:{version}:popular"))["items"]


def check_served(run, spark, client, folder):
    for name in NAMES:
        stored, table = items_of(run, name), "shop" if name == "main" else f"shop_{name}"
        spark.catalog.refreshTable(table)
        assert {row["user"]: row["items"] for row in spark.table(table).collect()} == stored
        root = folder / ("json" if name == "main" else f"json/lists/{name}")
        assert (root / "CURRENT").read_text() == run.id
        rows = pd.concat(pd.read_json(each, lines=True) for each in root.glob(f"{run.id}/part-*"))
        assert dict(zip(rows["user"], rows["items"], strict=True)) == stored
        for user, items in stored.items():
            assert reader.recommendations(client, user, carousel=name)["items"] == items
            assert reader.carousels(client, user)[name]["items"] == items
            assert name != "main" or as_release_0_2_reads(client, user) == items
    for row in read_table(run, "bought_together").itertuples():
        assert reader.bought_together(client, row.item)["items"] == list(row.items)


@pytest.mark.main_job
def test_carousels_go_live_and_roll_back_together_in_every_export(
    spark, grocer, job, run_job, call, start_redis, tmp_path, request
):
    server, tables = start_redis(), ["shop", "shop_again", "shop_cheap", "shop_bought_together"]
    tables += [f"shop_{name}_by_store" for name in (*NAMES, "bought_together")]
    request.addfinalizer(lambda: [spark.sql(f"drop table if exists {each}") for each in tables])
    job["export"] = {"redis": {"url": server.url}, "table": {"name": "shop"}, "csv": {}}
    job["export"]["json"] = {"path": str(tmp_path / "json")}
    first = run_job(job, "model.seed=1", run_id="first")
    second = run_job(job, "model.seed=5", "lists.again.k=5", run_id="second")
    assert items_of(first, "again") != items_of(second, "again")
    check_served(second, spark, server.client, tmp_path)
    rows = pd.concat(map(pd.read_csv, Path(second.folder.shown).glob("lists_csv/again/part-*")))
    assert set(rows["source"]) == {"again"}

    call(job, "rollback")

    check_served(first, spark, server.client, tmp_path)
    assert not any(call(job, "status", "--json")["serving"].values())
    unknown = reader.carousels(server.client, "unknown")
    assert [len(unknown[name]["items"]) for name in NAMES] == [10, 0, 4]
    with pytest.raises(LookupError, match="carousel 'agian'"):
        reader.recommendations(server.client, "u1", carousel="agian")


def test_withdrawal_reaches_every_carousel(grocer, job, run_job, call, start_redis):
    server = start_redis()
    job["export"] = {"redis": {"url": server.url}}
    run = run_job(job)
    everywhere, only_there = (items_of(run, name)["u1"][0] for name in ("again", "cheap"))
    job["recommend"]["deny"] = grocer.table("all", [(everywhere,)], "id") | {"column": "id"}
    job["lists"]["cheap"]["deny"] = grocer.table("own", [(only_there,)], "id") | {"column": "id"}
    job["filters"] = {"blocked_users": grocer.table("gone", [("u2",)], "id") | {"column": "id"}}

    call(job, "withdraw")

    for name in NAMES:
        gone = {everywhere, only_there} if name == "cheap" else {everywhere}
        unknown = reader.carousels(server.client, "unknown")[name]["items"]
        assert not gone & set(unknown)
        for user, before in items_of(run, name).items():
            left = unknown if user == "u2" else [item for item in before if item not in gone]
            assert reader.carousels(server.client, user)[name]["items"] == left
    assert everywhere not in {
        other
        for item in grocer.items
        for other in reader.bought_together(server.client, item)["items"]
    }


def test_the_summary_show_and_explain_know_the_rules(grocer, job, run_job, call, tmp_path):
    run = run_job(job, "lists.plain={availability: false, max_per_category: false}")
    made = {name: items_of(run, name) for name in (*NAMES, "plain")}
    effects = {name: facts.effects for name, facts in run.manifest.served_lists.items()}
    stocked = {"availability": job["recommend"]["availability"], "exclude_seen": False}
    lacking = {u: set(own) - grocer.qualifying(u, stocked) for u, own in made["plain"].items()}
    assert effects["main"]["sampled_unavailable"] == sum(map(len, lacking.values()))
    assert effects["main"]["users_without_store"] == sum(not s for s in grocer.homes.values())
    assert effects["cheap"]["items_removed_by_where"] == sum(p > 7 for p in grocer.prices.values())
    assert "availability in 5 stores" in (Path(run.folder.shown) / "report.html").read_text()

    user = next(u for u in grocer.users if lacking[u] and grocer.homes[u] and made["again"][u])
    shown = call(job, "show", user, "--json")["lists"]
    assert [row["item"] for row in shown["again"]] == made["again"][user]
    assert "Carousel cheap" in call(job, "show", user)
    lists = call(job, "explain", user, min(lacking[user]), "--json")["lists"]
    assert "lacks it" in lists["main"]["reasons"][0] and lists["plain"]["rank"]
    said = call(job, "explain", user, made["again"][user][0])
    assert "again: at rank 1" in said and "main: not listed, since the user has seen it" in said
    assert "the list main shows it" in call(job, "explain", user, made["main"][user][0])


def test_bad_rules_leave_last_night_s_lists(grocer, job, run_job, tmp_path):
    job["model"], job["recommend"] = (
        {"name": "popular"},
        {"availability": job["recommend"]["availability"], "k": 10},
    )
    job["lists"] = {"cheap": {"k": 4}, "all": {"only_seen": True, "k": 90}}
    run_job(job, run_id="before")
    stock, one_store = "recommend.availability.items.path", [("s1", i) for i in grocer.items]
    few_items = [*one_store, *((store, "i01") for store in grocer.stock)]
    homes = "recommend.availability.users.path"
    cases = [
        (stock, grocer.table("a", [], "store", "id")["path"], InputError, "no rows"),
        (stock, grocer.table("b", [("s1", "I-1")], "store", "id")["path"], InputError, "no rated"),
        (stock, grocer.table("c", [("9", "i01")], "store", "id")["path"], InputError, "no user a"),
        (stock, grocer.table("d", one_store, "store", "id")["path"], Held, "lacks the store of"),
        (stock, grocer.table("e", few_items, "store", "id")["path"], Held, "stores lack"),
        (homes, grocer.table("f", [("u1", "s1")], "id", "store")["path"], Held, "have no store"),
        ("recommend.where", "price < 0", ConfigError, "where.* leave no rated item"),
        ("lists.cheap.where", "cost < 5", ConfigError, "lists.cheap.where: .*cost"),
    ]
    for key, value, kind, message in cases:
        if kind is Held:
            assert message in run_job(job, f"{key}={value}").manifest.error
        else:
            with pytest.raises(kind, match=message):
                run_job(job, f"{key}={value}")
        assert (tmp_path / "out/CURRENT").read_text() == "before"


@pytest.mark.parametrize(("basket", "lift"), [("basket", 0), (None, 0.5), ("basket", 1)])
def test_bought_together_equals_brute_force(spark, grocer, run_job, basket, lift):
    job, keys = grocer.job(), ["basket"] if basket else ["user", "time"]
    job["source"]["basket"] = basket
    recommend = {"bought_together": 7, "bought_together_lift": lift, "deny": grocer.rules()["deny"]}

    with as_on_a_cluster(spark) if lift == 1 else nullcontext():
        run = run_job(job | {"model": {"name": "popular"}, "recommend": recommend})

    holds = pd.crosstab([grocer.log[key] for key in keys], grocer.log["item"]).clip(upper=1)
    ages = (grocer.log["time"].max() - grocer.log.groupby(keys)["time"].max()).dt.days
    weights = 0.5 ** (ages / 90) / np.sqrt(holds.sum(axis=1))
    scores = holds.mul(weights, axis=0).T @ holds / (holds.sum() + 10) ** lift
    for row in read_table(run, "bought_together").itertuples():
        own = scores.loc[row.item].drop([row.item, *grocer.denied - {row.item}])
        np.testing.assert_allclose(row.scores, own[own > 0].nlargest(7), rtol=1e-3)
        np.testing.assert_allclose(row.scores, own[row.items], rtol=1e-3)


@pytest.mark.parametrize("name", ["item_cf", "user_cf"])
def test_similar_items_of_a_neighbour_model_are_the_nearest_by_cosine(grocer, run_job, name):
    grocer.log = grocer.log.drop_duplicates(["user", "item"])  # so that no rating is capped
    model = {"name": name, "similarity": "cosine", "shrink": 0}
    run = run_job(
        grocer.job() | {"model": model, "recommend": {"similar_items": 4}}, "source.time=null"
    )

    ratings = read_table(run, "ratings").pivot(index="item", columns="user", values="rating")
    unit = ratings.fillna(0).div(np.linalg.norm(ratings.fillna(0), axis=1), axis=0)
    for row in read_table(run, "similar").itertuples():
        nearest = (unit @ unit.loc[row.item]).drop(row.item)
        np.testing.assert_allclose(nearest[row.items], nearest.nlargest(4), rtol=1e-4)


def test_external_lists_are_a_source_of_candidates(grocer, run_job):
    """They foretell each user's last week, so the ranker must come to rely on them."""
    late = grocer.log[grocer.log["time"] > grocer.log["time"].max() - pd.Timedelta(days=7)]
    rows = [(user, item, 1) for user, item in {*zip(late["user"], late["item"], strict=True)}]
    unseen = {user: min(set(grocer.items) - own) for user, own in grocer.own.items()}
    theirs = grocer.table(
        "theirs", [*rows, *((*each, 0) for each in unseen.items())], "user", "item", "rank"
    )
    ranker = {"name": "blend", "external": {"editors": theirs}}

    run = run_job(grocer.job() | {"model": ALS, "ranker": ranker, "recommend": {"k": 3}})

    firsts = {user: (row.items[0], row.sources[0]) for user, row in lists_in(run, "main").items()}
    assert np.mean([firsts[user] == (item, "editors") for user, item in unseen.items()]) > 0.9


def test_evaluation_scores_each_carousel_after_its_rules(grocer, job, call, tmp_path):
    job["evaluate"] = {"split": "time", "test_days": 7, "k": [4]}

    result = call(job, "evaluate", "--json")

    (folder,) = (tmp_path / "out/evaluations").glob("2*")
    is_late = grocer.log["time"] > grocer.log["time"].max() - pd.Timedelta(days=7)
    own, late = (grocer.log[at].groupby("user")["item"].agg(set) for at in (~is_late, is_late))
    stocked = {"availability": job["recommend"]["availability"], "exclude_seen": False}
    again = result["carousels"]["again"]["models"]
    assert set(again) == {"due", "repeat", "most_bought"}
    for label, outcome in again.items():
        lists = pd.read_parquet(folder / f"lists/again@{label}").set_index("user")["items"]
        assert all(
            set(lists[user]) <= own[user] & grocer.qualifying(user, stocked) for user in own.index
        )
        wanted = {user: late[user] & own[user] for user in late.index if late[user] & own[user]}
        hits = [len(wanted[user] & set(lists[user][:4])) / 4 for user in wanted]
        assert outcome["metrics"]["precision@4"]["value"] == pytest.approx(np.mean(hits))
    assert set(result["carousels"]["cheap"]["models"]) == {
        "als",
        "trending",
        "popular",
    }


def test_an_experiment_tests_one_carousel_under_its_rules(grocer, job, run_job):
    plain = run_job(job)
    job["experiment"] = {
        "salt": "a",
        "list": "cheap",
        "new": {"lists": grocer.rules()["external"]},
    }

    run = run_job(job, "gate.enabled=false")

    assert all(items_of(run, name) == items_of(plain, name) for name in ("main", "again"))
    rules = job["recommend"] | job["lists"]["cheap"] | {"exclude_seen": False}
    made, main = lists_in(run, "cheap"), items_of(run, "main")
    assert {row.group for row in made.values()} == {"control", "treatment"}
    for user, row in made.items():
        qualifying = grocer.qualifying(user, rules) - set(main[user])
        assert set(row.items) <= qualifying
        if "outside" in row.sources:
            assert row.items == grocer.best(
                filter(qualifying.__contains__, grocer.external[user]), rules
            )
