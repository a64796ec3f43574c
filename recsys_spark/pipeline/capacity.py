"""Finds out early that the items need several shards, though a setting needs them all in one."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple, cast

import numpy as np
from pyspark.sql import SparkSession

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.encoding import encode
from recsys_spark.engine.base import Budget
from recsys_spark.engine.spark.engine import SparkEngine
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.ingest.event_log import EventLog, read_log
from recsys_spark.ingest.stage import rate
from recsys_spark.kernels.arrays import Longs
from recsys_spark.models.base import Model, Summary
from recsys_spark.recommend.sharding import ID_BYTES, rules_for, shard_ranges
from recsys_spark.runs import models
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.runs.settings import changed_sections
from recsys_spark.runs.store import Run, RunStore
from recsys_spark.tables.failures import explaining_read_failures

log = logging.getLogger(__name__)


def settings_that_need_one_shard(config: Config) -> list[str]:
    """The config keys that work only if all items fit in one shard."""
    return list(
        dict.fromkeys(key for name in config.served_lists() for key in _keys_for(config, name))
    )


def _keys_for(config: Config, name: str) -> list[str]:
    """Those of them that concern one list."""
    settings = config.served_lists()[name]
    own = [rule.key for rule in settings.reorderings() if rule.applies_to(config)]
    own += [key for key in ("only_seen", "external") if getattr(settings, key)]
    linked = (
        other
        for other, each in config.lists.items()
        if each.leave_out and name in (other, *each.leave_out)
    )
    return [*map(settings.config_key, own), *(f"lists.{other}.leave_out" for other in linked)]


def check_source(spark: SparkSession, loaded: LoadedConfig) -> None:
    """Scans the source, and also rates it if its items are too many before the filters."""
    config, budget = loaded.config, SparkEngine(spark).budget
    widest = _Dense(config.model.spec.widest_embedding())
    try:
        with explaining_read_failures(), closing(read_log(spark, config, None)) as events:
            if not widest.fits(len(events.scanned.survey.item_ids), budget):
                with _encoded(events, config) as data:
                    _check_spec(data, config, _live_summary(spark, loaded))
    except InputError as error:  # the data may be there, or repaired, by the time of the run
        log.warning("It is unknown whether the items fit in one broadcast: %s", error)


def check_before_training(run: Run, config: Config, live: Run | None) -> None:
    """This settles it for a model with factors. Of any other, only the items' ids count."""
    if settings_that_need_one_shard(config):
        earlier = models.earlier_summary(run, live)
        _check_spec(open_dataset(run), config, earlier)


def check_main_model(run: Run, config: Config) -> None:
    """Checks a trained model whose size was unknown before."""
    if settings_that_need_one_shard(config) and not config.model.spec.widest_embedding():
        _check(open_dataset(run), models.load(run, run.spark_engine), config)


class _Dense(NamedTuple):
    """Stands in for a model that has yet to be trained, as far as `shard_ranges` reads one."""

    width: int

    def item_bytes(self, items: int) -> Longs:
        return np.full(items, 4 * self.width)

    def fits(self, items: int, budget: Budget) -> bool:
        return bool((self.item_bytes(items) + ID_BYTES).sum() <= budget.shared_bytes)


def _check_spec(data: Dataset, config: Config, earlier: Summary) -> None:
    """Choosing a rank can take a search, so it is done only if the largest one does not fit."""
    spec = config.model.spec
    if _Dense(spec.widest_embedding()).fits(data.items.size, data.engine.budget):
        return
    if spec.widest_embedding() and not getattr(spec, "rank", True):
        spec = spec.with_automatic_settings(data, earlier)
    _check(data, cast(Model, _Dense(spec.widest_embedding())), config)


def _check(data: Dataset, model: Model, config: Config) -> None:
    for name, settings in config.served_lists().items():
        fewest = rules_for(settings, config.model.spec.summary()).min_item_ratings
        if not (keys := _keys_for(config, name)) or fewest > data.item_counts.max():
            continue
        if (shards := len(shard_ranges(data, model, fewest))) > 1:
            raise ConfigError(
                f"All items must fit in one broadcast for {', '.join(keys)}, and they take "
                f"{shards}. Give the driver and the executors more memory, keep fewer items with "
                "recommend.min_item_ratings, or drop those settings."
            )


@contextmanager
def _encoded(events: EventLog, config: Config) -> Iterator[Dataset]:
    """Filters and encodes the events as a run would, and stores nothing."""
    rated = rate(events, config, lambda _, table: table)
    with closing(rated.pairs):
        yield encode(rated.pairs, rated.neutral, rule=rated.rule, groups=events.groups)


def _live_summary(spark: SparkSession, loaded: LoadedConfig) -> Summary:
    """The live model's summary, if the next run may keep its automatic settings."""
    live = RunStore(spark, loaded.config.output.path).live()
    if not live or "ratings" in changed_sections(live.manifest, loaded):
        return {}
    return models.earlier_summary(live, live)
