"""The `ranker` section, and the rules for the labels of `candidates`."""

from typing import Literal

from pydantic import Field

from recsys_spark.config.fields import Days, Section

RANKERS = ("auto", "blend", "gbdt")
MOST_CANDIDATE_SOURCES = 20

# A list entry's source is named by its label, and these names mean something else there.
RESERVED_LABELS = {"popular", "friends", "segment", "fresh", "new", "similar", "outside", *RANKERS}


class Ranker(Section):
    """The second stage, which orders the candidates of `model` and of other sources."""

    name: Literal["auto", "none", "blend", "gbdt"] = Field(
        default="auto",
        description="`blend` weighs the sources' ranks, and `gbdt` uses boosted trees. `auto` "
        "serves whichever of those and of the single models does best on recent days. `none` "
        "serves `model` alone, and is the default if the config gives `model.name` or explicit "
        "feedback.",
    )
    horizon_days: Days | None = Field(
        default=None,
        description="Labels come from so many days after each cut-off. If unset, it is 7, or "
        "fewer if those days hold over a fifth of the events.",
    )
