"""One case for each way in which a forbidden item could be served. The popular model is quick."""

import json
from datetime import date

import pytest

from recsys_spark import reader
from recsys_spark.errors import ConfigError
from recsys_spark.runs.days import serving_day
from recsys_spark.runs.manifest import Manifest
from tests.helpers import config_of, invoke, read_table
from tests.recommend.grocer import Grocer, lists_in

POPULAR = {"model": {"name": "popular"}}


@pytest.fixture
def grocer(tmp_path):
    return Grocer(tmp_path)


def listed(run, name="main"):
    return {item for row in lists_in(run, name).values() for item in row.items}


def ids_table(grocer, name, ids):
    return grocer.table(name, zip(ids), "id") | {"column": "id"}


@pytest.mark.slow
def test_a_carousel_s_conditions_add_to_the_main_ones_unless_it_drops_them(grocer, run_job):
    first, even = set(grocer.items[:60]), set(grocer.items[::2])
    own = {"where": "price < 8", "allow": ids_table(grocer, "even", even)}
    main = {"k": 90, "where": "price > 2", "allow": ids_table(grocer, "first", first)}
    lists = {"both": own, "any": {"where": False}}

    run = run_job(grocer.job() | POPULAR | {"recommend": main, "lists": lists})

    assert listed(run, "both") == {i for i in first & even if 2 < grocer.prices[i] < 8}
    assert listed(run, "any") == first


def test_a_carousel_cannot_drop_deny_or_replace_the_users_stores_by_accident(grocer):
    stores = grocer.rules()["availability"]
    others = stores | {"users": stores["users"] | {"path": "regions.csv"}}
    with pytest.raises(ValueError, match="use any of: allow, where, availability"):
        config_of(lists={"a": {"drop": "deny"}})
    with pytest.raises(ValueError, match=r"lists\.a\.availability adds to .*drop: \[avail"):
        config_of(recommend={"availability": stores}, lists={"a": {"availability": others}})
    dropping = {"a": {"availability": others, "drop": "availability"}}
    settings = config_of(recommend={"availability": stores}, lists=dropping).served_lists()["a"]
    assert list(settings.rule_values("availability")) == ["lists.a.availability"]


def test_where_knows_the_next_day_and_takes_every_row_of_an_item(grocer, run_job, caplog):
    rows = [
        ("i01", "2026-03-01", "2026-03-16"),  # it expires with the last day of data
        ("i02", "2026-03-17", "2026-03-31"),  # it starts on the morning after
        ("i03", "2026-03-01", "2026-03-31"),
        ("i03", "2026-02-01", "2026-02-28"),
    ]
    catalogue = grocer.table("licences", rows, "id", "since", "until") | {"item": "id"}
    recommend = {"where": "'{next_day}' between since and until"}

    run = run_job(grocer.job() | POPULAR | {"catalogue": catalogue, "recommend": recommend})

    assert listed(run) == {"i02"}
    assert "recommend.where leaves out 1 item(s) of which only some" in caplog.text


@pytest.mark.parametrize(
    ("last", "date_given", "served"),
    [(19, False, 20), (20, False, 20), (17, False, 20), (10, False, 11), (17, True, 18)],
)
def test_the_next_day_is_today_for_a_source_that_is_in_use(last, date_given, served):
    today = date(2026, 3, 20)
    run = Manifest(run_id="a", date=today.replace(day=last), today=None if date_given else today)
    assert serving_day(run, today) == today.replace(day=served)


@pytest.mark.slow
def test_users_without_a_list_in_redis_get_their_store_s_items(grocer, run_job, start_redis):
    grocer.homes["child"], server = {"s0"}, start_redis()
    last_days = grocer.log.groupby("user")["time"].max()
    inactive = last_days.idxmin()
    grocer.homes[inactive] = {"s0"}
    sections = {
        "recommend": {"k": 5, "availability": grocer.rules()["availability"]},
        "export": {"redis": {"url": server.url, "active_days": 2, "k": 3}, "csv": {}},
    }

    run = run_job(grocer.job() | POPULAR | sections)

    of_child = lists_in(run, "main")["child"].items
    assert of_child and set(of_child) <= grocer.stock["s0"]
    for user, store in (("child", None), (inactive, None), ("stranger", "S0")):
        assert reader.recommendations(server.client, user, store=store)["items"] == of_child[:3]
    assert reader.recommendations(server.client, "stranger", store="shut")["items"] == []
    (file,) = (f for f in (run.folder.local_path / "by_store_csv/main").glob("part-*"))
    assert f"s0,1,{of_child[0]}," in file.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("key", ["recommend.deny", "filters.blocked_users"])
def test_a_ban_that_goes_missing_holds_the_night(grocer, run_job, key):
    section, name = key.split(".")
    banned = grocer.users[:3] if "users" in name else grocer.items[:3]

    def error_with(ids):
        sections = {section: {name: ids_table(grocer, "bans", ids)}}
        return run_job(grocer.job() | POPULAR | sections).manifest.error

    assert error_with(banned) is None
    assert f"{key} has 0 ids, where it had 3" in error_with([])
    assert f"{key} matches 0 ids, where it matched 3" in error_with([f"x-{i}" for i in banned])
    assert "matches 1 ids, where it matched 3" in error_with([banned[0], "x-1", "x-2"])
    assert error_with(banned[:1]) is None


def test_user_ids_that_lost_their_zeros_hold_a_first_night(grocer, run_job):
    grocer.log["user"] = [f"{int(user[1:]) + 60:03}" for user in grocer.log["user"]]
    grocer.homes = {str(number): {"s1"} for number in range(60, 9000)}  # most have no events
    recommend = {"availability": grocer.rules()["availability"]}

    run = run_job(grocer.job() | POPULAR | {"recommend": recommend})

    assert "availability.users writes 40 ids unlike the source" in run.manifest.error


@pytest.mark.slow
def test_an_empty_or_shrunken_carousel_goes_live_and_is_reported(grocer, run_job, job_file, capsys):
    def job(on_sale):
        sale = ids_table(grocer, "sale", on_sale)
        stock = grocer.table("own", [("s1", item) for item in on_sale], "store", "id")
        stores = grocer.rules()["availability"]
        lists = {
            "sale": {"allow": sale, "k": 20},
            "few": {"allow": ids_table(grocer, "few", on_sale or ["i01"]), "k": 20},
            "stocked": {"availability": stores | {"items": stores["items"] | stock}},
        }
        return grocer.job() | POPULAR | {"lists": lists}

    run_job(job(grocer.items))
    run = run_job(job([]))

    assert run.manifest.status == "published" and len(listed(run)) == len(grocer.items)
    assert [listed(run, name) for name in ("sale", "few", "stocked")] == [set(), {"i01"}, set()]
    for said in (
        invoke(capsys, "status", job_file(job([])))[1],
        (run.folder / "report.html").read_text(),
    ):
        assert "carousel sale is empty" in said and "carousel few has shrunk to 0." in said
    with pytest.raises(ConfigError, match="allow leave no rated item"):
        run_job(job([]) | {"recommend": job([])["lists"]["sale"]})


@pytest.mark.slow
def test_the_cap_still_holds_after_a_withdrawal(grocer, run_job, job_file, capsys, tmp_path):
    settings = {"k": 30, "max_per_category": {"count": 1, "within": 5}}
    job = grocer.job() | POPULAR | {"recommend": settings}
    before = lists_in(run := run_job(job), "main")
    item = before["u1"].items[0]

    live = json.loads(invoke(capsys, "withdraw", job_file(job), "--item", item, "--json")[1])[
        "live"
    ]

    for row in read_table(run, f"../{live}/recommendations").itertuples():
        left = [each for each in before[row.user].items if each != item]
        assert list(row.items) == grocer.best(left, settings)
