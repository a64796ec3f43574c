"""What people and schedulers see. Progress goes to standard error, results to standard output."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from recsys_spark.progress import Progress

if TYPE_CHECKING:
    from recsys_spark.runs.store import Run

log = logging.getLogger("recsys_spark")

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class _ToStandardError(logging.Handler):
    """Looks the stream up for each line, since the progress bars swap it while they show."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def start_logging() -> None:
    handler = _ToStandardError()
    plain = not sys.stderr.isatty()
    layout = "%(asctime)s %(levelname)s %(message)s" if plain else "%(message)s"
    handler.setFormatter(logging.Formatter(layout, "%Y-%m-%d %H:%M:%S"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)


def printable(text: object) -> str:
    """Users' text, with nothing in it that a terminal would obey."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], str(text))


class _Bars(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display

    def stage_started(self, stage: str) -> None:
        self._task = self._display.add_task(stage, total=None, detail="")

    def advanced(self, stage: str, done: int, total: int, detail: str) -> None:
        detail = f"{done} of {total}, {detail}"
        # One step more than the iterations, since the stage goes on to save what it made.
        self._display.update(self._task, completed=done, total=total + 1, detail=detail)

    def stage_finished(self, stage: str, seconds: float) -> None:
        self._display.update(self._task, completed=1, total=1)


@contextmanager
def progress_display() -> Iterator[Progress]:
    """Bars on a terminal, and log lines anywhere else."""
    if not sys.stderr.isatty():
        yield Progress()
        return
    columns = (
        "{task.description:<10}",
        bars.BarColumn(),
        bars.TimeElapsedColumn(),
        "{task.fields[detail]}",
    )
    with bars.Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as display:
        yield _Bars(display)


def print_summary(run: Run) -> None:
    lines = _summary(run)
    if not sys.stderr.isatty():
        for label, text in lines:
            log.info("%s: %s", label.lower(), printable(text))
        return
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for label, text in lines:
        table.add_row(label, Text(printable(text)))
    Console().print("", table)


def _summary(run: Run) -> list[tuple[str, str]]:
    manifest, counts, done = run.manifest, run.manifest.counts, run.manifest.seconds
    skipped = {name: counts[f"rows_{name}"] for name in ("outside_window", "anonymous", "ignored")}
    rows = [f"{counts['rows_read']:,} read"]
    rows += [f"{size:,} {name.replace('_', ' ')}" for name, size in skipped.items() if size]
    lines = [("Run", f"{run.id} for {manifest.date}, {manifest.status}"), ("Rows", ", ".join(rows))]
    lines += [("Rejected", f"{size:,} rows: {why}") for why, size in manifest.rejected.items()]
    for key, events in counts.items():
        if (name := key.removeprefix("events_removed_by_")) != key:
            ratings = counts.get(f"ratings_removed_by_{name}", 0)
            lines.append(("Filtered", f"{events:,} events, {ratings:,} ratings: {name}"))
    sides = f", {counts['users']:,} users, {counts['items']:,} items" if "encode" in done else ""
    lines.append(("Kept", f"{counts['ratings']:,} ratings{sides}"))
    if manifest.neutral_rating and manifest.model.get("feedback") != "explicit":
        lines.append(("Dislikes", f"ratings below {manifest.neutral_rating:g}"))
    if "train" in done:
        lines.append(("Model", _describe_model(manifest.model)))
    if "recommend" in done:
        lines.append(("Lists", f"{counts['lists']:,}, {counts['popular_lists']:,} of them popular"))
    lines += [("Export", f"{name}: {place}") for name, place in manifest.exports.items()]
    lines.append(("Seconds", ", ".join(f"{stage} {time:.1f}" for stage, time in done.items())))
    return [*lines, ("Folder", run.folder.shown)]


def _describe_model(model: dict[str, Any]) -> str:
    implicit = model["feedback"] == "implicit"
    shown = ["rank", *["alpha"] * implicit, "regularization", "iterations"]
    parts = [model["name"], model["feedback"], *(f"{key} {model[key]:g}" for key in shown)]
    if "losses" in model:
        parts.append(f"{'loss' if implicit else 'RMSE'} {model['losses'][-1]:.4g}")
    return ", ".join(parts)


def print_user(user: dict[str, Any]) -> None:
    title = Text(printable(f"User {user['user']}, run {user['run_id']} for {user['date']}"))
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for name in ("History", "Rating", "Recommended", "Score", "Source"):
        table.add_column(
            name, justify="right" if name in ("Rating", "Score") else "left", overflow="fold"
        )
    for rated, listed in zip_longest(user["history"], user["recommendations"]):
        left = (_label(rated), _rating(rated["rating"])) if rated else ("", "")
        right = (_label(listed), f"{listed['score']:.3f}", listed["source"]) if listed else ()
        table.add_row(*left, *right)
    Console(width=None if sys.stdout.isatty() else 160).print(table)


def _rating(rating: float | None) -> str:
    return "not used" if rating is None else f"{rating:.2f}"


def _label(entry: dict[str, Any]) -> Text:
    item = Text(printable(entry["item"]))
    if not entry.get("title"):
        return item
    return Text.assemble(printable(entry["title"]), " ", (f"[{item.plain}]", "dim"))
