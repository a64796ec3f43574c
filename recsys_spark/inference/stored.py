"""Loads a stored run's item vectors onto the driver."""

from recsys_spark.engine import arrow
from recsys_spark.inference.solving import ItemSide, require_als
from recsys_spark.runs.store import Run
from recsys_spark.stages import models


def item_side(run: Run) -> ItemSide:
    """Collects every item's vector: 256 MB for a million at rank 64."""
    manifest = run.manifest.model_dump(mode="json")
    require_als(manifest)
    items = arrow.collect(models.load(run).item_embeddings)
    return ItemSide.of(items.sort_by("index")["features"], manifest)
