"""Writes a new version beside the live one, verifies it, and then moves one pointer."""

import hashlib
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.publishing import RedisExport
from recsys_spark.engine.base import Cache
from recsys_spark.engine.spark.engine import from_frame
from recsys_spark.errors import ConfigError, Failure
from recsys_spark.masking import masked
from recsys_spark.publish.exports.base import Served, store_holding
from recsys_spark.publish.exports.redis import writer
from recsys_spark.publish.exports.redis.entries import Entries
from recsys_spark.publish.exports.redis.server import Sentinels, Server, node_infos, node_name
from recsys_spark.publish.exports.redis.versions import Record, Versions
from recsys_spark.publish.exports.redis.watch import Watch, count_replicas, wait_for_replicas
from recsys_spark.runs.store import Run, RunStore

_HASH_BYTES = 250  # an upper bound on what a hash takes besides its fields


def build_server(config: RedisExport) -> Server:
    sentinels = Sentinels(**config.sentinel.model_dump()) if config.sentinel else None
    return Server(config.url, config.password, config.memory_gb, sentinels)


class RedisLists:
    writes_at_switch = False

    def __init__(self, config: RedisExport) -> None:
        self._config, self.server = config, build_server(config)
        self._version, self._replicas = "", 0  # as `prepare` leaves them for `switch`

    def check(self) -> None:
        with self._connected() as versions:
            if any(info.get("role") == "slave" for info in node_infos(versions.client).values()):
                raise ConfigError(f"{self.server} is a replica. Name its primary.")
            versions.check_ours()

    def check_writable(self, store: RunStore) -> None:
        with self._connected() as versions:
            versions.check_writable()
            # If versions exist, a rollback needs no memory, and an export may free some.
            if not versions.records():
                client = versions.client
                Watch.start(self.server, client).check(client, dict.fromkeys(node_infos(client), 1))

    def served(self, store: RunStore) -> Served | None:
        with self._connected() as versions:
            version = versions.served()[0] or ""
            if not (live := versions.records().get(version)):
                return None
        run_id, day = version.partition("~")[0], date.fromisoformat(live.date)
        return Served(run_id, day, live.output, live.store == store.id)

    def is_whole(self, run: Run) -> bool:
        with self._connected() as versions:
            return versions.is_whole(versions.served()[0] or "")

    def prepare(self, run: Run) -> str:
        with self._connected() as versions:
            self._replicas = count_replicas(versions.client)
            self._version = self._written_before(run, versions) or ""
            if not self._version:
                with Cache(run.spark_engine) as cache:
                    entries = Entries(run, self._config, cache)
                    self._version = self._write(run, entries, versions)
            wait_for_replicas(self.server, versions.client, self._replicas)
            return f"{self.server}, {versions.key(self._version, '*')}"

    def switch(self, run: Run) -> None:
        """Returns only once the replicas have the pointer too, so that a failover keeps it."""
        with self._connected() as versions:
            self._verify(versions, self._version)  # again: other exports may have taken long
            versions.switch(self._version)
            wait_for_replicas(self.server, versions.client, self._replicas)
            if versions.served()[0] != self._version:
                raise Failure(f"{self.server} failed over during the switch. Use `run --resume`.")

    def prune(self, store: RunStore) -> None:
        with self._connected() as versions:
            wait_for_replicas(self.server, versions.client)  # one may still serve an old version
            versions.clear_unused(store.id)

    @contextmanager
    def _connected(self) -> Iterator[Versions]:
        with self.server.connected() as client:
            yield Versions(client, self._config.prefix)

    def _content(self, run: Run) -> str:
        settings = self._config.model_dump(include={"k", "scores", "sources", "active_days"})
        text = f"{run.folder} {run.manifest.started} {settings}"
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def _written_before(self, run: Run, versions: Versions) -> str | None:
        """Finds a complete version of a published run. Other runs' lists may have changed."""
        records = versions.records() if run.manifest.frozen else {}
        same = (name for name, record in records.items() if record.content == self._content(run))
        return next(filter(versions.is_whole, same), None)

    def _write(self, run: Run, entries: Entries, versions: Versions) -> str:
        store, client, rows = store_holding(run), versions.client, entries.rows()
        sizes = rows.groupBy("bucket").agg(F.count("*"), F.sum("bytes")).collect()
        versions.clear_unused(store.id)
        watch = Watch.start(self.server, client)
        needed = Counter[str]()
        for bucket, _, size in sizes:
            needed[node_name(client, versions.key(run.id, bucket))] += size + _HASH_BYTES
        watch.check(client, needed)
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
            with suppress(Exception):  # if the server is down, the next export clears it
                versions.clear(version, record)
            raise
        return version

    def _send(self, entries: DataFrame, stem: str, watch: Watch) -> None:
        key = F.concat(F.lit(stem), "bucket").alias("key")
        rows = entries.select(key, "field", "value", "bytes").coalesce(self._config.connections)
        rate = self._config.max_lists_per_second
        each = rate and rate / from_frame(rows.select(F.lit(0))).partitions().size
        written = rows.mapInArrow(partial(writer.write_partition, watch, each), writer.SCHEMA)
        if problems := written.collect():
            raise Failure(problems[0].problem)

    def _verify(self, versions: Versions, version: str) -> None:
        if not versions.is_whole(version):
            raise Failure(
                f"{self.server} has lost some of the new lists. "
                "Find out what deletes keys there, and try again."
            )
