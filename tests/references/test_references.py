"""Compares FTRL with river's, and the off-policy estimators with the Open Bandit Pipeline's.

`make test-references` installs both. The sample log is part of obp: Saito et al. 2020, from ZOZO.
"""

import importlib
import sys
from pathlib import Path
from unittest.mock import MagicMock, patch

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from recsys_spark.evaluation import estimators
from recsys_spark.kernels import ftrl

pytestmark = pytest.mark.references


def test_ftrl_takes_the_steps_of_rivers():
    from river.optim import FTRLProximal

    random, rates = np.random.default_rng(0), ftrl.Rates(alpha=0.3, beta=1.0, l1=0.8, l2=0.5)
    theirs, ours = FTRLProximal(*rates), np.zeros((2, 30))
    for _ in range(2000):
        row = random.choice(30, 5, replace=False).tolist()
        label = float(random.random() < 0.1 + 0.8 * (min(row) < 3))
        # A step without a gradient gives the weights that follow from its sums.
        weights = theirs.step(dict.fromkeys(row, 0.0), dict.fromkeys(row, 0.0))
        theirs.step(weights, dict.fromkeys(row, 1 / (1 + np.exp(-sum(weights.values()))) - label))
        ftrl.train(*ours, rates, np.array([row]), *np.array([[0.0], [label], [1.0]]))
        wanted = [[each[i] for i in range(30)] for each in (theirs.z, theirs.n)]
        np.testing.assert_allclose(ours, wanted, 1e-9)


@pytest.fixture(scope="module")
def obp():
    """Its estimators are NumPy. The libraries of its plots and neural models are not installed."""
    unused = (
        "torch",
        "torch.nn",
        "torch.nn.functional",
        "seaborn",
        "matplotlib",
        "matplotlib.pyplot",
    )
    with patch.dict(
        sys.modules,
        dict.fromkeys(
            [*unused, "tqdm", "obp.policy", "obp.simulator"],
            MagicMock(Tensor=type("Tensor", (), {})),
        ),
    ):
        return importlib.import_module("obp.ope.estimators")


@pytest.mark.parametrize("campaign", ["all", "men", "women"])
@pytest.mark.parametrize(("logged_by", "policy_of"), [("random", "bts"), ("bts", "random")])
def test_the_estimators_agree_with_obps(spark, obp, campaign, logged_by, policy_of):
    folder = Path(obp.__file__).parent.parent / "dataset/obd"
    log, other = (
        pd.read_csv(folder / f"{name}/{campaign}/{campaign}.csv") for name in (logged_by, policy_of)
    )
    shares = pd.crosstab(other["item_id"], other["position"], normalize="columns")
    shares = shares.reindex(range(max(log["item_id"].max(), shares.index.max()) + 1), fill_value=0)
    policy = shares.stack().reset_index().set_axis(["item", "position", "probability"], axis=1)
    names = {
        "item_id": "item",
        "position": "position",
        "click": "clicks",
        "propensity_score": "propensity",
    }
    rows = log[list(names)].rename(columns=names).assign(user=log.index, impressions=1.0)
    frames = spark.createDataFrame(rows), spark.createDataFrame(policy.assign(policy="p"))
    ours = estimators.estimate_policies(*frames)["p"]

    # The reward model is an input of obp's estimator, so it gets the one that the docs describe.
    folds = frames[0].select("user", F.pmod(F.xxhash64("user"), F.lit(2))).orderBy("user")
    folds = folds.toPandas().to_numpy()[:, 1]
    usual, rates = (rows["clicks"].sum() + 1) / (len(rows) + 1), []
    for fold in (0, 1):
        part = rows[folds != fold]
        clicks, shown = (
            np.bincount(part["item"], part[name], len(shares)) for name in ("clicks", "impressions")
        )
        rates.append((clicks + 5) / (shown + 5 / usual))
    inputs = {
        "reward": rows["clicks"].to_numpy(),
        "action": rows["item"].to_numpy(),
        "position": rows["position"].to_numpy() - 1,
        "pscore": rows["propensity"].to_numpy(),
        "action_dist": np.tile(shares.to_numpy(), (len(rows), 1, 1)),
        "estimated_rewards_by_reg_model": np.array(rates)[folds][:, :, None].repeat(3, axis=2),
    }
    for name, theirs in {
        "ips": obp.InverseProbabilityWeighting(),
        "self_normalised": obp.SelfNormalizedInverseProbabilityWeighting(),
        "doubly_robust": obp.DoublyRobust(),
    }.items():
        print(name, getattr(ours, name), estimators.supported(ours).note)
        assert getattr(ours, name).value == pytest.approx(
            theirs.estimate_policy_value(**inputs), 1e-9
        )
