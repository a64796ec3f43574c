"""Finds a warm start for a run's evaluation that has not seen the test events.

The live model has usually trained on them. So each run keeps the model that it evaluated, and the
next evaluation starts from that, just as the next run starts from the served model.
"""

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.evaluation.holdout import Holdout
from recsys_spark.models.base import Summary, WarmStart
from recsys_spark.models.spec import ModelSpec
from recsys_spark.progress import Progress
from recsys_spark.runs import models
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.results import SplitFacts
from recsys_spark.runs.store import Run

FOLDER = "evaluation"
KEPT = ("model", "users")  # the tables in that folder that the next run needs


def start_for(
    scratch: Run, holdout: Holdout, model: ModelSpec, run: Run, live: Run, progress: Progress
) -> WarmStart | None:
    """Returns the warm start for the evaluated model, or None if `run` itself starts cold.

    `scratch` holds the training part, and `model` has all its automatic settings filled in.
    """
    if model.obstacle_to_warm_start(live.manifest.model):
        return None
    data, split = holdout.data, holdout.facts
    served = models.warm_start(data, live)
    if not served or _predates_the_test(live.manifest, split):
        return served
    if summary := _evaluated_model(live.manifest, run.manifest, split, model):
        evaluated = Run(live.folder / FOLDER, Manifest(run_id=live.id, model=summary))
        if evaluated.has("model") and (start := models.warm_start(data, evaluated)):
            return start
    return _stand_in(scratch, data, model, live, progress)


def _predates_the_test(live: Manifest, split: SplitFacts) -> bool:
    if split.first_test_day and live.date:
        return live.date < split.first_test_day
    return split.kind == "file"


def _evaluated_model(
    live: Manifest, run: Manifest, split: SplitFacts, model: ModelSpec
) -> Summary | None:
    """Returns the summary of the live run's evaluated model, unless it saw this test's events."""
    if not live.evaluation or live.evaluation.split.kind != split.kind:
        return None
    then, now = live.evaluation.split.first_test_day, split.first_test_day
    if then and now:
        kept_from_it = then <= now
    else:  # a random split depends only on the seed and the share
        drawn = [each.config.get("evaluate", {}) for each in (live, run)]
        kept_from_it = all(drawn[0].get(key) == drawn[1].get(key) for key in ("seed", "test_share"))
    outcome = live.evaluation.models.get(live.model["name"])
    if not (kept_from_it and outcome) or model.obstacle_to_warm_start(outcome.settings):
        return None
    return outcome.settings


def _stand_in(
    scratch: Run, data: Dataset, model: ModelSpec, live: Run, progress: Progress
) -> WarmStart | None:
    """Trains a substitute for the live model: its settings, from cold, on the training part."""
    summary = live.manifest.model
    keys = "alpha", "regularization", *["iterations"] * ("warm_start" not in summary)
    cold = model.model_copy(update={key: summary[key] for key in keys})
    models.train(scratch, data, "stand_in", cold, progress)
    stand_in = Run(scratch.folder, Manifest(run_id=live.id, strategies=scratch.manifest.strategies))
    return models.warm_start(data, stand_in, "stand_in")
