"""Settles how events are rated: the rule that tasks apply, and the neutral value of stars."""

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.ratings import Ratings
from recsys_spark.dataset.behaviours import Behaviours
from recsys_spark.dataset.histories import behaviour_mask, day_number
from recsys_spark.dataset.pairs import RatingRule, transformed
from recsys_spark.dataset.statuses import UNRATED
from recsys_spark.errors import InputError
from recsys_spark.ingest.events import weighted_kinds
from recsys_spark.ingest.source import Window
from recsys_spark.ingest.stars import Scale, without_strays

_MOST_DISLIKES = 0.7


def rule_for(
    ratings: Ratings, window: Window, neutral: float, behaviours: Behaviours | None
) -> RatingRule:
    """`neutral` is the result of `neutral_stars`."""
    days = day_number(window.start), day_number(window.end)
    how = bool(ratings.column), ratings.takes_log, ratings.half_life_days, neutral
    return RatingRule(*how, *days, behaviours=behaviours, kind_weights=ratings.kind_weights())


def configured_behaviours(ratings: Ratings) -> Behaviours:
    """With the configured weights."""
    names, weights = zip(*ratings.behaviours(), strict=True)
    kinds = tuple(map(weighted_kinds(ratings).index, names[: len(names) - len(ratings.counters())]))
    return Behaviours(names, weights, kinds, behaviour_mask(ratings.target or (), names))


def held_out_behaviours(behaviours: Behaviours, seen: list[str]) -> int:
    """What a random split takes from a pair, if only the behaviours in `seen` make an item seen.

    The pair keeps its other behaviours, as an item that is bought tomorrow keeps today's views.
    """
    return behaviours.successes() | behaviour_mask(seen, behaviours.names)


def as_rating(value: float, ratings: Ratings) -> float:
    return float(transformed(np.array([value]), ratings.takes_log)[0])


def neutral_stars(events: DataFrame, ratings: Ratings, implicit: bool) -> float:
    """Returns the star value that separates dislikes from likes.

    Unless configured, it is half of the scale's top, or 0 on a signed scale. Raises InputError if
    the column looks like a count, or if its lowest value may mean "not rated".
    """
    if not ratings.column or (ratings.neutral is not None and ratings.zero):
        return ratings.neutral or 0.0
    scale, neutral = Scale.from_events(without_strays(events)), ratings.neutral
    if neutral is None:
        neutral = 0.0 if scale.lowest < 0 else scale.highest / 2
        if implicit and (dislikes := scale.share_below(neutral)) > _MOST_DISLIKES:
            raise InputError(
                f"ratings.column runs from {scale.lowest:g} to {scale.highest:g}, and "
                f"{dislikes:.0%} of it would train as dislikes. If it is a count, use "
                f"ratings.weights: {{{ratings.column}: 1}}. If it is stars, set ratings.neutral "
                "to the value between dislike and liking."
            )
    if not ratings.zero:
        scale.check_lowest_value(ratings.column)
    return neutral


def unrated_events(events: DataFrame, behaviours: Behaviours | None) -> DataFrame:
    """Keeps the events that only mark their item as seen. Columns: user, item, behaviours."""
    names = enumerate(behaviours.names if behaviours else ())
    masks = (F.when(F.col("kind") == name, 1 << number) for number, name in names)
    mask = F.coalesce(*masks, F.lit(0)).alias("behaviours")
    return events.where(F.col("status") == UNRATED).select("user", "item", mask)
