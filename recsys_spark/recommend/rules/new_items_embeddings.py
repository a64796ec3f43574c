"""Estimates embeddings for unrated items, by ridge regression from categories and keywords."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from recsys_spark.dataset.stage import Encoded
from recsys_spark.engine import arrow
from recsys_spark.errors import ConfigError
from recsys_spark.kernels.arrays import Doubles, Floats
from recsys_spark.models.base import Model
from recsys_spark.models.factors import width_of
from recsys_spark.recommend.side_tables import SideTables

# The most unrated items, and rated training examples, that the driver collects.
MOST_NEW_ITEMS = 500_000
_MOST_EXAMPLES = 200_000

_RIDGE = 20


def unrated_items(data: Encoded, side_tables: SideTables) -> DataFrame:
    """Returns the eligible catalogue items that have no rating. Columns: id, labels.

    Items without labels are left out, since there is nothing to estimate their embeddings from.
    """
    return _new(data, side_tables).where(F.size("labels") > 0)


def _new(data: Encoded, side_tables: SideTables) -> DataFrame:
    return side_tables.eligible(_labelled(side_tables).join(data.items.table, "id", "left_anti"))


def place(data: Encoded, model: Model, side_tables: SideTables) -> pa.RecordBatch | None:
    """Returns the unrated items with estimated embeddings, or None if there are none.

    Columns, as `NewItemsStep` takes them: index, id, popularity, features.
    """
    new = arrow.collect(unrated_items(data, side_tables).limit(MOST_NEW_ITEMS + 1))
    if new is None:
        return None
    if len(new) > MOST_NEW_ITEMS:
        raise ConfigError(
            f"The catalogue has over {MOST_NEW_ITEMS:,} items without a rating. Leave the old ones "
            "out with recommend.allow, or with catalogue.sql."
        )
    rated = data.items.table.join(model.item_embeddings, "index").join(_labelled(side_tables), "id")
    known = arrow.collect(rated.orderBy(F.xxhash64("id"), "id").limit(_MOST_EXAMPLES))
    if known is None:
        raise ConfigError("No rated item is in the catalogue. Check that its ids are the source's.")
    new, vocabulary = new.sort_by("id"), pc.unique(known["labels"].flatten())
    vectors = arrow.matrix_of(known["features"], width_of(model.summary))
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


def _labelled(side_tables: SideTables) -> DataFrame:
    """Returns each item's categories and keywords in one array. Columns: id, labels."""
    assert side_tables.content
    # The prefix keeps a category distinct from a keyword with the same text.
    marked = F.transform("categories", lambda name: F.concat(F.lit("|"), name))
    return side_tables.content.select("id", F.concat(marked, "keywords").alias("labels"))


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
