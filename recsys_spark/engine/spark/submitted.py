"""What spark-submit was given, and how the config's `spark` section fits in with it.

The order is: our defaults, spark-defaults.conf, the config, and spark-submit's flags.
"""

import logging
import os
from contextlib import closing
from pathlib import Path

from recsys_spark.engine.spark import internals

log = logging.getLogger(__name__)

# spark-submit has acted on these before the config is read. Each maps to its flag, if it has one.
_AT_LAUNCH = {
    "spark.master": "--master",
    "spark.submit.deployMode": "--deploy-mode",
    "spark.driver.memory": "--driver-memory",
    "spark.driver.extraJavaOptions": "--driver-java-options",
    "spark.driver.extraClassPath": "--driver-class-path",
    "spark.driver.extraLibraryPath": "--driver-library-path",
    "spark.jars.packages": "--packages",
    "spark.driver.memoryOverhead": None,
    "spark.pyspark.python": None,
    "spark.pyspark.driver.python": None,
}
_OTHER_FLAGS = {
    "spark.executor.memory": "--executor-memory",
    "spark.executor.cores": "--executor-cores",
    "spark.executor.instances": "--num-executors",
    "spark.cores.max": "--total-executor-cores",
    "spark.yarn.queue": "--queue",
    "spark.jars": "--jars",
    "spark.files": "--files",
    "spark.archives": "--archives",
}


def defaults_folder() -> Path | None:
    """Where spark-submit looks for spark-defaults.conf."""
    home = os.environ.get("SPARK_HOME")
    folder = os.environ.get("SPARK_CONF_DIR") or (home and f"{home}/conf")
    return Path(folder) if folder else None


def with_config(wanted: dict[str, str]) -> dict[str, str]:
    """The submitted JVM's settings, with those of the config that can take effect."""
    from pyspark import SparkConf  # pyspark-client lacks it

    jvm = internals.connect_to_submitted_jvm()
    settings = dict(SparkConf().getAll())
    command = jvm.System.getProperty("sun.java.command") or ""
    replaceable = _from_defaults_file(jvm, command, settings)
    if "--name" not in command.split():
        replaceable.add("spark.app.name")  # it is only the script's name
    for key, value in wanted.items():
        if settings.get(key) == value:
            continue
        if key in _AT_LAUNCH:
            flag = _AT_LAUNCH[key] or "it with --conf"
            log.warning("Under spark-submit the config cannot set %s: pass %s.", key, flag)
        elif key in settings and key not in replaceable:
            log.warning(
                "The config's %s is not used, since spark-submit was given that setting too. "
                "In cluster mode it may come from spark-defaults.conf; then pass yours by --conf.",
                key,
            )
        else:
            settings[key] = value
    return settings


def _from_defaults_file(jvm: internals.Java, command: str, settings: dict[str, str]) -> set[str]:
    """The settings that came from spark-defaults.conf alone.

    A driver in cluster mode gets the file and the flags merged, so there none is known to.
    """
    folder, words = defaults_folder(), {word.partition("=")[0] for word in command.split()}
    is_client = "org.apache.spark.deploy.SparkSubmit" in words and "--properties-file" not in words
    if not (is_client and folder and (file := folder / "spark-defaults.conf").is_file()):
        return set()
    defaults = jvm.java.util.Properties()
    with closing(jvm.java.io.FileReader(str(file))) as reader:
        defaults.load(reader)
    return {
        key
        for key, value in defaults.items()
        if settings.get(key) == value.strip()
        and not ({key, _OTHER_FLAGS.get(key)} & words or f"--conf={key}=" in command)
    }
