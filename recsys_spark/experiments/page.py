"""Renders the experiment's HTML page, with each group's daily click-through rate."""

import math
from datetime import date
from pathlib import Path
from typing import Any

from recsys_spark.config.experiment import Experiment
from recsys_spark.config.own_files import OwnFile
from recsys_spark.experiments import verdict
from recsys_spark.report.rendering import render


def page_file(path: Path) -> OwnFile:
    return OwnFile(
        path, "experiment", "<!doctype html>\n<!-- Written by recsys-spark experiment. -->"
    )


def render_page(result: dict[str, Any], config: Experiment) -> str:
    chart = _chart(result, config) if result["daily"] else None
    return render("experiment.html", result=result, verdict=verdict, chart=chart)


def _chart(result: dict[str, Any], config: Experiment) -> dict[str, Any]:
    """Lays out the chart. Coordinates run from 0 to 1, with y = 0 at the top as in SVG."""
    daily = result["daily"]
    first, last = (date.fromisoformat(daily[at]["day"]) for at in (0, -1))
    highest = max(row["ctr"] for row in daily) or 1.0
    unit = 10 ** math.floor(math.log10(highest / 4))
    top = 4 * unit * math.ceil(highest / 4 / unit)  # the axis has four round steps

    def across(day: date) -> float:
        return (day - first) / (last - first) if last > first else 0.5

    lines = {
        name: [
            (across(date.fromisoformat(row["day"])), 1 - row["ctr"] / top, row)
            for row in daily
            if row["group"] == name
        ]
        for name in result["groups"]
    }
    events = {"start": config.start, "swap": config.swap}
    marks = {name: across(day) for name, day in events.items() if day and first < day <= last}
    return {"first": first, "last": last, "top": top, "lines": lines, "marks": marks}
