"""Off-policy estimates, on synthetic logs whose true click-through is known."""

import json
from datetime import date

import numpy as np
import pandas as pd
import pytest

from recsys_spark.evaluation import estimators
from recsys_spark.evaluation.estimators import ESTIMATORS
from tests.helpers import invoke, write

LOGGING = np.array([0.5, 0.25, 0.15, 0.07, 0.03])
APPEAL = np.array([0.05, 0.1, 0.15, 0.2, 0.3])
TARGET = np.array([0.1, 0.1, 0.2, 0.3, 0.3])


def log_of(days, rows=1500, seed=0):
    """Each user has three impressions a day, and clicks more or less than others do."""
    random = np.random.default_rng(seed)
    items, users = random.choice(5, days * rows, p=LOGGING), np.arange(days * rows) // 3
    keenness = random.choice([0.2, 1.8], users.max() + 1)[users]
    columns = {
        "user": users.astype(str),
        "item": items.astype(str),
        "day": np.repeat(np.arange(days), rows),
        "position": 1,
        "impressions": 1.0,
        "clicks": (random.random(len(items)) < APPEAL[items] * keenness).astype(float),
        "propensity": LOGGING[items],
    }
    return pd.DataFrame(columns)


@pytest.mark.slow
def test_intervals_cover_the_truth_about_95_percent_of_the_time(spark, tmp_path):
    log_of(days=400).to_parquet(tmp_path / "log.parquet")
    choices = [
        (str(day), day, str(at), p) for day in range(400) for at, p in enumerate(TARGET.tolist())
    ]
    policies = spark.createDataFrame(choices, ["policy", "day", "item", "probability"])
    values = estimators.estimate_policies(
        spark.read.parquet(str(tmp_path / "log.parquet")), policies
    )
    for name in ESTIMATORS:
        found = [getattr(value, name) for value in values.values()]
        assert (
            0.925 <= np.mean([each.low <= TARGET @ APPEAL <= each.high for each in found]) <= 0.975
        )
    assert np.mean([estimators.supported(value).note is None for value in values.values()]) > 0.98


@pytest.fixture
def evaluate(spark, job_file, tmp_path, capsys):
    def run(log, *options, **sections):
        log.assign(time=date(2026, 3, 1)).to_parquet(tmp_path / "shown.parquet")
        impressions = {"log": {"path": str(tmp_path / "shown.parquet")}, "position": "position"}
        job = {
            "source": {"path": "unread", "user": "user", "item": "item", "time": "time"},
            "impressions": impressions | {"propensity": "propensity"},
            "evaluate": sections,
        }
        return invoke(capsys, "evaluate", job_file(job), "--off-policy", *options)

    return run


@pytest.mark.slow
def test_the_command_estimates_what_the_log_supports_and_refuses_the_rest(evaluate, tmp_path):
    def table(name, text, **columns):
        return {"path": write(tmp_path / f"{name}.csv", text), **columns}

    log = log_of(days=1, rows=9000)
    policies = {
        "target": table(
            "a", "item,p\n" + "".join(map("{},{}\n".format, range(5), TARGET)), probability="p"
        ),
        "half": table("b", "item\n0\n1\nunlogged"),
        "unlogged": table("c", "item\nunlogged"),
        "elsewhere": table("d", "item,place\n0,2", position="place"),
        "few": table(
            "e", "user,item\n" + "".join(f"{user},0\n" for user in range(20)), user="user"
        ),
    }
    ranks = "".join(f"{user},{user % 2},1\n{user},4,2\n" for user in range(3000))
    sections = {"policies": policies, "lists": {"theirs": table("f", "user,item,rank\n" + ranks)}}
    deterministic = log.assign(propensity=1.0, clicks=1.0)
    found = json.loads(evaluate(pd.concat([log, deterministic]), "--json", **sections)[1])[
        "policies"
    ]

    items, users = log["item"].astype(int), log["user"].astype(int)
    for label, chosen in {
        "target": TARGET[items],
        "uniform": 0.2,
        "theirs": items == users % 2,
    }.items():
        weights = chosen / log["propensity"]
        if label != "uniform":
            assert found[label]["ips"]["value"] == pytest.approx((weights * log["clicks"]).mean())
        normalised = np.average(log["clicks"], weights=weights)
        assert found[label]["self_normalised"]["value"] == pytest.approx(normalised)
    assert found["target"]["doubly_robust"]["value"] == pytest.approx(TARGET @ APPEAL, abs=0.025)
    assert found["half"]["ips"] is None and "of its choices" in found["half"]["note"]
    assert found["half"]["self_normalised"]["value"] == pytest.approx(0.075, abs=0.01)
    notes = {"unlogged": "only about 0%", "elsewhere": "none of the log's", "few": "it takes 100"}
    for label, note in notes.items():
        assert note in found[label]["note"] and not any(found[label][name] for name in ESTIMATORS)
    assert "Doubly robust" in evaluate(log)[1]


@pytest.mark.slow
def test_clicks_in_rows_of_their_own_count_and_a_large_pool_supports_uniform(evaluate):
    log = log_of(days=1).assign(item=np.arange(1500).astype(str), propensity=1 / 5000)
    clicks = log[log["clicks"] > 0].assign(impressions=0, propensity=np.nan, position=np.nan)
    rows = pd.concat([log.assign(clicks=0), clicks])
    found = json.loads(evaluate(rows, "--json", "--set", "impressions.impressions=impressions")[1])
    assert found["policies"]["uniform"]["self_normalised"]["value"] == pytest.approx(
        log["clicks"].mean()
    )


@pytest.mark.slow
def test_refusals(evaluate, tmp_path):
    log = log_of(days=1)
    odd = {"path": write(tmp_path / "odd.csv", "item,p\n0,0.7\n1,0.7"), "probability": "p"}
    for (status, _, errors), message in [
        (evaluate(log.assign(propensity=1.0)), "propensity below 1"),
        (evaluate(log[:50]), "it takes 100"),
        (evaluate(log.assign(propensity=0.0)), "not above 0"),
        (evaluate(log, policies={"odd": odd}), "sum to 1.4"),
    ]:
        assert status == 2 and message in errors
    first = {"first": {"path": write(tmp_path / "first.csv", "item\n0")}}
    halved = log.assign(propensity=log["propensity"] / 2)
    assert "propensities are too low" in evaluate(halved, policies=first)[1]
