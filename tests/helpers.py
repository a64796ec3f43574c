"""Small tools that tests share, and the slow, obvious twins that results are checked against."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from recsys_spark.arrow import Batches
from recsys_spark.config.schema import Config
from recsys_spark.encoding.stage import encode
from recsys_spark.ingest.failures import explaining_read_failures
from recsys_spark.ingest.stage import rate, read_log

ROOT = Path(__file__).parent.parent
TOY = {
    "source": {"path": str(ROOT / "data/toy.csv"), "user": "user", "item": "item"},
    "ratings": {"column": "rating"},
}


def config_of(source=None, **sections):
    source = source or {"path": "unused.csv"}
    source = {"user": "user", "item": "item"} | source
    return Config.model_validate({"source": source, "output": {"path": "unused"}} | sections)


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(file)


def ingested(spark, source, day=None, **sections):
    """The ratings as {(user, item): rating}, the unrated pairs, and the counts."""
    config = config_of(source, **sections)
    with explaining_read_failures():
        log = read_log(spark, config, day)
        rated = rate(log, config, keep_in_memory)
    ratings = {(user, item): rating for user, item, rating in rated.ratings.collect()}
    return ratings, set(map(tuple, rated.unrated.collect())), log.census.counts() | rated.counts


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
    return encode(Batches.of(ratings), Batches.of(ratings.limit(0)), 0.0, keep_in_memory)


def keep_in_memory(_, frame):
    return frame.localCheckpoint()


def vectors_of(frame):
    return np.array([features for _, features in sorted(frame.collect())])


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
    """The normal equations as docs/algorithm.md writes them, in double precision."""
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
