"""Looks up one user's history and list in a stored run."""

from itertools import chain
from typing import Any

from recsys_spark.config.schema import Config
from recsys_spark.engine.spark.lazy import Session
from recsys_spark.errors import InputError
from recsys_spark.recommend.loading import stored_titles
from recsys_spark.runs.served_tables import list_table
from recsys_spark.runs.store import Run, RunStore

Row = dict[str, Any]


def describe_user(
    session: Session, config: Config, user: str, run_id: str | None, limit: int
) -> dict[str, Any]:
    """Returns the user's `limit` highest ratings and first `limit` recommendations.

    An item that was filtered out, or seen before the window, has no rating.
    """
    store = RunStore(session, config.output.path)
    run = store.open(run_id) if run_id else store.open_live()
    if "recommend" not in run.manifest.seconds:
        raise InputError(f"Run {run.id} has no lists yet. Run its remaining stages first.")
    listed = next(iter(run.rows_with("recommendations", "user", [user])), None)
    if listed is None:
        raise InputError(
            f"Run {run.id} has no list for the user {user!r}, who is blocked or has no events in "
            "the window. Ids are text: letter case and leading zeros count."
        )
    history, recommended = _history(run, user)[:limit], _entries(listed)[:limit]
    rows = {
        name: run.rows_with(list_table(name), "user", [user]) for name in run.manifest.carousels
    }
    carousels = {name: _entries(row)[:limit] for name in rows for row in rows[name]}
    if config.catalogue:
        shown = [*history, *recommended, *chain.from_iterable(carousels.values())]
        titles = stored_titles(run, config, [row["item"] for row in shown])
        for row in shown:
            row["title"] = titles.get(row["item"])
    groups = (row.get("group") for row in (listed, *chain.from_iterable(rows.values())))
    return {
        "user": user,
        "run_id": run.id,
        "date": str(run.manifest.date),
        **({"group": group} if (group := next(filter(None, groups), None)) else {}),
        "history": history,
        "recommendations": recommended,
        **({"lists": carousels} if carousels else {}),
    }


def _history(run: Run, user: str) -> list[Row]:
    """Returns the user's items, with the highest rating first and the unrated ones last."""
    rated, unrated = (run.rows_with(name, "user", [user]) for name in ("ratings", "unrated"))
    rated.sort(key=lambda row: (-row["rating"], row["item"]))
    unrated.sort(key=lambda row: row["item"])
    return [{"item": row["item"], "rating": row.get("rating")} for row in rated + unrated]


def _entries(listed: Row) -> list[Row]:
    names = {"items": "item", "scores": "score", "sources": "source", "strategies": "strategy"}
    columns = {name: listed[column] for column, name in names.items() if column in listed}
    return [dict(zip(columns, entry, strict=True)) for entry in zip(*columns.values(), strict=True)]
