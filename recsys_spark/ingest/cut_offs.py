"""Chooses the cut-offs from which a run learns its ranker and its weights."""

from collections.abc import Iterable
from datetime import timedelta

from recsys_spark.config.schema import Config
from recsys_spark.dataset.histories import day_number
from recsys_spark.dataset.splits import AtDay, AtRandom, CutOff
from recsys_spark.ingest.ratings import held_out_behaviours
from recsys_spark.runs.datasets import stored_behaviours
from recsys_spark.runs.manifest import Manifest

DAYS_OF_EXAMPLES = 28  # a ranker learns from the labels of so many days
LONGEST_HORIZON = 7  # unless the config sets a longer one
HORIZONS = range(1, LONGEST_HORIZON + 1)

# Each cut-off trains on nearly all events, so a larger log gets fewer of them.
_FEWEST_CUT_OFFS, _MOST_CUT_OFFS, _EVENTS_IN_ALL_CUT_OFFS = 4, 14, 3_000_000
_FEWEST_LABELS = 1500  # after all cut-offs together. With fewer, each takes more days.
_FOLD_SHARE = 0.2  # of the pairs, for events without times
_MOST_AFTER_CUT_OFF = 0.5  # a share of the events


def plan_cut_offs(
    manifest: Manifest, config: Config, label_share: float = 1.0, horizons: Iterable[int] = HORIZONS
) -> list[CutOff]:
    """Returns the cut-offs that may be used, from the latest back.

    `label_share` is the share of the events that can become labels. Unless the config sets a
    horizon, it is the first of `horizons` that gives enough of them.
    """
    if not config.source.dated:
        seen, tracked = config.recommend.seen_behaviours, stored_behaviours(manifest)
        hidden = (tracked, held_out_behaviours(tracked, seen)) if tracked and seen else None
        folds = range(min(_FEWEST_CUT_OFFS, _MOST_CUT_OFFS))
        return [AtRandom("cut-off", _FOLD_SHARE, fold, hidden) for fold in folds]
    end, total = manifest.date, max(manifest.counts.get("events", 0), sum(manifest.days.values()))
    assert end
    most = min(max(_EVENTS_IN_ALL_CUT_OFFS // total, _FEWEST_CUT_OFFS), _MOST_CUT_OFFS)

    def events_in_last(days: int) -> int:
        return sum(n for day, n in manifest.days.items() if day > end - timedelta(days))

    def days_back(horizon: int) -> list[int]:
        """A model that has lost much of its data would teach the ranker little about tonight's."""
        return [
            back
            for back in range(horizon, max(horizon, DAYS_OF_EXAMPLES) + 1, horizon)[:most]
            if back == config.ranker.horizon_days
            or events_in_last(back) <= _MOST_AFTER_CUT_OFF * total
        ]

    def labels(horizon: int) -> float:
        return min(label_share * events_in_last(max(days_back(horizon), default=0)), _FEWEST_LABELS)

    horizon = config.ranker.horizon_days or max(horizons, key=labels)
    return [AtDay(day_number(end) - back, horizon) for back in days_back(horizon)]
