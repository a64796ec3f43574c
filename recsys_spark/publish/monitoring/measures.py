"""The figures of a run that monitoring reports, in groups."""

from recsys_spark.runs.manifest import Manifest


def counts(run: Manifest) -> dict[str, int]:
    carousels = {
        f"entries_of_{name}": each.counts["entries"] for name, each in run.carousels.items()
    }
    return {name: count for name, count in (run.counts | carousels).items() if count is not None}


def list_figures(run: Manifest) -> dict[str, float]:
    """Returns what the gate measured, which needs no held-out events."""
    return run.figures | {name: estimate.value for name, estimate in run.lists.items()}


def metrics(run: Manifest) -> dict[tuple[str, str], float]:
    """Returns the results of the run's evaluation, by model and metric."""
    outcomes = run.evaluation.models if run.evaluation else {}
    return {
        (model, name): estimate.value
        for model, outcome in outcomes.items()
        for name, estimate in outcome.metrics.items()
    }


def validation_ndcg(run: Manifest) -> dict[str, float]:
    """Returns the NDCG of each option of the ranker, on held-out users."""
    return run.ranker.ndcg if run.ranker else {}
