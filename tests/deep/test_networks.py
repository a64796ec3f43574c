"""The LSTM and Wide & Deep against PyTorch, and on synthetic data with a known pattern."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recsys_spark.errors import ConfigError
from recsys_spark.kernels.lists import Ragged
from recsys_spark.models.lstm.spec import Lstm
from recsys_spark.progress import QuietProgress
from recsys_spark.two_stage import rankers
from recsys_spark.two_stage.examples import Examples
from recsys_spark.two_stage.features import IDS, rank_feature
from recsys_spark.two_stage.wide_deep.model import build_inputs, fit_knots
from tests.helpers import invoke, lists_of, read_table

pytestmark = pytest.mark.deep

ITEMS = 60


@pytest.fixture
def torch():
    import torch

    return torch


def walks(users):
    """Each user takes every third item, from a place of their own."""
    random = np.random.default_rng(0)
    lengths = random.integers(2, 12, users)
    items = [(random.integers(ITEMS) + 3 * np.arange(length)) % ITEMS for length in lengths]
    return Ragged(np.append(0, np.cumsum(lengths)), np.concatenate(items).astype(np.int32))


def walks_job(folder, **sections):
    indptr, items = walks(400)
    users = np.repeat(np.arange(400), np.diff(indptr))
    back = indptr[1:][users] - np.arange(len(items)) + users % 3
    times = pd.Timestamp("2026-03-01") - pd.to_timedelta(back, "D")
    pd.DataFrame({"user": users, "item": items, "time": times}).to_csv(
        folder / "log.csv", index=False
    )
    source = {"path": str(folder / "log.csv"), "user": "user", "item": "item", "time": "time"}
    following = {
        str(user): str((items[end - 1] + 3) % ITEMS) for user, end in enumerate(indptr[1:])
    }
    return {"source": source, "gate": {"enabled": False}, **sections}, following


def test_padding_changes_no_output_or_loss_and_numpy_equals_pytorch(torch):
    from recsys_spark.models.lstm.fitting import padded
    from recsys_spark.models.lstm.network import Network

    torch.manual_seed(0)
    network, sequences = Network(ITEMS, 8, 0.4).eval(), walks(30)
    rows, mask = map(torch.from_numpy, padded(sequences))
    junk = torch.where(mask, rows, torch.randint(ITEMS, rows.shape))
    outputs = network(network.items(junk), mask)[sequences.indptr[1:] - 1].detach()

    np.testing.assert_allclose(network.weights().encode(sequences), outputs, atol=1e-5)
    against = torch.arange(20), torch.zeros(ITEMS)
    assert network.loss(junk, mask, *against).item() == pytest.approx(
        network.loss(rows, mask, *against).item()
    )
    assert not network.weights().encode(Ragged.nothing(2)).any()


def test_with_every_item_as_a_negative_the_loss_is_the_whole_softmax(torch):
    from recsys_spark.models.lstm.network import Network

    network, rows = Network(ITEMS, 8, 0).eval(), torch.tensor([[4, 7, 1]])
    mask = torch.ones(1, 3, dtype=torch.bool)
    scores = network(network.items(rows), mask)[:-1] @ network.items.weight.T
    whole = torch.nn.functional.cross_entropy(scores, rows[0, 1:])
    assert network.loss(
        rows, mask, torch.arange(ITEMS), torch.zeros(ITEMS)
    ).item() == pytest.approx(whole.item())


def test_lstm_training_is_seeded_and_stops_early(torch):
    from recsys_spark.models.lstm.fitting import fit

    before = torch.get_rng_state()
    first, again, other = (
        fit(walks(300), ITEMS, Lstm(seed=seed), QuietProgress()) for seed in (1, 1, 2)
    )
    assert first.losses == again.losses != other.losses and len(first.losses) < 30
    assert first.ndcg > 0.95 and torch.equal(before, torch.get_rng_state())


def test_the_lstm_lists_the_next_item_from_a_sample_of_users(run_job, tmp_path):
    job, following = walks_job(tmp_path, model={"name": "lstm", "training_users": 200})
    run = run_job(job)
    assert 160 < run.manifest.model["training_users"] < 240
    assert np.mean([items[0] == following[user] for user, items in lists_of(run).items()]) > 0.95


def test_a_diverging_lstm_publishes_nothing(run_job, tmp_path):
    with pytest.raises(ConfigError, match="diverged"):
        run_job(walks_job(tmp_path, model={"name": "lstm", "learning_rate": 1000})[0])
    assert not (tmp_path / "out/CURRENT").exists()


def crossed_examples(rows=20_000):
    """A candidate is relevant if just one of two sources ranks it high, or if it is item 7."""
    random = np.random.default_rng(0)
    a, b = random.random((2, rows), np.float32)
    ids = {name: random.integers(20, size=rows).astype(np.float32) for name in IDS}
    labels = ((a > 0.5) ^ (b > 0.5)) | (ids[IDS[0]] == 7)
    features = {rank_feature("a"): a, rank_feature("b"): b, "noise": a[::-1].copy(), **ids}
    return Examples(
        pa.array(["a"]),
        np.zeros(1),
        np.ones(1, int),
        np.array([0, rows]),
        labels,
        np.ones(rows, "f4"),
        features,
    )


def test_wide_deep_learns_an_interaction_and_an_id_and_is_stored_as_text():
    from recsys_spark.two_stage.wide_deep.fitting import fit_wide_deep

    examples = crossed_examples()
    (features, labels), is_early = (examples.features, examples.labels), np.arange(20_000) < 15_000
    ranker, importances = fit_wide_deep(examples, is_early, 0)

    scores = rankers.parse(rankers.as_text(ranker)).scores(features.get, len(labels))
    np.testing.assert_array_equal(
        scores, fit_wide_deep(examples, is_early, 0).ranker.scores(features.get, len(labels))
    )
    assert ((scores > 0) == labels)[~is_early].mean() > 0.93
    assert importances["noise"] < importances[IDS[0]] < importances[rank_feature("a")]
    usual, parts = ranker.contributions(np.array([features[name][5] for name in ranker.features]))
    assert usual + parts.sum() == pytest.approx(scores[5], abs=1e-4)


def test_wide_deep_s_served_scores_equal_pytorch_s(torch):
    from recsys_spark.two_stage.wide_deep import fitting

    examples = crossed_examples()
    knots = fit_knots(examples.features)
    given = build_inputs(knots, examples.features.get)
    network = fitting.trained(
        given, examples.labels.astype("f4"), examples.weights, np.random.default_rng(0)
    )

    theirs = network(*map(torch.tensor, given), torch.tensor([[fitting._IDS_SHOWN]])).detach()
    served = network.served(knots, dict.fromkeys([*knots, *IDS], 0.0), -2)
    np.testing.assert_allclose(served.scores(examples.features.get, 20_000), theirs - 2, atol=1e-4)


def test_wide_deep_ranks_an_lstm_s_candidates_and_explains_its_score(
    run_job, job_file, tmp_path, capsys
):
    sections = {
        "model": {"rank": 4, "alpha": 1, "regularization": 1},
        "ranker": {"name": "wide_deep"},
    }
    job, following = walks_job(
        tmp_path, **sections, candidates={"next": {"name": "lstm", "epochs": 5}}
    )
    job["ranker"]["horizon_days"] = 1

    run = run_job(job)

    assert run.manifest.ranked_by == "wide_deep" and "next" in run.manifest.ranker.used
    assert np.mean([items[0] == following[user] for user, items in lists_of(run).items()]) > 0.8
    row = read_table(run, "recommendations").iloc[0]
    said = invoke(capsys, "explain", job_file(job), row["user"], row["items"][0])[1]
    assert f"wide_deep gives the score {row['scores'][0]:.3f}"[:-1] in said
