from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from recsys_spark.engine import arrow
from recsys_spark.errors import InputError


def frame_of(*batches):
    return SimpleNamespace(_collect_as_arrow=lambda: batches)


def test_collect_joins_every_batch():
    batch = pa.record_batch({"id": ["a", "b"], "features": [[1.0], None]})
    assert arrow.collect(frame_of(batch, batch[:0], batch[1:]))["id"].to_pylist() == ["a", "b", "b"]
    assert arrow.collect(frame_of(batch[:0])) is None


def test_collect_refuses_a_column_over_2_gib_rather_than_lose_rows():
    size = 2**30 + 1  # of zeros that nothing reads, so they take no memory
    batch = pa.record_batch({"id": arrow.cells_of(np.array([0, size]), np.zeros(size, np.uint8))})
    with pytest.raises(InputError, match=r"2 rows of id .* 2 GiB"):
        arrow.collect(frame_of(batch, batch))


def test_batches_keep_their_types_in_a_session_that_prefers_large_ones(spark):
    large = "spark.sql.execution.arrow.useLargeVarTypes"
    spark.conf.set(large, "true")
    try:
        rows = spark.range(3).selectExpr("string(id) text", "array(binary('a'), null) cells")
        found = [row for batch in arrow.batches_of(rows).collect() for row in batch.to_pylist()]
        assert spark.conf.get(large) == "true"
    finally:
        spark.conf.unset(large)
    assert found == [{"text": text, "cells": [b"a", None]} for text in "012"]
