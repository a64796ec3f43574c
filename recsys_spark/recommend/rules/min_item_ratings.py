"""`min_item_ratings`: keeps the items with few ratings out of a list."""

from collections.abc import Iterator

from pydantic import Field

from recsys_spark.config.fields import Count
from recsys_spark.recommend.rules.base import Filter, Question

# Predicted stars are highest for items with one or two glowing ratings.
_WITH_EXPLICIT_FEEDBACK = 20


class MinItemRatings(Filter):
    key = "min_item_ratings"
    setting = (
        Count | None,
        Field(
            default=None,
            description="A rated item with fewer ratings than this is in no list. If unset, it is "
            "1, or 20 with explicit feedback.",
        ),
    )

    def reasons(self, asked: Question) -> Iterator[str]:
        if 0 < asked.ratings < (fewest := asked.facts.rules.min_item_ratings):
            yield f"it has {asked.ratings} rating(s), and `min_item_ratings` is {fewest}"


def fewest_ratings(setting: int | None, feedback: str) -> int:
    return setting or (_WITH_EXPLICIT_FEEDBACK if feedback == "explicit" else 1)
