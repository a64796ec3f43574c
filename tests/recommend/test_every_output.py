"""Rules drawn at random hold in every list, by every way of reading it, and on later changes.

A shop with an odd seed has series and variants.
"""

import os
from pathlib import Path

import pandas as pd
import pytest

from recsys_spark import reader
from recsys_spark.ingest import cut_offs
from recsys_spark.live import LiveModel
from tests.helpers import invoke
from tests.recommend.random_shop import RandomShop
from tests.recommend.test_business_rules import MODELS

pytestmark = pytest.mark.slow

SEEDS = [int(each) for each in os.environ.get("RECSYS_SPARK_SEEDS", "").split()]
OF_ITEMS = {"similar": reader.similar_items, "bought_together": reader.bought_together}


class Outputs:
    """The live lists, each checked to be the same in Parquet, the JSON export and Redis."""

    def __init__(self, folder, client):
        self.folder, self.client = folder, client
        self.run_id = (folder / "out/CURRENT").read_text()

    def table(self, name):
        stored = _by_key(pd.read_parquet(self.folder / "out/runs" / self.run_id / name))
        root = self.folder / "json" / name.removeprefix("recommendations")
        assert (root / "CURRENT").read_text() == self.run_id
        files = (file for file in root.glob(f"{self.run_id}/part-*") if file.stat().st_size)
        assert _by_key(pd.concat(pd.read_json(f, lines=True, dtype=False) for f in files)) == stored
        return stored

    def of_user(self, user, name, store=None):
        return reader.recommendations(self.client, user, carousel=name, store=store)["items"]

    def exported_tables(self):
        pointers = (self.folder / "json").rglob("CURRENT")
        return {str(file.parent.relative_to(self.folder / "json")) for file in pointers}


def _by_key(table):
    return dict(zip(table.iloc[:, 0], table["items"].map(list), strict=True))


def check_users_lists(shop, job, outputs, is_complete):
    main, made = job["recommend"], {}
    for name, own in {"main": {}, **job["lists"]}.items():
        settings = main | own
        limits = settings["k"], settings["max_per_category"], is_complete
        made[name] = outputs.table("recommendations" if name == "main" else f"lists/{name}")
        assert set(made[name]) == {*shop.users, "child", "visitor"}
        for user, items in made[name].items():
            allowed, seen = shop.may_list(main, own, shop.homes[user]), shop.own.get(user, set())
            allowed = shop.for_user(allowed, seen, own)
            for other in own.get("leave_out", ()):
                allowed -= shop.siblings(made[other][user])
            shop.check(items, allowed, *limits)
            assert outputs.of_user(user, name) == items
        check_fallbacks(shop, main, name, own, outputs, limits)


def check_fallbacks(shop, main, name, own, outputs, limits):
    has_stores = own.get("availability") or "availability" not in own.get("drop", ())
    by_store = outputs.table(f"by_store/{name}") if has_stores else {}
    assert set(by_store) == (set(shop.stock) if has_stores else set())
    for store in (None, *shop.stock, "closed"):
        items = outputs.of_user("stranger", name, store and f" {store.upper()}")
        allowed = shop.for_user(shop.may_list(main, own, store and [store]), settings=own)
        for other in own.get("leave_out", ()):
            allowed -= shop.siblings(outputs.of_user("stranger", other, store))
        shop.check(items, allowed, *limits)
        assert items == by_store.get(store, items)
        if store:
            for user in shop.users[:5]:  # whose own store may be another
                items = outputs.of_user(user, name, store)
                shop.check(items, shop.may_list(main, own, [store]), *limits[:2], False)


def check_items_lists(shop, job, outputs, is_complete):
    main = job["recommend"]
    baskets = shop.log.groupby("basket")["item"].agg(set)
    for name, read in OF_ITEMS.items():
        plain, for_stores = outputs.table(name), outputs.table(f"by_store/{name}")
        new = shop.may_list(main | {"availability": None}, {}, None) - {*shop.items}
        keys = shop.siblings(set(shop.items) | (new if name == "similar" else set()))
        assert set(plain) == set(for_stores) == keys - shop.withdrawn
        for store in (None, *shop.stock, "closed"):
            in_store = shop.for_user(shop.may_list(main, {}, store and [store]))
            for item in plain:
                own = shop.siblings([item])
                partners = shop.siblings(set().union(*(each for each in baskets if own & each)))
                allowed = in_store & (partners if name == "bought_together" else in_store) - own
                items = read(outputs.client, item, store=store)["items"]
                # A store may lack the one variant that an item's list has for all stores.
                shop.check(items, allowed, 4, None, is_complete and not shop.groups)
                from_file = [each for each in for_stores[item] if each in in_store][:4]
                assert items == (from_file if store else plain[item])


def check_everything(shop, job, client, is_complete=True):
    outputs = Outputs(shop.folder, client)
    check_users_lists(shop, job, outputs, is_complete)
    check_items_lists(shop, job, outputs, is_complete)
    served = {each for each in outputs.exported_tables() if each.startswith("lists/")}
    assert served == {f"lists/{name}" for name in job["lists"]}
    model = LiveModel(shop.folder / "out")
    for store in (None, *shop.stock, "closed"):
        seen = {"i00", *(episodes[0] for episodes in [*shop.series.values()][::2])}
        allowed = shop.for_user(shop.may_list(job["recommend"], {}, store and [store]), seen)
        items = [item for item, _ in model.recommend(dict.fromkeys(seen, 1), store=store)]
        assert set(items) <= allowed
        assert sorted(map(shop.group, items)) == sorted(set(map(shop.group, allowed)))
    return outputs


def check_fold_in(shop, job, call):
    rows = [(user, "i00", "2026-03-17 08:00") for user in ("child", "stranger")]
    shop.table("homes", [("u1", "s1")], "id", "store")  # most users' rows have been lost
    call("fold-in", "--events", shop.table("today", rows, "user", "item", "time")["path"])
    shop.write_homes()
    (folder,) = Path(shop.folder, "out/fold-ins").iterdir()
    main, lists = job["recommend"], _by_key(pd.read_parquet(folder / "recommendations"))
    assert set(lists) == {"child", "stranger"}
    for user, items in lists.items():
        allowed = shop.for_user(shop.may_list(main, {}, shop.homes.get(user)), {"i00"})
        shop.check(items, allowed, main["k"], main["max_per_category"], is_complete=True)


def draw_job(shop, server, model):
    lists = {}
    for name in ("a", "b", "c"):
        lists[name] = shop.carousel(["main", *lists])
    export = {"redis": {"url": server.url}, "json": {"path": str(shop.folder / "json")}}
    sections = {"recommend": shop.main_list(), "lists": lists, "export": export}
    return shop.job() | MODELS[model] | sections | {"gate": {"enabled": False}}


@pytest.mark.parametrize("seed", SEEDS or [1])
def test_rules_hold_in_every_output(run_job, job_file, start_redis, capsys, tmp_path, seed):
    shop, server = RandomShop(tmp_path, seed), start_redis()
    job = draw_job(shop, server, "als")

    def call(*command):
        status, _, errors = invoke(capsys, command[0], job_file(job), *command[1:])
        assert status == 0, errors

    run_job(job)
    first = check_everything(shop, job, server.client)
    check_fold_in(shop, job, call)

    later = job | {"lists": {"added": shop.carousel(["main"])}}
    run_job(later)
    check_everything(shop, later, server.client)

    call("rollback")
    assert check_everything(shop, job, server.client).run_id == first.run_id

    listed = pd.Series(first.table("recommendations")).explode().value_counts()
    shop.withdrawn = set(listed.index[:4]) - {"i00"}
    call("withdraw", *(word for item in shop.withdrawn for word in ("--item", item)))
    check_everything(shop, job, server.client, is_complete=False)


@pytest.mark.parametrize("seed", SEEDS or [2])
def test_rules_hold_with_a_ranker(run_job, start_redis, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(cut_offs, "_MOST_CUT_OFFS", 1)
    shop, server = RandomShop(tmp_path, seed), start_redis()
    job = draw_job(shop, server, "ranker")

    assert run_job(job).manifest.ranked_by == "blend"

    check_everything(shop, job, server.client)
