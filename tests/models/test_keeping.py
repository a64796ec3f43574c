"""A night keeps the live run's automatic settings. The ratings are synthetic."""

import shutil
from pathlib import Path

import pytest

from recsys_spark.models.als import hyperparameters
from recsys_spark.models.als.spec import Als
from recsys_spark.progress import Progress
from recsys_spark.runs import models
from recsys_spark.runs.store import RunStore
from tests.helpers import log_file, synthetic_ratings

STAGES = ["ingest", "encode", "train"]


def values(summary):
    return summary["rank"], summary["alpha"], summary["regularization"]


@pytest.fixture
def night(spark, run_job, tmp_path):
    """A trained run, which also stands in as the live one."""
    source = log_file(tmp_path, synthetic_ratings(200, 60, seed=0))
    run = run_job({"source": source, "model": {"iterations": 1}}, stages=STAGES)
    return RunStore(spark, str(tmp_path / "out")).open(run.id)


@pytest.mark.slow
def test_automatic_settings_stay_unless_the_data_clearly_say_otherwise(night, monkeypatch):
    first = dict(night.manifest.model)

    def after(**earlier):
        night.manifest.model = first | earlier
        return values(models.train_main(night, Als(iterations=1), Progress(), night))

    near = {"alpha": first["alpha"] * 1.1, "regularization": first["regularization"] * 1.1}
    assert after(**near) == values(first | near)
    assert after(rank=1) == values(first)

    monkeypatch.setattr(
        hyperparameters, "_AUTO_TUNED_RATINGS", (0, 0)
    )  # the data have outgrown probing
    assert after(**near) == values(first | near)
    assert after(**near, feedback="explicit")[0] == 64
    assert after(chosen_for=first["chosen_for"] | {"ratings": 100})[0] == 64


@pytest.mark.slow
def test_a_warm_start_from_a_damaged_model_starts_cold(spark, run_job, tmp_path):
    model = {"rank": 4, "alpha": 2, "regularization": 0.1, "iterations": 2, "warm_iterations": 1}
    job = {"source": log_file(tmp_path, synthetic_ratings(60, 40, seed=0)), "model": model}
    live, run = run_job(job, stages=STAGES), run_job(job, stages=STAGES[:2])
    run = RunStore(spark, str(tmp_path / "out")).open(run.id)
    factors = Path(live.folder.shown, "model/userFactors")

    def iterations():
        warm = Als(**model, warm_start=True)
        return models.train_main(run, warm, Progress(), live)["iterations"]

    assert iterations() == 1
    max(factors.glob("*.parquet"), key=lambda file: file.stat().st_size).write_bytes(b"cut")
    assert iterations() == 2
    shutil.rmtree(factors)
    assert iterations() == 2
