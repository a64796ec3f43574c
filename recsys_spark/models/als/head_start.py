"""Starts a very large ALS from the item vectors of a sample of its users.

With so many users, an iteration shuffles about one vector for each rating. A sample's vectors can
be broadcast, and give nearly the same item vectors, since every term of an item's equations shrinks
by the sample's share. A few iterations over all users then settle the rare items.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.dataset import Dataset, IdMap
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Partitions, Records
from recsys_spark.kernels.objective import Loss
from recsys_spark.models.als.blocks import Solved
from recsys_spark.models.als.layout import BlockLayout
from recsys_spark.models.factors import FactorModel

if TYPE_CHECKING:
    from recsys_spark.models.als.settings import AlsSettings

FULL_ITERATIONS = 2

_FEWEST_USERS, _SAMPLED_USERS = 4_000_000, 1_000_000


def applies(spec: AlsSettings, users: int) -> bool:
    is_plain = spec.implicit and not (spec.has_biases or spec.tolerance)
    is_large = users > _FEWEST_USERS and spec.iterations > 2 * FULL_ITERATIONS
    return is_plain and is_large and spec.exchange == "auto"


def sample_of(data: Dataset) -> Dataset:
    """Keeps every n-th user, since ids may go by age or region. Items' counts are estimates."""
    step = data.users.size // _SAMPLED_USERS
    counts = np.ceil(data.item_counts / step).astype(np.int64)
    users, histories = (
        table.map(partial(_every_nth, step), table.schema)
        for table in (data.users.table, data.histories)
    )
    return replace(
        data,
        users=IdMap(users, math.ceil(data.users.size / step)),
        histories=histories,
        item_stats=data.engine.table(arrow.with_columns(data.stats, ratings=counts)),
    )


def _every_nth(step: int, users: pa.RecordBatch) -> list[pa.RecordBatch]:
    kept = users.filter(users["index"].to_numpy() % step == 0)
    return [arrow.with_columns(kept, index=kept["index"].to_numpy() // np.int32(step))]


def item_vectors(model: FactorModel, items: BlockLayout) -> Partitions[Any]:
    """Returns the model's item vectors as a `Solved` for each block of `items`."""
    pieces = model.item_embeddings.partitions().flat_map(partial(_cut, items))
    return pieces.shuffle(items.blocks).map_blocks(partial(_joined, model.width))


def _cut(items: BlockLayout, batch: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
    ordered = batch.sort_by("index")
    for block, part in items.split(ordered["index"].to_numpy()):
        yield block, ordered.take(np.arange(part.start, part.stop))


def _joined(width: int, _: int, records: Records) -> list[Solved]:
    rows = arrow.one_batch(pa.Table.from_batches(records[pa.RecordBatch]).sort_by("index"))
    return [Solved(arrow.to_matrix(rows["features"], width), Loss(0.0, 0.0))]
