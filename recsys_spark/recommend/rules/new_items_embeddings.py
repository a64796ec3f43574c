"""Estimates embeddings for unrated items, by ridge regression from categories and keywords."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Table
from recsys_spark.engine.in_process import InProcess
from recsys_spark.errors import ConfigError
from recsys_spark.kernels.arrays import Doubles, Floats
from recsys_spark.models.base import Model
from recsys_spark.models.factors import FactorModel

if TYPE_CHECKING:
    from recsys_spark.recommend.side_tables import SideTables

# The most unrated items, and rated training examples, that the driver collects.
MOST_NEW_ITEMS = 500_000
_MOST_EXAMPLES = 200_000

_RIDGE = 20
_LABELLED = "id string, labels array<string>"


def place(data: Dataset, model: Model, side_tables: SideTables) -> pa.RecordBatch | None:
    """Returns the unrated items with estimated embeddings, or None if there are none.

    Items without labels are left out, since there is nothing to estimate their embeddings from.
    Columns, as `NewItemsStep` takes them: index, id, popularity, features.
    """
    assert side_tables.content and isinstance(model, FactorModel)
    unrated = side_tables.eligible(side_tables.content.join(data.items.table, "id", "anti"))
    new = unrated.map(partial(_labelled, False), _LABELLED).collect(MOST_NEW_ITEMS + 1)
    if not new:
        return None
    if len(new) > MOST_NEW_ITEMS:
        raise ConfigError(
            f"The catalogue has over {MOST_NEW_ITEMS:,} items without a rating. Leave the old ones "
            "out with recommend.allow, or with catalogue.sql."
        )
    if not (known := _examples(data, side_tables.content)):
        raise ConfigError("No rated item is in the catalogue. Check that its ids are the source's.")
    new, vocabulary = new.sort_by("id"), pc.unique(known["labels"].flatten())
    vectors = model.item_matrix(data.items.size)[known["index"].to_numpy()]
    # Estimated biases would outweigh the factors and give everyone the same items, so every new
    # item gets the mean bias.
    mean, rank = vectors.mean(axis=0), model.summary["rank"]
    weights = _ridge_regression(multi_hot(known["labels"], vocabulary), vectors - mean)
    weights[:, rank:] = 0
    placed = (mean + multi_hot(new["labels"], vocabulary) @ weights).astype(np.float32)
    columns = {
        "index": data.items.size + np.arange(len(new), dtype=np.int32),
        "id": new["id"],
        "popularity": placed[:, :rank] @ mean[:rank],  # its similarity to the average item
        "features": arrow.rows_as_lists(placed),
    }
    return pa.record_batch(columns)


def _examples(data: Dataset, content: Table) -> pa.RecordBatch:
    """Returns a sample of the rated items that the catalogue has. Columns: index, labels."""
    from recsys_spark.kernels.hashing import xxhash64  # numba is slow to import

    indices = np.flatnonzero(data.items.is_in(content))
    indices = indices[
        np.argsort(xxhash64(data.items.ids.take(indices)), kind="stable")[:_MOST_EXAMPLES]
    ]
    sample = InProcess().table(pa.table({"index": indices, "id": data.items.ids.take(indices)}))
    return sample.join(content.map(partial(_labelled, True), _LABELLED), "id").collect()


def _labelled(keep_all: bool, items: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Puts each item's categories and keywords into one list. It may drop those that have none."""
    categories, keywords = items["categories"], items["keywords"]
    # The prefix keeps a category distinct from a keyword with the same text.
    names = pa.concat_arrays(
        [pc.binary_join_element_wise("|", categories.flatten(), ""), keywords.flatten()]
    )
    owners = np.concatenate([pc.list_parent_indices(each) for each in (categories, keywords)])
    counts = np.bincount(owners, minlength=len(items))
    labels = arrow.to_lists(
        np.append(0, np.cumsum(counts)), names.take(np.argsort(owners, kind="stable"))
    )
    return [pa.record_batch({"id": items["id"], "labels": labels}).filter((counts > 0) | keep_all)]


def multi_hot(labels: pa.Array, vocabulary: pa.Array) -> sparse.csr_array:
    """Returns the multi-hot matrix of items x `vocabulary`, ignoring unknown labels."""
    columns = pc.index_in(labels.flatten(), vocabulary).fill_null(-1).to_numpy()
    cells = pc.list_parent_indices(labels).to_numpy()[columns >= 0], columns[columns >= 0]
    return sparse.csr_array((np.ones(len(cells[0])), cells), (len(labels), len(vocabulary)))


def _ridge_regression(design: sparse.csr_array, targets: Floats) -> Doubles:
    size, transposed = design.shape[1], design.T.tocsr()
    normal = LinearOperator(
        (size, size), lambda w: transposed @ (design @ w) + _RIDGE * w, dtype=float
    )
    scale = sparse.diags_array(1 / (transposed.sum(axis=1) + _RIDGE))
    return np.column_stack([cg(normal, transposed @ target, M=scale)[0] for target in targets.T])
