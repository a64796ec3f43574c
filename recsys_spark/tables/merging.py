"""Unions groups of files whose columns have different types into one table."""

from collections import defaultdict
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from recsys_spark.tables.columns import INEXACT, ColumnSpec, Field, folded, quoted

_TIMES = T.TimestampType | T.TimestampNTZType | T.DateType
_UNION_WIDENS = (T.NumericType, T.StructType, T.ArrayType, T.MapType)


def merged(frames: list[DataFrame], wanted: ColumnSpec) -> DataFrame:
    if len(frames) == 1:
        return frames[0]
    types = defaultdict(set)
    for frame in frames:
        for field in frame.schema:
            types[folded(field.name)].add(field.dataType)
    differing = {name: kinds for name, kinds in types.items() if len(kinds) > 1}
    ids = set(map(folded, wanted.ids))

    def column(frame: DataFrame, name: str) -> Column:
        kinds, raw = differing.get(folded(name)), F.col(quoted(name))
        if kinds and folded(name) in ids:
            return _id_as_text(Field(frame, name)).alias(name, metadata={INEXACT: True})
        if not kinds or any(all(isinstance(k, base) for k in kinds) for base in _UNION_WIDENS):
            return raw
        are_times = all(isinstance(kind, _TIMES) for kind in kinds)
        return raw.cast("timestamp" if are_times else "string").alias(name)

    alike = [frame.select(*(column(frame, name) for name in frame.columns)) for frame in frames]
    return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), alike)


def _id_as_text(field: Field) -> Column:
    """Casts ids to text, since a union would widen them to floats and merge long ones.

    A float that is not a valid id gets the prefix INEXACT.
    """
    marked = F.when(~field.is_empty(), F.concat(F.lit(INEXACT), field.text()))
    return F.coalesce(field.id(), marked)
