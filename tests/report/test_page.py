from html.parser import HTMLParser
from pathlib import Path

import pytest

from recsys_spark.errors import InputError
from recsys_spark.report.charts import doubling_bars, rating_bars
from tests.helpers import write

MARKUP = "<script>alert(1)</script><img src=x>&amp;"


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.attributes, self.parts = set(), set(), []
        self.feed(Path(folder, "report.html").read_text())
        self.text = " ".join(" ".join(self.parts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.parts.append(data)


@pytest.fixture
def job(tmp_path):
    rows = [
        "device-a,x,1",
        "device-a,<b>,3",
        "device-b,x,1",
        "device-b,z,1",
        "device-c,x,1",
        ",x,1",
    ]
    log = write(tmp_path / "log.csv", "\n".join(["user,item,n", *rows]))
    return {
        "source": {"path": log, "user": "user", "item": "item"},
        "ratings": {"weights": {"n": 1}},
        "catalogue": {"path": write(tmp_path / "t.csv", f"item,title\nz,{MARKUP}"), "item": "item"},
        "model": {"rank": 2, "iterations": 2},
    }


@pytest.mark.slow
def test_the_page_is_true_self_contained_and_masks_users(job, run_job):
    run = run_job(job, run_id="one")

    page = Page(run.folder.shown)
    assert not page.tags & {"script", "img", "link", "b"}
    assert not page.attributes & {"src", "href"}
    assert "polyline" in page.tags and "device-" not in page.text
    for expected in (
        "6 read, 1 anonymous",
        "Ratings, by value 1 4 2 1",
        "Users, by their number of ratings 1 1 2 to 3 2",
        "Items, by their number of ratings 1 2 2 to 3 1",
        f"<b> 66.7% {MARKUP} z 66.7%",
        f"Recommended <b> 2.00 {MARKUP} z ",
        f"export {run.manifest.seconds['export']:.1f} s",
    ):
        assert expected in page.text

    run_job(job, "report.show_user_ids=true", run_id="one", stages=["export"])
    assert "User device-a" in Page(run.folder.shown).text


def test_a_failed_run_s_page_quotes_no_row(job, run_job, tmp_path):
    write(tmp_path / "log.csv", "user,item,n\ndevice-a,x,many\ndevice-a,y,1")
    with pytest.raises(InputError, match="'many'"):
        run_job(job, run_id="one")
    text = Page(tmp_path / "out/runs/one").text
    assert "A stage failed" in text and "1 rows: n is not a number" in text
    assert "device-a" not in text


def test_bars_lose_nothing_and_an_outlier_does_not_flatten_them():
    bars = rating_bars({value / 10: 100 for value in range(48)} | {1e9: 1})
    assert sum(bar.size for bar in bars) == 4801
    assert all(300 <= bar.size <= 501 for bar in bars)
    assert doubling_bars({1: 0, 2: 5, 8: 1}) == [("2 to 3", 5), ("4 to 7", 0), ("8 to 15", 1)]
