"""A stored run's item side, on the driver."""

from recsys_spark import arrow, steps
from recsys_spark.live.solving import ItemSide, require_factors
from recsys_spark.runs.store import Run


def item_side(run: Run) -> ItemSide:
    """Collects every item's vector: 256 MB for a million at rank 64."""
    manifest = run.manifest.model_dump(mode="json")
    require_factors(manifest)
    items = arrow.collect(steps.stored_model(run, run.manifest.model).item_features)
    return ItemSide.of(items.sort_by("index")["features"], manifest)
