"""Ids and times that files write differently, stray days, and what errors may quote."""

from datetime import date

import pandas as pd
import pytest

from recsys_spark.config.inputs import IdList
from recsys_spark.errors import InputError
from recsys_spark.ingest.event_log import newest_day, read_log
from recsys_spark.ingest.stray_days import newest_filled
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.tables.id_lists import read_ids
from tests.helpers import config_of, write


def events(spark, source, *columns):
    with explaining_read_failures():
        log = read_log(spark, config_of(source), date(2026, 3, 15))
        return sorted(map(tuple, log.events.selectExpr(*columns).collect()), key=str)


def save_items(folder, kind, *files):
    for number, items in enumerate(files):
        rows = pd.DataFrame({"user": f"u{number}", "item": items, "t": "2026-03-15"})
        getattr(rows, f"to_{kind}")(folder / f"{number}.{kind}", index=False)
    return {"path": str(folder), "time": "t"}


@pytest.mark.parametrize(
    ("kind", "items", "message"),
    [
        ("csv", ["90.0", "91.0"], r"1\.csv writes 2 id\(s\) in 'item' with \.0"),
        (
            "parquet",
            ["90", "4.00638E+14"],
            r"1\.parquet has 1 id\(s\) in 'item' that a spreadsheet",
        ),
    ],
)
def test_a_file_of_mangled_ids_is_named(spark, tmp_path, kind, items, message):
    with pytest.raises(InputError, match=message):
        events(spark, save_items(tmp_path, kind, ["90", "91"], items), "item")


@pytest.mark.parametrize(
    "files", [(["90.0"], ["91.0"]), (["1.0"], ["1.5", "2"]), (["12e45", "1E5", "7", "7.0"], ["8"])]
)
def test_ids_that_only_look_odd_stay_as_typed(spark, tmp_path, files):
    found = events(spark, save_items(tmp_path, "csv", *files), "item")
    assert {item for (item,) in found} == {item for items in files for item in items}


@pytest.mark.parametrize("kind", ["parquet", "orc"])
def test_id_types_may_differ_between_files(spark, tmp_path, kind):
    files = pd.array([90], "int32"), [2**53 + 1], ["007"], [90.0, None, 0.5]
    assert events(spark, save_items(tmp_path, kind, *files), "item", "left(status, 16)") == [
        ("007", "used"),
        ("90", "used"),
        ("90", "used"),
        ("9007199254740993", "used"),
        (None, "an id is a float"),
        (None, "anonymous"),
    ]


def test_nanoseconds_outside_utc(spark, tmp_path):
    local = pd.to_datetime(["2026-03-15 23:30"]).as_unit("ns")
    for user, times in {"naive": local, "zoned": local.tz_localize("Asia/Shanghai")}.items():
        pd.DataFrame({"user": user, "item": "x", "t": times}).to_parquet(tmp_path / user)
    source = {"time": "t", "timezone": "Asia/Shanghai"}
    found = events(spark, source | {"path": str(tmp_path), "format": "parquet"}, "string(time)")
    assert found == [("2026-03-15 23:30:00",)] * 2
    with pytest.raises(InputError, match=r"Use source\.path"):
        events(spark, source | {"sql": f"select * from parquet.`{tmp_path}`"}, "time")


@pytest.mark.parametrize(
    ("rows", "partitioned", "day"),
    [
        ([300, 300, 300, 4, 1], False, 3),
        ([40, 40, 2], True, 2),
        ([300, 300, 300, 30, 1], False, 4),
        ([5, 5, 1], False, 3),
        ([9000, 100, 100, 100], False, 4),
    ],
)
def test_stray_rows_do_not_move_the_date(spark, tmp_path, rows, partitioned, day):
    for number, count in enumerate(rows, 1):
        text = "user,item,t\n" + f"a,x,2026-03-0{number}\n" * count
        write(tmp_path / f"dt=2026-03-0{number}/log.csv", text)
    days = {"partition": {"column": "dt"}} if partitioned else {"time": "t"}
    assert newest_day(spark, config_of({"path": str(tmp_path)} | days)) == date(2026, 3, day)


@pytest.mark.parametrize(("rows", "day"), [(4, date(2026, 3, 3)), (100, date(2026, 5, 1))])
def test_after_a_long_gap_a_few_more_rows_are_strays(rows, day):
    before = {date(2026, 3, number): 150 for number in (1, 2, 3)}
    assert newest_filled(before | {date(2026, 5, 1): rows}) == day


@pytest.mark.parametrize(
    "content",
    [
        "user,note\nsecret,a,b\n",
        "secret,note\nuser,note\na,b\n",
        "secret,b\nsecret2,c\n",
        'user\tnote\na\t"secret\nsecret\t-\nc\t12"\n',
    ],
    ids=["bad row", "row above the header", "no header", "swallowed rows"],
)
def test_errors_name_the_file_and_quote_no_value(spark, tmp_path, content):
    ids = IdList(path=write(tmp_path / "blocked.csv", content), column="user")
    with pytest.raises(InputError) as refusal:
        read_ids(spark, ids, "filters.blocked_users", "user")
    assert "secret" not in str(refusal.value) and "blocked.csv" in str(refusal.value)


def test_spark_s_own_message_is_not_passed_on_with_a_value(spark):
    source = {"sql": "select 'secret' user, string(to_number('secret', '99')) item"}
    with pytest.raises(InputError, match="met a value") as refusal:
        events(spark, source, "item")
    assert "secret" not in str(refusal.value)
