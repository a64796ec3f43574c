"""The operations that runs, locks and exports need from a file system."""

from enum import Enum, auto
from typing import NamedTuple, Protocol


class Entry(NamedTuple):
    """A file or folder in a listing."""

    name: str
    size: int  # in bytes; 0 for a folder
    modified: float  # in seconds since 1970, by the file system's clock


class Overwrite(Enum):
    """How a file is replaced so that no reader sees a part of it."""

    BY_RENAME = auto()  # a rename overwrites in one step
    IN_PLACE = auto()  # an object store shows an object only once it is whole
    BY_DELETE = auto()  # as on ADLS: a rename cannot overwrite, and a file shows while written


class FileSystem(Protocol):
    """Paths are full URIs without percent-encoding, such as file:/srv/out or s3a://bucket/out."""

    overwrite: Overwrite

    def exists(self, uri: str) -> bool: ...

    def is_folder(self, uri: str) -> bool: ...

    def is_file(self, uri: str) -> bool: ...

    def file_size(self, uri: str) -> int:
        """Returns 0 for a folder or a missing file."""

    def entries(self, uri: str) -> list[Entry]:
        """Lists a folder. The list is empty for a file or a missing folder."""

    def read(self, uri: str, start: int, size: int) -> bytes:
        """Returns up to `size` bytes, as they are stored."""

    def write(self, uri: str, content: bytes) -> None:
        """Creates or overwrites a file, and creates any missing folders above it."""

    def rename(self, uri: str, target: str) -> bool:
        """Moves a file or folder to a free name. Returns whether that worked."""

    def rename_over(self, uri: str, target: str) -> None:
        """Moves a file over another in one step. Needs `Overwrite.BY_RENAME`."""

    def copy(self, uri: str, target: str) -> None:
        """Copies a folder to a free name, and creates any missing folders above that."""

    def delete(self, uri: str) -> None:
        """Deletes a file, or a folder with its contents. It need not exist."""
