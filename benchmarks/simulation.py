"""Runs the job for 30 nights against the synthetic audience of `world`, for each seed.

    python -m benchmarks.simulation exploration out/simulation 0 1 2 3 4 5 6 7 8 9
    python -m benchmarks.simulation coverage out/simulation 0 1 2 3 4 5 6 7 8 9
    python -m benchmarks.simulation exploration_on_spark out/simulation 0
    python -m benchmarks.simulation blend out/simulation 0

The first two take their nights from `night_in_memory`, and the others from whole runs. A finished
job is not run again, so seeds can be spread over several processes.
"""

import logging
import shutil
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import yaml
from scipy import stats

from benchmarks.night_in_memory import lists_of
from benchmarks.world import EXAMINATION, NIGHTS, SHIFT, World
from recsys_spark.config.loading import load_config
from recsys_spark.engine.spark.local_machine import BRIEF_JOB, JVM_OPTIONS
from recsys_spark.engine.spark.session import spark_session
from recsys_spark.engine.spark.spec import SessionSpec
from recsys_spark.evaluation import estimators
from recsys_spark.pipeline import runner
from recsys_spark.progress import QuietProgress
from recsys_spark.runs.stages import STAGES
from recsys_spark.two_stage.features import source_label

ALS = {"name": "als", "rank": 8, "alpha": 5, "regularization": 1, "iterations": 5}
BLEND = {
    "ranker": {"name": "blend", "earlier_days": [7]},
    "candidates": {"short": {"name": "item_cf", "half_life_days": 2}, "hot": {"name": "trending"}},
}
JOBS = {
    "plain": {},
    "exploring": {"recommend": {"k": 10, "explore": {}}},
    "blend": BLEND,
}
LARGE_AUDIENCE, NIGHTS_IN_A_LOG = 8000, 3  # a smaller log would support no estimate
SPARK = {
    "spark.master": "local[1]",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.files.minPartitionNum": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.driver.memory": "3g",
    "spark.buffer.pageSize": "2m",  # each small join would take a page of 64 MB
    "spark.sql.ui.retainedExecutions": "10",
    "spark.driver.extraJavaOptions": " ".join([*JVM_OPTIONS, *BRIEF_JOB]),
}


def nights_of(
    spark, folder: Path, job: str, seed: int, on_spark: bool = True, users: int = 1000
) -> pd.DataFrame:
    """Returns a row for each day, with its clicks and any weights of the blend that was served."""
    folder = folder / f"{job}-{seed}"
    if not (folder / "nights.csv").exists():
        shutil.rmtree(folder, ignore_errors=True)
        world = World(folder, seed, users)
        world.begin()
        settings = world.config() | {"model": ALS, "gate": {"enabled": False}} | JOBS[job]
        (folder / "job.yaml").write_text(yaml.safe_dump(settings))
        loaded, rows, explored = load_config([folder / "job.yaml"]), [], []
        for day in range(1, NIGHTS + 1):
            eve = world.date_of(day - 1)
            lists, weights = (
                whole_run(spark, loaded, eve) if on_spark else (lists_of(loaded.config, eve), {})
            )
            shown = world.serve(day, lists)
            explored.append(shown[shown["propensity"] < 1])
            rows.append({"day": day, "clicks": int(shown["clicks"].sum()), **weights})
            print(job, seed, rows[-1], file=sys.stderr, flush=True)
        shutil.rmtree(folder / "out", ignore_errors=True)
        pd.concat(explored).to_parquet(folder / "explored.parquet", coerce_timestamps="ms")
        pd.DataFrame(rows).fillna(0).to_csv(folder / "nights.csv", index=False)
    return pd.read_csv(folder / "nights.csv", index_col="day")


def whole_run(spark, loaded, day) -> tuple[pd.DataFrame, dict[str, float]]:
    """Returns the lists, and the weight of each source. Only a blend needs a live run."""
    stages = STAGES if loaded.config.ranker_learns_nightly else STAGES[:-1]
    run = runner.run_stages(spark, loaded, stages, day=day, progress=QuietProgress())
    weights = run.manifest.ranker.importances if run.manifest.ranker else {}
    by_source = {source_label(name): round(weight, 3) for name, weight in weights.items()}
    return pd.read_parquet(run.folder.local_path / "recommendations"), by_source


def exploration(spark, folder: Path, seeds: list[int], on_spark: bool = False) -> None:
    folder = folder if on_spark else folder / "in_memory"
    totals = pd.DataFrame(
        {
            job: [nights_of(spark, folder, job, seed, on_spark)["clicks"].sum() for seed in seeds]
            for job in ("plain", "exploring")
        },
        index=seeds,
    )
    gains = totals["exploring"] / totals["plain"] - 1
    margin = stats.t.ppf(0.975, len(seeds) - 1) * gains.sem()
    print(totals.assign(gain=gains), f"\nGain: {gains.mean():.1%} ±{margin:.1%}")


def coverage(spark, folder: Path, seeds: list[int]) -> None:
    """Prints how often each estimator's interval holds the truth, in logs of a few nights."""
    logs, policies, truths = [], [], []
    for seed in seeds:
        nights_of(spark, folder / "large", "exploring", seed, False, LARGE_AUDIENCE)
        world = World(folder / f"large/exploring-{seed}", seed, LARGE_AUDIENCE)
        log = pd.read_parquet(world.folder / "explored.parquet")
        policy = suited_new_items(world)
        (position,) = log["position"].unique()
        chances = EXAMINATION[position - 1] * policy.pop("chance")
        policy["policy"] = f"{seed} " + ((policy["day"] - 1) // NIGHTS_IN_A_LOG).astype(str)
        sums = policy.assign(clicks=chances * policy["probability"]).groupby("policy")
        truths.append(sums["clicks"].sum() / sums["probability"].sum())
        log["day"] = (log.pop("time") - pd.Timestamp(world.date_of(0))).dt.days
        # Each seed gets days of its own, so that one job can estimate them all.
        logs.append(
            log.assign(day=log["day"] + 100 * seed, impressions=1.0, clicks=1.0 * log["clicks"])
        )
        policies.append(policy.assign(day=policy["day"] + 100 * seed))
    for name, parts in {"logs": logs, "policies": policies}.items():
        pd.concat(parts).to_parquet(folder / f"{name}.parquet", index=False)
    tables = (spark.read.parquet(str(folder / f"{name}.parquet")) for name in ("logs", "policies"))
    truth, found = pd.concat(truths), []
    for label, value in estimators.estimate_policies(*tables).items():
        for name in estimators.ESTIMATORS:
            given, each = getattr(estimators.supported(value), name), getattr(value, name)
            found.append((bool(given), name, each.low <= truth[label] <= each.high))
    table = pd.DataFrame(found, columns=["given", "estimator", "covers"])
    print(table.groupby(["given", "estimator"])["covers"].agg(["size", "mean"]))


def suited_new_items(world: World) -> pd.DataFrame:
    """The policy that picks one of today's new items in the user's favourite category, if any."""
    days = []
    for day in range(1, NIGHTS + 1):
        (new,), favourites = np.nonzero(world.born == day), world.favourites(day)
        users, picks = np.nonzero(favourites[:, None] == world.category[new])
        rows = {"day": day, "user": users, "item": new[picks]}
        rows |= {"probability": 1 / np.bincount(users)[users]}
        days.append(pd.DataFrame(rows).assign(chance=world.chances(day, users, new[picks])))
    return pd.concat(days, ignore_index=True)


def blend(spark, folder: Path, seeds: list[int]) -> None:
    for seed in seeds:
        nights = nights_of(spark, folder, "blend", seed)
        print(f"Seed {seed}. Tastes shift on day {SHIFT}.\n{nights.round(2).to_string()}")


def main(what: str, folder: str, *seeds: str) -> None:
    logging.getLogger("recsys_spark").setLevel(logging.ERROR)
    # Nobody reads these runs' reports.
    with spark_session(SessionSpec(SPARK)) as spark, patch.object(runner, "write_report"):
        on_spark = partial(exploration, on_spark=True)
        studies = {"exploration": exploration, "exploration_on_spark": on_spark}
        studies |= {"coverage": coverage, "blend": blend}
        studies[what](spark, Path(folder), list(map(int, seeds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
