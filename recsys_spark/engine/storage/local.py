"""The driver's own file system, without a JVM."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from recsys_spark.engine.storage.file_system import Entry, Overwrite


def path_of(uri: str) -> Path:
    return Path(uri.removeprefix("file:"))


class LocalFileSystem:
    overwrite = Overwrite.BY_RENAME

    def exists(self, uri: str) -> bool:
        return os.path.exists(path_of(uri))  # noqa: PTH110  Path.exists raises if access is denied

    def is_folder(self, uri: str) -> bool:
        return self.exists(uri) and path_of(uri).is_dir()

    def is_file(self, uri: str) -> bool:
        return self.exists(uri) and path_of(uri).is_file()

    def file_size(self, uri: str) -> int:
        return path_of(uri).stat().st_size if self.is_file(uri) else 0

    def entries(self, uri: str) -> list[Entry]:
        found = []
        with suppress(FileNotFoundError, NotADirectoryError):
            for child in path_of(uri).iterdir():
                with suppress(FileNotFoundError):  # it was removed since the listing
                    status = child.stat()
                    size = 0 if child.is_dir() else status.st_size
                    found.append(Entry(child.name, size, status.st_mtime))
        return found

    def read(self, uri: str, start: int, size: int) -> bytes:
        with path_of(uri).open("rb") as file:
            file.seek(start)
            return file.read(size)

    def write(self, uri: str, content: bytes) -> None:
        path_of(uri).parent.mkdir(parents=True, exist_ok=True)
        path_of(uri).write_bytes(content)

    def rename(self, uri: str, target: str) -> bool:
        with suppress(OSError):
            return bool(path_of(uri).rename(path_of(target)))
        return False

    def rename_over(self, uri: str, target: str) -> None:
        path_of(uri).replace(path_of(target))

    def copy(self, uri: str, target: str) -> None:
        shutil.copytree(path_of(uri), path_of(target))

    def delete(self, uri: str) -> None:
        """Like Hadoop's delete, it leaves what it has no right to remove, and follows no link."""
        try:
            path_of(uri).unlink()
        except OSError:
            shutil.rmtree(path_of(uri), ignore_errors=True)
