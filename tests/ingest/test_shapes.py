"""Nested fields, arrays of events, and other separators."""

import json
from pathlib import Path

import pandas as pd
import pytest

from recsys_spark.config.inputs import InputTable
from recsys_spark.errors import InputError
from recsys_spark.ingest.event_log import read_log
from recsys_spark.tables.columns import MALFORMED, ColumnSpec
from recsys_spark.tables.opening import open_table
from tests.helpers import config_of, ingested, write

LOGS = Path(__file__).parent / "saved/logs"
SESSIONS = {"user": "session", "item": "events.aid", "time": "events.ts"}
KINDS = {"events": {"column": "events.type", "weights": {"clicks": 1, "carts": 3, "orders": 5}}}
NESTED = """select named_struct('id', 'a') who, map('SKU', 'm') tags, array('p', 'q') plain,
    named_struct('lines', array(named_struct('sku', 'x', 'n', 1), named_struct('sku', 'y', 'n', 2)))
    basket"""


def pairs(spark, source):
    events = read_log(spark, config_of(source), None).events
    return sorted(map(tuple, events.where("status = 'used'").select("user", "item").collect()))


def expected(name):
    rows = pd.read_csv(LOGS / name / "expected-ratings.csv", dtype=str).to_numpy()
    return pytest.approx({(user, item): float(rating) for user, item, rating in rows}, abs=1e-5)


def test_an_array_of_events_gives_a_row_for_each(spark):
    source = SESSIONS | {"path": str(LOGS / "nested-json/sessions.jsonl")}
    assert ingested(spark, source, ratings=KINDS)[0] == expected("nested-json")


def test_a_cut_line_of_events_is_rejected(spark):
    source = SESSIONS | {"path": str(LOGS / "nested-json/sessions-with-a-cut-line.jsonl")}
    config = config_of(source | {"where": "events.type != 'carts'"}, ratings=KINDS)
    row_counts = read_log(spark, config, None).row_counts
    assert (row_counts.counts()["rows_rejected"], row_counts.kinds_used) == (
        1,
        {"clicks", "orders"},
    )


@pytest.mark.parametrize("kind", ["parquet", "orc", "sql"])
def test_nested_fields_are_named_with_dots(spark, tmp_path, kind):
    source = {"sql": NESTED}
    if kind != "sql":
        spark.sql(NESTED).write.save(str(tmp_path / "log"), kind)
        source = {"path": str(tmp_path / "log")}
    lines = {"user": "Who.id", "item": "basket.lines.sku", "where": "basket.lines.n > 1"}
    assert pairs(spark, source | lines) == [("a", "y")]
    assert pairs(spark, source | {"user": "who.id", "item": "tags.SKU"}) == [("a", "m")]


def test_with_nothing_wanted_every_leaf_is_a_column(spark):
    frame = open_table(spark, InputTable(sql=NESTED), "source", ColumnSpec({}))
    leaves = {"who.id", "tags", "plain", "basket.lines.sku", "basket.lines.n", MALFORMED}
    assert (set(frame.columns), frame.count()) == (leaves, 2)


def test_a_real_dotted_column_wins_and_two_arrays_are_refused(spark, tmp_path):
    row = {"user": "a", "p.sku": "real", "p": {"sku": "x"}, "l": [{"a": 1}], "m": [{"b": 1}]}
    source = {"path": write(tmp_path / "log.json", json.dumps(row))}
    assert pairs(spark, source | {"item": "p.sku"}) == [("a", "real")]
    with pytest.raises(InputError, match=r"'l\.a' and 'm\.b' are in different arrays"):
        pairs(spark, source | {"user": "l.a", "item": "m.b"})
    with pytest.raises(InputError, match=r"no column 'l\.aa'.*Did you mean 'l\.a'"):
        pairs(spark, source | {"item": "l.aa"})


def test_spaces_separate_a_file_without_a_header(spark):
    source = {"path": str(LOGS / "space-separated/plays.txt"), "columns": ["user", "item", "plays"]}
    found = ingested(spark, source, ratings={"weights": {"plays": 1}})[0]
    assert found == expected("space-separated")


@pytest.mark.parametrize(
    ("content", "delimiter"),
    [
        ('user item\na "x y"\n', None),
        ("user item report\nuser,item\na,x y\n", None),
        ("user~item\na~x y\n", "~"),
        ("user\titem\na\tx y\n", "\\t"),
    ],
)
def test_a_space_is_a_separator_only_where_nothing_else_is(spark, tmp_path, content, delimiter):
    source = {"path": write(tmp_path / "log.txt", content), "delimiter": delimiter}
    assert pairs(spark, source) == [("a", "x y")]


def test_a_json_file_may_be_one_array(spark, tmp_path):
    rows = [{"user": user, "item": "x"} for user in "abcde"]
    write(tmp_path / "pretty.json", "\ufeff" + json.dumps(rows[:2], indent=2))
    write(tmp_path / "line.json", json.dumps(rows[2:4]))
    write(tmp_path / "lines.json", json.dumps(rows[4]))
    assert pairs(spark, {"path": str(tmp_path)}) == [(user, "x") for user in "abcde"]
    write(tmp_path / "more.json", json.dumps(rows, indent=2)[:-20])
    with pytest.raises(InputError, match=r"more\.json is cut short"):
        pairs(spark, {"path": str(tmp_path)})
    with pytest.raises(InputError, match="holds 2 JSON arrays"):
        pairs(spark, {"path": write(tmp_path / "more.json", json.dumps(rows, indent=2) * 2)})
