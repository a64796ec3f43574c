"""Writes a run's report.html."""

from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.recommend.beyond_accuracy import ListSample
from recsys_spark.recommend.loading import stored_titles
from recsys_spark.report import answers, charts, summary
from recsys_spark.report.facts import ROWS, gather
from recsys_spark.report.rendering import render
from recsys_spark.report.users import UserView, view_users
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.runs.nights import summarise_night
from recsys_spark.runs.served_tables import RECOMMENDATIONS, list_table
from recsys_spark.runs.store import Run

_EXAMPLES = 4


def write_report(
    run: Run, config: Config, sample: ListSample | None, table: str = RECOMMENDATIONS
) -> None:
    """Writes report.html in the run's folder. `sample` is of the main lists in `table`.

    Without it, the page shows only the manifest.
    """
    manifest = run.manifest
    facts = gather(open_dataset(run), sample) if sample else None
    titles = (
        stored_titles(run, config, [item for item, _ in facts.most_recommended]) if facts else {}
    )
    was_compared = manifest.earlier_nights and "recommend" in manifest.seconds
    page = render(
        "page.html",
        manifest=manifest,
        facts=facts,
        examples=_examples(run, config, sample, table) if sample else [],
        answers=answers,
        nights=[*manifest.earlier_nights, summarise_night(manifest)] if was_compared else [],
        titles=titles,
        show_user_ids=config.report.show_user_ids,
        top=manifest.list_rules.top,
        summary=summary,
        charts=charts,
    )
    (run.folder / "report.html").write_text(page)


def _examples(run: Run, config: Config, sample: ListSample, table: str) -> list[UserView]:
    """Describes the first sampled users who have a rating."""
    tried = sample.users[: 4 * _EXAMPLES].to_pylist()
    rated = {row["id"] for row in run.rows_with("users", "id", tried)}
    tables = {MAIN: table} | {name: list_table(name) for name in run.manifest.carousels}
    return view_users(
        run, config, [user for user in tried if user in rated][:_EXAMPLES], tables, ROWS
    )
