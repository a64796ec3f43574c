"""Carousels with rules drawn at random, against brute force."""

import numpy as np
import pytest

from tests.helpers import read_table, vectors_of
from tests.recommend.grocer import Grocer, lists_in

pytestmark = pytest.mark.slow

ALS = {"rank": 4, "alpha": 2, "regularization": 0.1, "iterations": 3}
MODELS = {
    "als": {"model": ALS | {"name": "als"}},
    "item_cf": {"model": {"name": "item_cf", "neighbours": 3}},
    "ranker": {"model": ALS, "ranker": {"name": "blend"}, "candidates": {"a": {"name": "item_cf"}}},
}


def drawn(random, rules, earlier):
    """One carousel's settings."""
    cap = {"count": int(random.integers(1, 4))} | random.choice([{}, {"within": 5}, {"within": 12}])
    without_store = {"without_store": str(random.choice(["anywhere", "everywhere"]))}
    options = rules | {
        "availability": rules["availability"] | without_store,
        "boost": rules["boost"] | {"share": float(random.choice([0.1, 0.3]))},
        "max_per_category": cap,
        "leave_out": [str(random.choice(earlier))],
    }
    settings = {key: options[key] for key in options if key != "external" and random.random() < 0.5}
    kinds = [{}, {}, {"exclude_seen": False}, {"only_seen": True}]
    kinds += [{"external": rules["external"], "fill": fill} for fill in (True, False)]
    return settings | random.choice(kinds) | {"k": int(random.choice([3, 10, 40]))}


def check_list(grocer, settings, items, sources, qualifying):
    assert len(set(items)) == len(items) <= settings["k"]
    assert set(items) <= qualifying
    assert not grocer.breaks_cap(items, settings)
    if len(items) < settings["k"]:
        assert all(grocer.breaks_cap([*items, each], settings) for each in qualifying - set(items))
    marked = {item for item, source in zip(items, sources, strict=True) if source == "promoted"}
    slots = max(1, int(settings["boost"]["share"] * settings["k"])) if "boost" in settings else 0
    assert marked <= grocer.promoted and len(marked) <= slots
    if "max_per_category" not in settings:
        assert len(marked) == min(slots, len(qualifying & grocer.promoted))


def orders_by_factors(run):
    ids = [read_table(run, name).sort_values("index")["id"] for name in ("users", "items")]
    users, items = (vectors_of(run.read(f"model/{side}Factors")) for side in ("user", "item"))
    return dict(zip(ids[0], ids[1].to_numpy()[np.argsort(-users @ items.T)], strict=True))


@pytest.mark.parametrize(
    ("model", "seed"),
    [
        ("als", 0),
        pytest.param("als", 1, marks=pytest.mark.slow),
        pytest.param("item_cf", 2, marks=pytest.mark.slow),
        pytest.param("ranker", 3, marks=pytest.mark.slow),
    ],
)
def test_every_rule_holds_and_a_list_is_short_only_if_nothing_more_qualifies(
    run_job, tmp_path, model, seed
):
    grocer = Grocer(tmp_path, seed)
    rules, lists = grocer.rules(), {"main": {"k": 5}}
    for number in range(10):
        lists[f"list{number}"] = drawn(grocer.random, rules, list(lists))
    audience = grocer.table("audience", [("stranger",)], "id") | {"column": "id"}
    carousels = {name: each for name, each in lists.items() if name != "main"}
    sections = {"recommend": {"k": 5, "audience": audience}, "lists": carousels}

    run = run_job(grocer.job() | MODELS[model] | sections | {"gate": {"enabled": False}})

    made = {name: lists_in(run, name) for name in lists}
    by_factors = orders_by_factors(run) if model == "als" else {}
    for name, settings in lists.items():
        assert set(made[name]) == {*grocer.users, "stranger"}
        for user, row in made[name].items():
            shown = (made[other][user].items for other in settings.get("leave_out", ()))
            qualifying = grocer.qualifying(user, settings).difference(*shown)
            check_list(grocer, settings, row.items, row.sources, qualifying)
            order = [] if "only_seen" in settings else by_factors.get(user, [])
            if "external" in settings:
                order = [] if settings["fill"] else grocer.external.get(user, [])
            if len(order) and "boost" not in settings:
                assert row.items == grocer.best(filter(qualifying.__contains__, order), settings)
        if name != "main" and "leave_out" not in settings:
            (unknown,) = read_table(run, f"fallbacks/{name}").itertuples()
            qualifying = grocer.qualifying("unknown", settings)
            check_list(grocer, settings, list(unknown.items), unknown.sources, qualifying)


def test_boost_gives_its_slots_to_the_promoted_items_that_the_model_likes_best(run_job, tmp_path):
    grocer = Grocer(tmp_path)
    recommend = {"k": 10, "boost": grocer.rules()["boost"] | {"share": 0.2}}

    run = run_job(grocer.job() | MODELS["als"] | {"recommend": recommend})

    orders = orders_by_factors(run)
    for user, row in lists_in(run, "main").items():
        unseen = [item for item in orders[user] if item not in grocer.own[user]]
        best = [item for item in unseen if item in grocer.promoted][:2]
        assert [i for i, s in zip(row.items, row.sources, strict=True) if s == "promoted"] == best
        assert set(row.items) == {*best, *[item for item in unseen if item not in best][:8]}


def test_rules_bind_fresh_new_and_explored_items(run_job, tmp_path):
    grocer = Grocer(tmp_path, 4)
    grocer.log = grocer.log[grocer.log["item"] < "i80"]
    grocer.own = grocer.log.groupby("user")["item"].agg(set).to_dict()
    rules = {key: grocer.rules()[key] for key in ("availability", "where", "deny")}
    recommend = rules | {"k": 12, "max_per_category": {"count": 3, "within": 8}}
    recommend |= {"fresh": {"hours": 500}, "new_items_share": 0.2, "explore": {"share": 0.2}}

    run = run_job(grocer.job() | MODELS["als"] | {"recommend": recommend})

    made = lists_in(run, "main")
    assert {"fresh", "new", "explore"} <= {each for row in made.values() for each in row.sources}
    for user, row in made.items():
        assert set(row.items) <= grocer.qualifying(user, recommend)
        assert not grocer.breaks_cap(row.items, recommend)
        assert len(row.propensities) == len(row.items) == len(set(row.items))
