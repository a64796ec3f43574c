"""`LiveModel`: a published run's lists for any events, on demand, in memory and without Spark."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_spark.config.fields import MAX_K
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import ConfigError, Damaged, InputError, describe
from recsys_spark.inference.stored_list import StoredList
from recsys_spark.inference.visits import VisitReader
from recsys_spark.kernels.arrays import Floats
from recsys_spark.reader import store_name
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.store import MANIFEST, POINTER, Run


class LiveModel:
    """A run's sources, ranker and rules, which give the night's list for the same events.

    It keeps the run that it loaded, and several threads may call it at once.

    Args:
        output: The config's output.path: a local folder, or a URI that pyarrow opens.
        run_id: The run to load. By default, the live one.

    Raises:
        InputError: If there is no such run, or it is damaged.
    """

    def __init__(self, output: str | Path, run_id: str | None = None) -> None:
        root = Location.without_spark(str(output))
        self.run_id = run_id or _live_run(root / POINTER)
        folder = root / "runs" / self.run_id
        text = _text(folder / MANIFEST)
        try:
            run = Run(folder, Manifest.parse(text, folder.shown))
            if "train" not in run.manifest.seconds:
                raise ConfigError(f"Run {self.run_id} has no trained model, which this needs.")
            self._list = StoredList(run)
            self._reader = VisitReader(run, self._list.data)
            self._seen_by = self._list.data.seen_by(self._list.settings.exclude_seen)
            self.recommend({self._list.data.items.ids[0].as_py(): 1.0}, 1)  # it loads the kernels
        except (Damaged, ValueError, KeyError, TypeError, AttributeError, OSError) as error:
            raise InputError(
                f"{folder.shown} is damaged or unreadable ({describe(error)}). "
                "Use `recsys-spark rollback`, or give another run's id as run_id."
            ) from None

    def recommend(
        self, history: Any, k: int = 100, store: str | int | None = None
    ) -> list[tuple[str, float]]:
        """Makes one visitor's main list.

        Args:
            history: A pandas table of their events, with the source's columns. Or a dict from item
                ids, oldest first, to values before `ratings.transform`: the weighted sum of their
                events on the item, or their stars. Items that the run lacks count only as seen.
            k: The most items to return.
            store: With `recommend.availability`, the store whose items may be listed. Without one,
                they are those that `without_store` allows.

        Returns:
            (item id, score) pairs, best first. A visitor with no known item gets popular ones.

        Raises:
            ValueError: If a column is missing, or an id, a number or a time cannot be read.
        """
        visit, k = self._reader.read(history, self._seen_by), min(max(int(k), 0), MAX_K)
        return list(self._list.make(visit, k, store_name(store)).items())[:k]

    def vector(self, history: Any) -> Floats:
        """Returns the main model's float32 user vector for a history such as `recommend` takes."""
        embedding = self._list.embed(self._reader.read(history, self._seen_by).history)
        if not pa.types.is_list(embedding.type):
            raise ConfigError(f"The model of run {self.run_id} has no user vectors.")
        return np.array(embedding.flatten())


def _live_run(pointer: Location) -> str:
    run_id = _text(pointer).strip()
    if not (run_id and run_id.isprintable()):
        raise InputError(
            f"{pointer.shown} names no run. Publish one with `recsys-spark run`, or give a run_id."
        )
    return run_id


def _text(file: Location) -> str:
    if not file.exists():
        raise InputError(f"There is no {file.shown}. Give the output.path of a published run.")
    return file.read_text()
