"""The config file in which `tune` leaves its winner."""

from pathlib import Path

import yaml

from recsys_spark.errors import ConfigError
from recsys_spark.evaluation.results import Tuning

_MARK = "# Written by recsys-spark tune."


def check_overlay(file: Path) -> None:
    if not file.parent.is_dir() or file.is_dir():
        raise ConfigError(f"--out: {file} must be a file in a folder that exists.")
    if file.exists() and not file.read_bytes().startswith(_MARK.encode()):
        raise ConfigError(f"{file} exists, and tune didn't write it. Name another with --out.")


def write_overlay(file: Path, model: str, tuning: Tuning) -> None:
    header = (
        f"{_MARK} Give it after your own config.\n"
        f"# Validation {tuning.metric}: {tuning.best.score.value:.4f}, "
        f"against {tuning.trials[0].score.value:.4f} before.\n"
    )
    settings = {"model": {"name": model, **tuning.best.settings}}
    try:
        file.write_text(header + yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}. Use another --out.") from None
