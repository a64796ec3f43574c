"""Generate the synthetic clicks of the demo's users on the lists that its experiment served."""

import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd


def main(demo: Path, output: Path) -> None:
    """Each day a user sees their first ten items, and prefers the genre that they watch most."""
    random, log = np.random.default_rng(0), pd.read_csv(demo / "synthetic_plays.csv")
    genres = pd.read_csv(demo / "synthetic_catalogue.csv", index_col="video")["genre"]
    favourites = log["video"].map(genres).groupby(log["profile"]).agg(lambda own: own.mode()[0])
    eagerness = pd.Series(random.beta(2, 30, len(favourites)), favourites.index)
    lists = pd.concat(map(pd.read_parquet, output.glob("runs/*/recommendations")))
    lists = lists.sort_values(["date", "user"]).drop_duplicates(["date", "user"])
    shown = lists.assign(items=lists["items"].str[:10]).explode("items", ignore_index=True)
    liked = shown["items"].map(genres) == shown["user"].map(favourites)
    odds = shown["user"].map(eagerness) * np.where(liked, 1.4, 1)
    clicks = {
        "profile": shown["user"],
        "group": shown["group"],
        "video": shown["items"],
        "day": shown["date"] + timedelta(1),
        "clicked": random.random(len(shown)) < odds,
    }
    pd.DataFrame(clicks).to_csv(demo / "synthetic_clicks.csv", index=False)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:] or ("data/demo", "out/demo_experiment")))
