"""The driver's own file system, without a JVM."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from recsys_spark.engine.storage.file_system import Entry, Overwrite


def to_path(uri: str) -> Path:
    return Path(uri.removeprefix("file:"))


class LocalFileSystem:
    overwrite = Overwrite.BY_RENAME

    def exists(self, uri: str) -> bool:
        return os.path.exists(to_path(uri))  # noqa: PTH110  Path.exists raises if access is denied

    def is_folder(self, uri: str) -> bool:
        return self.exists(uri) and to_path(uri).is_dir()

    def is_file(self, uri: str) -> bool:
        return self.exists(uri) and to_path(uri).is_file()

    def file_size(self, uri: str) -> int:
        return to_path(uri).stat().st_size if self.is_file(uri) else 0

    def entries(self, uri: str) -> list[Entry]:
        found = []
        with suppress(FileNotFoundError, NotADirectoryError):
            for child in to_path(uri).iterdir():
                with suppress(FileNotFoundError):  # it was removed since the listing
                    status = child.stat()
                    size = 0 if child.is_dir() else status.st_size
                    found.append(Entry(child.name, size, status.st_mtime))
        return found

    def read(self, uri: str, start: int, size: int) -> bytes:
        with to_path(uri).open("rb") as file:
            file.seek(start)
            return file.read(size)

    def write(self, uri: str, content: bytes) -> None:
        to_path(uri).parent.mkdir(parents=True, exist_ok=True)
        to_path(uri).write_bytes(content)

    def rename(self, uri: str, target: str) -> bool:
        with suppress(OSError):
            return bool(to_path(uri).rename(to_path(target)))
        return False

    def rename_over(self, uri: str, target: str) -> None:
        to_path(uri).replace(to_path(target))

    def copy(self, uri: str, target: str) -> None:
        shutil.copytree(to_path(uri), to_path(target))

    def delete(self, uri: str) -> None:
        """Like Hadoop's delete, it leaves what it has no right to remove, and follows no link."""
        try:
            to_path(uri).unlink()
        except OSError:
            shutil.rmtree(to_path(uri), ignore_errors=True)
