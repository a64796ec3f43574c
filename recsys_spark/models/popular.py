"""The popularity baseline: an empty model, so that every list comes from the popular fallback."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from pyspark.sql import functions as F

from recsys_spark.config import schema
from recsys_spark.encoding.stage import Encoded
from recsys_spark.models.base import FitModel, Workspace
from recsys_spark.models.sparse import SparseModel


def model_of(data: Encoded, feedback: str) -> SparseModel:
    nothing = data.item_stats.select("index", F.lit(b"").alias("features")).limit(0)
    return SparseModel(nothing, nothing, {"name": "popular", "feedback": feedback})


@contextmanager
def prepare(data: Encoded, config: schema.ModelConfig, _: Workspace) -> Iterator[FitModel]:
    yield lambda _: nullcontext(model_of(data, config.feedback))
