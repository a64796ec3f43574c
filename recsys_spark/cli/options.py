"""What the commands share: their options, and how they start."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recsys_spark.cli import terminal
from recsys_spark.config.schema import Config

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from recsys_spark.engine.spark.lazy import Session

Configs = Annotated[
    list[str], typer.Argument(metavar="CONFIG...", help="YAML files; later ones overlay earlier.")
]
Day = Annotated[
    str | None,
    typer.Option(
        "--date",
        metavar="YYYY-MM-DD|yesterday",
        help="The last day whose events count. Default: the newest in the data, up to today.",
    ),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Change one config key.")
]
AsJson = Annotated[
    bool, typer.Option("--json", help="Write the result to standard output as JSON.")
]


def spark_for(config: Config, warm_up: bool = False) -> AbstractContextManager["SparkSession"]:
    from recsys_spark.engine.spark.session import spark_session
    from recsys_spark.pipeline.warm_up import warmed_session

    terminal.log.info("Starting Spark")
    return warmed_session(config) if warm_up else spark_session(config.session)


@contextmanager
def spark_if_needed(config: Config) -> Iterator["Session"]:
    """Yields a session that starts on first use if possible, for commands that seldom need one."""
    from recsys_spark.engine.spark.interruptions import one_line_failures
    from recsys_spark.engine.spark.lazy import LazySession
    from recsys_spark.engine.spark.session import can_start_lazily

    with one_line_failures(), ExitStack() as stack:
        session = LazySession(lambda: stack.enter_context(spark_for(config)))
        yield session if can_start_lazily(config.spark) else session.get()


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2))
