"""Reports the pipeline's progress. The base class logs it, and front ends override that."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


class Progress:
    @contextmanager
    def timing(self, stage: str, seconds: dict[str, float], key: str = "") -> Iterator[None]:
        """Reports a stage's start and end. On success, stores its time in `seconds`."""
        self.stage_started(stage)
        started = time.monotonic()
        yield
        seconds[key or stage] = round(time.monotonic() - started, 2)
        self.stage_finished(stage, seconds[key or stage])

    def stage_started(self, stage: str) -> None:
        log.info("%s: started", stage)

    def advanced(self, stage: str, done: int, total: int, detail: str) -> None:
        log.info("%s: %d of %d, %s", stage, done, total, detail)

    def stage_finished(self, stage: str, seconds: float) -> None:
        log.info("%s: finished in %.1f s", stage, seconds)


class QuietProgress(Progress):
    """Drops `advanced` updates, for work that is one step of something longer."""

    def advanced(self, stage: str, done: int, total: int, detail: str) -> None:
        pass
