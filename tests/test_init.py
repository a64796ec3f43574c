import json

import pytest

from recsys_spark.config.loading import load_config
from tests.helpers import invoke, write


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
    config, _ = init(log)
    assert (config.source.user, config.source.item) == ("User.ID", "item: id")
    assert (config.source.time, config.ratings.weights) == ("Date", {"view_count": 1})
    assert config.ratings.events.weights == {"purchased": 5, "no": 1}
    assert "must be a new file" in init(log)[1]


def test_it_asks_what_it_cannot_guess(init, tmp_path):
    log = write(tmp_path / "log.dat", "1::10::5\n2::10::4\n")
    assert "source.columns=" in init(log)[1]
    named = "--set", "source.columns=[who, movie, rating]"
    assert "--set source.user=NAME, with one of: who, movie, rating" in init(log, *named)[1]
    assert init(log, *named, "--set", "source.user=who")[0].ratings.column == "rating"


def test_it_says_how_to_weigh_a_renamed_counter(init, tmp_path):
    for day, counter in enumerate(["likes", "hearts"]):
        write(tmp_path / f"log/{day}.json", json.dumps({"user": "a", "item": "x", counter: 1}))
    assert """--set 'ratings.weights={"likes": 1}'""" in init(tmp_path / "log")[1]
    config, _ = init(tmp_path / "log", "--set", 'ratings.weights={"likes": 1, "hearts": 1}')
    assert config.ratings.weights == {"likes": 1, "hearts": 1}


def test_a_partitioned_table(init, spark):
    rows = "select 'a' imei, 'x' content_id, '20260315' dt"
    spark.sql(f"create table videos using parquet partitioned by (dt) as {rows}")
    source = init("default.videos")[0].source
    assert (source.table, source.partition.format) == ("default.videos", "yyyyMMdd")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "log", "ratings"),
    [
        ("deskdrop", None, 40_710),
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
