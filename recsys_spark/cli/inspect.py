"""`evaluate`, `tune`, `show`, `explain` and the other commands that publish nothing."""

from datetime import date
from pathlib import Path
from typing import Annotated, Any

import typer

from recsys_spark.cli import terminal
from recsys_spark.cli.options import (
    AsJson,
    Configs,
    Day,
    Overrides,
    print_json,
    spark_for,
    spark_if_needed,
)
from recsys_spark.config.loading import as_date, load_config, load_for_analysis
from recsys_spark.config.schema import Config
from recsys_spark.evaluation.overlay import format_overlay, overlay_file
from recsys_spark.evaluation.search import check_search

_LISTS_SHOWN, _ROWS_AS_JSON = 100, 100_000


def evaluate(
    configs: Configs,
    day: Day = None,
    overrides: Overrides = None,
    off_policy: Annotated[
        bool,
        typer.Option("--off-policy", help="Estimate policies' click-through from the impressions."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compare models on held-out events, beside simple baselines. Publishes nothing."""
    loaded = load_config(configs, overrides or ())
    last_day = as_date(day, loaded.config)
    if off_policy:
        return _evaluate_policies(loaded.config, last_day, as_json)
    with spark_for(loaded.config, warm_up=True) as spark:
        from recsys_spark.evaluation import replay

        with terminal.progress_display() as progress:
            done = replay.evaluate(spark, loaded, last_day, progress)
        assert done.manifest.evaluation
        if as_json:
            result = done.manifest.evaluation.model_dump(mode="json")
            print_json(result | {"folder": done.folder.shown})
        else:
            terminal.print_evaluation(done.manifest.evaluation, (done.folder / "report.html").shown)


def _evaluate_policies(config: Config, day: date | None, as_json: bool) -> None:
    with spark_for(config) as spark:
        from recsys_spark.evaluation.off_policy import evaluate_policies

        found = evaluate_policies(spark, config, day)
    if as_json:
        print_json({"policies": {label: each.model_dump() for label, each in found.items()}})
    else:
        terminal.print_policies(found)


def tune(
    configs: Configs,
    day: Day = None,
    overrides: Overrides = None,
    out: Annotated[Path, typer.Option(help="The overlay to write.")] = Path("tuned.yaml"),
    as_json: AsJson = False,
) -> None:
    """Search the model's settings on a validation split, and write the best as an overlay."""
    config = load_config(configs, overrides or ()).config
    last_day = as_date(day, config)
    check_search(config.tune, config.model.spec)
    overlay = overlay_file(out)
    with spark_for(config, warm_up=True) as spark:
        from recsys_spark.evaluation import tuning

        with terminal.progress_display() as progress:
            found = tuning.tune(spark, config, last_day, progress)
    if as_json:
        print_json(found.model_dump(mode="json") | {"overlay": str(out)})
    else:
        terminal.print_tuning(found, str(out))
    # The file is written last, so that a failure to write it loses no result.
    overlay.write(
        format_overlay(config.model.name if config.ranker.name == "none" else None, found)
    )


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
    from recsys_spark.inference.show import describe_user

    with spark_if_needed(config) as session:
        found = describe_user(session, config, user, run_id, limit)
    (print_json if as_json else terminal.print_user)(found)


def explain(
    configs: Configs,
    user: Annotated[str, typer.Argument(metavar="USER", help="The user's id.")],
    item: Annotated[str, typer.Argument(metavar="ITEM", help="The item's id.")],
    overrides: Overrides = None,
    run_id: Annotated[str | None, typer.Option(help="Default: the live run.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="Items of the history to show.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Show why an item is or isn't in a user's lists, and what is behind its score."""
    config = load_config(configs, overrides or ()).config
    with spark_for(config) as spark:
        from recsys_spark.inference import explain as explaining

        found = explaining.explain(spark, config, user, item, run_id, limit)
    (print_json if as_json else terminal.print_explanation)(found)


def users_for(
    configs: Configs,
    items: Annotated[list[str], typer.Option("--item", help="An item's id. It may be repeated.")],
    overrides: Overrides = None,
    k: Annotated[int, typer.Option("--k", "-k", min=1, help="Users for each item.")] = 1000,
    run_id: Annotated[str | None, typer.Option(help="Default: the live run.")] = None,
    out: Annotated[str | None, typer.Option(help="A new folder for all rows, as Parquet.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the users to tell about some items, by the run's ranker and under its rules."""
    config = load_config(configs, overrides or ()).config
    with spark_for(config) as spark:
        from recsys_spark.inference import audience
        from recsys_spark.runs.store import RunStore

        store = RunStore(spark, config.output.path)
        run = store.open(run_id) if run_id else store.open_live()
        found = audience.summary(run, items, k, out, _ROWS_AS_JSON if as_json else _LISTS_SHOWN)
    if as_json:
        return print_json(found)
    rows = [
        (row["item"], str(row["rank"]), row["user"], f"{row['score']:.4g}")
        for row in found["users"]
    ]
    counts = ", ".join(f"{count:,} for {item}" for item, count in found["counts"].items())
    notes = f"Users: {counts}.", f"All are in {out}." if out else "--out FOLDER saves all of them."
    terminal.print_table("Users to tell", ("item", "rank", "user", "score"), rows, notes)


def fold_in(
    configs: Configs,
    events: Annotated[str, typer.Option(help="A file or folder with the source's columns.")],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Make lists for the users in a file of new events, from the live model. Publishes nothing."""
    loaded = load_config(configs, overrides or ())
    with spark_for(loaded.config) as spark:
        from recsys_spark.inference import fold_in as folding

        run = folding.fold_in(spark, loaded, events)
        rows = run.read("recommendations").select("user", "items", "scores", "sources")
        lists = [row.asDict() for row in rows.orderBy("user").take(_LISTS_SHOWN)]
        found: dict[str, Any] = {"folder": run.folder.shown, "model": run.manifest.previous_run}
    found |= {"users": run.manifest.counts["lists"], "lists": lists}
    (print_json if as_json else terminal.print_fold_in)(found)


def experiment(
    configs: Configs,
    overrides: Overrides = None,
    out: Annotated[Path, typer.Option(help="The page to write.")] = Path("experiment.html"),
    as_json: AsJson = False,
) -> None:
    """Read an impression and click log, and say whether the new strategy won."""
    config = load_for_analysis(configs, overrides or ())
    from recsys_spark.experiments import analysis, page, verdict

    file = page.page_file(out)
    with spark_for(config) as spark:
        result = analysis.analyse(spark, config.experiment)
    if as_json:
        print_json(result | {"page": str(out)})
    else:
        notes = *verdict.group_lines(result), *result["warnings"], f"Page: {out}"
        terminal.print_table(result["verdict"], verdict.HEADINGS, verdict.rows(result), notes)
    file.write(page.render_page(result, config.experiment))
