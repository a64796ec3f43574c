"""Writes report.html: one file with no script, which loads nothing."""

from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from recsys_spark import steps, summary
from recsys_spark.config.schema import Config
from recsys_spark.evaluation.variety import TOP, Sample
from recsys_spark.ingest.catalogue import titles_of
from recsys_spark.report import charts
from recsys_spark.report.facts import gather
from recsys_spark.runs.store import Run


def write_report(run: Run, config: Config, sample: Sample | None) -> None:
    """Without a sample of the lists it shows only the manifest."""
    manifest = run.manifest
    facts = gather(steps.encoded(run), sample) if sample else None
    titles = titles_of(run.folder.spark, config.catalogue, facts.items_shown()) if facts else {}
    page = _render(
        manifest=manifest,
        facts=facts,
        titles=titles,
        show_user_ids=config.report.show_user_ids,
        top=TOP,
        summary=summary,
        charts=charts,
    )
    (run.folder / "report.html").write_text(page)


def _render(**values: Any) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template, style = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.css")
    )
    return environment.from_string(template).render(style=style, **values)
