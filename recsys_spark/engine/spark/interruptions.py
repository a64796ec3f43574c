"""Ctrl-C and a full disk, which surface as any library's error, become one line."""

import logging
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from recsys_spark.errors import Failure, Interrupted, describe

_FULL_DISK = re.compile(r"No space left on device|Disk quota exceeded|QuotaExceededException")
_AFTERWARDS = "Readers still get whole lists, and `run --resume` continues a run."


def is_full_disk(error: BaseException) -> bool:
    return bool(_FULL_DISK.search(with_causes(error)))


@contextmanager
def one_line_failures() -> Iterator[None]:
    with _noting_interrupts() as interrupts:
        try:
            yield
        except BaseException as error:
            if interrupts or isinstance(error, KeyboardInterrupt):
                raise Interrupted(f"Interrupted. {_AFTERWARDS}") from None
            if not isinstance(error, Failure) and is_full_disk(error):
                raise Failure(
                    f"A disk is full ({describe(error)}). Free space in output.path, in the "
                    f"exports' folders or in Spark's spark.local.dir. {_AFTERWARDS}"
                ) from None
            raise


@contextmanager
def _noting_interrupts() -> Iterator[list[int]]:
    """pyspark's own handler calls the JVM in the middle of another call, which fails."""
    interrupts: list[int] = []

    def interrupt(number: int, _: object) -> None:
        interrupts.append(number)
        logging.disable()  # py4j would log a traceback
        raise KeyboardInterrupt

    if threading.current_thread() is not threading.main_thread():
        yield interrupts
        return
    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, before)
        if interrupts:
            logging.disable(logging.NOTSET)


def with_causes(error: BaseException) -> str:
    """The error's text and its Java causes, which pyspark 4 leaves out."""
    texts = [str(error)]
    with suppress(Exception):  # the JVM may have gone
        texts.append(getattr(error, "getStackTrace", str)() or "")  # as Spark Connect has them
        cause = getattr(error, "_origin", None)
        while cause is not None:
            texts.append(cause.toString())
            cause = cause.getCause()
    return "\n".join(texts)
