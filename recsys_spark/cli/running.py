"""The commands that make and publish lists."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from recsys_spark.cli import terminal
from recsys_spark.cli.options import AsJson, Configs, Day, Overrides, as_date, spark_for
from recsys_spark.config.loading import load_config
from recsys_spark.errors import Held
from recsys_spark.runs.manifest import STAGES

STAGE_HELP = {
    "ingest": "Begin a run: read the source, and make and filter ratings.",
    "encode": "Number the run's users and items.",
    "train": "Fit the model.",
    "recommend": "Make each user's list.",
    "export": "Pass the gate, write the exports, and make the run live.",
}


RunId = Annotated[str, typer.Option(help="The run to work on.")]


def run(
    configs: Configs,
    day: Day = None,
    overrides: Overrides = None,
    run_id: Annotated[str | None, typer.Option(help="Default: a new one, from the time.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue that date's run, if there is one.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run every stage, and publish the lists."""
    loaded, last_day = load_config(configs, overrides or ()), as_date(day)
    with spark_for(loaded.config, warm_up=True) as spark:
        from recsys_spark import pipeline
        from recsys_spark import resume as retry

        with terminal.progress_display() as progress:
            if resume:
                done = retry.resume(spark, loaded, run_id, last_day, progress)
            else:
                done = pipeline.run_stages(spark, loaded, STAGES, run_id, last_day, progress)
        _finish(done, as_json)


def stage_command(stage: str) -> Callable[..., None]:
    def command(
        configs: Configs,
        run_id: RunId,
        day: Day = None,
        overrides: Overrides = None,
        as_json: AsJson = False,
    ) -> None:
        _run_stage(stage, configs, overrides, as_json, run_id=run_id, day=as_date(day))

    return command


def publish(
    configs: Configs,
    run_id: RunId,
    force: Annotated[
        bool, typer.Option("--force", help="Even if it is held back, or for an older date.")
    ] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Make a run that has its lists live."""
    _run_stage("export", configs, overrides, as_json, run_id=run_id, force=force)


def _run_stage(
    stage: str, configs: list[str], overrides: list[str] | None, as_json: bool, **how: Any
) -> None:
    loaded = load_config(configs, overrides or ())
    with spark_for(loaded.config) as spark:
        from recsys_spark.pipeline import run_stages

        with terminal.progress_display() as progress:
            done = run_stages(spark, loaded, [stage], progress=progress, **how)
        _finish(done, as_json)


def _finish(run: Any, as_json: bool) -> None:
    if as_json:
        print(run.manifest.model_dump_json(indent=2))
    else:
        terminal.print_summary(run)
    if run.manifest.exit_status == Held.exit_status:
        raise Held(run.manifest.error)
