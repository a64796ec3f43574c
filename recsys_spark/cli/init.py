"""`init`, which writes a first config from a look at the data."""

import re
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recsys_spark.cli import terminal
from recsys_spark.cli.options import AsJson, Overrides, print_json, spark_for
from recsys_spark.cli.starter.draft import ConfigDraft, OpenQuestions, setting
from recsys_spark.config.documents import Document, read_document
from recsys_spark.config.inputs import InputTable
from recsys_spark.config.loading import check_document
from recsys_spark.config.schema import Config
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.masking import masked, without_passwords

if TYPE_CHECKING:
    from recsys_spark.cli.starter.profiles import TableSample

_DAYS_FOR_HABITS = 56  # this many days of a partitioned source are read to measure repeats
_TABLE_NAME = re.compile(r"(?i)(?!.*\.(csv|tsv|txt|dat|jsonl?|parquet|orc|gz)$)\w+(\.\w+){0,2}")


def init(
    path: Annotated[str, typer.Argument(help="A file, folder or glob, or a table's name.")],
    out: Annotated[Path, typer.Option(help="The config to write.")] = Path("job.yaml"),
    catalogue: Annotated[
        str | None,
        typer.Option(help="A file or table of the items, whose columns are guessed too."),
    ] = None,
    overrides: Overrides = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Leave a column out of the guesses.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Look at a behaviour log, and write a starter config for it."""
    if out.exists() or not out.parent.is_dir():
        raise ConfigError(f"--out: {out} must be a new file, in a folder that exists.")
    output, redis_prefix = _free_places(out)
    tables = {"source": path} | ({"catalogue": catalogue} if catalogue else {})
    places = (f"{key}.{_kind_of_place(place)}={place}" for key, place in tables.items())
    settings = *places, f"output.path={output}", *(overrides or ())
    given = read_document([], settings)
    draft = ConfigDraft({"source": given.tree["source"], "ratings": {}} | given.tree)
    so_far = _checked(_with_dummies(draft), given)
    with spark_for(so_far) as spark:
        from recsys_spark.cli.starter.guess import guess_config
        from recsys_spark.cli.starter.sampling import take_sample
        from recsys_spark.tables.failures import explaining_read_failures

        try:
            with explaining_read_failures():
                sample = take_sample(spark, _as_table(so_far.source), draft.columns())
                guess_config(draft, sample, ignore or ())
                if catalogue and so_far.catalogue:
                    _add_catalogue(spark, draft, _as_table(so_far.catalogue), sample)
                _try_out(spark, _checked(draft, given), draft)
        except OpenQuestions:
            raise
        except InputError as error:
            raise InputError(f"{error}{_how_to_fix(str(error), draft)}") from None
    out.write_text(without_passwords(draft.text(redis_prefix)), encoding="utf-8")
    _report(draft, out, as_json)


def _kind_of_place(place: str) -> str:
    return "table" if _TABLE_NAME.fullmatch(place) and not Path(place).exists() else "path"


def _as_table(section: InputTable) -> InputTable:
    return InputTable(**section.model_dump(include=set(InputTable.model_fields), exclude_none=True))


def _add_catalogue(spark: Any, draft: ConfigDraft, table: InputTable, log: "TableSample") -> None:
    from recsys_spark.cli.starter.catalogue import guess_catalogue
    from recsys_spark.cli.starter.profiles import named
    from recsys_spark.cli.starter.sampling import take_sample

    items = named(log.profiles(), [draft.get("source", "item")])
    logged = {item for column in items for item in column.values}
    guess_catalogue(draft, take_sample(spark, table, {}, "catalogue"), logged, log.profiles())
    if draft.questions:
        raise OpenQuestions(draft.questions)


def _report(draft: ConfigDraft, out: Path, as_json: bool) -> None:
    guessed = [masked(line) for line in draft.guesses()]
    if as_json:
        columns = {"counters": draft.counters, "unused": draft.unused, "remarks": draft.remarks}
        return print_json({"config": str(out), "guessed": guessed, **columns})
    lines = [
        *(f"Guessed {line}" for line in guessed),
        *(f"Counter {name}: {sizes}" for name, sizes in draft.counters.items()),
        *(f"Unused {name}: {what}" for name, what in draft.unused.items()),
        *draft.remarks,
        f"Wrote {out}. Next: recsys-spark run {out}",
    ]
    print(terminal.printable("\n".join(lines)))


def _how_to_fix(error: str, draft: ConfigDraft) -> str:
    """Explains how to give `init` the setting that an error names, as there is no config yet."""
    if "ratings.weights" in error and (weights := draft.get("ratings", "weights")):
        return f"\nGive init all the weights, starting from {setting('ratings.weights', weights)}."
    if re.search(r"\b(source|ratings|catalogue)\.", error) and "--set" not in error:
        return "\nGive init a setting as --set key.path=value."
    return ""


def _with_dummies(draft: ConfigDraft) -> ConfigDraft:
    """Fills the required settings that are still to be guessed with dummies, for validation."""
    source = {"user": "the user", "item": "the item", "time": "the time"} | draft.tree["source"]
    ratings = draft.tree["ratings"]
    if draft.get("ratings", "neutral") or draft.get("ratings", "zero"):
        ratings = {"column": "the stars"} | ratings
    if isinstance(events := draft.get("ratings", "events"), dict):
        ratings = ratings | {"events": {"column": "the kind", "weights": {"a kind": 1}} | events}
    sections = {"source": source, "ratings": ratings}
    if isinstance(catalogue := draft.get("catalogue"), dict):
        duration = {"duration": "the duration"} if ratings.get("watched") else {}
        sections["catalogue"] = {"item": "the item"} | duration | catalogue
    return ConfigDraft(draft.tree | sections)


def _checked(draft: ConfigDraft, given: Document) -> Config:
    return check_document(Document(draft.tree, given.places)).config


def _try_out(spark: Any, config: Config, draft: ConfigDraft) -> None:
    """Reads the newest partitions, or all of a source that has none, and proposes lists for it."""
    from recsys_spark.cli.starter import habits
    from recsys_spark.ingest.catalogue import read_content
    from recsys_spark.ingest.event_log import read_log
    from recsys_spark.ingest.events import read_events
    from recsys_spark.ingest.ratings import neutral_stars
    from recsys_spark.ingest.source import Window
    from recsys_spark.pipeline.preflight import check_outside_source

    check_outside_source(spark, config)
    if config.catalogue:
        read_content(spark, config.catalogue, config.source.timezone)
    source, ratings = config.source, config.ratings
    newest = source.model_copy(update={"window_days": 1}) if source.partition else source
    with closing(read_log(spark, config.model_copy(update={"source": newest}), None)) as log:
        log.check(config)
    for side, ids in log.placeholder_ids.items():
        why = f"they stand for no {side}, so their rows are skipped; [] keeps them"
        draft.guess(("source", "placeholder_ids", side), ids, why)
    neutral_stars(log.events, ratings, config.model.implicit)
    has_order = config.catalogue and config.catalogue.order
    if (has_order or ratings.watched) and not draft.get("lists"):
        why = "what each user has begun and not finished"
        if source.dated and not draft.get("recommend", "seen_days"):
            draft.remarks.append(
                "With source.window_days, also set recommend.seen_days, or older progress is lost."
            )
        draft.guess(("lists", "resume"), {"continue_watching": True, "k": 20}, why)
    elif source.dated and not ratings.column:
        days = _DAYS_FOR_HABITS if source.partition else None
        window = Window.ending(log.window.end, days)
        with suppress(InputError):  # errors in earlier partitions are left for the run to report
            rows, source = log.reader.rows(window), source.without_ids(log.placeholder_ids)
            events = read_events(rows, source, ratings, window, window)
            size = log.row_counts.counts()["rows_read"] * (days or 1)
            habits.propose_lists(draft, habits.Habits.measure(events, size, ratings), ratings)


def _free_places(config: Path) -> tuple[str, str]:
    """Picks an output folder and a Redis prefix that no other job uses.

    They are `out` and `recs` for ./job.yaml. Any other config, or a clash, adds a suffix.
    """
    name = config.stem if config.parent.samefile(".") else f"{config.parent.name}-{config.stem}"
    name = re.sub(r"[^\w.]+", "-", name)[:80].strip("-")
    outputs, prefixes = _used_by_other_configs(config)
    for number in count(0 if name == "job" else 1):
        ending = ("", f"-{name}", f"-{name}-{number}")[min(number, 2)]
        folder = Path(f"out{ending}").resolve()
        is_used = folder.exists() or any(other.is_relative_to(folder) for other in outputs)
        if not is_used and f"recs{ending}" not in prefixes:
            break
    return f"out{ending}", f"recs{ending}"


def _used_by_other_configs(config: Path) -> tuple[set[Path], set[str]]:
    """Returns the folders and prefixes in nearby YAML files, whose jobs may not have run yet."""
    outputs, prefixes = set(), set()
    for file in {*Path().glob("*.y*ml"), *config.parent.glob("*.y*ml")}:
        with suppress(ConfigError):
            other = ConfigDraft(read_document([file], []).tree)
            if path := other.get("output", "path"):
                outputs.add(Path(str(path)).resolve())
            if other.get("export", "redis"):
                prefixes.add(str(other.get("export", "redis", "prefix") or "recs"))
    return outputs, prefixes
