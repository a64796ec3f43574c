"""The folder through which a client and its executors pass their data."""

import atexit
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from uuid import uuid4

from pyspark.sql import SparkSession

from recsys_spark.engine.connect import jobs
from recsys_spark.engine.connect.files import Folder
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError

SETTING = "spark.recsys.scratch"
IN_OUTPUT = "_scratch"

_PREFIX = "recsys-spark-"
_MARK = "client"  # a file whose time shows that the client is alive
_RENEWED_EVERY_SECONDS = 600
_ABANDONED_AFTER_SECONDS = 2 * 86_400


class Scratch:
    """A new folder in `root`, or else among the client's temporary files."""

    def __init__(self, spark: SparkSession, root: Location | None) -> None:
        self._root = root or Location(spark, tempfile.gettempdir())
        self.location = self._root / f"{_PREFIX}{uuid4().hex}"
        if not root:
            Path(self.location.shown).mkdir(mode=0o700)
        (self.location / _MARK).touch()
        self._removed = Event()
        Thread(target=self._renew_mark, daemon=True).start()
        atexit.register(self.remove)
        assert self.location.arrow_path
        self.folder = Folder(*self.location.arrow_path)
        if not is_reached_by_executors(self.location):
            self.remove()
            raise ConfigError(
                f"On Spark Connect, the client and the executors must both reach {self._root.shown}"
                f", and the executors don't. Give output.path, or {SETTING}, a mounted volume or "
                "a URI such as s3://."
            )
        self._remove_abandoned()

    def new_location(self) -> Location:
        return self.location / uuid4().hex

    def remove(self) -> None:
        atexit.unregister(self.remove)
        self._removed.set()
        with suppress(OSError):
            self.location.delete()

    def _renew_mark(self) -> None:
        """An idle notebook's models still need their files."""
        while not self._removed.wait(_RENEWED_EVERY_SECONDS):
            with suppress(ConfigError):
                (self.location / _MARK).touch()

    def _remove_abandoned(self) -> None:
        """A client that was killed leaves its folder."""
        since = time.time() - _ABANDONED_AFTER_SECONDS
        for folder in (each for each in self._root.children() if each.name.startswith(_PREFIX)):
            with suppress(OSError):  # it may be another user's
                if any(each.name == _MARK and each.modified < since for each in folder.entries()):
                    folder.delete()


def is_reached_by_executors(folder: Location) -> bool:
    """Whether a task reads a file that the client has put there, and can write beside it."""
    mark = folder / f".check-{uuid4().hex}"
    assert mark.arrow_path
    system, path = mark.arrow_path

    def reaches(*_: object) -> bool:
        try:
            system.open_input_file(path).close()
            system.open_output_stream(path).close()
        except OSError:
            return False
        return True

    mark.touch()
    try:
        return all(jobs.run(jobs.numbered(folder.spark, 1), reaches).values())
    finally:
        mark.delete()
