"""`run`, `publish`, and a command for each stage."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from recsys_spark.cli import terminal
from recsys_spark.cli.options import AsJson, Configs, Day, Overrides, spark_for
from recsys_spark.config.loading import as_date, load_config
from recsys_spark.errors import Held
from recsys_spark.runs.stages import STAGES

RunId = Annotated[str, typer.Option(help="The run to work on.")]
TakeOver = Annotated[
    bool, typer.Option("--take-over", help="Even if the output or an export is another job's.")
]


def run(
    configs: Configs,
    day: Day = None,
    overrides: Overrides = None,
    run_id: Annotated[str | None, typer.Option(help="Default: a new one, from the time.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue that date's run, if there is one.")
    ] = False,
    take_over: TakeOver = False,
    as_json: AsJson = False,
) -> None:
    """Run every stage, and publish the lists."""
    loaded = load_config(configs, overrides or ())
    last_day = as_date(day, loaded.config)
    with spark_for(loaded.config, warm_up=True) as spark:
        from recsys_spark.pipeline import resume as retry
        from recsys_spark.pipeline.runner import Consent, run_stages

        consent = Consent(take_over=take_over)
        with terminal.progress_display() as progress:
            if resume:
                done = retry.resume(spark, loaded, run_id, last_day, progress, consent)
            else:
                done = run_stages(spark, loaded, STAGES, run_id, last_day, progress, consent)
        _finish(done, as_json)


def stage_command(stage: str) -> Callable[..., None]:
    def command(
        configs: Configs,
        run_id: RunId,
        day: Day = None,
        overrides: Overrides = None,
        as_json: AsJson = False,
    ) -> None:
        _run_stage(stage, configs, overrides, as_json, run_id, day)

    return command


def publish(
    configs: Configs,
    run_id: RunId,
    force: Annotated[
        bool, typer.Option("--force", help="Even if it is held back, or for an older date.")
    ] = False,
    take_over: TakeOver = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Make a run that has its lists live."""
    _run_stage(
        "export", configs, overrides, as_json, run_id, None, force=force, take_over=take_over
    )


def _run_stage(
    stage: str,
    configs: list[str],
    overrides: list[str] | None,
    as_json: bool,
    run_id: str,
    day: str | None,
    **consent: bool,
) -> None:
    loaded = load_config(configs, overrides or ())
    last_day = as_date(day, loaded.config)
    with spark_for(loaded.config) as spark:
        from recsys_spark.pipeline.runner import Consent, run_stages

        with terminal.progress_display() as progress:
            done = run_stages(
                spark, loaded, [stage], run_id, last_day, progress, Consent(**consent)
            )
        _finish(done, as_json)


def _finish(run: Any, as_json: bool) -> None:
    if as_json:
        print(run.manifest.model_dump_json(indent=2))
    else:
        terminal.print_summary(run)
    if run.manifest.exit_status == Held.exit_status:
        raise Held(run.manifest.error)
