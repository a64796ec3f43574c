"""The `impressions` section, and the columns that it shares with an experiment's log."""

from recsys_spark.config.fields import Days, HalfLife, Section, Share, Text
from recsys_spark.config.inputs import InputTable


class ClickColumns(Section):
    user: Text = "user"
    """The log's column of user ids."""
    clicks: Text = "clicks"
    """The log's column of clicks, which holds counts, or true and false."""
    impressions: Text | None = None
    """The log's column of impression counts. If unset, each row is one impression."""
    time_format: Text | None = None
    """The Spark datetime pattern of `time`. If unset, it is detected from the data."""
    max_rejected_share: Share = 0.01
    """The largest share of the log's rows that may be left out as unreadable."""


class Impressions(ClickColumns):
    """The log of the items that were shown to users, and of their clicks."""

    log: InputTable
    """Where the log is."""
    item: Text = "item"
    """The log's column of item ids."""
    time: Text = "time"
    """The log's column of times. Days are those of `source.timezone`."""
    position: Text | None = None
    """The log's column of places in the list. If unset, all places count alike."""
    propensity: Text | None = None
    """The log's column of the probability with which the item was put in that place. Only `evaluate
    --off-policy` needs it."""
    window_days: Days = 28
    """How many days of the log count, ending with the run's date."""
    half_life_days: HalfLife = 7
    """The age at which an impression or a click counts half. It is also the discount of
    exploration's rewards."""
