"""The names of the tables of lists that a run serves, and that every export is made from."""

from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.runs.manifest import Manifest

RECOMMENDATIONS, CAROUSELS, FALLBACKS = "recommendations", "lists", "fallbacks"
BY_STORE = "by_store"  # the folder of the tables that a reader asks by a store's name
# The tables with a list for each item, and the setting of `recommend` that asks for each.
OF_ITEMS = {"similar": "similar_items", "bought_together": "bought_together"}
BESIDE_THE_MAIN_LIST = CAROUSELS, FALLBACKS, BY_STORE, *OF_ITEMS  # the other folders of lists


def list_table(name: str) -> str:
    """Returns the name of the table that holds the main list or a carousel."""
    return RECOMMENDATIONS if name == MAIN else f"{CAROUSELS}/{name}"


def by_store_table(name: str) -> str:
    """Returns the per-store table of the main list, a carousel, or one of OF_ITEMS."""
    return f"{BY_STORE}/{name}"


def list_name(table: str) -> str:
    """Returns the list that a table belongs to: `again` for lists/again or by_store/again."""
    return MAIN if table == RECOMMENDATIONS else table.rpartition("/")[2]


def short_name(table: str) -> str:
    """Returns the name that a table's exports carry, such as `again` for lists/again."""
    return table.rpartition("/")[2] + f"_{BY_STORE}" * table.startswith(f"{BY_STORE}/")


def configured_tables(config: Config) -> list[str]:
    lists = config.served_lists()
    of_items = [table for table, key in OF_ITEMS.items() if getattr(config.recommend, key)]
    by_store = [name for name, settings in lists.items() if settings.availability]
    by_store += of_items * (MAIN in by_store)
    return [*map(list_table, lists), *of_items, *map(by_store_table, by_store)]


def run_tables(run: Manifest) -> list[str]:
    settings = run.config.get("recommend", {})
    of_items = [table for table, key in OF_ITEMS.items() if settings.get(key)]
    return [*map(list_table, (MAIN, *run.carousels)), *of_items, *map(by_store_table, run.by_store)]


def written_rows(run: Manifest, table: str) -> int | None:
    """Returns how many rows the run wrote to a table of lists or of items."""
    if table == RECOMMENDATIONS or table.startswith(f"{CAROUSELS}/"):
        return run.counts.get("lists")
    if table.startswith(f"{BY_STORE}/"):
        return run.by_store[list_name(table)].rows
    return run.counts.get(f"{table}_lists", run.counts.get("items"))
