import json
from pathlib import Path

import pandas as pd
import pytest
import yaml

from recsys_spark.config.loading import load_config
from recsys_spark.models.als import trainer
from tests.helpers import config_of, invoke, log_file, synthetic_ratings, trec_metrics, write

SMALL = {"rank": 4, "alpha": 2, "regularization": 0.1, "iterations": 3}


@pytest.fixture
def job(spark, tmp_path):
    return {"source": log_file(tmp_path, synthetic_ratings(150, 60, seed=0)), "model": SMALL}


@pytest.mark.slow
def test_evaluate_compares_models_beside_popularity(job, job_file, tmp_path, capsys):
    models = {"als": {}, "stars": {"name": "item_cf", "feedback": "explicit"}}
    sections = {"evaluate": {"k": [3, 10], "models": models}, "recommend": {"min_item_ratings": 1}}

    status, output, _ = invoke(capsys, "evaluate", job_file(job | sections), "--json")

    result = json.loads(output)
    assert (status, list(result["models"])) == (0, ["als", "stars", "popular"])
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["evaluations"]
    folder = Path(result["folder"])
    wanted = pd.read_parquet(folder / "test").groupby("user")["item"].agg(list).to_dict()
    for label, outcome in result["models"].items():
        lists = pd.read_parquet(folder / "lists" / label).set_index("user")["items"].to_dict()
        for name, values in trec_metrics(lists, wanted, 3).items():
            assert outcome["metrics"][name]["value"] == pytest.approx(values.mean())
        assert ("rmse" in outcome["metrics"]) == (label == "stars")
    als, _, popular = (each["metrics"]["ndcg@10"] for each in result["models"].values())
    assert als["low"] > popular["high"]
    assert f"{als['value']:.4f} ±" in (folder / "report.html").read_text()


@pytest.mark.slow
def test_a_run_can_evaluate_itself_and_says_how_its_lists_changed(job, job_file, run_job, capsys):
    first = run_job(job, "evaluate.every_run=true", "model.name=popular")
    assert first.manifest.evaluation.models["popular"].metrics["ndcg@20"].value > 0
    assert "ndcg@20" in Path(first.folder.shown, "report.html").read_text()
    assert not (first.folder / "evaluation").exists()

    second = run_job(job, "model.name=popular")
    assert (second.manifest.previous_run, second.manifest.lists["change@20"].value) == (first.id, 0)

    _, table, _ = invoke(capsys, "evaluate", job_file(job), "--set", "evaluate.models=popular")
    assert all(name in table for name in ("Split at random", "ndcg@20", "change@10", "train, s"))


@pytest.mark.parametrize(
    "tune",
    [
        {"space": {"rank": [1, 4], "regularization": [0.1, 1000]}},
        {"search": "optuna", "trials": 2, "space": {"alpha": {"low": 1, "high": 9}}},
    ],
    ids=["grid", "optuna"],
)
@pytest.mark.slow
def test_tune_builds_blocks_once_and_writes_the_winner(
    job, job_file, tmp_path, capsys, monkeypatch, tune
):
    builds, build = [], trainer.build_blocks
    monkeypatch.setattr(trainer, "build_blocks", lambda *given: builds.append(1) or build(*given))
    config, overlay = job_file(job | {"tune": tune}), tmp_path / "tuned.yaml"

    status, output, _ = invoke(capsys, "tune", config, "--out", overlay, "--json")

    result = json.loads(output)
    scores = [trial["score"]["value"] for trial in result["trials"]]
    assert (status, len(builds), result["trials"][0]["settings"]) == (0, 1, SMALL)
    assert len(scores) == len(set(scores)) == (3 if "search" in tune else 4)
    assert result["best"]["score"]["value"] == max(scores)
    tuned = load_config([config, overlay]).config.model
    assert tuned.model_dump(include=set(SMALL)) == result["best"]["settings"]
    assert list((tmp_path / "out/evaluations").iterdir()) == []


@pytest.mark.slow
def test_tune_prints_its_trials_of_an_explicit_neighbour_model(job, job_file, tmp_path, capsys):
    sections = {
        "model": {"name": "user_cf", "feedback": "explicit"},
        "ratings": {"column": "rating"},
        "tune": {"space": {"neighbours": [1]}},
    }
    overlay = tmp_path / "tuned.yaml"
    status, table, _ = invoke(capsys, "tune", job_file(job | sections), "--out", overlay)
    assert (status, "rmse" in table, "as configured" in table) == (0, True, True)
    rows = [line.split() for line in table.splitlines() if "cosine" in line]
    assert float(rows[0][3]) < float(rows[1][3])
    assert yaml.safe_load(overlay.read_text())["model"]["neighbours"] == int(rows[0][1])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("evaluate.models=[itemcf]", "Did you mean 'item_cf'"),
        ("evaluate.models.mine.rnak=3", "Did you mean 'rank'"),
        ("evaluate.models={../up: {rank: 3}}", "should match pattern"),
        ("evaluate.models.mine.neighbours=3", "als has no neighbours"),
        ("evaluate.split=time", "needs source.time"),
        ("evaluate.split=file", "needs test"),
        ("tune.space.rank=[0]", "space.rank: should be greater"),
        ("tune.space.alpha={low: 1, high: 9}", "set search: optuna"),
        ("tune.space.shrink=[1]", "does nothing for this als model"),
        ("tune.metric=rmse", "needs model.feedback: explicit"),
        ("model.name=popular", "no settings to tune"),
        ("model.rank=3", "tune didn't write it"),
    ],
)
def test_refusals_come_before_spark(job_file, tmp_path, capsys, override, message):
    config = job_file({"source": {"path": "unused.csv", "user": "user", "item": "item"}})
    mine = write(tmp_path / "mine.yaml", "model: {}")
    status, _, errors = invoke(capsys, "tune", config, "--set", override, "--out", mine)
    assert (status, message in errors, "Starting Spark" in errors) == (2, True, False), errors


def test_compared_models_take_the_configured_model_s_settings_only_if_they_are_that_model():
    config = config_of(model={"rank": 8, "feedback": "explicit"})
    found = config.evaluate.compared_models(config.model)
    assert list(found) == ["als", "mllib_defaults", "item_cf", "user_cf", "popular"]
    assert [model.rank for model in found.values()] == [8, 10, None, None, None]
    other = {"models": {"exact": {"name": "mllib_als", "solver": "cholesky", "biases": False}}}
    assert (
        config_of(evaluate=other).evaluate.compared_models(config.model)["exact"].name
        == "mllib_als"
    )
    assert {model.feedback for model in found.values()} == {"explicit"}
