import pytest
from chispa import assert_df_equality

from recsys_spark.io.storage import Location
from tests.helpers import TOY, read_table


@pytest.mark.slow
def test_tasks_and_spark_read_and_write_the_same_tables(spark, run_job, monkeypatch):
    job = TOY | {"model": {"rank": 2, "iterations": 1}, "filters": {"min_items_per_user": 4}}
    direct = run_job(job, run_id="direct")
    monkeypatch.setattr(Location, "seen_by_tasks", lambda _: None)
    by_spark = run_job(job, run_id="by-spark")

    tables = (run.read("recommendations").drop("run_id") for run in (direct, by_spark))
    assert_df_equality(*tables, ignore_row_order=True)
    assert direct.manifest.counts == by_spark.manifest.counts
    assert direct.manifest.counts["lists"] == len(read_table(direct, "recommendations"))
