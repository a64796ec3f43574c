"""`check`, `status`, `rollback` and `withdraw`."""

from typing import Annotated

import typer

from recsys_spark.cli import terminal
from recsys_spark.cli.options import (
    AsJson,
    Configs,
    Overrides,
    print_json,
    spark_for,
    spark_if_needed,
)
from recsys_spark.config.loading import load_config
from recsys_spark.errors import ConfigError, Failure


def check(configs: Configs, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Test the config, the inputs' columns, the output, the exports, the executors and memory.

    It also estimates a night's core-hours.
    """
    loaded = load_config(configs, overrides or ())
    with spark_for(loaded.config) as spark:
        from recsys_spark.pipeline.preflight import check_all
        from recsys_spark.pipeline.sizing import estimate_night

        problems = check_all(spark, loaded)
        is_sound = not any(problems.values())
        night = estimate_night(spark, loaded) if is_sound else None
    if as_json:
        print_json({"ok": is_sound, "problems": problems, "core_hours": night and night.core_hours})
    else:
        terminal.print_checks(problems | ({"night": night.describe()} if night else {}))
    if failed := [name for name, problem in problems.items() if problem]:
        raise ConfigError(f"These checks failed: {', '.join(failed)}. {problems[failed[0]]}")


def status(
    configs: Configs,
    max_age: Annotated[
        float | None,
        typer.Option(
            metavar="HOURS", help="Exit with 4 unless readers get whole lists no older than this."
        ),
    ] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Show the live run, whether each export serves it, and how each recent run ended."""
    if max_age is not None and not max_age >= 0:  # this also refuses NaN
        raise ConfigError("--max-age must be a number of hours, such as 30.")
    config = load_config(configs, overrides or ()).config
    with spark_if_needed(config) as session:
        from recsys_spark.publish.status import check_fresh, describe_status
        from recsys_spark.runs.store import RunStore

        found = describe_status(RunStore(session, config.output.path), config.export)
    (print_json if as_json else terminal.print_status)(found)
    if max_age is not None:
        check_fresh(found, max_age)


def rollback(configs: Configs, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Make the run before the live one live again, in every export."""
    loaded = load_config(configs, overrides or ())
    with spark_if_needed(loaded.config) as session:
        from recsys_spark.publish.monitoring import prometheus
        from recsys_spark.publish.switch import roll_back
        from recsys_spark.runs.store import RunStore

        store = RunStore(session, loaded.config.output.path)
        expected = store.live_id()
        with store.publishing_lock().held() as lock:
            if (live := store.live_id()) != expected:
                raise Failure(f"Run {live} went live meanwhile. Repeat this to take that one back.")
            bad_id, good = roll_back(store, loaded, lock)
            prometheus.refresh(store, loaded.config.monitoring)
    if as_json:
        print_json({"rolled_back": bad_id, "live": good.id, "date": str(good.manifest.date)})
    else:
        print(f"Run {bad_id} is rolled back. Run {good.id} for {good.manifest.date} is live.")


def withdraw(
    configs: Configs,
    item: Annotated[
        list[str] | None, typer.Option(help="An item's id. It can be repeated.")
    ] = None,
    user: Annotated[list[str] | None, typer.Option(help="A user's id. It can be repeated.")] = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="Allow these ids again, from the next run on.")
    ] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Take these ids, and all that the config blocks or denies, out of everything served."""
    loaded = load_config(configs, overrides or ())
    with spark_for(loaded.config) as spark:
        from recsys_spark.publish import switch
        from recsys_spark.publish.monitoring import prometheus
        from recsys_spark.runs.store import RunStore
        from recsys_spark.runs.withdrawn import Withdrawn

        store = RunStore(spark, loaded.config.output.path)
        ids = Withdrawn(users=set(user or ()), items=set(item or ()))
        with store.publishing_lock().held() as lock:
            if undo:
                Withdrawn.allow_again(store.root, ids)
                result = {"live": store.live_id(), "replaced": None}
                text = "The next run may use these ids again."
            else:
                before, live = switch.withdraw(store, loaded, ids, lock)
                prometheus.refresh(store, loaded.config.monitoring)
                result = {"live": live.id, "replaced": None if live is before else before.id}
                text = terminal.describe_withdrawal(before.manifest, live.manifest)
    print_json(result) if as_json else print(text)
