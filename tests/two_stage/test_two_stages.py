"""Whole runs with a ranker, on synthetic logs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from recsys_spark.config.loading import load_config
from recsys_spark.engine.base import Budget
from recsys_spark.engine.spark.engine import SparkEngine
from recsys_spark.ingest import cut_offs
from recsys_spark.pipeline.runner import run_stages
from recsys_spark.recommend.sharding import ID_BYTES
from recsys_spark.two_stage.labelling import RankedList
from tests.helpers import TOY, as_on_a_cluster, config_of, invoke, lists_of, read_table, write
from tests.two_stage import logs

LOG = logs.with_trends_and_sequences()
DENIED = [f"i{item}" for item in range(280, 290)]


@pytest.fixture(scope="module")
def one_cut_off():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cut_offs, "_MOST_CUT_OFFS", 1)
        yield


@pytest.fixture(scope="module")
def ranked(spark, tmp_path_factory, one_cut_off):
    """A published run with trees, and its config file."""
    folder = tmp_path_factory.mktemp("ranked")
    job = logs.job_of(LOG, folder / "log.parquet")
    genres = "".join(f"i{item},g{item % 3}|h{item % 2}\n" for item in range(250))
    catalogue = write(folder / "items.csv", "id,genres\n" + genres)
    job["recommend"] |= {
        "k": 280,
        "deny": {"path": write(folder / "deny.csv", "\n".join(["id", *DENIED])), "column": "id"},
        "audience": {"path": write(folder / "new.csv", "id\nnewcomer"), "column": "id"},
    }
    job |= {
        "ranker": {"name": "gbdt"},
        "catalogue": {"path": catalogue, "item": "id", "categories": "genres"},
        "output": {"path": str(folder / "out")},
        "export": {"csv": {}},
    }
    file = write(folder / "job.yaml", yaml.safe_dump(job))
    return run_stages(spark, load_config([file]), run_id="first"), file


@pytest.mark.slow
@pytest.mark.main_job
def test_ranked_lists_are_full_eligible_named_reported_and_explained(ranked, capsys):
    run, file = ranked
    summary, seen = run.manifest.ranker, LOG.groupby("user")["item"].agg(set)
    table = read_table(run, "recommendations").set_index("user")
    assert summary.gain.low > 0 and "covisitation" in summary.used
    assert set(table["sources"]["newcomer"]) == {"popular"}
    for user, items in table["items"].drop("newcomer").items():
        possible = set(LOG["item"]) - seen[user] - set(DENIED)
        assert set(items) <= possible and len(items) == len(set(items)) == min(280, len(possible))
    exported = pd.concat(map(pd.read_csv, Path(run.folder.shown).glob("csv/part-*")))
    assert set(exported["source"]) == {*summary.used, "als", "popular"}
    entries = run.manifest.counts["entries_from_covisitation"]
    assert entries == (exported["source"] == "covisitation").sum()
    page = Path(run.folder.shown, "report.html").read_text()
    assert "Features that matter" in page and f"{summary.recalls['trending']:.1%}" in page

    item, score, source = (table[name]["u7"][0] for name in ("items", "scores", "sources"))
    found = json.loads(invoke(capsys, "explain", file, "u7", item, "--json")[1])["ranker"]
    assert sum(row["contribution"] for row in found["reasons"]) == pytest.approx(score, abs=1e-4)
    assert min(found["ranks"], key=found["ranks"].get) == source
    assert "Found by" in invoke(capsys, "explain", file, "u7", item)[1]
    assert "no source offered" in invoke(capsys, "explain", file, "u7", DENIED[0])[1]


@pytest.mark.slow
def test_equal_settings_give_equal_lists_stage_by_stage_as_on_a_cluster(spark, ranked, tmp_path):
    first, file = ranked
    LOG.sample(frac=1, random_state=0).to_parquet(tmp_path / "log.parquet", coerce_timestamps="ms")
    paths = f"source.path={tmp_path / 'log.parquet'}", f"output.path={tmp_path / 'out'}"
    with as_on_a_cluster(spark):
        for stage in ("ingest", "encode", "train", "recommend"):
            again = run_stages(spark, load_config([file], paths), [stage], "again")
    assert lists_of(again) == lists_of(first)


@pytest.mark.slow
def test_a_copy_without_a_user_and_an_experiment_keep_the_ranker(spark, ranked, capsys):
    first, file = ranked
    overrides = "experiment={salt: a, old: {model: {name: trending}}}", "ranker.name=blend"
    overrides += ("candidates={next: {name: covisitation}}", "model.warm_start=true")
    run = run_stages(
        spark, load_config([file], overrides), ["ingest", "encode", "train", "recommend"]
    )
    firsts = (
        read_table(run, "recommendations").query("user != 'newcomer'").groupby("group")["sources"]
    )
    control, treatment = ({row[0] for row in rows} for _, rows in firsts)
    assert control == {"trending"} and "next" in treatment and "warm_start" in run.manifest.model

    assert invoke(capsys, "withdraw", file, "--user", "u1")[0] == 0
    found = json.loads(invoke(capsys, "explain", file, "u7", lists_of(first)["u7"][0], "--json")[1])
    assert found["run_id"] != first.id and found["ranker"]["ranks"]


@pytest.mark.slow
def test_events_after_a_cut_off_change_none_of_its_features(run_job, tmp_path, one_cut_off):
    def examples_of(log, name):
        job = logs.job_of(log, tmp_path / f"{name}.parquet") | {"ranker": {"horizon_days": 4}}
        job["filters"] = {"min_users_per_item": 20}
        (found,) = logs.examples_of(run_job(job, stages=["ingest", "encode", "train"])).values()
        return found

    later = logs.without_signal().query("time >= '2026-03-25'")
    later = pd.concat([later, later.assign(user="a" + later["user"], item="a" + later["item"])])
    both = (
        examples_of(LOG, "a"),
        examples_of(pd.concat([LOG.query("time < '2026-03-25'"), later]), "b"),
    )

    shared = np.intersect1d(*(each.users[np.diff(each.indptr) > 0] for each in both))
    first, second = (each.select_cases(np.isin(each.users, shared)) for each in both)
    assert len(shared) > 200 and (first.labels != second.labels).any()
    for name, values in first.features.items():
        assert np.array_equal(values, second.features[name]), name


@pytest.mark.slow
@pytest.mark.parametrize("columns", [["user", "item", "time"], ["user", "item"]])
def test_on_a_log_without_signal_auto_claims_no_gain(run_job, tmp_path, one_cut_off, columns):
    run = run_job(logs.job_of(logs.without_signal()[columns], tmp_path / "log.parquet"))
    summary = run.manifest.ranker
    assert (summary.chosen, summary.gain, "gbdt" in summary.ndcg) == ("als", None, True)
    assert set(np.concatenate(read_table(run, "recommendations")["sources"])) == {"als"}
    assert run.has("examples/main") == ("time" in columns) and not run.has("cut_off")


def test_with_too_little_data_auto_serves_als_and_says_why(run_job):
    stages = ["ingest", "encode", "train"]
    few = run_job(TOY | {"model": {"rank": 2, "iterations": 1}}, stages=stages).manifest.ranker
    assert (few.chosen, few.reason) == ("als", "there are only 5 users, and it takes 300")


@pytest.mark.slow
def test_a_catalogue_beyond_one_broadcast_is_ranked_among_its_most_active_items(
    spark, run_job, tmp_path, monkeypatch, one_cut_off
):
    monkeypatch.setattr(SparkEngine, "budget", Budget(2**30, 200 * (4 * 8 + ID_BYTES), 2))
    monkeypatch.setattr(RankedList, "most_rows", lambda *_: 10**6)
    job = logs.job_of(LOG, tmp_path / "log.parquet") | {"ranker": {"horizon_days": 4}}
    with as_on_a_cluster(spark):
        run = run_job(job)
    items = read_table(run, "items").merge(read_table(run, "item_stats"))
    listed = set(np.concatenate(list(lists_of(run).values())))
    assert run.manifest.ranker.gain.low > 0 and len(listed) > 100
    assert listed <= set(items.nlargest(200, "recent")["id"])


@pytest.mark.parametrize(
    ("sections", "name"),
    [
        ({}, "auto"),
        ({"model": {"rank": 8}}, "auto"),
        ({"model": {"name": "als"}}, "none"),
        ({"model": {"feedback": "explicit"}}, "none"),
        ({"model": {"name": "item_cf"}, "ranker": {"name": "blend"}}, "blend"),
    ],
)
def test_auto_is_the_default_unless_the_config_names_a_model(sections, name):
    assert config_of(**sections).ranker.name == name


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"model": {"name": "trending"}}, "trending needs source.time"),
        ({"candidates": {"near": {"name": "item_cf", "half_life_days": 3}}}, "needs source.time"),
        ({"candidates": {"als": {"name": "item_cf"}}}, "label is taken"),
        ({"model": {"feedback": "explicit"}, "ranker": {"name": "gbdt"}}, "feedback: implicit"),
        ({"candidates": {"trending": {}}}, "trending needs a name"),
        ({"model": {"name": "als"}, "candidates": {"a": {"name": "item_cf"}}}, "would be ignored"),
        ({"evaluate": {"nights": 3}}, "evaluate.nights needs source.time"),
        (
            {"source": {"path": "a", "time": "t"}, "model": {"name": "repeat"}},
            "exclude_seen: false, or a list",
        ),
    ],
)
def test_refusals(sections, message):
    with pytest.raises(ValueError, match=message):
        config_of(**sections)
