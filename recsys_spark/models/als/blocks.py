"""Builds both sides' in-blocks and out-blocks, once, from the users' histories.

    histories -> shuffle -> user blocks' matrices -> shuffle -> item blocks' matrices

A block's matrix has the other side's indices as columns. Its in-block is that matrix with the
columns renumbered to positions among the vectors that the block receives. Each block also sends its
distinct columns to the blocks that own them, and those requests form the out-blocks.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys_spark.dataset.histories import unpack
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Cache, Partitions, Records, Table
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.kernels import long_rows
from recsys_spark.kernels.arrays import Floats, Ints, stable_order
from recsys_spark.kernels.objective import Csr, Loss, Objective, initial_vectors
from recsys_spark.models.als.layout import BlockLayout


class InBlock(NamedTuple):
    """A block's ratings. A column is a position among the vectors that the block receives.

    Vectors arrive in index order. Sharing delivers all of them, and a shuffle only those that
    the block requested.
    """

    rows: Csr
    days: Floats | None = None  # of each rating, for a time-aware model


class Solved(NamedTuple):
    """A block's vectors after a half-step, and their loss."""

    vectors: Floats
    loss: Loss


class Vectors(NamedTuple):
    """Message: the vectors that one block needs from the block `source`."""

    source: int
    vectors: Floats


class PartialEquations(NamedTuple):
    """Message: what the block `source` adds to the equations of one long row."""

    source: int
    row: int
    equations: long_rows.Equations


class SendVectors(NamedTuple):
    """Out-block entry: the block `destination` needs the vectors at these positions."""

    destination: int
    positions: Ints

    def message(self, source: int, vectors: Floats, _: Objective) -> Vectors:
        return Vectors(source, vectors.take(self.positions, axis=0))


class SendEquations(NamedTuple):
    """Out-block entry: a long row of the block `destination` has ratings at these positions."""

    destination: int
    row: int
    positions: Ints
    ratings: Floats
    days: Floats | None = None

    def message(self, source: int, vectors: Floats, objective: Objective) -> PartialEquations:
        equations = long_rows.partial_equations(
            vectors, self.positions, self.ratings, objective, self.days
        )
        return PartialEquations(source, self.row, equations)


class OutBlock(NamedTuple):
    """Lists what a block must send to the other side's blocks in each half-step."""

    entries: list[SendVectors | SendEquations]


# The norm of a new user's initial vector in a warm start. It is small so as to add no noise, but
# not zero, or a group of new users with only new items would stay at zero.
_NEWCOMER_LENGTH = 0.01

# A block's ratings as a CSR matrix. For a time-aware model, a second matrix with the same entries
# holds their days.
Matrices = list[sparse.csr_matrix]
Matrix = Callable[[int, Records], Matrices]  # builds them from the pieces sent to the block


@dataclass(frozen=True)
class Side:
    """The cached blocks of the users, or of the items."""

    layout: BlockLayout
    in_blocks: Partitions[Any]
    arrays: ArrayFolder
    out_blocks: Partitions[Any] | None = None  # a side that is shared whole needs none

    def build(self) -> None:
        """Fills the cache. Left to the first half-step, that takes a second worker in each task."""
        for blocks in filter(None, (self.in_blocks, self.out_blocks)):
            blocks.compute()


@dataclass(frozen=True)
class Blocks:
    users: Side
    items: Side
    _histories: Partitions[Any]

    def first_user_vectors(
        self, objective: Objective, rank: int, seed: int, warm: bool
    ) -> Partitions[Any]:
        """Returns each user block's initial vectors: random, or the earlier model's if `warm`."""
        return self._histories.map_blocks(partial(_first_vectors, objective, rank, seed, warm))


class _Histories(NamedTuple):
    """Some of the histories of one user block."""

    batch: pa.RecordBatch

    @property
    def columns(self) -> Ints:
        return unpack(self.batch, "items")[1]


class _Columns(NamedTuple):
    """The ratings that one user block gave to one item block."""

    source: int
    rows: Ints  # item indices
    columns: Ints  # user indices
    values: list[Floats]  # the ratings, and any days


def build_blocks(
    rows: Table, origin: float, users: BlockLayout, items: BlockLayout, cache: Cache
) -> Blocks:
    """Builds both sides' blocks from `Dataset.training_rows`, less `origin` in each rating."""
    user_pieces = rows.partitions().flat_map(partial(_cut_histories, users)).shuffle(users.blocks)
    user_matrix = partial(_user_matrix, origin, items)
    columns = user_pieces.map_blocks(partial(_cut_columns, user_matrix, users, items))
    item_pieces = columns.shuffle(items.blocks)
    item_matrix = partial(_item_matrix, users, items)

    def side(own: BlockLayout, other: BlockLayout, pieces: Partitions[Any], matrix: Matrix) -> Side:
        in_blocks = pieces.map_blocks(partial(_in_block, matrix, other, cache.arrays))
        return Side(own, cache.keep(in_blocks), cache.arrays)

    def requests(pieces: Partitions[Any], sources: BlockLayout) -> Partitions[Any]:
        return pieces.map_blocks(partial(_requests, sources)).shuffle(sources.blocks)

    def with_out_blocks(own: Side, *entries: Partitions[Any]) -> Side:
        out_blocks = entries[0].map_blocks(_out_block, *entries[1:])
        return replace(own, out_blocks=cache.keep(out_blocks))

    user_side = side(users, items, user_pieces, user_matrix)
    item_side = side(items, users, item_pieces, item_matrix)
    if users.shuffled:
        entries = [requests(item_pieces, users)]
        if len(items.long_rows):
            entries.append(user_pieces.map_blocks(partial(_long_row_shares, user_matrix, items)))
        user_side = with_out_blocks(user_side, *entries)
    if items.shuffled:
        item_side = with_out_blocks(item_side, requests(user_pieces, items))
    return Blocks(user_side, item_side, user_pieces)


def _cut_histories(users: BlockLayout, batch: pa.RecordBatch) -> Iterator[tuple[int, _Histories]]:
    indices = batch["index"].to_numpy()
    order = np.argsort(indices)
    for block, part in users.split(indices[order]):
        yield block, _Histories(batch.take(order[part]))


def _histories_in_order(records: Records, *columns: str) -> pa.RecordBatch:
    table = pa.Table.from_batches([piece.batch for piece in records[_Histories]])
    in_order = table.select(columns).take(np.argsort(table["index"].to_numpy()))
    return in_order.combine_chunks().to_batches()[0]


def _user_matrix(origin: float, items: BlockLayout, _: int, records: Records) -> Matrices:
    timed = "days" in records[_Histories][0].batch.schema.names
    users = _histories_in_order(records, "items", "ratings", *["days"] * timed)
    indptr, indices = unpack(users, "items")
    values = [unpack(users, "ratings")[1] - np.float32(origin)]
    if timed:
        values.append(unpack(users, "days")[1].astype(np.float32))
    shape = len(users), items.size
    matrices = [sparse.csr_matrix((each, indices.copy(), indptr), shape) for each in values]
    for matrix in matrices:
        matrix.sort_indices()  # float sums depend on their order, and Spark's row order varies
    return matrices


def _first_vectors(
    objective: Objective, rank: int, seed: int, warm: bool, _: int, records: Records
) -> list[Solved]:
    factors = initial_vectors(_histories_in_order(records, "key")["key"].to_numpy(), rank, seed)
    vectors = objective.first_user_vectors(factors * np.float32(_NEWCOMER_LENGTH if warm else 1))
    if warm:
        start = _histories_in_order(records, "start")["start"]
        width = rank + 2 * bool(objective.biases)
        given = start.is_valid().to_numpy(zero_copy_only=False)
        vectors[given, :width] = arrow.to_matrix(start, width)[given]
    return [Solved(vectors, Loss(0.0, 0.0))]


def _cut_columns(
    matrix: Matrix, users: BlockLayout, items: BlockLayout, block: int, records: Records
) -> Iterator[tuple[int, _Columns]]:
    by_item = [each.tocsc().tocoo() for each in matrix(block, records)]
    short = ~np.isin(by_item[0].col, items.long_rows) if len(items.long_rows) else slice(None)
    item, user = by_item[0].col[short], by_item[0].row[short] + np.int32(users.bounds[block])
    values = [each.data[short] for each in by_item]
    for destination, part in items.split(item):
        yield destination, _Columns(block, item[part], user[part], [each[part] for each in values])


def _item_matrix(users: BlockLayout, items: BlockLayout, block: int, records: Records) -> Matrices:
    first, stop = map(int, items.bounds[block : block + 2])
    shape = stop - first, users.size
    pieces = sorted(records[_Columns], key=lambda piece: piece.source)
    if not pieces:  # it has only long rows, so neither ratings nor days
        return [sparse.csr_matrix(shape, dtype=np.float32)] * 2
    _, item, user, values = zip(*pieces, strict=True)
    cells = np.concatenate(item) - first, np.concatenate(user)
    columns = map(np.concatenate, zip(*values, strict=True))
    matrices = [sparse.coo_matrix((each, cells), shape) for each in columns]
    for matrix in matrices:
        matrix.has_canonical_format = True  # or a repeated pair's ratings would be summed
    return [matrix.tocsr() for matrix in matrices]


def _in_block(
    matrix: Matrix, sources: BlockLayout, arrays: ArrayFolder, block: int, records: Records
) -> list[InBlock]:
    ratings, *days = matrix(block, records)
    rows = Csr.from_scipy(ratings)
    if sources.shuffled:
        rows = rows._replace(indices=_dense_ranks(rows.indices))
    return [InBlock(Csr(*map(arrays.put, rows)), *(arrays.put(each.data) for each in days))]


def _requests(
    sources: BlockLayout, block: int, records: Records
) -> Iterator[tuple[int, SendVectors]]:
    """Tells each source block which of its vectors this block needs."""
    columns = (piece.columns for piece in records[_Histories] + records[_Columns])
    needed = _distinct(np.concatenate([np.empty(0, np.int32), *columns]))
    for source, part in sources.split(needed):
        yield source, SendVectors(block, (needed[part] - sources.bounds[source]).astype(np.int32))


def _long_row_shares(
    matrix: Matrix, items: BlockLayout, block: int, records: Records
) -> Iterator[SendEquations]:
    """Yields a user block's ratings of each long item row, as entries for its own out-block."""
    matrices = [each.tocsc() for each in matrix(block, records)]
    by_item = Csr.from_scipy(matrices[0])
    for item, owner in zip(items.long_rows, items.find_blocks(items.long_rows), strict=True):
        part = slice(by_item.indptr[item], by_item.indptr[item + 1])
        row = int(item - items.bounds[owner])
        values = (each.data[part] for each in matrices)
        yield SendEquations(int(owner), row, by_item.indices[part], *values)


def _out_block(_: int, records: Records) -> list[OutBlock]:
    return [OutBlock(records[SendVectors] + records[SendEquations])]


def _distinct(indices: Ints) -> Ints:
    """Returns np.unique(indices), using NumPy's vectorised sort rather than its hash table."""
    ordered = np.sort(indices)
    return ordered[np.diff(ordered, prepend=np.int32(-1)) != 0]


def _dense_ranks(indices: Ints) -> Ints:
    """Returns the position of each index among the distinct ones, in ascending order."""
    if indices.max(initial=0) < len(indices):  # a table of all indices is then no larger
        return (np.cumsum(np.bincount(indices) > 0, dtype=np.int32) - 1)[indices]
    order, ranks = stable_order(indices), np.empty_like(indices)
    ranks[order] = np.cumsum(np.diff(indices[order], prepend=np.int32(-1)) != 0) - 1
    return ranks
