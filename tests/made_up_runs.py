"""Runs with lists but no training, for tests of what happens to lists afterwards."""

from datetime import date
from pathlib import Path

import pandas as pd

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.publish.exports.destinations import destinations
from recsys_spark.publish.ownership import identify_job
from recsys_spark.publish.retention import tidy
from recsys_spark.publish.status import faults_in_serving
from recsys_spark.publish.switch import make_live, roll_back, withdraw
from recsys_spark.runs import served_tables
from recsys_spark.runs.manifest import ListFacts, ListRules
from recsys_spark.runs.store import RunStore
from recsys_spark.runs.withdrawn import Withdrawn
from tests.helpers import config_of

_CAROUSEL = ListFacts(
    counts={},
    effects={},
    rules=ListRules(),
    exclude_seen=True,
    only_seen=False,
    leave_out=[],
    max_per_category=None,
    tables={},
)
_SIMILAR = {
    "item": ["first", "second"],
    "items": [["second"], ["first"]],
    "scores": [[0.5]] * 2,
    "sources": [["als"]] * 2,
}


def lists(name, users=200, length=3):
    return {f"u{user}": [f"{name}-{user}-{at}" for at in range(length)] for user in range(users)}


class Shop:
    def __init__(self, session, folder):
        self.session, self.store = session, RunStore(session, str(folder))

    def run(self, run_id, lists, carousels=(), similar=False):
        """Each of the carousels has the main lists too."""
        run = self.store.begin(run_id)
        run.manifest.date, run.manifest.job = date(2026, 3, 15), identify_job(self._loaded({}))
        run.manifest.counts = {"items": 2, "lists": len(lists)}
        recommendations = {
            "user": list(lists),
            "items": list(lists.values()),
            "scores": [[0.5] * len(items) for items in lists.values()],
            "sources": [["als"] * len(items) for items in lists.values()],
            "date": run.manifest.date,
            "run_id": run_id,
        }
        tables = {
            "recommendations": recommendations,
            "items": {"index": [0, 1], "id": ["second", "first"]},
            "item_stats": {"index": [0, 1], "ratings": [1, 2], "popularity": [1.0, 2.0]},
        }
        for name in carousels:
            run.manifest.served_lists[name] = _CAROUSEL
            tables[f"lists/{name}"] = recommendations
        if similar:
            run.manifest.config["recommend"] = {"similar_items": 1}
            tables["similar"] = _SIMILAR | {"date": run.manifest.date, "run_id": run_id}
        for name, columns in tables.items():
            Path(run.folder.shown, name).mkdir(parents=True)
            pd.DataFrame(columns).to_parquet(Path(run.folder.shown, name, "part-0.parquet"))
        return run

    def publish(self, run, **export):
        config = self._loaded(export).config
        targets = destinations(self.session, config.export, served_tables.run_tables(run.manifest))
        with self.store.publishing_lock().held() as lock:
            make_live(run, self.store, config, targets, lock)
            tidy(self.store, 2, targets.values())
        return run

    def roll_back(self, **export):
        """The ids of the run that is taken back, and of the one that is live now."""
        with self.store.publishing_lock().held() as lock:
            bad_id, good = roll_back(self.store, self._loaded(export), lock)
        return [bad_id, good.id]

    def withdraw(self, **export):
        """As the command does without ids."""
        with self.store.publishing_lock().held() as lock:
            withdraw(self.store, self._loaded(export), Withdrawn(), lock)

    def faults(self, **export):
        """What `status` finds wrong, by name."""
        found = faults_in_serving(self.store.live(), self.store, self._loaded(export).config.export)
        return {name: fault for name, fault in found.items() if fault}

    def _loaded(self, export):
        source, output = {"path": "unused", "time": "t"}, {"path": self.store.root.shown}
        return LoadedConfig(config_of(source, export=export, output=output), {})
