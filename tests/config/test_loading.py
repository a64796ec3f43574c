import json

import pytest

from recsys_spark.config.loading import load_config
from recsys_spark.errors import ConfigError
from recsys_spark.masking import masked
from tests.helpers import ROOT, write

BASE = "source: {path: log.csv, user: u, item: i}\noutput: {path: out}\n"


@pytest.fixture
def load(tmp_path):
    def load(*texts, overrides=()):
        files = [write(tmp_path / f"{number}.yaml", text) for number, text in enumerate(texts)]
        return load_config(files, overrides)

    return load


@pytest.mark.parametrize("file", sorted((ROOT / "conf").glob("*.yaml")), ids=lambda f: f.name)
def test_the_ready_configs_load(file):
    bases = sorted(
        each for each in file.parent.glob("*.yaml") if file.stem.startswith(f"{each.stem}_")
    )
    assert load_config([*bases, file]).config.output.path


def test_overlays_merge_key_by_key_and_null_removes(load):
    first = BASE + "model: {rank: 8, seed: 3}\nratings: {weights: {a: 1, b: 2}}"
    config = load(
        first, "model: {rank: null, alpha: 1e-3}\nratings: {weights: {b: ~, c: 3}}"
    ).config
    assert (config.model.rank, config.model.seed, config.model.alpha) == (None, 3, 0.001)
    assert config.ratings.weights == {"a": 1, "c": 3}


def test_overrides(load):
    overrides = [
        "model.rank=5",
        "model.seed=null",
        "spark.spark.driver.memory=2g",
        "source.where=tag = 'a: #b' and {date} > day",
        "export.csv={}",
    ]
    config = load(BASE + "model: {seed: 9}", overrides=overrides).config
    assert (config.model.rank, config.model.seed) == (5, 0)
    assert config.spark == {"spark.driver.memory": "2g"}
    assert config.source.where == "tag = 'a: #b' and {date} > day"
    assert config.export.csv is not None


def test_names_stay_as_written(load):
    text = "source: {user: 007}\nratings: {events: {column: no, weights: {on: 1, 010: 2}}}"
    config = load("\ufeff" + BASE.replace("\n", "\r\n"), text).config
    assert (config.source.user, config.ratings.events.column) == ("007", "no")
    assert config.ratings.events.weights == {"on": 1, "010": 2}


def test_secrets_are_used_but_not_stored(load, monkeypatch):
    monkeypatch.setenv("PLACE", "hunter2")
    monkeypatch.setenv("RANK", "12")
    text = """
        output: {path: "s3a://${PLACE}/out"}
        source: {path: "ftp://me:hunter3@host/log.csv"}
        model: {rank: "${RANK}"}
        spark: {spark.hadoop.fs.s3a.secret.key: hunter4}
    """
    loaded = load(BASE, text)
    assert (loaded.config.output.path, loaded.config.model.rank) == ("s3a://hunter2/out", 12)
    assert loaded.stored["output"]["path"] == "s3a://${PLACE}/out"
    assert loaded.stored["recommend"]["k"] == 100
    assert "hunter" not in json.dumps(loaded.stored)


@pytest.mark.parametrize(
    "login", ["me@corp.com:hunter2", ":my hunter2", "hunter2", ":a@hunter2", "me:hunter2%21"]
)
def test_no_form_of_a_redis_password_is_stored_or_shown(load, login):
    stored = load(BASE, overrides=[f"export.redis.url=redis://{login}@cache:6379/0"]).stored
    assert stored["export"]["redis"]["url"].endswith("***@cache:6379/0")
    assert "hunter" not in json.dumps(stored) + masked(f"failed at redis://{login}@cache")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n  rnak: 3", r"1.yaml, line 2: unknown key model.rnak. Did you mean 'rank'\?"),
        ("export: {jsno: {}}", "Did you mean 'json'"),
        ("model: {rank: 3}\nmodel: {seed: 1}", "line 2: model is repeated"),
        ("ratings: {weights: {likes: lots}}", "ratings.weights.likes: should be a valid number"),
        ("ratings: {weights: {likes: nan}}", "ratings.weights.likes"),
        ("ratings: {column: a, weights: {b: 1}}", "cannot be combined"),
        ("source: {user: null}", "source.user is missing"),
        ("source: {table: t}", "exactly one of path, table and sql"),
        ("source: {window_days: 3}", "window_days needs source.time"),
        ("source: {timezone: Mars}", "tz database"),
        ("export:\n  csv:\n    # path: lists", "line 2: export.csv has no value"),
        ("evaluate:\n  models:\n    als:", "evaluate.models.als has no value"),
        ("ratings: {weights: {views: 1, likes: }}", "ratings.weights.likes has no value"),
        ("model: als", "model must be a section"),
        ("model: {name: svd}", "'als'"),
        ("model: {rank: 100000}", "less than or equal to 2048"),
        ("output:\n  path: ${RECSYS_SPARK_UNSET}", "not set in the environment"),
        ("model:\n\trank: 3", "line 2: not valid YAML"),
        ("- a", "must hold YAML sections"),
        ("a: &a [*a]", "nested at most"),
    ],
)
def test_errors_name_the_place_and_the_cause(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(BASE, text)
