"""Writes a run's report.html."""

from recsys_spark.config.schema import Config
from recsys_spark.recommend.beyond_accuracy import ListSample
from recsys_spark.recommend.loading import stored_titles
from recsys_spark.report import charts, summary
from recsys_spark.report.facts import gather
from recsys_spark.report.rendering import render
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.runs.nights import summarise_night
from recsys_spark.runs.served_tables import list_table
from recsys_spark.runs.store import Run

_FIRST_ITEMS = 5


def write_report(run: Run, config: Config, sample: ListSample | None) -> None:
    """Writes report.html in the run's folder. Without `sample` it shows only the manifest."""
    manifest = run.manifest
    facts = gather(open_dataset(run), sample) if sample else None
    carousels = _carousels(run, [example.user for example in facts.examples]) if facts else {}
    in_carousels = [
        item for lists in carousels.values() for items in lists.values() for item in items
    ]
    titles = stored_titles(run, config, facts.items_shown() + in_carousels) if facts else {}
    was_compared = manifest.earlier_nights and "recommend" in manifest.seconds
    page = render(
        "page.html",
        manifest=manifest,
        facts=facts,
        carousels=carousels,
        nights=[*manifest.earlier_nights, summarise_night(manifest)] if was_compared else [],
        titles=titles,
        show_user_ids=config.report.show_user_ids,
        top=manifest.list_rules.top,
        summary=summary,
        charts=charts,
    )
    (run.folder / "report.html").write_text(page)


def _carousels(run: Run, users: list[str]) -> dict[str, dict[str, list[str]]]:
    """Returns the first items of each carousel, by user."""
    return {
        name: {
            row["user"]: row["items"][:_FIRST_ITEMS]
            for row in run.rows_with(list_table(name), "user", users)
        }
        for name in run.manifest.carousels
    }
