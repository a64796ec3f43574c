"""What a run puts into Redis: the fields of its bucketed hashes, and its few other keys."""

import json
from datetime import timedelta
from functools import partial, reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.publishing import RedisExport
from recsys_spark.config.recommend import MAIN
from recsys_spark.engine.base import Cache
from recsys_spark.engine.spark.engine import to_frame
from recsys_spark.errors import ConfigError
from recsys_spark.reader import BUCKETS
from recsys_spark.recommend.by_store import with_stores
from recsys_spark.recommend.rules.stock import Stock
from recsys_spark.recommend.stored_lists import popular_list
from recsys_spark.runs import served_tables
from recsys_spark.runs.served_tables import BY_STORE, OF_ITEMS, by_store_table
from recsys_spark.runs.store import Run

# Upper bounds on what Redis adds: its allocator's rounding, and a field's entry.
_ROUNDING, _FIELD_BYTES = 1.25, 80

_KINDS = {"recommendations": "users", "similar": "items"}


class Entries:
    """A run's Redis data. `kinds` has a (field, value) table for each kind of bucketed hash."""

    def __init__(self, run: Run, config: RedisExport, cache: Cache) -> None:
        self._run, self._config, self._cache = run, config, cache
        self.kinds = {
            _KINDS.get(table, table.replace("/", ":")): self._lists(table)
            for table in served_tables.run_tables(run.manifest)
        }
        fallbacks = {name: self._fallback(name) for name in (MAIN, *run.manifest.carousels)}
        self.popular = fallbacks.pop(MAIN)
        self.hashes: dict[str, dict[str, str]] = {
            "carousels": fallbacks,
            BY_STORE: {},
            "stores": {},
        }
        self._add_stores()

    def rows(self) -> DataFrame:
        """Columns: bucket, field, value, and the bytes that Redis needs for them."""
        number = (F.crc32(F.col("field").cast("binary")) % BUCKETS).cast("string")
        parts = (
            fields.select(F.concat(F.lit(f"{kind}:"), number).alias("bucket"), "field", "value")
            for kind, fields in self.kinds.items()
        )
        size = (F.octet_length("field") + F.octet_length("value")) * _ROUNDING + _FIELD_BYTES
        return reduce(DataFrame.union, parts).withColumn("bytes", size.cast("long"))

    def _lists(self, table: str) -> DataFrame:
        lists = self._run.read(table)
        if "user" in lists.columns and self._config.active_days:
            lists = lists.join(self._active_users(), "user", "left_semi")
        is_for_every_store = table in map(by_store_table, OF_ITEMS)  # the reader shortens these
        value = self._value(lists, None if is_for_every_store else self._config.k)
        return lists.select(lists.columns[0], value).toDF("field", "value")

    def _fallback(self, name: str) -> str:
        row = popular_list(self._run, name)
        return row.select(self._value(row, self._config.k)).collect()[0][0]

    def _value(self, lists: DataFrame, k: int | None) -> Column:
        config, has_groups = self._config, "group" in lists.columns
        names = ["items", *["scores"] * config.scores, *["sources"] * config.sources]
        names += [name for name in ("strategies", "propensities") if name in lists.columns]
        parts = [F.slice(name, 1, k).alias(name) if k else F.col(name) for name in names]
        return F.to_json(F.struct(*parts, *[F.col("group")] * has_groups))

    def _active_users(self) -> DataFrame:
        run, days = self._run, self._config.active_days
        if not (days and run.has("activity") and run.manifest.date):
            raise ConfigError(
                f"Run {run.id} was ingested without export.redis.active_days, so it doesn't know "
                "who is active. Add --set export.redis.active_days=null for this run."
            )
        return run.read("activity").where(
            F.col("last_day") > F.lit(run.manifest.date - timedelta(days))
        )

    def _add_stores(self) -> None:
        """Adds the availability rules. A stock table is named after its first list."""
        manifest, stocks = self._run.manifest, dict[str, str]()
        for name, table in manifest.by_store.items():
            facts = manifest.served_lists[MAIN if name in OF_ITEMS else name]
            stock = stocks.setdefault(facts.tables["availability"], name)
            rule = {"stock": stock, "k": min(table.k, self._config.k or table.k)}
            if facts.max_per_category and name not in OF_ITEMS:
                rule["within"] = facts.max_per_category[1]
            self.hashes[BY_STORE][name] = json.dumps(rule)
        for folder, name in stocks.items():
            self._add_stock(folder, name)

    def _add_stock(self, folder: str, name: str) -> None:
        stock = Stock.from_table(self._run.table(f"{folder}/stock", self._cache.engine).collect())
        stores = enumerate(stock.stores.to_pylist())
        self.hashes["stores"] |= {f"{name}:{store}": str(number) for number, store in stores}
        work = partial(with_stores, self._cache.share(stock))
        items = self._run.table(f"{folder}/items", self._cache.engine)
        masks = to_frame(items.map(work, "id string, stores binary"))
        self.kinds[f"stock:{name}"] = masks.select("id", F.hex("stores")).toDF("field", "value")
        if self._config.active_days:
            homes = self._run.read(f"{folder}/homes").join(
                self._active_users(), "user", "left_anti"
            )
            self.kinds[f"homes:{name}"] = homes.select("user", F.col("stores")[0]).toDF(
                "field", "value"
            )
