"""A rule is added with one file, `toy_rule.py`, and one line in the registry."""

import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import yaml

from tests.helpers import ROOT, write
from tests.recommend.grocer import Grocer

PROGRAM = """
import recsys_spark
from recsys_spark.config.loading import load_config
from recsys_spark.inference.explain import explain
from recsys_spark.engine.spark.session import spark_session

config = load_config(["job.yaml"]).config
with spark_session(config.session) as spark:
    recsys_spark.run("job.yaml", spark=spark)
    print(explain(spark, config, "u1", "i00x", None, 1)["lists"]["main"]["reasons"])
    tasks = spark.sparkContext.parallelize(range(8), 8)
    assert not any(tasks.map(lambda _: "pydantic" in __import__("sys").modules).collect())
"""


@pytest.mark.slow
def test_a_toy_rule_holds_in_every_list_and_in_explain(tmp_path):
    rules = shutil.copytree(ROOT / "recsys_spark", tmp_path / "recsys_spark") / "recommend/rules"
    shutil.copy(ROOT / "tests/recommend/toy_rule.py", rules / "toy.py")
    registry, before = (rules / "registry.py").read_text(), '    "explore:Explore",'
    lines = '    "toy:LongestId",\n    "toy:Reverse",\n'
    write(rules / "registry.py", registry.replace(before, lines + before))
    grocer = Grocer(tmp_path)
    grocer.log["item"] += ["x" * item.endswith("0") for item in grocer.log["item"]]
    job = grocer.job() | {"model": {"name": "popular"}, "output": {"path": "out"}}
    job["recommend"] = {"k": 90, "longest_id": 3, "bought_together": 90}
    job["lists"] = {"back": {"longest_id": 4, "reverse": True}, "any": {"drop": "longest_id"}}
    write(tmp_path / "job.yaml", yaml.safe_dump(job))

    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    words = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert done.returncode == 0 and "its id is too long" in done.stdout, done.stderr
    (run,) = (tmp_path / "out/runs").iterdir()
    tables = "recommendations", "lists/back", "fallbacks/main", "bought_together", "lists/any"
    lists = {name: pd.read_parquet(run / name)["items"] for name in tables}
    assert [lists[name].explode().str.len().max() for name in tables] == [3, 3, 3, 3, 4]
    assert [list(each[::-1]) for each in lists["lists/back"]] == [
        list(each) for each in lists["recommendations"]
    ]
