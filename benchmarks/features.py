"""python -m benchmarks.features [NAME...]: what each feature does on public data."""

import os
import sys
import tempfile
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.scoring import ndcg
from recsys_spark.config.documents import Document
from recsys_spark.config.loading import check_document
from recsys_spark.engine.spark.session import spark_session
from recsys_spark.evaluation.replay import evaluate
from recsys_spark.pipeline.runner import run_stages
from recsys_spark.progress import QuietProgress
from recsys_spark.runs.stages import STAGES

Figures = dict[str, float]

FILMS = {"user": "userId", "item": "movieId"}
ORDERS = {"user": "CustomerID", "item": "StockCode", "time": "InvoiceDate"}


class Lab:
    def __init__(self, spark: Any, datasets: Path, work: Path) -> None:
        self.spark, self.datasets, self.work = spark, datasets, work

    def table(self, name: str, rows: pd.DataFrame) -> dict[str, str]:
        rows.to_parquet(self.work / f"{name}.parquet", index=False)
        return {"path": str(self.work / f"{name}.parquet")}

    def read(self, *names: str, **options: Any) -> pd.DataFrame:
        return pd.concat(pd.read_csv(self.datasets / name, dtype=str, **options) for name in names)

    def lists(self, job: dict[str, Any], variants: dict[str, Any], day: date | None = None) -> Any:
        """One model's top-20 lists under each variant of the `recommend` section."""
        found, stages = {}, STAGES[:-1]
        for label, settings in variants.items():
            loaded = self._loaded(job | {"recommend": {"k": 20} | settings})
            run = run_stages(self.spark, loaded, stages, "trial", day, QuietProgress())
            lists = pd.read_parquet(Path(run.folder.shown, "recommendations"))
            found[label], stages = lists.set_index("user")["items"].to_dict(), ["recommend"]
        return found

    def evaluate(self, job: dict[str, Any], metric: str) -> Figures:
        found = evaluate(self.spark, self._loaded(job), None, QuietProgress()).manifest.evaluation
        assert found
        metrics = {label: outcome.metrics for label, outcome in found.models.items()}
        return {label: own[metric].value for label, own in metrics.items() if metric in own}

    def _loaded(self, job: dict[str, Any]) -> Any:
        rest = {"ranker": {"name": "none"}, "output": {"path": str(self.work / "out")}}
        return check_document(Document(job | rest))


def _stars(lab: Lab, source: dict[str, str], split: dict[str, Any]) -> Figures:
    models = {
        "plain": {"biases": False},
        "biases": {"biases": True},
        "time": {"time": True},
        "nonnegative": {"nonnegative": True, "biases": False},
    }
    job = {
        "source": source | FILMS | {"time": "timestamp"},
        "ratings": {"column": "rating"},
        "model": {"feedback": "explicit"},
        "evaluate": split | {"models": models},
    }
    return lab.evaluate(job, "rmse")


def stars(lab: Lab) -> Figures:
    """RMSE on movielens-small's given split."""
    train, test = ({"path": f"{lab.datasets}/movielens-small/{n}.csv"} for n in ("train", "test"))
    return _stars(lab, train, {"test": test})


def stars_by_time(lab: Lab) -> Figures:
    """RMSE on the newest fifth, for users who rated before it."""
    return _stars(lab, {"path": f"{lab.datasets}/movielens-small/t*.csv"}, {"new_users": "skip"})


def implicit_terms(lab: Lab) -> Figures:
    """NDCG@20 on lastfm, split at random."""
    models = {"als": {}, "biases": {"biases": True}, "nonnegative": {"nonnegative": True}}
    source = {
        "path": f"{lab.datasets}/lastfm/user_artists.dat",
        "user": "userID",
        "item": "artistID",
    }
    job = {"source": source, "ratings": {"weights": {"weight": 1}}, "evaluate": {"models": models}}
    return lab.evaluate(job, "ndcg@20")


def friends(lab: Lab) -> Figures:
    """NDCG@20 for a tenth of lastfm's users, stripped of their history."""
    plays = lab.read("lastfm/user_artists.dat", sep="\t")
    users = plays["userID"].unique()
    cold = plays["userID"].isin(np.random.default_rng(0).choice(users, len(users) // 10, False))
    job = {
        "source": lab.table("plays", plays[~cold]) | {"user": "userID", "item": "artistID"},
        "ratings": {"weights": {"weight": 1}},
    }
    graph = {
        "path": f"{lab.datasets}/lastfm/user_friends.dat",
        "user": "userID",
        "friend": "friendID",
    }
    audience = {"audience": lab.table("cold", plays[cold]) | {"column": "userID"}}
    found = lab.lists(job, {"popular": audience, "friends": audience | {"friends": graph}})
    wanted = plays[cold].groupby("userID")["artistID"].agg(set).to_dict()
    return {label: ndcg(lists, wanted) for label, lists in found.items()}


def new_items(lab: Lab) -> Figures:
    """NDCG@20 among a tenth of movielens-small's films, stripped of ratings. Five draws."""
    ratings = lab.read("movielens-small/train.csv", "movielens-small/test.csv")
    films, scores = ratings["movieId"].unique(), []
    catalogue = {"path": f"{lab.datasets}/movielens-small/movies.csv", "item": "movieId"}
    for random in map(np.random.default_rng, range(5)):
        new = random.choice(films, len(films) // 10, False)
        cold = ratings["movieId"].isin(new)
        job = {
            "source": lab.table("ratings", ratings[~cold]) | FILMS,
            "ratings": {"column": "rating"},
            "catalogue": catalogue | {"categories": "genres"},
        }
        allow = lab.table("rated", ratings) | {"column": "movieId"}
        found = lab.lists(job, {"genres": {"new_items_share": 1, "allow": allow}})
        found["random"] = {user: random.permutation(new)[:20] for user in found["genres"]}
        liked = ratings[cold & (ratings["rating"].astype(float) > 2.5)]
        wanted = liked.groupby("userId")["movieId"].agg(set).to_dict()
        scores.append({label: ndcg(lists, wanted) for label, lists in found.items()})
    return pd.DataFrame(scores).mean().to_dict()


def _orders(lab: Lab) -> tuple[dict[str, Any], pd.DataFrame, pd.DataFrame]:
    """A job up to 2011-11-09, its orders, and the orders of items new to their buyer after it."""
    orders = lab.read("online-retail/online_retail.csv.gz").dropna()
    past = orders["InvoiceDate"] < "2011-11-10"
    pairs = pd.MultiIndex.from_frame(orders[["CustomerID", "StockCode"]])
    later = orders[~past & ~pairs.isin(pairs[past])]
    return {"source": lab.table("orders", orders[past]) | ORDERS}, orders[past], later


def recent_popularity(lab: Lab) -> Figures:
    """NDCG@20 for online-retail's customers who first buy after the cut."""
    job, past, later = _orders(lab)
    later = later[~later["CustomerID"].isin(past["CustomerID"])]
    audience = {"audience": lab.table("new", later) | {"column": "CustomerID"}}
    countries = lab.table("countries", pd.concat([past, later]))
    variants = {
        "whole window": audience | {"recent_popularity": False},
        "recent": audience,
        "by country": {"segments": countries | {"user": "CustomerID", "column": "Country"}},
    }
    wanted = later.groupby("CustomerID")["StockCode"].agg(set).to_dict()
    return {label: ndcg(lists, wanted) for label, lists in lab.lists(job, variants).items()}


def fresh(lab: Lab) -> Figures:
    """NDCG@20 for online-retail's customers of the last week. A category is a name's last word."""
    job, past, later = _orders(lab)
    items = past.assign(kind=past["Description"].str.split().str[-1])[["StockCode", "kind"]]
    job["catalogue"] = lab.table("items", items) | {"item": "StockCode", "categories": "kind"}
    active = past["CustomerID"][past["InvoiceDate"] >= "2011-11-03"]
    later = later[later["CustomerID"].isin(active)]
    variants = {f"share {share}": {"fresh": {"hours": 168, "share": share}} for share in (0.1, 0.3)}
    wanted = later.groupby("CustomerID")["StockCode"].agg(set).to_dict()
    found = {
        label: ndcg(lists, wanted)
        for label, lists in lab.lists(job, {"off": {}} | variants).items()
    }
    return found | {"users": len(wanted)}


STUDIES: dict[str, Callable[[Lab], Figures]] = {
    study.__name__: study
    for study in (
        stars,
        stars_by_time,
        implicit_terms,
        friends,
        new_items,
        recent_popularity,
        fresh,
    )
}


def main(studies: dict[str, Callable[[Lab], Figures]]) -> None:
    """Runs those that the command line names, or else all."""
    datasets = Path(os.environ["RECSYS_SPARK_DATASETS"])
    small = {"source": {"path": __file__} | FILMS, "output": {"path": "unused"}}
    with spark_session(check_document(Document(small)).config.session) as spark:
        for name in sys.argv[1:] or studies:
            with tempfile.TemporaryDirectory() as work:
                found = studies[name](Lab(spark, datasets, Path(work)))
            figures = ", ".join(f"{label} {value:.4g}" for label, value in found.items())
            print(f"{name}: {studies[name].__doc__}\n  {figures}", flush=True)


if __name__ == "__main__":
    main(STUDIES)
