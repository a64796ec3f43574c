"""A synthetic shop whose catalogue, rules and carousels are drawn at random.

`may_list` and `check` state the rules in plain Python, and share no code with the job.
"""

from collections import Counter
from datetime import date, timedelta

import pandas as pd

from tests.recommend.grocer import LAST_DAY, Grocer

SERVED_ON = LAST_DAY.date() + timedelta(1)
CONDITIONS = {
    "adult = 0": lambda row: not row["adult"],
    "price < 8": lambda row: row["price"] < 8,
    "'{next_day}' between since and until": lambda row: row["since"] <= SERVED_ON <= row["until"],
    "price > 99": lambda row: False,
}


class RandomShop(Grocer):
    def __init__(self, folder, seed):
        super().__init__(folder, seed)
        self.rows = [self._row(item) for item in [*self.items, *self.some(0.1), "new1", "new2"]]
        self.releases = {"i07": SERVED_ON + timedelta(1), "i08": SERVED_ON, "new1": SERVED_ON}
        self.releases["new2"] = SERVED_ON + timedelta(seed % 2)
        self.categories |= {"new1": {"c0"}, "new2": {"c1"}}
        self.stock["s2"].add("new1")
        self.homes |= {"child": {"s0"}, "visitor": {"s1", "s2"}}  # they have no events
        self.id_lists, self.stocks, self.withdrawn = {}, {}, set()
        self._homes = self.write_homes()
        self.groups, self.series = {}, {}
        if seed % 2:
            self._draw_groups()

    def _draw_groups(self):
        """Half of the groups are series, of which a few have a special."""
        rest = list(self.random.permutation([*self.items[1:], "new1", "new2"]))
        for number in range(14):
            members = [str(rest.pop()) for _ in range(self.random.integers(2, 6))]
            self.groups |= dict.fromkeys(members, f"g{number}")
            if number % 2:
                self.series[f"g{number}"] = members[: -1 if number % 3 == 0 else None]

    def group(self, item):
        return self.groups.get(item, item)

    def siblings(self, items):
        groups = set(map(self.group, items))
        return {*items} | {item for item, group in self.groups.items() if group in groups}

    def for_user(self, allowed, seen=frozenset(), settings=None):
        """Those of the allowed items that a list may hold for a user who has seen these."""
        settings = settings or {}
        if settings.get("only_seen"):
            return allowed & seen
        hides = settings.get("exclude_seen", True)
        found = {item for item in allowed if self.group(item) not in self.series}
        found -= self.siblings(seen) if hides else set()
        for episodes in self.series.values():
            coming = max((at + 1 for at, each in enumerate(episodes) if each in seen), default=0)
            coming = coming if hides else coming % len(episodes)
            found |= allowed & set(episodes[coming : coming + 1])
        return found

    def write_homes(self):
        pairs = [(user, store.upper()) for user, own in self.homes.items() for store in own]
        return self.table("homes", pairs, "id", "store")

    def _row(self, item):
        since, until = (date(2026, 3, int(self.random.choice(days))) for days in _LICENCE_DAYS)
        adult, price = int(self.random.random() < 0.2), int(self.random.integers(1, 11))
        return {"id": item, "adult": adult, "price": price, "since": since, "until": until}

    def job(self):
        job = super().job()
        rows = pd.DataFrame(self.rows)
        rows["aisles"] = ["|".join(self.categories[item]) for item in rows["id"]]
        rows["released"] = rows["id"].map(self.releases)
        rows["group"] = rows["id"].map(self.groups)
        places = {item: 5 * at for each in self.series.values() for at, item in enumerate(each)}
        rows["place"] = rows["id"].map(places)
        rows.to_csv(job["catalogue"]["path"], index=False)
        job["catalogue"] |= {"released": "released"}
        job["catalogue"] |= {"group": "group", "order": "place"} if self.groups else {}
        return job

    def id_list(self, share):
        ids = self.some(share) | {"new1"}
        table = self.table(f"ids{len(self.id_lists)}", zip(ids), "id") | {"column": "id"}
        self.id_lists[table["path"]] = ids
        return table

    def availability(self, stock):
        pairs = [(store, item) for store, items in stock.items() for item in items]
        table = self.table(f"stock{len(self.stocks)}", pairs, "store", "id")
        self.stocks[table["path"]] = stock
        return {
            "users": self._homes | {"user": "id", "column": "store"},
            "items": table | {"item": "id", "column": "store"},
            "without_store": self.pick("anywhere", "everywhere"),
        }

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def main_list(self):
        rules = self._some_rules(0.7, self.stock, [*CONDITIONS][:3])
        rules |= {"availability": self.availability(self.stock)}
        rules |= {"max_per_category": {"count": 2, "within": self.pick(4, 6)}}
        inserting = {"fresh": {"hours": 300}, "new_items_share": 0.1, "explore": {}}
        rules |= {key: value for key, value in inserting.items() if self.random.random() < 0.3}
        return rules | {"k": 10, "similar_items": 4, "bought_together": 4}

    def carousel(self, earlier):
        stock = {store: self.some(0.8) for store in self.stock}
        own = self._some_rules(0.4, stock, [*CONDITIONS])
        own |= self.pick({}, {}, {"only_seen": True}, {"exclude_seen": False})
        own |= self.pick({}, {"leave_out": [self.pick(*earlier)]})
        own |= self.pick({}, {"drop": [self.pick("where", "allow", "availability")]})
        own |= self.pick({}, {self.pick("where", "allow", "deny", "max_per_category"): False})
        return own | {"k": self.pick(3, 8, 30)}

    def _some_rules(self, chance, stock, conditions):
        rules = {
            "where": lambda: self.pick(*conditions),
            "allow": lambda: self.id_list(0.85),
            "deny": lambda: self.id_list(0.1),
            "boost": lambda: self.id_list(0.2),
            "availability": lambda: self.availability(stock),
        }
        return {key: make() for key, make in rules.items() if self.random.random() < chance}

    def may_list(self, main, own, stores):
        """The items that the filters allow in a list, for someone with these stores."""
        if len(stores or ()) > 1:
            return set().union(*(self.may_list(main, own, [store]) for store in stores))
        found = {row["id"] for row in self.rows} - self.withdrawn
        found -= {item for item, day in self.releases.items() if day > SERVED_ON}
        for key in ("where", "allow", "deny", "availability"):
            is_dropped = key != "deny" and (own.get(key) is False or key in own.get("drop", ()))
            for value in filter(None, [None if is_dropped else main.get(key), own.get(key)]):
                found &= self._passing(key, value, stores)
        return found

    def _passing(self, key, value, stores):
        every = {row["id"] for row in self.rows}
        if key == "where":
            return every - {row["id"] for row in self.rows if not CONDITIONS[value](row)}
        if key != "availability":
            ids = self.id_lists[value["path"]]
            return ids if key == "allow" else every - ids
        stock = self.stocks[value["items"]["path"]]
        if not stores and value["without_store"] == "everywhere":
            return set.intersection(*stock.values())
        return set().union(*(stock.get(store, ()) for store in stores or stock))

    def check(self, items, allowed, k, cap, is_complete):
        """A complete list is short only if no other rated item could have been added."""

        def breaks_cap(items):
            head = items[: cap["within"]] if cap else []
            labels = (set().union(*map(self.categories.get, self.siblings([i]))) for i in head)
            counts = Counter(name for each in labels for name in each)
            return any(count > cap["count"] for count in counts.values())

        assert len(set(map(self.group, items))) == len(items) <= k
        assert set(items) <= allowed
        assert not breaks_cap(items)
        if is_complete and len(items) < k:
            others = allowed & {*self.items} - self.siblings(items)
            assert not [each for each in others if not breaks_cap([*items, each])]


_LICENCE_DAYS = [1, 1, 1, 17, 18], [31, 31, 31, 16, 17]
