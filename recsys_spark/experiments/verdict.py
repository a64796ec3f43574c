"""Puts an experiment's result into words, for the terminal and the HTML page."""

from typing import Any

from recsys_spark.config.experiment import Experiment
from recsys_spark.experiments.statistics import FEWEST_CLICKS, FEWEST_USERS, LEVEL

HEADINGS = ("Comparison", "Treated", "Baseline", "Lift", "95% interval", "p", "Detectable")

_TITLES = {
    "treatment_vs_control": "Treatment against control",
    "difference_in_differences": "The same, less their gap before launch",
    "new_vs_old_items": "New against old items, among the treated",
    "after_swap": "Treated against untreated, after the swap",
    "both_periods": "Both periods of the swap together",
}
_SCOPES = {
    "both_periods": "over both periods ",
    "after_swap": "after the swap ",
    "new_vs_old_items": "within interleaved lists ",
}
_UNEVEN = 0.01  # the p-value of the group sizes below which assignment is suspect
_LARGE_LIFT = 0.1  # if a lift this large is undetectable, the verdict is "not enough data"


def sentence(result: dict[str, Any], config: Experiment) -> str:
    """Returns the verdict on the main comparison."""
    main = result["comparisons"].get(result["main"])
    if not main or main["p_value"] is None:
        return (
            f"Not enough data: a test needs {FEWEST_USERS} users in each group after launch, and "
            f"in all {FEWEST_CLICKS} clicks and {FEWEST_CLICKS} impressions without one."
        )
    new, old = "the new strategy", "the old one"
    if not config.swap and result["main"] == "treatment_vs_control":
        old, new = (f"'{name}'" for name in result["groups"])
    rates = f"{main['treated_ctr']:.2%} against {main['baseline_ctr']:.2%}"
    lift = "" if main["low"] is None else f", a lift of {_lift(main['lift'])} ({_interval(main)})"
    figures = f"click-through is {rates}{lift}, p = {main['p_value']:.2g}"
    figures = _SCOPES.get(result["main"], "before the swap " * bool(config.swap)) + figures
    if main["p_value"] < LEVEL:
        verb = "beats" if main["treated_ctr"] > main["baseline_ctr"] else "does worse than"
        said = f"{new[0].upper()}{new[1:]} {verb} {old}: {figures}."
    elif main["detectable_lift"] is None or main["detectable_lift"] > _LARGE_LIFT:
        said = f"Not enough data to tell {new} from {old}: {figures}."
    else:
        said = f"No clear difference between {new} and {old}: {figures}."
    if main["p_value"] >= LEVEL and main["detectable_lift"]:
        said += f" This sample could detect a lift of {main['detectable_lift']:.1%}."
    return said + " But the group sizes cast doubt on the assignment." * _is_uneven(result)


def warnings(result: dict[str, Any], config: Experiment) -> list[str]:
    found = [f"Left out: {size:,} row(s) {why}." for why, size in result["rows_left_out"].items()]
    for fault, size in result["users_left_out"].items():
        if size:
            who = fault.replace("_", " ").replace("more", "with more")
            found.append(f"Left out: {size:,} user(s) {who}.")
    found += [f"{size:,} row(s) {why}." for why, size in result["odd_rows"].items()]
    if off_plan := result["users_off_plan"]:
        found.append(
            f"{off_plan:,} user(s) saw new items while they were not treated. Check start and swap "
            "against the days on which the lists went live."
        )
    if result["labels_follow_the_strategy"]:
        found.append("Users change labels at the swap, so groups are named as they were before it.")
    elif result["labels_follow_the_strategy"] is None and "after_swap" in result["comparisons"]:
        found.append("No user is in both periods. It is assumed that the swap relabels nobody.")
    if _is_uneven(result):
        sizes = " and ".join(f"{size:,}" for size in result["sizes"]["users"].values())
        found.append(
            f"Groups of {sizes} users are unlikely with a treatment_share of "
            f"{config.treatment_share:g} (p = {result['sizes']['p_value']:.2g}). Look for a fault "
            "in assignment or logging."
        )
    if (config.interleave or config.strategy) and "new_vs_old_items" not in result["comparisons"]:
        found.append(
            "Items are not compared: that needs both old and new, among the treated, in the "
            "column that experiment.strategy names."
        )
    return found


def rows(result: dict[str, Any]) -> list[tuple[str, ...]]:
    """Returns a table row for each comparison, with the columns in HEADINGS."""
    return [
        (
            _TITLES[name],
            *(f"{each[key]:.2%}" for key in ("treated_ctr", "baseline_ctr")),
            _lift(each["lift"]),
            _interval(each),
            "too few" if each["p_value"] is None else f"{each['p_value']:.2g}",
            _lift(each["detectable_lift"]).lstrip("+"),
        )
        for name, each in result["comparisons"].items()
    ]


def group_lines(result: dict[str, Any]) -> list[str]:
    when = ", before the swap" * ("after_swap" in result["comparisons"])
    lines = [
        f"{name}{when}: {group['users']:,} users, {group['impressions']:,.0f} impressions, "
        f"{group['clicks']:,.0f} clicks"
        for name, group in result["groups"].items()
    ]
    if (p_value := result["sizes"]["p_value"]) is not None:
        sizes = " and ".join(f"{size:,}" for size in result["sizes"]["users"].values())
        lines.append(f"Group sizes since launch, {sizes}, against the plan: p = {p_value:.2g}")
    return lines


def _is_uneven(result: dict[str, Any]) -> bool:
    return result["sizes"]["p_value"] is not None and result["sizes"]["p_value"] < _UNEVEN


def _lift(lift: float | None) -> str:
    return "" if lift is None else f"{lift:+.1%}"


def _interval(comparison: dict[str, Any]) -> str:
    low, high = comparison["low"], comparison["high"]
    return "" if low is None else f"{_lift(low)} to {_lift(high)}"
