"""The `recsys-spark` command.

Spark is imported only after the config has been checked, so that a typo is reported at once.
"""

import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from recsys_spark.cli import operating, running, starting, studying, terminal
from recsys_spark.errors import Failure
from recsys_spark.masking import masked

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

# Unknown options pass as arguments, because ids may start with a minus sign.
_TAKES_IDS = {"ignore_unknown_options": True}

app.command()(starting.init)
app.command()(running.run)
for _stage, _help in running.STAGE_HELP.items():
    app.command(_stage, help=_help, rich_help_panel="One stage")(running.stage_command(_stage))
app.command(context_settings=_TAKES_IDS)(studying.show)
app.command(context_settings=_TAKES_IDS)(studying.explain)
app.command("fold-in")(studying.fold_in)
for _command in (studying.evaluate, studying.tune, studying.experiment):
    app.command(rich_help_panel="Quality")(_command)
for _action in (
    operating.check,
    operating.status,
    running.publish,
    operating.rollback,
    operating.withdraw,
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
