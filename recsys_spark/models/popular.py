"""Popularity: a model with nothing to say, so that every list is the popular fallback."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from pyspark.sql import functions as F

from recsys_spark.config import schema
from recsys_spark.encoding.stage import Encoded
from recsys_spark.models.base import Fit, Workspace
from recsys_spark.models.sparse import SparseModel


@contextmanager
def prepare(data: Encoded, config: schema.Model, _: Workspace) -> Iterator[Fit]:
    nothing = data.item_stats.select("index", F.lit(b"").alias("features")).limit(0)
    model = SparseModel(nothing, nothing, config.model_dump(include={"name", "feedback"}))
    yield lambda _: nullcontext(model)
