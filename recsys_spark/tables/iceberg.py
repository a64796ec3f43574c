"""Reads an Iceberg table's snapshots and schemas through its Java API.

Time travel returns the schema that a snapshot was written with, but a schema change makes no new
snapshot. So columns are matched to a later schema by their field ids, which SQL does not expose.
"""

import json
from operator import itemgetter
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from recsys_spark.engine.spark import iceberg_internals, internals
from recsys_spark.engine.spark.compatibility import refuse_on_connect
from recsys_spark.tables.columns import quoted

MAIN = "main"


class IcebergTable:
    def __init__(self, spark: SparkSession, table: internals.Java) -> None:
        self._spark, self._table = spark, table
        self._library = internals.jvm(spark).org.apache.iceberg

    @classmethod
    def named(cls, spark: SparkSession, name: str) -> "IcebergTable":
        refuse_on_connect(spark, "Reading an Iceberg table at one snapshot")
        return cls(spark, iceberg_internals.load_table(spark, name))

    @classmethod
    def at(cls, spark: SparkSession, uri: str) -> "IcebergTable":
        refuse_on_connect(spark, "Reading an Iceberg table at one snapshot")
        tables = internals.jvm(spark).org.apache.iceberg.hadoop.HadoopTables
        return cls(spark, tables(internals.hadoop_settings(spark)).load(uri))

    @property
    def name(self) -> str:
        """The name with its catalog and namespace, but without any branch or tag."""
        return self._table.name()

    @property
    def holds_metadata(self) -> bool:
        """Whether it only describes another table, as `events.snapshots` does."""
        from py4j.java_gateway import get_java_class

        return get_java_class(self._library.BaseMetadataTable).isInstance(self._table)

    @property
    def schema_id(self) -> int:
        return self._table.schema().schemaId()

    def refresh(self) -> None:
        """Reloads the table's metadata, which Iceberg's catalog caches."""
        self._table.refresh()

    def default_branch(self) -> str:
        """The branch that Spark reads if a query names none."""
        branch = self._spark.conf.get("spark.wap.branch", None)
        is_audited = str(self._table.properties().get("write.wap.enabled")).lower() == "true"
        return branch if branch and is_audited and self.head(branch) else MAIN

    def head(self, branch: str) -> str | None:
        """The id of the branch's newest snapshot."""
        reference = self._table.refs().get(branch)
        return str(reference.snapshotId()) if reference else None

    def in_schema(self, frame: DataFrame, snapshot: str, schema_id: int | None) -> DataFrame:
        """Converts a snapshot's rows to the given schema. Returns `frame` if nothing changed."""
        written_id = self._table.snapshot(int(snapshot)).schemaId()
        if written_id is None or {schema_id, self.schema_id} <= {None, written_id}:
            return frame
        wanted = self._table.schemas().get(written_id if schema_id is None else schema_id)
        old, new, current = (
            json.loads(self._library.SchemaParser.toJson(each))
            for each in (self._table.schemas().get(written_id), wanted, self._table.schema())
        )
        types = json.loads(self._library.spark.SparkSchemaUtil.convert(wanted).json())
        safe = frame.select([_without_pushdown_if_changed(each, current) for each in old["fields"]])
        return safe.select(_fields(None, old, new, StructType.fromJson(types)))


def _without_pushdown_if_changed(field: Any, current: Any) -> Column:
    """Wraps a changed column in `coalesce`, so that Spark pushes no filter on it down to Iceberg.

    Iceberg looks up a filter's columns in the current schema, even for an earlier snapshot. There
    the name may be missing, or belong to another column.
    """
    column, identity = F.col(quoted(field["name"])), itemgetter("id", "name", "type")
    is_unchanged = identity(field) in map(identity, current["fields"])
    return column if is_unchanged else F.coalesce(column, column).alias(field["name"])


def _fields(parent: Column | None, old: Any, new: Any, types: StructType) -> list[Column]:
    """Converts a struct's fields between two types in Iceberg's JSON. A row has no `parent`."""
    written, columns = {field["id"]: field for field in old["fields"]}, []
    for field, target in zip(new["fields"], types, strict=True):
        if was := written.get(field["id"]):
            value = F.col(quoted(was["name"])) if parent is None else parent[was["name"]]
            value = _evolved(value, was["type"], field["type"], target.dataType)
        else:
            value = F.lit(field.get("initial-default")).cast(target.dataType)
        columns.append(value.alias(field["name"]))
    return columns


def _evolved(value: Column, old: Any, new: Any, target: Any) -> Column:
    """Converts a value from the type `old` to the type `new`, which Spark calls `target`."""
    if old == new:
        return value
    match new:
        case {"type": "struct"}:
            return F.when(value.isNotNull(), F.struct(*_fields(value, old, new, target)))
        case {"type": "list"}:
            old, new, target = old["element"], new["element"], target.elementType
            return F.transform(value, lambda each: _evolved(each, old, new, target))
        case {"type": "map"}:
            old, new, target = old["value"], new["value"], target.valueType
            return F.transform_values(value, lambda _, each: _evolved(each, old, new, target))
    return value.cast(target)
