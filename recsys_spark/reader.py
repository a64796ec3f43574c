"""Reads lists from Redis. It imports only the standard library, so a service can copy this file."""

import json
import operator
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any, SupportsIndex

BUCKETS = 4096
_FEWEST_ASKED = 50

Id = str | SupportsIndex  # ids are text, and an integer stands for its digits


def recommendations(
    client: Any, user: Id, prefix: str = "recs", carousel: str = "main", store: Id | None = None
) -> dict[str, Any]:
    """Returns a user's published list, or the popular list for an unknown user.

    Args:
        client: redis-py's Redis or RedisCluster.
        user: The user's id, as text or an integer.
        prefix: The config's export.redis.prefix.
        carousel: "main", or a name from the config's `lists`.
        store: If the list has `availability`, this limits it to what the store has, and an unknown
            user gets the store's own popular list. A store that the stock table lacks has nothing.

    Returns:
        A dict with `items`, best first, `scores` and `sources` if those were exported,
        `propensities` if the job explores, and the published `version`.

    Raises:
        LookupError: No such lists are published under the prefix.
    """
    return _Version(client, prefix).user_list(user, carousel, store_name(store))


def carousels(
    client: Any, user: Id, prefix: str = "recs", store: Id | None = None
) -> dict[str, dict[str, Any]]:
    """Returns all of a user's lists from one version, unlike separate calls of `recommendations`.

    Args:
        client, user, prefix, store: As for `recommendations`.

    Returns:
        Each list by name, as `recommendations` returns it. The main list is named "main".
    """
    live = _Version(client, prefix)
    names = sorted(map(_text, client.hkeys(live.key("carousels"))))
    return {name: live.user_list(user, name, store_name(store)) for name in ("main", *names)}


def similar_items(
    client: Any, item: Id, prefix: str = "recs", store: Id | None = None
) -> dict[str, Any]:
    """Returns the items that are most similar to `item`, best first.

    Args:
        item: The item's id, as text or an integer.
        client, prefix, store: As for `recommendations`.

    Returns:
        A dict like that of `recommendations`. Its `items` is empty for an unknown item, or if
        nothing is published.
    """
    return _Version(client, prefix).item_list(item, "similar", store_name(store))


def bought_together(
    client: Any, item: Id, prefix: str = "recs", store: Id | None = None
) -> dict[str, Any]:
    """Returns the items that share baskets with `item`, best first.

    Args:
        item: The item's id, as text or an integer.
        client, prefix, store: As for `recommendations`.

    Returns:
        A dict like that of `recommendations`. Its `items` is empty for an unknown item, or if
        nothing is published.
    """
    return _Version(client, prefix).item_list(item, "bought_together", store_name(store))


def store_name(store: Id | None) -> str:
    """Returns a store's name as a run keeps it, or "" for no store."""
    return "" if store is None else _as_text(store).strip(" ").lower()


class _Version:
    """The keys of the version that is live when this is made."""

    def __init__(self, client: Any, prefix: str) -> None:
        self._client, self._prefix = client, prefix
        self._version = _text(client.get(f"{prefix}:current"))

    def key(self, name: str) -> str:
        return f"{self._prefix}:v:{self._version}:{name}"

    def user_list(self, user: Id, name: str, store: str) -> dict[str, Any]:
        own = self._look_up("users" if name == "main" else f"lists:{name}", user)
        rule = self._stock_rule(name) if store or not own else None
        if rule and not (own or store):  # the export keeps only an inactive user's store
            store = _text(self._look_up(f"homes:{rule['stock']}", user))
        if not (rule and store):
            return self._parsed(own or self._popular(name))
        if not own and (fallback := self._look_up(f"by_store:{name}", store)):
            return self._parsed(fallback)
        return self._in_stock(self._parsed(own or self._popular(name)), rule, store)

    def item_list(self, item: Id, name: str, store: str) -> dict[str, Any]:
        if store and (rule := self._stock_rule(name)):
            found = self._look_up(f"by_store:{name}", item)
            return self._in_stock(self._parsed(found), rule, store)
        return self._parsed(self._look_up("items" if name == "similar" else name, item))

    def _popular(self, name: str) -> str | bytes:
        if name == "main":
            found = self._client.get(self.key("popular"))
        else:
            found = self._client.hget(self.key("carousels"), name)
        if found is None:
            what = "lists are" if name == "main" else f"carousel {name!r} is"
            raise LookupError(f"No {what} published under {self._prefix}")
        return found

    def _stock_rule(self, name: str) -> dict[str, Any] | None:
        """Returns the `stock`, the length `k` and any cap's `within`, if lists depend on stores."""
        return json.loads(self._client.hget(self.key("by_store"), name) or "null")

    def _in_stock(self, found: dict[str, Any], rule: dict[str, Any], store: str) -> dict[str, Any]:
        """Keeps a list's first `k` entries that the store has."""
        number = self._client.hget(self.key("stores"), f"{rule['stock']}:{store}")
        stocked = self._stocked(found["items"], rule, int(number)) if number else iter(())
        kept, within = list(islice(stocked, rule["k"])), rule.get("within", 0)
        if kept[:within] != list(range(within)):  # a later entry could break the category cap
            kept = [at for at in kept if at < within]
        return {
            name: [value[at] for at in kept] if isinstance(value, list) else value
            for name, value in found.items()
        }

    def _stocked(self, items: list[str], rule: dict[str, Any], number: int) -> Iterator[int]:
        """Yields the positions of the items that a store has. It asks for a few at a time."""
        step = max(2 * rule["k"], _FEWEST_ASKED)
        for start in range(0, len(items), step):
            pipeline = self._client.pipeline(transaction=False)
            for item in items[start : start + step]:
                pipeline.hget(self._bucket(f"stock:{rule['stock']}", item), item)
            masks = enumerate(pipeline.execute(), start)
            yield from (at for at, mask in masks if _has_bit(mask, number))

    def _look_up(self, kind: str, given: Id) -> str | bytes | None:
        field = _as_text(given)
        return self._client.hget(self._bucket(kind, field), field)

    def _bucket(self, kind: str, field: str) -> str:
        return self.key(f"{kind}:{zlib.crc32(field.encode()) % BUCKETS}")

    def _parsed(self, found: str | bytes | None) -> dict[str, Any]:
        return json.loads(found or '{"items": []}') | {"version": self._version}


def _has_bit(mask: str | bytes | None, number: int) -> bool:
    """Tests one bit of a mask, which has two hex digits for each byte, lowest bit first."""
    byte, bit = divmod(number, 8)
    return bool(mask and int(mask[2 * byte : 2 * byte + 2], 16) >> bit & 1)


def _text(answer: Any) -> Any:
    return answer.decode() if isinstance(answer, bytes) else answer


def _as_text(given: object) -> str:
    """Converts an id to text. Floats are refused: one that lost digits could match another id."""
    if isinstance(given, str):
        return given
    if isinstance(given, bool) or not isinstance(given, SupportsIndex):
        raise TypeError(f"An id must be text or an integer, not {type(given).__name__}")
    return str(operator.index(given))
