"""Stores another system's lists for an experiment or an evaluation, after the list's rules."""

from dataclasses import replace

from pyspark.sql import DataFrame

from recsys_spark.config.inputs import ExternalLists
from recsys_spark.config.schema import Config
from recsys_spark.dataset.stage import Encoded
from recsys_spark.ingest.block_lists import without_ids
from recsys_spark.ingest.external_lists import read_lists
from recsys_spark.models.popular import Popular
from recsys_spark.recommend.list_tables import LONGEST_EXTERNAL
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.runs.store import Run
from recsys_spark.stages import lists
from recsys_spark.tables.failures import explaining_read_failures

_AS_THEY_ARE = {"only_seen": False, "exclude_seen": False, "fill": False, "sink_after": 0}
_AS_THEY_ARE |= dict.fromkeys(["fresh", "new_items_share", "explore", "min_item_ratings"], 0)


def store(
    run: Run,
    place: str,
    config: Config,
    name: str,
    external: ExternalLists,
    key: str,
    side_tables: SideTables,
    data: Encoded,
) -> DataFrame:
    """Stores them as the table `place`, under the rules of the list `name`.

    Nothing is added to them, and seen items stay. Columns: user, items, scores, sources.
    """
    settings = config.served_lists()[name].model_copy(update=_AS_THEY_ARE | {"external": external})
    tables = side_tables.of_list(name)
    has_rules = tables.stores or settings.reorderings() or config.left_out_of(name)
    with explaining_read_failures():
        longest = max(settings.k, LONGEST_EXTERNAL) if has_rules else settings.k
        theirs = read_lists(run.folder.spark, external, key, longest, tables.eligible)
        theirs = run.write(place, without_ids(theirs, ["user"], tables.blocked_users))
    if not has_rules:
        return theirs
    places = {name: f"{place}_ruled"}
    tables = replace(tables, external=theirs.select("user", "items"))
    how = lists.stored_before(run, config, places), data, Popular().model_of(data), {name: settings}
    lists.store(run, config, replace(tables, carousels={}), places, *how, with_fallbacks=False)
    return run.read(places[name]).drop("date", "run_id").where("size(items) > 0")
