"""The folder through which a client and its executors pass their data."""

import atexit
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from pyspark.sql import SparkSession

from recsys_spark.engine.connect import jobs
from recsys_spark.engine.connect.files import Folder
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError

SETTING = "spark.recsys.scratch"
IN_OUTPUT = "_scratch"

_PREFIX = "recsys-spark-"
_ABANDONED_AFTER_SECONDS = 2 * 86_400


class Scratch:
    """A new folder in `root`, or else among the client's temporary files."""

    def __init__(self, spark: SparkSession, root: str | None) -> None:
        self._root = Location(spark, root or tempfile.gettempdir())
        self.location = self._root / f"{_PREFIX}{uuid4().hex}"
        if not root:
            Path(self.location.shown).mkdir(mode=0o700)
        (self.location / "client").touch()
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
        if root:
            self._remove_abandoned()

    def new_location(self) -> Location:
        return self.location / uuid4().hex

    def remove(self) -> None:
        atexit.unregister(self.remove)
        with suppress(OSError):
            self.location.delete()

    def _remove_abandoned(self) -> None:
        """A client that was killed leaves its folder."""
        for folder in self._root.children():
            times = [each.modified for each in folder.entries()] * folder.name.startswith(_PREFIX)
            is_ours = times and (folder / "client").exists()
            if is_ours and max(times) < time.time() - _ABANDONED_AFTER_SECONDS:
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
