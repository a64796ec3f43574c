"""Chooses the cut-offs from which a run learns its ranker and its weights."""

from datetime import timedelta

from recsys_spark.config.schema import Config
from recsys_spark.dataset.histories import day_number
from recsys_spark.dataset.splits import AtDay, AtRandom, CutOff
from recsys_spark.ingest.ratings import held_out_behaviours
from recsys_spark.runs.datasets import stored_behaviours
from recsys_spark.runs.manifest import Manifest

_MOST_CUT_OFFS = 4
_FOLD_SHARE = 0.2  # of the pairs, for events without times
_HORIZON_DAYS = 7
_MOST_IN_HORIZON, _MOST_AFTER_CUT_OFF = 0.2, 0.5  # shares of the events


def plan_cut_offs(manifest: Manifest, config: Config) -> list[CutOff]:
    """Returns the cut-offs that may be used, from the latest back."""
    if not config.source.dated:
        seen, tracked = config.recommend.seen_behaviours, stored_behaviours(manifest)
        hidden = (tracked, held_out_behaviours(tracked, seen)) if tracked and seen else None
        return [AtRandom("cut-off", _FOLD_SHARE, fold, hidden) for fold in range(_MOST_CUT_OFFS)]
    end, total = manifest.date, max(manifest.counts.get("events", 0), sum(manifest.days.values()))
    assert end

    def share_in_last(days: int) -> float:
        return sum(n for day, n in manifest.days.items() if day > end - timedelta(days)) / total

    # A model that has lost much of its data would teach the ranker little about tonight's.
    short = (
        days for days in range(_HORIZON_DAYS, 0, -1) if share_in_last(days) <= _MOST_IN_HORIZON
    )
    horizon = config.ranker.horizon_days or next(short, 1)
    backs = range(horizon, horizon * _MOST_CUT_OFFS + 1, horizon)
    return [
        AtDay(day_number(end) - back, horizon)
        for back in backs
        if back == config.ranker.horizon_days or share_in_last(back) <= _MOST_AFTER_CUT_OFF
    ]
