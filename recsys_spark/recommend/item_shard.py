"""The executors' half of the recommend stage: one task takes users through all four steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import Accumulator, Broadcast

from recsys_spark.impressions.shown import MOST_OF_A_USER
from recsys_spark.kernels.arrays import Ints, positions_in
from recsys_spark.kernels.item_filter import EVERY_ITEM, NO_STOCK, ItemFilter
from recsys_spark.kernels.lists import Lookup, Seen, where
from recsys_spark.models.base import Scorer
from recsys_spark.recommend.candidates import CandidateSources
from recsys_spark.recommend.category_cap import CategoryCap
from recsys_spark.recommend.decoding import Decoder
from recsys_spark.recommend.given import Given
from recsys_spark.recommend.ranking import Rerank, continued, rank
from recsys_spark.recommend.rules import Boost, Rule
from recsys_spark.recommend.sinking import Ignored
from recsys_spark.recommend.sources import Sourced
from recsys_spark.recommend.stock import Stock
from recsys_spark.recommend.user_batch import UserBatch
from recsys_spark.spark import arrow

PREDICTIONS = "user string, index int, prediction float"

_ENTRIES_PER_BATCH = 1_000_000


class Columns(NamedTuple):
    """The columns of the users' rows that one list reads. Each holds lists of text."""

    stores: str | None = None
    seen: str | None = None  # the ids of the seen items that have no index in the histories
    shown: tuple[str, ...] = ()  # the ids in each earlier list that this one leaves out


class ListOptions(NamedTuple):
    """The lists' length, what makes an item seen, whether to add popular ones, and any ranker."""

    k: int
    seen_by: int  # from `Encoded.seen_by`
    fill: bool
    rerank: Rerank | None = None
    given: Given | None = None  # in place of the model and the ranker
    columns: Columns = Columns()
    effects: Accumulator[Counter[str]] | None = None  # gets what the rules change
    sample_every: int = 1  # one user in so many is also ranked without the rules, to compare


class ItemFacts(NamedTuple):
    """What rules know of the items. `stock` and `categories` go by an item's key."""

    keys: Ints  # for each item index
    stock: Stock | None
    categories: Seen


@dataclass
class ItemShard:
    """The eligible items, or as many as fit in one broadcast. A worker builds its scorer once."""

    items: pa.RecordBatch  # columns: index (ascending), id, popularity, features
    make_scorer: Callable[[pa.RecordBatch], Scorer]
    co_rated: NDArray[np.bool_]  # by item index: whether more than one user rated it
    sink_after: float = 0  # see `sinking`; it acts before the rules
    rules: list[Rule] = field(default_factory=list)  # applied in this order
    unrated_items: list[pa.RecordBatch] = field(default_factory=list)  # those that rules insert
    facts: ItemFacts | None = None
    cap: CategoryCap | None = None  # it acts after the rules

    def users_at_a_time(self, options: ListOptions) -> int:
        return max(1, _ENTRIES_PER_BATCH // (options.k + MOST_OF_A_USER * bool(self.sink_after)))

    def lists_for(self, table: pa.RecordBatch, options: ListOptions) -> pa.RecordBatch:
        """Returns the lists, in `decoding.SCHEMA`, of a batch from `users.with_embeddings`."""
        k, ranked = options.k, partial(self._ranked, options)
        unruled = UserBatch.of(table, self.co_rated, options.seen_by)
        if column := options.columns.seen:
            unruled = unruled.without(self._indices_in(table[column]))
        if options.given:
            found = options.given.candidates(table, self._decoder)
            is_eligible = positions_in(self._decoder.indices, found.items) >= 0
            unruled = unruled._replace(given=where(found, is_eligible))
        users = unruled._replace(only=self._filter(table, options.columns))
        for column in options.columns.shown:
            users = users.without(self._indices_in(table[column]))
        if ignored := Ignored.of(users, self.sink_after):
            lists = ignored.sunk(ranked(users, ignored.depth(k)), k)
        else:
            lists = ranked(users, k)
        for rule in self.rules:
            lists = rule.apply(lists, users, k)
        effects = self._effects(unruled, users, options) if options.effects else Counter()
        if self.cap:
            lists, is_changed = self.cap.apply(lists, users, k, ranked)
            effects["lists_changed_by_max_per_category"] = int(is_changed.sum())
        if options.effects:
            options.effects.add(effects)
        return self._decoder.decode(table["user"], lists)

    def for_unknown_users(self) -> ItemShard:
        """Without the rules that are about one user."""
        return replace(self, rules=[rule for rule in self.rules if isinstance(rule, Boost)])

    def _ranked(self, options: ListOptions, users: UserBatch, k: int) -> Sourced:
        if options.given:
            lists = users.best_given(k)
            best = Sourced(lists, np.full(len(lists.items), options.given.source, np.int8))
            no_model = users._replace(embeddings=pa.nulls(len(users.table), users.embeddings.type))
            return continued(best, self._candidates, no_model, k, True) if options.fill else best
        how = self._candidates, users, k, options.fill
        return continued(options.rerank(users, k), *how) if options.rerank else rank(*how)

    def _filter(self, table: pa.RecordBatch, columns: Columns) -> ItemFilter:
        if not self.facts:
            return EVERY_ITEM
        (keys, stock, categories), nothing = self.facts, Seen.nothing(len(table))
        stores = stock.rows_of(table[columns.stores]) if stock else nothing
        return ItemFilter(keys, stock.bits if stock else NO_STOCK, stores, categories, nothing)

    def _indices_in(self, lists: pa.Array) -> Seen:
        found = self._decoder.indices_of(lists)
        return where(found, found.items >= 0)

    def _effects(self, unruled: UserBatch, users: UserBatch, options: ListOptions) -> Counter[str]:
        """Counts the users' stores, and the entries of sampled lists that rules have replaced."""
        found, table, columns = Counter[str](), users.table, options.columns
        if columns.stores:
            found["users_without_store"] = int((arrow.lengths_of(table[columns.stores]) == 0).sum())
            found["users_of_unknown_stores"] = int((np.diff(users.only.stores.indptr) == 0).sum())
        indices = table["index"].fill_null(-1).to_numpy()
        sample = np.flatnonzero((indices >= 0) & (indices % options.sample_every == 0))
        if len(sample) and (columns.stores or columns.shown):
            users, lists = users.at(sample), self._ranked(options, unruled.at(sample), options.k)[0]
            found["entries_sampled"] = len(lists.items)
            if columns.stores:
                found["sampled_unavailable"] = int((~users.only.allows(lists)).sum())
            if columns.shown:
                found["sampled_shown_earlier"] = int(Lookup(users.seen, lists).is_there().sum())
        return found

    def predictions_for(self, users: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Scores each user's `wanted` item indices, leaving out those that this shard lacks."""
        lengths, items = users["wanted"].value_lengths().to_numpy(), users["wanted"].flatten()
        wanted = Seen(np.concatenate([[0], np.cumsum(lengths)]), items.to_numpy())
        scores = self._candidates.scorer.predict(users["features"], wanted)
        owners = users["user"].take(np.repeat(np.arange(len(users)), lengths))
        columns = {"user": owners, "index": items, "prediction": scores}
        yield pa.record_batch(columns).filter(pa.array(~np.isnan(scores)))

    @cached_property
    def _candidates(self) -> CandidateSources:
        return CandidateSources(self.items, self.make_scorer)

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder([self.items, *self.unrated_items])


Plans = dict[str, tuple[Broadcast[ItemShard], ListOptions]]  # by the list's name, in order


def column_of(name: str) -> str:
    """The column in which later lists find what that one shows."""
    return f"list_{name}"


def lists_from(plans: Plans, users: pa.RecordBatch) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Yields every list of each user, so that a later one can leave out an earlier one's items."""
    step = min(shard.value.users_at_a_time(options) for shard, options in plans.values())
    for start in range(0, len(users), step):
        table = users.slice(start, step)
        for name, (shard, options) in plans.items():
            made = shard.value.lists_for(table, options)
            table = table.append_column(column_of(name), made["items"])
            yield name, made


def is_of(name: str, made: tuple[str, pa.RecordBatch]) -> bool:
    return made[0] == name


def fallbacks_from(plans: Plans, user: pa.RecordBatch) -> Iterator[tuple[str, pa.RecordBatch]]:
    """As `lists_from`, for the row of a user of whom nothing is known."""
    for name, (shard, options) in plans.items():
        plain = options._replace(rerank=None, effects=None, fill=options.fill or not options.given)
        made = shard.value.for_unknown_users().lists_for(user, plain)
        user = user.append_column(column_of(name), made["items"])
        yield name, made


def predictions_from(
    shard: Broadcast[ItemShard], users: pa.RecordBatch
) -> Iterator[pa.RecordBatch]:
    return shard.value.predictions_for(users)
