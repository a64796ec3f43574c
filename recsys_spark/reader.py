"""Reads lists from Redis. It imports only the standard library, so a service can copy this file."""

import json
import operator
import zlib
from typing import Any, SupportsIndex

BUCKETS = 4096

Id = str | SupportsIndex  # ids are text, and an integer stands for its digits


def recommendations(client: Any, user: Id, prefix: str = "recs") -> dict[str, Any]:
    """Returns a user's published list, or the popular list for an unknown user.

    `client` is redis-py's Redis or RedisCluster, `user` is text or an integer, and `prefix` is the
    config's export.redis.prefix.

    The result has `items`, best first, `scores` and `sources` if those were exported,
    `propensities` if the job explores, and the published `version`. Raises LookupError if nothing
    is published under the prefix.
    """
    version, found = _look_up(client, prefix, "users", user)
    found = found or client.get(f"{prefix}:v:{version}:popular")
    if found is None:
        raise LookupError(f"No lists are published under {prefix}")
    return json.loads(found) | {"version": version}


def similar_items(client: Any, item: Id, prefix: str = "recs") -> dict[str, Any]:
    """Returns the items most similar to `item`, best first.

    The arguments and the result are as for `recommendations`, except that `items` is empty for an
    unknown item, or if nothing is published.
    """
    version, found = _look_up(client, prefix, "items", item)
    return json.loads(found or '{"items": []}') | {"version": version}


def _look_up(client: Any, prefix: str, kind: str, given: Id) -> tuple[str, str | bytes | None]:
    key = _as_text(given)
    version = client.get(f"{prefix}:current")
    version = version.decode() if isinstance(version, bytes) else version
    bucket = zlib.crc32(key.encode()) % BUCKETS
    return version, client.hget(f"{prefix}:v:{version}:{kind}:{bucket}", key)


def _as_text(given: object) -> str:
    """Converts an id to text. Floats are refused: one that lost digits could match another id."""
    if isinstance(given, str):
        return given
    if isinstance(given, bool) or not isinstance(given, SupportsIndex):
        raise TypeError(f"An id must be text or an integer, not {type(given).__name__}")
    return str(operator.index(given))
