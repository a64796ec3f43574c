"""Detects an input path that would read the job's own output."""

from collections.abc import Sequence

from recsys_spark.engine.spark import internals
from recsys_spark.engine.storage.location import GLOB, Location
from recsys_spark.tables.listing import base_folder, is_hidden


def reads_from(source: Location, folder: Location, children: Sequence[str] = ()) -> bool:
    """Whether the path or glob `source` would read what is written to `folder`.

    `children` are the names written in the folder, if they are known.
    """
    hadoop = internals.jvm(source.spark).org.apache.hadoop.fs
    base = base_folder(source)
    pattern = _resolved(source.at(base)) + str(source).removeprefix(base)
    written = [f"{_resolved(folder)}/{name}" for name in children] or [_resolved(folder)]
    return any(
        _reaches(hadoop, each.split("/"), path.split("/"))
        for each in hadoop.GlobExpander.expand(pattern)
        for path in written
    )


def _resolved(location: Location) -> str:
    path = location.local_path
    return (f"file:{path.resolve()}" if path else str(location)).rstrip("/")


def _reaches(hadoop: internals.Java, pattern: list[str], path: list[str]) -> bool:
    for part, name in zip(pattern, path, strict=False):
        matches = (
            GLOB.search(part) and not is_hidden(name) and hadoop.GlobPattern(part).matches(name)
        )
        if not (part == name or matches):
            return False
    if len(pattern) <= len(path):
        return not any(map(is_hidden, path[len(pattern) :]))
    # The pattern is deeper than the path. It counts only if a glob matched the path, and it ends in
    # a glob rather than one file's name.
    return pattern[: len(path)] != path and bool(GLOB.search(pattern[-1]))
