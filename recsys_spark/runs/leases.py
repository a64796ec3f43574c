"""Locks that work on any file system, and that a killed process does not keep.

A process writes a file of its own and then lists the folder. It holds the lock if no other live
file is there; otherwise it backs off. That needs no rename and no exclusive create, which object
stores lack. The holder rewrites its file as a heartbeat, and loses the lock if that stops.
"""

import hashlib
import logging
import os
import random
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from uuid import getnode, uuid4

from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import Failure

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 10
STALE_SECONDS = 120
TIMEOUT_SECONDS = 4 * 3600


class Busy(Failure):
    """Another process holds the lock."""


class Lease:
    def __init__(self, folder: Location, name: str) -> None:
        self._folder, self._name = folder, name
        self._own = f"{name}@{_machine()}@{os.getpid()}@{uuid4().hex[:8]}"
        self._file = folder / self._own

    @contextmanager
    def held(self, wait: bool = True) -> Iterator["Lease"]:
        self._acquire(TIMEOUT_SECONDS if wait else 0)
        ended = Event()
        heartbeat = Thread(target=self._beat, args=(ended,), daemon=True)
        heartbeat.start()
        try:
            yield self
        finally:
            ended.set()
            heartbeat.join()
            with suppress(Exception):  # if the JVM has gone, the file goes stale instead
                self._file.delete()

    def check(self) -> None:
        if not self._file.exists():
            raise Failure(
                f"This process stalled for over {STALE_SECONDS} s, and another took its lock "
                f"({self._name}). Use `run --resume`."
            )

    def is_taken(self) -> bool:
        others = self._other_holders(self._heartbeats())
        return any(not _is_dead(name, time.time() - beat) for name, beat in others.items())

    def _acquire(self, timeout: float) -> None:
        deadline, pause = time.monotonic() + timeout, 0.2
        while not self._try():
            if time.monotonic() >= deadline:
                raise Busy(f"Another process holds the lock {self._name}. Stop it, or try later.")
            if pause == 0.2:
                log.info("Waiting for another process, which holds the lock %s", self._name)
            time.sleep(pause * random.random())  # jitter, so that two waiters do not collide again
            pause = min(2 * pause, HEARTBEAT_SECONDS)

    def _try(self) -> bool:
        self._file.touch()
        beats = self._heartbeats()
        for name, beat in self._other_holders(beats).items():
            if not _is_dead(name, beats[self._own] - beat):  # both by the file system's clock
                self._file.delete()
                return False
            (self._folder / name).delete()
        return True

    def _heartbeats(self) -> dict[str, float]:
        """Returns the time at which each lock file was last written."""
        return {entry.name: entry.modified for entry in self._folder.entries()}

    def _other_holders(self, beats: dict[str, float]) -> dict[str, float]:
        others = (name for name in beats if name.split("@")[0] == self._name and name != self._own)
        return {name: beats[name] for name in others if name.count("@") == 3}

    def _beat(self, ended: Event) -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            with suppress(Exception):  # the next beat may get through; `check` tells if none did
                self.check()
                self._file.touch()


def _is_dead(file_name: str, silent_seconds: float) -> bool:
    _, machine, process, _ = file_name.split("@")
    if machine == _machine():
        with suppress(PermissionError):
            try:
                os.kill(int(process), 0)  # sends nothing
            except ProcessLookupError:
                return True
    return silent_seconds > STALE_SECONDS


def _machine() -> str:
    """A hash of this host and its process-id namespace, of which each container has its own."""
    namespace, boot = Path("/proc/self/ns/pid"), Path("/proc/sys/kernel/random/boot_id")
    space = (namespace.readlink(), boot.read_text()) if boot.exists() else getnode()
    return hashlib.sha256(f"{socket.gethostname()} {space}".encode()).hexdigest()[:12]
