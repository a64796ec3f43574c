"""Looks into a user's file, decompressing it if its name ends as a compressed file's does."""

from recsys_spark.engine.storage.location import Location


def is_compressed(file: Location) -> bool:
    return file.hadoop.is_compressed(str(file))


def head_of(file: Location, size: int) -> bytes:
    """Returns the first `size` bytes of the file's content."""
    if is_compressed(file):
        return file.hadoop.decompressed_head(str(file), size)
    return file.read_at(0, size)


def is_longer_than(file: Location, size: int) -> bool:
    """Whether the file's content has more than `size` bytes."""
    if is_compressed(file):
        return file.hadoop.decompresses_to_more_than(str(file), size)
    return file.file_size() > size
