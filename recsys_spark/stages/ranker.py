"""Trains and stores a run's second stage, and makes the lists that the run serves.

ranker/ranker.json   the blend or the trees
ranker/items/        the items' features
candidates/<label>/  each source that the ranker uses, besides the main model
"""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import pyarrow as pa

from recsys_spark.config.schema import Config, Recommend
from recsys_spark.encoding.histories import day_of
from recsys_spark.encoding.stage import Encoded
from recsys_spark.errors import TooLarge
from recsys_spark.ingest.catalogue import read_content
from recsys_spark.io.tables.failures import explaining_read_failures
from recsys_spark.io.tables.id_lists import read_ids
from recsys_spark.progress import Progress
from recsys_spark.ranker import choice, rankers
from recsys_spark.ranker.broadcasting import Ensemble, Sent, broadcast, check_fits
from recsys_spark.ranker.default_sources import sources_for
from recsys_spark.ranker.item_features import item_features
from recsys_spark.ranker.labels import AtDay
from recsys_spark.ranker.rankers import Ranker
from recsys_spark.recommend.ranking import SecondStage
from recsys_spark.recommend.sharding import eligible_items, rules_for
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.sources import ListSource
from recsys_spark.runs.manifest import ListRules
from recsys_spark.runs.results import RankerSummary
from recsys_spark.runs.store import Run
from recsys_spark.spark import arrow
from recsys_spark.stages import cut_offs, models, ranker_examples, steps
from recsys_spark.stages.ranker_examples import Memo

log = logging.getLogger(__name__)

_FILE, _ITEMS, _INPUTS = "ranker/ranker.json", "ranker/items", "ranker/inputs"
_FEWEST_USERS = 300  # `auto` does not try with fewer, since too few of them would have a hit


class _Unusable(Exception):
    """The reason why no ranker can be trained."""


def train(
    run: Run,
    config: Config,
    progress: Progress,
    live: RankerSummary | None = None,
    memo: Memo | None = None,
) -> None:
    """Trains the ranker after the main model, and puts its summary in the manifest.

    `live` is what the live run chose.
    """
    name, run.manifest.ranker = config.ranker.name, None
    _remove(run)
    if name == "none":
        return
    try:
        run.manifest.ranker = _train(run, config, progress, live, memo)
    except (_Unusable, TooLarge) as error:
        if name != "auto" and isinstance(error, TooLarge):
            raise
        main, reason = config.model.name, getattr(error, "reason", str(error))
        if name != "auto":
            log.warning("%s is served without ranker.name: %s, since %s.", main, name, reason)
        run.manifest.ranker = RankerSummary(name=name, chosen=main, reason=reason, used=[main])
        _remove(run)


def _train(
    run: Run, config: Config, progress: Progress, live: RankerSummary | None, memo: Memo | None
) -> RankerSummary:
    _check_can_label(run, config)
    data, budget, name = steps.encoded(run), steps.budget(run), config.ranker.name
    check_fits({config.model.name: models.load(run)}, data, budget)
    sources, side_tables = sources_for(config, data.shape(), budget), _side_tables(run, config)
    found, examples = ranker_examples.gather(run, config, sources, side_tables, progress, memo)
    users, fewest = choice.users_with_hits(examples) if examples else 0, choice.FEWEST_USERS[name]
    if not examples or users < fewest:
        raise _Unusable(f"only {users} users went on to like a candidate, and it takes {fewest}")

    ranker, summary = choice.choose(examples, name, live, config.model.seed)
    summary.cut_offs = [day_of(each.last_day) for each in found if isinstance(each, AtDay)]
    if ranker:
        used = {label: spec for label, spec in sources.items() if label in summary.used}
        summary.models = models.train_sources(run, used)
        check_fits(models.load_sources(run, summary.models), data, budget)
        run.write(_ITEMS, pa.Table.from_batches([item_features(data, side_tables.content)]))
        (run.folder / _FILE).write_text(rankers.as_text(ranker))
    (run.folder / _INPUTS).delete()
    return summary


def _check_can_label(run: Run, config: Config) -> None:
    users = run.manifest.counts["users"]
    if config.ranker.name == "auto" and users < _FEWEST_USERS:
        raise _Unusable(f"there are only {users} users, and it takes {_FEWEST_USERS}")
    if not (config.source.dated or config.recommend.exclude_seen):
        raise _Unusable("without times, it cannot learn which seen items users return to")
    if not cut_offs.cut_offs_of(run.manifest, config):
        raise _Unusable(
            "the last day has over half of the events, so there is no past to learn from"
        )
    lacks_days = config.source.dated and "days" not in run.read("histories").columns
    if lacks_days or not run.has("events"):
        raise _Unusable("the run was ingested and encoded for one model")


def _side_tables(run: Run, config: Config) -> SideTables:
    """Reads what decides an item's eligibility, and its categories, once for all cut-offs."""
    spark, lists, tables = run.folder.spark, config.id_lists(), {}
    with explaining_read_failures():
        for name, key in {"allowed": "recommend.allow", "denied": "recommend.deny"}.items():
            if key in lists:
                tables[name] = read_ids(spark, lists[key], key, "id")
        if config.catalogue and config.catalogue.categories:
            tables["content"] = read_content(spark, config.catalogue)
        stored = {name: run.write(f"{_INPUTS}/{name}", table) for name, table in tables.items()}
    return SideTables(**stored)


def _remove(run: Run) -> None:
    for name in ("ranker", models.SOURCES):
        (run.folder / name).delete()


def load(run: Run) -> tuple[Ranker, Ensemble] | None:
    """Returns None if the run serves its main model alone."""
    if not ((summary := run.manifest.ranker) and run.manifest.ranked_by):
        return None
    main = models.load(run)
    known = {main.summary["name"]: main} | models.load_sources(run, summary.models)
    items = arrow.collect(run.read(_ITEMS)).sort_by("index")
    ensemble = Ensemble(main, {label: known[label] for label in summary.used}, items)
    return rankers.parse((run.folder / _FILE).read_text()), ensemble


def store_lists(
    run: Run, name: str, data: Encoded, config: Recommend, side_tables: SideTables
) -> dict[str, int]:
    """As `steps.store_lists`, with the run's main model and its ranker, if it has one."""
    with _second_stage(run, data, config, side_tables) as second:
        return steps.store_lists(run, name, data, models.load(run), config, side_tables, second)


@contextmanager
def _second_stage(
    run: Run, data: Encoded, config: Recommend, side_tables: SideTables
) -> Iterator[SecondStage | None]:
    if not (stored := load(run)):
        yield None
        return
    ranker, ensemble = stored
    labels = list(ensemble.sources)
    names = ListSource.names(run.manifest.model["name"], labels)
    with sending(ensemble, data, rules_for(config, run.manifest.model), side_tables) as sent:
        codes = list(map(names.index, labels))
        rank = partial(rankers.ranked_lists, ranker, sent.sources, sent.context, codes)
        yield SecondStage(labels, sent.with_embeddings, rank)


def sending(
    ensemble: Ensemble, data: Encoded, rules: ListRules, side_tables: SideTables
) -> AbstractContextManager[Sent]:
    """Broadcasts the ensemble with only the eligible items."""
    eligible = eligible_items(data.items, data.stats, rules, side_tables)
    return broadcast(ensemble, data, eligible["index"])
