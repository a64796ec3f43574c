"""`availability`: each user gets only what one of their stores has.

The driver holds a bit for each store and item, which must fit in one shared value. `stock` has
those bits, and `recommend.by_store` makes the lists that readers ask for by a store's name.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from recsys_spark.config.fields import Section, Text
from recsys_spark.config.inputs import InputTable
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache, no_rows
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.recommend.rules.base import Filter, Question
from recsys_spark.recommend.rules.stock import Bits, Stock, Stores, Tally, tallies

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from recsys_spark.config.recommend import Recommend
    from recsys_spark.config.schema import Config
    from recsys_spark.recommend.list_tables import TableReader
    from recsys_spark.recommend.side_tables import SideTables
    from recsys_spark.runs.store import Run


class Homes(InputTable):
    """A table that gives users their store or region. A user may have several rows."""

    user: Text = Field(description="The column of user ids.")
    column: Text = Field(description="The column of stores.")


class StockTable(InputTable):
    """A table with a row for each item that a store or a region has."""

    item: Text = Field(description="The column of item ids.")
    column: Text = Field(description="The column of stores.")


class StoreTables(Section):
    """Lists only what one of the user's stores has. A store that `items` lacks has nothing."""

    users: Homes = Field(description="Each user's stores. Every user in it gets a list.")
    items: StockTable = Field(description="Each store's items.")
    without_store: Literal["anywhere", "everywhere"] = Field(
        default="anywhere",
        description="A user who has no store gets the items that are stocked `anywhere`, or only "
        "those that are stocked `everywhere`. So does a reader who names no store.",
    )


class Availability(Filter):
    key = "availability"
    setting = (
        StoreTables | None,
        Field(default=None, description="Limits each user's items to those of their store."),
    )
    adds_up = True

    def check(self, key: str, config: Config) -> None:
        for settings in config.served_lists().values():
            given = settings.rule_values(self.key)
            if key in given and len({repr(each.users) for each in given.values()}) > 1:
                raise ValueError(
                    f"{[*given][-1]} adds to recommend.availability, so both need the same "
                    "`users`. To replace that one, give the carousel `drop: [availability]`"
                )

    def tables(self, key: str, value: StoreTables) -> dict[str, InputTable]:
        return {f"{key}.users": value.users, f"{key}.items": value.items}

    def load(self, settings: Recommend, tables: SideTables, reader: TableReader) -> SideTables:
        given = settings.rule_values(self.key)
        read = partial(_read_stores, given, reader)
        folder, stores = reader.once(tables.name, self.key, [*given.values()], read)
        folders = tables.folders | {self.key: folder}
        return replace(tables, stores=stores, known_ids=reader.known_ids, folders=folders)

    def restore(self, run: Run, data: Dataset, tables: SideTables) -> SideTables:
        if not (folder := tables.folders.get(self.key)):
            return tables
        stock = Stock.from_table(run.table(f"{folder}/stock", data.engine).collect())
        if run.has(f"{folder}/items"):
            ids = run.table(f"{folder}/items", data.engine).collect().sort_by("index")["id"]
        else:  # release 0.3 did not store which unrated items its further bits stand for
            ids, size = data.items.ids, 8 * stock.bits.shape[1]
            is_rated = np.packbits(np.arange(size) < len(ids), bitorder="little")
            stock = stock._replace(bits=stock.bits & is_rated)
        homes = no_rows(data.engine, "user string, stores array<string>")
        return replace(tables, stores=Stores(stock, homes), known_ids=ids)

    def reasons(self, asked: Question) -> Iterator[str]:
        if not (folder := asked.facts.tables.get(self.key)):
            return
        index, items = asked.item_index, f"{folder}/items"
        if asked.run.has(items):
            index = next(
                (row["index"] for row in asked.run.rows_with(items, "id", [asked.item])), None
            )
        stores, bits = stock_of_user(asked.run, folder, asked.user)
        if index is not None and not bits[index >> 3] >> (index & 7) & 1:
            whose = f"the user's store ({', '.join(stores)}) lacks it"
            yield whose if stores else "the user has no store, and `without_store` leaves it out"


def stock_of_user(run: Run, folder: str, user: str) -> tuple[list[str], Bits]:
    """Returns the user's stores in a stored run, and the bits of the items that they may get."""
    from pyspark.sql import functions as F

    homes, stock = run.rows_with(f"{folder}/homes", "user", [user]), run.read(f"{folder}/stock")
    stores = homes[0]["stores"] if homes else []
    rows = stock.where(F.col("store").isin(stores) | F.col("store").isNull()).collect()
    bits = {row["store"]: np.frombuffer(row["bits"], np.uint8) for row in rows}
    without_store = bits.pop(None)
    return stores, reduce(np.bitwise_or, bits.values(), without_store * (not stores))


def _read_stores(given: dict[str, StoreTables], reader: TableReader, folder: str) -> Stores:
    """Stores the tables `homes`, `stock` and `items`, which has the id that each bit stands for."""

    ids, (key, config) = reader.known_ids, [*given.items()][-1]
    stocks = (_read_stock(reader.spark, each, f"{at}.items", ids) for at, each in given.items())
    stock = reduce(lambda main, own: own.within(main), stocks)
    homes = _read_homes(reader.spark, config.users, f"{key}.users")
    if reader.live and reader.live.has(f"{folder}/homes"):  # a user must not lose their store
        homes = homes.union(reader.live.read(f"{folder}/homes").join(homes, "user", "left_anti"))
    stored = reader.store(f"{folder}/homes", homes)
    reader.watch(f"{key}.users", "user", stored.select("user"), bans=False)
    _check_matches(key, stock, reader.run.read(f"{folder}/homes"), reader)
    reader.run.write(f"{folder}/stock", stock.as_table())
    indices = np.arange(len(ids), dtype=np.int32)
    reader.run.write(f"{folder}/items", pa.table({"index": indices, "id": ids}))
    return Stores(stock, stored)


def _check_matches(key: str, stock: Stock, homes: DataFrame, reader: TableReader) -> None:
    """A carousel's own stock may run out, which leaves only that carousel empty."""
    from pyspark.sql import functions as F

    if key.startswith("recommend."):
        if not len(stock.stores):
            raise InputError(
                f"{key}.items has no rows, so nothing could be listed. Check the stock table."
            )
        may_have_new = reader.is_for_training and reader.config.catalogue
        if not (may_have_new or stock.anywhere(len(reader.known_ids)).any()):
            raise InputError(f"{key}.items has no rated item. Check that its ids are the source's.")
        homes = homes.where(F.exists("stores", lambda store: store.isin(stock.stores.to_pylist())))
    if homes.join((reader.live or reader.run).read("histories"), "user", "left_semi").isEmpty():
        raise InputError(
            f"{key}.users gives no user a store that {key}.items has. Check that its ids are "
            "the source's, and that both tables write the stores alike."
        )


def _read_stock(spark: SparkSession, config: StoreTables, key: str, ids: pa.Array) -> Stock:
    """Reads the stock table in one pass. Bit i stands for `ids[i]`."""
    from recsys_spark.engine.spark.engine import from_frame
    from recsys_spark.ingest.groups import read_with_store

    rows = from_frame(read_with_store(spark, config.items, key, "item"))
    most = rows.engine.budget.shared_bytes
    with Cache(rows.engine) as cache:
        parts = rows.partitions().map_partitions(partial(tallies, cache.share(ids), most))
        by_store = parts.reduce(partial(Tally.plus, most_bytes=most), Tally({})).by_store
    if by_store is None:
        raise ConfigError(
            f"{key}: a bit for each store and item takes over {most / 1e6:,.0f} MB, which is the "
            "limit of a broadcast. Give Spark more memory, or group the stores into regions."
        )
    return Stock.from_bits(by_store, config.without_store, len(ids))


def _read_homes(spark: SparkSession, homes: Homes, key: str) -> DataFrame:
    """Columns: user, stores."""
    from pyspark.sql import functions as F

    from recsys_spark.ingest.groups import read_with_store

    stores = F.sort_array(F.collect_set("store")).alias("stores")
    return read_with_store(spark, homes, key, "user").groupBy("user").agg(stores)
