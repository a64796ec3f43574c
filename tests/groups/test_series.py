"""Series, variants and viewing on small synthetic logs, whose right lists can be read off."""

import numpy as np
import pandas as pd
import pytest

import recsys_spark
from recsys_spark.config.loading import load_config
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.inference.explain import explain
from recsys_spark.inference.fold_in import fold_in
from recsys_spark.ingest.item_groups import read_groups
from recsys_spark.live import LiveModel
from recsys_spark.pipeline.preflight import check_all
from tests.helpers import config_of, ingested_by, lists_of, read_table, write

CATALOGUE = """id,series,season,episode,seconds,released
a1,a,1,1,600,
a2,a,1,2,600,
a3,a,1,10,600,
a4,a,2,1,600,
a-special,a,1,,600,
a-extra,a,0,1,600,
b1,b,,1,600,
b2,b,,2,600,2026-03-16
c1,c,1,1,600,
c2,c,1,2,600,2026-04-01
old1,old,1,1,600,
old2,old,1,2,600,2026-03-16
film,,,,6000,
short,,,,300,
"""
COLUMNS = {"item": "id", "group": "series", "order": ["season", "episode"], "duration": "seconds"}
TODAY, LONG_AGO = "2026-03-15 20:00", "2025-11-01 20:00"

# Each viewer's plays, and the episode of the series a that they should get.
VIEWERS = {
    "newcomer": ([("film", 6000)], "a1"),
    "unfinished": ([("a1", 600), ("a2", 200)], "a2"),
    "two sessions": ([("a1", 600), ("a2", 300), ("a2", 280)], "a3"),
    "skipper": ([("a1", 200), ("a3", 600)], "a4"),
    "second viewing": ([("a1", 600), ("a2", 600), ("a1", 600)], "a3"),
    "special only": ([("a-special", 600)], "a1"),
    "bounced ahead": ([("a1", 600), ("a4", 10)], "a2"),
    "done": ([("a4", 600)], None),
}


def service(folder):
    rows = [(user, *play, TODAY) for user, (plays, _) in VIEWERS.items() for play in plays]
    rows += [("follower", item, 600, TODAY) for item in ("b1", "c1")]
    rows += [("bouncer", "film", 30, TODAY), ("bouncer", "short", 300, TODAY)]
    rows += [("leaver", "film", 1500, TODAY), ("leaver", "short", 300, TODAY)]
    rows += [("returner", item, 600, LONG_AGO) for item in ("a2", "old1")]
    rows += [("paused", "a1", 600, "2025-04-01 20:00"), ("paused", "film", 3000, LONG_AGO)]
    rows += [("paused", "a2", 300, "2025-04-01 21:00")]
    pd.DataFrame(rows, columns=["user", "item", "played", "time"]).to_csv(folder / "log.csv")
    source = {"path": str(folder / "log.csv"), "user": "user", "item": "item", "time": "time"}
    write(folder / "items.csv", CATALOGUE)
    return {
        "source": source | {"window_days": 14},
        "ratings": {"watched": "played"},
        "catalogue": {"path": str(folder / "items.csv"), "released": "released"} | COLUMNS,
        "recommend": {"seen_days": 365},
        "lists": {"resume": {"continue_watching": True}},
        "output": {"path": str(folder / "out")},
    }


@pytest.fixture(scope="module")
def night(spark, tmp_path_factory):
    job = service(tmp_path_factory.mktemp("service"))
    return job, recsys_spark.run(job, spark=spark)


def by_user(frame):
    return {row["user"]: row["items"] for row in frame.collect()}


def test_a_list_holds_the_users_next_episode(night):
    lists = by_user(night[1].recommendations)

    for user, (_, wanted) in (VIEWERS | {"returner": ((), "a3")}).items():
        assert [item for item in lists[user] if item[0] == "a"] == [wanted] * bool(wanted), user
    assert lists["follower"][0] == "b2" and not {"c1", "c2"} & set(lists["follower"])
    assert lists["returner"][0] == "old2"
    assert "film" in lists["bouncer"] and "film" not in lists["leaver"]


def test_continue_watching_has_what_was_begun(night):
    lists = by_user(night[1].lists["resume"])

    assert lists["leaver"] == ["film"] and lists["follower"] == ["b2"]
    assert lists["returner"] == ["old2", "a3"] and lists["unfinished"] == ["a2"]
    assert lists["paused"] == ["film", "a2"]
    assert not any(lists[user] for user in ("bouncer", "done", "newcomer", "special only"))


def test_a_rating_follows_the_share_that_was_watched(night):
    ratings = read_table(night[1]._run, "ratings").set_index(["user", "item"])["rating"]

    assert ratings["leaver"].to_dict() == pytest.approx({"film": np.log2(1.25), "short": 1})
    assert ratings["two sessions", "a2"] == pytest.approx(np.log2(1 + 580 / 600))
    assert ratings["second viewing", "a1"] == pytest.approx(1)
    assert ratings["bouncer"].to_dict() == {"short": 1}


def test_live_model_agrees_with_the_night(night):
    job, result = night
    model, log = LiveModel(job["output"]["path"]), pd.read_csv(job["source"]["path"])

    for user, items in by_user(result.recommendations).items():
        live = [item for item, _ in model.recommend(log[log["user"] == user])]
        assert sorted(live) == sorted(items), user


def test_users_for_an_episode_are_those_whose_next_it_is(night):
    found = night[1].users_for(["a3", "b2", "film"], k=20).toPandas().groupby("item")["user"]
    users = found.agg(set)

    assert users["a3"] == {"two sessions", "second viewing", "returner"}
    assert users["b2"] == {"follower"}
    assert "bouncer" in users["film"] and not {"leaver", "newcomer", "paused"} & users["film"]
    for item, cause in {
        "c2": "let no list hold 'c2'",
        "nothing": "Check the id",
        "a-extra": "special",
    }.items():
        with pytest.raises(InputError, match=cause):
            night[1].users_for(item)


@pytest.mark.parametrize(
    ("user", "item", "reason"),
    [
        ("unfinished", "a4", "the user's next episode of its series is a2"),
        ("done", "a1", "the user has finished its series"),
        ("newcomer", "a-special", "it is a special"),
        ("follower", "c1", "is c2, which is left out since it has not been released"),
    ],
)
def test_explain_says_why_another_episode_is_listed(spark, night, user, item, reason):
    found = explain(spark, load_config([night[0]]).config, user, item, None, 3)

    assert reason in " ".join(found["lists"]["main"]["reasons"])


@pytest.mark.slow
def test_fold_in_does_not_count_earlier_viewing_again(spark, night, tmp_path):
    log = pd.read_csv(night[0]["source"]["path"]).query("user == 'paused'")
    today = log[:1].assign(item="short", played=300, time="2026-03-16 08:00")
    pd.concat([log, today]).to_csv(tmp_path / "events.csv", index=False)

    run = fold_in(spark, load_config([night[0]]), str(tmp_path / "events.csv"))

    assert {"a2", "a3", "short"} & set(lists_of(run)["paused"]) == {"a2"}


@pytest.mark.slow
def test_evaluate_counts_a_series_once(spark, tmp_path):
    job = service(tmp_path)
    later = [("unfinished", item) for item in ("a2", "a3", "a4", "film")] + [("done", "a4")]
    with (tmp_path / "log.csv").open("a") as log:
        log.writelines(f"0,{user},{item},6000,2026-03-16 20:00\n" for user, item in later)
    stacked = write(
        tmp_path / "theirs.csv", "user,item,rank\n" + "unfinished,a2,1\nunfinished,a3,2\n"
    )
    settings = {"test_days": 1, "k": [3], "lists": {"theirs": {"path": str(stacked)}}, "models": {}}

    result = recsys_spark.evaluate(job | {"evaluate": settings, "lists": {}}, spark=spark)

    assert result.manifest["evaluation"]["split"]["relevant_pairs"] == 2
    assert result.metrics.loc["recall@3", "theirs"] == 0.5


def test_a_bounce_loses_the_weight_of_its_kind_but_not_a_like(spark, tmp_path):
    rows = "u,film,play,30\nv,film,play,30\nv,film,like,\nw,film,play,3000\n"
    source = {"path": str(write(tmp_path / "log.csv", "user,item,kind,played\n" + rows))}
    catalogue = {"path": str(write(tmp_path / "items.csv", CATALOGUE))} | COLUMNS
    events = {"column": "kind", "weights": {"play": 1, "like": 3}}
    ratings = {"watched": "played", "events": events, "transform": "none"}

    found, *_ = ingested_by(spark, config_of(source, ratings=ratings, catalogue=catalogue))

    assert found == pytest.approx({("v", "film"): 3.005, ("w", "film"): 1.5})


@pytest.mark.parametrize(("factor", "cause"), [(60, "over 10 times"), (1 / 60, "under 10%")])
def test_durations_in_another_unit_are_refused(spark, tmp_path, factor, cause):
    job = service(tmp_path)
    log = pd.read_csv(job["source"]["path"])
    log.assign(played=log["played"] * factor).to_csv(job["source"]["path"], index=False)

    with pytest.raises(InputError, match=f"different units.*{cause}"):
        ingested_by(spark, load_config([job]).config)


def test_check_finds_films_in_minutes_among_episodes_in_seconds(spark, tmp_path):
    job = service(tmp_path)
    write(tmp_path / "items.csv", CATALOGUE.replace("film,,,,6000", "film,,,,100"))

    assert "different units" in check_all(spark, load_config([job]))["groups"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("x,a,1,2,600,\n", "'a2' and 'x' have the same season and episode in the group 'a'"),
        ("x,a,1,pilot,600,\n", "'pilot' in 'episode' can't be sorted"),
        ("x,a,,7,600,\n", "'x' can't be sorted. It has its episode, but no season"),
        ("a1,b,1,7,600,\n", "'a1' has rows with different groups"),
        ("x,,,,long,\n", "'long' in 'seconds' is no number"),
        ("".join(f"x{n},0,,,60,\n" for n in range(12)), "12 items have the group 0"),
    ],
)
def test_a_faulty_catalogue_is_a_short_error(spark, tmp_path, rows, cause):
    catalogue = {"path": str(write(tmp_path / "items.csv", CATALOGUE + rows))} | COLUMNS

    with pytest.raises(InputError, match=cause):
        read_groups(spark, config_of(ratings={"watched": "played"}, catalogue=catalogue))


@pytest.mark.parametrize(
    "sections",
    [
        {"ratings": {"watched": "played"}},
        {"lists": {"resume": {"continue_watching": True}}},
        {"catalogue": {"path": "items.csv", "item": "id", "order": "episode"}},
    ],
)
def test_a_setting_names_what_it_needs(sections):
    job = {"source": {"path": "log", "user": "u", "item": "i"}, "output": {"path": "out"}}

    with pytest.raises(ConfigError, match="needs"):
        load_config([job | sections])


def test_variants(run_job, tmp_path):
    """Everyone buys in one size, and the large sizes are the more popular."""
    products, sizes = ["bag", "cap", "mug", "tee"], {"s": 4, "l": 9}
    orders = [
        (f"{size}{n}", f"{products[(n + step) % 4]}-{size}", f"{size}{n}")
        for size, users in sizes.items()
        for n in range(users)
        for step in range(2)
    ]
    pd.DataFrame(orders, columns=["user", "sku", "order"]).to_csv(tmp_path / "log.csv")
    rows = [(f"{product}-{size}", product, size) for product in products for size in sizes]
    pd.DataFrame(rows, columns=["sku", "parent", "size"]).to_csv(tmp_path / "items.csv")
    source = {"path": str(tmp_path / "log.csv"), "user": "user", "item": "sku", "basket": "order"}
    catalogue = {"path": str(tmp_path / "items.csv"), "item": "sku", "group": "parent"}
    sections = {"source": source, "catalogue": catalogue | {"attributes": ["size"]}}
    lists = {"similar_items": 3, "bought_together": 3}

    run = run_job(sections | {"recommend": lists, "lists": {"again": {"only_seen": True}}})

    def table(name):
        rows = read_table(run, name)
        return dict(zip(rows.iloc[:, 0], rows["items"].map(sorted), strict=True))

    assert {user: sorted(items) for user, items in lists_of(run).items() if user[1] == "0"} == {
        "s0": ["mug-s", "tee-s"],
        "l0": ["mug-l", "tee-l"],
    }
    assert table("lists/again")["s0"] == ["bag-s", "cap-s"]
    assert table("similar")["bag-s"] == ["cap-l", "mug-l", "tee-l"]
    assert (
        table("bought_together")["bag-s"] == table("bought_together")["bag-l"] == ["cap-l", "tee-l"]
    )
