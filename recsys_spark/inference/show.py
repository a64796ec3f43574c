"""Looks up one user's history and lists in a stored run."""

from typing import Any

from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.engine.spark.lazy import Session
from recsys_spark.errors import InputError
from recsys_spark.report.users import view_users
from recsys_spark.runs.served_tables import list_table
from recsys_spark.runs.store import RunStore


def describe_user(
    session: Session, config: Config, user: str, run_id: str | None, limit: int
) -> dict[str, Any]:
    """Returns the user's `limit` latest items, and the first `limit` of each of their lists.

    An item that was filtered out, or seen before the window, has no rating.
    """
    store = RunStore(session, config.output.path)
    run = store.open(run_id) if run_id else store.open_live()
    if "recommend" not in run.manifest.seconds:
        raise InputError(f"Run {run.id} has no lists yet. Run its remaining stages first.")
    tables = {name: list_table(name) for name in (MAIN, *run.manifest.carousels)}
    if not (views := view_users(run, config, [user], tables, limit)):
        raise InputError(
            f"Run {run.id} has no list for the user {user!r}, who is blocked or has no events in "
            "the window. Ids are text: letter case and leading zeros count."
        )
    (view,) = views
    carousels = {name: entries for name, entries in view.lists.items() if name != MAIN}
    return {
        "user": user,
        "run_id": run.id,
        "date": str(run.manifest.date),
        **({"group": view.group} if view.group else {}),
        "history": view.history,
        "recommendations": view.lists[MAIN],
        **({"lists": carousels} if carousels else {}),
    }
