"""This package's own code, as executors get it."""

import hashlib
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from zipfile import ZipFile

ARCHIVE = "recsys_spark_code.zip"


def _sources(folder: Traversable, path: str = "recsys_spark") -> dict[str, bytes]:
    """The content of each module, by its path. The package may itself be in a zip."""
    found: dict[str, bytes] = {}
    for each in sorted(folder.iterdir(), key=lambda each: each.name):
        if each.is_dir():
            found |= _sources(each, f"{path}/{each.name}")
        elif each.name.endswith(".py"):
            found[f"{path}/{each.name}"] = each.read_bytes()
    return found


def digest() -> str:
    return hashlib.sha256(b"".join(_sources(files("recsys_spark")).values())).hexdigest()


def archive(folder: Path) -> Path:
    with ZipFile(folder / ARCHIVE, "w") as package:
        for path, content in _sources(files("recsys_spark")).items():
            package.writestr(path, content)
    return folder / ARCHIVE
