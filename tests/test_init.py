import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

from benchmarks import premieres
from recsys_spark.config.loading import load_config
from recsys_spark.pipeline.runner import run_stages
from tests.helpers import ROOT, ingested_by, invoke, read_table, write

LOGS = ROOT / "tests/ingest/saved/logs"


@pytest.fixture
def init(spark, tmp_path, capsys):
    def init(path, *options):
        out = tmp_path / "job.yaml"
        status, _, errors = invoke(capsys, "init", path, "--out", out, *options)
        return (load_config([out]).config if status == 0 else status), errors

    return init


def test_it_guesses_each_role_and_never_overwrites(init, tmp_path):
    header = "Export\nUser Name;User.ID;item: id;device_type;Event Type;view_count;play_time;Date\n"
    log = write(
        tmp_path / "my log #1.csv",
        header + "x;a;b;pc;Purchased;1,5;20;13.03.2026\nx;a;c;pc;no;;3;1.3.2026",
    )
    unknown_kind = """--set 'ratings.events.weights={"no": 1}'"""
    assert unknown_kind in init(log)[1]
    config, _ = init(log, *shlex.split(unknown_kind))
    assert (config.source.user, config.source.item) == ("User.ID", "item: id")
    assert (config.source.time, config.ratings.weights) == ("Date", {"view_count": 1})
    assert config.ratings.events.weights == {"purchased": 5, "no": 1}
    assert "must be a new file" in init(log)[1]


def test_it_suggests_the_columns_of_a_catalogue(init, tmp_path):
    items, log = premieres.catalogue_and_log(days=2, users=20, premieres=2)
    items = items.rename(columns={"item": "code", "released": "available_from"}).assign(
        tags="a", genre=items["title"].str[:2]
    )
    items.assign(tags=items["title"], views=range(len(items))).to_csv(
        tmp_path / "items.csv", index=False
    )
    log.drop(columns="time").to_csv(tmp_path / "log.csv", index=False)

    config, _ = init(tmp_path / "log.csv", "--catalogue", tmp_path / "items.csv")

    assert config.catalogue.model_dump(exclude_defaults=True, exclude={"path"}) == {
        "item": "code",
        "title": "title",
        "categories": "genre",
        "keywords": ["tags"],
        "attributes": ["author", "price"],
        "released": "available_from",
    }


def test_it_asks_what_it_cannot_guess(init, tmp_path):
    log = write(tmp_path / "log.dat", "1::10::5\n2::10::4\n")
    assert "source.columns=" in init(log)[1]
    named = "--set", "source.columns=[who, movie, rating]"
    assert "--set source.user=who" in init(log, *named)[1]
    assert init(log, *named, "--set", "source.user=who")[0].ratings.column == "rating"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("log", "answers"),
    [
        ("chinese-headers/behaviour.csv", []),
        ("impression-flags/feed.csv", []),
        ("zero-means-unrated/shelf.csv", ["--set ratings.zero=unrated"]),
        ("stars-in-event-value/interactions.csv", ["--set ratings.column=EVENT_VALUE"]),
        ("nested-json/sessions.jsonl", ["--set source.user=session"]),
        (
            "space-separated/plays.txt",
            ["--set 'source.columns=[user, item, c3]'", "--set ratings.weights.c3=1"],
        ),
        (
            "neutral-needs-column/ratings.txt",
            [
                "--set 'source.columns=[user, item, c3, time]'",
                "--set ratings.column=c3 --set ratings.neutral=2.5",
            ],
        ),
    ],
    ids=lambda value: value.split("/")[0] if isinstance(value, str) else "",
)
def test_an_export_gets_its_ratings_by_guess_or_by_answer(init, spark, log, answers):
    options = []
    for answer in answers:
        status, errors = init(LOGS / log, *options)
        assert status == 2 and answer in errors, errors
        options += shlex.split(answer)
    config, errors = init(LOGS / log, *options)
    assert config != 2, errors
    found = ingested_by(spark, config)[0]
    expected = pd.read_csv((LOGS / log).with_name("expected-ratings.csv"), dtype=str)
    assert found == pytest.approx(
        {(user, item): float(rating) for user, item, rating in expected.to_numpy()}, abs=1e-5
    )


def test_neutral_alone_answers_its_question(init):
    log, named = (
        LOGS / "neutral-needs-column/ratings.txt",
        "source.columns=[user, movie, rating, t]",
    )
    config, errors = init(log, "--set", named, "--set=source.time=t", "--set=ratings.neutral=2.5")
    assert config != 2, errors
    assert (config.ratings.column, config.ratings.neutral) == ("rating", 2.5)


def test_a_till_is_not_taken_for_the_user(init, tmp_path):
    rows = "".join(f"T{at % 2},card{at % 9},{at % 7}\n" for at in range(30))
    status, errors = init(write(tmp_path / "sales.csv", "Device ID,Kundenkarte,SKU\n" + rows))
    assert status == 2 and "--set source.user=Kundenkarte" in errors
    assert "card0" not in errors and not (tmp_path / "job.yaml").exists()


@pytest.mark.slow
def test_it_looks_past_the_first_rows_and_shows_each_counter(spark, tmp_path, capsys):
    at = pd.RangeIndex(30_000).to_series()
    log = pd.DataFrame({"user": at // 9, "item": at % 500, "plays": 2, "country": "DE", "c5": 0})
    log.loc[29_999, ["plays", "c5"]] = 10**6, 1
    log.to_parquet(tmp_path / "log.parquet")
    command = "init", tmp_path / "log.parquet", "--out", tmp_path / "job.yaml"
    status, _, errors = invoke(capsys, *command)
    assert status == 2 and "--ignore c5" in errors and "country" not in errors
    output = invoke(capsys, *command, "--ignore", "c5")[1]
    assert "plays: median 2, maximum 1,000,000" in output and "Unused country" in output


def test_each_job_gets_its_own_output_and_prefix(spark, tmp_path, capsys, monkeypatch):
    log = write(tmp_path / "log.csv", "user,item\na,x\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("recsys_spark.cli.init._try_out", lambda *_: None)

    def places(name):
        assert invoke(capsys, "init", log, "--out", name)[0] == 0
        prefix = Path(name).read_text().partition("prefix: ")[2].split("}")[0]
        return load_config([name]).config.output.path, prefix

    assert places("job.yaml") == ("out", "recs")
    assert places("my trial.yaml") == ("out-my-trial", "recs-my-trial")
    Path("job.yaml").rename("nightly.yaml")  # which has not run yet
    Path("out-job").mkdir()
    assert places("job.yaml") == ("out-job-2", "recs-job-2")


def test_it_offers_the_fields_of_several_arrays(init, tmp_path):
    line = {"user": {"id": "a"}, "ads": [{"slot": 1}], "lines": [{"sku": "x", "qty": 2}]}
    log = write(tmp_path / "orders.json", json.dumps(line))
    assert "--set source.item=lines.sku" in init(log)[1]
    config, errors = init(log, "--set", "source.item=lines.sku")
    assert config != 2, errors
    assert (config.source.user, config.ratings.weights) == ("user.id", {"lines.qty": 1})


def test_it_takes_an_array_of_ids_with_the_array_of_their_times(init, tmp_path):
    line = {"user": "a", "seen": ["x", "y"], "ts": ["2026-03-01", "2026-03-02"], "tags": ["t"]}
    log = write(tmp_path / "log.json", json.dumps(line))
    config, errors = init(log, "--set", "source.item=seen")
    assert config != 2, errors
    assert (config.source.item, config.source.time) == ("seen", "ts")


@pytest.mark.slow
def test_buy_it_again_has_only_what_was_bought_and_kept(init, spark, tmp_path):
    rows = [
        f"m{at},p{(at + n) % 5},{day},buy" for at in range(6) for n in (0, 1) for day in (1, 4, 7)
    ]
    stories = {
        "returned": "view cart buy return",
        "disliked": "buy dislike",
        "viewed": "view like",
        "rebought": "buy return refund buy",
        "unliked": "buy like unlike",
    }
    for item, story in stories.items():
        rows += [f"m0,{item},{day},{kind}" for day, kind in enumerate(story.split(), 1)]
    rows += [f"guest,p{at % 5},3,buy" for at in range(60)]
    cells = (row.split(",") for row in rows)
    lines = [f"{user},{item},2026-03-0{day},{kind}" for user, item, day, kind in cells]
    config, _ = init(write(tmp_path / "log.csv", "\n".join(["user,item,time,action", *lines])))
    quick = [f"output.path={tmp_path}/out", "model.name=popular"]
    run = run_stages(spark, load_config([tmp_path / "job.yaml"], quick))
    again = read_table(run, "lists/again").set_index("user")["items"]
    assert set(again["m0"]) == {"p0", "p1", "rebought", "unliked"}
    assert config.source.placeholder_ids.user == ["guest"] and "guest" not in again


def test_it_says_how_to_weigh_a_renamed_counter(init, tmp_path):
    for day, counter in enumerate(["likes", "hearts"]):
        write(tmp_path / f"log/{day}.json", json.dumps({"user": "a", "item": "x", counter: 1}))
    assert "--set ratings.weights.hearts=1" in init(tmp_path / "log")[1]
    errors = init(tmp_path / "log", "--ignore", "hearts")[1]
    assert """--set 'ratings.weights={"likes": 1}'""" in errors
    config, _ = init(tmp_path / "log", "--set", 'ratings.weights={"likes": 1, "hearts": 1}')
    assert config.ratings.weights == {"likes": 1, "hearts": 1}


def test_a_partitioned_table(init, spark):
    rows = "select 'a' imei, 'x' content_id, '20260315' dt"
    spark.sql(f"create table videos using parquet partitioned by (dt) as {rows}")
    source = init("default.videos")[0].source
    assert (source.table, source.partition.format) == ("default.videos", "yyyyMMdd")


@pytest.mark.public_data
@pytest.mark.parametrize(
    ("name", "log", "ratings"),
    [
        ("deskdrop", "interactions.csv", 40_710),
        ("online-retail", None, 267_615),
        ("lastfm", "user_artists.dat", 92_834),
        ("movielens-small", "train.csv", 81_641),
    ],
)
def test_init_then_run_on_public_data(init, datasets, tmp_path, capsys, name, log, ratings):
    config, errors = init(datasets / name)
    if log:
        assert config == 2 and log in errors and "Which is the behaviour log?" in errors
        init(datasets / name / log)
    elsewhere = "--set", f"output.path={tmp_path}/out"
    status, output, _ = invoke(capsys, "run", tmp_path / "job.yaml", *elsewhere, "--json")
    assert (status, json.loads(output)["counts"]["ratings"]) == (0, ratings)


@pytest.mark.parametrize(("items", "has_again"), [(7, True), (1000, False)])
def test_a_shop_gets_bought_together_and_if_its_users_repeat_buy_it_again(
    init, tmp_path, items, has_again
):
    days = pd.date_range("2025-01-01", periods=40, freq="W").date
    rows = (
        f"o{user}-{week},c{user},p{(user + 2 * week + line) % items},{day}"
        for user in range(30)
        for week, day in enumerate(days)
        for line in range(2)
    )
    config, _ = init(write(tmp_path / "log.csv", "\n".join(["order_id,customer,sku,date", *rows])))
    assert (config.source.basket, config.recommend.bought_together) == ("order_id", 10)
    assert [each.only_seen for each in config.lists.values()] == [True] * has_again
    text = (tmp_path / "job.yaml").read_text()
    assert f"Repeats: {1 - min(items, 80) / 80:.0%}" in text and "seen_days: 274" in text
