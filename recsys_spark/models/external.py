"""Another system's lists as a source of the ranker's candidates. No `model` section names it."""

from __future__ import annotations

from collections.abc import Callable

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache, Table
from recsys_spark.models.base import Model, Workspace
from recsys_spark.models.sparse import EMBEDDINGS, SparseModel, by_position, identity
from recsys_spark.models.spec import ImplicitOnly

_LONGEST = 200


class External(ImplicitOnly):
    """Each user's list, as a sparse model in which each item is its own only neighbour."""

    name = "external"
    is_collaborative = False

    # Gives the lists as they were on a day. Columns: user, order, id (of an item).
    entries_on: Callable[[int], Table] | None = None

    def fit(self, data: Dataset, workspace: Workspace, cache: Cache) -> Model:
        assert self.entries_on
        entries = self.entries_on(data.last_day).join(
            data.items.table.select("id", item="index"), "id"
        )
        lists = entries.select("user", "order", "item").group_by("user", "entries", _LONGEST)
        users = data.users.table.select("index", user="id").join(lists, "user")
        items = data.engine.partitions([data.items.size]).flat_map(identity)
        embeddings = users.map(by_position, EMBEDDINGS), data.engine.from_batches(items, EMBEDDINGS)
        return SparseModel(*embeddings, self.summary())
