"""Small tools that tests share, and the slow, obvious twins that results are checked against."""

from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import ir_measures
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from recsys_spark.cli import main
from recsys_spark.config.schema import Config
from recsys_spark.dataset.encoding import encode
from recsys_spark.engine.base import Table
from recsys_spark.engine.spark.engine import SparkEngine, from_frame, to_frame
from recsys_spark.engine.spark.resources import shared_folder
from recsys_spark.ingest.event_log import read_log
from recsys_spark.ingest.stage import group_pairs, rate
from recsys_spark.tables.failures import explaining_read_failures

ROOT = Path(__file__).parent.parent
SHORTCUTS = "spark.recsys.mappedFiles", "spark.recsys.inProcess"
TOY = {
    "source": {"path": str(ROOT / "data/toy.csv"), "user": "user", "item": "item"},
    "ratings": {"column": "rating"},
}


def config_of(source=None, **sections):
    source = source or {"path": "unused.csv"}
    source = {"user": "user", "item": "item"} | source
    return Config.model_validate({"source": source, "output": {"path": "unused"}} | sections)


@contextmanager
def as_on_a_cluster(spark):
    """Sends every array, table and task through Spark, and plans queries adaptively."""
    spark.sparkContext._conf.setAll([(key, "false") for key in SHORTCUTS])
    spark.conf.set("spark.sql.adaptive.enabled", "true")
    try:
        assert shared_folder(spark.sparkContext) is None
        yield
    finally:
        spark.sparkContext._conf.setAll([(key, "true") for key in SHORTCUTS])
        spark.conf.set("spark.sql.adaptive.enabled", "false")


@contextmanager
def setting(spark, key, value):
    old = spark.conf.get(key, None)
    spark.conf.set(key, value)
    try:
        yield
    finally:
        spark.conf.unset(key) if old is None else spark.conf.set(key, old)


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(file)


def ingested(spark, source, day=None, **sections):
    return ingested_by(spark, config_of(source, **sections), day)


def ingested_by(spark, config, day=None):
    """The ratings as {(user, item): rating}, the unrated pairs, and the counts."""
    stored = {}

    def store(name, table):
        stored[name] = [row for rows in table.partitions().collect() for row in rows.to_pylist()]

    with explaining_read_failures(), closing(read_log(spark, config, day)) as log:
        log.check(config)
        rated = rate(log, config, store)
        rated.pairs.close()
    ratings = {(row["user"], row["item"]): row["rating"] for row in stored["ratings"]}
    unrated = {(row["user"], row["item"]) for row in stored["unrated"]}
    return ratings, unrated, log.row_counts.counts() | rated.counts


def encoded(spark, matrix, order=None):
    """A SciPy matrix with no empty row or column, encoded so that indices are its own."""
    matrix = matrix.tocoo()
    table = pd.DataFrame(
        {
            "user": [f"u{row:06}" for row in matrix.row],
            "item": [f"i{column:06}" for column in matrix.col],
            "rating": matrix.data.astype(np.float32),
        }
    )
    rows = (table if order is None else table.iloc[order]).itertuples(index=False, name=None)
    ratings = spark.createDataFrame(rows, "user string, item string, rating float").cache()
    return encoded_pairs(ratings, ratings.limit(0).drop("rating"))


def encoded_pairs(ratings, unrated):
    with closing(group_pairs(ratings, unrated)) as pairs:
        return encode(pairs, 0.0, keep_in_memory)


def keep_in_memory(_, table):
    return from_frame(to_frame(table).localCheckpoint())


def on_engine(data, engine):
    """The same dataset on another engine, or on one with another budget."""

    def moved(table):
        return engine.table(to_frame(table) if isinstance(engine, SparkEngine) else table)

    maps = {
        side: replace(getattr(data, side), table=moved(getattr(data, side).table))
        for side in ("users", "items")
    }
    return replace(data, **maps, histories=moved(data.histories), item_stats=moved(data.item_stats))


def with_shared_limit(data, shared_bytes):
    return on_engine(
        data, SparkEngine(data.engine.spark, replace(data.engine.budget, shared_bytes=shared_bytes))
    )


def vectors_of(table):
    rows = (table if isinstance(table, Table) else from_frame(table)).collect()
    return np.array(rows.sort_by(rows.schema.names[0])[1].to_pylist())


def synthetic_ratings(users, items, seed, density=0.15, signed=False):
    """Low-rank tastes. Every user and item has a rating; `signed` adds negative and zero ones."""
    random = np.random.default_rng(seed)
    taste = random.normal(size=(users, 4)) @ random.normal(size=(4, items))
    taste += random.gumbel(size=taste.shape)
    rated = taste > np.quantile(taste, 1 - density)
    rated[np.arange(users), random.integers(items, size=users)] = True
    rated[random.integers(users, size=items), np.arange(items)] = True
    rows, columns = np.nonzero(rated)
    values = random.integers(-2 if signed else 1, 6, len(rows)).astype(np.float32)
    return sparse.csr_array((values, (rows, columns)), shape=(users, items))


def dense_half_step(matrix, sources, objective):
    """The normal equations as docs/reference/algorithm.md writes them, in double precision."""
    matrix, sources = sparse.csr_array(matrix), sources.astype(float)
    rank = sources.shape[1]
    solved = np.zeros((matrix.shape[0], rank))
    for row in range(matrix.shape[0]):
        part = slice(matrix.indptr[row], matrix.indptr[row + 1])
        y, r = sources[matrix.indices[part]], matrix.data[part].astype(float)
        if objective.implicit:
            a = sources.T @ sources + (y.T * objective.alpha * abs(r)) @ y
            b, n = ((1 + objective.alpha * r) * (r > 0)) @ y, (r > 0).sum()
        else:
            a, b, n = y.T @ y, r @ y, len(r)
        ridge = objective.regularization * (n if objective.scale_by_count else 1)
        solved[row] = np.linalg.lstsq(a + ridge * np.eye(rank), b, rcond=None)[0]
    return solved


def brute_force_lists(scores, allowed, k):
    """Each row's best allowed columns, ties to the lower."""
    return [
        sorted(np.flatnonzero(may).tolist(), key=lambda item: (-row[item], item))[:k]
        for row, may in zip(scores, allowed, strict=True)
    ]


def read_table(run, name):
    return pd.read_parquet(Path(run.folder.shown) / name)


def lists_of(run):
    table = read_table(run, "recommendations")
    return {user: list(items) for user, items in zip(table["user"], table["items"], strict=True)}


def trec_metrics(lists, wanted, k):
    """Each test user's metrics by ir-measures, and F1 from those."""
    names = {"nDCG": "ndcg", "AP": "map", "P": "precision", "R": "recall", "Success": "hit_rate"}
    measures = {ir_measures.parse_measure(f"{theirs}@{k}"): ours for theirs, ours in names.items()}
    truth = {user: dict.fromkeys(items, 1) for user, items in wanted.items()}
    ranked = {user: {item: -1.0 * at for at, item in enumerate(lists[user])} for user in lists}
    found = {ours: dict.fromkeys(wanted, 0.0) for ours in names.values()}
    for each in ir_measures.iter_calc(measures, truth, {u: r for u, r in ranked.items() if r}):
        found[measures[each.measure]][each.query_id] = each.value
    found = {name: np.array(list(values.values())) for name, values in found.items()}
    both = found["precision"] + found["recall"]
    found["f1"] = 2 * found["precision"] * found["recall"] / np.where(both, both, 1)
    return {f"{name}@{k}": values for name, values in found.items()}


def dense_similarities(values, present, similarity, shrink, zeros_count):
    """Between rows, as docs/reference/algorithm.md writes them. 0 for rows that share no column."""
    found = np.zeros((len(values), len(values)))
    for a, b in zip(*np.nonzero(present @ present.T), strict=True):
        both = present[a] & present[b]
        x, y = (values[row] if zeros_count else values[row, both] for row in (a, b))
        trust = both.sum() / (both.sum() + shrink)
        if similarity == "cosine":
            norms = np.linalg.norm(values[a]) * np.linalg.norm(values[b])
            found[a, b] = x @ y / (norms + shrink) if norms else 0
        elif similarity == "jaccard":
            found[a, b] = both.sum() / ((present[a] | present[b]).sum() + shrink)
        elif similarity == "euclidean":
            squares = (x - y) ** 2
            found[a, b] = trust / (1 + np.sqrt(squares.sum() if zeros_count else squares.mean()))
        elif x.std() and y.std():
            found[a, b] = trust * np.corrcoef(x, y)[0, 1]
    np.fill_diagonal(found, 0)
    return np.maximum(found, 0)


def log_file(folder, matrix):
    """A source section for the matrix as Parquet: user, item and rating."""
    entries = matrix.tocoo()
    ids = {"user": entries.row.astype(str), "item": entries.col.astype(str)}
    pd.DataFrame(ids | {"rating": entries.data}).to_parquet(folder / "log.parquet")
    return {"path": str(folder / "log.parquet"), "user": "user", "item": "item"}


def invoke(capsys, *arguments):
    """The command's exit status, standard output and standard error."""
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return ended.value.code, *capsys.readouterr()


def daily_log(folder, days=16, rows=300, last_day_rows=300):
    """A source section for a synthetic log whose last day is 2026-03-16."""
    random = np.random.default_rng(0)
    back = np.repeat(np.arange(days), [last_day_rows, *[rows] * (days - 1)])
    users = random.integers(200, size=len(back))
    log = {
        "user": users.astype(str),
        "item": (users % 4 * 50 + random.integers(60, size=len(back))).astype(str),
        "time": pd.Timestamp("2026-03-16") - pd.to_timedelta(back, "D"),
    }
    pd.DataFrame(log).to_parquet(folder / "log.parquet", coerce_timestamps="ms")
    columns = {name: name for name in log}
    return {"path": str(folder / "log.parquet"), "window_days": 14, **columns}


def documented(page, after):
    """The text of the first code block that follows `after` on that page of the manual."""
    text = (ROOT / "docs" / page).read_text()
    return text[text.index(after) :].split("```")[1].partition("\n")[2]
