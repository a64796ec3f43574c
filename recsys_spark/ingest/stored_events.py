"""Reads a run's `events/` back into blocks, from which ratings at any cut-off follow."""

from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark import Broadcast
from pyspark.sql import DataFrame

from recsys_spark.dataset.event_tables import unpacked_events
from recsys_spark.dataset.grouping import Packed, UserBlocks, read_by_user
from recsys_spark.dataset.user_rows import Chunk
from recsys_spark.engine import arrow
from recsys_spark.ingest.packing import BLOCKED_ITEM, narrowed


def read_blocks(events: DataFrame, item_ids: DataFrame, blocked: DataFrame | None) -> UserBlocks:
    """Takes the tables `events` and `event_items`, and the ids of any blocked items as `item`."""
    ids = arrow.collect(item_ids).sort_by("index")["id"]
    is_blocked = None
    if blocked and (found := arrow.collect(item_ids.join(blocked.toDF("id"), "id", "left_semi"))):
        is_blocked = np.isin(np.arange(len(ids)), found["index"].to_numpy())
    items = events.sparkSession.sparkContext.broadcast((ids, is_blocked))
    return read_by_user(events, partial(_pack, items))


def _pack(items: Broadcast[tuple[pa.Array, NDArray[np.bool_] | None]], users: pa.Table) -> Packed:
    (batch,) = users.take(pc.sort_indices(users["user"])).combine_chunks().to_batches()
    rows = unpacked_events(batch)
    columns = rows.columns
    ids, is_blocked = items.value
    if is_blocked is not None:
        columns["blocked"] = is_blocked[columns["item"]] * np.int8(BLOCKED_ITEM)
    used = arrow.text_at(ids, columns["item"])
    columns |= {name: narrowed(each) for name, each in columns.items() if each.dtype == np.float64}
    columns["item"] = used.indices.to_numpy()
    return Packed(Chunk(rows, used.dictionary), Counter())
