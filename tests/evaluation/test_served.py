"""A run's evaluation measures what the run serves. The log is synthetic."""

from datetime import date
from pathlib import Path

import pytest

from recsys_spark.models.als import trainer
from recsys_spark.runs import models
from tests.helpers import daily_log, write

MODEL = {"rank": 4, "alpha": 2, "regularization": 0.1, "iterations": 2}
STAGES = ["ingest", "encode", "train"]

pytestmark = pytest.mark.slow


def ndcg(run, label):
    return run.manifest.evaluation.models[label].metrics["ndcg@20"].value


def test_a_warm_run_is_measured_warm_and_never_from_a_model_that_saw_the_test(
    run_job, tmp_path, monkeypatch
):
    model = MODEL | {"warm_start": True, "warm_iterations": 1}
    job = {"source": daily_log(tmp_path), "model": model, "evaluate": {"test_days": 3}}
    run_job(job, day=date(2026, 3, 14))
    starts, warm_start = [], models.warm_start

    def recording(data, earlier, label=None):
        place = earlier.folder / f"strategies/{label}" if label else earlier.folder
        found = warm_start(data, earlier, label)
        origins[id(found)] = found, str(place / "model").split("/runs/")[1]
        return found

    def preparing(data, config, space):
        if space.warm_start:
            starts.append(origins[id(space.warm_start)][1])
        return prepare(data, config, space)

    origins, prepare = {}, trainer.prepare
    monkeypatch.setattr(models, "warm_start", recording)
    monkeypatch.setattr(trainer, "prepare", preparing)
    second = run_job(job, "evaluate.every_run=true", day=date(2026, 3, 15), run_id="b")
    third = run_job(job, "evaluate.every_run=true", stages=STAGES, run_id="c")

    for run in (second, third):
        assert run.manifest.evaluation.models["als"].settings["iterations"] == 1
        assert run.manifest.evaluation.served == ["als"]
    # Each run evaluates, and then trains.
    assert [starts[0], *starts[2:]] == [
        "b/evaluation/strategies/stand_in/model",
        "b/evaluation/model",
        "b/model",
    ]
    assert {each.name for each in Path(third.folder.shown, "evaluation").iterdir()} == {
        "model",
        "users",
    }


def test_each_group_is_measured_on_the_lists_that_it_gets(run_job, tmp_path):
    rows = (f"{user},1,{(user + 2) % 4 * 50 + 20}" for user in range(200))  # of another taste
    outside = {"path": write(tmp_path / "theirs.csv", "\n".join(["user,rank,item", *rows]))}
    experiment = {"salt": "s", "old": {"lists": outside}, "new": {"model": {"name": "item_cf"}}}
    job = {"source": daily_log(tmp_path), "model": {"name": "popular"}, "experiment": experiment}

    run = run_job(job, "evaluate.every_run=true", stages=STAGES)

    assert ndcg(run, "old") == 0 and ndcg(run, "new") > 1.5 * ndcg(run, "popular")
    assert run.manifest.evaluation.served == ["old", "new"]
