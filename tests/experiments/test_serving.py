import hashlib
import re
import subprocess
import sys
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.sql import functions as F

from recsys_spark.experiments.assignment import in_treatment
from recsys_spark.experiments.drafting import interleaved
from recsys_spark.reader import recommendations
from tests.helpers import ROOT, daily_log, invoke, lists_of, read_table, write

MANUAL = (ROOT / "docs/reference/experiments.md").read_text(encoding="utf-8")


def number_of(salt, user):
    return int(hashlib.sha256(f"{salt}:{user}".encode()).hexdigest()[:8], 16)


def test_the_documented_vectors(spark):
    vectors = re.findall(r"\| `spring` \| `(.+)` \| (\d+) \| (\w+) \|", MANUAL)
    assert [int(number) for _, number, _ in vectors] == [number_of("spring", v[0]) for v in vectors]
    users = spark.createDataFrame([(user,) for user, _, _ in vectors], "user string")
    found = users.select(in_treatment(F.col("user"), "spring", 0.5)).collect()
    assert [row[0] for row in found] == [group == "treatment" for _, _, group in vectors]
    assert len(vectors) == 5


def drafted(old, new, k, users):
    columns = {"user": ["u"] * users, "group": ["g"] * users, "key": np.arange(users) * 1000}
    for team, items in (("old", old), ("new", new)):
        columns[f"{team}_items"] = pa.array([list(items)] * users, pa.list_(pa.string()))
        columns[f"{team}_scores"] = pa.array([[1.0] * len(items)] * users, pa.list_(pa.float32()))
        columns[f"{team}_sources"] = pa.array([[team] * len(items)] * users, pa.list_(pa.string()))
    return interleaved(k, pa.record_batch(columns))[0].to_pylist()


lists = st.lists(st.sampled_from("abcdefghij"), unique=True)


@given(lists, lists, st.integers(1, 12))
def test_each_pick_is_a_team_s_best_remaining_item_and_rounds_are_even(old, new, k):
    for row in drafted(old, new, k, 8):
        assert len(row["items"]) == len(set(row["items"])) == min(k, len({*old, *new}))
        for place, (item, team) in enumerate(zip(row["items"], row["sources"], strict=True)):
            assert item == next(
                x for x in {"old": old, "new": new}[team] if x not in row["items"][:place]
            )
            assert row["strategies"][place] in (team, "fill")
        for place in range(0, min(k - 1, len(row["items"])), 2):
            assert set(row["strategies"][place : place + 2]) in ({"old", "new"}, {"fill"})


def test_each_place_goes_to_either_team_equally_often():
    teams = np.array([row["strategies"] for row in drafted("abcdef", "bagche", 5, 4000)])
    assert (teams == "new").mean(axis=0) == pytest.approx([0.5] * 5, abs=0.025)
    assert {tuple(row["strategies"]) for row in drafted("a", "ab", 2, 20)} == {("fill", "fill")}


@pytest.mark.slow
@pytest.mark.main_job
def test_groups_get_their_strategies_and_swap(spark, run_job, start_redis, tmp_path):
    rows = (f"{user},{rank},x{rank}" for user in range(150) for rank in (10, 2, 1, 3))
    outside = {"path": write(tmp_path / "theirs.csv", "\n".join(["user,rank,item", *rows]))}
    server = start_redis()
    job = {
        "source": daily_log(tmp_path),
        "model": {"rank": 4, "alpha": 2, "regularization": 0.1, "iterations": 2},
        "recommend": {"k": 4},
        "export": {"table": {"name": "ab"}, "csv": {}, "redis": {"url": server.url}},
    }
    own = lists_of(run_job(job, day=date(2026, 3, 14)))
    job["experiment"] = {"salt": "s", "old": {"lists": outside}, "swap": "2026-03-16"}

    first = read_table(run_job(job, day=date(2026, 3, 14)), "recommendations").set_index("user")
    swapped = run_job(job, "experiment.interleave=true", day=date(2026, 3, 15))

    second, theirs = (
        read_table(swapped, "recommendations").set_index("user"),
        ["x1", "x2", "x3", "x10"],
    )
    assert len(first) == len(second) == 200
    for user in map(str, range(150)):
        treated = number_of("s", user) < 2**31
        assert first["group"][user] == second["group"][user] == ["control", "treatment"][treated]
        assert list(first["items"][user]) == (own[user] if treated else theirs)
        assert set(first["strategies"][user]) == {"new" if treated else "old"}
        old = second["items"][user][second["strategies"][user] == "old"]
        assert list(old) == theirs[: 4 if treated else 2]
    assert set(first[first["group"] == "control"]["sources"].explode()) == {"outside", "popular"}
    served = recommendations(server.client, "7")
    assert (served["group"], served["strategies"]) == (
        second["group"]["7"],
        list(second["strategies"]["7"]),
    )
    assert spark.table("ab").where("`group` is not null").count() == 200
    csv = pd.concat(map(pd.read_csv, Path(swapped.folder.shown).glob("csv/part-*")))
    assert set(csv["strategy"]) == {"old", "new"} and set(csv["group"]) == {"control", "treatment"}


@pytest.mark.slow
def test_the_documented_walk_through(spark, tmp_path, monkeypatch, capsys):
    for name in ("demo.yaml", "demo_experiment.yaml"):
        text = (ROOT / "conf" / name).read_text().replace("data/demo", f"{tmp_path}/demo")
        write(tmp_path / "conf" / name, text.replace("out/demo_experiment", f"{tmp_path}/out"))
    monkeypatch.chdir(tmp_path)
    arguments = {"data/make_demo.py": ["demo"], "data/make_clicks.py": ["demo", "out"]}

    for line in re.search(r"## A walk-through.*?```sh\n(.*?)```", MANUAL, re.S)[1].splitlines():
        program, *words = line.partition("#")[0].split()
        if program == "python":
            subprocess.run([sys.executable, ROOT / words[0], *arguments[words[0]]], check=True)
        else:
            status, output, errors = invoke(capsys, *words)
            assert status == 0, errors

    assert output.startswith("The new strategy beats the old one")
