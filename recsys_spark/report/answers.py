"""Answers what a product owner asks first about a night's lists, from its manifest."""

from recsys_spark.config.recommend import MAIN
from recsys_spark.recommend.rules.new_items_step import RELEASE_SLOTS
from recsys_spark.runs.manifest import Manifest

_TRENDING = "trending"
_WORTH_MENTIONING = 0.05  # a share of the lists


def against_trending(manifest: Manifest) -> str:
    """Takes the best evidence that there is: an evaluation, last night's lists, or the examples."""
    ranker, evaluation = manifest.ranker, manifest.evaluation
    if evaluation and evaluation.compared_by and _TRENDING in evaluation.models:
        metric, models = evaluation.compared_by, evaluation.models
        own, theirs = (models[k].metrics[metric].value for k in (next(iter(models)), _TRENDING))
        return _compared(own, theirs, metric.upper(), "on the held-out events")
    if ranker and (night := ranker.last_night) and _TRENDING in night.ndcg:
        where = f"for the lists of {night.date}, on the events that followed"
        return _compared(night.ndcg[night.chosen], night.ndcg[_TRENDING], "NDCG@20", where)
    if ranker and {ranker.chosen, _TRENDING} <= set(ranker.ndcg):
        where = "on recent days, for users whom the ranker was not fitted to"
        return _compared(ranker.ndcg[ranker.chosen], ranker.ndcg[_TRENDING], "NDCG@20", where)
    return "This run did not measure it. `evaluate` does, if the events have times."


def _compared(own: float, theirs: float, metric: str, where: str) -> str:
    ratio = f", which is {own / theirs:.2f} times as much" if theirs else ""
    return f"{metric} is {own:.4f} against {theirs:.4f} for trending items{ratio}, {where}."


def sameness(manifest: Manifest) -> str | None:
    if not (found := manifest.sameness):
        return None
    top = manifest.list_rules.top
    text = (
        f"The commonest item is among the first {top} of {found.commonest_item:.0%} of the lists."
    )
    for attribute, share in found.dominated.items():
        if share >= _WORTH_MENTIONING:
            text += f" In {share:.0%}, five or more of the first ten have one {attribute}."
    return text


def new_items(manifest: Manifest) -> str | None:
    """Returns None if no list could hold an item without a rating."""
    facts = manifest.served_lists.get(MAIN)
    if not (facts and "new_items" in facts.effects):
        return None
    effects, counts = facts.effects, facts.counts
    entries = effects.get("entries_of_new_items", 0) / max(1, counts["entries"])
    lists = effects.get("lists_with_new_items", 0) / max(1, counts["lists"])
    text = (
        f"{effects['new_items']:,} items that have no rating or were released in the last 7 days "
        f"got {entries:.1%} of the places, in {lists:.0%} of the lists."
    )
    if kept := effects.get(RELEASE_SLOTS):
        text += (
            f" No ranker has learned yet where new items belong, so {kept / counts['entries']:.1%} "
            "of the places were kept for the latest releases."
        )
    elif manifest.ranker and manifest.ranker.ranks_new_items:
        text += " The ranker places them by what it has learned from earlier ones."
    return text
