"""The rankers that learn from night to night, on synthetic logs."""

import json
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from recsys_spark.dataset.events import Events
from recsys_spark.two_stage import fitting, online
from recsys_spark.two_stage.examples import Examples
from recsys_spark.two_stage.features import rank_feature
from recsys_spark.two_stage.fitting import fit_blend, fit_trees
from tests.helpers import config_of, invoke, lists_of, read_table
from tests.two_stage import logs

LOG = logs.with_trends_and_sequences()


def night_of(good, seed, users=300, items=40):
    """Examples in which only the source `good` predicts the labels."""
    random = np.random.default_rng(seed)
    ranks = {label: 10 / (random.random(users * items) * items + 10) for label in ("long", "short")}
    labels = random.random(users * items) < 0.4 * ranks[good] ** 3
    features = {rank_feature(label): each.astype(np.float32) for label, each in ranks.items()}
    cases = random.random(users), np.full(users, 3), np.arange(users + 1) * items
    ids = pa.array(map(str, range(users)))
    return Examples(ids, *cases, labels, np.ones(len(labels), np.float32), features)


@pytest.mark.parametrize("fit", [fit_blend, fit_trees])
def test_a_ranker_follows_a_shift_and_its_stored_state_loses_nothing(fit, monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_NEGATIVES", 8000)
    first, later = night_of("long", 0), night_of("short", 99)
    learner = online.started(fit(first, np.ones_like(first.labels), 0).ranker, first, 0)

    def ndcg(learner):
        ranker = learner.ranker(later.sources)
        return later.ndcg(ranker.scores(later.features.get, len(later.labels))).mean()

    before, best = ndcg(learner), later.ndcg(later.features[rank_feature("short")]).mean()
    for night in range(1, 15):
        stored = online.parse(online.as_text(learner))
        learner = learner.updated(night_of("short", night), 0.8, 0)
        assert ndcg(stored.updated(night_of("short", night), 0.8, 0)) == ndcg(learner)
    assert ndcg(learner) - before > 0.7 * (best - before) > 0.1


@pytest.fixture
def job(tmp_path):
    job = logs.job_of(LOG, tmp_path / "log.parquet") | {"gate": {"enabled": False}}
    job["candidates"] = {"next": {"name": "covisitation"}}
    return job


def state_of(run):
    return Path(run.folder.shown, "ranker/state.json").read_text()


@pytest.mark.slow
def test_ftrl_applies_each_day_once_through_retries_rollbacks_and_withdrawals(
    run_job, job_file, job, capsys, monkeypatch
):
    job["ranker"] = {"name": "gbdt_ftrl", "refit_nights": 2, "horizon_days": 10}

    def night(day, **how):
        return run_job(job, day=date(2026, 3, day), **how)

    first = night(22)
    with monkeypatch.context() as patch:
        patch.setattr(Events, "dataset_before", lambda *_: pytest.fail("a cut-off was trained"))
        attempt = night(23, stages=["ingest", "encode", "train"])
        second = night(23)
        assert state_of(second) == state_of(attempt) != state_of(first)
        assert json.loads(state_of(second))["trees"] == json.loads(state_of(first))["trees"]
        assert invoke(capsys, "rollback", job_file(job))[0] == 0
        again, same_day = night(23), night(23)
        assert state_of(again) == state_of(same_day) == state_of(second)
        assert lists_of(again) == lists_of(second)
        assert invoke(capsys, "withdraw", job_file(job), "--user", "u1")[0] == 0
        after_a_pause = night(26).manifest.ranker
    assert (after_a_pause.learning.updates, after_a_pause.cut_offs) == (2, [date(2026, 3, 23)])
    assert "3 day(s)" in after_a_pause.reason and after_a_pause.users > 300
    assert night(27).manifest.ranker.learning.updates == 0


@pytest.mark.slow
def test_a_blend_keeps_earlier_models_by_id_and_survives_a_damaged_run(run_job, job):
    job |= {"ranker": {"name": "blend", "earlier_days": [2], "horizon_days": 10}}
    job["source"]["window_days"] = 12  # so that the users' and items' indices change
    runs = [run_job(job, day=date(2026, 3, day)) for day in (23, 24, 25)]

    def vectors(run, folder, side):
        ids = read_table(run, f"{side}s").set_index("index")["id"]
        table = read_table(run, f"{folder}/{side}Factors")
        return {ids[index]: list(features) for index, features in table.to_numpy()}

    label, last = "als_within_2_days", runs[-1].manifest.ranker
    assert last.models[label]["trained_on"] == "2026-03-23" and last.recalls[label] > 0
    assert last.used == ["als", "next", label] and last.learning.updates == 2
    for side in ("user", "item"):
        kept, original = (
            vectors(runs[-1], f"candidates/{label}", side),
            vectors(runs[0], "model", side),
        )
        assert len(kept) > 200 and kept.items() <= original.items()

    shutil.rmtree(Path(runs[-1].folder.shown, "model"))
    repaired = run_job(job, day=date(2026, 3, 26)).manifest
    assert (repaired.status, repaired.ranker.last_night) == ("published", None)
    assert repaired.ranker.used == ["als", "next"]


@pytest.mark.slow
def test_a_replay_goes_on_from_night_to_night(job_file, job, capsys):
    job["ranker"] = {"horizon_days": 10}
    job["evaluate"] = {"nights": 2, "test_days": 2, "models": ["gbdt_ftrl", "blend"]}
    found = json.loads(invoke(capsys, "evaluate", job_file(job), "--json")[1])
    for label in ("gbdt_ftrl", "blend"):
        assert found["models"][label]["ranker"]["learning"]["updates"] == 1
        assert found["gains"][label]["low"] > 0
    assert not Path(found["folder"], "earlier").exists()


@pytest.mark.parametrize(
    ("ranker", "message"),
    [({"name": "gbdt_ftrl"}, "needs source.time"), ({"earlier_days": 7}, "ranker.name: blend")],
)
def test_refusals(ranker, message):
    with pytest.raises(ValueError, match=message):
        config_of(ranker=ranker)
