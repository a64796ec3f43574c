"""What the commands share: their options, and how they start."""

import json
from contextlib import AbstractContextManager
from datetime import date, datetime
from typing import Annotated, Any

import typer

from recsys_spark.cli import terminal
from recsys_spark.config.schema import Config
from recsys_spark.errors import ConfigError

Configs = Annotated[
    list[str], typer.Argument(metavar="CONFIG...", help="YAML files; later ones overlay earlier.")
]
Day = Annotated[
    datetime | None,
    typer.Option(
        "--date",
        formats=["%Y-%m-%d"],
        metavar="YYYY-MM-DD",
        help="The last day whose events count. Default: the newest in the data, up to today.",
    ),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Change one config key.")
]
AsJson = Annotated[
    bool, typer.Option("--json", help="Write the result to standard output as JSON.")
]


def as_date(day: datetime | None) -> date | None:
    if day and day.year < 1970:
        raise ConfigError("--date must be 1970-01-01 or later.")
    return day.date() if day else None


def spark_for(config: Config, warm_up: bool = False) -> AbstractContextManager[Any]:
    from recsys_spark.pipeline.warm_up import warmed_session
    from recsys_spark.spark.session import spark_session

    terminal.log.info("Starting Spark")
    return warmed_session(config) if warm_up else spark_session(config)


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2))
