"""Reads lists from Redis. It imports only the standard library, so a service can also copy it."""

import json
import operator
import zlib
from typing import Any, SupportsIndex

BUCKETS = 4096

Id = str | SupportsIndex  # ids are text, and an integer stands for its digits


def recommendations(client: Any, user: Id, prefix: str = "recs") -> dict[str, Any]:
    """The user's `items`, best first, with `scores` and `sources` if those were exported.

    An unknown user gets the popular list. `client` is redis-py's Redis or RedisCluster.
    """
    version, found = _look_up(client, prefix, "users", user)
    found = found or client.get(f"{prefix}:v:{version}:popular")
    if found is None:
        raise LookupError(f"No lists are published under {prefix}")
    return json.loads(found) | {"version": version}


def similar_items(client: Any, item: Id, prefix: str = "recs") -> dict[str, Any]:
    """The same for an item. An unknown one has no `items`."""
    version, found = _look_up(client, prefix, "items", item)
    return json.loads(found or '{"items": []}') | {"version": version}


def _look_up(client: Any, prefix: str, kind: str, given: Id) -> tuple[str, Any]:
    key = _as_text(given)
    version = client.get(f"{prefix}:current")
    version = version.decode() if isinstance(version, bytes) else version
    bucket = zlib.crc32(key.encode()) % BUCKETS
    return version, client.hget(f"{prefix}:v:{version}:{kind}:{bucket}", key)


def _as_text(given: Any) -> str:
    """A float may have lost digits, and would then match another id or none."""
    if isinstance(given, str):
        return given
    if isinstance(given, bool) or not isinstance(given, SupportsIndex):
        raise TypeError(f"An id must be text or an integer, not {type(given).__name__}")
    return str(operator.index(given))
