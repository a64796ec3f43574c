"""Prepares an evaluation: splits the log, encodes the training part, and stores the test pairs."""

import logging
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import partial

import numpy as np

from recsys_spark.config.evaluation import DAYS_BETWEEN_NIGHTS
from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.event_tables import seen_pairs
from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.histories import EVERY_EVENT, behaviour_mask
from recsys_spark.engine.base import Engine, Table
from recsys_spark.errors import InputError
from recsys_spark.evaluation import by_group, hits
from recsys_spark.evaluation.splits import Parts, split_at, split_for_testing, split_for_validation
from recsys_spark.ingest.event_log import EventLog, goes_by_times, read_log
from recsys_spark.ingest.impressions import storing as impressions
from recsys_spark.ingest.ratings import as_rating, neutral_stars, rule_for
from recsys_spark.ingest.source import Window
from recsys_spark.ingest.stage import unfiltered_ratings
from recsys_spark.ingest.storing import record_log, store_catalogue, store_encoded, store_ratings
from recsys_spark.progress import Progress
from recsys_spark.recommend.list_tables import LONGEST_EXTERNAL
from recsys_spark.recommend.loading import load_side_tables
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.runs.datasets import engine_for, open_dataset
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.results import SplitFacts
from recsys_spark.runs.store import Run
from recsys_spark.tables.failures import explaining_read_failures

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Test:
    """The held-out pairs that one list could have got right."""

    pairs: Table  # user, item, rating, day, relevant
    facts: SplitFacts

    def relevant(self) -> Table:
        return _relevant(self.pairs)

    def wanted(self) -> Table:
        """Returns each test user's relevant items. Columns: user, wanted."""
        return self.relevant().select("user", "item").group_by("user", "wanted")


@dataclass(frozen=True)
class Holdout(Test):
    """The main list's test, and what lists are made with."""

    data: Dataset  # the training part, on the engine that suits its size
    side_tables: SideTables
    tests: dict[str, Test] = field(default_factory=dict)  # of each list that has any, by name


def hold_out(
    run: Run,
    config: Config,
    day: date | None,
    progress: Progress,
    validation: bool = False,
    of_run: Run | None = None,
) -> Holdout:
    """Splits the source, then ingests and encodes the training part into `run`.

    With `validation`, the held-out pairs are cut from the training part, and the test is unused.
    `of_run` is the run that is being evaluated, which may have impressions that their log lacks.
    """
    with ExitStack() as caches:
        with progress.timing("ingest", run.manifest.seconds), explaining_read_failures():
            log = caches.enter_context(closing(read_log(run.folder.spark, config, day)))
            log.check(config)
            log = log.in_process_if_small()
            split = _closing(split_for_testing(log, config), log, caches)
            if validation:
                split = _closing(split_for_validation(split, config), log, caches)
            has_ranker = config.has_rankers and not validation
            blocks, tests = _ingest(run, split, config, has_ranker, caches, of_run)
        return _encoded(run, config, blocks, tests, progress)


def hold_out_nights(
    run: Run, config: Config, day: date | None, progress: Progress
) -> Generator[tuple[Run, Holdout], None, None]:
    """As `hold_out`, for each of `evaluate.nights`. Only the last is kept, in `run`."""
    nights, days = config.evaluate.nights, config.evaluate.test_days or DAYS_BETWEEN_NIGHTS
    if nights == 1:
        yield run, hold_out(run, config, day, progress)
        return
    with progress.timing("read", {}), explaining_read_failures():
        log = read_log(run.folder.spark, _reaching_back(config, nights * days), day)
    with closing(log):
        log.check(config)
        log = log.in_process_if_small()
        for back in reversed(range(nights)):
            night = Run(run.folder / "night", Manifest(run_id=run.id)) if back else run
            test_days = Window.ending(log.window.end - timedelta(back * days), days)
            with ExitStack() as caches:
                with (
                    progress.timing(f"ingest {test_days.start}", night.manifest.seconds, "ingest"),
                    explaining_read_failures(),
                ):
                    split = split_at(log, config, test_days, "evaluate.nights or test_days")
                    made = _ingest(
                        night, _closing(split, log, caches), config, config.has_rankers, caches
                    )
                holdout = _encoded(night, config, *made, progress)
            yield night, holdout
            (run.folder / "night").delete()


def _reaching_back(config: Config, days: int) -> Config:
    """The config with a window so many days longer, if one read can then serve every night."""
    source, recommend = config.source, config.recommend
    if not (source.window_days and goes_by_times(config)):
        return config
    longer = {
        "source": source.model_copy(update={"window_days": source.window_days + days}),
        "recommend": recommend.model_copy(update={"seen_days": (recommend.seen_days or 1) + days}),
    }
    return config.model_copy(update=longer)


def _closing(split: Parts, log: EventLog, caches: ExitStack) -> Parts:
    for part in split.logs_beside(log):
        caches.callback(part.close)
    return split


def _ingest(
    run: Run,
    split: Parts,
    config: Config,
    keep_events: bool,
    caches: ExitStack,
    of_run: Run | None = None,
) -> tuple[UserBlocks, dict[str, Test]]:
    """Stores both parts. Returns the training pairs, and each list's test."""
    split = replace(split, train=split.train.in_process_if_small())
    keep_events = keep_events or config.any_list_has("only_seen")
    record_log(run, split.train)
    run.manifest.log_ratings = config.ratings.takes_log
    if config.impressions and split.kind == "time":  # or their clicks would give away test pairs
        impressions.store_log(run, config.impressions, split.train, of_run)
    blocks = caches.enter_context(closing(store_ratings(run, split.train, config, keep_events)))
    engine = blocks.blocks.engine
    with _test_pairs(split, run.manifest.neutral_rating, config) as rated:
        tests = {MAIN: _store_test(run, engine, rated, split, config, MAIN)}
        for name in config.lists:
            try:
                tests[name] = _store_test(run, engine, rated, split, config, name)
            except InputError as error:
                _log.warning("The carousel %s is not measured. %s", name, error)
    return blocks, tests


def _encoded(
    run: Run,
    config: Config,
    blocks: UserBlocks,
    tests: dict[str, Test],
    progress: Progress,
) -> Holdout:
    with progress.timing("encode", run.manifest.seconds):
        store_encoded(run, config, blocks, keep_days=True)
        compares_content = any(
            each.spec.reads_catalogue for each in config.compared_models().values()
        )
        if config.learns_from_catalogue or compares_content:
            store_catalogue(run, config)
    data = open_dataset(run, engine_for(run))
    for test in tests.values():
        unknown = _relevant(test.pairs).join(data.items.table.select(item="id"), "item", "anti")
        test.facts.unknown_pairs = unknown.count()
    tables = load_side_tables(run, data, config)
    users = data.users.size + (tables.audience.count() if tables.audience else 0)
    length = sum(
        max(each.k, config.tune.k, *config.evaluate.k) + LONGEST_EXTERNAL * bool(each.external)
        for each in config.served_lists().values()
    )
    data = open_dataset(run, engine_for(run, entries=users * length))
    return Holdout(tests[MAIN].pairs, tests[MAIN].facts, data, tables, tests)


def engine_for_metrics(run: Run, facts: SplitFacts, k: int) -> Engine:
    """A test that is small is measured in process, however large the training part is."""
    return run.spark_engine.for_size(facts.relevant_pairs, 0, facts.test_users * k)


def _relevant(pairs: Table) -> Table:
    return pairs.where("relevant", True, True)


def _store_test(
    run: Run, engine: Engine, pairs: Table, split: Parts, config: Config, name: str
) -> Test:
    unrated, settings = run.table("unrated", engine), config.served_lists()[name]
    trained = run.table("ratings", engine).select(*unrated.columns).union(unrated)
    known = trained.select("user").distinct().select("user", known="user")
    # With `exclude_seen: false`, a seen pair stays in the test only in a split by time.
    seen_by = behaviour_mask(settings.seen_behaviours, list(run.manifest.behaviours))
    seen = seen_pairs(trained, seen_by or EVERY_EVENT)
    groups = split.train.groups
    if groups:
        pairs, seen = by_group.matchable_pairs(pairs, trained, groups, settings, seen_by)
    if settings.only_seen and split.kind != "time":
        raise InputError("only_seen can be measured only on later days, in a split by time.")
    if settings.only_seen:
        pairs = pairs.join(seen, ["user", "item"], "semi")
    elif settings.exclude_seen or split.kind != "time":
        pairs = pairs.join(seen, ["user", "item"], "anti")
    pairs = by_group.once_each(pairs, groups) if groups else pairs
    pairs = pairs.join(known, "user", "inner" if config.evaluate.new_users == "skip" else "left")
    flagged = pairs.map(hits.with_known, f"{hits.TEST_PAIRS}, known bool")
    pairs = run.save("test" if name == MAIN else f"tests/{name}", flagged)
    users = _relevant(pairs).select("user", "known").distinct()
    test_users, new_users = users.count(), users.where("known", False, False).count()
    cold_served = config.any_list_has("audience", "friends", "segments", "availability")
    if test_users == (0 if cold_served else new_users):
        raise InputError(
            "No user of the training data has a relevant test item that is "
            f"{'their own' if settings.only_seen else 'new to them'}. Check "
            "ratings.target, evaluate.min_rating and that the ids match, or hold out more, or "
            "split another way."
        )
    facts = SplitFacts(
        kind=split.kind,
        first_test_day=split.test_days.start if split.test_days else None,
        last_test_day=split.test_days.end if split.test_days else None,
        training_ratings=run.manifest.counts["ratings"],
        test_users=test_users,
        new_users=new_users,
        relevant_pairs=_relevant(pairs).count(),
    )
    return Test(pairs.drop("known"), facts)


@contextmanager
def _test_pairs(split: Parts, neutral: float, config: Config) -> Iterator[Table]:
    """Rates the test events as labels are rated, with no filter but the block lists."""
    ratings = split.test.ratings.model_copy(update={"half_life_days": None})
    # The test file has its own `ratings` section.
    if ratings != config.ratings.model_copy(update={"half_life_days": None}):
        neutral = as_rating(neutral_stars(split.test.events, ratings, implicit=False), ratings)
    least = config.evaluate.min_rating
    if least is None:
        least = np.nextafter(np.float32(neutral if ratings.column else 0), np.float32("inf"))
    rule = rule_for(ratings, split.test.window, 0.0, split.test.behaviours)
    with unfiltered_ratings(split.test, rule.for_labels()) as pairs:
        yield pairs.map(partial(hits.as_test_pairs, least), hits.TEST_PAIRS)
