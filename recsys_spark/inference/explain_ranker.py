"""Explains a ranker's score for one user and item, by the code that made the lists."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.config.recommend import MAIN, Recommend
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.shown import with_shown
from recsys_spark.engine.base import Cache
from recsys_spark.engine.in_process import InProcess
from recsys_spark.kernels.lists import Ragged
from recsys_spark.recommend.groups.building import member_choice
from recsys_spark.recommend.rules.availability import stock_of_user
from recsys_spark.recommend.rules.stock import Stock
from recsys_spark.recommend.sharding import ranker_items
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.sources import ListSource
from recsys_spark.recommend.stored_filters import stored_filters
from recsys_spark.recommend.user_batch import ItemFacts, UserBatch
from recsys_spark.runs import models
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.runs.store import Run
from recsys_spark.two_stage.features import IDS, build_features
from recsys_spark.two_stage.model import load_two_stage
from recsys_spark.two_stage.retrieval import Candidates, retrieve


def reasons(
    run: Run,
    history: pa.RecordBatch,
    item_id: str,
    exclude_seen: bool | list[str],
    limit: int,
    is_listed: bool,
) -> dict[str, Any]:
    """Returns the item's rank in each source, and the `limit` largest parts of its score.

    The score is None if the item was no candidate. Two further rows make the parts add up to it.
    """
    data, user = open_dataset(run), history["user"][0].as_py()
    model = load_two_stage(run, models.load(run, data.engine))
    assert model
    trained, engine, rules = model.ranker, InProcess(), run.manifest.list_rules
    tables, item = stored_filters(run, data), data.all_ids.index(item_id).as_py()
    eligible = ranker_items(data, model.ensemble.main, rules, tables)
    sent = model.ensemble.share(data, eligible["index"], Cache(engine))
    row = engine.table(history).with_constants(source=pa.scalar(int(ListSource.MODEL), pa.int8()))
    row = with_shown(
        row, data.items.table, data.shown.where("user", user, user) if data.shown else None
    )
    context, table = sent.context.value, sent.with_embeddings(row).collect()
    users = UserBatch.from_table(table, context.co_rated, data.seen_by(exclude_seen))
    if stock := _stock_facts(run, user, data, tables):
        no_stores = pa.record_batch({"stores": pa.array([[]], pa.list_(pa.string()))})
        users = users._replace(only=stock.filter_for(no_stores, "stores"))
    settings = Recommend(exclude_seen=exclude_seen)
    choice = member_choice(data, settings, tables, data.all_ids, stock)
    (candidates,) = retrieve(sent.sources, choice.prepared(users) if choice else users)
    found = {"chosen": run.manifest.ranked_by, "ranks": _ranks(candidates, item)}
    if not found["ranks"]:
        facts = run.manifest.served_lists.get(MAIN)
        if item < 0 or not (is_listed and facts and "max_per_category" in facts.applied):
            return found | {"score": None, "reasons": []}
        candidates = candidates.with_more(Ragged(np.arange(2), np.array([item], np.int32)))
    features, at = build_features(candidates, context), candidates.items.items.tolist().index(item)
    values = np.array([features[name]()[at] for name in trained.features], np.float32)
    usual, parts = trained.contributions(values)
    order = np.argsort(-np.abs(parts), kind="stable")
    rows: list[tuple[str, float | None, float]] = [
        (trained.features[at], float(values[at]), parts[at]) for at in order[:limit]
    ]
    rows += [
        ("other features", None, parts[order[limit:]].sum()),
        ("the average candidate", None, usual),
    ]
    listed = [
        {"feature": name, "value": None if name in IDS else value, "contribution": float(size)}
        for name, value, size in rows
        if size
    ]
    return found | {"score": float(usual + parts.sum()), "reasons": listed}


def _ranks(candidates: Candidates, item: int) -> dict[str, int]:
    lists = {label: source.lists.items.tolist() for label, source in candidates.sources.items()}
    return {label: items.index(item) + 1 for label, items in lists.items() if item in items}


def _stock_facts(run: Run, user: str, data: Dataset, tables: SideTables) -> ItemFacts | None:
    """The main list's `availability` for that user, as the stock of a user without a store."""
    if not (folder := tables.folders.get("availability")):
        return None
    bits, unknown = stock_of_user(run, folder, user)[1], len(tables.known_ids)
    keys = pc.index_in(data.all_ids, tables.known_ids).fill_null(unknown).to_numpy()
    stock = Stock(pa.array([], pa.string()), bits[None, :])
    return ItemFacts(keys, stock, Ragged.nothing(unknown + 1))
