import csv
import json
from datetime import date
from pathlib import Path

import pytest

from recsys_spark.config.schema import Export
from recsys_spark.errors import ConfigError
from recsys_spark.export.files import JsonFiles
from recsys_spark.export.stage import destinations, publish
from recsys_spark.runs.store import RunStore
from tests.helpers import write

ITEMS = ["007", 'b, "two"', " padded ", "视频", "-42", "=1+1", "@home", "-2+3"]
SCHEMA = (
    "user string, items array<string>, scores array<float>, sources array<string>, "
    "date date, run_id string"
)


@pytest.fixture
def export(spark, tmp_path):
    """Publishes a made-up run with one list."""
    store = RunStore(spark, str(tmp_path / "it's out"))

    def export(run_id, **config):
        targets = destinations(spark, Export.model_validate(config))
        run = store.begin(run_id)
        row = ("+u", ITEMS, [0.5] * 8, ["als"] * 8, date(2026, 3, 15), run_id)
        run.write("recommendations", spark.createDataFrame([row], SCHEMA).coalesce(1))
        places = {name: Path(target.prepare(run)) for name, target in targets.items()}
        publish(run, store, targets)
        return places

    return export


def lines(folder):
    return [line for file in folder.glob("part-*") for line in file.read_text().splitlines()]


def test_files_keep_ids_and_csv_defuses_formulas(export, tmp_path):
    places = export("a", csv={}, json={"path": str(tmp_path / "json")})

    rows = list(csv.DictReader(lines(places["csv"])))
    assert rows[0] == {"user": "'+u", "rank": "1", "item": "007", "score": "0.5", "source": "als"}
    assert [row["item"] for row in rows] == [*ITEMS[:5], "'=1+1", "'@home", "'-2+3"]
    (line,) = lines(tmp_path / "json" / (tmp_path / "json/CURRENT").read_text())
    assert json.loads(line)["items"] == ITEMS
    raw = export("b", csv={"escape_formulas": False})["csv"]
    assert [row["item"] for row in csv.DictReader(lines(raw))] == ITEMS


def test_readers_keep_the_last_version_until_every_export_is_written(
    spark, export, tmp_path, monkeypatch
):
    config = {
        "csv": {"path": str(tmp_path / "csv")},
        "table": {"name": "default.lists"},
        "json": {},
    }

    def served():
        spark.catalog.refreshTable("lists")
        (row,) = spark.table("lists").collect()
        assert row["items"] == ITEMS
        return {
            row.run_id,
            *((tmp_path / name / "CURRENT").read_text() for name in ("csv", "it's out")),
        }

    export("first", **config)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(JsonFiles, "_write", lambda *_: 1 / 0)
        export("second", **config)
    assert served() == {"first"}
    export("second", **config)
    assert served() == {"second"}


def test_never_overwrites_what_it_did_not_create(spark, export, tmp_path):
    spark.sql("create table theirs using parquet as select 1 as kept")
    with pytest.raises(ConfigError, match="didn't create"):
        export("a", table={"name": "theirs"})
    kept = Path(write(tmp_path / "csv/a/notes.txt", "mine"))
    with pytest.raises(ConfigError, match="holds other files"):
        export("a", csv={"path": str(tmp_path / "csv")})
    assert (kept.read_text(), spark.table("theirs").first().kept) == ("mine", 1)
