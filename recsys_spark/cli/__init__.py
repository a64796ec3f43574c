"""The `recsys-spark` command.

Spark is imported only after the config has been checked, so that a typo is reported at once.
"""

import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from recsys_spark.cli import init, inspect, operations, run, terminal
from recsys_spark.errors import Failure
from recsys_spark.masking import masked
from recsys_spark.runs.stages import DECLARED

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

# Unknown options pass as arguments, because ids may start with a minus sign.
_TAKES_IDS = {"ignore_unknown_options": True}

app.command()(init.init)
app.command()(run.run)
for _name, _stage in DECLARED.items():
    app.command(_name, help=_stage.help, rich_help_panel="One stage")(run.stage_command(_name))
app.command(context_settings=_TAKES_IDS)(inspect.show)
app.command(context_settings=_TAKES_IDS)(inspect.explain)
app.command("users-for")(inspect.users_for)
app.command("fold-in")(inspect.fold_in)
for _command in (inspect.evaluate, inspect.tune, inspect.experiment):
    app.command(rich_help_panel="Quality")(_command)
for _action in (
    operations.check,
    operations.status,
    run.publish,
    operations.rollback,
    operations.withdraw,
):
    app.command(rich_help_panel="Operations")(_action)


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


def main(arguments: Sequence[str] | None = None) -> None:
    terminal.start_logging()
    try:
        app(arguments, prog_name="recsys-spark")
    except Failure as failure:
        print(f"Error: {terminal.printable(masked(failure))}", file=sys.stderr)
        sys.exit(failure.exit_status)
    except Exception:
        print(masked(traceback.format_exc()), file=sys.stderr)
        sys.exit(1)
