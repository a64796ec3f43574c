"""The reasons for which a run's lists should not replace the live ones."""

from collections.abc import Callable, Iterator
from itertools import islice
from math import inf
from statistics import median_low

from recsys_spark.config.publishing import Gate
from recsys_spark.config.schema import Config
from recsys_spark.publish import days
from recsys_spark.runs import nights
from recsys_spark.runs.manifest import IdTableFacts, Manifest, Night

SIZES = {
    "events": "events",
    "items": "items",
    "lists": "users with a list",
    "eligible_items": "eligible items",
}
REAL_GROWTH = "real_growth"  # this figure is measured only if one of the sizes has jumped
NEW_RATINGS, NEW_RATERS = "new_ratings", "new_raters"  # counted since the live run

_QUALITIES = {
    nights.FILLED: "the share of places filled",
    nights.PERSONAL: "the share of personal lists",
    nights.DISTINCT: "the difference between two users' lists",
}
# For each share of familiar ids: its label, and its baseline while there is no history.
_FAMILIAR = {
    "familiar_either": ("a user or an item", 0.9),
    "familiar_users": ("a user", 0.4),
    "familiar_items": ("an item", 0.4),
}
_LONG_WINDOW = 14  # in a shorter one, most users or most items may well be new each night
_FEWEST_USERS_MISSED = 10
_FEWEST_IDS_LOST = 10  # a short deny list may well halve overnight
_MOST_MISSPELT = 0.01  # of the ids that could match, beyond the live run's share
_STORE_LIMITS = {  # how far each share may rise in a night
    nights.UNSTOCKED: (0.05, "the stock table lacks the store of {:.0%} of the users"),
    nights.STORELESS: (0.15, "{:.0%} of the users have no store, where it was {:.0%}"),
    nights.UNAVAILABLE: (
        0.15,
        "stores lack {:.0%} of their users' best items, where it was {:.0%}",
    ),
}


def gate_failures(
    run: Manifest, live: Manifest | None, config: Config, retuned: bool = False
) -> list[str]:
    """Returns a sentence for each check that the run fails.

    `retuned` says that settings have changed, which skips the checks of growth and overlap. The
    overlap check is also skipped when the kind of ranker changes, or the input has jumped.
    """
    gate = config.gate
    if not gate.enabled:
        return []
    found = [*_check_metrics(run, gate), *_check_empty_lists(run, gate)]
    found += [*_check_stores(run, live), *_check_id_tables(run, live, gate)]
    found += islice(days.thin_days(run, live, config), 1)
    if not live:
        return found
    tonight, recent = nights.summarise_night(run), nights.recent_nights(live)
    in_window = days.events_in_window(run, live, config)
    found += [
        *_check_collapse(tonight, recent, in_window, gate),
        *_check_lists(tonight, recent, gate),
    ]
    found += islice(_check_ids(tonight, recent, in_window, config), 1)
    if not retuned:
        found += _check_growth(tonight, recent, gate)
    if not (retuned or live.ranked_by != run.ranked_by or REAL_GROWTH in run.figures):
        found += _check_overlap(tonight, recent, gate)
    return found


def _fallen_from(now: float | None, earlier: list[float], share: float) -> float | None:
    """Returns the usual value if `now` is under that share of it. `earlier` ends with the live one.

    The usual value is the median of the nights before the live one. If the live night was itself
    that low, it was released as a new level, and staying near it is no fault either.
    """
    if now is None or not earlier:
        return None
    usual, last = median_low(earlier[:-1] or earlier), earlier[-1]
    if last < share * usual:
        usual = last
    return usual if now < share * usual else None


def _values(recent: list[Night], name: str) -> list[float]:
    return [night.figures[name] for night in recent if name in night.figures]


def _check_collapse(
    tonight: Night, recent: list[Night], in_window: Callable[[Night], int], gate: Gate
) -> Iterator[str]:
    """Checks for a fall in size, beyond what fewer events in the window explain."""
    for name, label in SIZES.items():
        share = gate.min_users_share if name == "lists" else gate.min_input_share
        now, earlier = tonight.figures.get(name), [each for each in recent if name in each.figures]
        expected = [
            night.figures[name] * min(1, in_window(tonight) / in_window(night)) for night in earlier
        ]
        if usual := _fallen_from(now, expected, share):
            yield f"the input has collapsed to {now:,.0f} {label}, from {usual:,.0f}"


def _check_growth(tonight: Night, recent: list[Night], gate: Gate) -> Iterator[str]:
    """Checks for a rise in size, beyond the growth without duplicated rows and bots."""
    growth, live = tonight.figures.get(REAL_GROWTH, 1), recent[-1].figures
    real = {name: live[name] * growth for name in SIZES if name in live}
    # Each added event may be a new customer's only one.
    real["lists"] = max(real["lists"], live["lists"] + real["events"] - live["events"])
    for name, label in SIZES.items():
        now, earlier = tonight.figures.get(name, 0), _values(recent, name)
        most = max([*earlier, real.get(name, 0)]) if earlier else now
        if now > gate.max_input_growth * most:
            jump = f"the input has jumped to {now:,.0f} {label}, from at most {max(earlier):,.0f}"
            yield jump + ", as when rows are duplicated or come from bots" * (name == "events")


def _check_lists(tonight: Night, recent: list[Night], gate: Gate) -> Iterator[str]:
    alike = [night for night in recent if night.serving == tonight.serving]  # in an experiment
    for name, label in _QUALITIES.items():
        now = tonight.figures.get(name)
        if usual := _fallen_from(now, _values(alike, name), gate.min_lists_share):
            yield f"the lists are degenerate: {label} is {now:.3g}, and was {usual:.3g}"


def _check_overlap(tonight: Night, recent: list[Night], gate: Gate) -> Iterator[str]:
    if tonight.serving != recent[-1].serving:
        return
    kept, earlier = tonight.figures.get(nights.KEPT), _values(recent, nights.KEPT)
    usual = _fallen_from(kept, _compounded(earlier, tonight, recent), gate.min_kept_share)
    if usual and kept is not None:
        yield f"{1 - kept:.0%} of the entries are new, where {1 - usual:.0%} is usual"


def _check_ids(
    tonight: Night, recent: list[Night], in_window: Callable[[Night], int], config: Config
) -> Iterator[str]:
    """Checks that enough of the new ratings have ids that the live run knows.

    The limit is lower if the live run had few events, and a few users alone cannot fail it.
    """
    source, live, figures = config.source, recent[-1], tonight.figures
    has_long_window = source.dated and (source.window_days or _LONG_WINDOW) >= _LONG_WINDOW
    usual_events = median_low(map(in_window, recent))
    new = figures.get(NEW_RATINGS, 1)
    scale = min(1, in_window(live) / usual_events, live.figures["events"] / new)
    # A wave of new customers lowers the share of familiar users, but not their number.
    undiluted = median_low(_values(recent, NEW_RATINGS) or [new]) / new
    for name, (label, assumed) in _FAMILIAR.items():
        now = figures.get(name, 1)
        earlier = _values(recent, name) or [assumed] * (has_long_window or name.endswith("either"))
        factor = min(scale, undiluted) if name == "familiar_users" else scale
        expected = [factor * share for share in _compounded(earlier, tonight, recent)]
        usual = _fallen_from(now, expected, config.gate.min_familiar_share)
        if usual and (usual - now) * figures.get(NEW_RATERS, inf) >= _FEWEST_USERS_MISSED:
            yield (
                f"the ids are unfamiliar: only {now:.0%} of the new ratings have {label} that the "
                "live run knows, as when columns are swapped or ids are written another way"
            )


def _compounded(shares: list[float], tonight: Night, recent: list[Night]) -> list[float]:
    """Compounds nightly retention rates over the days since the live run."""
    first, last = recent[-1].date, tonight.date
    return [share ** (max(1, (last - first).days) if first and last else 1) for share in shares]


def _check_empty_lists(run: Manifest, gate: Gate) -> Iterator[str]:
    if 1 - (empty := run.figures.get("empty_lists", 0)) < gate.min_lists_share:
        yield f"{empty:.0%} of the lists are empty"


def _check_stores(run: Manifest, live: Manifest | None) -> Iterator[str]:
    """Checks for a rise in users without stock. Closed stores are missing every night."""
    if not run.served_lists:
        return
    now, then = (nights.summarise_night(each).figures if each else {} for each in (run, live))
    then = {nights.UNSTOCKED: 0.0} | then
    for figure, (rise, message) in _STORE_LIMITS.items():
        if figure in then and now.get(figure, 0) > then[figure] + rise:
            yield message.format(now[figure], then[figure])


def _check_id_tables(run: Manifest, live: Manifest | None, gate: Gate) -> Iterator[str]:
    for key, now in run.id_tables.items():
        then = live.id_tables.get(key) if live else None
        if now.misspelt_share > (then.misspelt_share if then else 0) + _MOST_MISSPELT:
            yield (
                f"{key} writes {now.misspelt:,} ids unlike the source, in their leading zeros, "
                "letter case, spaces or a last .0"
            )
        # Ids leave the window in time, so an unchanged table may well match fewer of them.
        elif then and now.bans and now.checksum != then.checksum:
            yield from _check_deny_list(key, now, then, gate.min_input_share)


def _check_deny_list(
    key: str, now: IdTableFacts, then: IdTableFacts, share: float
) -> Iterator[str]:
    """Checks for lost ids and lost matches. A shorter list may match fewer in proportion."""
    if now.ids < share * then.ids and (not now.ids or then.ids - now.ids >= _FEWEST_IDS_LOST):
        yield f"{key} has {now.ids:,} ids, where it had {then.ids:,}"
    elif now.matched < share * then.matched * min(1, now.ids / max(1, then.ids)):
        yield f"{key} matches {now.matched:,} ids, where it matched {then.matched:,}"


def _check_metrics(run: Manifest, gate: Gate) -> Iterator[str]:
    """Checks each metric's limit, for every served list that it was measured on."""
    outcomes = run.evaluation.models if run.evaluation else {}
    served = (run.evaluation and run.evaluation.served) or [run.model["name"]]
    for limits, sign, side in ((gate.min_metrics, 1, "below"), (gate.max_metrics, -1, "above")):
        for name, limit in limits.items():
            found = {label: outcomes[label].metrics.get(name) for label in served if outcomes}
            if not any(found.values()):
                yield f"{name} has a limit, but was not measured when the run was trained"
            for label, estimate in found.items():
                if estimate and sign * estimate.value < sign * limit:
                    whose = f" of {label}" * (len(served) > 1)
                    yield f"{name}{whose} is {estimate.value:.4g}, {side} its limit of {limit:g}"
