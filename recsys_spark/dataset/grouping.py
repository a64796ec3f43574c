"""Reads a table once, and shuffles it once, into blocks that each hold a range of users.

    table -> scan -> cached chunks -> group_by_user -> blocks

Spark handles text ids a row at a time, so tasks first pack their rows into chunks of arrays, and
only those are cached and shuffled. The scan also tells the driver the item ids and a sample of the
user ids. Blocks then refer to items by position, and cover ascending ranges of users, so that
numbering the users needs no further sort.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.user_rows import Chunk, UserRows, merged
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Budget, Cache, Engine, Partitions, Records, Shared, Table
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.errors import SOURCE_CHANGED, InputError

_ROWS_PER_CHUNK = 2_000_000
_ROWS_PER_BLOCK = 2_000_000
_SAMPLES_PER_CHUNK = 128
_MOST_ITEM_BYTES = 2**29
_MOST_ROWS_OF_A_USER = 20_000_000  # one task holds them, at about 100 bytes each


class Packed(NamedTuple):
    """What a task makes of some rows."""

    chunk: Chunk | None  # None if it keeps none of them
    tally: Counter[Any]  # any counts, which the driver gets summed
    aside: pa.Table | None = None  # rows that are kept as they are, and not grouped


class Survey(NamedTuple):
    """What the driver learns from a scan."""

    tally: Counter[Any]
    item_ids: pa.Array  # or None, if they are over the limit
    samples: list[tuple[bytes, float]]  # user ids, and the number of rows that each stands for
    columns: frozenset[str]

    def plus(self, other: "Survey") -> "Survey":
        item_ids = None
        if self.item_ids is not None and other.item_ids is not None:
            item_ids = pc.unique(pa.chunked_array([self.item_ids, other.item_ids]))
            item_ids = item_ids if item_ids.nbytes <= _MOST_ITEM_BYTES else None
        samples, columns = self.samples + other.samples, self.columns | other.columns
        return Survey(self.tally + other.tally, item_ids, samples, columns)


_NOTHING = Survey(Counter(), pa.array([], pa.string()), [], frozenset())


@dataclass(frozen=True)
class Scan:
    """A table's cached chunks. They are held until `close`."""

    packed: Partitions[Packed]
    survey: Survey
    cache: Cache

    @property
    def rows(self) -> int:
        return round(sum(weight for _, weight in self.survey.samples))

    def on(self, engine: Engine) -> "Scan":
        """Moves the chunks to the in-process engine, if `engine` is that."""
        if isinstance(self.packed.engine, type(engine)):
            return self
        return replace(self, packed=engine.partitions(self.packed.collect()))

    def close(self) -> None:
        self.cache.close()


@dataclass(frozen=True)
class UserBlocks:
    """Cached blocks, at most one in a partition, with ascending ranges of users."""

    blocks: Partitions[UserRows]
    item_ids: Shared[pa.Array]  # in order; the column `item` holds positions in it
    columns: frozenset[str]
    cache: Cache

    def select(self, some: Callable[[UserRows], UserRows]) -> "UserBlocks":
        """The rows that `some` keeps of each block. They share this cache."""
        return replace(self, blocks=self.blocks.flat_map(partial(_selected, some)))

    def close(self) -> None:
        self.cache.close()


def scan(table: Table, pack: Callable[[pa.Table], Packed]) -> Scan:
    """Reads `table`, and calls `pack` in the tasks with up to a few million rows at a time.

    The driver collects every distinct item id, and 128 user ids for each chunk.
    """
    cache = Cache(table.engine)
    with cache.closing_on_error():
        work = partial(_pack_partition, pack, cache.arrays)
        packed = cache.keep(table.partitions().map_partitions(work))
        survey = packed.map(_survey).reduce(Survey.plus, _NOTHING)
        if survey.item_ids is None:
            raise InputError(
                "The distinct item ids take over 512 MiB, which is the limit. Check the item "
                "column, or read fewer rows with source.window_days or source.where."
            )
    return Scan(packed, survey, cache)


def group_by_user(
    scanned: Scan, select: Callable[[UserRows], UserRows] | None = None
) -> UserBlocks:
    """Shuffles the chunks' rows, or those that `select` returns, to their users' blocks."""
    engine, survey = scanned.packed.engine, scanned.survey
    cache = Cache(engine)
    # Blocks made from these ones outlive this cache and still need the ids, so it doesn't own them.
    item_ids = engine.share(survey.item_ids.sort())
    first_ids = _first_users(survey.samples, engine.budget)
    pieces = scanned.packed.flat_map(partial(_pieces, select, item_ids, first_ids))
    merged_pieces = pieces.shuffle(len(first_ids) + 1).map_blocks(partial(_block, cache.arrays))
    blocks = cache.keep(merged_pieces)
    return UserBlocks(blocks, item_ids, survey.columns, cache)


def read_by_user(table: Table, pack: Callable[[pa.Table], Packed]) -> UserBlocks:
    """Scans and groups a table, for a caller that has no use for the chunks or their tally."""
    with closing(scan(table, pack)) as scanned:
        grouped = group_by_user(scanned)
        with grouped.cache.closing_on_error():
            grouped.blocks.compute()  # while the chunks are still there
    return grouped


def _selected(some: Callable[[UserRows], UserRows], block: UserRows) -> list[UserRows]:
    return [kept] if (kept := some(block)).size else []


def _pack_partition(
    pack: Callable[[pa.Table], Packed],
    arrays: ArrayFolder,
    _: int,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[Packed]:
    for packed in map(pack, arrow.in_tables(batches, _ROWS_PER_CHUNK)):
        if chunk := packed.chunk:
            packed = packed._replace(chunk=chunk._replace(rows=chunk.rows.map_columns(arrays.put)))
        yield packed


def _survey(packed: Packed) -> Survey:
    if not packed.chunk:
        return _NOTHING._replace(tally=packed.tally)
    rows, count = packed.chunk.rows, min(_SAMPLES_PER_CHUNK, packed.chunk.rows.size)
    # Evenly spaced rows. The offset varies, or chunks of a shuffled table would all sample alike.
    offset = crc32(rows.indptr.data) / 2**32
    sampled = ((np.arange(count) + offset) * rows.size / count).astype(np.int64)
    users = rows.users.take(np.searchsorted(rows.indptr, sampled, side="right") - 1)
    samples = [(user, rows.size / count) for user in users.view(pa.binary()).to_pylist()]
    return Survey(packed.tally, packed.chunk.item_ids, samples, frozenset(rows.columns))


def _first_users(samples: list[tuple[bytes, float]], budget: Budget) -> list[bytes]:
    """Returns the first user id of each block but the first, so that blocks are about equal."""
    if not samples:
        return []
    users, weights = zip(*sorted(samples), strict=True)
    rows_so_far = np.cumsum(weights)
    rows_by_user = Counter[bytes]()
    for user, weight in samples:
        rows_by_user[user] += round(weight)
    if (most := max(rows_by_user.values())) > _MOST_ROWS_OF_A_USER:
        raise InputError(
            f"One user has about {most:,} events, and the limit is {_MOST_ROWS_OF_A_USER:,}. If "
            "that id stands for all guests, leave it out with source.where."
        )
    tasks = budget.tasks_for(int(rows_so_far[-1]))
    blocks = tasks * int(np.ceil(rows_so_far[-1] / _ROWS_PER_BLOCK / tasks))
    cuts = np.searchsorted(rows_so_far, np.arange(1, blocks) * rows_so_far[-1] / blocks)
    return sorted({users[cut] for cut in cuts})


def _pieces(
    select: Callable[[UserRows], UserRows] | None,
    item_ids: Shared[pa.Array],
    first_ids: list[bytes],
    packed: Packed,
) -> Iterator[tuple[int, UserRows]]:
    if not packed.chunk:
        return iter(())
    rows = select(packed.chunk.rows) if select else packed.chunk.rows
    positions = pc.index_in(packed.chunk.item_ids, item_ids.value)
    if positions.null_count:  # a lost chunk was read again
        raise InputError(SOURCE_CHANGED)
    return rows.with_columns(item=positions.to_numpy()[rows.columns["item"]]).split(first_ids)


def _block(arrays: ArrayFolder, _: int, records: Records) -> list[UserRows]:
    return [merged(records[UserRows]).map_columns(arrays.put)] if records else []
