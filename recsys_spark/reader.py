"""Reads lists from Redis. It imports only the standard library, so a service can also copy it."""

import json
import zlib
from typing import Any

BUCKETS = 4096


def recommendations(client: Any, user: str, prefix: str = "recs") -> dict[str, Any]:
    """The user's `items`, best first, with `scores` and `sources` if those were exported.

    An unknown user gets the popular list. `client` is redis-py's Redis or RedisCluster.
    """
    version, found = _look_up(client, prefix, "users", user)
    found = found or client.get(f"{prefix}:v:{version}:popular")
    if found is None:
        raise LookupError(f"No lists are published under {prefix}")
    return json.loads(found) | {"version": version}


def similar_items(client: Any, item: str, prefix: str = "recs") -> dict[str, Any]:
    """The same for an item. An unknown one has no `items`."""
    version, found = _look_up(client, prefix, "items", item)
    return json.loads(found or '{"items": []}') | {"version": version}


def _look_up(client: Any, prefix: str, kind: str, key: str) -> tuple[str, Any]:
    version = client.get(f"{prefix}:current")
    version = version.decode() if isinstance(version, bytes) else version
    bucket = zlib.crc32(key.encode()) % BUCKETS
    return version, client.hget(f"{prefix}:v:{version}:{kind}:{bucket}", key)
