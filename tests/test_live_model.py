import json
import shutil

import pytest

from recsys_spark.errors import ConfigError, InputError
from recsys_spark.live import LiveModel
from tests.helpers import ROOT

HISTORY = {"1": 4, "3": 2, "4": 5}


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(ROOT / "tests/runs/release_0_1", tmp_path / "out")


def store(out, section, settings, **fields):
    file = out / "runs/old/manifest.json"
    manifest = json.loads(file.read_text())
    manifest["config"][section] |= settings
    file.write_text(json.dumps(manifest | fields))


def test_the_transform_is_the_one_that_the_run_used(out, monkeypatch):
    expected = LiveModel(out).recommend(HISTORY)
    monkeypatch.setenv("SETTING", "log")
    store(out, "ratings", {"transform": "${SETTING}"}, log_ratings=False)
    assert LiveModel(out).recommend(HISTORY) == expected


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [("ratings", "transform", "none"), ("model", "regularization_scaling", "count")],
)
def test_an_older_run_needs_its_variables(out, monkeypatch, section, key, value):
    expected = LiveModel(out).recommend(HISTORY)
    store(out, section, {key: "${SETTING}"})
    monkeypatch.setenv("SETTING", value)
    assert LiveModel(out).recommend(HISTORY) == expected
    monkeypatch.delenv("SETTING")
    with pytest.raises(ConfigError, match=rf"{key}: \$\{{SETTING\}}. Set that variable"):
        LiveModel(out)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("CURRENT", "", "CURRENT names no run"),
        ("CURRENT", "\0\0\0", "CURRENT names no run"),
        ("runs/old/manifest.json", '{"format_ver', "damaged.*rollback"),
        ("runs/old/manifest.json", "{}", "damaged.*rollback"),
        ("runs/old/items/*.parquet", "PAR1", "damaged.*rollback"),
    ],
)
def test_damage_gets_a_short_error(out, file, text, message):
    next(out.glob(file)).write_text(text)
    with pytest.raises(InputError, match=message):
        LiveModel(out)
