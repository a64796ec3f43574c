"""Makes a stored run's main list for one history at a time, in this process."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from recsys_spark.config.recommend import MAIN, Recommend
from recsys_spark.dataset.dataset import Dataset, IdMap
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Cache, Table, no_rows
from recsys_spark.engine.in_process import InProcess
from recsys_spark.errors import ConfigError
from recsys_spark.inference.visits import Visit, expanded
from recsys_spark.models.base import Model
from recsys_spark.models.embedders import Embedder, nothing
from recsys_spark.models.registry import spec_class
from recsys_spark.recommend.new_item_tables import eligible_ids, read_item_content, with_new_items
from recsys_spark.recommend.requests import ListRequest, Recommender
from recsys_spark.recommend.rules.base import CONTENT
from recsys_spark.recommend.sharding import ShardParts
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.stage import ListJob
from recsys_spark.recommend.stored_filters import stored_filters
from recsys_spark.recommend.users import unknown_users
from recsys_spark.runs import models
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.runs.store import Run
from recsys_spark.two_stage.model import load_two_stage

_RULES_OF_A_VISITOR = "fresh", "new_items_share", "recent_releases_share", "max_per_category"


def main_embedder(run: Run, recommender: Recommender) -> Embedder:
    """Returns what gives the main model's embedding of a new history."""
    data, model, _ = recommender
    kind = spec_class(model.summary)
    if not kind.is_personal:
        return partial(nothing, model.item_embeddings.schema.field("features").type)
    if not (embed := kind.fold_in(model, data)):
        raise ConfigError(f"The model of run {run.id}, {kind.name}, cannot score a new history.")
    return embed


class StoredList:
    """The run's models and the rules of its main list, prepared once as a task would have them."""

    def __init__(self, run: Run) -> None:
        known = open_dataset(run, InProcess(threads=1))
        model, self.settings = models.load(run, known.engine), _stored_settings(run)
        ranker = load_two_stage(run, model)
        rankers = {MAIN: ranker.folding_in(known)} if ranker else {}
        self.embed = main_embedder(run, Recommender(known, model))
        self.data, model = _without_users(known, model)
        tables = _stored_tables(run, self.data, self.settings)
        request = ListRequest(self.settings, tables)
        job = ListJob(Recommender(self.data, model, rankers), {MAIN: request}, Cache(known.engine))
        (shard,), self._schema = job.shards[MAIN], job.users.schema
        self._shard, self._options = shard.value, job.options[MAIN]._replace(effects=None)
        parts = ShardParts(self._shard, self.data, model, self.settings, tables)
        found = (
            rule.visitor_columns(getattr(self.settings, rule.key), parts)
            for rule in self.settings.reorderings()
        )
        self._rule_columns = [each for each in found if each]

    def make(self, visit: Visit, k: int, store: str) -> dict[str, float]:
        """Returns the scores of the list's items, in its order. It may have more than `k`."""
        row, options = self._row(visit, store), self._options
        found: dict[str, float] = {}
        # Rules place their items by a list's length, so a longer list begins with the night's.
        lengths = {max(k, options.k), *[options.k] * bool(self._shard.steps)}
        for length in sorted(lengths):
            made = self._shard.lists_for(row, options._replace(k=length))
            entries = (made[name].flatten().to_pylist() for name in ("items", "scores"))
            found |= {
                item: score for item, score in zip(*entries, strict=True) if item not in found
            }
        return found

    def _row(self, visit: Visit, store: str) -> pa.RecordBatch:
        names, columns = self._options.columns, {}
        for name in set(self._schema.names) & set(visit.history.schema.names):
            columns[name] = visit.history[name]
        for rule_columns in self._rule_columns:
            columns |= rule_columns(visit.liked, visit.seconds)
        if names.seen:
            columns[names.seen] = pa.array([visit.unknown], pa.list_(pa.string()))
        stores = pa.array([store or None], pa.string())
        row = unknown_users(self._schema, stores, [names.stores] if names.stores else [])
        return arrow.with_columns(row, **columns, features=self.embed(visit.history))


def _without_users(data: Dataset, model: Model) -> tuple[Dataset, Model]:
    """No table with a row for each user is ever read."""

    def emptied(table: Table) -> Table:
        return no_rows(data.engine, table.schema)

    users, shown = IdMap(emptied(data.users.table), 0), emptied(data.shown) if data.shown else None
    data = replace(data, users=users, histories=emptied(data.histories), shown=shown)
    return data, replace(model, user_embeddings=emptied(model.item_embeddings))


def _stored_settings(run: Run) -> Recommend:
    """The main list's settings, but for exploration and those that only name tables."""
    manifest, facts = run.manifest, run.manifest.served_lists.get(MAIN)
    written = manifest.config.get("recommend", {})
    keys = ["fill", *_RULES_OF_A_VISITOR * run.has(CONTENT)]
    keys += ["exclude_seen"] * (not written.get("only_seen"))
    values = {
        key: expanded(run, f"recommend.{key}", written[key]) for key in keys if key in written
    }
    if facts and "boost" in facts.tables:
        share = {key: value for key, value in written["boost"].items() if key == "share"}
        values["boost"] = {
            "path": "stored",
            "column": "id",
            **expanded(run, "recommend.boost", share),
        }
    rules = manifest.list_rules.model_dump(include={"k", "min_item_ratings", "recent_popularity"})
    return Recommend.model_validate(values | rules)


def _stored_tables(run: Run, data: Dataset, settings: Recommend) -> SideTables:
    unrated = no_rows(data.engine, "user string, item string, behaviours int")
    tables = replace(stored_filters(run, data), unrated=unrated)
    for rule in settings.reorderings():
        tables = rule.restore(run, data, tables)
    facts = run.manifest.served_lists.get(MAIN)
    if not (
        run.has(CONTENT) and (settings.new_items_share or (facts and "new_items" in facts.effects))
    ):
        return tables
    stored = run.table(CONTENT, data.engine)
    ids = eligible_ids(stored, data, {MAIN: tables})
    if not (content := read_item_content(stored, data, ids)):
        return tables
    fill = bool(facts and facts.fills_with_new)
    return with_new_items(tables, content, ids[MAIN], settings.min_item_ratings, fill)
