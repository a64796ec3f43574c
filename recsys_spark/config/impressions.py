"""The `impressions` section, and the columns that it shares with an experiment's log."""

from pydantic import Field

from recsys_spark.config.fields import Days, HalfLife, Section, Share, Text
from recsys_spark.config.inputs import InputTable


class ClickColumns(Section):
    user: Text = Field(default="user", description="The log's column of user ids.")
    clicks: Text = Field(
        default="clicks",
        description="The log's column of clicks, which holds counts, or true and false.",
    )
    impressions: Text | None = Field(
        default=None,
        description="The log's column of impression counts. If unset, each row is one impression.",
    )
    time_format: Text | None = Field(
        default=None,
        description="The Spark datetime pattern of `time`. If unset, it is detected from the data.",
    )
    max_rejected_share: Share = Field(
        default=0.01,
        description="The largest share of the log's rows that may be left out as unreadable.",
    )


class Impressions(ClickColumns):
    """The log of the items that were shown to users, and of their clicks."""

    log: InputTable = Field(description="Where the log is.")
    item: Text = Field(default="item", description="The log's column of item ids.")
    time: Text = Field(
        default="time",
        description="The log's column of times. Days are those of `source.timezone`.",
    )
    position: Text | None = Field(
        default=None,
        description="The log's column of places in the list. If unset, all places count alike.",
    )
    propensity: Text | None = Field(
        default=None,
        description="The log's column of the probability with which the item was put in that "
        "place. Only `evaluate --off-policy` needs it.",
    )
    window_days: Days = Field(
        default=28, description="How many days of the log count, ending with the run's date."
    )
    half_life_days: HalfLife = Field(
        default=7,
        description="The age at which an impression or a click counts half. It is also the "
        "discount of exploration's rewards.",
    )
