"""Prints progress to standard error, and results to standard output."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from recsys_spark.masking import masked
from recsys_spark.progress import Progress
from recsys_spark.report import summary
from recsys_spark.runs.results import Estimate, Evaluation, Tuning

if TYPE_CHECKING:
    from recsys_spark.evaluation.estimators import PolicyValue
    from recsys_spark.runs.manifest import Manifest
    from recsys_spark.runs.store import Run

log = logging.getLogger("recsys_spark")

_figure_table = partial(Table, box=box.SIMPLE_HEAD, pad_edge=False)
_right = partial(Column, justify="right")

_ENTRY_COLUMNS = "Score", "Source", "Why"
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class _ToStandardError(logging.Handler):
    """Looks the stream up for each line, since the progress bars swap it while they show."""

    def emit(self, record: logging.LogRecord) -> None:
        print(masked(self.format(record)), file=sys.stderr, flush=True)


def start_logging() -> None:
    handler = _ToStandardError()
    plain = not sys.stderr.isatty()
    layout = "%(asctime)s %(levelname)s %(message)s" if plain else "%(message)s"
    handler.setFormatter(logging.Formatter(layout, "%Y-%m-%d %H:%M:%S"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)


def printable(text: object) -> str:
    """Escapes control characters, so that users' text cannot send commands to a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], str(text))


class _Bars(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._open: list[bars.TaskID] = []  # an evaluation's stages run inside `train`

    def stage_started(self, stage: str) -> None:
        self._open.append(self._display.add_task(stage, total=None, detail=""))

    def advanced(self, stage: str, done: int, total: int, detail: str) -> None:
        detail = f"{done} of {total}, {detail}"
        # One step more than the iterations, since the stage goes on to save what it made.
        self._display.update(self._open[-1], completed=done, total=total + 1, detail=detail)

    def stage_finished(self, stage: str, seconds: float) -> None:
        self._display.update(self._open.pop(), completed=1, total=1)


@contextmanager
def progress_display() -> Iterator[Progress]:
    """Shows progress as bars on a terminal, and as log lines anywhere else."""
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
        table.add_row(label, Text(printable(masked(text))))
    Console().print("", table)


def _summary(run: Run) -> summary.Lines:
    manifest, done = run.manifest, run.manifest.seconds
    lines = [("Run", f"{run.id} for {manifest.date}, {manifest.status}")]
    lines += summary.input_lines(manifest)
    if "train" in done:
        lines.append(("Model", summary.describe_model(manifest.model)))
    if "train" in done and manifest.ranker:
        lines.append(("Ranker", summary.describe_ranker(manifest.ranker)))
        if last_night := manifest.ranker.last_night:
            lines.append(("Last night", summary.describe_last_night(last_night)))
    for label, outcome in manifest.evaluation.models.items() if manifest.evaluation else ():
        name, estimate = next(iter(outcome.metrics.items()))
        lines.append(("Evaluated", f"{label}: {name} {estimate}"))
    if "recommend" in done:
        lines += summary.list_lines(manifest)
    lines += [("Export", f"{name}: {place}") for name, place in manifest.exports.items()]
    lines.append(("Seconds", ", ".join(f"{stage} {time:.1f}" for stage, time in done.items())))
    return [*lines, ("Folder", run.folder.shown), ("Report", (run.folder / "report.html").shown)]


def print_checks(problems: dict[str, str | None]) -> None:
    for name, problem in problems.items():
        print(f"{name:<10} {printable(problem or 'ok')}")


def print_status(status: dict[str, Any]) -> None:
    table = Table("Run", "Date", "Started, UTC", "Status", "Exit", box=box.SIMPLE_HEAD)
    for run in status["runs"]:
        started, state = run["started"][:16].replace("T", " "), "live" if run["live"] else None
        state = "not served" if state and status["problem"] else state
        ended = "" if run["exit_status"] is None else str(run["exit_status"])
        table.add_row(run["run_id"], run["date"], started, state or run["status"], ended)
    reasons = (f"{run['run_id']}: {run['reason']}" for run in status["runs"] if run["reason"])
    damaged = [
        f"{run_id}: its manifest is damaged. Delete its folder once another run is live."
        for run_id in status["damaged"]
    ]
    heading = printable(status["problem"] or "Nothing is published.")
    if (live := status["live"]) and not status["problem"]:
        heading = f"Run {live['run_id']} for {live['date']} is live."
        heading += f" It began {live['age_hours']:.1f} hours ago."
    for name, fault in status["serving"].items():
        heading += f"\n  {name:<16} {printable(fault or 'ok')}"
    heading += "".join(f"\n{notice}" for notice in (live["notices"] if live else ()))
    _print_result(heading, table, map(printable, [*reasons, *damaged]))


def describe_withdrawal(before: Manifest, live: Manifest) -> str:
    if live is before:
        return (
            f"Run {live.run_id} stays live, since it serves none of these ids. "
            "Ids are text: letter case and leading zeros count."
        )
    lists, entries = (before.counts[name] - live.counts[name] for name in ("lists", "entries"))
    return (
        f"Run {live.run_id} is live. It is run {before.run_id} without {lists:,} of its lists "
        f"and {entries:,} of its entries."
    )


def print_evaluation(evaluation: Evaluation, report: str) -> None:
    _print_figures(evaluation, "")
    for name, carousel in evaluation.carousels.items():
        _print_figures(carousel, f"\nThe carousel {name}. ")
    print(f"Report: {printable(report)}")


def _print_figures(evaluation: Evaluation, heading: str) -> None:
    table = _figure_table("", *map(_right, evaluation.models))
    for name, cells, best in evaluation.rows():
        table.add_row(name, *(Text(cell, "bold" * (at == best)) for at, cell in enumerate(cells)))
    used = (f"{k}: {summary.describe_outcome(v)}" for k, v in evaluation.models.items())
    legend = "± is a 95% confidence interval. The first model's times include Spark warming up."
    by_night = (
        f"{evaluation.compared_by} by night, {label}: {' '.join(map('{:.4f}'.format, values))}"
        for label, values in evaluation.by_label().items()
        if values
    )
    notes = *[legend] * (not heading), *by_night, *used
    _print_result(f"{heading}{evaluation.split}", table, notes)


def print_policies(values: dict[str, PolicyValue]) -> None:
    def cell(found: Estimate | None) -> str:
        if found is None:
            return ""
        interval = "" if found.low is None else f" ({found.low:.2%} to {found.high:.2%})"
        return f"{found.value:.2%}{interval}"

    def row(label: str, each: PolicyValue) -> list[str]:
        counts = f"{each.impressions:,.0f}", f"{each.effective_impressions:,.0f}"
        estimates = each.logged, each.ips, each.self_normalised, each.doubly_robust
        return [label, *counts, *map(cell, estimates)]

    rows = (row(label, each) for label, each in values.items())
    columns = "Policy", "Impressions", "Effective", "As logged", "IPS", "Self-normalised"
    notes = (f"For {label}, {each.note}." for label, each in values.items() if each.note)
    heading = "Click-through in the randomised slots, with 95% confidence intervals."
    print_table(heading, (*columns, "Doubly robust"), rows, notes)


def print_tuning(tuning: Tuning, overlay: str) -> None:
    table = _figure_table(*map(_right, (*tuning.best.settings, tuning.metric, "seconds")))
    ranked = sorted(
        tuning.trials, key=lambda trial: abs(trial.score.value - tuning.best.score.value)
    )
    for trial in ranked:
        cells = (text.split()[1] for text in summary.describe_settings(trial.settings))
        note = "as configured" * (trial is tuning.trials[0])
        table.add_row(*cells, str(trial.score), f"{trial.seconds:.1f}", note)
    advice = f"The first row is in {printable(overlay)}. Give that file after your config."
    _print_result(f"Validation. {tuning.validation}", table, [advice])


def print_table(
    heading: str, columns: Sequence[str], rows: Iterable[Sequence[str]], notes: Iterable[str]
) -> None:
    """Prints a table whose first column names each row, and whose others hold figures."""
    table = _figure_table(columns[0], *map(_right, columns[1:]))
    for row in rows:
        table.add_row(*row)
    _print_result(printable(heading), table, map(printable, notes))


def _print_result(heading: str, table: Table, notes: Iterable[str]) -> None:
    """Prints at full width, so that a narrow terminal wraps lines instead of cutting figures."""
    console = Console(width=1000, markup=False, highlight=False, emoji=False)
    for part in (heading, table, *notes):
        console.print(part)


def print_user(user: dict[str, Any]) -> None:
    group = f", group {user['group']}" if "group" in user else ""
    title = Text(printable(f"User {user['user']}, run {user['run_id']} for {user['date']}{group}"))
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD)
    is_dated = any("time" in row for row in user["history"])
    for name in ("History", "When" if is_dated else "Rating", "Recommended", *_ENTRY_COLUMNS):
        table.add_column(
            name, justify="right" if name in ("Rating", "Score") else "left", overflow="fold"
        )
    for rated, listed in zip_longest(user["history"], _entry_rows(user["recommendations"])):
        left = (_label(rated), rated.get("time") or _rating(rated["rating"])) if rated else ("", "")
        table.add_row(*left, *(listed or ()))
    console = Console(width=None if sys.stdout.isatty() else 200)
    console.print(table)
    for name, entries in user.get("lists", {}).items():
        table = Table(f"Carousel {name}", *_ENTRY_COLUMNS, box=box.SIMPLE_HEAD)
        for row in _entry_rows(entries):
            table.add_row(*row)
        if not entries:
            table.add_row("(empty; `explain` says what keeps an item out)")
        console.print(table)


def print_explanation(found: dict[str, Any]) -> None:
    for name, listed in found["lists"].items():
        where = f"at rank {listed['rank']}, from {listed['source']}"
        why_not = f"not listed, since {', and '.join(listed['reasons'])}"
        print(printable(f"In the list {name}: {where if listed['rank'] else why_not}."))
    if found.get("ranker"):
        _print_reasons(found, found["ranker"])
    if found["score"] is not None:
        _print_contributions(found)


def _print_reasons(found: dict[str, Any], ranker: dict[str, Any]) -> None:
    pair = f"User {found['user']} and {_label(found).plain}"
    if ranker["score"] is None:
        print(printable(f"{pair}: no source offered this item, so the ranker did not score it."))
        return
    rows = [
        (
            row["feature"],
            "" if row["value"] is None else f"{row['value']:.4g}",
            f"{row['contribution']:+.4f}",
        )
        for row in ranker["reasons"]
    ]
    ranks = ", ".join(f"{label} at rank {rank}" for label, rank in ranker["ranks"].items())
    found_by = f"Found by {ranks}." if ranks else "It was added for `max_per_category`."
    heading = f"{pair}: {ranker['chosen']} gives the score {ranker['score']:.4f}"
    heading += ", as log-odds" * ranker["chosen"].startswith(("gbdt", "wide_deep"))
    print_table(heading, ("Feature", "Value", "Contribution"), rows, [found_by, ""])


def _print_contributions(found: dict[str, Any]) -> None:
    table = Table("From", _right("Rating"), _right("Contribution"), box=box.SIMPLE_HEAD)
    for row in found["contributions"]:
        rated = (_label(row), f"{row['rating']:.2f}") if row["item"] else (row["title"], "")
        table.add_row(*rated, f"{row['contribution']:+.4f}")
    score = "ALS alone gives" if found.get("ranker") else "score"
    score = "their content matches by" if found["by_content"] else score
    heading = f"User {found['user']} and {_label(found).plain}: {score} {found['score']:.4f}"
    _print_result(printable(heading), table, [])


def print_fold_in(found: dict[str, Any]) -> None:
    table = Table("User", "First items", box=box.SIMPLE_HEAD)
    for row in found["lists"][:20]:
        table.add_row(
            *(Text(printable(cell)) for cell in (row["user"], ", ".join(row["items"][:8])))
        )
    heading = f"{found['users']:,} lists from the model of run {found['model']}"
    _print_result(heading, table, [printable(f"All are in {found['folder']}/recommendations")])


def _entry_rows(entries: list[dict[str, Any]]) -> Iterator[list[Text | str]]:
    """A ranker's scores are given as chances. Other scores don't compare with those."""
    has_chances = any(entry["chance"] is not None for entry in entries)
    for entry in entries:
        score = "" if has_chances else f"{entry['score']:.3f}"
        score = score if entry["chance"] is None else f"{entry['chance']:.1%}"
        yield [_label(entry), score, _source(entry), Text(printable(entry["reason"]))]


def _source(entry: dict[str, Any]) -> str:
    return f"{entry['strategy']}: {entry['source']}" if "strategy" in entry else entry["source"]


def _rating(rating: float | None) -> str:
    return "not rated" if rating is None else f"{rating:.2f}"


def _label(entry: dict[str, Any]) -> Text:
    item = Text(printable(entry["item"]))
    if not entry.get("title"):
        return item
    return Text.assemble(printable(entry["title"]), " ", (f"[{item.plain}]", "dim"))
