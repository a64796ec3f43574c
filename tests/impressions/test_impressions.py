"""Reading and using an impression log. The logs are synthetic, and end on 2026-03-28."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from recsys_spark.errors import InputError
from recsys_spark.ingest.impressions.exposure import fit_examination
from recsys_spark.two_stage import recent_examples
from tests.helpers import config_of, invoke, lists_of, read_table, write
from tests.two_stage import logs

LOG = logs.with_trends_and_sequences()
STAGES = ["ingest", "encode", "train", "recommend"]


@pytest.fixture
def job(tmp_path):
    job = logs.job_of(LOG, tmp_path / "log.parquet") | {"gate": {"enabled": False}}
    job["model"]["name"] = "als"
    return job | {"impressions": {"log": {"path": str(tmp_path / "shown")}}}


def test_a_position_gets_no_credit_for_the_better_items_that_are_put_there():
    random, looks = np.random.default_rng(0), np.array([1, 0.6, 0.4, 0.3, 0.25])
    appeal = np.linspace(0.3, 0.02, 50)
    items, positions = (each.reshape(-1) for each in np.indices((50, 5)))
    shown = np.where(items // 10 == positions, 20_000, 1000)
    clicks = random.binomial(shown, appeal[items] * looks[positions])
    found = fit_examination(items, positions, shown, clicks)
    np.testing.assert_allclose(found / found[0], looks, rtol=0.05)
    plain = np.bincount(positions, clicks) / np.bincount(positions, shown)
    assert plain[-1] / plain[0] < 0.5 * looks[-1]


@pytest.mark.slow
@pytest.mark.main_job
def test_an_ignored_item_sinks_for_that_user_alone(run_job, job, tmp_path):
    plain = lists_of(run_job({**job, "impressions": None}, "recommend.k=300", stages=STAGES))
    rows = [
        ("u1", plain["u1"][0], "2026-03-28", 6, 0),
        ("u1", plain["u1"][1], "2026-03-28", 2, 0),
        ("u2", plain["u2"][0], "2026-03-28", 50, 1),
        ("u3", plain["u3"][0], "2026-03-29", 50, 0),  # after the run's date
        ("u4", plain["u4"][0], "2026-03-07", 20, 0),  # which has faded to 2.5
        *(("u5", item, "2026-03-27", 99, "") for item in plain["u5"][:25]),
    ]
    text = "\n".join(
        ";".join(map(str, row)) for row in [("User", "item", "time", "n", "clicks"), *rows]
    )
    write(tmp_path / "shown/a.csv", text)
    found = lists_of(run_job(job, "impressions.impressions=n", stages=STAGES))

    assert found.pop("u1") == [*plain["u1"][1:10], plain["u1"][0], *plain["u1"][10:20]]
    assert found.pop("u5") == plain["u5"][25:45]
    assert found == {user: plain[user][:20] for user in found}


@pytest.mark.slow
def test_a_corrected_day_counts_and_an_erased_user_stays_out(run_job, job, tmp_path):
    def shown_after(rows, **arguments):
        text = "".join(f"u{user},i{item},2026-03-{day},0\n" for user, item, day in rows)
        write(tmp_path / "shown/all.csv", "user,item,time,clicks\n" + text)
        stored = read_table(run_job(job, "model={name: popular}", **arguments), "impressions")
        return {(int(r.user[1:]), int(r.item[1:]), r.day.day) for r in stored.itertuples()}

    job["model"] = {}
    old = {(user, item, 26) for user in (1, 2) for item in range(10)}
    shown_after({*old, (1, 1, 27), (1, 2, 27), (1, 3, 27), (2, 1, 27)})
    logs.job_of(LOG[LOG["user"] != "u2"], tmp_path / "log.parquet")

    found = shown_after([(1, 0, 26), (1, 9, 27)], stages=["ingest"])  # a late row, and a correction

    assert found == {*(row for row in old if row[0] == 1), (1, 9, 27)}
    # A log that drops its oldest rows in the middle of a day has not corrected that day.
    assert {(1, 1, 27), (1, 2, 27)} <= shown_after([(1, 3, 27)], stages=["ingest"])


@pytest.mark.slow
def test_a_late_or_missing_day_loses_nothing_and_counts_once(
    run_job, job, tmp_path, capsys, job_file
):
    def log_day(day):
        rows = "".join(f"u{user},i7,2026-03-{day} 12:00,false\n" for user in (1, 2))
        return write(tmp_path / f"shown/{day}.csv", "user,item,time,clicks\n" + rows)

    def exposure_on(day, *overrides):
        run = run_job(job, *overrides, day=date(2026, 3, day))
        assert run.manifest.status == "published"
        return read_table(run, "shown").set_index("user")["exposure"].round(3).to_dict()

    job["impressions"] |= {"half_life_days": 36_500, "window_days": 4}
    with pytest.raises(InputError, match=r"impressions\.log\.path: there is no data"):
        exposure_on(24)
    (tmp_path / "shown").mkdir()
    assert exposure_on(24) == {}
    log_day(24)  # late
    log_day(25)
    assert exposure_on(25) == {"u1": 2, "u2": 2}
    (tmp_path / "shown").rename(tmp_path / "gone")
    assert invoke(capsys, "withdraw", job_file(job), "--user", "u2")[0] == 0
    assert exposure_on(26, "evaluate.every_run=true") == {"u1": 2}
    write(tmp_path / "shown/late.csv", "user,item,time,clicks\nu9,i7,2026-03-24 23:59,false")
    assert exposure_on(27) == {"u1": 2}
    log_day(25)
    log_day(26)
    log_day(28)
    assert exposure_on(28) == {"u1": 3}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            "1,i7,2026-03-28,0,1",
            "Only 0 of 1 rows in impressions.log have one of the source's user",
        ),
        ("u1,I7,2026-03-28,0,1", "source's item ids"),
        ("u1,i7,2026-03-27,0,1\n" * 50 + "1,i7,2026-03-28,0,1\n" * 100, "100 rows of 2026-03-28"),
        ("u1,i7,2026-03-28,maybe,1", "1 rows where clicks is no count"),
        ("u1,i7,2026-03-28,0,top", "where place is no whole number"),
    ],
    ids=["users", "items", "newest day", "clicks", "position"],
)
def test_a_bad_log_stops_the_run_before_training(run_job, job, tmp_path, rows, message):
    write(tmp_path / "shown/a.csv", "user,item,time,clicks,place\n" + rows)
    with pytest.raises(InputError, match=message):
        run_job(job, "impressions.position=place", stages=STAGES[:2])


@pytest.mark.slow
def test_the_ranker_learns_from_click_through_and_from_real_negatives(
    run_job, job, tmp_path, monkeypatch
):
    """Only the impressions show which items are good, until users take to them in the last week."""
    random = np.random.default_rng(0)
    log = logs.without_signal()
    is_late = log["time"] >= "2026-03-22"
    log.loc[is_late, "item"] = [f"i{5 * each}" for each in random.integers(60, size=is_late.sum())]
    job["source"] = logs.job_of(log, tmp_path / "log.parquet")["source"]
    shown = pd.concat([logs.without_signal(seed) for seed in (1, 2, 3)])
    is_good = shown["item"].str[1:].astype(int) % 5 == 0
    (tmp_path / "shown").mkdir()
    shown = shown.assign(clicks=random.random(len(shown)) < np.where(is_good, 0.4, 0.05))
    shown.to_parquet(tmp_path / "shown/a.parquet", coerce_timestamps="ms")
    job |= {
        "ranker": {"name": "gbdt", "horizon_days": 7},
        "candidates": {"hot": {"name": "trending"}},
    }
    monkeypatch.setattr(recent_examples, "_ENOUGH_POSITIVES", 1)
    run = run_job(job, stages=STAGES)
    summary = run.manifest.ranker

    assert next(iter(summary.importances)) == "item's click-through" and summary.gain.low > 0
    (examples,) = logs.examples_of(run).values()
    later = len(shown.query("time >= '2026-03-22'").drop_duplicates(["user", "item"]))
    assert set(examples.weights[examples.labels]) == {1} and set(examples.weights) == {1, 10}
    share = (examples.weights[~examples.labels] > 1).mean()
    assert share == pytest.approx(later / logs.USERS / logs.ITEMS, rel=0.1)


def test_impressions_need_a_source_with_times():
    with pytest.raises(ValueError, match=r"impressions needs source\.time"):
        config_of(impressions={"log": {"path": "a"}})
