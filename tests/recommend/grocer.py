"""A synthetic grocer with stores, stock, prices and baskets, and its rules by brute force."""

from collections import Counter

import numpy as np
import pandas as pd

from tests.helpers import read_table

USERS, ITEMS, STORES = 80, 90, 5
LAST_DAY = pd.Timestamp("2026-03-16")


class Grocer:
    """Some users have no store, and some have two. Items have up to two categories."""

    def __init__(self, folder, seed=0):
        self.folder, self.random = folder, np.random.default_rng(seed)
        random, self.items = self.random, [f"i{number:02}" for number in range(ITEMS)]
        self.users = [f"u{number}" for number in range(USERS)]
        self.log = pd.DataFrame(self._purchases(), columns=["user", "item", "time", "basket"])
        self.own = self.log.groupby("user")["item"].agg(set).to_dict()
        self.prices = dict(zip(self.items, random.integers(1, 11, ITEMS), strict=True))
        self.categories = {
            item: {
                f"c{each}" for each in random.integers(4, size=random.choice([0, 1, 1, 1, 1, 2]))
            }
            for item in self.items
        }
        self.stock = {f"s{n}": self.some(share) for n, share in enumerate([0.1, *[0.85] * 4])}
        self.homes = {
            user: {f"s{n}" for n in random.integers(STORES, size=random.choice([0, 1, 1, 1, 2]))}
            for user in self.users
        }
        self.promoted, self.denied, self.allowed = map(self.some, (0.15, 0.1, 0.7))
        unrated = [*self.items, "x1", "x2"]
        self.external = {user: list(random.permutation(unrated)[:25]) for user in self.users[5:]}
        self.stock["s1"].add("x1")

    def some(self, share):
        return {item for item in self.items if self.random.random() < share}

    def _purchases(self):
        for number, user in enumerate(self.users):
            usual = self.random.choice(self.items[number % 3 :: 3], 12, replace=False)
            for back in self.random.choice(42, 8, replace=False):
                others = self.random.choice(self.items, 2)
                for item in {*self.random.choice(usual, 4), *others}:
                    order = f"{user}-{back}-{self.random.integers(2)}"
                    yield user, item, LAST_DAY - pd.Timedelta(days=back), order

    def table(self, name, rows, *columns):
        pd.DataFrame(sorted(rows), columns=columns).to_csv(self.folder / f"{name}.csv", index=False)
        return {"path": str(self.folder / f"{name}.csv")}

    def job(self):
        """The sections that read the log and the catalogue."""
        log = self.table("log", self.log.itertuples(index=False), *self.log.columns)
        rows = [(i, self.prices[i], "|".join(sorted(self.categories[i]))) for i in self.items]
        catalogue = self.table("items", rows, "id", "price", "aisles")
        return {
            "source": log | {name: name for name in self.log.columns},
            "catalogue": catalogue | {"item": "id", "categories": "aisles"},
        }

    def rules(self):
        """A setting of each rule that reads a table."""
        homes = self.table("homes", _pairs(self.homes), "id", "store")
        stock = self.table("stock", _pairs(self.stock), "store", "id")
        entries = [(u, i, at) for u, own in self.external.items() for at, i in enumerate(own)]
        lists = {"boost": self.promoted, "deny": self.denied, "allow": self.allowed}
        return {
            "availability": {
                "users": homes | {"user": "id", "column": "store"},
                "items": stock | {"item": "id", "column": "store"},
            },
            "external": self.table("external", entries, "user", "item", "rank"),
            "where": "price <= 7",
            **{
                key: self.table(key, zip(ids), "id") | {"column": "id"}
                for key, ids in lists.items()
            },
        }

    def qualifying(self, user, settings):
        """The items that this list of the user's may hold, by every rule but the category cap."""
        found, own = set(self.items), self.own.get(user, set())
        if settings.get("external"):
            found = set(self.external.get(user, ())) | (found if settings.get("fill", 1) else set())
        if settings.get("only_seen"):
            found = set(own)
        elif settings.get("exclude_seen", True):
            found -= own
        if settings.get("where"):
            found &= {item for item, price in self.prices.items() if price <= 7}
        if stores := settings.get("availability"):
            if self.homes.get(user):
                found &= set.union(*(self.stock[store] for store in self.homes[user]))
            elif stores.get("without_store") == "everywhere":
                found &= set.intersection(*self.stock.values())
            else:
                found &= set.union(*self.stock.values())
        found &= self.allowed if settings.get("allow") else found
        return found - self.denied if settings.get("deny") else found

    def breaks_cap(self, items, settings):
        if not (cap := settings.get("max_per_category")):
            return False
        head = items[: cap.get("within")]
        counts = Counter(name for item in head for name in self.categories.get(item, ()))
        return max(counts.values(), default=0) > cap["count"]

    def best(self, in_order, settings):
        """Fills each place with the first item that may take it."""
        chosen, rest = [], list(in_order)
        while len(chosen) < settings["k"]:
            fitting = (item for item in rest if not self.breaks_cap([*chosen, item], settings))
            if (item := next(fitting, None)) is None:
                break
            chosen.append(item)
            rest.remove(item)
        return chosen


def _pairs(sets):
    return [(key, value) for key, values in sets.items() for value in values]


def lists_in(run, name):
    """One list's rows, by user."""
    table = read_table(run, "recommendations" if name == "main" else f"lists/{name}")
    return {row.user: row._replace(items=list(row.items)) for row in table.itertuples()}
