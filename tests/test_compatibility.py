import os
import subprocess
import tomllib
from unittest.mock import Mock

import pytest
from packaging.requirements import Requirement

from tests.helpers import ROOT, write


def requirements():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return {each.name: each for each in map(Requirement, listed)}


def test_no_typer_is_accepted_that_fails_with_the_newest_click():
    assert not list(requirements()["typer"].specifier.filter(["0.15.3", "0.16.0", "0.17.4"]))


def test_python_3_12_gets_distutils_from_setuptools():
    assert "setuptools" in requirements()
    assert requirements()["setuptools"].marker.evaluate({"python_version": "3.12"})


def spark_on(version, java, arrow):
    spark = Mock(version=version)
    jvm = spark.sparkContext._jvm
    jvm.System.getProperty.return_value = java
    jvm.Class.forName().getPackage().getImplementationVersion.return_value = arrow
    return spark


def test_spark_3_is_refused_at_once_where_its_arrow_would_fail(monkeypatch):
    from recsys_spark.engine.spark import compatibility
    from recsys_spark.errors import ConfigError

    monkeypatch.setattr(compatibility, "find_spec", lambda name: True)
    for fine in ("3.5.7", "17", "12.0.1"), ("3.5.7", "21", "15.0.0"), ("4.0.0", "21", "18.1.0"):
        compatibility.check_versions(spark_on(*fine))
    with pytest.raises(ConfigError, match="Point JAVA_HOME at Java 17"):
        compatibility.check_versions(spark_on("3.5.7", "21", "12.0.1"))
    monkeypatch.setattr(compatibility, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match="pip install setuptools"):
        compatibility.check_versions(spark_on("3.5.7", "17", "12.0.1"))


@pytest.mark.parametrize(("pyspark", "java"), [("3.5.7", "17"), ("4.0.0", "21")])
def test_with_java_chooses_one_that_the_installed_spark_works_on(tmp_path, pyspark, java):
    programs = {
        "21/bin/java": "echo 'openjdk version \"21.0.1\"'",
        "bin/java": "echo 'openjdk version \"17.0.1\"'",
        "bin/python3": f"echo {pyspark}",
    }
    for name, line in programs.items():
        write(tmp_path / name, f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    places = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "JAVA_HOME": f"{tmp_path}/21"}
    command = [ROOT / "scripts/with-java", "sh", "-c", '"${JAVA_HOME:+$JAVA_HOME/bin/}java"']
    assert f'"{java}.0.1"' in subprocess.check_output(command, env=places, text=True)
