"""The benchmarks' behaviour tables.

A table is a folder with log/ (Parquet: user, item, plays) and held_out.parquet (user, item).
"""

import hashlib
from dataclasses import astuple, dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyarrow import csv

TASTES = 512
TASTES_PER_USER = 3
TEST_USERS = 50_000
REPEATS = 0.1  # of pairs have a second row
ROWS_PER_FILE = 1_400_000
USERS_AT_A_TIME = 100_000

Keys = NDArray[np.int64]  # a pair is user * items + item


@dataclass(frozen=True)
class Size:
    users: int
    items: int
    pairs: int
    id_length: int = 15


def synthetic(folder: Path, size: Size) -> Path:
    """Heavy-tailed activity and popularity, and tastes that can be learned. Rows are shuffled."""
    folder /= "-".join(map(str, (*astuple(size), TEST_USERS)))  # so that no stale table is reused
    if (folder / "held_out.parquet").exists():
        return folder
    random = np.random.default_rng(0)
    tastes = _tastes(random, size.items)
    parts, held_out = [], np.empty(0, np.int64)
    for first in range(0, size.users, USERS_AT_A_TIME):
        users = min(USERS_AT_A_TIME, size.users - first)
        keys, spare = _pairs(random, tastes, users, size.pairs * users // size.users)
        parts.append(keys + first * size.items)
        if first == 0:
            held_out = spare[spare // size.items < TEST_USERS]
    keys = np.concatenate([*parts, *(random.choice(p, int(REPEATS * len(p))) for p in parts)])
    random.shuffle(keys)
    user_ids, item_ids = _ids("user", size.users, size.id_length), _ids("item", size.items, 12)

    def as_table(some: Keys) -> pa.Table:
        users, items = np.divmod(some, size.items)
        return pa.table({"user": user_ids.take(users), "item": item_ids.take(items)})

    (folder / "log").mkdir(parents=True, exist_ok=True)
    for number, some in enumerate(np.array_split(keys, max(2, len(keys) // ROWS_PER_FILE + 1))):
        plays = pa.array(random.geometric(0.7, len(some)).astype(np.int32))
        pq.write_table(
            as_table(some).append_column("plays", plays), folder / f"log/{number}.parquet"
        )
    pq.write_table(as_table(held_out), folder / "held_out.parquet")
    return folder


def _tastes(random: np.random.Generator, items: int) -> NDArray[np.float64]:
    """For each taste, the cumulative odds of the items."""
    popularity = 1 / (random.permutation(items) + 10.0) ** 0.9
    affinity = random.normal(size=(TASTES, 32)) @ random.normal(size=(32, items)) / np.sqrt(32)
    odds = np.cumsum(popularity * np.exp(2 * affinity), axis=1)
    return odds / odds[:, -1:]


def _pairs(
    random: np.random.Generator, tastes: NDArray[np.float64], users: int, pairs: int
) -> tuple[Keys, Keys]:
    """Exactly `pairs` distinct pairs with every user in one, and a tenth as many to hold out."""
    items = tastes.shape[1]
    activity = random.lognormal(0, 1, users)
    own_tastes = random.integers(TASTES, size=(users, TASTES_PER_USER))

    def draw(who: Keys) -> Keys:
        taste = own_tastes[who, random.integers(TASTES_PER_USER, size=len(who))]
        order = np.argsort(taste, kind="stable")
        sizes = np.bincount(taste, minlength=TASTES)
        chosen = [
            odds.searchsorted(random.random(n)) for odds, n in zip(tastes, sizes, strict=True)
        ]
        return who[order] * items + np.concatenate(chosen)

    firsts, others = draw(np.arange(users)), np.empty(0, np.int64)
    wanted = pairs - users
    while len(others) < wanted + pairs // 10:
        who = np.repeat(np.arange(users), random.multinomial(pairs // 2, activity / activity.sum()))
        others = pd.unique(np.concatenate([firsts, others, draw(who)]))[users:]
    random.shuffle(others)
    return np.concatenate([firsts, others[:wanted]]), others[wanted : wanted + pairs // 10]


def _ids(kind: str, count: int, length: int) -> pa.Array:
    digests = (hashlib.sha256(f"{kind} {number}".encode()) for number in range(count))
    return pa.array(digest.hexdigest()[:length] for digest in digests)


def with_times(table: Path) -> Path:
    """The table's log with a column `time`, spread at random over 90 days."""
    if "time" in pq.read_schema(table / "log/0.parquet").names:
        return table / "log"
    folder, random = table / "timed", np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    for file in sorted((table / "log").iterdir()):
        if not (folder / file.name).exists():
            log = pq.read_table(file)
            seconds = 1_767_225_600 + random.integers(90 * 86_400, size=len(log))
            times = pa.array(seconds * 10**6, pa.timestamp("us", "UTC"))
            pq.write_table(log.append_column("time", times), folder / file.name)
    return folder


def as_csv(table: Path) -> Path:
    """The table's log as CSV files without quotes."""
    folder = table / "csv"
    folder.mkdir(exist_ok=True)
    for file in (table / "log").iterdir():
        if not (copy := folder / f"{file.stem}.csv").exists():
            csv.write_csv(
                pq.read_table(file),
                copy,
                csv.WriteOptions(quoting_style="none", quoting_header="none"),
            )
    return folder


def gowalla(folder: Path, datasets: Path) -> Path:
    """The LightGCN paper's split of the Gowalla check-ins."""
    (folder / "log").mkdir(parents=True, exist_ok=True)
    train, test = (
        pd.read_csv(
            datasets / f"gowalla/{name}.csv.gz", dtype=str, header=0, names=["user", "item"]
        )
        for name in ("train", "test")
    )
    for half in (0, 1):
        train[half::2].assign(plays=1).to_parquet(folder / f"log/{half}.parquet", index=False)
    test.to_parquet(folder / "held_out.parquet", index=False)
    return folder


def brunch(folder: Path, datasets: Path) -> Path:
    """Reads of blog articles up to 2019-01-30. Held out are known users' new ones of the day after.

    The log has times, so it is its own `with_times`.
    """
    if (folder / "held_out.parquet").exists():
        return folder
    (folder / "log").mkdir(parents=True, exist_ok=True)
    pd.read_parquet(datasets / "brunch/articles.parquet").to_parquet(folder / "articles.parquet")
    reads = pd.read_parquet(datasets / "brunch/reads").set_axis(["user", "item", "time"], axis=1)
    is_later = reads["time"] >= pd.Timestamp("2019-01-31", tz="UTC")
    log, later = reads[~is_later], reads[is_later][["user", "item"]].drop_duplicates()
    for number, part in log.groupby(np.arange(len(log)) // ROWS_PER_FILE):
        part = part.astype({"user": str, "item": str}).assign(plays=np.int32(1))
        part.to_parquet(folder / f"log/{number}.parquet", index=False)
    known = later[later["user"].isin(log["user"])].merge(log, how="left")
    known[known["time"].isna()][["user", "item"]].astype(str).to_parquet(
        folder / "held_out.parquet", index=False
    )
    return folder


def last_day(log: Path) -> date:
    return pc.max(pq.read_table(log, columns=["time"])["time"]).as_py().date()


def grouped_catalogue(table: Path) -> dict[str, str]:
    """A `catalogue` section in which half of the items are in series or products of four."""
    items = pq.read_table(table / "log", columns=["item"])["item"].unique().sort()
    numbers = np.random.default_rng(0).permutation(len(items))
    groups = pa.array(numbers // 4, mask=numbers >= len(items) // 2)
    episodes = pa.array(numbers % 4, mask=numbers >= len(items) // 4)
    file = table / "groups.parquet"
    pq.write_table(pa.table({"item": items, "series": groups, "episode": episodes}), file)
    return {"path": str(file), "item": "item", "group": "series", "order": "episode"}


def shop_tables(table: Path, stores: int = 200, categories: int = 50) -> Path:
    """A catalogue, a store for each user, and a stock of 85% of the items for each store."""
    folder, random = table / "shop", np.random.default_rng(0)
    if (folder / "stock.parquet").exists():
        return folder
    folder.mkdir(exist_ok=True)
    users, items = (
        pq.read_table(table / "log", columns=[name])[name].unique() for name in ("user", "item")
    )
    odds = 1 / np.arange(1, categories + 1)
    aisles = random.choice(categories, len(items), p=odds / odds.sum()).astype(str)
    catalogue = {"item": items, "category": aisles, "price": random.random(len(items))}
    pq.write_table(pa.table(catalogue), folder / "catalogue.parquet")
    homes = {"user": users, "store": random.integers(stores, size=len(users))}
    pq.write_table(pa.table(homes), folder / "homes.parquet")
    store, item = np.nonzero(random.random((stores, len(items))) < 0.85)
    pq.write_table(pa.table({"item": items.take(item), "store": store}), folder / "stock.parquet")
    return folder


def large_log(folder: Path, size: Size, days: int = 28) -> Path:
    """About `size.pairs` events with times, a file for each day, and a catalogue beside them.

    Each item belongs to one taste, and each taste gets three new items a day. The trends give a
    ranker something to gain over ALS.
    """
    folder /= "-".join(map(str, astuple(size)))
    if (folder / "held_out.parquet").exists():
        return folder
    (folder / "log").mkdir(parents=True, exist_ok=True)
    random, width = np.random.default_rng(0), size.items // TASTES
    activity = random.lognormal(0, 1, size.users)
    activity *= (size.pairs - size.users) / days / activity.sum()
    tastes = _by_rank(random, TASTES, size.users * TASTES_PER_USER).astype(np.int16)
    known: list[Keys] = []
    for day in range(days + 1):
        users = np.repeat(np.arange(size.users), random.poisson(activity))
        own = tastes[users * TASTES_PER_USER + random.integers(TASTES_PER_USER, size=len(users))]
        items = _items_on(day, own, width, random)
        once = np.arange(day, size.users * (day < days), days)  # so every user and item is there
        order = random.permutation(len(users) + len(once))
        users, items = np.append(users, once)[order], np.append(items, once % size.items)[order]
        tested = (users * size.items + items)[users < TEST_USERS]
        if day < days:
            known.append(tested)
            seconds = (
                1_767_225_600 + 86_400 * day + np.sort(random.integers(86_400, size=len(users)))
            )
            log = {"user": _text(users), "item": _text(items), "plays": np.ones(len(users), "i4")}
            log["time"] = pa.array(seconds * 10**6, pa.timestamp("us", "UTC"))
            pq.write_table(pa.table(log), folder / f"log/{day}.parquet")
    catalogue = {"item": _text(np.arange(size.items)), "price": random.random(size.items)}
    pq.write_table(pa.table(catalogue), folder / "catalogue.parquet")
    users, items = np.divmod(np.setdiff1d(tested, np.concatenate(known)), size.items)
    pq.write_table(
        pa.table({"user": _text(users), "item": _text(items)}), folder / "held_out.parquet"
    )
    return folder


def _items_on(day: int, tastes: NDArray[np.int16], width: int, random: np.random.Generator) -> Keys:
    """Half are a taste's lasting favourites, and the rest its newest, or everyone's of the day."""
    draws, count = random.random(len(tastes)), len(tastes)
    newest = (random.geometric(1 / 3, count) - 3 * (day + 1)) % width
    ranks = np.where(draws < 0.5, _by_rank(random, width, count), newest)
    fashionable = (7 * (day // 2) + random.geometric(0.5, count)) % TASTES
    return ranks * TASTES + np.where(draws < 0.85, tastes, fashionable)


def _by_rank(random: np.random.Generator, ranks: int, count: int) -> Keys:
    """Draws ranks from 0, with odds of 1 / (rank + 10)."""
    return (10 * (1 + ranks / 10) ** random.random(count)).astype(np.int64) - 10


def _text(numbers: Keys) -> pa.Array:
    return pa.array(numbers * 2_654_435_761 % 10**12).cast(pa.string())
