"""Writes a new version beside the live one, verifies it, and then moves one pointer."""

import hashlib
import time
from collections import Counter
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.publishing import RedisExport
from recsys_spark.engine.base import Cache
from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.errors import ConfigError, Failure
from recsys_spark.masking import masked
from recsys_spark.publish.exports.redis import writer
from recsys_spark.publish.exports.redis.entries import Entries
from recsys_spark.publish.exports.redis.server import Sentinels, Server, facts_of, node_of
from recsys_spark.publish.exports.redis.versions import Record, Versions
from recsys_spark.publish.exports.redis.watch import Watch, count_replicas, wait_for_replicas
from recsys_spark.publish.exports.served import Served
from recsys_spark.runs.store import Run, RunStore

_HASH_BYTES = 250  # an upper bound on what a hash takes besides its fields


def server_of(config: RedisExport) -> Server:
    sentinels = Sentinels(**config.sentinel.model_dump()) if config.sentinel else None
    return Server(config.url, config.password, config.memory_gb, sentinels)


class RedisLists:
    writes_at_switch = False

    def __init__(self, config: RedisExport) -> None:
        self._config, self.server = config, server_of(config)
        self._version, self._replicas = "", 0  # as `prepare` leaves them for `switch`

    def check(self) -> None:
        with self.server.connected() as client:
            if any(info.get("role") == "slave" for info in facts_of(client).values()):
                raise ConfigError(f"{self.server} is a replica. Name its primary.")
            Versions(client, self._config.prefix).check_ours()

    def check_writable(self, store: RunStore) -> None:
        with self.server.connected() as client:
            versions = Versions(client, self._config.prefix)
            versions.check_writable()
            # With versions there, a rollback needs no room, and an export may free some.
            if not versions.records():
                Watch.of(self.server, client).check(client, dict.fromkeys(facts_of(client), 1))

    def served(self, store: RunStore) -> Served | None:
        with self.server.connected() as client:
            versions = Versions(client, self._config.prefix)
            version = versions.served()[0] or ""
            if not (live := versions.records().get(version)):
                return None
        run_id, day = version.partition("~")[0], date.fromisoformat(live.date)
        return Served(run_id, day, live.output, live.store == store.id)

    def is_whole(self, run: Run) -> bool:
        with self.server.connected() as client:
            versions = Versions(client, self._config.prefix)
            return versions.is_whole(versions.served()[0] or "")

    def prepare(self, run: Run) -> str:
        with self.server.connected() as client:
            versions, self._replicas = Versions(client, self._config.prefix), count_replicas(client)
            self._version = self._written_before(run, versions) or ""
            if not self._version:
                with Cache(run.spark_engine) as cache:
                    entries = Entries(run, self._config, cache)
                    self._version = self._write(run, entries, client, versions)
            wait_for_replicas(self.server, client, self._replicas)
            return f"{self.server}, {versions.key(self._version, '*')}"

    def switch(self, run: Run) -> None:
        """Returns only once the replicas have the pointer too, so that a failover keeps it."""
        with self.server.connected() as client:
            versions = Versions(client, self._config.prefix)
            self._verify(versions, self._version)  # again: other exports may have taken long
            versions.switch(self._version)
            wait_for_replicas(self.server, client, self._replicas)
            if versions.served()[0] != self._version:
                raise Failure(f"{self.server} failed over during the switch. Use `run --resume`.")

    def prune(self, store: RunStore) -> None:
        with self.server.connected() as client:
            wait_for_replicas(self.server, client)  # or one could still point at what goes
            Versions(client, self._config.prefix).clear_unused(store.id)

    def _content(self, run: Run) -> str:
        settings = self._config.model_dump(include={"k", "scores", "sources", "active_days"})
        return _hash(f"{run.folder} {run.manifest.started} {settings}")

    def _written_before(self, run: Run, versions: Versions) -> str | None:
        """A whole version of these lists. An unpublished run's lists may have changed since."""
        records = versions.records() if run.manifest.frozen else {}
        same = (name for name, record in records.items() if record.content == self._content(run))
        return next(filter(versions.is_whole, same), None)

    def _write(self, run: Run, entries: Entries, client: Any, versions: Versions) -> str:
        store = RunStore(run.folder.session, str(run.folder.parent.parent))
        rows = entries.rows()
        sizes = rows.groupBy("bucket").agg(F.count("*"), F.sum("bytes")).collect()
        versions.clear_unused(store.id)
        watch = Watch.of(self.server, client)
        watch.check(client, self._by_node(client, versions, run.id, sizes))
        lists = sum(count for _, count, _ in sizes) + sum(map(len, entries.hashes.values()))
        day, output = str(run.manifest.date), masked(store.root)
        record = Record(
            store.id, self._content(run), time.time(), lists, day, output, [*entries.kinds]
        )
        version = versions.register(run.id, record)
        try:
            self._send(rows, versions.key(version, ""), watch)
            watch.check(client, {})
            client.set(versions.key(version, "popular"), entries.popular)
            for name, fields in entries.hashes.items():
                if fields:
                    client.hset(versions.key(version, name), mapping=fields)
            self._verify(versions, version)
        except Exception:
            with suppress(Exception):  # if the server is away, the next export clears it
                versions.clear(version, record)
            raise
        return version

    @staticmethod
    def _by_node(client: Any, versions: Versions, version: str, sizes: list[Any]) -> dict[str, int]:
        needed = Counter[str]()
        for bucket, _, size in sizes:
            needed[node_of(client, versions.key(version, bucket))] += size + _HASH_BYTES
        return needed

    def _send(self, entries: DataFrame, stem: str, watch: Watch) -> None:
        key = F.concat(F.lit(stem), "bucket").alias("key")
        rows = entries.select(key, "field", "value", "bytes").coalesce(self._config.connections)
        rate = self._config.max_lists_per_second
        each = rate and rate / max(1, from_frame(rows).partitions().size)
        written = rows.mapInArrow(partial(writer.write_partition, watch, each), writer.SCHEMA)
        if problems := written.collect():
            raise Failure(problems[0].problem)

    def _verify(self, versions: Versions, version: str) -> None:
        if not versions.is_whole(version):
            raise Failure(
                f"{self.server} has lost some of the new lists. "
                "Find out what deletes keys there, and try again."
            )


def _hash(value: object) -> str:
    return hashlib.sha256(str(value).encode()).hexdigest()[:16]
