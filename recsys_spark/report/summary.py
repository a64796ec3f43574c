"""Summarises a manifest as text, for the terminal and the report. No line holds an id or a path."""

from collections.abc import Iterator
from typing import Any

from recsys_spark.config.recommend import MAIN
from recsys_spark.models.registry import spec_class
from recsys_spark.report import answers
from recsys_spark.runs.manifest import ListFacts, Manifest
from recsys_spark.runs.results import ImpressionFacts, LastNight, Outcome, RankerSummary

Lines = list[tuple[str, str]]

_REMOVED = "items_removed_by_"


def input_lines(manifest: Manifest) -> Lines:
    counts = manifest.counts
    statuses = ("outside_window", "anonymous", "ignored", "unrated")
    skipped = {name: counts.get(f"rows_{name}", 0) for name in statuses}
    rows = [f"{counts['rows_read']:,} read"]
    rows += [f"{size:,} {name.replace('_', ' ')}" for name, size in skipped.items() if size]
    lines = [("Rows", ", ".join(rows))]
    lines += [("Rejected", f"{size:,} rows: {why}") for why, size in manifest.rejected.items()]
    for key, events in counts.items():
        if (name := key.removeprefix("events_removed_by_")) != key:
            ratings = counts.get(f"ratings_removed_by_{name}", 0)
            lines.append(("Filtered", f"{events:,} events, {ratings:,} ratings: {name}"))
    if "ingest" in manifest.seconds:
        kept = ("ratings", "users", "items") if "encode" in manifest.seconds else ("ratings",)
        lines.append(("Kept", ", ".join(f"{counts[name]:,} {name}" for name in kept)))
    if "encode" in manifest.seconds:
        lines += _outlier_lines(counts)
    kinds = "series", "episodes", "specials", "products", "variants"
    if grouped := [f"{counts[name]:,} {name}" for name in kinds if name in counts]:
        lines.append(("Groups", f"{', '.join(grouped)}. A series or a product is one item."))
    if targets := [name for name, each in manifest.behaviours.items() if each.is_target]:
        lines.append(("Target", ", ".join(targets)))
    if learned := [
        f"{name} {each.learned:.3g} (configured {each.weight:g})"
        for name, each in manifest.behaviours.items()
        if each.learned is not None
    ]:
        lines.append(("Weights", f"learned: {', '.join(learned)}"))
    if manifest.impressions:
        lines.append(("Impressions", _describe_impressions(manifest.impressions)))
    if manifest.neutral_rating and manifest.model.get("feedback") != "explicit":
        lines.append(("Dislikes", f"ratings below {manifest.neutral_rating:g}"))
    return lines


def _describe_impressions(facts: ImpressionFacts) -> str:
    if not facts.days:
        return "none in the window"
    parts = [
        f"{sum(facts.days.values()):,} rows of {len(facts.days)} day(s) up to {max(facts.days)}"
    ]
    parts += [f"{facts.rejected:,} rejected"] * bool(facts.rejected)
    if len(facts.examination) > 1:
        (first, most), *_, (last, least) = sorted(facts.examination.items())
        parts.append(f"position {last} is looked at {least / most:.2f} times as much as {first}")
    return ", ".join(parts)


def _outlier_lines(counts: dict[str, int]) -> Lines:
    lines = []
    if capped := counts.get("ratings_capped"):
        lines.append(("Capped", f"{capped:,} ratings that stood out from other users'"))
    if users := counts.get("users_sampled"):
        left_out = f"{counts['ratings_sampled_out']:,} of their ratings count only as seen"
        lines.append(("Sampled", f"{users:,} user(s) far more active than the rest: {left_out}"))
    return lines


def describe_model(model: dict[str, Any]) -> str:
    implicit = model["feedback"] == "implicit"
    keys = spec_class(model)(feedback=model["feedback"]).tunable_keys()
    shown = {key: model[key] for key in keys if key in model}
    parts = [model["name"], model["feedback"], *describe_settings(shown)]
    parts += [name for name in ("biases", "nonnegative") if model.get(name)]
    parts += ["by SGD"] * (model.get("solver") == "sgd")
    parts += [f"{model['epochs']} epochs"] if "epochs" in model else []
    parts += ["time"] * ("timeline" in model)
    if "losses" in model:
        parts.append(f"{'loss' if implicit else 'RMSE'} {model['losses'][-1]:.4g}")
    if "sample_iterations" in model:
        parts.append(f"after {model['sample_iterations']} iterations on a sample of users")
    if "warm_start" in model:
        parts.append(f"started from run {model['warm_start']}")
    origin = "kept from the live run" if model.get("kept") else "from the data"
    chosen = f" ({', '.join(model['chosen'])} {origin})" if model.get("chosen") else ""
    return ", ".join(parts) + chosen


def describe_ranker(ranker: RankerSummary) -> str:
    is_single = ranker.used == [ranker.chosen]
    what = (
        f"{ranker.chosen} alone" if is_single else f"{ranker.chosen} over {', '.join(ranker.used)}"
    )
    text = f"{what}, since {ranker.reason}"
    if ranker.gain:
        main, base = next(iter(ranker.ndcg.items()))
        text += (
            f"; NDCG@20 {ranker.ndcg[ranker.chosen]:.4f} against {base:.4f} for {main} alone, "
            f"a gain of {ranker.gain} on {ranker.users:,} users"
        )
    return text


def describe_last_night(night: LastNight) -> str:
    main, base = next(iter(night.ndcg.items()))
    days = "the next day" if night.days == 1 else f"the next {night.days} days"
    text = f"the lists of {night.date} had an NDCG@20 of {night.ndcg[night.chosen]:.4f} on {days}"
    if night.chosen != main:
        text += f", against {base:.4f} for {main} alone"
    return f"{text}, for a sample of {night.users:,} users who came back"


def describe_outcome(outcome: Outcome) -> str:
    if outcome.ranker:
        return describe_ranker(outcome.ranker)
    if "feedback" in outcome.settings:
        return describe_model(outcome.settings)
    return outcome.settings.get("name", "external lists")


def source_shares(manifest: Manifest) -> dict[str, float]:
    """Returns the share of all list entries that each of the ranker's sources found."""
    counts, labels = manifest.counts, manifest.ranker.used if manifest.ranker else []
    found = {label: counts.get(f"entries_from_{label}") for label in labels}
    return {label: size / counts["entries"] for label, size in found.items() if size}


def describe_settings(settings: dict[str, Any]) -> list[str]:
    return [
        f"{key} {value:g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in settings.items()
    ]


def list_lines(manifest: Manifest, with_answers: bool = True) -> Lines:
    counts = manifest.counts
    popular = (
        f", {counts['popular_lists']:,} of them for users who get only popular items"
        if "popular_lists" in counts
        else ""
    )
    lines = [("Lists", f"{counts['lists']:,}{popular}")]
    if "entries_from_explore" in counts:
        lines.append(("Explored", f"{counts['entries_from_explore']:,} entries"))
    lines += _rule_lines(manifest)
    found = {"New items": answers.new_items(manifest), "Sameness": answers.sameness(manifest)}
    lines += [(label, text) for label, text in found.items() if text and with_answers]
    lines += [("Notice", notice) for notice in manifest.notices]
    if manifest.serving:
        groups = (f"{group} gets {strategy}" for group, strategy in manifest.serving.items())
        lines.append(("Experiment", ", ".join(groups)))
    for metric, estimate in manifest.lists.items():
        name, k = metric.split("@")
        meaning = {
            "dispersion": f"overlap between two users' first {k} items",
            "change": f"of a user's first {k} items are new since run {manifest.previous_run}",
        }
        lines.append((name.capitalize(), f"{estimate.value:.1%} {meaning[name]}"))
    return lines


def _rule_lines(manifest: Manifest) -> Lines:
    """Describes the catalogue, each carousel, and what the main list's rules did."""
    lines = list(_catalogue_lines(manifest.counts))
    for name, facts in manifest.served_lists.items():
        parts = [*_item_rule_effects(facts, manifest.counts["items"]), *_user_rule_effects(facts)]
        if name != MAIN:
            length = facts.counts["entries"] / max(1, facts.counts["lists"])
            lines.append(("Carousel", "; ".join([f"{name}: {length:.1f} items a list", *parts])))
        elif parts:
            lines.append(("Rules", "; ".join(parts)))
    return lines


def _catalogue_lines(counts: dict[str, int]) -> Iterator[tuple[str, str]]:
    if (known := counts.get("items_in_catalogue")) is not None:
        items = counts["items"]
        text = f"has {known:,} of {items:,} rated items ({known / items:.1%})"
        if (labelled := counts.get("items_with_category")) is not None:
            text += f", and a category for {labelled:,} ({labelled / items:.1%})"
        yield "Catalogue", text


def _item_rule_effects(facts: ListFacts, items: int) -> Iterator[str]:
    removed = [
        f"{name.removeprefix(_REMOVED)} leaves out {count:,}"
        for name, count in facts.effects.items()
        if name.startswith(_REMOVED)
    ]
    if removed:
        eligible = facts.effects["items_eligible"]
        yield f"{eligible:,} of {items:,} rated items are eligible ({', '.join(removed)})"


def _user_rule_effects(facts: ListFacts) -> Iterator[str]:
    effects = facts.effects
    sampled = max(1, effects.get("entries_sampled", 0))
    if "sampled_unavailable" in effects:
        yield (
            f"availability in {effects['stores']:,} stores replaced "
            f"{effects['sampled_unavailable'] / sampled:.1%} of the entries"
        )
    if users := effects.get("users_without_store"):
        yield f"{users:,} users have no store"
    if users := effects.get("users_of_unknown_stores"):
        yield f"{users:,} users get nothing, since the stock table lacks their store"
    if "sampled_shown_earlier" in effects:
        yield f"leave_out replaced {effects['sampled_shown_earlier'] / sampled:.1%} of the entries"
    if (changed := effects.get("lists_changed_by_max_per_category")) is not None:
        yield f"max_per_category changed {changed:,} lists"
    if "items_promoted" in effects:
        entries = facts.counts.get("entries_from_promoted")
        slots = "" if entries is None else f" {entries:,} entries"
        yield f"boost gave{slots or ' slots'} to {effects['items_promoted']:,} eligible items"
