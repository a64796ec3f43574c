"""Writes a command's `--out` file, overwriting only a file that the same command wrote."""

from pathlib import Path

from recsys_spark.errors import ConfigError


class OwnFile:
    def __init__(self, path: Path, command: str, mark: str) -> None:
        """Checks the path before the command does its work. The file will start with `mark`."""
        self._path, self._mark = path, mark
        if not path.parent.is_dir() or path.is_dir():
            raise ConfigError(f"--out: {path} must be a file in a folder that exists.")
        if path.exists() and not path.read_bytes().startswith(mark.encode()):
            raise ConfigError(f"{path} exists, and {command} didn't write it. Use another --out.")

    def write(self, text: str) -> None:
        try:
            self._path.write_text(self._mark + text, encoding="utf-8")
        except OSError as error:
            reason = f"Cannot write {self._path}: {error.strerror}"
            raise ConfigError(f"{reason}. Use another --out.") from None
