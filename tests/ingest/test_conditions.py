from datetime import date

import pytest

from recsys_spark.config.inputs import Catalogue
from recsys_spark.engine.spark.run_settings import borrowing
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.ingest.conditions import read_matching
from recsys_spark.recommend.rules.base import ListDays
from recsys_spark.recommend.rules.where import with_days
from tests.helpers import write

pytestmark = pytest.mark.main_job

ROWS = """id;Unit Price;was;code;day;until;odd
007;4,99;10;10;2026-03-15;2026-04-01;2026-13-45
b;12;9;11;2026-03-01;2026-02-01;
c;;5;x;2026-03-01; ;"""


def matches(spark, folder, condition):
    catalogue = Catalogue(path=write(folder / "items.csv", ROWS), item="id")
    found = read_matching(
        spark, catalogue, with_days(condition, ListDays.after(date(2026, 3, 16))), "recommend.where"
    )
    return {row[0] for row in found.collect()}


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("(`unit price`) < 5", {"007"}),
        ("5 < `Unit Price` or code like '%0'", {"007", "b"}),
        ("`Unit Price` not between 1 and 5 and code != 'code < 3'", {"b"}),
        ("`Unit Price` < was and was is not null", {"007"}),
        ("coalesce(`Unit Price`, 0) between 0 and 4.99", {"007", "c"}),
        ("was < '9' or id < 'a'", {"007", "c"}),
        ("try_cast(code as int) > 10", {"b"}),
        ("day >= date_sub('{date}', 3)", {"007"}),
        ("day < until", {"007"}),
        ("date '{date}' - 3 <= day or year(until) = 2025", {"007"}),
        ("case when code != 'x' then to_date(code, 'yy') > '2010-06-01' end", {"b"}),
        ("nullif(was, '0') > '6'", {"007", "b"}),
        ("greatest(`Unit Price`, was) > 9.5", {"007", "b"}),
        ("trim(was) > '6' and length(id) < '1.5'", {"b"}),
        ("was > 5 and was like '%0' and id = '007'", {"007"}),
        ("exists(array('x'), was -> was = code) and was < 6 -- was's", {"c"}),
    ],
)
def test_text_is_read_as_what_the_condition_takes_it_for(spark, tmp_path, condition, expected):
    assert matches(spark, tmp_path, condition) == expected


@pytest.mark.parametrize("condition", ["code > 10", "code > was"])
def test_a_cell_that_is_no_number_is_named(spark, tmp_path, condition):
    with pytest.raises(InputError, match=r"recommend\.where: 'code' holds 'x'"):
        matches(spark, tmp_path, condition)


def test_a_quoted_number_with_a_comma_is_refused(spark, tmp_path):
    with pytest.raises(ConfigError, match="would compare '4,99' as text"):
        matches(spark, tmp_path, "`Unit Price` > '4,99'")


def test_types_hold_without_ansi_mode(spark):
    catalogue = Catalogue(sql="select 'a' id, 4 n, '10' p union all select 'b', 5, '10'", item="id")
    with borrowing(spark, {}, {"spark.sql.ansi.enabled": "false"}):
        found = read_matching(spark, catalogue, "n >= '4.5' and coalesce(p, '0') > '3'", "where")
        assert [row.id for row in found.collect()] == ["b"]
        assert spark.conf.get("spark.sql.ansi.enabled") == "false"


@pytest.mark.parametrize(
    "condition",
    [
        "was >= date_sub('{date}', 30)",
        "date_sub('{date}', 30) < `was`",
        "year(was) = 2026",
        "was between '2026-01-01' and '{date}'",
        "'{date}' between was and '2030-01-01'",
        "datediff('{date}', was) < 30",
        "was >= (timestamp '{date}' - interval 30 days)",
        "cast(was as date) >= date_sub('{date}', 30)",
        "coalesce(was, '2000-01-01') <= '{date}'",
        "date_trunc('month', was) = '2026-03-01'",
        "to_date(was) < current_date",
    ],
)
def test_a_cell_that_is_no_date_is_named(spark, tmp_path, condition):
    with pytest.raises(InputError, match="'was' holds '10', which is no date"):
        matches(spark, tmp_path, condition)
    assert "007" in matches(spark, tmp_path, condition.replace("was", "day"))


def test_a_day_that_does_not_exist_is_named(spark, tmp_path):
    with pytest.raises(InputError, match="'odd' holds '2026-13-45'"):
        matches(spark, tmp_path, "odd >= '{date}'")
