"""The command for a first config."""

import json
import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from recsys_spark.cli import terminal
from recsys_spark.cli.options import AsJson, Overrides, print_json, spark_for
from recsys_spark.config.documents import Document, read_document
from recsys_spark.config.inputs import Table
from recsys_spark.config.loading import check_document
from recsys_spark.config.schema import Config
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.masking import masked, without_passwords
from recsys_spark.starter.draft import Draft

_TABLE_NAME = re.compile(r"(?i)(?!.*\.(csv|tsv|txt|dat|jsonl?|parquet|orc|gz)$)\w+(\.\w+){0,2}")


def init(
    path: Annotated[str, typer.Argument(help="A file, folder or glob, or a table's name.")],
    out: Annotated[Path, typer.Option(help="The config to write.")] = Path("job.yaml"),
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Look at a behaviour log, and write a starter config for it."""
    if out.exists() or not out.parent.is_dir():
        raise ConfigError(f"--out: {out} must be a new file, in a folder that exists.")
    place = "table" if _TABLE_NAME.fullmatch(path) and not Path(path).exists() else "path"
    given = read_document([], [f"source.{place}={path}", "output.path=out", *(overrides or ())])
    draft = Draft({"source": given.tree["source"], "ratings": {}} | given.tree)
    so_far = _checked(draft, given, user="the user", item="the item", time="the time")
    with spark_for(so_far) as spark:
        from recsys_spark.ingest.failures import explaining_read_failures
        from recsys_spark.starter.guess import guess_config

        table = Table(
            **so_far.source.model_dump(include=set(Table.model_fields), exclude_none=True)
        )
        try:
            with explaining_read_failures():
                guess_config(spark, draft, table)
                _try_out(spark, _checked(draft, given))
        except InputError as error:
            raise InputError(f"{error}{_how_to_mend(str(error), draft)}") from None
    out.write_text(without_passwords(draft.text()), encoding="utf-8")
    if as_json:
        print_json({"config": str(out), "guessed": [masked(line) for line in draft.guesses()]})
    else:
        lines = [f"Guessed {line}" for line in draft.guesses()]
        print(terminal.printable("\n".join([*lines, f"Wrote {out}. Next: recsys-spark run {out}"])))


def _how_to_mend(error: str, draft: Draft) -> str:
    """The error names a key, and there is no config yet to put it in."""
    if "ratings.weights" in error and (weights := draft.get("ratings", "weights")):
        so_far = shlex.quote(f"ratings.weights={json.dumps(weights, ensure_ascii=False)}")
        return f"\nGive init all the weights, starting from --set {so_far}."
    if "source." in error and "--set" not in error:
        return "\nGive init a setting as --set key.path=value."
    return ""


def _checked(draft: Draft, given: Document, **stand_ins: str) -> Config:
    tree = draft.tree | {"source": stand_ins | draft.tree["source"]}
    return check_document(Document(tree, given.places)).config


def _try_out(spark: Any, config: Config) -> None:
    """Read the newest partition, or all of a source that has none, as a run would."""
    from recsys_spark.ingest.ratings import neutral_stars
    from recsys_spark.ingest.stage import read_log

    if config.source.partition:
        config = config.model_copy(
            update={"source": config.source.model_copy(update={"window_days": 1})}
        )
    log = read_log(spark, config, None)
    log.check(config)
    neutral_stars(log.events, config.ratings, config.model.implicit)
