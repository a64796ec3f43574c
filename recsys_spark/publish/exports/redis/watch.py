"""Watches a server's memory, restarts and replicas by INFO, which may lack any field."""

import time
from dataclasses import dataclass
from typing import Any

from recsys_spark.errors import ConfigError, Failure
from recsys_spark.publish.exports.redis.server import Server, node_infos

_USABLE = 0.9  # of a node's memory; the rest is for clients' buffers and other writers
_VERSIONS = 3  # the live one, the previous one, and the one that is being written
REPLICA_SECONDS = 300  # how long replicas may take to catch up


@dataclass(frozen=True)
class Watch:
    """Each node's run id and evictions at the start of an export, which reveal lost keys."""

    server: Server
    starts: dict[str, str]
    evictions: int

    @classmethod
    def start(cls, server: Server, client: Any) -> "Watch":
        return cls(server, *_starts_and_evictions(node_infos(client)))

    def check(self, client: Any, needed: dict[str, int]) -> None:
        """Raises if keys may have been lost, or if a node has no room for its `needed` bytes."""
        facts = node_infos(client)
        starts, evictions = _starts_and_evictions(facts)
        if starts != self.starts:
            raise Failure(f"{self.server} restarted or failed over during the export. Try again.")
        if evictions > self.evictions:
            raise Failure(f"{self.server} is evicting keys. Give it more memory.")
        for node, size in needed.items():
            if size > (room := self._room(facts[node])):
                raise Failure(
                    f"{self.server} has no room{f' on {node}' if node else ''}: {size / 1e6:,.1f} "
                    f"MB more are needed, and {max(room, 0) / 1e6:,.1f} MB are free. Give it more "
                    "memory, or set k, scores, sources or active_days in export.redis."
                )

    def _room(self, info: dict[str, Any]) -> float:
        stated = (self.server.memory_gb or 0) * 1e9
        limits = filter(None, (info.get("maxmemory"), stated))
        if not (limit := min(limits, default=info.get("total_system_memory"))):
            raise ConfigError(
                f"{self.server} reports no memory limit, so an export could fill it. "
                "Set export.redis.memory_gb to the memory of each of its nodes."
            )
        used = info.get("used_memory")
        return _USABLE * limit / _VERSIONS if used is None else _USABLE * limit - used


def _starts_and_evictions(facts: dict[str, dict[str, Any]]) -> tuple[dict[str, str], int]:
    starts = {node: str(info.get("run_id")) for node, info in facts.items()}
    return starts, sum(info.get("evicted_keys", 0) for info in facts.values())


def count_replicas(client: Any) -> int:
    return sum(len(_replicas(info)) for info in node_infos(client).values())


def wait_for_replicas(server: Server, client: Any, fewest: int = 0) -> None:
    """Returns once `fewest` replicas or more are connected, and each has all that its primary has.

    WAIT would cover only this connection's writes, and the lists came through the executors'. A
    replica that those writes overwhelmed is disconnected for a while, which `fewest` notices.
    """
    written = {node: info.get("master_repl_offset", 0) for node, info in node_infos(client).items()}
    deadline = time.monotonic() + REPLICA_SECONDS

    def have_caught_up() -> bool:
        found = [
            _has_all(replica, written.get(node, 0))
            for node, info in node_infos(client).items()
            for replica in _replicas(info)
        ]
        return len(found) >= fewest and all(found)

    while not have_caught_up():
        if time.monotonic() > deadline:
            raise Failure(
                f"A replica of {server} still lacks the new lists after {REPLICA_SECONDS} s, and "
                "a failover would lose them. Fix or detach it, and try again."
            )
        time.sleep(0.1)


def _has_all(replica: dict[str, Any], offset: int) -> bool:
    return replica.get("state", "online") == "online" and replica.get("offset", offset) >= offset


def _replicas(info: dict[str, Any]) -> list[dict[str, Any]]:
    names = (f"slave{number}" for number in range(info.get("connected_slaves", 0)))
    return [info[name] for name in names if isinstance(info.get(name), dict)]
