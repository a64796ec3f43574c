"""Prepares an evaluation: splits the log, encodes the training part, and stores the test pairs."""

import logging
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from datetime import date, timedelta

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.evaluation import DAYS_BETWEEN_NIGHTS
from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.dataset.grouping import UserBlocks
from recsys_spark.dataset.histories import EVERY_EVENT, mask_of
from recsys_spark.errors import InputError
from recsys_spark.evaluation.splits import Split, split_at, split_for_testing, split_for_validation
from recsys_spark.ingest.event_log import EventLog, goes_by_times, read_log
from recsys_spark.ingest.ratings import as_rating, neutral_stars, rule_for, seen_pairs
from recsys_spark.ingest.source import Window
from recsys_spark.ingest.stage import unfiltered_ratings
from recsys_spark.progress import Progress
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.runs.manifest import Manifest
from recsys_spark.runs.results import SplitFacts
from recsys_spark.runs.store import Run
from recsys_spark.stages import impressions, steps
from recsys_spark.tables.failures import explaining_read_failures

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Test:
    """The held-out pairs that one list could have got right."""

    pairs: DataFrame  # user, item, rating, day, relevant
    facts: SplitFacts

    def wanted(self) -> DataFrame:
        """Returns each test user's relevant items. Columns: user, wanted."""
        relevant = self.pairs.where("relevant")
        return relevant.groupBy("user").agg(F.collect_list("item").alias("wanted"))


@dataclass(frozen=True)
class Holdout(Test):
    """The main list's test, and what lists are made with."""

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
        with progress.timing("ingest", run.manifest.seconds), _drawing(run):
            log = caches.enter_context(closing(read_log(run.folder.spark, config, day)))
            log.check(config)
            split = _closing(split_for_testing(log, config, run.write), log, caches)
            if validation:
                split = _closing(split_for_validation(split, config, run.write), log, caches)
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
        for back in reversed(range(nights)):
            night = Run(run.folder / "night", Manifest(run_id=run.id)) if back else run
            test_days = Window.ending(log.window.end - timedelta(back * days), days)
            with ExitStack() as caches:
                with (
                    progress.timing(f"ingest {test_days.start}", night.manifest.seconds, "ingest"),
                    _drawing(night),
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


def _closing(split: Split, log: EventLog, caches: ExitStack) -> Split:
    for part in split.logs_beside(log):
        caches.callback(part.close)
    return split


def _ingest(
    run: Run,
    split: Split,
    config: Config,
    keep_events: bool,
    caches: ExitStack,
    of_run: Run | None = None,
) -> tuple[UserBlocks, dict[str, Test]]:
    """Stores both parts. Returns the training pairs, and each list's test."""
    keep_events = keep_events or config.any_list_has("only_seen")
    steps.record_log(run, split.train)
    run.manifest.log_ratings = config.ratings.takes_log
    if config.impressions and split.kind == "time":  # or their clicks would give away test pairs
        impressions.store_log(run, config.impressions, split.train, of_run)
    blocks = caches.enter_context(
        closing(steps.store_ratings(run, split.train, config, keep_events))
    )
    with _test_pairs(split, run.manifest.neutral_rating, config) as rated:
        tests = {MAIN: _store_test(run, rated, split, config, MAIN)}
        for name in config.lists:
            try:
                tests[name] = _store_test(run, rated, split, config, name)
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
        steps.store_encoded(run, config, blocks, keep_days=True)
    items = run.read("items").selectExpr("id as item")
    for test in tests.values():
        test.facts.unknown_pairs = (
            test.pairs.where("relevant").join(items, "item", "left_anti").count()
        )
    return Holdout(tests[MAIN].pairs, tests[MAIN].facts, steps.side_tables(run, config), tests)


@contextmanager
def _drawing(run: Run) -> Iterator[None]:
    """Explains read failures, and afterwards deletes a random split's temporary tables."""
    with explaining_read_failures():
        yield
    for name in ("test_draw", "validation_draw"):
        (run.folder / name).delete()


def _store_test(run: Run, pairs: DataFrame, split: Split, config: Config, name: str) -> Test:
    unrated, settings = run.read("unrated"), config.served_lists()[name]
    trained = run.read("ratings").select(unrated.columns).union(unrated)
    known = trained.select("user", F.lit(True).alias("known")).distinct()
    # With `exclude_seen: false`, a seen pair stays in the test only in a split by time.
    seen_by = mask_of(settings.seen_behaviours, list(run.manifest.behaviours))
    seen = seen_pairs(trained, seen_by or EVERY_EVENT)
    if settings.only_seen and split.kind != "time":
        raise InputError("only_seen can be measured only on later days, in a split by time.")
    if settings.only_seen:
        pairs = pairs.join(seen, ["user", "item"], "left_semi")
    elif settings.exclude_seen or split.kind != "time":
        pairs = pairs.join(seen, ["user", "item"], "left_anti")
    pairs = pairs.join(known, "user", "inner" if config.evaluate.new_users == "skip" else "left")
    pairs = run.write(
        "test" if name == MAIN else f"tests/{name}",
        pairs.withColumn("known", F.col("known").isNotNull()),
    )

    users = pairs.where("relevant").groupBy("user", "known").count()
    totals = users.agg(F.count("*"), F.count_if(~F.col("known")), F.sum("count")).collect()[0]
    cold_served = config.any_list_has("audience", "friends", "segments", "availability")
    if totals[0] == (0 if cold_served else totals[1]):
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
        test_users=totals[0],
        new_users=totals[1],
        relevant_pairs=totals[2],
    )
    return Test(pairs.drop("known"), facts)


@contextmanager
def _test_pairs(split: Split, neutral: float, config: Config) -> Iterator[DataFrame]:
    """Rates the test events as labels are rated, with no filter but the block lists."""
    ratings = split.test.ratings.model_copy(update={"half_life_days": None})
    least, rating = config.evaluate.min_rating, F.col("rating")
    # The test file has its own `ratings` section.
    if ratings != config.ratings.model_copy(update={"half_life_days": None}):
        neutral = as_rating(neutral_stars(split.test.events, ratings, implicit=False), ratings)
    relevant = rating > (neutral if ratings.column else 0.0)
    if least is not None:
        relevant = rating >= F.lit(least).cast("float")
    rule = rule_for(ratings, split.test.window, 0.0, split.test.behaviours)
    with unfiltered_ratings(split.test, rule.for_labels()) as pairs:
        yield pairs.select("user", "item", "rating", "day", relevant.alias("relevant"))
