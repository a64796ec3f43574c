"""Turns figures into labelled bars and points, which the page draws with CSS and SVG."""

from typing import NamedTuple

import numpy as np

_BINS = 12


class Bar(NamedTuple):
    label: str
    size: float


def rating_bars(counts: dict[float, int]) -> list[Bar]:
    """Returns a bar for each value if there are few, or else bins, the outer two open-ended."""
    values, sizes = np.array(sorted(counts.items())).T
    if len(values) <= _BINS:
        return [Bar(f"{value:.3g}", size) for value, size in zip(values, sizes, strict=True)]
    low, high = values[np.searchsorted(np.cumsum(sizes) / sizes.sum(), [0.001, 0.999])]
    if low == high:
        low, high = values[[0, -1]]
    edges = np.linspace(low, high, _BINS + 1)[1:-1]
    labels = [f"below {edges[0]:.3g}", *(f"from {edge:.3g}" for edge in edges)]
    totals = np.bincount(np.searchsorted(edges, values, side="right"), sizes, _BINS)
    return list(map(Bar, labels, totals))


def doubling_bars(counts: dict[float, int]) -> list[Bar]:
    """Returns bars for 1, 2 to 3, 4 to 7 and so on. `counts` is keyed by each range's start."""
    used = [int(start) for start, size in counts.items() if size]
    starts = (2**power for power in range(min(used).bit_length() - 1, max(used).bit_length()))
    return [
        Bar(f"{start:,} to {2 * start - 1:,}" if start > 1 else "1", counts.get(start, 0))
        for start in starts
    ]


def curves(series: dict[str, list[float]]) -> dict[str, list[tuple[float, float]]]:
    """Scales several series to points in the unit square, on one axis from 0 to their maximum."""
    top = max(map(max, series.values())) or 1
    return {
        label: list(zip(np.linspace(0, 1, len(values)), 1 - np.array(values) / top, strict=True))
        for label, values in series.items()
    }


def curve(values: list[float]) -> list[tuple[float, float]]:
    """Scales the values to points in the unit square, with y = 0 at the top as in SVG."""
    heights = (max(values) - np.array(values)) / (np.ptp(values) or 1)
    return list(zip(np.linspace(0, 1, len(values)), heights, strict=True))
