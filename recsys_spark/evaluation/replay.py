"""`evaluate`: compares models on one split or on several past nights, by the steps of a run."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from datetime import date
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from recsys_spark.config.loading import LoadedConfig
from recsys_spark.config.recommend import MAIN
from recsys_spark.config.schema import Config
from recsys_spark.engine.base import Engine, Table
from recsys_spark.evaluation import carousels
from recsys_spark.evaluation.breakdown import ndcg_by_group, wanted_with_groups
from recsys_spark.evaluation.by_group import as_groups
from recsys_spark.evaluation.comparison import ModelComparison
from recsys_spark.evaluation.holdout import engine_for_metrics, hold_out_nights
from recsys_spark.evaluation.metrics import beyond_accuracy, build_cases, case_metrics, paired_gain
from recsys_spark.ingest.catalogue import look_up_titles
from recsys_spark.progress import Progress
from recsys_spark.recommend.beyond_accuracy import ListSample
from recsys_spark.recommend.sameness import measure_sameness
from recsys_spark.report.page import write_report
from recsys_spark.runs.manifest import ListRules
from recsys_spark.runs.results import Evaluation, NightResult, Outcome, SplitFacts
from recsys_spark.runs.settings import at_snapshots
from recsys_spark.runs.store import Run, RunStore
from recsys_spark.runs.studies import remove_old_studies

_CAROUSELS = "@carousels"  # in place of a model's label

_Nights = dict[int, tuple[SplitFacts, dict[str, Outcome]]]  # of one list, by the night's number


def evaluate(
    spark: SparkSession, loaded: LoadedConfig, day: date | None, progress: Progress
) -> Run:
    """Compares the configured models, and returns a run in `evaluations/` that never goes live.

    The results are in its manifest, and its tables are those of the last night.
    """
    config = loaded.config
    config.check_installed(evaluating=True)
    look_up_titles(spark, config.catalogue, [])  # fails on a bad catalogue before any training
    runs = RunStore(spark, config.output.path)
    evaluations = RunStore(spark, config.output.path, "evaluations")
    run = evaluations.begin(None)
    manifest = run.manifest
    manifest.config, manifest.previous_run = dict(loaded.stored), runs.live_id()
    live_lists = runs.lists_of(manifest.previous_run)
    try:
        with at_snapshots(run, "evaluate"):
            manifest.evaluation = _compare(run, config, day, live_lists, progress)
    except BaseException:
        run.folder.delete()
        raise
    label, first = next(iter(manifest.evaluation.models.items()))
    manifest.status = "evaluated"
    manifest.model = first.settings if config.recommend.is_ranked else manifest.model
    manifest.ranker = first.ranker or manifest.ranker
    manifest.seconds |= first.seconds
    manifest.list_rules = ListRules(k=max(config.evaluate.k))
    top = manifest.list_rules.top
    sample = ListSample.from_lists(run.read(f"lists/{label}"), manifest.counts["lists"], top)
    manifest.lists = sample.metrics(None, [top])
    manifest.sameness = measure_sameness(run, sample)
    run.save_manifest()
    write_report(run, config, sample, f"lists/{label}")
    remove_old_studies(evaluations, config.output.keep_runs)
    return run


def _compare(
    run: Run, config: Config, day: date | None, live_lists: DataFrame | None, progress: Progress
) -> Evaluation:
    nights: dict[str, _Nights] = defaultdict(dict)
    for number, name, facts, outcomes in _nights(run, config, day, progress):
        nights[name][number] = facts, outcomes
    last = config.evaluate.nights - 1
    main = _evaluate_list(run, config, MAIN, nights.pop(MAIN), live_lists)
    main.carousels = {
        name: _evaluate_list(run, config, name, own, None)
        for name, own in nights.items()
        if last in own
    }
    return main


def _evaluate_list(
    run: Run, config: Config, name: str, nights: _Nights, live_lists: DataFrame | None
) -> Evaluation:
    outcomes, ks = nights[max(nights)][1], sorted(set(config.evaluate.k))
    tables = {label: carousels.table_name(name, label) for label in outcomes}
    split = SplitFacts.pooled([facts for facts, _ in nights.values()])
    engine = engine_for_metrics(run, split, ks[-1])
    cases = {label: _stored_cases(run, table, [*nights], engine) for label, table in tables.items()}
    for label, outcome in outcomes.items():
        lists, users = run.read(f"lists/{tables[label]}"), run.manifest.counts["lists"]
        outcome.metrics |= case_metrics(cases[label], ks)
        outcome.by_group = ndcg_by_group(cases[label], ks[-1])
        outcome.metrics |= beyond_accuracy(run, lists, users, ks, live_lists)
    metric, is_own = f"ndcg@{ks[-1]}", name in carousels.own_lists(config)
    baselines = carousels.baseline_names(config, name) if is_own else config.baselines
    baseline = max(baselines, key=lambda label: outcomes[label].metrics[metric].value)
    compared = {
        label: paired_gain(own, cases[baseline], ks[-1], max(nights) + 1)
        for label, own in cases.items()
    }
    over_external = {
        other: {
            k: paired_gain(own, cases[other], ks[-1], max(nights) + 1)[0]
            for k, own in cases.items()
            if k != other
        }
        for other in config.evaluate.lists
        if other in cases
    }
    results = [
        NightResult(
            first_test_day=facts.first_test_day,
            values={label: float(by_night[number]) for label, (_, by_night) in compared.items()},
            chosen={label: each.ranker.chosen for label, each in found.items() if each.ranker},
        )
        for number, (facts, found) in nights.items()
        if len(nights) > 1
    ]
    return Evaluation(
        split=split,
        models=outcomes,
        compared_by=metric,
        baseline=baseline,
        gains={label: gain for label, (gain, _) in compared.items() if label != baseline},
        gains_over_lists=over_external,
        nights=results,
    )


def _stored_cases(run: Run, table: str, nights: list[int], engine: Engine) -> Table:
    """Returns the cases of all nights, with a column `night`."""
    parts = (
        run.table(f"cases/{table}/night={night}", engine).with_constants(
            night=pa.scalar(night, pa.int32())
        )
        for night in nights
    )
    return reduce(lambda a, b: a.union(b), parts)


def _nights(
    run: Run, config: Config, day: date | None, progress: Progress
) -> Iterator[tuple[int, str, SplitFacts, dict[str, Outcome]]]:
    """Runs each list's models on each night, and stores their test cases in `cases/`."""
    archive = run.folder / "earlier"
    comparison = ModelComparison(
        config, progress, archive=archive if config.evaluate.nights > 1 else None
    )
    with closing(hold_out_nights(run, config, day, progress)) as nights:
        for number, (night, holdout) in enumerate(nights):
            by_list = {}
            if carousels.own_lists(config):
                before = comparison.earlier.get(_CAROUSELS)
                by_list = carousels.measure_lists(night, config, holdout, progress, before)
                comparison.remember(night, _CAROUSELS)
            if MAIN not in by_list:
                by_list[MAIN] = dict(comparison.every_one(night, holdout))
            for name, outcomes in by_list.items():
                test = holdout.tests[name]
                wanted = night.save(
                    "tests/@wanted", wanted_with_groups(test.relevant(), holdout.data)
                )
                for table in (carousels.table_name(name, label) for label in outcomes):
                    lists = night.table(f"lists/{table}", holdout.data.engine)
                    cases = build_cases(
                        as_groups(lists, holdout.data), wanted, max(config.evaluate.k)
                    )
                    run.save(f"cases/{table}/night={number}", cases)
                yield number, name, test.facts, outcomes
    archive.delete()
