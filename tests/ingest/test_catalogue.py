from datetime import date

import pytest

from recsys_spark.config.inputs import Catalogue
from recsys_spark.errors import InputError
from recsys_spark.ingest.catalogue import titles_of
from recsys_spark.ingest.conditions import read_matching
from tests.helpers import write

ROWS = "id;Unit Price;code;day\n007;4,99;10;2026-03-15\nb;12;11;2026-03-01\nc;;x;2026-03-01"


def matches(spark, folder, condition):
    catalogue = Catalogue(path=write(folder / "items.csv", ROWS), item="id")
    found = read_matching(spark, catalogue, condition, date(2026, 3, 16), "recommend.where")
    return {row[0] for row in found.collect()}


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("`unit price` < 5", {"007"}),
        ("5 < `Unit Price` or code like '%0'", {"007", "b"}),
        ("`Unit Price` not between 1 and 5 and code != 'code < 3'", {"b"}),
        ("day >= date_sub('{date}', 3)", {"007"}),
        ("case when id != 'c' then code > datediff('{date}', day) end", {"007"}),
    ],
)
def test_a_condition_reads_text_as_numbers_only_beside_a_number(
    spark, tmp_path, condition, expected
):
    assert matches(spark, tmp_path, condition) == expected


def test_a_cell_that_is_no_number_is_named(spark, tmp_path):
    with pytest.raises(InputError, match=r"recommend\.where: 'code' holds 'x'"):
        matches(spark, tmp_path, "code > 10")


@pytest.mark.parametrize(
    "condition",
    [
        "code >= date_sub('{date}', 30)",
        "code between '2026-01-01' and '{date}'",
        "date_sub('{date}', 30) < `code`",
        "datediff('{date}', code) < 30",
        "year(code) = 2026",
    ],
)
def test_a_cell_that_is_no_date_is_named(spark, tmp_path, condition):
    with pytest.raises(InputError, match="'code' holds '10', which is no date"):
        matches(spark, tmp_path, condition)
    assert "007" in matches(spark, tmp_path, f"code != 'y' and {condition.replace('code', 'day')}")


def test_a_condition_may_parse_dates_itself(spark, tmp_path):
    condition = "case when code != 'x' then to_date(code, 'yy') > '2010-06-01' end"
    assert matches(spark, tmp_path, condition) == matches(spark, tmp_path, "id = 'b'")


def test_an_item_has_its_most_frequent_title(spark, tmp_path):
    file = write(tmp_path / "items.csv", "id,title\na,CAKE\na,faulty\na,CAKE\na,\na,\na,\nb,")
    assert titles_of(spark, Catalogue(path=file, item="id"), ["a", "b"]) == {"a": "CAKE"}
