"""`ItemContent`: what the catalogue says about each item, by index and on the driver.

A table of content has a row for each `id`, and any of these columns:

    categories, labels_<attribute>   lists of text
    number_<attribute>               the value of an attribute that is a number
    released                         the day since 1970
    text_<column>                    plain text, which `words.with_terms` turns into terms_<column>
"""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys_spark.engine import arrow
from recsys_spark.engine.base import Table
from recsys_spark.engine.in_process import InProcess
from recsys_spark.kernels.arrays import Doubles, Floats, Ints
from recsys_spark.kernels.lists import Ragged
from recsys_spark.kernels.objective import Csr

CATEGORIES, RELEASED = "categories", "released"
LABELS, NUMBER, TEXT, TERMS = "labels_", "number_", "text_", "terms_"

MOST_NEW_ITEMS = 500_000  # without a rating, on the driver
ANY_ITEM = 0  # a term that no vector has. A caller adds it to let every user match an item.

_WEIGHTS = {CATEGORIES: 0.3, TERMS + CATEGORIES: 0.15}  # any other column has 1
_FEWEST_TERMS, _MOST_TERMS, _TERMS_OF_ALL_ITEMS = 8, 128, 16_000_000


def column_for(prefix: str, name: str) -> str:
    """Returns the name under which a column of the user's catalogue is stored."""
    return prefix + re.sub(r"\W+", "_", name.strip().lower())


def attribute_columns(columns: list[str], prefix: str) -> dict[str, str]:
    """Maps each attribute that has LABELS, or else a NUMBER, to its column."""
    found = {each.removeprefix(prefix): each for each in columns if each.startswith(prefix)}
    if prefix == LABELS and CATEGORIES in columns:
        return {"main category" if "category" in found else "category": CATEGORIES} | found
    return found


def rows_for(content: Table, ids: pa.Array) -> pa.RecordBatch:
    """Collects the rows of those of `ids` that the table has."""
    if content.fits_the_driver():
        rows = content.collect()
        return rows.filter(pc.is_in(rows["id"], ids))
    return content.join(InProcess().table(pa.table({"id": ids})), "id", "semi").collect()


def newest_ids(content: Table) -> pa.Array:
    """Collects the ids in order. Of over MOST_NEW_ITEMS, the latest releases are kept."""
    keys = content.select(*(name for name in (RELEASED, "id") if name in content.columns))
    if len(found := keys.collect(MOST_NEW_ITEMS + 1)) > MOST_NEW_ITEMS:
        together = keys.with_constants(all=pa.scalar(0, pa.int32()))
        newest = together.group_by("all", "id", MOST_NEW_ITEMS, descending=True)
        found = arrow.explode(newest.collect(), "id")
    return found["id"].sort()


def numbered_labels(labels: pa.Array) -> Ragged:
    """Numbers lists of text from 0, in the order in which the labels first occur."""
    return Ragged(
        arrow.list_indptr(labels), labels.flatten().dictionary_encode().indices.to_numpy()
    )


@dataclass(frozen=True)
class ItemContent:
    """`rows` has the rated items in index order, and then some new ones, which have no rating.

    It holds terms in place of text. An item that the catalogue lacks has only its id.
    """

    rows: pa.RecordBatch
    rated: int

    @classmethod
    def for_items(cls, described: pa.RecordBatch, rated: pa.Array, new: pa.Array) -> "ItemContent":
        ids = pa.concat_arrays([rated, new])
        rows = described.take(pc.index_in(ids, described["id"]))
        return cls(arrow.with_columns(rows, id=ids), len(rated))

    @property
    def ids(self) -> pa.Array:
        return self.rows["id"]

    def days_since_release(self, day: int) -> Doubles:
        """Returns each item's age on that day, or NaN if its release is unknown."""
        if RELEASED not in self.rows.schema.names:
            return np.full(len(self.rows), np.nan)
        return day - arrow.to_numpy(self.rows[RELEASED].cast(pa.float64()))

    @cached_property
    def vectors(self) -> Csr:
        """Each item's TF-IDF vector of unit length, without the terms that no other item has.

        Terms are weighted by the rated items alone, so a new item changes no other's cosines.
        """
        from recsys_spark.kernels.merging import heaviest_entries  # numba is slow to import

        names = self.rows.schema.names
        columns = [*attribute_columns(names, LABELS).values()]
        columns += [name for name in names if name.startswith(TERMS)]
        reserved = sparse.csr_array((len(self.rows), ANY_ITEM + 1), dtype=np.float32)
        parts = [self._tf_idf(name) * np.float32(_WEIGHTS.get(name, 1)) for name in columns]
        matrix = sparse.hstack([reserved, *parts], format="csr")
        matrix.data /= _row_lengths(Csr.from_scipy(matrix))
        is_shared = np.bincount(matrix.indices, minlength=matrix.shape[1]) > 1
        is_shared[ANY_ITEM] = True
        most = np.clip(_TERMS_OF_ALL_ITEMS // self.rated, _FEWEST_TERMS, _MOST_TERMS)
        return heaviest_entries(Csr.from_scipy(matrix[:, np.flatnonzero(is_shared)]), int(most))

    def _tf_idf(self, name: str) -> sparse.csr_array:
        """A text has unit length. Labels reach that only if they are as rare as can be."""
        is_text = name.startswith(TERMS)
        if is_text:
            indptr, hashes = arrow.unpack_cells(self.rows[name].fill_null(b""), "<i4")
            terms: Ints = pa.array(hashes).dictionary_encode().indices.to_numpy()
        else:
            indptr, terms = numbered_labels(self.rows[name])
        width, lengths = int(terms.max(initial=0)) + 1, np.diff(indptr)
        items_with = np.bincount(terms[: indptr[self.rated]], minlength=width)
        rarities = np.log((self.rated + 1) / (np.maximum(items_with, 1) + 0.5))
        weights = rarities.astype(np.float32)[terms]
        if is_text:
            weights /= _row_lengths(Csr(indptr, terms, weights))
        else:
            weights /= np.log((self.rated + 1) / 1.5) * np.sqrt(lengths).repeat(lengths)
        return sparse.csr_array((weights, terms, indptr), (len(self.rows), width))


def _row_lengths(rows: Csr) -> Floats:
    """Returns, for each entry, the Euclidean length of its row."""
    squares = np.bincount(rows.owners(), rows.ratings**2, rows.size)
    return np.sqrt(squares, dtype=np.float32).repeat(np.diff(rows.indptr))
