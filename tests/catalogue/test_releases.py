"""The default job on a synthetic site, where most views go to the premieres of the last days."""

from datetime import timedelta

import numpy as np
import pytest
import yaml

from benchmarks import premieres
from recsys_spark.config.loading import load_config
from recsys_spark.inference.explain import explain
from recsys_spark.inference.show import describe_user
from recsys_spark.live import LiveModel
from recsys_spark.pipeline.runner import run_stages
from tests.helpers import lists_of
from tests.two_stage import logs

pytestmark = pytest.mark.slow

CATALOGUE, EVERY_EVENT = premieres.catalogue_and_log(days=15)
SERVED = premieres.FIRST_DAY + timedelta(14)
LOG, NEXT_DAY = (EVERY_EVENT[(EVERY_EVENT["time"] >= SERVED) == later] for later in (False, True))
AGES = {row.item: (SERVED.date() - row.released).days for row in CATALOGUE.itertuples()}


def job_in(folder):
    CATALOGUE.to_csv(folder / "items.csv", index=False)
    columns = {"item": "item", "attributes": ["author", "price"], "released": "released"}
    job = logs.job_of(LOG, folder / "log.parquet") | {"output": {"path": str(folder / "out")}}
    return job | {"catalogue": {"path": str(folder / "items.csv")} | columns}


@pytest.fixture(scope="module")
def night(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("premieres")
    sources = {
        "hot": {"name": "trending"},
        "latest": {"name": "content", "released_within_days": 7},
    }
    job = job_in(folder) | {
        "candidates": sources,
        "source": job_in(folder)["source"] | {"window_days": 4},
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    loaded = load_config([folder / "job.yaml"])
    return loaded.config, run_stages(spark, loaded)


def reach_by_age(run):
    return np.bincount([AGES[item] for items in lists_of(run).values() for item in items])


def test_the_ranker_learns_to_list_premieres_and_nothing_unreleased(night):
    run, lists = night[1], lists_of(night[1])
    assert run.manifest.ranker.ranks_new_items
    assert (reach_by_age(run)[:3] > 500).all()  # a negative age would raise an error
    premiered = NEXT_DAY[NEXT_DAY["item"].map(AGES) == 0]
    assert np.mean([row.item in lists[row.user][:5] for row in premiered.itertuples()]) > 0.6
    assert "The ranker places them" in (run.folder / "report.html").read_text()
    for examples in logs.examples_of(run).values():
        assert examples.features["days since the item's release"].min() == 0


def test_a_premiere_has_one_score_everywhere_and_a_true_chance(spark, night):
    config, run = night
    shown = describe_user(spark, config, "7", None, 20)
    entry = next(row for row in shown["recommendations"] if AGES[row["item"]] == 0)
    explained = explain(spark, config, "7", entry["item"], None, 5)
    live = dict(LiveModel(config.output.path).recommend(LOG[LOG["user"] == "7"], 20))
    assert explained["ranker"]["score"] == pytest.approx(entry["score"], abs=1e-4)
    assert live[entry["item"]] == pytest.approx(entry["score"], abs=0.05)
    assert shown["history"][0]["item"] == LOG[LOG["user"] == "7"]["item"].iloc[-1]

    firsts = run.read("recommendations").toPandas().set_index("user").loc[NEXT_DAY["user"]]
    chances = np.interp(firsts["scores"].str[0], *zip(*run.manifest.ranker.chances, strict=True))
    hits = firsts["items"].str[0].to_numpy() == NEXT_DAY["item"].to_numpy()
    assert chances.mean() == pytest.approx(hits.mean(), abs=0.1)


def test_without_a_ranker_the_latest_releases_get_a_share(run_job, tmp_path):
    run = run_job(job_in(tmp_path), "model.name=als", "recommend.recent_releases_share=0.1")
    listed = {item for items in lists_of(run).values() for item in items}
    assert {item for item, age in AGES.items() if 0 <= age < 7} <= listed
    assert reach_by_age(run)[0] > 0
    assert "10.0% of the places were kept" in (run.folder / "report.html").read_text()
