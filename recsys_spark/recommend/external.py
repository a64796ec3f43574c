"""Stores another system's lists for an experiment or an evaluation, after the list's rules."""

from dataclasses import replace

from pyspark.sql import DataFrame

from recsys_spark.config.inputs import ExternalLists
from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.spark.engine import from_frame, to_frame
from recsys_spark.ingest.block_lists import without_ids
from recsys_spark.ingest.external_lists import read_lists
from recsys_spark.models.popular import Popular
from recsys_spark.recommend.list_tables import LONGEST_EXTERNAL
from recsys_spark.recommend.requests import Recommender
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.storing import store_lists, stored_before
from recsys_spark.runs.store import Run
from recsys_spark.tables.failures import explaining_read_failures

_AS_THEY_ARE = {"only_seen": False, "exclude_seen": False, "fill": False, "sink_after": 0}
_AS_THEY_ARE |= dict.fromkeys(["continue_watching", "fresh", "explore", "min_item_ratings"], 0)
_AS_THEY_ARE |= dict.fromkeys(["new_items_share", "recent_releases_share"], 0)


def store_external(
    run: Run,
    place: str,
    config: Config,
    name: str,
    external: ExternalLists,
    key: str,
    side_tables: SideTables,
    data: Dataset,
) -> DataFrame:
    """Stores them as the table `place`, under the rules of the list `name`.

    Nothing is added to them, and seen items stay. Columns: user, items, scores, sources.
    """
    settings = config.served_lists()[name].model_copy(update=_AS_THEY_ARE | {"external": external})
    tables = side_tables.for_list(name)
    has_rules = any(
        [tables.stores, tables.groups, settings.reorderings(), config.lists_left_out(name)]
    )
    blocked = to_frame(tables.blocked_users) if tables.blocked_users else None

    def eligible(ids: DataFrame) -> DataFrame:
        return to_frame(tables.passing(from_frame(ids)))

    with explaining_read_failures():
        longest = max(settings.k, LONGEST_EXTERNAL) if has_rules else settings.k
        theirs = read_lists(run.folder.spark, external, key, longest, eligible)
        theirs = run.write(place, without_ids(theirs, ["user"], blocked))
    if not has_rules:
        return theirs
    places = {name: f"{place}_ruled"}
    tables = replace(tables, external=from_frame(theirs.select("user", "items")), carousels={})
    popular, earlier = (
        Recommender(data, Popular().empty_model(data)),
        stored_before(run, config, places),
    )
    store_lists(
        run, config, tables, popular, places, earlier, {name: settings}, with_fallbacks=False
    )
    return run.read(places[name]).drop("date", "run_id").where("size(items) > 0")
