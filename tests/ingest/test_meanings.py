"""Logs whose bytes are plain, and whose ids, kinds or numbers mean something else."""

from collections import Counter
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recsys_spark.errors import InputError
from recsys_spark.ingest import placeholders
from recsys_spark.tables.nesting import separator_in
from tests.helpers import ingested, write

AS_THEY_ARE = {"transform": "none"}


def log(tmp_path, rows, header="user,item"):
    return {"path": write(tmp_path / "log.csv", "\n".join([header, *rows]))}


def test_placeholders_are_skipped_and_ids_that_only_look_odd_stay(spark, tmp_path):
    users = "007", "7", "NA", "null", "u1", "u2", "u3"
    rows = [f"{user},p{at}" for user in users for at in range(6)]
    rows += ["0,p1"] * 30 + ["NULL,p1", "u1,(not set)", "u2,unknown"]
    ratings, _, counts = ingested(spark, log(tmp_path, rows))
    assert set(ratings) == {(user, f"p{at}") for user in users for at in range(6)}
    assert counts["rows_anonymous"] == 33


def test_listed_placeholders_replace_the_detected_ones(spark, tmp_path):
    rows = [*(f"u{at},p{at}" for at in range(6)), *["0,p1"] * 30, "NULL,p1", "u0,N/A"]
    source = log(tmp_path, rows) | {"placeholder_ids": {"user": [], "item": "p2"}}
    ratings = ingested(spark, source)[0]
    assert {user for user, _ in ratings} == {"0", "NULL", "u0", "u1", "u3", "u4", "u5"}
    assert ("u0", "N/A") not in ratings


@pytest.mark.parametrize(
    ("side", "rows", "chunks", "expected"),
    [
        ("user", {"Guest": 50, "-1": 70, "NA": 20}, 1, ["Guest", "-1"]),
        ("user", {"0": 400, "robot": 5000}, 1, ["0"]),
        ("user", {"0": 25}, 100, []),
        ("user", {"None": 3}, 1, []),
        ("item", {"None": 3, "NA": 3, "0": 40}, 1, ["None"]),
        ("item", {"0": 200, "1": 60}, 1, []),
    ],
    ids=["guests", "a robot", "many chunks", "a name", "a word among codes", "by popularity"],
)
def test_an_id_that_may_be_real_has_to_stand_out(side, rows, chunks, expected):
    rows = {f"x{at}": 20 for at in range(50)} | rows
    ids, tally = pa.array(rows), Counter()
    for _ in range(chunks):
        tally.update(placeholders.count_ids(side, ids, np.array([*rows.values()])))
    assert placeholders.found_in(tally, side, ids) == expected


def test_arrays_of_ids_and_times_give_a_row_for_each(spark, tmp_path):
    old, new = datetime(2026, 3, 1), datetime(2026, 3, 15)
    rows = [("a", [1, 2], [old, new]), ("b", [3], [new]), ("c", [], []), ("d", [4], [new, new])]
    pd.DataFrame(rows, columns=["user", "item", "t"]).to_parquet(tmp_path / "log.parquet")
    source = {"path": str(tmp_path / "log.parquet"), "time": "t", "max_rejected_share": 1}
    ratings, _, counts = ingested(spark, source | {"window_days": 7}, new.date())
    assert set(ratings) == {("a", "2"), ("b", "3")}
    assert (counts["rows_anonymous"], counts["rows_rejected"]) == (1, 2)


def test_cells_that_list_ids_are_refused_until_they_are_split(spark, tmp_path):
    rows = [f"u{at},\"['p{at}', 'p{at + 1}', 'p{at + 2}']\"" for at in range(4)] + ["u9,[]"]
    with pytest.raises(InputError, match=r'several ids.*source\.item_separator: ","'):
        ingested(spark, log(tmp_path, rows))
    ratings = ingested(spark, log(tmp_path, rows) | {"item_separator": ","})[0]
    assert set(ratings) == {(f"u{at}", f"p{at + step}") for at in range(4) for step in range(3)}


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["N1 N2 N3", "N4 N5", "N6 N7 N8 N9 N10"], " "),
        (["{1,2}", "{2,3,4}", "{3,1}", "{5}"], ","),
        (["milk;eggs", "eggs;tea;milk", "tea;milk", "tea"], ";"),
        (["The Matrix", "Return of The King", "The King", "King Kong 2"], None),
        ([*(f"p{at}" for at in range(30)), "p1;p2", "p3;p4", "p5;p6"], ";"),
        (["1|2", "2|3", "3|1"], None),
        (["shirt|red|XL", "shirt|blue", "mug|red", "cap"], None),
        (["AB1 100 20", "AB2 100 21", "AB3 200 20"], None),
    ],
)
def test_lists_are_told_from_titles_and_ids_of_several_parts(cells, separator):
    assert separator_in(cells) == separator


def test_a_kind_can_be_seen_but_not_liked_and_a_kind_can_be_empty(spark, tmp_path):
    source = log(tmp_path, ["a,x,view", "a,y,Own", "a,z,", "b,y, ", "b,x,ad"], "user,item,kind")
    weights = {"view": 1, "own": "seen", "ad": 0, "": 2}
    events = {"events": {"column": "kind", "weights": weights}, "target": "view"}
    ratings, unrated, counts = ingested(spark, source, ratings=events | AS_THEY_ARE)
    assert ratings == {("a", "x"): 1, ("a", "z"): 2, ("b", "y"): 2}
    assert (unrated, counts["rows_unrated"], counts["rows_ignored"]) == ({("a", "y")}, 1, 1)


def test_the_advice_for_an_empty_kind_works(spark, tmp_path):
    source = log(tmp_path, ["a,x,view", "a,z,"], "user,item,kind")
    events = {"column": "kind", "weights": {"view": 1}}
    with pytest.raises(InputError, match='add "": 0'):
        ingested(spark, source, ratings={"events": events})
    events["weights"][""] = 0
    assert ingested(spark, source, ratings={"events": events})[0] == {("a", "x"): 1}


def test_durations_are_read_as_seconds(spark, tmp_path):
    seconds = {"1:11:01": 4261, "00:00:03.5": 3.5, "4:05": 245, "1 days 01:00:00": 90_000}
    seconds |= {"PT1H11M1S": 4261, "1h 11m": 4260, "45 min": 2700, "1.5h": 5400, "12.5": 12.5}
    rows = [f"a,i{at},{text}" for at, text in enumerate([*seconds, "1:99", "h", "5M"])]
    source = log(tmp_path, rows, "user,item,spent") | {"max_rejected_share": 1}
    ratings = ingested(spark, source, ratings={"weights": {"spent": 1}} | AS_THEY_ARE)[0]
    assert ratings == {("a", f"i{at}"): value for at, value in enumerate(seconds.values())}
