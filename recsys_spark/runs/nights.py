"""The recent published runs, as the figures that the gate compares and the report shows."""

from recsys_spark.config.recommend import MAIN
from recsys_spark.models.registry import spec_class
from recsys_spark.runs.manifest import Manifest, Night

_NIGHTS_KEPT = 7

FILLED, PERSONAL, DISTINCT = "places_filled", "personal_lists", "distinct_lists"
KEPT = "kept_entries"  # the share of a user's first items that the live run also gave them
LENGTH = "length_of_"  # the prefix of each carousel's mean list length
UNSTOCKED = "users_of_unknown_stores"  # the share whose store the stock table lacks
STORELESS = "users_without_store"  # the share of users who have no store
UNAVAILABLE = "unavailable_entries"  # the share of a list's best items that the user's store lacks


def recent_nights(live: Manifest | None) -> list[Night]:
    """Returns the recent published runs, oldest first and ending with the live one."""
    return [*live.earlier_nights, summarise_night(live)][-_NIGHTS_KEPT:] if live else []


def summarise_night(run: Manifest) -> Night:
    sizes = {name: run.counts[name] for name in ("events", "items", "lists")}
    figures: dict[str, float] = sizes | _qualities(run) | run.figures
    for name, facts in run.carousels.items():
        figures[f"{LENGTH}{name}"] = facts.counts["entries"] / max(1, facts.counts["lists"])
    figures |= _store_figures(run)
    if change := run.lists.get(f"change@{run.list_rules.top}"):
        figures[KEPT] = 1 - change.value
    copied = run.model_dump(include={"date", "forced", "serving"})
    return Night(**copied, figures=figures, seconds=round(sum(run.seconds.values()), 2))


def _store_figures(run: Manifest) -> dict[str, float]:
    """Returns the shares of users and entries that the availability rule affected.

    Stock is checked only for the main list, since a carousel's may run out. Users without a store
    count in any list, since they could be given items that are forbidden to them.
    """
    shares, users = {}, max(1, run.counts.get("users", 0))
    by_list = {name: facts.effects for name, facts in run.served_lists.items()}
    if storeless := [each[STORELESS] for each in by_list.values() if STORELESS in each]:
        shares[STORELESS] = max(storeless) / users
    main = by_list.get(MAIN, {})
    if UNSTOCKED in main:
        shares[UNSTOCKED] = main[UNSTOCKED] / users
    if "sampled_unavailable" in main:
        shares[UNAVAILABLE] = main["sampled_unavailable"] / max(1, main["entries_sampled"])
    return shares


def _qualities(run: Manifest) -> dict[str, float]:
    counts, found = run.counts, {}
    wanted = min(run.list_rules.k, counts["items"]) * counts["lists"]
    found[FILLED] = counts["entries"] / wanted
    if not spec_class(run.model).is_personal:  # all users get the same list by design
        return found
    found[PERSONAL] = 1 - counts["popular_lists"] / counts["lists"]
    if overlap := run.lists.get(f"dispersion@{run.list_rules.top}"):
        found[DISTINCT] = 1 - overlap.value
    return found
