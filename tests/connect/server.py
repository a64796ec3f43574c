"""A real Spark Connect server in a process of its own, on loopback."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.processes import Job, free_port, wait_for

_SERVER = "org.apache.spark.sql.connect.service.SparkConnectServer"


class ConnectServer(Job):
    def __init__(self, folder, python=sys.executable, memory="2g", **more):
        """`python` runs the tasks."""
        self.port = free_port()
        self.url = f"sc://127.0.0.1:{self.port}"
        settings = {
            "spark.connect.grpc.binding.address": "127.0.0.1",
            "spark.connect.grpc.binding.port": self.port,
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.memory": memory,
            "spark.ui.enabled": "false",
            **more,
        }
        flags = [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]
        submit = Path(sys.executable).with_name("spark-submit")
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        env |= {"PYSPARK_PYTHON": str(python), "PYSPARK_DRIVER_PYTHON": sys.executable}
        command = submit, "--master", "local[2]", "--class", _SERVER, *flags, "spark-internal"
        super().__init__(folder, *command, env=env | {"SPARK_LOCAL_IP": "127.0.0.1"})

    def ready(self):
        wait_for(self._answers, pause=0.2)
        return self

    def largest_worker(self):
        """The peak memory of any of its Python processes, in bytes. It needs Linux."""
        peaks = []
        for process in self.family():
            with suppress(OSError, psutil.Error):
                if "python" in process.name():
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peaks.append(1024 * int(status.split("VmHWM:")[1].split()[0]))
        return max(peaks)

    def _answers(self):
        assert self.process.poll() is None, self.output[-3000:]
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
