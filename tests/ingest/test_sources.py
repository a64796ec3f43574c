import gzip
from datetime import date

import pandas as pd
import pytest
from chispa import assert_df_equality

from recsys_spark.config.inputs import InputTable
from recsys_spark.errors import UserError
from recsys_spark.ingest.event_log import read_log
from recsys_spark.pipeline.preflight import check_source
from recsys_spark.tables.columns import ColumnSpec, Field
from recsys_spark.tables.opening import open_table
from tests.helpers import config_of, ingested, write

IDS = ["007", "7", "NA", "null", " padded ", 'b, "two"', "back\\slash", "视频", "9007199254740993"]
CLEAN = "user,item,note\na,x,\nb,y,plain\n"


def events(spark, source, day=None, **sections):
    log = read_log(spark, config_of(source, **sections), day)
    return sorted(map(tuple, log.events.where("status = 'used'").select("user", "item").collect()))


@pytest.mark.parametrize("kind", ["csv", "json", "parquet", "orc"])
def test_ids_stay_text_in_every_format(spark, tmp_path, kind):
    frame = spark.createDataFrame([(name, name) for name in IDS], "user string, item string")
    options = {"header": True, "escape": '"', "quoteAll": True, "ignoreLeadingWhiteSpace": False}
    frame.write.options(**options, ignoreTrailingWhiteSpace=False).save(str(tmp_path / "log"), kind)
    assert events(spark, {"path": str(tmp_path / "log")}) == sorted(zip(IDS, IDS, strict=True))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("log.csv", CLEAN.replace(",", ";")),
        ("log.dat", CLEAN.replace(",", "\t")),
        ("log.csv", CLEAN.replace("user,item", " User,ITEM ")),
        ("log.csv", CLEAN.replace("plain", '"two\nlines,""c,z,"""')),
        ("log.csv", CLEAN.replace("plain", '12" pizza')),
        ("log.csv", CLEAN.replace(",", ", ").replace("plain", '"one, two"')),
        ("log.csv.gz", gzip.compress(CLEAN.encode())),
    ],
    ids=["windows", "semicolons", "tabs", "letter case", "line break", "inches", "spaces", "gzip"],
)
def test_files_as_people_save_them(spark, tmp_path, name, content):
    assert events(spark, {"path": write(tmp_path / name, content)}) == [("a", "x"), ("b", "y")]


def test_numeric_ids_become_exact_text(spark):
    sql = "select 9007199254740993L as user, 17850.0D as item union all select 1, 0.5D"
    assert events(spark, {"sql": sql}) == [("9007199254740993", "17850")]


@pytest.mark.parametrize("ansi", ["true", "false"])
def test_times(spark, tmp_path, ansi):
    texts = [
        *("2026-03-13 09:15:00", "2026-03-13T17:15:00+08:00", "2026-03-13T10:15+01:00"),
        *("1773393300", "1773393300000", "1773393300000000", "202603130915", "20260313091500"),
        *("2026/3/13 9:15", "3/13/2026 9:15 AM", "03/13/26, 09:15:00", "13-Mar-26 09:15"),
        *("March 13, 2026 9:15am", "2026-03-13 09:15:00,000", "2026年3月13日 9:15"),
    ]
    others = [
        "20260313",
        "3/12/2026 12:00 AM",
        "09:15",
        "2026",
        "soon",
        "NaN",
        "1e300",
        "2/30/2026",
    ]
    path = write(tmp_path / "t.csv", "\n".join(["a.b;c", *(f"{text};" for text in texts + others)]))
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    spark.conf.set("spark.sql.ansi.enabled", ansi)
    try:
        frame = open_table(
            spark, InputTable(path=path), "source", ColumnSpec({"": "a.b"}, times=["a.b"])
        )
        seconds = frame.select(Field(frame, "a.b").time(None).cast("long").alias("seconds"))
        expected = [(1773393300,)] * len(texts) + [(1773360000,), (1773273600,)] + [(None,)] * 6
        assert_df_equality(seconds, spark.createDataFrame(expected, "seconds long"))
    finally:
        spark.conf.set("spark.sql.ansi.enabled", "true")


@pytest.mark.parametrize(
    ("values", "decimal", "expected"),
    [
        (["1,5", "1.234", "1 234,5", "1,234", "x"], None, [1.5, 1234, 1234.5, 1.234, None]),
        (["1.5", "1.234", "1,234.5", "1,234"], None, [1.5, 1.234, 1234.5, 1234]),
        (["1,234", "-2"], ",", [1.234, -2]),
    ],
)
def test_a_table_s_other_numbers_settle_a_doubtful_one(spark, tmp_path, values, decimal, expected):
    path = write(tmp_path / "n.csv", "\n".join(["n;c", *(f"{text};" for text in values)]))
    table, wanted = InputTable(path=path, decimal=decimal), ColumnSpec({"": "n"}, numbers=["n"])
    frame = open_table(spark, table, "source", wanted)
    assert [row[0] for row in frame.select(Field(frame, "n").number()).collect()] == expected


def test_the_window_ends_on_the_newest_day_that_is_not_in_the_future(spark, tmp_path):
    days = {
        "old": "2026-03-08 23:59",
        "first": "2026-03-09",
        "last": "2026-03-15",
        "odd": "2099-01-01",
    }
    path = write(
        tmp_path / "log.csv", "user,item,t\n" + "".join(f"u,{k},{v}\n" for k, v in days.items())
    )
    source = {"path": path, "time": "t", "window_days": 7}
    assert events(spark, source) == [("u", "first"), ("u", "last")]
    assert events(spark, source, date(2026, 3, 14)) == [("u", "first"), ("u", "old")]
    assert events(spark, source | {"where": "t > '{start}' and t <= '{date}'"}) == [("u", "last")]


def test_a_partitioned_hive_table_is_pruned(spark, tmp_path):
    spark.sql(
        "create table behaviour (user string, item string) partitioned by (dt string) "
        f"stored as orc location '{tmp_path}/behaviour'"
    )
    for day in (13, 14, 15):
        spark.sql(f"insert into behaviour partition (dt='202603{day}') values ('u', 'i{day}')")
    for file in (tmp_path / "behaviour/dt=20260313").glob("part-*"):
        file.write_text("reading this would fail")
    partition = {"column": "dt", "format": "yyyyMMdd"}
    source = {"table": "behaviour", "partition": partition, "window_days": 2}
    assert events(spark, source, date(2026, 3, 15)) == [("u", "i14"), ("u", "i15")]
    query = {"sql": "select * from behaviour where dt = replace('{date}', '-', '');"}
    assert events(spark, query, date(2026, 3, 14)) == [("u", "i14")]


def test_malformed_rows_are_set_aside_with_their_reason(spark, tmp_path):
    rows = ["a,x,1,2026-03-15", "b,x,NaN,2026-03-15", "c,x,1,never", "d,x,1,2026-03-15,?", ",x,1,"]
    source = {"path": write(tmp_path / "log.csv", "user,item,n,t\n" + "\n".join(rows)), "time": "t"}
    log = read_log(spark, config_of(source, ratings={"weights": {"n": 1}}), None)
    assert {row.user: row.reason for row in log.rejected().frame().collect()} == {
        "b": "n is not a number",
        "c": "unreadable time",
        "d": "wrong number of fields, or broken JSON",
    }
    assert log.row_counts.counts()["rows_anonymous"] == 1


COUNTED = {"ratings": {"weights": {"n": 1}}}
KINDS = {"ratings": {"events": {"column": "note", "weights": {"plain": 1, "buy": 5}}}}


@pytest.mark.parametrize(
    ("content", "source", "sections", "message"),
    [
        (CLEAN, {"path": "nowhere/*.csv"}, {}, "no data at .*nowhere"),
        (
            CLEAN,
            {"user": "users"},
            {},
            "no column 'users' in .*Did you mean 'user'.* user, item, note",
        ),
        (CLEAN, {"where": "nope > 1"}, {}, "source.where: .*nope"),
        (CLEAN, {"where": "note > 1"}, {}, "Columns of CSV and JSON files are text"),
        (CLEAN, {"where": "1 / (length(user) - 1) > 0"}, {}, "zero divisor"),
        (CLEAN, {}, {"ratings": {"weights": {"n": 1}}}, "no column 'n'"),
        ("user,item,n\na,x,", {}, {"ratings": {"weights": {"n": 1}}}, "No rating is positive"),
        (CLEAN, {"path": None, "table": "nope"}, {}, "Cannot read source: .*nope"),
        (CLEAN, {"time": "note"}, {}, "no readable time.*source.time_format"),
        (CLEAN, {"time": "note", "time_format": "bb"}, {}, "not a Spark datetime pattern"),
        (CLEAN, {}, {"ratings": {"weights": {"note": 1}}}, "(?s)1 of 2 rows.*not a number.*plain"),
        (CLEAN, {}, {"filters": {"min_items_per_user": 2}}, "filters removed every rating"),
        (
            "user,item,note\n" + "a,x,plain\n" * 200 + "a,x,bought",
            {},
            KINDS,
            "'bought' on 1.*'buy'",
        ),
        ('user\titem\tt\na\tx\t"Al\nb\ty\t-\nc\tz\t12"\n', {}, {}, "swallow whole rows"),
        ('user,item\na,"x\\"y"\n', {}, {}, "quotes: backslash"),
        ("user,item,n\na,x,5d", {}, COUNTED, "n is not a number"),
        ("c,z,data\n" + CLEAN, {}, {}, "full row above its header"),
        ("1,2\n3,4\n", {}, {}, "no header, name its columns in source.columns"),
        (CLEAN, {"columns": ["user", "item"]}, {}, "the 2 fields"),
        ("user,item,ITEM\na,x,y", {}, {}, "2 columns are named 'item'"),
        (CLEAN.encode("utf-16"), {}, {}, "not UTF-8.*source.encoding"),
        (f"user,item\na,{'x' * 4097}", {}, {}, "longer than 4,096 bytes"),
        (
            "user;item;n\na;x;1,234",
            {},
            COUNTED,
            "'1,234' has decimals or thousands.*source.decimal",
        ),
        ("user;item;n\na;x;1.234\na;y;7", {}, COUNTED, "decimals or thousands"),
        (
            "user,item,t\na,x,13/01/2026\na,x,01/13/2026",
            {"time": "t"},
            {},
            "orders of day and month are mixed",
        ),
        ("user,item,t\na,x,26/03/13", {"time": "t"}, {}, "source.time_format"),
        ("user,item\n", {}, {}, "no events"),
        ('user,item,note\na,x,"oops\nb,y,\n', {}, {}, "never closes"),
        ("user,item\n视频,x\n".encode("gbk"), {}, {}, "not UTF-8"),
        (CLEAN, {"format": "parquet"}, {}, "of another format"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_bad_input_is_named(spark, tmp_path, content, source, sections, message):
    with pytest.raises(UserError, match=message):
        ingested(spark, {"path": write(tmp_path / "log.csv", content)} | source, **sections)


def test_an_empty_window_is_named(spark, tmp_path):
    source = {"path": write(tmp_path / "log.csv", "user,item,t\na,x,2026-01-01"), "time": "t"}
    with pytest.raises(UserError, match=r"no events in the window \(2026-03-14 to 2026-03-15\)"):
        ingested(spark, source | {"window_days": 2}, date(2026, 3, 15))


def test_a_file_cut_short_is_named(spark, tmp_path):
    whole = gzip.compress(("user,item\n" + "".join(f"{n},{n * n}\n" for n in range(99))).encode())
    with pytest.raises(UserError, match=r"log\.csv\.gz.* cut short"):
        ingested(spark, {"path": write(tmp_path / "log.csv.gz", whole[:-40])})


def test_a_file_of_a_folder_that_lacks_a_column_is_named(spark, tmp_path):
    write(tmp_path / "a.csv", "user,item\na,x\n")
    write(tmp_path / "b [1].csv", "item,person\ny,b\n")
    with pytest.raises(UserError, match=r"no column 'user' in .*b \[1\]\.csv"):
        ingested(spark, {"path": str(tmp_path)})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {
                "a.csv": "n;user;item;t\n1,250;a;x;20260313",
                "b.csv": "n,user,item,t\n2.5,a,x,20260313",
            },
            "two ways",
        ),
        ({"a.csv": "n,user,item,t\n1,a,x,04.03.2026\n1,a,x,03/13/2026"}, "are mixed"),
        (
            {
                "uk.csv": "n,user,item,t\n1,a,x,13/03/2026\n1,a,x,04/03/2026",
                "us.csv": "n,user,item,t" + "\n1,a,x,03/13/2026" * 300,
            },
            r"uk\.csv is not written as the other",
        ),
        (
            {
                f"{u}.json": f'{{"{u}": "a", "item": "x", "n": 1, "t": 20260313}}'
                for u in ("user", "uid")
            },
            r"no column 'user' in .*uid\.json",
        ),
    ],
)
def test_files_that_disagree_are_refused(spark, tmp_path, files, message):
    for name, text in files.items():
        write(tmp_path / name, text)
    with pytest.raises(UserError, match=message):
        ingested(spark, {"path": str(tmp_path), "time": "t"}, **COUNTED)


@pytest.mark.parametrize(
    ("content", "quotes", "item"),
    [
        ('user,item\na,"x\\"y"\n', "backslash", 'x"y'),
        ('user\titem\na\t"x\n', "none", '"x'),
        ("user,item\na,x\n\\N,y\n\ufeffUser,ITEM\n", None, "x"),
    ],
)
def test_other_quotes_hive_s_null_and_a_repeated_header(spark, tmp_path, content, quotes, item):
    source = {"path": write(tmp_path / "log.csv", content), "quotes": quotes}
    assert events(spark, source) == [("a", item)]


@pytest.mark.parametrize("kind", ["json", "parquet"])
@pytest.mark.slow
def test_a_counter_may_be_missing_from_a_file_but_not_renamed(spark, tmp_path, kind):
    def save(user, **counters):
        rows = pd.DataFrame([{"user": user, "item": "x", "views": 1, **counters}])
        if kind == "json":
            rows.to_json(tmp_path / f"{user}.json", orient="records", lines=True)
        else:
            rows.to_parquet(tmp_path / f"{user}.parquet")

    def rated(**weights):
        settings = {"weights": {"views": 1, "likes": 2, **weights}, "transform": "none"}
        return ingested(spark, {"path": str(tmp_path)}, ratings=settings)[0]

    save("a", device="phone")
    save("b", likes=1)
    assert rated(hearts=0) == {("a", "x"): 1, ("b", "x"): 3}
    save("c", hearts=2)
    with pytest.raises(UserError, match=rf"c\.{kind} lacks 'likes' and has 'hearts'"):
        rated()
    assert rated(hearts=2) == {("a", "x"): 1, ("b", "x"): 3, ("c", "x"): 5}
    assert rated(hearts=0) == {("a", "x"): 1, ("b", "x"): 3, ("c", "x"): 1}


@pytest.mark.slow
def test_a_rename_is_found_behind_old_files_and_a_day_with_both_names(spark, tmp_path):
    days = [{}] * 21 + [{"likes": 1}, {"likes": 1, "hearts": 1}, {"hearts": 5}]
    for day, counters in enumerate(days, 1):
        rows = [{"user": "a", "item": "x", "views": 1, **counters}] * (30 - day)
        (tmp_path / f"dt=2026-03-{day:02}").mkdir()
        pd.DataFrame(rows).to_parquet(tmp_path / f"dt=2026-03-{day:02}/part.parquet")
    source = {"path": str(tmp_path), "partition": {"column": "dt"}}
    with pytest.raises(UserError, match=r"03-24/part\.parquet lacks 'likes' and has 'hearts'"):
        ingested(spark, source, ratings={"weights": {"views": 1, "likes": 2}})

    check_source(spark, config_of(source, ratings={"weights": {"likes": 2, "hearts": 2}}))
    with pytest.raises(UserError, match="no column 'stars'"):
        check_source(spark, config_of(source, ratings={"weights": {"stars": 2}}))


def test_parquet_as_pandas_writes_it(spark, tmp_path):
    times = pd.to_datetime(["2026-03-14 23:59", "2026-03-15 00:01"])
    pd.DataFrame({"user": ["a", "b"], "item": [b"x", b"y"], "t": times}).to_parquet(
        tmp_path / "a.parquet"
    )
    source = {"path": str(tmp_path), "time": "t", "window_days": 1}
    assert events(spark, source) == [("b", "y")]
    pd.DataFrame({"user": ["a"], "item": [b"\xff"], "t": times[1:]}).to_parquet(
        tmp_path / "b.parquet"
    )
    with pytest.raises(UserError, match=r"hex\(\)"):
        ingested(spark, source)


def test_undecodable_json_is_refused_however_rare(spark, tmp_path):
    lines = '{"user": "a", "item": "x"}\n' * 200 + '{"user": "视频", "item": "x"}\n'
    source = {"path": write(tmp_path / "log.jsonl", lines.encode("gbk"))}
    with pytest.raises(UserError, match="not UTF-8"):
        ingested(spark, source)
    assert ("视频", "x") in events(spark, source | {"encoding": "gbk"})


@pytest.mark.slow
def test_a_large_plain_file_is_read_in_pieces(spark, tmp_path):
    path = write(tmp_path / "log.csv", "Title\nuser,item\n" + '"a long, quoted id",x\n' * 500_000)
    log = read_log(spark, config_of({"path": path}), None)
    assert (log.events.rdd.getNumPartitions() > 1, log.row_counts.statuses) == (
        True,
        {"used": 500_000},
    )


def test_subfolders_are_read(spark, tmp_path):
    write(tmp_path / "today.csv", "user,item\na,x\n")
    write(tmp_path / "2026/03/older.csv", "user,item\nb,y\n")
    assert events(spark, {"path": str(tmp_path)}) == [("a", "x"), ("b", "y")]


@pytest.mark.parametrize("glob", ["", "/dt=*"])
def test_only_the_folders_of_the_window_are_opened(spark, tmp_path, glob):
    write(tmp_path / "dt=2026-03-13/part.parquet", "reading this would fail")
    spark.sql("select 'a' user, 'x' item").write.parquet(f"{tmp_path}/dt=2026-03-14")
    spark.sql("select 'b' user, 'y' item, true n").write.parquet(f"{tmp_path}/dt=2026-03-15")
    source = {"path": f"{tmp_path}{glob}", "partition": {"column": "dt"}, "window_days": 2}
    ratings, _, _ = ingested(spark, source, ratings={"weights": {"n": 1}})
    assert ratings == {("a", "x"): 0, ("b", "y"): 1}


@pytest.mark.parametrize(
    ("stray", "message"),
    [("dt=20260315/a.csv", "dt=20260315 is not a day in the form"), ("a.csv", "would skip them")],
)
def test_no_partition_is_skipped_silently(spark, tmp_path, stray, message):
    for name in ("dt=2026-03-14/a.csv", stray):
        write(tmp_path / name, CLEAN)
    with pytest.raises(UserError, match=message):
        events(spark, {"path": str(tmp_path), "partition": {"column": "dt"}})


def test_malformed_rows_from_before_the_window_do_not_count(spark, tmp_path):
    path = write(tmp_path / "log.csv", "user,item,t,n\na,x,2026-03-15,TRUE\nb,x,2025-01-01,1,?")
    source = {"path": path, "time": "t", "window_days": 1}
    assert ingested(spark, source, ratings={"weights": {"n": 3}})[0] == {("a", "x"): 2}


def test_csv_files_take_their_day_from_their_folder(spark, tmp_path):
    write(tmp_path / "dt=20260314/a.csv", "user,item\na,x\n")
    write(tmp_path / "dt=20260315/a.csv", "user,item\nb,y\n")
    source = {"path": str(tmp_path), "partition": {"column": "dt", "format": "yyyyMMdd"}}
    assert events(spark, source | {"window_days": 1}) == [("b", "y")]
