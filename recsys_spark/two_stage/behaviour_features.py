"""The features that tell a user's behaviours apart, such as a view from a purchase. In tasks."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys_spark.dataset.histories import unpack
from recsys_spark.engine import arrow
from recsys_spark.kernels.arrays import Doubles, Floats, positions_in
from recsys_spark.kernels.lists import Lookup, Ragged, row_ids, where
from recsys_spark.two_stage.retrieval import Candidates, CandidateSource


def in_feature(behaviour: str) -> str:
    """A behaviour as a feature's name has it. A colon there would mark a source's feature."""
    return f"'{behaviour.replace(': ', ':')}'"


def build_features(
    candidates: Candidates, own: Lookup, behaviours: Sequence[str]
) -> dict[str, Callable[[], Floats]]:
    """`own` finds the candidates in the users' histories."""
    if not behaviours:
        return {}
    masks, items = unpack(candidates.users.table, "behaviours")[1], candidates.items
    ratings = np.maximum(np.diff(own.entries.indptr), 1)
    features: dict[str, Callable[[], Floats]] = {}
    for number, name in enumerate(map(in_feature, behaviours)):
        has_it = masks >> number & 1 > 0
        done = where(own.entries, has_it)
        features[f"own {name}"] = partial(own.values, has_it, 0)
        of_users = {"count": np.diff(done.indptr), "rate": np.diff(done.indptr) / ratings}
        for what, values in of_users.items():
            repeat = values.astype(np.float32).repeat
            features[f"user's {what} of {name}"] = partial(repeat, np.diff(items.indptr))
        for label, found in candidates.sources.items():
            if found.source.width:
                similarity = partial(_similarity, found.source, done, items)
                features[f"{label}: similarity to the user's {name}"] = similarity
    return features


def _similarity(source: CandidateSource, done: Ragged, items: Ragged) -> Floats:
    """Scores each candidate against the mean direction of the user's eligible items in `done`."""
    positions = positions_in(source.items["index"].to_numpy(), done.items)
    done, positions = where(done, positions >= 0), positions[positions >= 0]
    vectors = arrow.to_matrix(source.items["features"].take(positions), source.width)
    sizes = np.linalg.norm(vectors, axis=1) * np.diff(done.indptr)[row_ids(done)]
    entries = 1 / (sizes + 1e-12), np.arange(len(positions)), done.indptr
    means = sparse.csr_array(entries, (len(done.indptr) - 1, len(positions))) @ vectors
    embeddings = arrow.rows_as_lists(means.astype(np.float32))
    return np.nan_to_num(source.scorer.predict(embeddings, items), copy=False)


def counts(
    size: int, behaviours: int, target: int, _: int, batches: Iterable[pa.RecordBatch]
) -> list[Doubles]:
    """Counts the users of each behaviour and item, and those of them who also have the target."""
    totals = np.zeros((2, behaviours, size))
    for users in batches:
        items, masks = (unpack(users, name)[1] for name in ("items", "behaviours"))
        for number in range(behaviours):
            has_it = masks >> number & 1 > 0
            np.add.at(totals[0, number], items[has_it], 1.0)
            np.add.at(totals[1, number], items[has_it & (masks & target > 0)], 1.0)
    return [totals]
