"""Writes report.html: one file with no script, which loads nothing."""

from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined
from pyspark.sql import DataFrame

from recsys_spark import steps, summary
from recsys_spark.config.schema import Config
from recsys_spark.evaluation.variety import Sample
from recsys_spark.ingest.catalogue import titles_of
from recsys_spark.report import charts
from recsys_spark.report.facts import gather
from recsys_spark.runs.store import Run

TOP = 20  # how much of each list is looked at


def write_report(
    run: Run, config: Config, lists: DataFrame | None, previous: DataFrame | None
) -> None:
    """Without lists it shows only the manifest. With them, that gains their variety."""
    manifest, facts, titles = run.manifest, None, {}
    if lists:
        users = manifest.counts["lists"]
        sample = Sample.of(lists, users, TOP)
        before = Sample.of(previous, users, TOP) if previous else None
        manifest.lists = sample.metrics(before, [TOP])
        run.save_manifest()
        facts = gather(steps.encoded(run), sample)
        titles = titles_of(run.folder.spark, config.catalogue, facts.items_shown())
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
