"""The recommend stage: broadcasts the eligible items, and ranks them in the users' tasks."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial, reduce
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa
from pyspark import Accumulator, Broadcast
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.recommend import MAIN, Recommend
from recsys_spark.dataset.stage import Encoded
from recsys_spark.engine import arrow
from recsys_spark.engine.spark.cache import Cache, counter_on
from recsys_spark.engine.spark.resources import Budget
from recsys_spark.errors import TooLarge
from recsys_spark.models.base import Model
from recsys_spark.models.registry import kind_of
from recsys_spark.recommend.decoding import PROPENSITIES, SCHEMA
from recsys_spark.recommend.item_shard import (
    ItemShard,
    ListOptions,
    is_of,
    lists_from,
)
from recsys_spark.recommend.ranking import SecondStage
from recsys_spark.recommend.requests import ListRequest, UserColumns
from recsys_spark.recommend.sharding import check_one_shard, item_shards
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.sources import ListSource
from recsys_spark.recommend.users import unknown_users, with_embeddings

NO_SIDE_TABLES = SideTables()

_USERS_COMPARED = 2000  # with their lists without the rules


class Made(NamedTuple):
    lists: dict[str, arrow.Batches]  # by name, in `decoding.SCHEMA`
    effects: dict[str, Accumulator[Counter[str]]]  # of the rules, once the lists are written
    # Makes the lists of an unknown user of each of these stores, or of none for a null.
    fallbacks: Callable[[pa.Array], dict[str, arrow.Batches]]


@contextmanager
def recommend(
    data: Encoded,
    model: Model,
    config: Recommend,
    budget: Budget,
    side_tables: SideTables = NO_SIDE_TABLES,
    second: SecondStage | None = None,
) -> Iterator[arrow.Batches]:
    """Yields a list for every user, in `decoding.SCHEMA`. Valid until the context ends."""
    with recommend_all(
        data, model, {MAIN: ListRequest(config, side_tables, second)}, budget
    ) as made:
        yield made.lists[MAIN]


@contextmanager
def recommend_all(
    data: Encoded,
    model: Model,
    requests: Mapping[str, ListRequest],
    budget: Budget,
    stored: Mapping[str, DataFrame] | None = None,
) -> Iterator[Made]:
    """Makes several lists of each user in one pass. `stored` has earlier lists to leave out."""
    context = data.histories.sparkSession.sparkContext
    users = UserColumns(data, model, next(iter(requests.values())).side_tables, stored or {})
    effects = {name: counter_on(context) for name in requests}
    every = max(1, data.users.size // _USERS_COMPARED)
    with ExitStack() as cleanup:
        shards, options, schemas = {}, {}, {}
        for name, request in requests.items():
            how = request.settings, budget, request.side_tables
            shards[name] = cleanup.enter_context(item_shards(data, model, *how))
            if request.second and len(shards[name]) > 1:
                raise TooLarge(kind_of(model.summary).name)
            for linked in (name, *request.leave_out) if request.leave_out else ():
                check_one_shard(len(shards.get(linked, ())))
            options[name] = users.options_for(request)._replace(
                effects=effects[name], sample_every=every
            )
            schemas[name] = SCHEMA + PROPENSITIES * bool(request.settings.explore)
        batches = cleanup.enter_context(with_embeddings(users.table(), data, model, budget))
        cache = cleanup.enter_context(closing(Cache(context)))
        lists = _lists(batches, shards, options, schemas, cache)
        yield Made(
            lists, effects, partial(_fallbacks, users.table(), model, shards, options, cache)
        )


def _lists(
    users: arrow.Batches,
    shards: dict[str, list[Broadcast[ItemShard]]],
    options: dict[str, ListOptions],
    schemas: dict[str, str],
    cache: Cache,
) -> dict[str, arrow.Batches]:
    """The lists that have one shard share a pass over the users."""
    plans = {name: (sent[0], options[name]) for name, sent in shards.items() if len(sent) == 1}
    lists = {
        name: ranked(users, shards[name], options[name], schemas[name])
        for name in shards
        if len(plans) == 1 or name not in plans
    }
    if len(plans) > 1:
        made = cache.keep(users.rdd().flatMap(partial(lists_from, plans)))
        lists |= {
            name: arrow.Batches(made.filter(partial(is_of, name)).values(), (), schemas[name])
            for name in plans
        }
    return lists


def ranked(
    users: arrow.Batches,
    sent: list[Broadcast[ItemShard]],
    options: ListOptions,
    schema: str = SCHEMA,
) -> arrow.Batches:
    """Ranks every shard for every user, and merges each user's lists if there are several."""
    if len(sent) > 1:  # each shard would count every user again
        options = options._replace(effects=None)
    parts = [
        users.map(partial(lists_from, {MAIN: (shard, options)}), schema).map_partitions(
            partial(map, itemgetter(1)), schema
        )
        for shard in sent
    ]
    return parts[0] if len(parts) == 1 else arrow.Batches.of(_merge(parts, options.k))


def _fallbacks(
    users: DataFrame,
    model: Model,
    shards: dict[str, list[Broadcast[ItemShard]]],
    options: dict[str, ListOptions],
    cache: Cache,
    stores: pa.Array,
) -> dict[str, arrow.Batches]:
    columns = [each.columns.stores for each in options.values() if each.columns.stores]
    rows = unknown_users(users, model, stores, columns)
    batches = arrow.Batches(
        users.sparkSession.sparkContext.parallelize([rows], 1), (), users.schema
    )
    plain = {
        name: each._replace(
            rerank=None, effects=None, fill=each.fill or not each.given, for_unknown_users=True
        )
        for name, each in options.items()
    }
    return _lists(batches, shards, plain, dict.fromkeys(shards, SCHEMA), cache)


def _merge(parts: list[arrow.Batches], k: int) -> DataFrame:
    """Keeps each user's best `k` entries over all shards, with popular items last.

    Ids sort as their indices do, so ties are broken as they are within a shard.
    """
    entries = F.transform(
        F.arrays_zip("items", "scores", "sources"),
        lambda entry: F.struct(
            (entry["sources"] == int(ListSource.POPULAR)).alias("popular"),
            (-entry["scores"]).alias("cost"),
            entry["items"].alias("item"),
            entry["sources"].alias("source"),
        ),
    )
    best = F.slice(F.sort_array(F.flatten(F.collect_list("entries"))), 1, k)
    every = reduce(DataFrame.union, (part.frame() for part in parts))
    return (
        every.select("user", entries.alias("entries"))
        .groupBy("user")
        .agg(best.alias("best"))
        .select(
            "user",
            F.col("best.item").alias("items"),
            F.transform("best", lambda entry: -entry["cost"]).alias("scores"),
            F.col("best.source").alias("sources"),
        )
    )
