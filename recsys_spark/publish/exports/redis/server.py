"""Connects to a server or a cluster, and watches its memory. Executors use this too."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import ExponentialBackoff
from redis.exceptions import AuthenticationError, NoPermissionError, RedisClusterException
from redis.retry import Retry

from recsys_spark.errors import ConfigError, Failure, first_line

_USABLE = 0.9  # of a node's memory; the rest is for clients' buffers and other writers
_TIMEOUT_SECONDS = 30
REPLICA_SECONDS = 300  # how long replicas may take to catch up


@dataclass(frozen=True)
class Server:
    url: str = field(repr=False)
    password: str | None = field(repr=False)
    memory_gb: float | None = None  # of each node, if the config states it

    def __str__(self) -> str:
        return f"Redis at {urlsplit(self.url).netloc.rpartition('@')[2]}"

    @contextmanager
    def connected(self) -> Iterator[Any]:
        """A client. What goes wrong with it becomes a short error."""
        try:
            with closing(self._connect()) as client:
                yield client
        except (AuthenticationError, NoPermissionError) as error:
            raise ConfigError(
                f"{self} refused us: {first_line(error).rstrip('.')}. "
                "Check the user, its rights and the password in export.redis."
            ) from None
        except (redis.RedisError, RedisClusterException, OSError) as error:
            # A pipeline's error quotes the command, and so users' ids.
            reason = first_line(str(error).rpartition("caused error: ")[2]).rstrip(".")
            raise Failure(f"{self} failed: {reason}. Mend it, and try again.") from None

    def _connect(self) -> Any:
        options: dict[str, Any] = {
            "password": self.password,
            "decode_responses": True,
            "socket_timeout": _TIMEOUT_SECONDS,
            "socket_connect_timeout": 5,
            "retry": Retry(ExponentialBackoff(cap=1, base=0.1), 2),
        }
        try:
            client: Any = redis.Redis.from_url(self.url, **options)
            clustered = client.info("cluster").get("cluster_enabled")
        except (TypeError, ValueError):
            raise ConfigError("export.redis.url has an option that redis-py refuses.") from None
        if not clustered:
            return client
        client.close()
        return redis.RedisCluster.from_url(self.url, **options)


def problem_of(server: Server) -> str | None:
    try:
        with server.connected():
            return None
    except Failure as failure:
        return str(failure)


def node_of(client: Any, key: str) -> str:
    return client.get_node_from_key(key).name if isinstance(client, redis.RedisCluster) else ""


def facts_of(client: Any) -> dict[str, dict[str, Any]]:
    """INFO of each node that takes writes, by the names that `node_of` gives."""
    if not isinstance(client, redis.RedisCluster):
        return {"": client.info()}
    return {node.name: client.get_redis_connection(node).info() for node in client.get_primaries()}


@dataclass(frozen=True)
class Watch:
    """Each node's run id and evictions when an export began, to notice lost keys by."""

    server: Server
    starts: dict[str, str]
    evictions: int

    @classmethod
    def of(cls, server: Server, client: Any) -> "Watch":
        return cls(server, *_marks(facts_of(client)))

    def check(self, client: Any, coming: dict[str, int]) -> None:
        """Refuses to go on if keys may have been lost, or a node lacks room for its bytes."""
        facts = facts_of(client)
        starts, evictions = _marks(facts)
        if starts != self.starts:
            raise Failure(f"{self.server} restarted or failed over during the export. Try again.")
        if evictions > self.evictions:
            raise Failure(f"{self.server} is evicting keys. Give it more memory.")
        for node, size in coming.items():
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
        return _USABLE * limit - info["used_memory"]


def _marks(facts: dict[str, dict[str, Any]]) -> tuple[dict[str, str], int]:
    starts = {node: str(info.get("run_id")) for node, info in facts.items()}
    return starts, sum(info.get("evicted_keys", 0) for info in facts.values())


def wait_for_replicas(server: Server, client: Any) -> None:
    """Returns once every connected replica has all that its primary has now.

    WAIT would cover only this connection's writes, and the lists came through the executors'.
    """
    written = {node: info.get("master_repl_offset", 0) for node, info in facts_of(client).items()}
    deadline = time.monotonic() + REPLICA_SECONDS
    while any(
        replica["state"] != "online" or replica["offset"] < written.get(node, 0)
        for node, info in facts_of(client).items()
        for replica in _replicas(info)
    ):
        if time.monotonic() > deadline:
            raise Failure(
                f"A replica of {server} still lacks the new lists after {REPLICA_SECONDS} s, and "
                "a failover would lose them. Mend or detach it, and try again."
            )
        time.sleep(0.1)


def _replicas(info: dict[str, Any]) -> list[dict[str, Any]]:
    names = (f"slave{number}" for number in range(info.get("connected_slaves", 0)))
    return [info[name] for name in names if name in info]
