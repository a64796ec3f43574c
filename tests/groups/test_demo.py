"""Checks every output of the demo against its CSV files, in plain Python."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pandas as pd
import pytest

from recsys_spark.config.loading import load_config
from recsys_spark.live import LiveModel
from tests.helpers import invoke, write

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
LAST_DAY, SERVED_ON = "2026-03-20", "2026-03-21"


class Service:
    def __init__(self, folder):
        videos, self.plays, profiles, rights = (
            pd.read_csv(folder / f"synthetic_{name}.csv")
            for name in ("catalogue", "plays", "profiles", "rights")
        )
        self.videos = videos.set_index("video")
        self.titles = self.videos["series"].fillna(self.videos.index.to_series()).to_dict()
        in_order = videos[videos["series"].isna() | videos["episode"].notna()]
        self.episodes = defaultdict(list)
        for video in in_order.sort_values(["season", "episode"])["video"]:
            self.episodes[self.titles[video]].append(video)
        released = set(videos["video"][videos["premiere"] <= SERVED_ON])
        self.offers = {k: set(own) & released for k, own in rights.groupby("market")["video"]}
        self.offers[None] = set.intersection(*self.offers.values())
        self.markets = profiles.set_index("profile")["market"].to_dict()

    def shares(self, plays):
        """By profile and video, without bounces."""
        seconds, found = plays.groupby(["profile", "video"])["play_time"].sum(), defaultdict(dict)
        lengths = self.videos["seconds"].to_dict()
        for (profile, video), total in seconds.items():
            if total / lengths[video] >= 0.1:
                found[profile][video] = total / lengths[video]
        return found

    def right_videos(self, shares, market):
        """Returns the videos that may be in a main list, and those that can be resumed."""
        fresh, resumable = set(), set()
        for episodes in self.episodes.values():
            if not (begun := [at for at, each in enumerate(episodes) if each in shares]):
                fresh.add(episodes[0])
                continue
            coming = begun[-1] + (shares[episodes[begun[-1]]] >= 0.9)
            resumable.update(episodes[coming : coming + 1])
        offer = self.offers[market]
        series = {video for video in resumable if self.titles[video] != video}
        return (fresh | series) & offer, resumable & offer

    def check(self, items, allowed, length=None):
        assert len({self.titles[item] for item in items}) == len(items)
        assert set(items) <= allowed
        assert length is None or len(items) == min(length, len(allowed))


def lists_in(folder):
    rows = pd.read_parquet(folder)
    return dict(zip(rows.iloc[:, 0], rows["items"].map(list), strict=True))


def test_no_output_has_a_wrong_or_second_episode(spark, tmp_path, capsys):
    subprocess.run([sys.executable, ROOT / "data/make_demo.py", tmp_path, "700"], check=True)
    text = (ROOT / "conf/demo.yaml").read_text().replace("data/demo", str(tmp_path))
    job, service = (
        write(tmp_path / "job.yaml", text.replace("out/demo", f"{tmp_path}/out")),
        Service(tmp_path),
    )

    def call(command, *arguments):
        status, output, errors = invoke(capsys, command, job, *arguments)
        assert status == 0, errors
        return output

    call("run", "--date", LAST_DAY)

    (run,) = (tmp_path / "out/runs").iterdir()
    assert "next_episode" in json.loads((run / "manifest.json").read_text())["ranker"]["used"]
    is_past = service.plays["time"] < SERVED_ON
    shares, main = service.shares(service.plays[is_past]), lists_in(run / "recommendations")
    right = {user: service.right_videos(shares[user], service.markets[user]) for user in main}
    assert set(main) == set(service.markets)
    premieres = set(service.videos.index[service.videos["premiere"] == SERVED_ON])
    for user, items in lists_in(run / "lists/resume").items():
        service.check(main[user], right[user][0], 20)
        service.check(items, right[user][1], 20)
        assert premieres & right[user][1] <= set(main[user])
    assert any(premieres & resumable for _, resumable in right.values())
    for market, items in lists_in(run / "by_store/main").items():
        service.check(items, service.right_videos({}, market)[0], 20)
    for_anyone = service.right_videos({}, None)[0]
    service.check(pd.read_parquet(run / "fallbacks/main")["items"][0], for_anyone, 20)
    for video, items in lists_in(run / "similar").items():
        service.check([video, *items], for_anyone | {video})

    model = LiveModel(tmp_path / "out")
    for user, plays in [*service.plays[is_past].groupby("profile")][:40]:
        items = [item for item, _ in model.recommend(plays, 20, service.markets[user])]
        service.check(items, right[user][0], 20)

    service.plays[~is_past].to_csv(tmp_path / "today.csv", index=False)
    call("fold-in", "--events", tmp_path / "today.csv")
    (folded,) = (tmp_path / "out/fold-ins").iterdir()
    for user, items in lists_in(folded / "recommendations").items():
        own = service.shares(service.plays[service.plays["profile"] == user])[user]
        service.check(items, service.right_videos(own, service.markets[user])[0], 20)

    user, item = next((user, main[user][0]) for user in main if len(shares[user]) > 5)
    told = json.loads(call("users-for", "--item", item, "--json"))["users"]
    assert {row["user"] for row in told} == {each for each in main if item in right[each][0]}
    score = json.loads(call("explain", user, item, "--json"))["ranker"]["score"]
    assert [row["score"] for row in told if row["user"] == user] == [pytest.approx(score, abs=1e-4)]


def test_init_suggests_the_groups_and_the_play_time(spark, tmp_path, capsys):
    subprocess.run([sys.executable, ROOT / "data/make_demo.py", tmp_path, "100"], check=True)
    log, videos = (tmp_path / f"synthetic_{name}.csv" for name in ("plays", "catalogue"))
    options = "--catalogue", videos, "--out", tmp_path / "job.yaml", "--set", "source.user=profile"

    status, _, errors = invoke(capsys, "init", log, *options)

    assert status == 0, errors
    job, demo = (
        load_config([at]).config for at in (tmp_path / "job.yaml", ROOT / "conf/demo.yaml")
    )
    for key in ("group", "order", "duration", "released"):
        assert getattr(job.catalogue, key) == getattr(demo.catalogue, key)
    assert job.ratings.watched == "play_time" and job.lists["resume"].continue_watching
