"""Two toy rules: a filter that keeps the short ids, and a reordering that reverses each list."""

from pydantic import Field

from recsys_spark.recommend.rules.base import ItemCondition, Reordering


class LongestId(ItemCondition):
    key = "longest_id"
    setting = (int | None, Field(default=None, ge=1, description="The most characters of an id."))
    reason = "its id is too long"

    def ids(self, key, value, reader, days):
        return reader.run.read("items").where(f"length(id) <= {value}").select("id")


class Reverse(Reordering):
    key = "reverse"
    setting = (bool, Field(default=False, description="Whether the best item comes last."))

    def add_to_shard(self, value, parts):
        import numpy as np

        from recsys_spark.kernels.lists import entry_ranks, row_ids

        def step(draft):
            lists = draft.lists.lists
            order = np.lexsort((-entry_ranks(lists), row_ids(lists)))
            draft.lists = draft.lists.reordered(order, np.ones(len(order), bool))

        parts.shard.add(step)
