"""Picks an output folder and a Redis prefix that no other job uses."""

import re
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from recsys_spark.cli.starter.draft import Draft
from recsys_spark.config.documents import read_document
from recsys_spark.errors import ConfigError


class Places(NamedTuple):
    output: str
    redis_prefix: str


def free_places(config: Path) -> Places:
    """Returns `out` and `recs` for ./job.yaml. Any other config, or a clash, adds a suffix."""
    name = config.stem if config.parent.samefile(".") else f"{config.parent.name}-{config.stem}"
    name = re.sub(r"[^\w.]+", "-", name)[:80].strip("-")
    outputs, prefixes = _of_other_configs(config)
    for number in count(0 if name == "job" else 1):
        ending = ("", f"-{name}", f"-{name}-{number}")[min(number, 2)]
        folder = Path(f"out{ending}").resolve()
        is_used = folder.exists() or any(other.is_relative_to(folder) for other in outputs)
        if not is_used and f"recs{ending}" not in prefixes:
            break
    return Places(f"out{ending}", f"recs{ending}")


def _of_other_configs(config: Path) -> tuple[set[Path], set[str]]:
    """Returns the folders and prefixes in nearby YAML files, whose jobs may not have run yet."""
    outputs, prefixes = set(), set()
    for file in {*Path().glob("*.y*ml"), *config.parent.glob("*.y*ml")}:
        with suppress(ConfigError):
            other = Draft(read_document([file], []).tree)
            if path := other.get("output", "path"):
                outputs.add(Path(str(path)).resolve())
            if other.get("export", "redis"):
                prefixes.add(str(other.get("export", "redis", "prefix") or "recs"))
    return outputs, prefixes
