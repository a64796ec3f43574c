"""Prepares an evaluation: splits the log, encodes the training part, and stores the test pairs."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.schema import Config
from recsys_spark.errors import InputError
from recsys_spark.evaluation.splits import Split, split_for_testing, split_for_validation
from recsys_spark.ingest.event_log import read_log
from recsys_spark.ingest.ratings import as_rating, neutral_stars, rule_for
from recsys_spark.ingest.stage import unfiltered_ratings
from recsys_spark.io.tables.failures import explaining_read_failures
from recsys_spark.progress import Progress
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.runs.results import SplitFacts
from recsys_spark.runs.store import Run
from recsys_spark.stages import steps


@dataclass(frozen=True)
class Holdout:
    pairs: DataFrame  # user, item, rating, day, relevant
    facts: SplitFacts
    side_tables: SideTables

    def wanted(self) -> DataFrame:
        """Returns each test user's relevant items. Columns: user, wanted."""
        relevant = self.pairs.where("relevant")
        return relevant.groupBy("user").agg(F.collect_list("item").alias("wanted"))


def hold_out(
    run: Run, config: Config, day: date | None, progress: Progress, validation: bool = False
) -> Holdout:
    """Splits the source, then ingests and encodes the training part into `run`.

    With `validation`, the held-out pairs are cut from the training part, and the test is unused.
    """
    with ExitStack() as caches:
        with progress.timing("ingest", run.manifest.seconds), _drawing(run):
            log = caches.enter_context(closing(read_log(run.folder.spark, config, day)))
            log.check(config)
            split = split_for_testing(log, config, run.write)
            caches.callback(split.close)
            if validation:
                split = split_for_validation(split, config, run.write)
                caches.callback(split.close)
            steps.record_log(run, split.train)
            blocks = caches.enter_context(closing(steps.store_ratings(run, split.train, config)))
            with _test_pairs(split, run.manifest.neutral_rating, config) as rated:
                pairs, facts = _store_test(run, rated, split, config)
        with progress.timing("encode", run.manifest.seconds):
            steps.store_encoded(run, config, blocks)
    return Holdout(pairs, facts, steps.side_tables(run, config))


@contextmanager
def _drawing(run: Run) -> Iterator[None]:
    """Explains read failures, and afterwards deletes a random split's temporary tables."""
    with explaining_read_failures():
        yield
    for name in ("test_draw", "validation_draw"):
        (run.folder / name).delete()


def _store_test(
    run: Run, pairs: DataFrame, split: Split, config: Config
) -> tuple[DataFrame, SplitFacts]:
    seen = run.read("ratings").select("user", "item").unionByName(run.read("unrated"))
    known = seen.select("user", F.lit(True).alias("known")).distinct()
    # A seen pair stays in the test only in a split by time, and if lists may hold seen items.
    if config.recommend.exclude_seen or split.kind != "time":
        pairs = pairs.join(seen, ["user", "item"], "left_anti")
    pairs = pairs.join(known, "user", "inner" if config.evaluate.new_users == "skip" else "left")
    pairs = run.write("test", pairs.withColumn("known", F.col("known").isNotNull()))

    users = pairs.where("relevant").groupBy("user", "known").count()
    totals = users.agg(F.count("*"), F.count_if(~F.col("known")), F.sum("count")).collect()[0]
    cold_served = config.recommend.audience or config.recommend.friends or config.recommend.segments
    if totals[0] == (0 if cold_served else totals[1]):
        raise InputError(
            "No user of the training data has a relevant test item that is new to them. Check "
            "evaluate.min_rating and that the ids match, or hold out more, or split another way."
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
    return pairs.drop("known"), facts


@contextmanager
def _test_pairs(split: Split, neutral: float, config: Config) -> Iterator[DataFrame]:
    """Rates the test events without decay, and with no filter but the block lists."""
    ratings = split.test.ratings.model_copy(update={"half_life_days": None})
    least, rating = config.evaluate.min_rating, F.col("rating")
    # The test file has its own `ratings` section.
    if ratings != config.ratings.model_copy(update={"half_life_days": None}):
        neutral = as_rating(neutral_stars(split.test.events, ratings, implicit=False), ratings)
    relevant = rating > (neutral if ratings.column else 0.0)
    if least is not None:
        relevant = rating >= F.lit(least).cast("float")
    with unfiltered_ratings(split.test, rule_for(ratings, split.test.window, 0.0)) as pairs:
        yield pairs.select("user", "item", "rating", "day", relevant.alias("relevant"))
