import json
import tarfile

import pandas as pd
import pytest

from recsys_spark.errors import ConfigError, InputError
from recsys_spark.live import LiveModel
from tests.helpers import ROOT


@pytest.fixture
def out(tmp_path):
    with tarfile.open(ROOT / "tests/runs/format_1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "out"


def lists(out):
    items = pd.read_parquet(out / "runs/second/items")["id"]
    return LiveModel(out).recommend(dict(zip(items, [4, 2, 5], strict=False)))


def store(out, section, settings, **fields):
    file = out / "runs/second/manifest.json"
    manifest = json.loads(file.read_text())
    manifest["config"][section] |= settings
    file.write_text(json.dumps(manifest | fields))


def test_the_transform_is_the_one_that_the_run_used(out, monkeypatch):
    store(out, "ratings", {"transform": "none"})
    expected = lists(out)
    monkeypatch.setenv("SETTING", "log")
    store(out, "ratings", {"transform": "${SETTING}"}, log_ratings=False)
    assert lists(out) == expected


def test_an_older_run_needs_its_variable(out, monkeypatch):
    section, key, value = "ratings", "transform", "none"
    store(out, section, {key: value})
    expected = lists(out)
    store(out, section, {key: "${SETTING}"})
    monkeypatch.setenv("SETTING", value)
    assert lists(out) == expected
    monkeypatch.delenv("SETTING")
    with pytest.raises(ConfigError, match=rf"{key}: \$\{{SETTING\}}. Set that variable"):
        LiveModel(out)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("CURRENT", "", "CURRENT names no run"),
        ("CURRENT", "\0\0\0", "CURRENT names no run"),
        ("runs/second/manifest.json", '{"format_ver', "damaged.*rollback"),
        ("runs/second/manifest.json", "{}", "damaged.*rollback"),
        ("runs/second/items/*.parquet", "PAR1", "damaged.*rollback"),
    ],
)
def test_damage_gets_a_short_error(out, file, text, message):
    next(out.glob(file)).write_text(text)
    with pytest.raises(InputError, match=message):
        LiveModel(out)
