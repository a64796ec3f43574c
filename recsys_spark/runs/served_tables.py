"""The names of the tables of lists that a run serves, and that every export is made from."""

from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.runs.manifest import Manifest

RECOMMENDATIONS, CAROUSELS, FALLBACKS = "recommendations", "lists", "fallbacks"
# The tables with a list for each item, and the setting of `recommend` that asks for each.
OF_ITEMS = {"similar": "similar_items", "bought_together": "bought_together"}


def table_of(name: str) -> str:
    """The table of the main list, or of a carousel."""
    return RECOMMENDATIONS if name == MAIN else f"{CAROUSELS}/{name}"


def short_name(table: str) -> str:
    """What the names of its exports have, besides the main list's: `again` for lists/again."""
    return table.rpartition("/")[2]


def of_config(config: Config) -> list[str]:
    of_items = [table for table, key in OF_ITEMS.items() if getattr(config.recommend, key)]
    return [*map(table_of, config.served_lists()), *of_items]


def of_run(run: Manifest) -> list[str]:
    settings = run.config.get("recommend", {})
    of_items = [table for table, key in OF_ITEMS.items() if settings.get(key)]
    return [*map(table_of, (MAIN, *run.carousels)), *of_items]


def written_rows(run: Manifest, table: str) -> int | None:
    """The rows of a table of lists, or of another table with a row for each item."""
    if table == RECOMMENDATIONS or table.startswith(f"{CAROUSELS}/"):
        return run.counts.get("lists")
    return run.counts.get(f"{table}_lists", run.counts.get("items"))
