"""Predicts ratings for given (user, item) pairs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce

import pyarrow as pa

from recsys_spark.config.recommend import Recommend
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Cache, Table
from recsys_spark.models.base import Model, ScoresByDay
from recsys_spark.recommend.item_shard import PREDICTIONS, best_known, predictions_from
from recsys_spark.recommend.sharding import item_shards
from recsys_spark.recommend.side_tables import SideTables


@contextmanager
def predict(data: Dataset, model: Model, pairs: Table) -> Iterator[Table]:
    """Adds `prediction` to a table of user and item ids. It is valid until the context ends.

    Where the model has no score, the prediction is the item's mean rating, or else the global mean.
    A time-aware model also needs each pair's `day`.
    """
    stats = data.items.table.join(data.item_stats.select("index", "popularity", "ratings"), "index")
    indexed = pairs.join(stats.select("index", "popularity", "ratings", item="id"), "item", "left")
    with Cache(data.engine) as cache:
        known = indexed.where("index")
        if isinstance(model, ScoresByDay):
            scores = _on_their_days(data, model, known)
        else:
            scores = _from_shards(data, model, known, cache)
        fill = partial(best_known, pairs.columns, data.neutral, data.mean_rating())
        schema = pairs.schema.append(pa.field("prediction", pa.float64()))
        yield indexed.join(scores, ["user", "index"], "left").map(fill, schema)


def _from_shards(data: Dataset, model: Model, pairs: Table, cache: Cache) -> Table:
    every_item = Recommend.model_validate({"min_item_ratings": 1, "sink_after": 0})
    features = data.users.table.join(model.user_embeddings, "index").select("features", user="id")
    users = pairs.select("user", "index").group_by("user", "wanted").join(features, "user")
    shards = item_shards(data, model, every_item, SideTables(), cache)
    parts = (users.map(partial(predictions_from, shard), PREDICTIONS) for shard in shards)
    return reduce(lambda a, b: a.union(b), parts)


def _on_their_days(data: Dataset, model: ScoresByDay, pairs: Table) -> Table:
    dated = pairs.select("day", id="user", item="index").join(
        data.users.table.select("id", user="index"), "id"
    )
    schema = arrow.parse_schema("day int, id string, item int, user int")
    scored = model.scores_on_days(dated.map(lambda rows: [rows.cast(schema)], schema))
    return scored.select("prediction", user="id", index="item")
