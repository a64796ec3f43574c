"""The reasons for which a run's lists should not replace the live ones."""

from collections.abc import Iterator
from itertools import islice

from recsys_spark.config.publishing import Gate
from recsys_spark.config.schema import Config
from recsys_spark.publishing.days import days_due, thin_day, usual_share
from recsys_spark.runs.manifest import Manifest


def objections(run: Manifest, live: Manifest | None, config: Config) -> list[str]:
    if not config.gate.enabled:
        return []
    found = list(_of_metrics(run, config.gate))
    if run.days:
        due = days_due(run, live, config.source.timezone)
        thin = (thin_day(run.days, day, config.gate.min_day_share) for day in due)
        found += islice(filter(None, thin), 1)
    if live:
        found += [*_of_input(run, live, config), *_of_lists(run, live, config.gate)]
    return found


def _of_input(run: Manifest, live: Manifest, config: Config) -> Iterator[str]:
    gate, source = config.gate, config.source
    expected = usual_share(run, live, source.window_days)
    for name, label, share in (
        ("events", "events", gate.min_input_share),
        ("items", "items", gate.min_input_share),
        ("lists", "users with a list", gate.min_users_share),
    ):
        now, then = run.counts[name], live.counts[name]
        if now < share * expected * then:
            yield f"the input has collapsed to {now:,} {label}, from {then:,}"


def _of_lists(run: Manifest, live: Manifest, gate: Gate) -> Iterator[str]:
    if run.serving != live.serving:  # an experiment has moved on, so they differ by design
        return
    then = _qualities(live)
    for label, now in _qualities(run).items():
        if now < gate.min_lists_share * then.get(label, 0):
            yield f"the lists are degenerate: {label} is {now:.3g}, and was {then[label]:.3g}"


def _qualities(run: Manifest) -> dict[str, float]:
    counts, found = run.counts, {}
    if "entries" in counts:
        wanted = min(run.list_rules.k, counts["items"]) * counts["lists"]
        found["the share of places filled"] = counts["entries"] / wanted
    if run.model["name"] == "popular":  # whose lists are alike by choice
        return found
    found["the share of personal lists"] = 1 - counts["popular_lists"] / counts["lists"]
    if overlap := run.lists.get(f"dispersion@{run.list_rules.top}"):
        found["the difference between two users' lists"] = 1 - overlap.value
    return found


def _of_metrics(run: Manifest, gate: Gate) -> Iterator[str]:
    measured = run.evaluation.models[run.model["name"]].metrics if run.evaluation else {}
    for limits, sign, side in ((gate.min_metrics, 1, "below"), (gate.max_metrics, -1, "above")):
        for name, limit in limits.items():
            if name not in measured:
                yield f"{name} has a limit, but was not measured when the run was trained"
            elif sign * measured[name].value < sign * limit:
                yield f"{name} is {measured[name].value:.4g}, {side} its limit of {limit:g}"
