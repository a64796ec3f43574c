"""Whether a run's stored tables are still what it wrote."""

from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import functions as F

from recsys_spark.errors import Damaged
from recsys_spark.io.storage import Location
from recsys_spark.runs.manifest import Manifest


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turns Spark's failure on a stored table into `Damaged`."""
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        raise Damaged(f"{what} cannot be read") from error


def damage_of(folder: Location, manifest: Manifest) -> str | None:
    """Reads every value of the tables that exports are made from, and counts their rows."""
    counts = manifest.counts
    rows = {"recommendations": counts.get("lists")}
    rows |= dict.fromkeys(["items", "item_stats"], counts.get("items"))
    if (folder / "similar").exists() or manifest.config.get("recommend", {}).get("similar_items"):
        rows["similar"] = counts.get("similar_lists", counts.get("items"))
    for name, expected in rows.items():
        try:
            with reading(f"{name}/"):
                table = folder.spark.read.parquet(str(folder / name))
                found = table.agg(F.count("*"), F.max(F.hash(*table.columns))).collect()[0][0]
        except Damaged as damage:
            return str(damage)
        if found != expected:
            return f"{name}/ has {found:,} rows, and not the {expected} that were written"
    return None
