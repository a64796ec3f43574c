"""The source is read once, and each user's events are kept. The logs are synthetic."""

import numpy as np
import pandas as pd
import pytest

from recsys_spark.config.loading import load_config
from recsys_spark.dataset import grouping
from recsys_spark.engine.base import Budget
from recsys_spark.errors import InputError
from recsys_spark.evaluation.holdout import hold_out
from recsys_spark.progress import Progress
from recsys_spark.runs.store import RunStore
from tests.helpers import read_table


@pytest.fixture
def counted(spark):
    """A job, and the number of rows that have been read from its source."""
    reads = spark.sparkContext.accumulator(0)

    def counting(batches):
        for batch in batches:
            reads.add(len(batch))
            yield batch

    rows = spark.range(1000).selectExpr(
        "concat('u', id % 30) as user",
        "concat('i', id % 7) as item",
        "case id when 0 then 'odd' when 1 then 'buy' else 'view' end as kind",
        "timestamp_seconds(1773532800 + id * 600) as t",
    )
    rows.mapInArrow(counting, rows.schema).createOrReplaceTempView("counted")
    source = {"table": "counted", "user": "user", "item": "item", "time": "t"}
    ratings = {"events": {"column": "kind", "weights": {"view": 1, "buy": 3}}, "transform": "none"}
    return {"source": source, "ratings": ratings}, reads


def test_both_parts_of_a_split_by_time_come_from_one_read(spark, counted, job_file):
    job, reads = counted
    loaded = load_config([job_file(job)], ["recommend.exclude_seen=false", "evaluate.test_days=1"])
    run = RunStore(spark, loaded.config.output.path).begin(None)
    facts = hold_out(run, loaded.config, None, Progress()).facts
    # The last day has the rows from 864 on, and they are all of different pairs.
    assert (reads.value, facts.relevant_pairs, facts.training_ratings) == (1000, 136, 210)


def test_date_counts_rejects_events_and_ratings_all_come_from_one_read(counted, run_job):
    job, reads = counted
    run = run_job(job, stages=["ingest", "encode"])

    assert (reads.value, str(run.manifest.date)) == (1000, "2026-03-21")
    assert read_table(run, "rejected")[["kind", "reason"]].to_numpy().tolist() == [
        ["odd", "unknown event kind"]
    ]
    ids, sums = read_table(run, "event_items").set_index("index")["id"], {}
    for user, items, values, kinds in read_table(run, "events")[
        ["user", "items", "values", "kinds"]
    ].to_numpy():
        values = np.frombuffer(values, "<f8")
        assert list(values) == [(3, 1)[kind] for kind in np.frombuffer(kinds, "<i4")]
        by_item = pd.Series(values).groupby(ids[np.frombuffer(items, "<i4")].to_numpy()).sum()
        sums |= {(user, item): total for item, total in by_item.items()}
    assert sums == read_table(run, "ratings").set_index(["user", "item"])["rating"].to_dict()
    assert sum(sums.values()) == 1001


def test_a_user_with_500_000_events_is_one_row(run_job):
    sql = "select if(id < 500000, 'robot', string(id % 50)) user, id % 1000 item from range(505000)"
    run = run_job({"source": {"sql": sql, "user": "user", "item": "item"}}, stages=["ingest"])
    sizes = read_table(run, "events").set_index("user")["items"].map(len) // 4
    assert (sizes["robot"], set(sizes.drop("robot")), len(sizes)) == (500_000, {100}, 51)


def test_blocks_follow_the_executors_that_dynamic_allocation_may_give():
    def blocks(rows, most_tasks):
        samples = [(b"%05d" % user, rows / 10_000) for user in range(10_000)]
        return 1 + len(grouping._first_users(samples, Budget(2**30, 2**28, 2, most_tasks)))

    assert [blocks(rows, 40) for rows in (10**4, 10**7, 10**8)] == [2, 10, 80]
    assert blocks(10**7, 0) == 6


def test_a_user_whose_events_no_task_could_hold_is_refused():
    samples = [(b"guest", 15_000.0)] * 2000 + [(b"ann", 15_000.0)]
    with pytest.raises(InputError, match=r"about 30,000,000 events.*source\.where"):
        grouping._first_users(samples, Budget(2**30, 2**28, 2))


def test_too_many_item_ids_are_refused(run_job, monkeypatch):
    monkeypatch.setattr(grouping, "_MOST_ITEM_BYTES", 1000)
    source = {"sql": "select 1 user, id item from range(500)", "user": "user", "item": "item"}
    with pytest.raises(InputError, match="distinct item ids take over"):
        run_job({"source": source}, stages=["ingest"])
