"""Describes a few users of a stored run: their latest items, and their lists with reasons."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.recommend.loading import stored_titles
from recsys_spark.report.reasons import MOST_LIKED, Reasons
from recsys_spark.runs.datasets import lead_ids
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.store import Run

Row = dict[str, Any]


class UserView(NamedTuple):
    user: str
    size: int  # the number of the user's ratings
    history: list[Row]  # item, rating, and perhaps time and title
    lists: dict[str, list[Row]]  # item, score, source, chance, reason, because, and perhaps title
    group: str | None  # in an experiment


def view_users(
    run: Run, config: Config, users: list[str], tables: dict[str, str], limit: int
) -> list[UserView]:
    """Returns those of `users` who have a main list. `tables` has each list's table."""
    rows = {name: _by_user(run, table, users) for name, table in tables.items()}
    rated, unrated = (_by_user(run, name, users) for name in ("ratings", "unrated"))
    views, liked = [], {}
    for user in filter(rows[MAIN].get, users):
        own = {name: row for name, by_user in rows.items() for row in by_user[user]}
        history = _history(rated[user], unrated[user])
        liked[user] = [row["item"] for row in history if _is_liked(row, run)][:MOST_LIKED]
        lists = {name: _entries(run.manifest, name, row)[:limit] for name, row in own.items()}
        group = next(filter(None, (row.get("group") for row in own.values())), None)
        views.append(UserView(user, len(rated[user]), history[:limit], lists, group))
    _add_reasons_and_titles(run, config, views, liked)
    return views


def _by_user(run: Run, table: str, users: list[str]) -> dict[str, list[Row]]:
    found: dict[str, list[Row]] = {user: [] for user in users}
    for row in run.rows_with(table, "user", users):
        found[row["user"]].append(row)
    return found


def _is_liked(row: Row, run: Run) -> bool:
    return row["rating"] is not None and row["rating"] > run.manifest.neutral_rating


def _history(rated: list[Row], unrated: list[Row]) -> list[Row]:
    """The latest items come first, or without times the highest rated. Unrated ones come last."""
    rated = sorted(rated, key=lambda row: (-row["rating"], row["item"]))
    rated.sort(key=lambda row: row.get("time") or 0, reverse=True)
    return [
        {"item": row["item"], "rating": row.get("rating")}
        | ({"time": f"{row['time']:%Y-%m-%d %H:%M}"} if row.get("time") else {})
        for row in rated + sorted(unrated, key=lambda row: row["item"])
    ]


def _entries(manifest: Manifest, name: str, listed: Row) -> list[Row]:
    names = {"items": "item", "scores": "score", "sources": "source", "strategies": "strategy"}
    columns = {key: listed[column] for column, key in names.items() if column in listed}
    entries = (
        dict(zip(columns, each, strict=True)) for each in zip(*columns.values(), strict=True)
    )
    return [entry | {"chance": _chance(manifest, name, entry)} for entry in entries]


def _chance(manifest: Manifest, name: str, entry: Row) -> float | None:
    """Returns the share of the ranker's examples with such a score that were liked."""
    ranker, source = manifest.ranker_summary(name) or manifest.ranker, entry["source"]
    if manifest.serving or not (ranker and ranker.chances and source in ranker.used):
        return None
    if source == "new_releases" and not ranker.ranks_new_items:  # a rule has inserted it
        return None
    scores, chances = np.array(ranker.chances).T
    return float(np.interp(entry["score"], scores, chances))


def _add_reasons_and_titles(
    run: Run, config: Config, views: list[UserView], liked: dict[str, list[str]]
) -> None:
    entries = [(view.user, row) for view in views for row in chain(*view.lists.values())]
    rows = [row for _, row in entries] + [row for view in views for row in view.history]
    ids = [*(row["item"] for row in rows), *chain(*liked.values())]
    leads = lead_ids(run, ids)
    reasons, titles = Reasons(run, [*leads.values()]), stored_titles(run, config, ids)
    for user, row in entries:
        latest = {leads[item]: item for item in reversed(liked[user])}  # of each group
        own = [leads[item] for item in liked[user] if latest[leads[item]] == item]
        listed = leads[row["item"]]
        reason, lead = reasons.for_entry(listed, row["source"], own, listed == row["item"])
        item = lead and latest[lead]
        row |= {
            "reason": f"{reason} {titles.get(item) or item}" if item else reason,
            "because": item,
        }
    for row in rows if config.catalogue else ():
        row["title"] = titles.get(row["item"])
