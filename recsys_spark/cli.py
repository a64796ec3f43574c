"""The `recsys-spark` command.

Spark is imported only after the config has been checked, so that a typo is reported at once.
"""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import date, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from recsys_spark import terminal
from recsys_spark.config.loading import load_config
from recsys_spark.config.schema import Config
from recsys_spark.errors import ConfigError, UserError
from recsys_spark.evaluation.overlay import check_overlay, write_overlay
from recsys_spark.evaluation.search import check_search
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
    last_day = _checked(day)
    with _spark(loaded.config, warm_up=stages == STAGES) as spark:
        from recsys_spark.pipeline import run_stages

        with terminal.progress_display() as progress:
            done = run_stages(spark, loaded, stages, run_id, last_day, progress)
        if as_json:
            print(done.manifest.model_dump_json(indent=2))
        else:
            terminal.print_summary(done)


@app.command()
def evaluate(
    configs: Configs, day: Day = None, overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Compare models on held-out events, beside popularity. Publishes nothing."""
    loaded, last_day = load_config(configs, overrides or ()), _checked(day)
    with _spark(loaded.config, warm_up=True) as spark:
        from recsys_spark.evaluation import compare

        with terminal.progress_display() as progress:
            done = compare.evaluate(spark, loaded, last_day, progress)
        assert done.manifest.evaluation
        if as_json:
            result = done.manifest.evaluation.model_dump(mode="json")
            print(json.dumps(result | {"folder": done.folder.shown}, indent=2))
        else:
            terminal.print_evaluation(done.manifest.evaluation, (done.folder / "report.html").shown)


@app.command()
def tune(
    configs: Configs,
    day: Day = None,
    overrides: Overrides = None,
    out: Annotated[Path, typer.Option(help="The overlay to write.")] = Path("tuned.yaml"),
    as_json: AsJson = False,
) -> None:
    """Search the model's settings on a validation split, and write the best as an overlay."""
    config, last_day = load_config(configs, overrides or ()).config, _checked(day)
    check_search(config.tune, config.model)
    check_overlay(out)
    with _spark(config, warm_up=True) as spark:
        from recsys_spark.evaluation import tuning

        with terminal.progress_display() as progress:
            found = tuning.tune(spark, config, last_day, progress)
    if as_json:
        print(json.dumps(found.model_dump(mode="json") | {"overlay": str(out)}, indent=2))
    else:
        terminal.print_tuning(found, str(out))
    write_overlay(out, config.model.name, found)  # last, so that a failure here loses no result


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


def _checked(day: datetime | None) -> date | None:
    if day and day.year < 1970:
        raise ConfigError("--date must be 1970-01-01 or later.")
    return day.date() if day else None


def _spark(config: Config, warm_up: bool) -> AbstractContextManager[Any]:
    from recsys_spark.session import spark_session

    terminal.log.info("Starting Spark")
    return spark_session(config, warm_up)


def main(arguments: Sequence[str] | None = None) -> None:
    terminal.start_logging()
    try:
        app(arguments, prog_name="recsys-spark")
    except UserError as error:
        print(f"Error: {terminal.printable(error)}", file=sys.stderr)
        sys.exit(2)
