"""How the pipeline tells a front end where it is. By itself it writes log lines."""

import logging

log = logging.getLogger(__name__)


class Progress:
    def stage_started(self, stage: str) -> None:
        log.info("%s: started", stage)

    def advanced(self, stage: str, done: int, total: int, detail: str) -> None:
        log.info("%s: %d of %d, %s", stage, done, total, detail)

    def stage_finished(self, stage: str, seconds: float) -> None:
        log.info("%s: finished in %.1f s", stage, seconds)
