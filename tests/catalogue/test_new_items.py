"""A dealer of used cars, of whom all that has a history is sold."""

import json

import pandas as pd
import pytest
import yaml

from recsys_spark.config.loading import load_config
from recsys_spark.live import LiveModel
from recsys_spark.pipeline.runner import run_stages
from tests.helpers import invoke, lists_of, read_table

pytestmark = pytest.mark.slow

VANS, COUPES = ({f"{body}{n}" for n in range(5, 9)} for body in ("van", "coupe"))


@pytest.fixture(scope="module")
def dealer(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dealer")
    cars = pd.DataFrame(
        (
            f"{body}{n}",
            body,
            f"make {n % 2}",
            "sold" if n < 5 else "on offer",
            "2099-01-01" * (n == 9),
        )
        for body in ("van", "coupe")
        for n in range(10)
    )
    cars.to_csv(folder / "cars.csv", header=["id", "body", "make", "state", "from"], index=False)
    log = [
        (f"{body}-{u}", f"{body}{(u + n) % 5}")
        for body in ("van", "coupe")
        for u in range(5)
        for n in range(3)
    ]
    pd.DataFrame(log, columns=["user", "item"]).to_csv(folder / "log.csv", index=False)
    (folder / "promoted.csv").write_text("id\ncoupe8\n")
    columns = {
        "item": "id",
        "title": "body",
        "categories": "body",
        "attributes": "make",
        "released": "from",
    }
    job = {
        "source": {"path": str(folder / "log.csv"), "user": "user", "item": "item"},
        "catalogue": {"path": str(folder / "cars.csv")} | columns,
        "model": {"name": "als", "rank": 2, "iterations": 2},
        "recommend": {"k": 8, "where": "state = 'on offer'", "similar_items": 3},
        "lists": {
            "varied": {"k": 4, "max_per_category": {"count": 1, "within": 2, "by": "Make"}},
            "any": {
                "k": 2,
                "where": False,
                "boost": {"path": str(folder / "promoted.csv"), "column": "id"},
            },
        },
        "output": {"path": str(folder / "out")},
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return folder / "job.yaml", run_stages(spark, load_config([folder / "job.yaml"]))


def test_a_stock_of_only_new_items_gives_each_user_their_kind_first(dealer):
    file, run = dealer
    assert run.manifest.status == "published"
    for user, items in lists_of(run).items():
        own, other = (VANS, COUPES) if user.startswith("van") else (COUPES, VANS)
        assert (set(items[:4]), set(items[4:])) == (own, other)
    assert set(read_table(run, "fallbacks/main")["items"][0]) == VANS | COUPES
    visitor = LiveModel(file.parent / "out").recommend({"van0": 1, "van5": 1}, 3)
    assert {item for item, _ in visitor} == VANS - {"van5"}


def test_new_items_have_similar_items_and_are_those_of_others(dealer):
    similar = read_table(dealer[1], "similar").set_index("item")["items"]
    assert set(similar["van0"]) < VANS and set(similar["van5"]) == VANS - {"van5"}
    assert len(similar) == 18 and dealer[1].damage() is None


def test_they_can_be_promoted_and_capped_by_an_attribute(dealer):
    for items in read_table(dealer[1], "lists/any")["items"]:
        assert len(items) == 2 and set(items) & (VANS | COUPES) == {"coupe8"}
    for items in read_table(dealer[1], "lists/varied")["items"]:
        assert len(items) == 4 and {int(item[-1]) % 2 for item in items[:2]} == {0, 1}


def test_explain_and_show_say_which_items_a_new_one_is_like(dealer, capsys):
    def call(*words):
        return json.loads(invoke(capsys, words[0], dealer[0], "van-0", *words[1:], "--json")[1])

    found, own = call("explain", "van6"), {"van0", "van1", "van2"}
    assert found["lists"]["main"]["source"] == "new"
    assert {row["item"] for row in found["contributions"]} == own
    assert sum(row["contribution"] for row in found["contributions"]) == pytest.approx(
        found["score"]
    )
    assert call("explain", "van9")["lists"]["main"]["reasons"] == ["it has not been released yet"]
    first = call("show")["recommendations"][0]
    assert first["because"] in own and first["reason"] == "because you liked van"
