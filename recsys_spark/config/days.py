"""Reads the date that a run is asked for."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from recsys_spark.config.schema import Config
from recsys_spark.errors import ConfigError


def as_date(text: date | str | None, config: Config) -> date | None:
    if text is None:
        return None
    if text == "yesterday":
        return datetime.now(ZoneInfo(config.source.timezone)).date() - timedelta(1)
    try:
        day = datetime.strptime(
            f"{text:%Y-%m-%d}" if isinstance(text, date) else text, "%Y-%m-%d"
        ).date()
    except ValueError:
        raise ConfigError("--date must be a day such as 2026-03-15, or yesterday.") from None
    if day.year < 1970:
        raise ConfigError("--date must be 1970-01-01 or later.")
    return day
