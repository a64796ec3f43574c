"""Fits the job's ALS to a DataFrame, with no run folder and no change to the session."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType, StringType

from recsys_spark.dataset import grouping
from recsys_spark.dataset.dataset import Dataset, IdMap
from recsys_spark.dataset.encoding import encode
from recsys_spark.engine.base import Table
from recsys_spark.engine.spark.engine import SparkTable, from_frame, to_frame
from recsys_spark.engine.spark.lazy import is_remote
from recsys_spark.errors import InputError
from recsys_spark.estimator import ids, tasks
from recsys_spark.estimator.factors import Factors, shards_for
from recsys_spark.models.als.spec import Als
from recsys_spark.models.base import Summary, WarmStart, Workspace
from recsys_spark.models.factors import FactorModel
from recsys_spark.tables.columns import quoted

_LARGEST_FLOAT = 3.4e38
_ID_TYPES = {"int": pa.int32(), "long": pa.int64(), "string": pa.string()}


class RatingColumns(NamedTuple):
    user: str
    item: str
    rating: str  # if empty, every rating is 1


class FittedAls(NamedTuple):
    users: Factors
    items: Factors
    summary: Summary
    params: Mapping[str, Any] = {}  # the estimator's, by name


def fit(
    dataset: DataFrame,
    columns: RatingColumns,
    spec: Als,
    checkpoint_every: int,
    start: FittedAls | None,
) -> FittedAls:
    spark = dataset.sparkSession
    every = checkpoint_every if is_remote(spark) or spark.sparkContext.getCheckpointDir() else 0
    with _encoded(dataset, columns) as (data, id_types):
        warm = _warm_start(start, data) if start else None
        workspace = Workspace(
            warm_start=warm, checkpoint_every=every, seeds_by_index=not warm, may_sample_users=False
        )
        with spec.trained(data, workspace) as model:
            assert isinstance(model, FactorModel)
            users = _with_ids(data.users, model.user_embeddings, id_types[0], model.width)
            items = _with_ids(data.items, model.item_embeddings, id_types[1], model.width)
    return FittedAls(users, items, model.summary)


@contextmanager
def _encoded(dataset: DataFrame, columns: RatingColumns) -> Iterator[tuple[Dataset, list[str]]]:
    """Also yields the SQL type of the users' and of the items' ids."""
    keys = (ids.id_or_null(dataset, name) for name in columns[:2])
    rows = dataset.select(*keys, _rating_or_null(dataset, columns.rating)).toDF(
        *RatingColumns._fields
    )
    with closing(grouping.scan(from_frame(rows), tasks.pack)) as scanned:
        _check(scanned.survey, columns)
        id_types = [_id_type(rows, name, scanned.survey) for name in ("user", "item")]
        with closing(grouping.group_by_user(scanned)) as pairs:
            yield encode(pairs, 0.0), id_types


def _rating_or_null(dataset: DataFrame, name: str) -> Column:
    if not name:
        return F.lit(1).cast("float")
    if not isinstance(kind := ids.column_type(dataset, name), NumericType):
        raise InputError(f"'{name}' is {kind.simpleString()}. Cast the ratings to float.")
    rating = F.col(quoted(name)).cast("float")
    return F.when(F.abs(rating) <= _LARGEST_FLOAT, rating)  # to Spark, NaN is above every number


def _check(survey: grouping.Survey, columns: RatingColumns) -> None:
    for side in ("user", "item"):
        if survey.tally[side]:
            raise InputError(ids.bad_ids(getattr(columns, side)))
    if count := survey.tally["rating"]:
        raise InputError(
            f"'{columns.rating}' is null, NaN or infinite in {count:,} row(s). Drop or fix them."
        )
    if not survey.samples:
        raise InputError("The DataFrame has no ratings. Check its filters.")


def _id_type(rows: DataFrame, name: str, survey: grouping.Survey) -> str:
    """As in MLlib, numbers become `int` if they all fit."""
    if isinstance(rows.schema[name].dataType, StringType):
        return "string"
    return "long" if survey.tally[tasks.WIDE, name] else "int"


def _warm_start(start: FittedAls, data: Dataset) -> WarmStart:
    by_id = start.users.frame.withColumn("id", F.col("id").cast("string"))
    vectors = from_frame(by_id).join(data.users.table, "id").select("index", "features")
    if not vectors.collect(1):
        raise InputError("The model to start from knows none of these users. Use `fit`.")
    return WarmStart("the given model", start.summary, vectors)


def _with_ids(names: IdMap, vectors: Table, kind: str, width: int) -> Factors:
    """Returns factors that need none of training's caches. The driver holds those that fit."""
    assert isinstance(vectors, SparkTable)
    spark = vectors.engine.spark
    if shards_for(names.size, width, vectors.engine.budget) == 1:
        features, real = (
            vectors.collect().sort_by("index")["features"],
            names.ids.cast(_ID_TYPES[kind]),
        )
        rows = pa.record_batch({"id": real, "features": features})
        return Factors.from_rows(spark, rows, width)
    frame = to_frame(names.table).join(vectors.frame(), "index", "inner")
    frame = frame.select(F.col("id").cast(kind), "features")
    return Factors.from_frame(vectors.engine.backend.fixed(frame), width)
