"""The executors' half of the Redis export."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_spark.errors import Failure
from recsys_spark.publish.exports.redis.server import node_name
from recsys_spark.publish.exports.redis.watch import Watch

SCHEMA = "problem string"

_BYTES_PER_NODE = 250_000  # in one pipeline


def write_partition(
    watch: Watch, per_second: float | None, batches: Iterable[Any]
) -> Iterator[Any]:
    """Writes rows with the columns key, field, value and bytes.

    A problem is returned rather than raised, since Spark would try the task again and hide it.
    """
    try:
        with watch.server.connected() as client:
            for rows in _pipelines(batches, _BYTES_PER_NODE * len(watch.starts), per_second):
                began = time.monotonic()
                _send(client, watch, rows)
                if per_second:
                    time.sleep(max(0, len(rows) / per_second - (time.monotonic() - began)))
    except Failure as failure:
        yield pa.record_batch({"problem": [str(failure)]})


def _pipelines(batches: Iterable[Any], size: int, per_second: float | None) -> Iterator[Any]:
    for batch in batches:
        batch = batch.sort_by("key")
        rows = size / max(np.mean(batch["bytes"].to_numpy()), 1) if len(batch) else 1
        step = max(1, int(min(rows, per_second / 10 if per_second else rows)))  # no bursts
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))


def _send(client: Any, watch: Watch, rows: Any) -> None:
    keys, fields, values, sizes = (column.to_pylist() for column in rows.columns)
    pipeline, needed, start = client.pipeline(transaction=False), Counter[str](), 0
    for key, same in groupby(keys):
        part = slice(start, start := start + len(list(same)))
        pipeline.hset(key, mapping=dict(zip(fields[part], values[part], strict=True)))
        needed[node_name(client, key)] += sum(sizes[part])
    watch.check(client, needed)  # someone else may be filling the server too
    pipeline.execute()
