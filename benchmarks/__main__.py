"""python -m benchmarks SUITE. Run nothing beside it. See docs/reference/performance.md."""

import argparse
import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks import report, tables
from benchmarks.contenders import (
    Figures,
    Peers,
    default_job,
    duckdb,
    median_of,
    ours,
    with_carousels,
)
from benchmarks.libraries import LIBRARIES
from benchmarks.tables import Size

SIZES = {
    "quick": Size(users=20_000, items=3_000, pairs=500_000),
    "standard": Size(users=200_000, items=30_000, pairs=10_000_000),
    "tenfold": Size(users=2_000_000, items=30_000, pairs=100_000_000),
    "many-users": Size(users=5_000_000, items=30_000, pairs=15_000_000, id_length=32),
}
LARGE_LOGS = {
    "100k-items": Size(users=1_000_000, items=100_352, pairs=15_000_000),
    "1m-items": Size(users=1_000_000, items=1_003_520, pairs=15_000_000),
    "10m-users": Size(users=10_000_000, items=1_003_520, pairs=150_000_000),
}
PUBLIC = {"gowalla": tables.gowalla, "brunch": tables.brunch}
SMALL_DRIVER = (
    "spark.spark.master=local-cluster[2,1,4096]",
    "spark.spark.driver.memory=1g",
    "spark.spark.executor.memory=4g",
)
TWO_EXECUTORS = (
    "spark.spark.master=local-cluster[2,1,4096]",
    "spark.spark.driver.memory=2g",
    "spark.spark.executor.memory=4g",
)


def table_for(suite: str, folder: Path) -> Path:
    if suite in LARGE_LOGS:
        return tables.large_log(folder, LARGE_LOGS[suite])
    if suite not in PUBLIC:
        return tables.synthetic(folder, SIZES[suite])
    if "RECSYS_SPARK_DATASETS" not in os.environ:
        raise SystemExit(f"Set RECSYS_SPARK_DATASETS to the folder that holds {suite}/.")
    return PUBLIC[suite](folder, Path(os.environ["RECSYS_SPARK_DATASETS"]))


def contenders(
    suite: str, table: Path, work: Path, blocks: int | None
) -> dict[str, Callable[[], Figures]]:
    if suite in LARGE_LOGS:
        catalogue = json.dumps({"path": str(table / "catalogue.parquet"), "item": "item"})
        carousel = f"catalogue={catalogue}", "lists.cheap={where: price < 0.3, k: 20}"
        return {"first-night": partial(default_job, table, work, 1, *TWO_EXECUTORS, *carousel)}
    if suite == "tenfold":
        return {"als": partial(ours, table, work)}
    if suite == "many-users":
        job = partial(ours, table, work, *SMALL_DRIVER, "model.iterations=3", "recommend.k=20")
        return {"als": job, "two-stage": partial(job, "ranker.name=gbdt")}

    def timed(*overrides: str) -> Figures:
        log = f"source.path={tables.with_times(table)}", "source.time=time"
        return ours(table, work, *log, *overrides)

    def with_groups(night: Callable[..., Figures]) -> Figures:
        return night(f"catalogue={json.dumps(tables.grouped_catalogue(table))}")

    peers = Peers(table, work)
    nights = {
        "first-night": partial(default_job, table, work, 1),
        "later-night": partial(default_job, table, work, 2),
    }
    if suite == "brunch":
        articles = {"path": str(table / "articles.parquet"), "item": "item_id"}
        authors = f"catalogue={json.dumps(articles | {'attributes': 'author'})}"
        return {
            "stock": partial(peers.stock, blocks, 20),
            "als": partial(ours, table, work),
            **nights,
            **{f"{name}-authors": partial(night, authors) for name, night in nights.items()},
        }
    its_blocks = [f"model.blocks={blocks}"] if blocks else []
    return {
        "stock": partial(peers.stock, blocks),  # first, since it stops without native BLAS
        "als": partial(ours, table, work),
        "als-warm-up": partial(ours, table, work, "spark.spark.recsys.warmUp=true"),
        "als-timed": timed,
        **nights,
        **{f"{name}-groups": partial(with_groups, night) for name, night in nights.items()},
        "carousels": lambda: timed(*with_carousels(tables.shop_tables(table))),
        "later-night-carousels": lambda: default_job(
            table, work, 2, *with_carousels(tables.shop_tables(table))
        ),
        "als-csv": lambda: ours(table, work, f"source.path={tables.as_csv(table)}"),
        "duckdb": partial(duckdb, table, work),
        "als-cholesky": partial(ours, table, work, "model.solver=cholesky"),
        "als-shuffle": partial(ours, table, work, "model.exchange=shuffle"),
        "als-unmapped": partial(ours, table, work, "spark.spark.recsys.mappedFiles=false"),
        "item_cf": partial(ours, table, work, "model.name=item_cf"),
        "user_cf": partial(ours, table, work, "model.name=user_cf"),
        "mllib_als": partial(ours, table, work, "model.name=mllib_als", *its_blocks),
        **{name: partial(peers.library, name) for name in LIBRARIES},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=[*SIZES, *LARGE_LOGS, *PUBLIC])
    parser.add_argument("--only", nargs="+", metavar="CONTENDER", help="default: all of them")
    parser.add_argument("--stock-blocks", type=int, help="default: the fastest of three counts")
    parser.add_argument("--rounds", type=int, default=1, help="alternating runs of each")
    parser.add_argument("--folder", type=Path, default=Path("out/bench"))
    arguments = parser.parse_args()
    folder = arguments.folder.resolve() / arguments.suite
    table = table_for(arguments.suite, folder / "table")
    runs = contenders(arguments.suite, table, folder / "work", arguments.stock_blocks)
    if unknown := set(arguments.only or ()) - set(runs):
        parser.error(f"unknown contender {unknown.pop()}; choose from {', '.join(runs)}")
    results, saved = {}, folder / f"results-{time.strftime('%Y%m%d-%H%M%S')}.json"
    rounds = defaultdict(list)
    for name in list(arguments.only or runs) * arguments.rounds:
        print(f"Running {name}", file=sys.stderr, flush=True)
        rounds[name].append(runs[name]())
        results[name] = median_of(rounds[name])
        saved.write_text(json.dumps({k: asdict(v) for k, v in results.items()}, indent=1))
    print(report.tables(results))
    report.draw_chart(results, saved.with_suffix(".png"))
    print(f"\nSaved {saved}, and a chart beside it.")


if __name__ == "__main__":
    main()
