"""python -m benchmarks.catalogue [NAME...]: what a catalogue adds, on public and synthetic data."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import recsys_spark
from benchmarks import features, premieres
from benchmarks.features import Figures, Lab
from benchmarks.scoring import ndcg

PUBLIC = Path(__file__).parent.parent / "conf/public"


def _with_and_without(lab: Lab, names: list[str], catalogues: dict[str, Any], **more: Any) -> Any:
    """The default job's NDCG@20 and its interval, without a catalogue and with each of these."""
    found = {}
    for label, catalogue in ({"without": None} | catalogues).items():
        sections = {"catalogue": catalogue, "output": {"path": str(lab.work / label)}}
        layers = [*(PUBLIC / f"{name}.yaml" for name in names), more, sections]
        result = recsys_spark.evaluate([*layers, {"evaluate": {"models": ["auto"]}}], lab.spark)
        own = result.manifest["evaluation"]["models"]["auto"]
        value, high = (own["metrics"]["ndcg@20"][key] for key in ("value", "high"))
        found |= {label: value, f"{label} ±": high - value}
        found[f"{label} uses content"] = "content" in own["ranker"]["used"]
    return found


def deskdrop(lab: Lab) -> Figures:
    """The next day on 14 nights, with the titles, and with titles and authors of noise."""
    titles, random = lab.read("deskdrop/titles.csv.gz"), np.random.default_rng(0)
    noise = titles.assign(
        title=random.permutation(titles["title"]), author=random.integers(100, size=len(titles))
    )
    catalogues = {
        "titles": lab.table("titles", titles) | {"item": "contentId"},
        "noise": lab.table("noise", noise) | {"item": "contentId", "attributes": "author"},
    }
    source = {"where": "timestamp < 1473638400"}  # 2016-09-12, so that the nights are busy ones
    names = ["deskdrop", "deskdrop_days"]
    return _with_and_without(lab, names, catalogues, source=source, evaluate={"nights": 14})


def online_retail(lab: Lab) -> Figures:
    """The following week on 3 nights, with descriptions and prices."""
    lines = pd.read_csv(lab.datasets / "online-retail/online_retail.csv.gz", dtype=str)
    items = lab.table("items", lines.dropna(subset="CustomerID").drop_duplicates("StockCode"))
    columns = {"item": "StockCode", "title": "Description", "attributes": "UnitPrice"}
    names = ["online_retail", "online_retail_weeks"]
    return _with_and_without(lab, names, {"with": items | columns}, evaluate={"nights": 3})


def _games(lab: Lab) -> dict[str, Any]:
    columns = {"keywords": ["tags", "description"], "attributes": ["author", "system", "year"]}
    return {"path": f"{lab.datasets}/ifdb/items.csv.gz", "item": "item_id"} | columns


def ifdb(lab: Lab) -> Figures:
    """The four last quarters, with every column of the catalogue."""
    return _with_and_without(lab, ["ifdb"], {"with": _games(lab) | {"released": "published"}})


def cold_games(lab: Lab, catalogue: dict[str, Any] | None = None) -> Figures:
    """NDCG@20 among a tenth of ifdb's games, stripped of their events. Three draws."""
    events, games = lab.read("ifdb/events.csv.gz"), lab.read("ifdb/items.csv.gz")["item_id"]
    played, scores = np.intersect1d(events["item_id"], games), []
    for random in map(np.random.default_rng, range(3)):
        new = random.choice(played, len(played) // 10, False)
        cold = events["item_id"].isin(new)
        source = lab.table("events", events[~cold]) | {"user": "user_id", "item": "item_id"}
        job = {"source": source | {"time": "time"}, "catalogue": catalogue or _games(lab)}
        allow = lab.table("played", events) | {"column": "item_id"}
        (lists,) = lab.lists(job, {"new": {"new_items_share": 1, "allow": allow}}).values()
        wanted = events[cold & events["user_id"].isin(lists)].groupby("user_id")["item_id"].agg(set)
        shuffled = {user: random.permutation(new)[:20] for user in lists}
        scores.append(
            {"content": ndcg(lists, wanted.to_dict()), "random": ndcg(shuffled, wanted.to_dict())}
        )
    return pd.DataFrame(scores).mean().to_dict()


def launch(lab: Lab) -> Figures:
    """The lists that hold the synthetic premieres of one day, on each of their first seven days.

    It gives the fewest lists of any of those items, with a ranker and with ALS alone.
    """
    catalogue, log = premieres.catalogue_and_log(days=27, half_life=2)
    day = (premieres.FIRST_DAY + timedelta(20)).date()
    launched, found = catalogue["item"][catalogue["released"] == day], {}
    columns = {"item": "item", "attributes": "author", "released": "released"}
    job = {
        "source": lab.table("log", log.astype({"time": str})) | {name: name for name in log},
        "catalogue": lab.table("premieres", catalogue) | columns,
        "recommend": {"k": 20},
        "gate": {"enabled": False},
    }
    for ranker in ("auto", "none"):
        own = job | {"ranker": {"name": ranker}, "output": {"path": str(lab.work / ranker)}}
        for age in range(-1, 7):
            run = recsys_spark.run(own, lab.spark, date=day + timedelta(age - 1))
            reach = run.recommendations.toPandas()["items"].explode().value_counts()
            found[f"{ranker} on day {age + 1}"] = reach.reindex(launched, fill_value=0).min()
    return found


STUDIES: dict[str, Callable[[Lab], Figures]] = {
    study.__name__: study for study in (deskdrop, online_retail, ifdb, cold_games, launch)
}

if __name__ == "__main__":
    features.main(STUDIES)
