"""Detects duplicate files in an event log, whose events would count twice."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from hashlib import sha256
from itertools import combinations

from pyspark.sql import functions as F

from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import InputError
from recsys_spark.tables.columns import ColumnSpec, folded
from recsys_spark.tables.listing import DataFile, in_threads, read_start, spark_paths

_BACKUP = re.compile(r"(?i)(\.(bak|backup|old|orig)\d*|~)$")
_COPY = re.compile(r"(?i)^copy of |([ _.-]+(copy|bak|backup|old|orig)( ?\d+)?| ?\(\d+\))+(?=\.|$)")
_DAY_FOLDER = re.compile(r"(?:(.+)=)?\d[\d-]*")
# Spark's part number, which precedes the write's UUID.
_PART_NUMBER = re.compile(r"^part-\d+(?=-[\da-f-]{36})")

_HASHED_BYTES = 2**24  # tasks hash files up to this size; larger ones are compared by samples
_PIECES, _PIECE_BYTES = 8, 2**16


def check_no_backups(files: Sequence[DataFile], key: str) -> None:
    """Refuses a backup such as x.csv.bak beside its original.

    Only names are compared, since the original may have been edited after the backup.
    """
    plain = [file for file in files if not _BACKUP.search(_uncompressed(file))]
    if len(plain) == len(files):
        return
    originals = {_uncompressed(file).rpartition(".")[0]: file for file in plain}
    originals |= {_uncompressed(file): file for file in plain}
    for file in sorted(set(files) - set(plain)):
        if original := originals.get(_BACKUP.sub("", _uncompressed(file))):
            raise _copy_error(original, file, key)


def check_no_copies(
    location: Location,
    files: Sequence[DataFile],
    wanted: ColumnSpec,
    has_rows: Callable[[DataFile], bool],
    key: str,
) -> None:
    """Refuses two files with the same content, unless they have no rows.

    Only files of equal size, or named as copies of each other, are opened.
    """
    for first, second in _named_alike(location, files):
        if has_rows(first) and has_rows(second):
            raise _copy_error(first, second, key)
    significant = partial(_significant_folders, wanted)
    sized = _groups(files, lambda file: (file.size, significant(file.folder)))
    sized = [group for group in sized if len(_one_of_each_write(group)) > 1]
    digests = _digests(location, [file for group in sized for file in group])
    empty = set()
    for group in sized:
        for equal in _groups(group, digests.get):
            first, *others = _one_of_each_write(equal)
            if others and digests[first] not in empty:
                if has_rows(first):
                    raise _copy_error(first, others[0], key)
                empty.add(digests[first])


def _copy_error(first: DataFile, second: DataFile, key: str) -> InputError:
    return InputError(
        f"{first.shown} and {second.shown} are copies of one file, so its events would count "
        f"twice. Remove one, or narrow {key}.path with a glob."
    )


def _groups(files: Iterable[DataFile], by: Callable[[DataFile], Hashable]) -> list[list[DataFile]]:
    """Groups the files by a key, and returns the groups of two or more."""
    groups = defaultdict(list)
    for file in files:
        groups[by(file)].append(file)
    return [group for group in groups.values() if len(group) > 1]


def _uncompressed(file: DataFile) -> str:
    return file.uri.removesuffix(file.compression)


def _one_of_each_write(files: list[DataFile]) -> list[DataFile]:
    """Keeps one file of each Spark write, whose parts may be equal without being copies."""
    return list({(file.folder, _PART_NUMBER.sub("", file.name)): file for file in files}.values())


def _significant_folders(wanted: ColumnSpec, folder: str) -> tuple[str, ...]:
    """Returns the parts of a folder's path that make equal files hold different events.

    Those are column=value folders and day folders. Day folders don't count if rows have their own
    time.
    """
    values = set(map(folded, (*wanted.ids, *wanted.numbers)))

    def matters(name: str) -> bool:
        day = _DAY_FOLDER.fullmatch(name)
        return (not wanted.timed or folded(day[1] or "") in values) if day else "=" in name

    return tuple(filter(matters, folder.split("/")))


def _named_alike(
    location: Location, files: Sequence[DataFile]
) -> Iterator[tuple[DataFile, DataFile]]:
    """Yields pairs such as x.csv and x.csv.gz or x (1).csv, if one's text starts the other's."""

    def original(file: DataFile) -> tuple[str, str]:
        return file.folder, _COPY.sub("", file.name.removesuffix(file.compression))

    for group in _groups(files, original):
        heads = {file: read_start(location.at(file.uri), _PIECE_BYTES) for file in group}
        for first, second in combinations(group, 2):
            if heads[first].startswith(heads[second]) or heads[second].startswith(heads[first]):
                yield first, second


def _digests(location: Location, files: list[DataFile]) -> dict[DataFile, str]:
    large = [file for file in files if file.size > _HASHED_BYTES]
    digests = dict(zip(large, in_threads(partial(_sampled_digest, location), large), strict=True))
    if small := {file.uri: file for file in files if file not in digests}:
        reader = location.spark.read.option("recursiveFileLookup", True)
        contents = reader.load(spark_paths(small.values()), "binaryFile")
        hashed = contents.select("path", F.sha2("content", 256)).collect()
        digests |= {small[uri]: digest for uri, digest in hashed}
    return digests


def _sampled_digest(location: Location, file: DataFile) -> str:
    """Hashes evenly spaced pieces of a large file."""
    starts = ((file.size - _PIECE_BYTES) * at // (_PIECES - 1) for at in range(_PIECES))
    pieces = (location.at(file.uri).read_at(start, _PIECE_BYTES) for start in starts)
    return sha256(b"".join(pieces)).hexdigest()
