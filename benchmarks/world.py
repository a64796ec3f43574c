"""A synthetic audience that clicks on the job's lists, with new items each day and shifting tastes.

A user likes one category six times as much as the others. Items differ in appeal, which halves
every 20 days. A click also depends on the position. Besides their list, users look at two random
items a day, so a job that never explores still hears of new items.
"""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

K, CATEGORIES = 10, 6
FIRST_ITEMS, NEW_EACH_DAY = 200, 5
DAYS_BEFORE, NIGHTS, SHIFT = 7, 30, 15  # on day SHIFT, every user takes to another category
WINDOW = 7  # the days of impressions that a job reads
EXAMINATION = 1 / np.sqrt(np.arange(1, K + 1))

_FIRST_DAY = date(2026, 1, 8)


class World:
    """Writes `events/`, `shown/` and `items.parquet` in its folder. Lists begin on day 1."""

    def __init__(self, folder: Path, seed: int, users: int) -> None:
        random = np.random.default_rng(seed)
        self.folder, self.seed, self.users = folder, seed, users
        self.born = np.append(
            np.zeros(FIRST_ITEMS, int), np.repeat(np.arange(NIGHTS) + 1, NEW_EACH_DAY)
        )
        self.category = random.integers(CATEGORIES, size=len(self.born))
        self.appeal = random.lognormal(size=len(self.born))
        self.before = random.integers(CATEGORIES, size=users)
        self.after = (self.before + random.integers(1, CATEGORIES, size=users)) % CATEGORIES
        self._logs: dict[str, list[pd.DataFrame]] = {"events": [], "shown": []}

    def begin(self) -> None:
        """Writes the days before the first lists."""
        for name in ("events", "shown"):
            (self.folder / name).mkdir(parents=True)
        for day in range(1 - DAYS_BEFORE, 1):
            self._write_events(day, *self._found_alone(day, looks=10))
        self._write_catalogue(1)

    def config(self) -> dict:
        shown = {
            "log": {"path": str(self.folder / "shown")},
            "position": "position",
            "window_days": WINDOW,
        }
        source = {"path": str(self.folder / "events"), "user": "user", "item": "item"}
        catalogue = {"path": str(self.folder / "items.parquet"), "item": "item"}
        return {
            "source": source | {"time": "time"},
            "impressions": shown | {"propensity": "propensity"},
            "catalogue": catalogue | {"categories": "category"},
            "recommend": {"k": K},
            "output": {"path": str(self.folder / "out")},
        }

    @staticmethod
    def date_of(day: int) -> date:
        return _FIRST_DAY + timedelta(day)

    def favourites(self, day: int) -> np.ndarray:
        return self.before if day < SHIFT else self.after

    def chances(self, day: int, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The probability of a click on an item that is looked at."""
        favourite = self.favourites(day)[users] == self.category[items]
        fresh = np.exp2(-np.maximum(day - self.born[items], 0) / 20)
        return np.minimum(0.02 * self.appeal[items] * fresh * np.where(favourite, 6, 1), 0.9)

    def serve(self, day: int, lists: pd.DataFrame) -> pd.DataFrame:
        """Shows every user their list, logs the day, and returns its impressions."""
        lists = lists.sort_values("user")
        lengths = lists["items"].map(len)
        users, items = lists["user"].repeat(lengths), np.concatenate(lists["items"].tolist())
        users, items = users.to_numpy(int), items.astype(int)
        places = np.concatenate([np.arange(each) for each in lengths])
        luck = self._random(day, 0).random((self.users, K))[users, places]
        clicked = luck < EXAMINATION[places] * self.chances(day, users, items)
        drawn = np.concatenate(lists["propensities"].tolist()) if "propensities" in lists else 1.0
        shown = self._rows(day, users, items).assign(
            position=places + 1, clicks=clicked, propensity=drawn
        )
        self._log("shown", shown, WINDOW)
        alone = self._found_alone(day, looks=2)
        self._write_events(day, *map(np.append, alone, (users[clicked], items[clicked])))
        self._write_catalogue(day + 1)
        return shown

    def _found_alone(self, day: int, looks: int) -> tuple[np.ndarray, np.ndarray]:
        random, users = self._random(day, 1), np.repeat(np.arange(self.users), looks)
        items = random.integers((self.born <= max(day, 0)).sum(), size=len(users))
        clicked = random.random(len(users)) < self.chances(day, users, items)
        return users[clicked], items[clicked]

    def _random(self, day: int, purpose: int) -> np.random.Generator:
        """Jobs in worlds of one seed meet the same luck."""
        return np.random.default_rng([self.seed, day + DAYS_BEFORE, purpose])

    def _rows(self, day: int, users: np.ndarray, items: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"user": users, "item": items, "time": pd.Timestamp(self.date_of(day))})

    def _write_events(self, day: int, users: np.ndarray, items: np.ndarray) -> None:
        self._log("events", self._rows(day, users, items), DAYS_BEFORE + NIGHTS)

    def _log(self, name: str, rows: pd.DataFrame, days: int) -> None:
        """A log is one file of its last `days`, since Spark takes longer over many small ones."""
        self._logs[name].append(rows)
        whole = pd.concat(self._logs[name][-days:], ignore_index=True)
        whole.to_parquet(self.folder / name / "log.parquet", coerce_timestamps="ms")

    def _write_catalogue(self, day: int) -> None:
        """An item is in the catalogue from the night before its first day."""
        (items,) = np.nonzero(self.born <= day)
        table = pd.DataFrame({"item": items, "category": self.category[items].astype(str)})
        table.to_parquet(self.folder / "items.parquet")
