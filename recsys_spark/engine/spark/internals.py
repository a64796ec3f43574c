"""Every use of a private pyspark API, so that a new Spark version breaks only this file.

Those of `pyspark.ml` are in `ml_internals`.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import pyarrow as pa
from pyspark.errors import ParseException, PySparkException
from pyspark.serializers import BatchedSerializer, CPickleSerializer, NoOpSerializer
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType, TimestampType

if TYPE_CHECKING:  # pyspark-client lacks it
    from pyspark import RDD, SparkContext

Java: TypeAlias = Any  # py4j's proxy of a Java object, class or package

T = TypeVar("T")

_LARGE_TYPES = "spark.sql.execution.arrow.useLargeVarTypes"


def jvm(spark: SparkSession | SparkContext) -> Java:
    """The root of the Java packages, as in `jvm(spark).org.apache.hadoop`."""
    return spark._jvm


def java_array(spark: SparkSession, kind: Java, *values: Java) -> Java:
    gateway: Java = spark.sparkContext._gateway
    array = gateway.new_array(kind, len(values))
    for at, value in enumerate(values):
        array[at] = value
    return array


def hadoop_settings(spark: SparkSession) -> Java:
    """Hadoop's Configuration, with the session's own settings."""
    return spark._jsparkSession.sessionState().newHadoopConf()


def connect_to_submitted_jvm() -> Java:
    """As `jvm`, before there is a session. After this, `SparkConf()` holds spark-submit's flags."""
    from pyspark import SparkContext

    SparkContext._ensure_initialized()
    return SparkContext._jvm


def parses(spark: SparkSession, sql: str) -> bool:
    """Whether the text is valid SQL, whether or not its tables exist."""
    try:
        if classic := getattr(spark, "_jsparkSession", None):
            classic.sessionState().sqlParser().parsePlan(sql)
        else:
            spark.sql(f"EXPLAIN {sql}")
    except PySparkException as error:
        return not isinstance(error, ParseException)
    return True


def temp_folder(context: SparkContext) -> Path:
    """A private folder on the driver, which Spark removes when it stops."""
    return Path(context._temp_dir)


def encrypts_local_files(context: SparkContext) -> bool:
    return bool(context._encryption_enabled)


def checkpoint_folder(context: SparkContext) -> Java:
    """A Scala Option. The public calls cannot unset the folder, and add a subfolder to it."""
    return context._jsc.sc().checkpointDir()


def restore_checkpoint_folder(context: SparkContext, folder: Java) -> None:
    getattr(context._jsc.sc(), "checkpointDir_$eq")(folder)


def collect_batches(frame: DataFrame) -> list[pa.RecordBatch]:
    classic: Any = frame
    return list(classic._collect_as_arrow())


def batch_rdd(frame: DataFrame) -> RDD[pa.RecordBatch]:
    """The frame's rows as the Arrow batches that the JVM makes of them.

    `mapInArrow` would take a second pool of Python workers, each with its own libraries and
    kernels, and its results would pass through the JVM once more. The frame has no timestamps.
    """
    from pyspark import RDD

    spark, schema = frame.sparkSession, to_arrow_schema(frame.schema)
    # The messages carry no schema, so they must have the types that `schema` has.
    is_large = str(spark.conf.get(_LARGE_TYPES, None)).lower() == "true"
    try:
        if is_large:
            spark.conf.set(_LARGE_TYPES, "false")
        messages: Java = frame._jdf.toArrowBatchRdd()
    finally:
        if is_large:
            spark.conf.set(_LARGE_TYPES, "true")
    settings = spark._jsparkSession.sessionState().conf()
    # As in `DataFrame.rdd`, this gives the tasks the session's settings, which parsing needs.
    with_settings = jvm(spark).org.apache.spark.sql.execution.SQLExecutionRDD(messages, settings)
    rdd: RDD[bytes] = RDD(with_settings.toJavaRDD(), spark.sparkContext, NoOpSerializer())
    return rdd.map(lambda message: pa.ipc.read_record_batch(pa.py_buffer(message), schema))


def spark_schema(schema: pa.Schema) -> StructType:
    return from_arrow_schema(schema)


def arrow_schema(schema: StructType) -> pa.Schema:
    """pyspark's versions differ in how they are told the zone of a time."""
    return pa.schema(
        pa.field(each.name, pa.timestamp("us", "UTC"))
        if isinstance(each.dataType, TimestampType)
        else to_arrow_schema(StructType([each]))[0]
        for each in schema
    )


def as_shuffle_output(rdd: RDD[T]) -> RDD[T]:
    """With a shuffle's serializer. A union of RDDs whose serializers differ copies them all."""
    return rdd._reserialize(BatchedSerializer(CPickleSerializer()))


def fill_cache(rdd: RDD[T]) -> None:
    """Computes a persisted RDD, without sending it to Python again as `count` would."""
    rdd._jrdd.count()
