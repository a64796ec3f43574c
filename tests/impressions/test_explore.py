"""Exploration in whole runs, on a synthetic log."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import redis

from recsys_spark.reader import recommendations
from tests.helpers import as_on_a_cluster, read_table, write
from tests.two_stage import logs

LOG = logs.with_trends_and_sequences()
STAGES = ["ingest", "encode", "train", "recommend"]
NEW = [f"n{number}" for number in range(20)]


@pytest.fixture
def job(tmp_path):
    """Even users click on the new items of category a, and odd ones on those of b. n0 is best."""
    job = logs.job_of(pd.concat([LOG, LOG[:1].assign(item="n2")]), tmp_path / "log.parquet")
    job["model"]["name"], job["filters"] = "als", {"min_users_per_item": 2}
    users, items = (each.reshape(-1) for each in np.indices((logs.USERS, len(NEW))))
    chances = np.where(users % 2 == items % 2, 0.4, 0.02) * np.where(items == 0, 2, 1)
    clicks = np.random.default_rng(0).binomial(3, chances)
    rows = {"user": [f"u{each}" for each in users], "item": np.array(NEW)[items], "clicks": clicks}
    old = LOG.assign(clicks=0, n=10)
    shown = pd.concat([pd.DataFrame(rows).assign(n=3, time=LOG["time"].max()), old])
    shown.to_parquet(tmp_path / "shown.parquet", coerce_timestamps="ms")
    catalogue = "".join(f"{item},{'ab'[at % 2]}\n" for at, item in enumerate(NEW))
    catalogue += "".join(f"i{item},old\n" for item in range(250))
    job["recommend"]["explore"] = {"share": 0.1}
    return job | {
        "impressions": {"log": {"path": str(tmp_path / "shown.parquet")}, "impressions": "n"},
        "catalogue": {
            "path": write(tmp_path / "items.csv", "item,kind\n" + catalogue),
            "item": "item",
            "categories": "kind",
        },
    }


def entries_of(run):
    table = read_table(run, "recommendations").sort_values("user")
    entries = table.explode(["items", "sources", "propensities"])
    entries = entries.assign(rank=entries.groupby("user").cumcount() + 1)
    return entries[["user", "rank", "items", "sources", "propensities"]].reset_index(drop=True)


@pytest.mark.slow
@pytest.mark.main_job
def test_it_learns_items_and_categories_and_exports_true_propensities(run_job, job, start_redis):
    server = start_redis()
    run = run_job(job | {"export": {"csv": {}, "redis": {"url": server.url}}})
    entries = entries_of(run)
    explored = entries[entries["sources"] == "explore"]
    assert set(explored["rank"]) == {5, 15} and len(explored) == 2 * logs.USERS
    assert run.manifest.counts["entries_from_explore"] == len(explored)
    assert set(entries["propensities"].drop(explored.index)) == {1}

    first = explored[explored["rank"] == 5]
    is_even = first["user"].str[1:].astype(int) % 2 == 0
    assert (first["items"][is_even] == "n0").mean() > 0.8
    assert first["items"][~is_even].isin(NEW[1::2]).mean() > 0.6
    # With true propensities, each user adds 1 on average for an item that all can get.
    assert (1 / first["propensities"][first["items"] == "n0"]).sum() > 0.45 * logs.USERS

    exported = pd.concat(map(pd.read_csv, Path(run.folder.shown).glob("csv/part-*")))
    own = entries[entries["user"] == "u3"]["propensities"].tolist()
    assert exported.query("user == 'u3'")["propensity"].tolist() == pytest.approx(own)
    found = recommendations(redis.Redis.from_url(server.url), "u3")
    assert found["propensities"] == pytest.approx(own)
    assert recommendations(redis.Redis.from_url(server.url), "nobody")["propensities"] == [1] * 20


@pytest.mark.slow
def test_it_is_seeded_and_obeys_every_rule(spark, run_job, job, tmp_path):
    def ids(name, *items):
        return {"path": write(tmp_path / f"{name}.csv", "\n".join(["id", *items])), "column": "id"}

    allowed = [*NEW[:8], *(f"i{item}" for item in range(60))]
    job["filters"]["blocked_items"] = ids("blocked", "n1", "i1")
    job["recommend"] |= {"allow": ids("allow", *allowed), "deny": ids("deny", "n0", "i0")}
    job["recommend"] |= {"explore": {"share": 0.5}, "new_items_share": 0.1, "min_item_ratings": 35}
    job["recommend"]["audience"] = ids("audience", "newcomer")
    job["experiment"] = {"salt": "a", "new": {"model": {"name": "trending"}}}
    entries = entries_of(run_job(job, stages=STAGES, run_id="a"))

    counts = LOG.drop_duplicates(["user", "item"])["item"].value_counts()
    eligible = set(allowed) - {"n0", "n1", "i0", "i1"} - set(counts.index[counts < 35])
    assert set(entries["items"]) == eligible and not entries.duplicated(["user", "items"]).any()
    seen = pd.concat([LOG, LOG[:1].assign(item="n2")]).rename(columns={"item": "items"})
    assert entries.merge(seen).empty and "explore" in set(
        entries.query("user == 'newcomer'")["sources"]
    )

    with as_on_a_cluster(spark):
        assert entries_of(run_job(job, stages=["recommend"], run_id="a")).equals(entries)
    other = entries_of(run_job(job, "recommend.explore.seed=1", stages=["recommend"], run_id="a"))
    assert not other["items"].equals(entries["items"])
