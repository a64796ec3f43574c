"""python -m benchmarks.series [NAME...]: the hit rate by group, with and without groups.

The lists are judged here in pandas, so that every job is measured in the same way.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

import recsys_spark
from benchmarks import features
from benchmarks.features import Figures, Lab

ROOT = Path(__file__).parent.parent
Lists = Mapping[str, Sequence[str]]


def _nights(lab: Lab, job: dict[str, Any], label: str, days: list[date]) -> Iterator[Lists]:
    own = {"output": {"path": str(lab.work / label)}, "gate": {"enabled": False}}
    for day in days:
        rows = recsys_spark.run(job | own, lab.spark, date=day).recommendations.toPandas()
        yield dict(zip(rows["user"], rows["items"], strict=True))


def _hit_rates(
    lists: dict[str, list[Lists]], wanted: list[pd.Series], groups: pd.Series, k: int
) -> Figures:
    """Returns each job's share of users with a hit, and the first's paired gain over each other."""
    by_item = groups.to_dict()
    hits = {
        label: np.array(
            [
                any(by_item[item] in liked for item in night[user][:k])
                for night, users in zip(nights, wanted, strict=True)
                for user, liked in users.items()
            ],
            float,
        )
        for label, nights in lists.items()
    }
    (_, first), *others = hits.items()
    found = {f"{label}@{k}": each.mean() for label, each in hits.items()}
    for label, each in others:
        margin = 1.96 * (first - each).std() / np.sqrt(len(each))
        found |= {f"gain over {label}@{k}": (first - each).mean(), f"± {label}@{k}": margin}
    return found | {"user-nights": len(first)}


def streaming(lab: Lab) -> Figures:
    """The next day on 4 nights of the demo's synthetic service, drawn with another seed."""
    subprocess.run([sys.executable, ROOT / "data/make_demo.py", lab.work, "3000", "1"], check=True)
    text = (ROOT / "conf/demo.yaml").read_text().replace("data/demo", str(lab.work))
    job = {k: v for k, v in yaml.safe_load(text).items() if k not in ("lists", "export")}
    job["recommend"].pop("similar_items")
    plain = {k: v for k, v in job["catalogue"].items() if k not in ("group", "order")}
    service, days = _Service(lab.work), [date(2026, 3, 17) + timedelta(at) for at in range(4)]
    lists = {
        "grouped": [*_nights(lab, job, "grouped", days)],
        "ungrouped": [*_nights(lab, job | {"catalogue": plain}, "ungrouped", days)],
        "next, then trending": [*map(service.next_then_trending, days)],
    }
    wanted, titles = [*map(service.wanted_after, days)], service.videos["title"]
    return _hit_rates(lists, wanted, titles, 3) | _hit_rates(lists, wanted, titles, 10)


class _Service:
    def __init__(self, folder: Path) -> None:
        videos, plays, profiles, rights = (
            pd.read_csv(folder / f"synthetic_{name}.csv")
            for name in ("catalogue", "plays", "profiles", "rights")
        )
        videos = videos[videos["series"].isna() | videos["episode"].notna()]
        videos = videos.assign(title=videos["series"].fillna(videos["video"]))
        videos = videos.sort_values(["title", "season", "episode"])
        videos["following"] = videos.groupby("title")["video"].shift(-1)
        specials = rights[~rights["video"].isin(videos["video"])].drop_duplicates("video")
        specials = specials.assign(title=specials["video"].str.removesuffix("-special"))
        self.videos = pd.concat([videos, specials[["video", "title"]]]).set_index("video")
        self.plays = plays.join(self.videos, on="video").assign(day=plays["time"].str[:10])
        self.plays["share"] = self.plays["play_time"] / self.plays["seconds"]
        self.markets = profiles.set_index("profile")["market"]
        self.offers = rights.groupby("market")["video"].agg(set)

    def _begun(self, plays: pd.DataFrame) -> pd.DataFrame:
        pairs = plays.groupby(["profile", "video"]).agg({"share": "sum", "time": "max"})
        return pairs[pairs["share"] >= 0.1].reset_index().join(self.videos, on="video")

    def wanted_after(self, day: date) -> pd.Series:
        """The titles that known profiles watched on the next day, but for films they had begun."""
        past = self._begun(self.plays[self.plays["day"] <= str(day)])
        later = self._begun(self.plays[self.plays["day"] == str(day + timedelta(1))])
        films = past[past["series"].isna()].set_index(["profile", "video"]).index
        later = later[~later.set_index(["profile", "video"]).index.isin(films)]
        return later[later["profile"].isin(past["profile"])].groupby("profile")["title"].agg(set)

    def next_then_trending(self, day: date) -> Lists:
        """Next episodes by the last viewing or their release, then titles by recent viewers."""
        past = self._begun(self.plays[self.plays["day"] <= str(day)])
        premieres = self.videos["premiere"]
        released = set(premieres.index[premieres <= str(day + timedelta(1))])
        last = past.dropna(subset="series").sort_values(["season", "episode"])
        last = last.drop_duplicates(["profile", "title"], keep="last")
        last["coming"] = last["video"].where(last["share"] < 0.9, last["following"])
        last = last[last["coming"].isin(released)]
        last["since"] = np.maximum(last["time"], last["coming"].map(premieres))
        coming = last.sort_values("since", ascending=False).groupby("profile")["coming"].agg(list)
        ages = (pd.Timestamp(day) - pd.to_datetime(past["time"])).dt.days
        heat = (0.5 ** (ages / 3)).groupby(past["title"]).sum().sort_values(ascending=False)
        firsts = self.videos.reset_index().drop_duplicates("title").set_index("title")["video"]
        trending = firsts[heat.index]
        return {
            profile: coming.get(profile, [])
            + [
                v
                for t, v in trending.items()
                if t not in own and v in self.offers[self.markets[profile]]
            ]
            for profile, own in past.groupby("profile")["title"].agg(set).items()
        }


def online_retail(lab: Lab) -> Figures:
    """New products in the following week on 4 nights. A product is a stock code's digits."""
    lines = pd.read_csv(lab.datasets / "online-retail/online_retail.csv.gz", dtype=str)
    lines = lines.dropna(subset="CustomerID")
    lines = lines[lines["Quantity"].astype(int) > 0][["CustomerID", "StockCode", "InvoiceDate"]]
    lines["product"] = lines["StockCode"].str.extract(r"^(\d+)")[0].fillna(lines["StockCode"])
    items = lines.drop_duplicates("StockCode")[["StockCode", "product"]]
    columns = {"user": "CustomerID", "item": "StockCode", "time": "InvoiceDate"}
    job = {"source": lab.table("lines", lines) | columns, "ranker": {"horizon_days": 7}}
    catalogue = lab.table("products", items) | {"item": "StockCode", "group": "product"}
    days = [date(2011, 11, 11) + timedelta(7 * at) for at in range(4)]
    lists = {
        "grouped": [*_nights(lab, job | {"catalogue": catalogue}, "grouped_shop", days)],
        "ungrouped": [*_nights(lab, job, "ungrouped_shop", days)],
    }
    wanted, on = [], lines["InvoiceDate"].str[:10]
    for day in days:
        past, later = (
            lines[on <= str(day)],
            lines[(on > str(day)) & (on <= str(day + timedelta(7)))],
        )
        own, liked = (each.groupby("CustomerID")["product"].agg(set) for each in (past, later))
        new = (liked - own).dropna()
        wanted.append(new[new.map(len) > 0])
    products = items.set_index("StockCode")["product"]
    return _hit_rates(lists, wanted, products, 10) | _hit_rates(lists, wanted, products, 20)


STUDIES: dict[str, Callable[[Lab], Figures]] = {
    study.__name__: study for study in (streaming, online_retail)
}

if __name__ == "__main__":
    features.main(STUDIES)
