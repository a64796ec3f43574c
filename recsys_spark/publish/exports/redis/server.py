"""Connects to a server, a cluster, or the primary that Sentinel names. Executors use this too."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import ExponentialBackoff, NoBackoff
from redis.connection import parse_url
from redis.exceptions import AuthenticationError, NoPermissionError, RedisClusterException
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError

from recsys_spark.errors import ConfigError, Failure, first_line

_OPTIONS = {"decode_responses": True, "socket_timeout": 30, "socket_connect_timeout": 5}
_SENTINEL_SECONDS = 5


@dataclass(frozen=True)
class Sentinels:
    """A copy of the config's `sentinel` section, which executors load without pydantic."""

    primary: str
    others: list[str]
    username: str | None
    password: str | None = field(repr=False)


@dataclass(frozen=True)
class Server:
    url: str = field(repr=False)
    password: str | None = field(repr=False)
    memory_gb: float | None = None  # of each node, if the config states it
    sentinels: Sentinels | None = None

    def __str__(self) -> str:
        return f"Redis at {urlsplit(self.url).netloc.rpartition('@')[2]}"

    @contextmanager
    def connected(self) -> Iterator[Any]:
        """Yields a client, and turns its errors into short messages."""
        try:
            with closing(self._connect()) as client:
                yield client
        except MasterNotFoundError:  # whose message quotes the connections' settings
            raise Failure(
                f"{self} and the other sentinels named no working primary. Check its name, and "
                "their addresses and password, in export.redis.sentinel, or wait for the failover."
            ) from None
        except (AuthenticationError, NoPermissionError) as error:
            raise ConfigError(
                f"{self} refused us: {first_line(error).rstrip('.')}. "
                "Check the user, its rights and the password in export.redis."
            ) from None
        except (redis.RedisError, RedisClusterException, OSError) as error:
            # A pipeline's error quotes the command, and so users' ids.
            reason = first_line(str(error).rpartition("caused error: ")[2]).rstrip(".")
            raise Failure(f"{self} failed: {reason}. Fix it, and try again.") from None

    def _connect(self) -> Any:
        retry = Retry(ExponentialBackoff(cap=1, base=0.1), 2)
        options: dict[str, Any] = {**_OPTIONS, "password": self.password, "retry": retry}
        try:
            if self.sentinels:
                return _sentinel_client(self.sentinels, options | parse_url(self.url))
            client: Any = redis.Redis.from_url(self.url, **options)
            info = client.info()
        except (TypeError, ValueError):
            raise ConfigError("export.redis.url has an option that redis-py refuses.") from None
        if "sentinel_masters" in info:
            with closing(client):
                options |= parse_url(self.url)
                return _sentinel_client(self._with_only_primary(client, options), options)
        if not info.get("cluster_enabled"):
            return client
        client.close()
        return redis.RedisCluster.from_url(self.url, **options)

    def _with_only_primary(self, sentinel: Any, options: dict[str, Any]) -> Sentinels:
        if len(names := list(sentinel.sentinel_masters())) != 1:
            raise ConfigError(
                f"{self} is a sentinel of {len(names)} primaries. Set "
                f"export.redis.sentinel.primary to one of them: {', '.join(sorted(names))}."
            )
        return Sentinels(names[0], [], options.get("username"), options["password"])


def _sentinel_client(sentinels: Sentinels, options: dict[str, Any]) -> Any:
    """Returns a client that asks the sentinels for the primary each time that it connects."""
    options = dict(options)
    first = options.pop("host"), options.pop("port", 26379)
    others = (urlsplit(f"//{address}") for address in sentinels.others)
    if options.pop("connection_class", None):  # as `parse_url` gives it for rediss://
        options["ssl"] = True
    own = {key: value for key, value in options.items() if key.startswith(("ssl", "socket_"))}
    own |= {"username": sentinels.username, "password": sentinels.password}
    own |= {"socket_timeout": _SENTINEL_SECONDS, "retry": Retry(NoBackoff(), 0)}
    addresses: Any = [first, *((other.hostname, other.port) for other in others)]
    return redis.Sentinel(addresses, sentinel_kwargs=own).master_for(sentinels.primary, **options)


def connection_problem(server: Server) -> str | None:
    try:
        with server.connected():
            return None
    except Failure as failure:
        return str(failure)


def node_name(client: Any, key: str) -> str:
    return client.get_node_from_key(key).name if isinstance(client, redis.RedisCluster) else ""


def node_infos(client: Any) -> dict[str, dict[str, Any]]:
    """Returns the INFO of each primary node, under the names that `node_name` gives."""
    if not isinstance(client, redis.RedisCluster):
        return {"": client.info()}
    return {node.name: client.get_redis_connection(node).info() for node in client.get_primaries()}
