"""Loads a stored run's item vectors onto the driver."""

from recsys_spark.inference.solving import ItemSide, require_factors
from recsys_spark.runs.store import Run
from recsys_spark.spark import arrow
from recsys_spark.stages import steps


def item_side(run: Run) -> ItemSide:
    """Collects every item's vector: 256 MB for a million at rank 64."""
    manifest = run.manifest.model_dump(mode="json")
    require_factors(manifest)
    items = arrow.collect(steps.stored_model(run, run.manifest.model).item_embeddings)
    return ItemSide.of(items.sort_by("index")["features"], manifest)
