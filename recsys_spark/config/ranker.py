"""The `ranker` section, and the rules for the labels of `candidates`."""

from typing import Annotated, Literal

from pydantic import Field

from recsys_spark.config.fields import Count, Days, HalfLife, Label, OneOrMore, Section, Text
from recsys_spark.config.inputs import ExternalLists

RANKERS = ("auto", "blend", "gbdt", "gbdt_ftrl", "wide_deep")
MOST_CANDIDATE_SOURCES = 20

# A list entry's source is named by its label, and these names mean something else there.
RESERVED_LABELS = {
    "popular",
    "friends",
    "segment",
    "fresh",
    "new",
    "similar",
    "outside",
    "explore",
    "promoted",
    "again",
    "bought_together",
    *RANKERS,
}


class ExternalSource(ExternalLists):
    """Another system's lists, as candidates. It also takes the keys of external lists."""

    day: Text | None = Field(
        default=None,
        description="The column of the last day that each list knew of. The ranker then learns "
        "from the lists as they stood on earlier days. If unset, it takes today's for those too, "
        "which suits only lists that are not made from the log.",
    )


class Ranker(Section):
    """The second stage, which orders the candidates of `model` and of other sources."""

    name: Literal["auto", "none", "blend", "gbdt", "gbdt_ftrl", "wide_deep"] = Field(
        default="auto",
        description="`blend` weighs the sources' ranks, and `gbdt` uses boosted trees. `gbdt_ftrl` "
        "keeps its trees, and updates their leaves each night. `wide_deep` is a network, and needs "
        "the extra `deep`. `auto` serves whichever of `blend`, "
        "`gbdt` and the single models does best on recent days. `none` serves `model` alone, and "
        "is the default if the config gives `model.name` or explicit feedback.",
    )
    horizon_days: Days | None = Field(
        default=None,
        description="Labels come from so many days after each cut-off. If unset, it is 7, or "
        "fewer if those days hold over a fifth of the events.",
    )
    refit_nights: Count = Field(
        default=14, description="`gbdt_ftrl` fits new trees after so many nights of updates."
    )
    half_life_days: HalfLife = Field(
        default=3, description="The age at which a night's results count half for `blend`."
    )
    earlier_days: Annotated[list[Days], OneOrMore, Field(max_length=4)] = Field(
        default=[],
        description="For each number, `blend` keeps the main model of an earlier night as a "
        "source, until it is so many days old, as in `[7, 28]`.",
    )
    external: dict[Label, ExternalSource] = Field(
        default={},
        max_length=MOST_CANDIDATE_SOURCES,
        description="Lists that other systems made, as further sources of candidates, by label.",
    )
