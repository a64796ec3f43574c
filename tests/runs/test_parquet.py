from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chispa import assert_df_equality

from recsys_spark.engine.spark.engine import SparkEngine
from recsys_spark.engine.storage import parquet
from recsys_spark.engine.storage.location import Location
from tests.helpers import TOY, as_on_a_cluster, read_table, setting


def damage(folder):
    """Changes a byte in the data of each file, and leaves its footer whole."""
    for file in folder.glob("*.parquet"):
        if (metadata := pq.read_metadata(file)).num_rows:
            column, content = metadata.row_group(0).column(0), bytearray(file.read_bytes())
            start = column.dictionary_page_offset or column.data_page_offset
            content[start + column.total_compressed_size - 1] ^= 1
            file.write_bytes(content)


@pytest.mark.slow
def test_tasks_and_spark_read_and_write_the_same_tables(spark, run_job):
    job = TOY | {"model": {"rank": 2, "iterations": 1}, "filters": {"min_items_per_user": 4}}
    direct = run_job(job, run_id="direct")
    with as_on_a_cluster(spark):
        by_spark = run_job(job, run_id="by-spark")
        assert direct.damage() is None and direct.rows_with("histories", "user", ["3"])
        damage(Path(direct.folder.shown, "item_stats"))
        assert direct.damage() == "item_stats/ cannot be read"
    assert by_spark.damage() is None
    damage(Path(by_spark.folder.shown, "item_stats"))
    assert by_spark.damage() == "item_stats/ cannot be read"

    tables = (run.read("recommendations").drop("run_id") for run in (direct, by_spark))
    assert_df_equality(*tables, ignore_row_order=True)
    assert direct.manifest.counts == by_spark.manifest.counts
    assert direct.manifest.counts["lists"] == len(read_table(direct, "recommendations"))


@pytest.mark.parametrize("by_spark", [False, True])
@pytest.mark.parametrize("rows", [0, 5])
def test_batches_become_parquet_files_and_nothing_else(
    spark, tmp_path, monkeypatch, by_spark, rows
):
    monkeypatch.setattr(parquet, "FILE_BYTES", 1)
    cells = [bytes([255, 0, 10, row]) + b"PAR1" for row in range(rows)]
    batches = [pa.record_batch({"cell": [cell]}) for cell in cells]
    with as_on_a_cluster(spark) if by_spark else nullcontext():
        engine = SparkEngine(spark)
        table = engine.from_batches(engine.partitions([[], batches]).flat_map(list), "cell binary")
        table.save(Location(spark, str(tmp_path / "table")))

    files = list((tmp_path / "table").glob("[!._]*"))
    assert [file.suffix for file in files] == [".parquet"] * max(1, rows)
    assert not rows or "arrow" in pq.read_metadata(files[0]).created_by
    assert pd.read_parquet(tmp_path / "table")["cell"].tolist() == cells
    assert spark.read.parquet(str(tmp_path / "table")).count() == rows


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (
            "spark.sql.sources.commitProtocolClass",
            "org.apache.spark.internal.io.HadoopMapReduceCommitProtocol",
        ),
        (
            "mapreduce.outputcommitter.factory.scheme.file",
            "org.apache.hadoop.mapreduce.lib.output.committer.manifest.ManifestCommitterFactory",
        ),
    ],
)
def test_no_file_is_renamed_behind_an_untested_committer(spark, tmp_path, monkeypatch, key, value):
    monkeypatch.setattr(Location, "is_on_object_store", "Protocol" in value)
    engine = SparkEngine(spark)
    batches = engine.partitions([pa.record_batch({"id": ["a", "b"]})])
    with as_on_a_cluster(spark), setting(spark, key, value):
        engine.from_batches(batches, "id string").save(Location(spark, str(tmp_path / "table")))

    (file,) = (tmp_path / "table").glob("[!._]*")
    assert pq.read_metadata(file).created_by.startswith("parquet-mr")
    assert pd.read_parquet(file)["id"].tolist() == ["a", "b"]
