"""The stages of a run, in order, with the settings that each reads and the tables that it writes.

The commands, `--resume`, retention and withdrawal all follow from this list. `pipeline.runner` has
a method for each stage.
"""

from typing import NamedTuple


class Stage(NamedTuple):
    help: str  # of its command
    sections: tuple[str, ...]  # of the config: once the stage has run, a resumed run must keep them
    tables: tuple[str, ...]  # in the run's folder


DECLARED = {
    "ingest": Stage(
        "Begin a run: read the source, and make and filter ratings.",
        sections=("source", "ratings", "filters", "impressions"),
        tables=(
            "events",
            "event_items",
            "ratings",
            "unrated",
            "rejected",
            "activity",
            "impressions",
            "groups",
        ),
    ),
    "encode": Stage(
        "Number the run's users and items.",
        sections=(),
        tables=("users", "items", "histories", "item_stats", "member_stats", "shown"),
    ),
    "train": Stage(
        "Fit the model, and any ranker.",
        sections=("model", "candidates", "ranker", "evaluate", "experiment"),
        tables=(
            "catalogue",
            "model",
            "candidates",
            "ranker",
            "carousel_rankers",
            "examples",
            "strategies",
        ),
    ),
    "recommend": Stage(
        "Make each user's lists.",
        sections=("recommend", "lists"),
        tables=(
            "extras",
            "recommendations",
            "lists",
            "fallbacks",
            "by_store",
            "similar",
            "bought_together",
            "titles",
        ),
    ),
    "export": Stage(
        "Pass the gate, write the exports, and make the run live.", sections=(), tables=()
    ),
}

STAGES = tuple(DECLARED)
TABLES = {table for stage in DECLARED.values() for table in stage.tables}
