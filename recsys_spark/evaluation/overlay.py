"""Formats the best settings from `tune` as a config file. It needs no Spark."""

from pathlib import Path

import yaml

from recsys_spark.config.own_files import OwnFile
from recsys_spark.runs.results import Tuning


def overlay_file(path: Path) -> OwnFile:
    return OwnFile(path, "tune", "# Written by recsys-spark tune.")


def format_overlay(model: str | None, tuning: Tuning) -> str:
    """`model` is None for a job with a ranker, which naming the model would turn off."""
    header = (
        " Give it after your own config.\n"
        f"# Validation {tuning.metric}: {tuning.best.score.value:.4f}, "
        f"against {tuning.trials[0].score.value:.4f} before.\n"
    )
    settings = {"model": ({"name": model} if model else {}) | tuning.best.settings}
    return header + yaml.safe_dump(settings, sort_keys=False)
