"""One night of the simulated job without Spark, whose fixed costs would be an hour for ten seeds.

ALS, the position model, sinking and exploration are the job's own code. pandas makes the sums that
Spark would, and the bounds on influence are left out.
"""

from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from recsys_spark import matrix
from recsys_spark.dataset.histories import EVERY_EVENT, day_number
from recsys_spark.dataset.shown import ItemClicks
from recsys_spark.engine import arrow
from recsys_spark.ingest.impressions.exposure import fit_examination
from recsys_spark.models.factors import DotProductScorer
from recsys_spark.recommend.item_shard import ItemShard, ListOptions
from recsys_spark.recommend.rules import explore_pool
from recsys_spark.recommend.rules.discount_step import DiscountStep

SUMS = ["exposure", "clicks"]


def lists_of(config, day: date) -> pd.DataFrame:
    events, catalogue = map(pd.read_parquet, (config.source.path, config.catalogue.path))
    events["day"] = events["time"].to_numpy("datetime64[D]").astype(int)
    pairs = events.groupby(["user", "item"], as_index=False)["day"].agg(["size", "max"])
    (owners, users), (columns, rated) = (
        pd.factorize(pairs[name], sort=True) for name in ("user", "item")
    )
    ratings = np.log2(1 + pairs["size"].to_numpy(np.float32))
    rows = sparse.csr_array((ratings, (owners, columns)))
    model = matrix.fit(rows, **config.model.model_dump(exclude={"name"}, exclude_unset=True))

    ids = pd.Index(np.append(rated, np.setdiff1d(catalogue["item"], rated)))
    categories, shown = catalogue.set_index("item")["category"], _shown(config, day)
    shown = shown.assign(
        index=ids.get_indexer(shown["item"]), category=shown["item"].map(categories)
    )
    by_category = shown.groupby(["user", "category"], as_index=False)[SUMS].sum()
    packed = {
        "items": columns.astype("i4"),
        "ratings": ratings,
        "days": pairs["max"].to_numpy("i4"),
    }
    table = {
        "user": users.astype(str).tolist(),
        **{name: arrow.pack_cells(rows.indptr, values) for name, values in packed.items()},
        "also_seen": [b""] * len(users),
        "source": np.zeros(len(users), np.int8),
        "features": arrow.rows_as_lists(model.user_factors),
        "shown": _by_user(shown[shown["index"] < len(rated)], users, "exposure", "index", "clicks"),
        "shown_by_category": _by_user(by_category, users, "category", *SUMS),
    }
    recent = np.bincount(columns, ratings * (np.exp2((pairs["max"] - day_number(day)) / 7) + 0.01))
    items = {
        "index": np.arange(len(rated), dtype=np.int32),
        "id": rated.astype(str).tolist(),
        "popularity": recent.astype(np.float32),
        "features": arrow.rows_as_lists(model.item_factors),
    }
    counts, scorer = (
        np.bincount(columns, minlength=len(ids)),
        partial(DotProductScorer, config.model.rank),
    )
    shard = ItemShard(pa.record_batch(items), scorer, counts > 1, len(rated))
    if config.recommend.sink_after:
        shard.add(DiscountStep(config.recommend.sink_after))
    if explore := config.recommend.explore:
        exposure, clicks = (np.bincount(shown["index"], shown[name], len(ids)) for name in SUMS)
        sums = ItemClicks(exposure, clicks, clicks.sum() / max(exposure.sum(), 1))
        labels = pa.array([[each] for each in categories[ids]])
        known = explore_pool.Inventory(pa.array(ids.astype(str)), labels, counts, sums)
        how = explore.share, 0.0, day_number(day), np.random.default_rng(day_number(day))
        step = explore_pool.build(known, shard.items["index"], shard.number, *how)
        shard.add(step)
    made = shard.lists_for(
        pa.record_batch(table), ListOptions(config.recommend.k, EVERY_EVENT, True)
    )
    return made.to_pandas()


def _shown(config, day: date) -> pd.DataFrame:
    """Columns: user, item, exposure, clicks."""
    if not any(Path(config.impressions.log.path).iterdir()):
        return pd.DataFrame(np.empty((0, 4), int), columns=["user", "item", *SUMS])
    log = pd.read_parquet(config.impressions.log.path)
    cells = log["item"].to_numpy(), log["position"].to_numpy() - 1
    examination = fit_examination(*cells, np.ones(len(log)), log["clicks"].to_numpy(float))
    decay = np.exp2((log["time"] - pd.Timestamp(day)).dt.days / config.impressions.half_life_days)
    log = log.assign(exposure=decay * examination[cells[1]], clicks=decay * log["clicks"])
    return log.groupby(["user", "item"], as_index=False)[SUMS].sum()


def _by_user(rows: pd.DataFrame, users: pd.Index, *names: str) -> pa.Array:
    """Returns a list of structs for each user. The rows must be in the order of their users."""
    types = {"category": pa.string(), "index": pa.int32()}
    fields = [pa.array(rows[name].tolist(), types.get(name, pa.float32())) for name in names]
    indptr = np.append(np.searchsorted(rows["user"], users), len(rows))
    return arrow.to_lists(indptr, pa.StructArray.from_arrays(fields, names))
