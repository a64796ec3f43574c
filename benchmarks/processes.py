"""Runs a contender in a process of its own, and watches its time and memory."""

import json
import os
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

GIB = 2**30


@dataclass
class Measured:
    started: float = field(default_factory=time.time)
    seconds: float = 0.0
    peak_gib: float = 0.0  # resident memory, summed over the process and all below it
    driver_python_gib: float = 0.0  # of the process that has the driver's Python
    result: Any = None  # its standard output, as JSON
    log: list[tuple[float, str]] = field(default_factory=list)  # standard error, with times


def measure(command: list[Any]) -> Measured:
    """Kernels are compiled afresh for each call, since their cache starts empty."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as output:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache, "SPARK_LOCAL_IP": "127.0.0.1"}
        measured, ended = Measured(), threading.Event()
        process = psutil.Popen(
            list(map(str, command)),
            env=environment,
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
        )
        watcher = threading.Thread(target=_watch_memory, args=(process, measured, ended))
        watcher.start()
        measured.log = [(time.time(), line) for line in process.stderr]
        status = process.wait()
        measured.seconds = time.time() - measured.started
        ended.set()
        watcher.join()
        if status:
            raise SystemExit("".join(line for _, line in measured.log[-40:]))
        output.seek(0)
        text = output.read().decode()
        measured.result = json.loads(text[text.index("{") :])
    return measured


def _watch_memory(process: Any, measured: Measured, ended: threading.Event) -> None:
    while not ended.wait(0.5):
        with suppress(psutil.Error):
            total = sum(each.memory_info().rss for each in [process, *process.children(True)])
            measured.peak_gib = max(measured.peak_gib, total / GIB)
            own = process.memory_info().rss / GIB
            measured.driver_python_gib = max(measured.driver_python_gib, own)
