"""Runs with lists but no training, for tests of what happens to lists afterwards."""

from datetime import date
from pathlib import Path

import pandas as pd

from recsys_spark.config.publishing import Export
from recsys_spark.export.destinations import destinations
from recsys_spark.publishing.retention import remove_old
from recsys_spark.publishing.switch import make_live, roll_back
from recsys_spark.runs.store import RunStore


class Shop:
    def __init__(self, spark, folder):
        self.spark, self.store = spark, RunStore(spark, str(folder))

    def run(self, run_id, lists):
        run = self.store.begin(run_id)
        run.manifest.date, run.manifest.counts = date(2026, 3, 15), {"items": 2}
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
        for name, columns in tables.items():
            Path(run.folder.shown, name).mkdir()
            pd.DataFrame(columns).to_parquet(Path(run.folder.shown, name, "part-0.parquet"))
        return run

    def publish(self, run, **export):
        targets = destinations(self.spark, Export.model_validate(export))
        with self.store.publishing_lock().held() as lock:
            make_live(run, self.store, targets, lock)
            run.save_manifest()
            remove_old(self.store, 2)
            for target in targets.values():
                target.prune(self.store)
        return run

    def roll_back(self, **export):
        with self.store.publishing_lock().held() as lock:
            return roll_back(self.store, Export.model_validate(export), lock)
