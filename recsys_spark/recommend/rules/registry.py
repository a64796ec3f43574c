"""Every rule, in the order in which they act. A later reordering wins over an earlier one."""

from importlib import import_module

from recsys_spark.recommend.rules.base import Filter, Reordering, Rule
from recsys_spark.recommend.rules.released import Released

_RULES = (
    "min_item_ratings:MinItemRatings",
    "allow:Allow",
    "deny:Deny",
    "where:Where",
    "availability:Availability",
    "discount:ImpressionDiscount",
    "fresh:FreshInterest",
    "new_items:NewItemsShare",
    "new_items:RecentReleasesShare",
    "boost:Boost",
    "explore:Explore",  # it is the last to insert, since it records each entry's propensity
    "max_per_category:MaxPerCategory",
)


def _rule(entry: str) -> Rule:
    module, name = entry.split(":")
    return getattr(import_module(f"recsys_spark.recommend.rules.{module}"), name)()


RULES: dict[str, Rule] = {rule.key: rule for rule in map(_rule, _RULES)}  # those with a setting
FILTERS = [Released(), *(rule for rule in RULES.values() if isinstance(rule, Filter))]
REORDERINGS = [rule for rule in RULES.values() if isinstance(rule, Reordering)]
