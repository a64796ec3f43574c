"""Measures how many of the rated items the catalogue describes."""

import logging

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

log = logging.getLogger(__name__)

IN_CATALOGUE, WITH_CATEGORY = "items_in_catalogue", "items_with_category"

_LOW_SHARE = 0.8


def measure(catalogue: DataFrame, rated: DataFrame) -> dict[str, int]:
    """Counts the rated items that are in the catalogue, and that have a category, by `id`."""
    counts = {IN_CATALOGUE: F.count("*")}
    if "categories" in catalogue.columns:
        counts[WITH_CATEGORY] = F.count(F.when(F.size("categories") > 0, 1))
    (row,) = catalogue.join(rated, "id", "left_semi").agg(*counts.values()).collect()
    return dict(zip(counts, row, strict=True))


def warn_if_low(counts: dict[str, int], rated: int) -> None:
    for name, has, advice in (
        (IN_CATALOGUE, "has", "Check that it is complete, and that its ids are the source's."),
        (WITH_CATEGORY, "has a category for", "Rules on categories pass over the others."),
    ):
        if (count := counts.get(name, rated)) < _LOW_SHARE * rated:
            share = f"{count:,} of the {rated:,} rated items ({count / rated:.1%})"
            log.warning("The catalogue %s only %s. %s", has, share, advice)
            return
