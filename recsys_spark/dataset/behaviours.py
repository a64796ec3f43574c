"""Tells a log's behaviours apart: its kinds of event, and its counter columns. This runs in tasks.

A set of behaviours is a bit mask, in which behaviour b is bit b.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys_spark.dataset.user_rows import UserRows
from recsys_spark.kernels.arrays import Doubles, Ints


def counter_column(number: int) -> str:
    return f"counter{number}"


class Behaviours(NamedTuple):
    """The behaviours that have a weight. The kinds of event come first, and then the counters."""

    names: tuple[str, ...]
    weights: tuple[float, ...]
    kinds: tuple[int, ...]  # what the column `kind` holds for each of the first behaviours
    target: int = 0  # those that count as success, if the config names any

    def amounts(self, events: UserRows) -> Iterator[NDArray[Any]]:
        """Yields how much of each behaviour every event has."""
        yield from (events.columns["kind"] == kind for kind in self.kinds)
        yield from (events.columns[name] for name in self.counters().values())

    def counters(self) -> dict[int, str]:
        """The column of each behaviour that is a counter, by the behaviour's number."""
        numbers = range(len(self.kinds), len(self.names))
        return {number: counter_column(at) for at, number in enumerate(numbers)}

    def masks(self, events: UserRows) -> Ints:
        """Returns the behaviours of which each event has a positive amount."""
        masks = np.zeros(events.size, np.int32)
        for number, amounts in enumerate(self.amounts(events)):
            masks |= (amounts > 0).astype(np.int32) << number
        return masks

    def values(self, events: UserRows) -> Doubles:
        """Returns each event's weighted sum."""
        values = np.zeros(events.size)
        for weight, amounts in zip(self.weights, self.amounts(events), strict=True):
            values += weight * amounts.astype(np.float64)
        return values

    def weighted(self, weights: Iterable[float]) -> "Behaviours":
        return self._replace(weights=tuple(map(float, weights)))

    def only_target(self) -> "Behaviours":
        """The same with no weight for a behaviour that is not the target, if there is a target."""
        if not self.target:
            return self
        return self.weighted(w * (self.target >> b & 1) for b, w in enumerate(self.weights))

    def successes(self) -> int:
        """The target, or else every behaviour with a positive weight."""
        return self.target or sum(1 << b for b, weight in enumerate(self.weights) if weight > 0)

    def negatives(self) -> int:
        """The behaviours that count against an item, such as returns and dislikes."""
        return sum(1 << b for b, weight in enumerate(self.weights) if weight < 0)

    def without(self, hidden: int, events: UserRows, among: NDArray[np.bool_]) -> UserRows:
        """Takes the `hidden` behaviours out of some events, and drops those that had no other."""
        counters = {
            name: np.where(among, 0, events.columns[name])
            for number, name in self.counters().items()
            if hidden >> number & 1
        }
        masks = self.masks(events)
        kinds = hidden & (1 << len(self.kinds)) - 1
        is_gone = (masks & kinds > 0) | (masks & ~hidden == 0)
        return events.with_columns(**counters).where(~(among & is_gone))
