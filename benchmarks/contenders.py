"""How each contender is run, and its figures put in the same terms."""

import json
import os
import shutil
import sys
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks import tables
from benchmarks.processes import measure
from benchmarks.scoring import Ratings, ndcg_of_run
from recsys_spark.config.loading import load_config
from recsys_spark.engine.spark.session import session_settings

MODEL = {"rank": 64, "iterations": 10, "alpha": 15, "regularization": 1.5}
K = 100

_RUN = sys.executable, "-m", "recsys_spark", "run", "--json"


@dataclass
class Figures:
    seconds: dict[str, float]
    peak_gib: float
    ndcg: float | None
    notes: dict[str, Any] = field(default_factory=dict)


def job_config(table: Path, work: Path) -> Path:
    sections = {
        "source": {"path": str(table / "log"), "user": "user", "item": "item"},
        "ratings": {"weights": {"plays": 1}},
        "model": MODEL,
        "ranker": {"name": "none"},
        "recommend": {"k": K},
        "spark": {"spark.recsys.warmUp": "false"},  # or compiling would hide in a small ingest
        "output": {"path": str(work / "output")},
    }
    work.mkdir(parents=True, exist_ok=True)
    (work / "job.yaml").write_text(json.dumps(sections))
    return work / "job.yaml"


def empty_output(work: Path) -> Path:
    shutil.rmtree(work / "output", ignore_errors=True)
    (work / "output").mkdir(parents=True)
    return work / "output"


def ours(table: Path, work: Path, *overrides: str) -> Figures:
    empty_output(work)
    options = [part for override in overrides for part in ("--set", override)]
    return _run(table, work, job_config(table, work), *options)


def default_job(table: Path, work: Path, nights: int, *overrides: str) -> Figures:
    """The last of so many consecutive nights, with a config that names only the log's columns."""
    log = tables.with_times(table)
    source = {"path": str(log), "user": "user", "item": "item", "time": "time"}
    sections = {"source": source, "ratings": {"weights": {"plays": 1}}}
    file = empty_output(work).with_name("default.yaml")
    file.write_text(json.dumps(sections | {"output": {"path": str(work / "output")}}))
    options = [part for override in overrides for part in ("--set", override)]
    *earlier, last = (tables.last_day(log) - timedelta(back) for back in reversed(range(nights)))
    for day in earlier:
        measure([*_RUN, file, "--date", day, *options])
    return _run(table, work, file, "--date", last, *options)


def _run(table: Path, work: Path, *arguments: object) -> Figures:
    """The real command, from the start of its process to the end."""
    run = measure([*_RUN, *arguments])
    seconds = run.result["seconds"] | {"job": run.seconds}
    # The first iteration also builds blocks and compiles, so it is counted as an average one.
    if ends := [time for time, line in run.log if ", loss " in line and "train:" in line]:
        iterations = len(ends) * float(np.diff(ends).mean())
        seconds |= {"iterations": iterations, "set-up": seconds["train"] - iterations}
    notes = {side: run.result["model"].get(side) for side in ("users", "items")}
    notes["driver_python_gib"] = run.driver_python_gib
    notes["ranker"] = run.result.get("ranker")
    ndcg = ndcg_of_run(work / "output/runs" / run.result["run_id"], table)
    return Figures(seconds, run.peak_gib, ndcg, notes)


def with_carousels(shop: Path) -> list[str]:
    """Overrides for the main list and two more, all under the stores' stock and a category cap."""
    homes = {"path": str(shop / "homes.parquet"), "user": "user", "column": "store"}
    stock = {"path": str(shop / "stock.parquet"), "item": "item", "column": "store"}
    catalogue = {"path": str(shop / "catalogue.parquet"), "item": "item", "categories": "category"}
    settings = {
        "catalogue": catalogue,
        "recommend.availability": {"users": homes, "items": stock},
        "recommend.max_per_category": {"count": 3, "within": 10},
        "lists.again": {"only_seen": True, "k": 20},
        "lists.cheap": {"where": "price < 0.3", "leave_out": "main", "k": 20},
    }
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]


def duckdb(table: Path, work: Path) -> Figures:
    arguments = table / "log", empty_output(work)
    run = measure([sys.executable, "-m", "benchmarks.duckdb_ratings", *arguments])
    return Figures(run.result["seconds"], run.peak_gib, None)


def median_of(rounds: list[Figures]) -> Figures:
    """The median of each figure. The notes gain each round's seconds, for their spread."""
    seconds = {key: [each.seconds[key] for each in rounds] for key in rounds[0].seconds}
    medians = {key: float(np.median(times)) for key, times in seconds.items()}
    peak = float(np.median([each.peak_gib for each in rounds]))
    return Figures(medians, peak, rounds[-1].ndcg, rounds[-1].notes | {"rounds": seconds})


class Peers:
    def __init__(self, table: Path, work: Path) -> None:
        self._table, self._work = table, work
        self._ratings = Ratings(table)
        self._task = MODEL | {"k": K}

    def library(self, name: str) -> Figures:
        output = empty_output(self._work)
        sparse.save_npz(output / "matrix.npz", self._ratings.matrix, compressed=False)
        arguments = name, output / "matrix.npz", output, json.dumps(self._task)
        run = measure([sys.executable, "-m", "benchmarks.libraries", *arguments])
        factors = np.load(output / "factors.npz")
        ndcg = self._ratings.ndcg_of_factors(factors["users"], factors["items"])
        return Figures(run.result["seconds"], run.peak_gib, ndcg)

    def stock(self, blocks: int | None, every_nth_user: int = 1) -> Figures:
        """Without a block count, it gets the one that is fastest over two iterations.

        It makes lists for `every_nth_user`, and their time is scaled up to all users.
        """
        trials = {}
        if blocks is None:
            cores = os.cpu_count() or 1
            trials = self._run_stock({"try_blocks": [cores, 2 * cores, 5 * cores]}).result[
                "seconds"
            ]
            blocks = int(min(trials, key=trials.__getitem__))
        run = self._run_stock({"blocks": blocks, "every_nth_user": every_nth_user})
        users, items = (
            np.stack(
                pd.read_parquet(self._work / "output" / name).set_index("name")["features"][ids]
            )
            for name, ids in (("users", self._ratings.users), ("items", self._ratings.items))
        )
        seconds = run.result["seconds"] | {"job": run.result["finished"] - run.started}
        ndcg = self._ratings.ndcg_of_factors(users, items)
        return Figures(seconds, run.peak_gib, ndcg, {"blocks": blocks, "trials": trials})

    def _run_stock(self, task: dict[str, Any]) -> Any:
        settings = session_settings(
            load_config([job_config(self._table, self._work)]).config.session
        )
        shared = "master", "driver.memory", "driver.host", "driver.bindAddress", "ui.enabled"
        keys = [f"spark.{key}" for key in (*shared, "sql.shuffle.partitions", "log.level")]
        task = self._task | task | {"spark": {key: settings[key] for key in keys}}
        arguments = self._table, empty_output(self._work), json.dumps(task)
        return measure([sys.executable, "-m", "benchmarks.stock_job", *arguments])
