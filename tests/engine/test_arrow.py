import numpy as np
import pyarrow as pa
import pytest

from recsys_spark.engine import arrow
from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.errors import InputError


def test_collect_refuses_a_column_over_2_gib_rather_than_lose_rows():
    size = 2**30 + 1  # of zeros that nothing reads, so they take no memory
    batch = pa.record_batch({"id": arrow.pack_cells(np.array([0, size]), np.zeros(size, np.uint8))})
    with pytest.raises(InputError, match=r"2 rows of id .* 2 GiB"):
        arrow.one_batch(pa.Table.from_batches([batch, batch]))


def test_batches_keep_their_types_in_a_session_that_prefers_large_ones(spark):
    large = "spark.sql.execution.arrow.useLargeVarTypes"
    spark.conf.set(large, "true")
    try:
        rows = spark.range(3).selectExpr("string(id) text", "array(binary('a'), null) cells")
        found = [
            row for batch in from_frame(rows).partitions().collect() for row in batch.to_pylist()
        ]
        assert spark.conf.get(large) == "true"
    finally:
        spark.conf.unset(large)
    assert found == [{"text": text, "cells": [b"a", None]} for text in "012"]
