"""Hands earlier nights' main models on from run to run, as further sources of a blend."""

import logging
from datetime import date

from pyspark.sql import DataFrame

from recsys_spark.config.schema import Config
from recsys_spark.errors import Damaged
from recsys_spark.models.base import Summary
from recsys_spark.models.factors import FactorModel
from recsys_spark.runs import integrity
from recsys_spark.runs.store import Run
from recsys_spark.stages import models

log = logging.getLogger(__name__)

_TRAINED_ON = "trained_on"  # a key of such a model's summary


def keep(run: Run, config: Config, live: Run | None) -> dict[str, Summary]:
    """Saves, for each of `ranker.earlier_days`, the live run's oldest model of at most that age."""
    tonight, kept = run.manifest.date, dict[str, Summary]()
    if not (tonight and live and live.manifest.date and live.manifest.date <= tonight):
        return kept
    ages = {
        folder: ((tonight - date.fromisoformat(summary[_TRAINED_ON])).days, summary)
        for folder, summary in _held_by(live).items()
        if (summary["name"], summary["feedback"]) == (config.model.name, "implicit")
    }
    for label, days in config.earlier_models.items():
        if young := [folder for folder, (age, _) in ages.items() if 0 < age <= days]:
            folder = max(young, key=lambda each: ages[each][0])
            try:
                _copy(live, folder, ages[folder][1], run, label)
                kept[label] = ages[folder][1]
            except Damaged as damage:
                log.warning("%s is left out, since in run %s %s.", label, live.id, damage)
    return kept


def _held_by(live: Run) -> dict[str, Summary]:
    """Returns the summaries of its main model and of its earlier ones, by their folders."""
    main = {key: value for key, value in live.manifest.model.items() if key != "losses"}
    others = live.manifest.ranker.models if live.manifest.ranker else {}
    earlier = {f"{models.SOURCES}/{k}": each for k, each in others.items() if _TRAINED_ON in each}
    return {"model": main | {_TRAINED_ON: str(live.manifest.date)}} | earlier


def _copy(live: Run, folder: str, summary: Summary, run: Run, label: str) -> None:
    """Gives the vectors tonight's indices, and drops those of ids that tonight's run lacks."""

    def renumbered(vectors: DataFrame, ids: str) -> DataFrame:
        by_id = vectors.join(live.read(ids), "index", "inner").drop("index")
        return by_id.join(run.read(ids), "id", "inner").select("index", "features")

    with (
        integrity.reading(f"{folder}/"),
        (run.folder / models.SOURCES / label).replacing() as draft,
    ):
        model = FactorModel.load(live.folder / folder, summary)
        users, items = model.user_embeddings, model.item_embeddings
        FactorModel(renumbered(users, "users"), renumbered(items, "items"), summary).save(draft)
