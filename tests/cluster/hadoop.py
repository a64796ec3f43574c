"""HDFS and YARN on loopback: Hadoop's own four daemons, started from its minicluster jars."""

import getpass
import json
import os
import shutil
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen
from xml.sax.saxutils import escape

from recsys_spark.engine.spark.local_machine import BRIEF_JOB
from tests.processes import Job, free_port

_JAVA_OPTIONS = [
    *("-Xmx512m", "-XX:+UseSerialGC", *BRIEF_JOB, "-Dlog4j2.level=INFO"),
    "-Djdk.lang.Process.launchMechanism=vfork",  # without libhadoop, each file takes a chmod
    *(f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in ("java.lang", "java.util")),
]
_RESOURCE_MANAGER_PORTS = "", "scheduler.", "resource-tracker.", "admin.", "webapp."


def _address():
    return f"127.0.0.1:{free_port()}"


def bare_environment():
    """That of a host with Java and nothing of ours, whose BLAS rounds as this one's does."""
    java = Path(os.environ.get("JAVA_HOME") or Path(shutil.which("java")).resolve().parents[1])
    blas = {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")}
    return blas | {"PATH": "/usr/bin:/bin", "JAVA_HOME": str(java), "SPARK_LOCAL_IP": "127.0.0.1"}


class Hadoop:
    def __init__(self, folder, class_path):
        self.folder, self.conf = folder, folder / "conf"
        self.url, self.web = f"hdfs://{_address()}", f"http://{_address()}"
        self._class_path, self.daemons = f"{self.conf}:{class_path}", []
        self.conf.mkdir()
        self._configure("core", {"fs.defaultFS": self.url, "hadoop.tmp.dir": folder / "data"})
        self._configure("hdfs", self._hdfs_settings())
        self._configure("yarn", self._yarn_settings())

    def start_hdfs(self):
        self._start("hdfs.server.namenode.NameNode", "-format").succeeds()
        self._start("hdfs.server.namenode.NameNode")
        self._start("hdfs.server.datanode.DataNode").wait_until_said("Successfully sent block")

    def start_yarn(self):
        self._start("yarn.server.resourcemanager.ResourceManager").wait_until_said(
            "to active state"
        )
        node = self._start("yarn.server.nodemanager.NodeManager")
        node.wait_until_said("Registered with ResourceManager")

    def stop(self):
        for daemon in reversed(self.daemons):
            daemon.kill()
        shutil.rmtree(self.folder / "data", ignore_errors=True)

    def last_driver_log(self):
        """What the newest application's first container printed."""
        return max((self.folder / "logs").glob("*/*_000001/stdout")).read_text()

    def names(self, path):
        try:
            listing = json.loads(self._request(path, "LISTSTATUS"))
        except FileNotFoundError:
            return []
        return [each["pathSuffix"] for each in listing["FileStatuses"]["FileStatus"]]

    def read(self, path):
        return self._request(path, "OPEN")

    def write(self, path, content):
        place = json.loads(self._request(path, "CREATE&noredirect=true&overwrite=true", "PUT"))
        urlopen(Request(place["Location"], content, method="PUT")).close()

    def make_folder(self, path, permission):
        self._request(path, "MKDIRS", "PUT")
        self._request(path, f"SETPERMISSION&permission={permission}", "PUT")

    def _request(self, path, operation, method="GET"):
        """Uses WebHDFS, so that tests see the files through none of the job's own code."""
        url = f"{self.web}/webhdfs/v1/{path}?user.name={getpass.getuser()}&op={operation}"
        try:
            with urlopen(Request(url, method=method)) as answer:
                return answer.read()
        except HTTPError as error:
            if error.code == 404:
                raise FileNotFoundError(path) from None
            raise

    def _start(self, kind, *arguments):
        environment = bare_environment()
        java = f"{environment['JAVA_HOME']}/bin/java", *_JAVA_OPTIONS, "-cp", self._class_path
        command = *java, f"org.apache.hadoop.{kind}", *arguments
        self.daemons.append(Job(self.folder, *command, env=environment))
        return self.daemons[-1]

    def _configure(self, name, settings):
        properties = "".join(
            f"<property><name>{key}</name><value>{escape(str(value))}</value></property>\n"
            for key, value in settings.items()
        )
        (self.conf / f"{name}-site.xml").write_text(
            f"<configuration>\n{properties}</configuration>"
        )

    def _hdfs_settings(self):
        return {
            "dfs.replication": 1,
            "dfs.namenode.http-address": self.web.removeprefix("http://"),
            "dfs.datanode.hostname": "127.0.0.1",
            **{f"dfs.datanode.{name}address": _address() for name in ("", "http.", "ipc.")},
        }

    def _yarn_settings(self):
        manager = {f"{name}address": _address() for name in _RESOURCE_MANAGER_PORTS}
        manager["scheduler.class"] = (
            "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fifo.FifoScheduler"
        )
        node = {f"{name}address": _address() for name in ("", "localizer.", "webapp.")} | {
            "hostname": "127.0.0.1",
            "log-dirs": self.folder / "logs",
            "resource.memory-mb": 32768,  # containers ask for far more than these jobs use
            "vmem-check-enabled": "false",
            "disk-health-checker.enable": "false",
            "env-whitelist": ",".join(bare_environment()),
        }
        return {
            **{f"yarn.resourcemanager.{key}": value for key, value in manager.items()},
            **{f"yarn.nodemanager.{key}": value for key, value in node.items()},
            "yarn.scheduler.maximum-allocation-mb": 32768,
        }
