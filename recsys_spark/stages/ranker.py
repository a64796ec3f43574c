"""Trains a run's second stage, and makes the lists that the run serves."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.dataset.histories import day_of
from recsys_spark.dataset.stage import Encoded
from recsys_spark.errors import InputError, TooLarge
from recsys_spark.ingest.external_lists import read_entries
from recsys_spark.models.external import External
from recsys_spark.models.spec import ModelSpec
from recsys_spark.progress import Progress
from recsys_spark.recommend.list_tables import read_filters
from recsys_spark.recommend.ranking import SecondStage
from recsys_spark.recommend.sharding import eligible_items, rules_for
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.sources import ListSource
from recsys_spark.runs.results import RankerSummary
from recsys_spark.runs.store import Run
from recsys_spark.stages import (
    earlier_models,
    kept_ranker,
    models,
    ranker_examples,
    ranker_updates,
    steps,
    stored_ranker,
)
from recsys_spark.stages.cut_off_plan import cut_offs_of
from recsys_spark.stages.ranker_examples import Memo
from recsys_spark.stages.ranker_updates import settings_hash
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.two_stage import choice, online, rankers
from recsys_spark.two_stage.broadcasting import broadcast, check_fits
from recsys_spark.two_stage.default_sources import sources_for
from recsys_spark.two_stage.item_features import item_features
from recsys_spark.two_stage.labels import AtDay, CutOff
from recsys_spark.two_stage.online import AdaptiveBlend, Learner
from recsys_spark.two_stage.rankers import Blend, Ranker

log = logging.getLogger(__name__)

_INPUTS = f"{stored_ranker.FOLDER}/inputs"
_FEWEST_USERS = 300  # `auto` does not try with fewer, since too few of them would have a hit


class _Unusable(Exception):
    """The reason why no ranker can be trained."""


def train_for_carousels(run: Run, config: Config, progress: Progress) -> None:
    """Trains a ranker for each carousel that treats seen items unlike any list before it.

    Call it before `train`, whose folders it borrows. Such a ranker is fitted afresh each night.
    """
    (run.folder / stored_ranker.OF_CAROUSELS).delete()
    run.manifest.carousel_rankers = {}
    for name, settings in config.served_lists().items():
        if name != MAIN and settings.is_ranked and config.ranker_of(name) == name:
            train(run, config.model_copy(update={"recommend": settings}), progress)
            stored_ranker.set_aside(run, name)


def train(
    run: Run,
    config: Config,
    progress: Progress,
    live: Run | None = None,
    memo: Memo | None = None,
) -> None:
    """Trains the ranker after the main model, and puts its summary in the manifest.

    It leans towards what the `live` run chose, or goes on from what that run has learned.
    """
    name, run.manifest.ranker = config.ranker.name, None
    stored_ranker.remove(run)
    if name == "none" or not config.recommend.is_ranked:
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
        stored_ranker.remove(run)


def _train(
    run: Run, config: Config, progress: Progress, live: Run | None, memo: Memo | None
) -> RankerSummary:
    _check_can_label(run, config, live)
    data, budget, main = steps.encoded(run), steps.budget(run), config.model.name
    check_fits({main: models.load(run)}, data, budget)
    with explaining_read_failures():
        side_tables = read_filters(run, data, config, _INPUTS)
    sources = sources_for(config, data.shape(), budget) | _external_sources(run, config)
    updated = live and ranker_updates.updated(run, config, live, [main, *sources], side_tables)
    learner: Learner | None
    if updated:
        ranker, (learner, summary) = None, updated
        summary.fitted_on, summary.settings = run.manifest.date, settings_hash(run, config)
    else:
        ranker, learner, summary = _fit(run, config, sources, side_tables, progress, live, memo)
    earlier = earlier_models.keep(run, config, live)
    if isinstance(learner, AdaptiveBlend):  # a source without weight stays, since it may gain some
        summary.used = [main, *sources, *earlier]
    if ranker := learner.ranker(summary.used) if learner else ranker:
        if isinstance(ranker, Blend):
            summary.importances = choice.highest_first(dict(zip(*ranker, strict=True)))
        used = {label: spec for label, spec in sources.items() if label in summary.used}
        summary.models = models.train_sources(run, used) | earlier
        check_fits(models.load_sources(run, summary.models), data, budget)
        stored_ranker.save(run, ranker, learner, item_features(data, side_tables.content))
    if summary.gain and (summary.gain.high or 0) < 0:
        first = next(iter(summary.ndcg))
        log.warning(
            "%s did worse than %s alone. Consider ranker.name: auto.", summary.chosen, first
        )
    (run.folder / _INPUTS).delete()
    return summary


def _fit(
    run: Run,
    config: Config,
    sources: dict[str, ModelSpec],
    side_tables: SideTables,
    progress: Progress,
    live: Run | None,
    memo: Memo | None,
) -> tuple[Ranker | None, Learner | None, RankerSummary]:
    """Fits a ranker to the examples of the latest cut-offs.

    With too few labels it keeps the live run's, or else `auto` chooses among the single sources.
    """
    name, seed, goes_on = config.ranker.name, config.model.seed, config.ranker_learns_nightly
    found, examples, settings = list[CutOff](), None, settings_hash(run, config)
    if not (shortage := _obstacle_to_examples(run, config)):
        found, examples = ranker_examples.gather(run, config, sources, side_tables, progress, memo)
    users, fewest = choice.users_with_hits(examples) if examples else 0, choice.FEWEST_USERS[name]
    if examples and users >= fewest:
        before = live.manifest.ranker if live else None
        ranker, summary = choice.choose(examples, name, before, seed, goes_on and name == "blend")
    else:
        shortage = (
            shortage or f"only {users} users went on to like a candidate, and it takes {fewest}"
        )
        if kept := kept_ranker.kept(run, live, settings, [config.model.name, *sources], shortage):
            return kept[0], None, kept[1]
        if not (examples and name == "auto" and users >= choice.FEWEST_FOR_A_SOURCE):
            raise _Unusable(shortage)
        ranker, summary = choice.best_source(examples, shortage)
    if ranker:
        summary.fitted_on, summary.settings = run.manifest.date, settings
    summary.cut_offs = [day_of(each.last_day) for each in found if isinstance(each, AtDay)]
    if not (ranker and goes_on):
        return ranker, None, summary
    summary.learning = ranker_updates.first_state(run, config)
    return ranker, online.started(ranker, examples.of_sources(summary.used), seed), summary


def _obstacle_to_examples(run: Run, config: Config) -> str | None:
    users = run.manifest.counts["users"]
    if config.ranker.name == "auto" and users < _FEWEST_USERS:
        return f"there are only {users} users, and it takes {_FEWEST_USERS}"
    if not cut_offs_of(run.manifest, config):
        return "the last day has over half of the events, so there is no past to learn from"
    return None


def _check_can_label(run: Run, config: Config, live: Run | None) -> None:
    has_ranker = live and live.manifest.ranked_by
    if not has_ranker and (obstacle := _obstacle_to_examples(run, config)):
        raise _Unusable(obstacle)
    if not (config.source.dated or config.recommend.exclude_seen):
        raise _Unusable("without times, it cannot learn which seen items users return to")
    lacks_days = config.source.dated and "days" not in run.read("histories").columns
    lacks_behaviours = config.recommend.seen_behaviours and not run.manifest.behaviours
    if lacks_days or lacks_behaviours or not run.has("events"):
        raise _Unusable("the run was ingested and encoded for one model")


def _external_sources(run: Run, config: Config) -> dict[str, ModelSpec]:
    """Stores the entries of each of `ranker.external`, once for all cut-offs."""
    specs: dict[str, ModelSpec] = {}
    for label, lists in config.ranker.external.items():
        key, name = f"ranker.external.{label}", f"{_INPUTS}/external/{label}"
        with explaining_read_failures():
            entries = run.write(name, read_entries(run.folder.spark, lists, key))
        known = entries.join(run.read("items"), "id", "left_semi")
        if known.join(run.read("histories"), "user", "left_semi").isEmpty():
            raise InputError(f"{key} lists no rated item for any user. Check that the ids match.")
        specs[label] = External(entries=str(run.folder / name))
    return specs


@contextmanager
def second_stage(
    run: Run, data: Encoded, config: Config, name: str, side_tables: SideTables
) -> Iterator[SecondStage | None]:
    """Yields the ranker of the main list or of a carousel, ready to send, if it has one."""
    stored = stored_ranker.load(run, config.ranker_of(name))
    rules = rules_for(config.served_lists()[name], run.manifest.model)
    if not (stored and (eligible := eligible_items(data.items, data.stats, rules, side_tables))):
        yield None
        return
    ranker, ensemble = stored
    labels = list(ensemble.sources)
    names = ListSource.names(run.manifest.model["name"], labels)
    with broadcast(ensemble, data, eligible["index"], name) as sent:
        codes = list(map(names.index, labels))
        rank = partial(rankers.ranked_lists, ranker, sent.sources, sent.context, codes)
        yield SecondStage(labels, sent.with_embeddings, rank)
