"""Loads again the filters that a stored run's main list was made with."""

from dataclasses import replace

from recsys_spark.config.recommend import MAIN
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.recommend.rules.registry import FILTERS
from recsys_spark.recommend.side_tables import SideTables, stored_eligibility
from recsys_spark.runs.store import Run


def stored_filters(run: Run, data: Dataset) -> SideTables:
    """Unlike `stored_eligibility`, these also judge the items that have no rating."""
    facts, tables = run.manifest.served_lists.get(MAIN), stored_eligibility(run, data.engine)
    tables = replace(tables, groups=data.groups)
    if facts:  # a run of release 0.2 has none
        denials = tuple(each for each in tables.conditions if each.is_denial)
        tables = replace(tables, conditions=denials, folders=facts.tables)
    for rule in FILTERS:
        tables = rule.restore(run, data, tables)
    return tables
