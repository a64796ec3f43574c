"""Keeps the live run's ranker on a night that has too few labels to fit a new one."""

import logging
from collections.abc import Collection

from recsys_spark.errors import InputError
from recsys_spark.runs import integrity
from recsys_spark.runs.results import RankerSummary
from recsys_spark.runs.store import Run
from recsys_spark.stages import stored_ranker
from recsys_spark.stages.ranker_updates import MOST_DAYS
from recsys_spark.two_stage.rankers import Ranker

log = logging.getLogger(__name__)


def kept(
    run: Run, live: Run | None, settings: str, sources: Collection[str], why: str
) -> tuple[Ranker, RankerSummary] | None:
    """Returns None unless it is recent, and was fitted to the features that tonight's run has.

    `settings` is the hash of those that decide the features, and `sources` has tonight's labels.
    """
    before = live.manifest.ranker if live else None
    if not (live and before and before.fitted_on and run.manifest.date):
        return None
    is_recent = 0 <= (run.manifest.date - before.fitted_on).days <= MOST_DAYS
    if not (is_recent and before.settings == settings and set(before.used) <= set(sources)):
        return None
    try:
        with integrity.reading("its ranker"):
            ranker = stored_ranker.load_ranker(live)
    except InputError as damage:
        log.warning("The ranker of run %s cannot be kept: %s", live.id, damage)
        return None
    reason = f"{why}, so the ranker of {before.fitted_on} is kept"
    return ranker, before.model_copy(update={"reason": reason, "learning": None}, deep=True)
