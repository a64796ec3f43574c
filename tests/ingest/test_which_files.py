"""Which files count: one listing, a table format's log, copies, and a job's own output."""

import gzip
import json
from datetime import date

import pandas as pd
import pytest

from recsys_spark.errors import ConfigError, InputError
from recsys_spark.ingest.event_log import read_log
from recsys_spark.ingest.source import SourceReader, Window
from recsys_spark.pipeline.preflight import check_outside_source
from tests.helpers import config_of, invoke, write

LOG = "user,item,t\na,x,2026-03-15\n"
GROWN = LOG + "b,y,2026-03-15\n"
BY_DAY = {"partition": {"column": "dt"}}


def used(spark, source):
    return read_log(spark, config_of(source), date(2026, 3, 15)).row_counts.statuses["used"]


def parquet(user):
    return pd.DataFrame({"user": [user], "item": ["x"]}).to_parquet()


def save(folder, files):
    for name, content in files.items():
        write(folder / name, content)
    return {"path": str(folder)}


def test_a_file_that_arrives_later_changes_nothing(spark, tmp_path):
    config = config_of(save(tmp_path, {"dt=2026-03-15/a.csv": LOG}) | BY_DAY)
    reader = SourceReader(spark, config.source, config.ratings, "source")
    day = reader.newest_day()
    save(tmp_path, {"dt=2026-03-15/b.csv": "user,item,t\nlate,x,\n", "dt=2026-01-01/a.csv": LOG})
    assert [row.user for row in reader.rows(Window.ending(day, 2)).collect()] == ["a"]


@pytest.mark.parametrize(
    ("kind", "log", "data"),
    [
        ("Delta", "_delta_log/00000000000000000000.json", ""),
        ("Hudi", ".hoodie/hoodie.properties", ""),
        ("Iceberg", "metadata/v1.metadata.json", "data/"),
    ],
)
def test_a_table_format_is_not_read_behind_its_log(spark, tmp_path, kind, log, data):
    root = tmp_path / "table"
    save(root, {log: "{}", f"{data}dt=2026-03-15/a.parquet": parquet("deleted")})
    paths = [tmp_path, f"{root}/{data}dt=2026-03-15", f"{root}/{data}*/*"]
    paths += {"Delta": [], "Hudi": [root], "Iceberg": [f"{root}/{data}"]}[kind]
    for source in [*({"path": str(path)} for path in paths), {"sql": f"from parquet.`{root}`"}]:
        with pytest.raises(InputError, match=f"table is a table of {kind}.*connector"):
            used(spark, source)


def test_without_a_connector_the_error_names_its_package(spark, tmp_path):
    save(tmp_path, {"delta/_delta_log/0.json": "{}", "iceberg/metadata/v1.metadata.json": "{}"})
    with pytest.raises(InputError, match=r"catalog alone knows.*source\.table"):
        used(spark, {"path": f"{tmp_path}/iceberg"})
    write(tmp_path / "iceberg/metadata/version-hint.text", "1")
    spark.sql(
        "CREATE TABLE in_hive (a int) STORED AS textfile TBLPROPERTIES (TABLE_TYPE='ICEBERG')"
    )
    for source, package in (
        ({"path": f"{tmp_path}/delta"}, "io.delta:delta-spark"),
        ({"sql": f"from delta.`{tmp_path}/delta`"}, "io.delta:delta-spark"),
        ({"path": f"{tmp_path}/iceberg"}, "org.apache.iceberg:iceberg-spark-runtime"),
        ({"table": "in_hive"}, "org.apache.iceberg:iceberg-spark-runtime"),
    ):
        with pytest.raises(ConfigError, match=f"--packages {package}"):
            used(spark, source)


@pytest.mark.parametrize("below", ["", "/dt=*"])
def test_a_streaming_sink_s_uncommitted_files_do_not_count(spark, tmp_path, below):
    save(tmp_path, {f"dt=2026-03-15/{user}.parquet": parquet(user) for user in ("a", "unfinished")})
    file = tmp_path / "dt=2026-03-15/a.parquet"
    entry = {"path": f"file://{file}", "size": file.stat().st_size, "isDir": False, "action": "add"}
    entry |= {"modificationTime": 0, "blockReplication": 1, "blockSize": 2**25}
    write(tmp_path / "_spark_metadata/0", f"v1\n{json.dumps(entry)}")
    assert used(spark, {"path": f"{tmp_path}{below}"} | BY_DAY) == 1


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": LOG, "again/b.csv": LOG},
        {"a.csv": GROWN, "a.csv.bak": LOG},
        {"a (1).csv": LOG, "a.csv": GROWN},
        {"a.csv": LOG, "a.csv.gz": gzip.compress(LOG.encode())},
        {"dt=2026-03-14/a.csv": LOG, "dt=2026-03-15/a.csv": LOG},
        dict.fromkeys(["big.csv", "large.csv"], LOG + f"a,{'x' * 4000},2026-03-15\n" * 4300),
    ],
    ids=lambda files: max(files),
)
def test_a_copy_of_a_file_is_named(spark, tmp_path, files):
    with pytest.raises(InputError, match="count twice") as refusal:
        used(spark, save(tmp_path, files) | {"time": "t"})
    assert all(f"{tmp_path}/{name} " in str(refusal.value) for name in files)


def test_files_may_be_equal_without_being_copies(spark, tmp_path):
    files = {f"dt=2026-03-{day}/a.csv": LOG for day in (14, 15)}
    files |= {f"dt=2026-03-15/{name}.csv": "user,item,t\n" for name in ("b", "c", "a (1)")}
    files |= {"dt=2026-03-15/a (2).csv": LOG.replace("a,x", "b,x")}
    assert used(spark, save(tmp_path, files) | BY_DAY) == 3


@pytest.mark.parametrize(
    ("source", "output", "export", "refused"),
    [
        (".", "out", None, "output.path"),
        ("*", "out", None, "output.path"),
        ("link", "logs/../logs/out", None, "output.path"),
        ("{logs,more/old}/*/*.csv", "out", "logs/lists", "export.csv.path"),
        ("*.csv", "out", "lists", None),
        ("*/*.csv", "out", None, None),
        ("logs", ".", "logs2", None),
        (".", "_out", None, None),
    ],
)
def test_output_inside_the_source(spark, tmp_path, source, output, export, refused):
    (tmp_path / "link").symlink_to(tmp_path / "logs")
    exports = {"csv": {"path": f"{tmp_path}/{export}"}} if export else {}
    places = {"output": {"path": f"{tmp_path}/{output}"}, "export": exports}
    config = config_of({"path": f"{tmp_path}/{source}"}, **places)
    if refused:
        with pytest.raises(ConfigError, match=f"{refused} .* is inside source.path"):
            check_outside_source(spark, config)
    else:
        check_outside_source(spark, config)


@pytest.mark.parametrize("command", ["check", "run"])
def test_commands_refuse_output_inside_the_source(spark, tmp_path, job_file, capsys, command):
    write(tmp_path / "log.csv", LOG)
    job = job_file({"source": {"path": str(tmp_path), "user": "user", "item": "item"}})
    status, output, errors = invoke(capsys, command, job)
    assert status == 2 and "inside source.path" in " ".join((output + errors).split())
