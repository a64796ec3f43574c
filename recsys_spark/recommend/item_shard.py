"""The executors' half of the recommend stage: one task takes users through all four steps."""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Counts, Shared
from recsys_spark.kernels.arrays import Floats, Ints, positions_in
from recsys_spark.kernels.item_filter import EVERY_ITEM
from recsys_spark.kernels.lists import Lists, Lookup, Ragged, row_ids, taken, where
from recsys_spark.models.base import Scorer
from recsys_spark.models.embedders import Embedder
from recsys_spark.recommend import new_items
from recsys_spark.recommend.decoding import Decoder
from recsys_spark.recommend.given import Given
from recsys_spark.recommend.groups.choice import MemberChoice
from recsys_spark.recommend.groups.progress import new_episodes, with_new_episodes
from recsys_spark.recommend.ranking import CandidateSources, Rerank, SubsetScorer, continued, rank
from recsys_spark.recommend.sources import ListSource, Sourced
from recsys_spark.recommend.user_batch import Draft, ItemFacts, Ranking, Step, UserBatch

PREDICTIONS = "user string, index int, prediction float"

_ENTRIES_PER_BATCH = 1_000_000
_CANDIDATES_OF_A_USER = 500  # about as many as a ranker's sources find
_NO_ITEMS = pa.record_batch([[], []], arrow.parse_schema("index int, id string"))


class ListColumns(NamedTuple):
    """The columns of the users' rows that one list reads. Each holds lists of text."""

    stores: str | None = None
    seen: str | None = None  # the ids of the seen items that have no index in the histories
    shown: tuple[str, ...] = ()  # the ids in each earlier list that this one leaves out


class ListOptions(NamedTuple):
    """The lists' length, what makes an item seen, whether to add popular ones, and any ranker."""

    k: int
    seen_by: int  # from `Dataset.seen_by`
    fill: bool
    rerank: Rerank | None = None
    given: Given | None = None  # in place of the model and the ranker
    columns: ListColumns = ListColumns()
    effects: Counts | None = None  # gets what the rules change
    sample_every: int = 1  # one user in so many is also ranked without the rules, to compare
    for_unknown_users: bool = False


@dataclass
class ItemShard:
    """The eligible items, or as many as can be shared at once. A worker builds its scorer once."""

    items: pa.RecordBatch  # columns: index (ascending), id, popularity, features
    make_scorer: Callable[[pa.RecordBatch], Scorer]
    co_rated: NDArray[np.bool_]  # by item index: whether more than one user rated it
    next_index: int  # the first that no item has
    facts: ItemFacts | None = None
    choice: MemberChoice | None = None  # if there are groups

    # The items without a rating that a list may hold.
    unrated: pa.RecordBatch = field(default_factory=lambda: _NO_ITEMS)  # columns: index, id
    new_items: pa.RecordBatch | None = None  # those of the catalogue, from `NewItems.as_items`
    embed_content: Embedder | None = None  # gives the users' embeddings for those
    fills_with_new: bool = False
    ranks_new_items: bool = False  # whether the list's ranker has learned to
    counted_as_new: Ints | None = None  # ascending indices, whose entries the run counts

    # The rules set these.
    steps: list[tuple[Step, bool]] = field(default_factory=list)  # as `add` takes them, in order
    further_entries: int = 0  # how many items beyond K the steps may rank for one user
    more_candidates: Callable[[Ragged, UserBatch, int, Ranking], Sourced] | None = None

    def add(self, step: Step, is_personal: bool = False) -> None:
        """A personal step is left out of the lists for unknown users."""
        self.steps.append((step, is_personal))

    def number(self, ids: pa.Array) -> Ints:
        """Returns the indices of distinct items without a rating, which a list may then hold."""
        others = ids.filter(pc.invert(pc.is_in(ids, self.unrated["id"])))
        added = {"index": self.next_index + np.arange(len(others), dtype=np.int32), "id": others}
        both = [self.unrated, pa.record_batch(added, _NO_ITEMS.schema)]
        self.unrated = arrow.one_batch(pa.Table.from_batches(both))
        self.next_index += len(others)
        return self.unrated["index"].take(pc.index_in(ids, self.unrated["id"])).to_numpy()

    def unrated_ids(self, indices: pa.Array) -> pa.Array:
        """The reverse of `number`."""
        return self.unrated["id"].take(pc.index_in(indices, self.unrated["index"]))

    def users_at_a_time(self, options: ListOptions) -> int:
        candidates = _CANDIDATES_OF_A_USER * bool(options.rerank and self.steps)
        return max(1, _ENTRIES_PER_BATCH // (options.k + max(self.further_entries, candidates)))

    def lists_for(self, table: pa.RecordBatch, options: ListOptions) -> pa.RecordBatch:
        """Returns the lists, in `decoding.SCHEMA`, of a batch from `users.with_embeddings`."""
        users = self.users_for(table, options)
        unruled = users._replace(only=EVERY_ITEM)
        for column in options.columns.shown:
            users = users.without(self._indices_in(table[column]))
        if options.rerank and self.steps:
            users = users._replace(given=self._scored_candidates(users, options))
        ranked = partial(self._ranked, options)
        draft = Draft(users, options.k, ranked, self._decoder.encode_ids, self.embed_content)
        for step, is_personal in self.steps:
            if not (is_personal and options.for_unknown_users):
                step(draft)
        if options.effects:
            draft.counts.update(self._effects(unruled, users, options))
            draft.counts.update(self._new_entries(draft.lists.lists))
            options.effects.add(draft.counts)
        return self.decode(users, draft.lists)

    def decode(self, users: UserBatch, made: Sourced) -> pa.RecordBatch:
        members = self.choice.members_for(users, made.lists) if self.choice else None
        return self._decoder.decode(users.table["user"], made, members)

    def users_for(self, table: pa.RecordBatch, options: ListOptions) -> UserBatch:
        """Returns the users with their seen items, filters, and any candidates of their rows."""
        users = UserBatch.from_table(table, self.co_rated, options.seen_by)
        if column := options.columns.seen:
            users = users.without(self._indices_in(table[column]))
        if self.facts:
            users = users._replace(only=self.facts.filter_for(table, options.columns.stores))
        if self.choice:
            users = self.choice.prepared(users)
        if not options.given:
            return users
        found = options.given.candidates(users.table, self._decoder)
        found = where(found, positions_in(self._decoder.indices, found.items) >= 0)
        sources = np.full(len(found.items), options.given.source, np.int8)
        return users._replace(given=Sourced(found, sources))

    def _scored_candidates(self, users: UserBatch, options: ListOptions) -> Sourced:
        """The ranker scores only once, since a second retrieval would change its features."""
        assert options.rerank
        if not (missing := self.more_candidates):
            return options.rerank(users, None)
        by_model = partial(rank, self._candidates, fill=options.fill)
        return options.rerank(users, None, lambda of, some: missing(of, some, options.k, by_model))

    def _ranked(self, options: ListOptions, users: UserBatch, k: int) -> Sourced:
        """Returns the rated items and any that the ranker places, and then any new items."""
        made = self._by_models(options, users, k)
        if self.choice and not options.given:
            made = self._with_new_episodes(made, users, k)
        room = k - np.diff(made.lists.indptr)
        if not (options.fill and self.fills_with_new and room.any()):
            return made
        assert self.embed_content
        rest = users.without(made.lists).at(short := np.flatnonzero(room))
        more = self._new_scorer.top_k(self.embed_content(rest.table), rest.seen, k, True, rest.only)
        more = taken(more, room[short])
        sources = np.full(len(more.items), ListSource.NEW, np.int8)
        return made.followed_by(Sourced(more, sources).among(short, len(room)))

    def _with_new_episodes(self, made: Sourced, users: UserBatch, k: int) -> Sourced:
        """A new episode reaches its followers whatever the models make of its series."""
        found = new_episodes(users.table)
        found = where(found, positions_in(self._decoder.indices, found.items) >= 0)
        if not len(found.items):
            return made
        waiting = users._replace(given=Sourced(found, np.zeros(len(found.items), np.int8)))
        return with_new_episodes(made, waiting.best_given((k + 1) // 2).lists, k)

    def _by_models(self, options: ListOptions, users: UserBatch, k: int) -> Sourced:
        if options.given:
            no_model = users._replace(embeddings=pa.nulls(len(users.table), users.embeddings.type))
            best = users.best_given(k)
            return continued(best, self._candidates, no_model, k, True) if options.fill else best
        if not options.rerank:
            return rank(self._candidates, users, k, options.fill)
        best = users.best_given(k) if users.given else options.rerank(users, k)
        return continued(best, self._candidates, users, k, options.fill)

    def _indices_in(self, lists: pa.Array) -> Ragged:
        found = self._decoder.encode_ids(lists)
        return where(found, found.items >= 0)

    def _effects(self, unruled: UserBatch, users: UserBatch, options: ListOptions) -> Counter[str]:
        """Counts the users' stores, and the entries of sampled lists that rules have replaced."""
        found, table, columns = Counter[str](), users.table, options.columns
        indices = table["index"].fill_null(-1).to_numpy()
        if columns.stores:  # only users with ratings count, whom the others may far outnumber
            named, stocked = (
                arrow.list_lengths(table[columns.stores]),
                np.diff(users.only.stores.indptr),
            )
            found["users_without_store"] = int((named[indices >= 0] == 0).sum())
            found["users_of_unknown_stores"] = int((stocked[indices >= 0] == 0).sum())
        sample = np.flatnonzero((indices >= 0) & (indices % options.sample_every == 0))
        if len(sample) and (columns.stores or columns.shown):
            users, lists = users.at(sample), self._ranked(options, unruled.at(sample), options.k)[0]
            found["entries_sampled"] = len(lists.items)
            if columns.stores:
                found["sampled_unavailable"] = int((~users.only.allows(lists)).sum())
            if columns.shown:
                found["sampled_shown_earlier"] = int(Lookup(users.seen, lists).is_there().sum())
        return found

    def _new_entries(self, lists: Lists) -> dict[str, int]:
        if self.counted_as_new is None:
            return {}
        owners = row_ids(lists)[positions_in(self.counted_as_new, lists.items) >= 0]
        return {"entries_of_new_items": len(owners), "lists_with_new_items": len(np.unique(owners))}

    def indices_for(self, ids: pa.Array) -> Ints:
        """Returns the distinct indices of those of `ids` that a list may hold."""
        found = self._decoder.encode_ids(pa.array([ids], pa.list_(ids.type))).items
        return np.intersect1d(found, self._decoder.indices)

    def model_scores(self, users: UserBatch, wanted: Ragged) -> Floats:
        """Scores these items by the main model, or those without a rating by their content."""
        scores = np.zeros(len(wanted.items), np.float32)
        if (is_rated := positions_in(self.items["index"].to_numpy(), wanted.items) >= 0).any():
            scorer = self._candidates.scorer
            scores[is_rated] = scorer.predict(users.embeddings, where(wanted, is_rated))
        if self.new_items and self.embed_content:
            is_new = positions_in(self._new_scorer.indices, wanted.items) >= 0
            profiles = self.embed_content(users.table)
            scores[is_new] = self._new_scorer.predict(profiles, where(wanted, is_new))
        return np.nan_to_num(scores)

    def predictions_for(self, users: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Scores each user's `wanted` item indices, leaving out those that this shard lacks."""
        lengths, items = users["wanted"].value_lengths().to_numpy(), users["wanted"].flatten()
        wanted = Ragged(np.concatenate([[0], np.cumsum(lengths)]), items.to_numpy())
        scores = self._candidates.scorer.predict(users["features"], wanted)
        owners = users["user"].take(np.repeat(np.arange(len(users)), lengths))
        columns = {"user": owners, "index": items, "prediction": scores}
        yield pa.record_batch(columns).filter(pa.array(~np.isnan(scores)))

    def __getstate__(self) -> dict[str, Any]:
        """A step may be a nested function, which only cloudpickle can send."""
        from pyspark import cloudpickle  # only Spark pickles a shard

        return vars(self) | {"steps": cloudpickle.dumps(self.steps)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, steps=pickle.loads(state["steps"]))

    @cached_property
    def _candidates(self) -> CandidateSources:
        return CandidateSources(self.items, self.make_scorer)

    @cached_property
    def _new_scorer(self) -> SubsetScorer:
        return SubsetScorer(self.new_items, new_items.make_scorer)

    @cached_property
    def _decoder(self) -> Decoder:
        members = None
        if self.choice:
            ids, groups = self.choice.members[:2]
            members = pa.record_batch({"id": ids, "index": self.choice.items[groups]})
        return Decoder([self.items, self.unrated], members)


Plans = dict[str, tuple[Shared[ItemShard], ListOptions]]  # by the list's name, in order


def list_column(name: str) -> str:
    """The column in which later lists find what that one shows."""
    return f"list_{name}"


def lists_from(plans: Plans, users: pa.RecordBatch) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Yields every list of each user, so that a later one can leave out an earlier one's items."""
    step = min(shard.value.users_at_a_time(options) for shard, options in plans.values())
    for start in range(0, len(users), step):
        table = users.slice(start, step)
        for name, (shard, options) in plans.items():
            made = shard.value.lists_for(table, options)
            table = table.append_column(list_column(name), made["items"])
            yield name, made


def lists_named(name: str, made: tuple[str, pa.RecordBatch]) -> list[pa.RecordBatch]:
    return [made[1]] if made[0] == name else []


def one_list(
    shard: Shared[ItemShard], options: ListOptions, users: pa.RecordBatch
) -> Iterator[pa.RecordBatch]:
    return (lists for _, lists in lists_from({"": (shard, options)}, users))


def predictions_from(shard: Shared[ItemShard], users: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    return shard.value.predictions_for(users)


def best_known(
    kept: list[str], neutral: float, mean: float, pairs: pa.RecordBatch
) -> list[pa.RecordBatch]:
    """Completes `prediction` from the item's `popularity` and `ratings`, or else with `mean`."""
    sums, counts, scores = (
        pairs[name].cast(pa.float64()) for name in ("popularity", "ratings", "prediction")
    )
    predictions = pc.coalesce(scores, pc.add(pc.divide(sums, counts), neutral), mean)
    return [arrow.with_columns(pairs.select(kept), prediction=predictions)]
