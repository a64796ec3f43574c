"""Gathers the users who get a list, each with their own embedding or else their group's."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.histories import PACKED
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Cache, Shared, Table
from recsys_spark.kernels.arrays import Floats
from recsys_spark.models.base import Model
from recsys_spark.models.factors import FactorModel
from recsys_spark.recommend.sources import ListSource

if TYPE_CHECKING:
    from recsys_spark.recommend.side_tables import SideTables

# The most users pooled into a group's embedding. Larger groups are sampled by a hash of the id.
_MOST_FRIENDS, _MOST_MEMBERS = 200, 2000
_MOST_SHARED_BYTES = 2**28
_GROUPS = ListSource.FRIENDS, ListSource.SEGMENT  # in the order of preference


def users_to_serve(data: Dataset, model: Model, side_tables: SideTables) -> Table:
    """Returns a row for each user who gets a list, to be completed by `with_embeddings`.

    It has the columns of the histories, and one with the pooled embedding of each kind of group.
    """
    users = data.histories
    if side_tables.audience:
        users = users.join(side_tables.audience, "user", "full")
    for source, groups in _groups(data, model, side_tables).items():
        users = users.join(groups.select(user="group", **{source.name: "features"}), "user", "left")
    return users


def with_embeddings(
    users: Table, data: Dataset, model: Model, cache: Cache, has_gaps: bool = False
) -> Table:
    """Adds `features`, each user's embedding, and `source`, which says whose embedding it is.

    Dense embeddings that fit are shared, which spares a join that would shuffle every history.
    `has_gaps` says that some users may have been withdrawn from the model.
    """
    limit = min(data.engine.budget.shared_bytes // 2, _MOST_SHARED_BYTES)  # the driver holds copies
    matrix, kept = None, users.drop(*(source.name for source in _GROUPS)).schema
    is_dense = isinstance(model, FactorModel) and not has_gaps
    if is_dense and 0 < (model.item_bytes(1)[0] + 8) * data.users.size <= limit:
        assert isinstance(model, FactorModel)
        matrix = cache.share(model.user_matrix(data.users.size))
    else:
        users = users.join(model.user_embeddings, "index", "left")
    added = pa.field("source", pa.int8()), model.item_embeddings.schema.field("features")
    return users.map(partial(_completed, matrix, kept.names), pa.schema([*kept, *added]))


def _completed(
    matrix: Shared[Floats] | None, kept: list[str], users: pa.RecordBatch
) -> list[pa.RecordBatch]:
    features = (
        arrow.rows_as_lists(matrix.value).take(users["index"]) if matrix else users["features"]
    )
    sources = np.full(len(users), ListSource.MODEL, np.int8)
    for source in (each for each in _GROUPS if each.name in users.schema.names):
        pooled = users[source.name].cast(features.type)
        sources[arrow.to_numpy(pc.and_(features.is_null(), pooled.is_valid()))] = source
        features = pc.coalesce(features, pooled)
    # A user who is only in the audience has no history.
    empty = {name: users[name].fill_null(b"") for name in PACKED if name in kept}
    return [arrow.with_columns(users.select(kept), **empty, source=sources, features=features)]


def unknown_users(schema: pa.Schema, stores: pa.Array, store_columns: list[str]) -> pa.RecordBatch:
    """Returns rows without a history, in the `schema` that `with_embeddings` gives.

    There is one for each of `stores`, with its name as the user's id. A null stands for no store.
    """
    values = {"source": int(ListSource.MODEL), **dict.fromkeys(PACKED, b"")}
    rows = {
        each.name: pa.repeat(pa.scalar(values.get(each.name), each.type), len(stores))
        for each in schema
    }
    has_store = arrow.to_numpy(stores.is_valid())
    own = arrow.to_lists(np.append(0, np.cumsum(has_store)), stores.drop_null())
    return pa.record_batch(
        rows | {"user": stores.fill_null("")} | dict.fromkeys(store_columns, own)
    )


def _groups(data: Dataset, model: Model, side_tables: SideTables) -> dict[ListSource, Table]:
    """Returns pooled embeddings for users without ratings. Columns: group (the user), features."""
    found, users = {}, data.users.table
    if side_tables.friends:
        links = side_tables.friends.select(group="user", id="friend")
        links = links.join(users.select(group="id"), "group", "anti")
        found[ListSource.FRIENDS] = _pool_members(links, _MOST_FRIENDS, users, model)
    if side_tables.segments:
        members = side_tables.segments.select(group="segment", id="user")
        tastes = _pool_members(members, _MOST_MEMBERS, users, model)
        own = members.join(users, "id", "anti").join(tastes, "group")
        found[ListSource.SEGMENT] = _pool(
            own.select(group="id", place="group", features="features"), model
        )
    return found


def _pool_members(members: Table, most: int, users: Table, model: Model) -> Table:
    """Pools up to `most` rated users of each group. `members` has the columns group and id."""
    schema = "group string, place long, index int"
    drawn = members.join(users, "id").map(_with_place, schema).group_by("group", "members", most)
    chosen = drawn.map(lambda groups: [arrow.explode(groups, "members")], schema)
    return _pool(chosen.join(model.user_embeddings, "index").drop("index"), model)


def _with_place(members: pa.RecordBatch) -> list[pa.RecordBatch]:
    from recsys_spark.kernels.hashing import xxhash64  # numba is slow to import

    places = xxhash64(members["id"])
    return [
        pa.record_batch({"group": members["group"], "place": places, "index": members["index"]})
    ]


def _pool(members: Table, model: Model) -> Table:
    """Takes the columns group, place and features. `place` fixes the order of float sums."""
    pool, schema = model.pool, members.select("group", "features").schema

    def pooled(groups: pa.RecordBatch) -> list[pa.RecordBatch]:
        features = pool(arrow.field_lists(groups["members"], "features"))
        return [pa.record_batch({"group": groups["group"], "features": features})]

    return members.group_by("group", "members").map(pooled, schema)
