"""The `recsys-spark` command.

Spark is imported only after the config has been checked, so that a typo is reported at once.
"""

import json
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from importlib.metadata import version
from typing import Annotated

import typer

from recsys_spark import terminal
from recsys_spark.config.loading import load_config
from recsys_spark.errors import ConfigError, UserError
from recsys_spark.runs.manifest import STAGES

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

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

_STAGE_HELP = {
    "ingest": "Begin a run: read the source, and make and filter ratings.",
    "encode": "Number the run's users and items.",
    "train": "Fit the model.",
    "recommend": "Make each user's list.",
    "export": "Write the exports, and make the run live.",
}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("recsys-spark"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn a behaviour table into top-K lists for every user."""


@app.command()
def run(
    configs: Configs,
    day: Day = None,
    overrides: Overrides = None,
    run_id: Annotated[str | None, typer.Option(help="Default: a new one, from the time.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run every stage, and publish the lists."""
    _run_stages(STAGES, configs, day, overrides, run_id, as_json)


def _stage_command(stage: str) -> Callable[..., None]:
    def command(
        configs: Configs,
        run_id: Annotated[str, typer.Option(help="The run that this stage belongs to.")],
        day: Day = None,
        overrides: Overrides = None,
        as_json: AsJson = False,
    ) -> None:
        _run_stages([stage], configs, day, overrides, run_id, as_json)

    return command


for _stage in STAGES:
    app.command(_stage, help=_STAGE_HELP[_stage])(_stage_command(_stage))


def _run_stages(
    stages: Sequence[str],
    configs: list[str],
    day: datetime | None,
    overrides: list[str] | None,
    run_id: str | None,
    as_json: bool,
) -> None:
    loaded = load_config(configs, overrides or ())
    if day and day.year < 1970:
        raise ConfigError("--date must be 1970-01-01 or later.")
    from recsys_spark.session import spark_session

    terminal.log.info("Starting Spark")
    with spark_session(loaded.config, warm_up=stages == STAGES) as spark:
        from recsys_spark.pipeline import run_stages

        with terminal.progress_display() as progress:
            done = run_stages(spark, loaded, stages, run_id, day.date() if day else None, progress)
        if as_json:
            print(done.manifest.model_dump_json(indent=2))
        else:
            terminal.print_summary(done)


# Unknown options pass as arguments, because ids may start with a minus sign.
@app.command(context_settings={"ignore_unknown_options": True})
def show(
    configs: Configs,
    user: Annotated[str, typer.Argument(metavar="USER", help="The user's id.")],
    overrides: Overrides = None,
    run_id: Annotated[str | None, typer.Option(help="Default: the live run.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="Rows to show.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Show a user's history beside their recommendations."""
    config = load_config(configs, overrides or ()).config
    from recsys_spark.session import spark_session
    from recsys_spark.show import describe_user

    with spark_session(config) as spark:
        found = describe_user(spark, config, user, run_id, limit)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        terminal.print_user(found)


def main(arguments: Sequence[str] | None = None) -> None:
    terminal.start_logging()
    try:
        app(arguments, prog_name="recsys-spark")
    except UserError as error:
        print(f"Error: {terminal.printable(error)}", file=sys.stderr)
        sys.exit(2)
