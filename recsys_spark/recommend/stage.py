"""Makes lists: shares the eligible items with the tasks, which rank them for their users."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from recsys_spark.config.recommend import MAIN, Recommend
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache, Shared, Table
from recsys_spark.models.base import Model
from recsys_spark.recommend.decoding import PROPENSITIES, SCHEMA
from recsys_spark.recommend.editing import merge_shards
from recsys_spark.recommend.item_shard import (
    ItemShard,
    ListOptions,
    lists_from,
    lists_named,
    one_list,
)
from recsys_spark.recommend.ranking import SecondStage
from recsys_spark.recommend.requests import ListRequest, Recommender, Reranker, UserColumns
from recsys_spark.recommend.sharding import (
    check_one_shard,
    item_shards,
    ranker_items,
    rules_for,
)
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.users import unknown_users, with_embeddings

NO_SIDE_TABLES = SideTables()
_USERS_COMPARED = 2000  # with their lists without the rules


@contextmanager
def recommend(
    data: Dataset,
    model: Model,
    settings: Recommend,
    side_tables: SideTables = NO_SIDE_TABLES,
    ranker: Reranker | None = None,
) -> Iterator[Table]:
    """Yields a list for every user, in `decoding.SCHEMA`. It is valid until the context ends."""
    recommender = Recommender(data, model, {MAIN: ranker} if ranker else {})
    with Cache(data.engine) as cache:
        yield ListJob(recommender, {MAIN: ListRequest(settings, side_tables)}, cache).lists()[MAIN]


class ListJob:
    """Prepares several lists of each user, to be made in one pass. It is valid as long as `cache`.

    `stored` has earlier lists, whose items some of these leave out.
    """

    def __init__(
        self,
        recommender: Recommender,
        requests: Mapping[str, ListRequest],
        cache: Cache,
        stored: Mapping[str, Table] | None = None,
    ) -> None:
        (data, model, rankers), self._cache = recommender, cache
        self.shards: dict[str, list[Shared[ItemShard]]] = {}
        self.options: dict[str, ListOptions] = {}
        self.labels: dict[str, list[str]] = {}  # of each list's candidate sources
        self.effects = {name: data.engine.counts() for name in requests}  # of the rules
        self._schemas = {
            name: SCHEMA + PROPENSITIES * bool(each.settings.explore)
            for name, each in requests.items()
        }
        users = UserColumns(data, model, next(iter(requests.values())).side_tables, stored or {})
        for name, request in requests.items():
            self.shards[name] = item_shards(
                data, model, request.settings, request.side_tables, cache, rankers.get(name)
            )
            second = self._second_stage(recommender, name, request) if name in rankers else None
            for linked in (name, *request.leave_out) if request.leave_out else ():
                check_one_shard(len(self.shards.get(linked, ())))
            self.labels[name] = second.labels if second else []
            self.options[name] = users.options_for(request, second)._replace(
                effects=self.effects[name], sample_every=max(1, data.users.size // _USERS_COMPARED)
            )
        self.users = with_embeddings(users.table(), data, model, cache)

    def lists(self) -> dict[str, Table]:
        """Returns every user's lists, in `decoding.SCHEMA`. `effects` count as they are made."""
        return self._lists(self.users, self.options, self._schemas)

    def fallbacks(self, stores: pa.Array) -> dict[str, Table]:
        """Returns the lists of an unknown user of each of these stores, or of none for a null."""
        options = self.options.values()
        rows = unknown_users(
            self.users.schema, stores, [o.columns.stores for o in options if o.columns.stores]
        )
        plain = {
            name: each._replace(
                rerank=None, effects=None, fill=each.fill or not each.given, for_unknown_users=True
            )
            for name, each in self.options.items()
        }
        return self._lists(self._cache.engine.table(rows), plain, dict.fromkeys(plain, SCHEMA))

    def _second_stage(
        self, recommender: Recommender, name: str, request: ListRequest
    ) -> SecondStage | None:
        data, model, rankers = recommender
        rules = rules_for(request.settings, model.summary)
        eligible = ranker_items(data, model, rules, request.side_tables)["index"]
        return (
            rankers[name].second_stage(data, eligible, name, self._cache) if len(eligible) else None
        )

    def _lists(
        self, users: Table, options: dict[str, ListOptions], schemas: dict[str, str]
    ) -> dict[str, Table]:
        """The lists that have one shard share a pass over the users."""
        plans = {
            name: (sent[0], options[name]) for name, sent in self.shards.items() if len(sent) == 1
        }
        lists = {
            name: ranked(users, sent, options[name], schemas[name])
            for name, sent in self.shards.items()
            if len(plans) == 1 or name not in plans
        }
        if len(plans) > 1:
            made = self._cache.keep(users.partitions().flat_map(partial(lists_from, plans)))
            for name in plans:
                lists[name] = users.engine.from_batches(
                    made.flat_map(partial(lists_named, name)), schemas[name]
                )
        return lists


def ranked(
    users: Table, sent: list[Shared[ItemShard]], options: ListOptions, schema: str = SCHEMA
) -> Table:
    """Ranks every shard for every user, and merges each user's lists if there are several."""
    if len(sent) > 1:  # each shard would count every user again
        options = options._replace(effects=None)
    parts = [users.map(partial(one_list, shard, options), schema) for shard in sent]
    return merge_shards(parts, options.k)
