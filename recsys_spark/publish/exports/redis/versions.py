"""The versions under one prefix, and the two keys that name the live and the previous one."""

import json
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from recsys_spark.errors import ConfigError
from recsys_spark.publish.exports.redis.server import node_infos
from recsys_spark.reader import BUCKETS

_ABANDONED_SECONDS = 24 * 3600
_FREEING_SECONDS = 60
_UNBUCKETED = "carousels", "by_store", "stores"  # the hashes of `Entries.hashes`


class Record(NamedTuple):
    """Describes a version. It is stored before the version's keys, so that none is orphaned."""

    store: str  # a hash of the output folder
    content: str  # a hash of the run's folder and the export's settings
    started: float
    lists: int
    date: str
    output: str | None = None  # that folder, masked; release 0.2 stored only the hash
    kinds: Sequence[str] = ("users", "items")  # of its hashes, each of which has BUCKETS


class Versions:
    def __init__(self, client: Any, prefix: str) -> None:
        self.client, self._prefix = client, prefix
        self._current, self._previous, self._records = (
            f"{prefix}:{name}" for name in ("current", "previous", "versions")
        )

    def key(self, version: str, name: str) -> str:
        return f"{self._prefix}:v:{version}:{name}"

    def check_ours(self) -> None:
        expected = {self._current: "string", self._previous: "string", self._records: "hash"}
        kinds = {key: self.client.type(key) for key in expected}
        if any(kinds[key] not in ("none", kind) for key, kind in expected.items()) or (
            kinds[self._records] == "none" and set(kinds.values()) != {"none"}
        ):
            raise ConfigError(
                f"Redis has keys under {self._prefix}: that no export is known to have written. "
                f"Choose another export.redis.prefix, or delete {', '.join(expected)}."
            )

    def check_writable(self) -> None:
        """Tests the right to write by deleting a field that never exists."""
        self.client.hdel(self._records, "")

    def records(self) -> dict[str, Record]:
        stored = self.client.hgetall(self._records)
        fields = {version: json.loads(text) for version, text in stored.items()}
        return {
            version: Record(**{key: each[key] for key in Record._fields if key in each})
            for version, each in fields.items()
        }

    def served(self) -> tuple[str | None, str | None]:
        """Returns the live version and the previous one."""
        return self.client.get(self._current), self.client.get(self._previous)

    def register(self, run_id: str, record: Record) -> str:
        """Stores the record and returns the version's name: the run's id, numbered if taken."""
        version, number = run_id, 1
        while not self.client.hsetnx(self._records, version, json.dumps(record._asdict())):
            number += 1
            version = f"{run_id}~{number}"
        return version

    def is_whole(self, version: str) -> bool:
        if not (record := self.records().get(version)):
            return False
        pipeline = self.client.pipeline(transaction=False)
        for key in self._hashes(version, record):
            pipeline.hlen(key)
        pipeline.exists(self.key(version, "popular"))
        return sum(pipeline.execute()) == record.lists + 1

    def switch(self, version: str) -> None:
        live, _ = self.served()
        if live != version:
            if live:
                self.client.set(self._previous, live)
            self.client.set(self._current, version)

    def clear_unused(self, store: str) -> None:
        """Removes unserved versions. Another store's stay a day, since it may be writing one."""
        records, kept = self.records(), self.served()
        for version, record in records.items():
            stale = time.time() - record.started > _ABANDONED_SECONDS
            if version not in kept and (record.store == store or stale):
                self.clear(version, record)

    def clear(self, version: str, record: Record) -> None:
        """Removes a version without a scan, and waits until UNLINK has freed its memory."""
        pipeline = self.client.pipeline(transaction=False)
        for key in (self.key(version, "popular"), *self._hashes(version, record)):
            pipeline.unlink(key)
        pipeline.execute()
        self.client.hdel(self._records, version)
        deadline = time.monotonic() + _FREEING_SECONDS
        while time.monotonic() < deadline and any(
            info.get("lazyfree_pending_objects") for info in node_infos(self.client).values()
        ):
            time.sleep(0.1)

    def _hashes(self, version: str, record: Record) -> list[str]:
        buckets = (f"{kind}:{number}" for kind in record.kinds for number in range(BUCKETS))
        return [self.key(version, name) for name in (*_UNBUCKETED, *buckets)]
