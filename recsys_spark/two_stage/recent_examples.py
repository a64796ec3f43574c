"""`RecentExamples`: a list's labelled examples of the last weeks, which each run hands on.

They are stored as one table with a row for each case, so `withdraw` can remove a user's. Columns:
user, last_day (of the cut-off), relevant, and packed for each candidate: labels, weights, and
feature_0 onwards, which is null at a cut-off that lacks that feature. _contents.json beside the
table has the features' names, and the cut-offs.
"""

import json
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.splits import AtDay, CutOff, user_draws
from recsys_spark.engine import arrow
from recsys_spark.engine.base import Engine, Table
from recsys_spark.engine.in_process import InProcess
from recsys_spark.engine.storage.location import Location
from recsys_spark.errors import Damaged
from recsys_spark.ingest.cut_offs import LONGEST_HORIZON
from recsys_spark.two_stage.examples import Examples
from recsys_spark.two_stage.features import source_label

_ENOUGH_POSITIVES, _MOST_POSITIVES = 6000, 9000  # more did not improve the lists
_CONTENTS = "_contents.json"  # Spark takes a file without the underscore for part of the table


@dataclass
class RecentExamples:
    """The examples of each cut-off, from the latest back. One that gave none has None.

    Attributes:
        first_day, last_day: Only cut-offs whose labels end between these days are kept.
        most_rows: Beyond so many rows, or enough positives, the earliest cut-offs lose cases.
    """

    first_day: int
    last_day: int
    most_rows: int
    by_cut_off: dict[CutOff, Examples | None] = field(default_factory=dict)

    @property
    def found(self) -> dict[CutOff, Examples]:
        return {cut_off: each for cut_off, each in self.by_cut_off.items() if each}

    def add(self, cut_off: CutOff, examples: Examples | None) -> None:
        every = self.by_cut_off | {cut_off: examples}
        rows, positives = self.most_rows, _MOST_POSITIVES
        self.by_cut_off = dict.fromkeys(sorted(every, key=self._labels_end, reverse=True))
        for key in self.by_cut_off:
            if (own := every[key]) and min(rows, positives) > 0:
                ends, hits = own.indptr, np.flatnonzero(own.labels)
                fits = (ends[1:] <= rows) & (np.searchsorted(hits, ends[:-1]) < positives)
                fewer = own.first_cases(int(fits.sum()))
                self.by_cut_off[key] = fewer if len(fewer.labels) else None
                rows, positives = rows - len(own.labels), positives - len(hits)

    def covers(self, cut_off: CutOff) -> bool:
        """Whether some of its labels have been used already."""
        if not isinstance(cut_off, AtDay):
            return cut_off in self.by_cut_off
        return any(cut_off.overlaps(own) for own in self.by_cut_off if isinstance(own, AtDay))

    def lacks(self, cut_off: CutOff) -> bool:
        """Whether that cut-off is worth training: there are too few examples, or none is recent."""
        if self.covers(cut_off) or self._labels_end(cut_off) < self.first_day:
            return False
        newest = max(map(self._labels_end, self.by_cut_off), default=self.first_day)
        days = max(cut_off.horizon, LONGEST_HORIZON) if isinstance(cut_off, AtDay) else 1
        return self.share_of_enough() < 1 or newest <= self.last_day - days

    def share_of_enough(self) -> float:
        positives = sum(int(each.labels.sum()) for each in self.found.values())
        rows = sum(len(each.labels) for each in self.found.values())
        return max(positives / _ENOUGH_POSITIVES, 2 * rows / self.most_rows)

    def joined(self, sources: list[str]) -> Examples | None:
        """Returns all examples, with those of `sources` that every cut-off has."""
        if not (parts := list(self.found.values())):
            return None
        names = reduce(set.intersection, (set(each.features) for each in parts))
        common = [label for label in sources if label in set(map(source_label, names))]
        fewer = (each.select_sources(common) for each in parts)
        return Examples.joined(
            [
                each._replace(features={k: v for k, v in each.features.items() if k in names})
                for each in fewer
            ]
        )

    def keep_users(self, users: Table) -> None:
        """Drops the cases of everyone who is not in the column `user`."""
        if not self.found:
            return
        ids = pc.unique(pa.concat_arrays([each.ids for each in self.found.values()]))
        wanted = InProcess().table(pa.table({"user": ids}))
        known = users.select("user").join(wanted, "user", "semi").collect()["user"]
        for cut_off, each in self.found.items():
            fewer = each.select_cases(arrow.to_numpy(pc.is_in(each.ids, known)))
            self.by_cut_off[cut_off] = fewer if len(fewer.labels) else None

    def save(self, folder: Location) -> None:
        """Without times, nothing is saved, since no later night could add to it."""
        found = {key: each for key, each in self.found.items() if isinstance(key, AtDay)}
        if not found:
            return
        names = list(dict.fromkeys(name for each in found.values() for name in each.features))
        batches = [_to_rows(key.last_day, each, names) for key, each in found.items()]
        InProcess().table(pa.Table.from_batches(batches)).save(folder)
        contents = {"features": names, "cut_offs": list(self.by_cut_off)}
        (folder / _CONTENTS).write_text(json.dumps(contents) + "\n")

    def load(self, folder: Location, engine: Engine) -> None:
        """Adds what `save` wrote, as far as it is within the days."""
        if not folder.exists():
            return
        try:
            contents = json.loads((folder / _CONTENTS).read_text())
            names, cut_offs = contents["features"], [AtDay(*each) for each in contents["cut_offs"]]
        except (ValueError, KeyError, TypeError, OSError):
            raise Damaged(f"{_CONTENTS} of its examples cannot be read") from None
        table = InProcess(remote=engine).read(folder).rows
        if f"feature_{len(names) - 1}" not in table.column_names:
            raise Damaged(f"its examples do not match their {_CONTENTS}")
        for cut_off in cut_offs:
            if self.first_day <= self._labels_end(cut_off) <= self.last_day:
                rows = arrow.one_batch(_rows_of_day(table, cut_off.last_day))
                self.add(cut_off, _from_rows(rows, names) if len(rows) else None)

    def _labels_end(self, cut_off: CutOff) -> int:
        return cut_off.last_day + cut_off.horizon if isinstance(cut_off, AtDay) else self.last_day


def _rows_of_day(table: pa.Table, last_day: int) -> pa.Table:
    """Adjacent rows need no copy. They may be scattered after a `withdraw`."""
    rows = np.flatnonzero(table["last_day"].to_numpy() == last_day)
    if len(rows) and rows[-1] - rows[0] + 1 == len(rows):
        return table.slice(rows[0], len(rows))
    return table.take(rows)


def _to_rows(last_day: int, examples: Examples, names: list[str]) -> pa.RecordBatch:
    cases = len(examples.users)

    def packed(values: Any) -> pa.Array:
        if values is None:
            return pa.nulls(cases, pa.binary())
        return arrow.pack_cells(examples.indptr, np.ascontiguousarray(values))

    return pa.record_batch(
        {
            "user": examples.ids,
            "last_day": np.full(cases, last_day, np.int32),
            "relevant": examples.relevant,
            "labels": packed(examples.labels),
            "weights": packed(examples.weights),
            **{f"feature_{at}": packed(examples.features.get(k)) for at, k in enumerate(names)},
        }
    )


def _from_rows(rows: pa.RecordBatch, names: list[str]) -> Examples:
    indptr, labels = arrow.unpack_cells(rows["labels"], "?")
    columns = {name: rows[f"feature_{at}"] for at, name in enumerate(names)}
    return Examples(
        rows["user"],
        user_draws(rows["user"]),
        rows["relevant"].to_numpy(),
        indptr,
        labels,
        arrow.unpack_cells(rows["weights"], "<f4")[1],
        {k: arrow.unpack_cells(v, "<f4")[1] for k, v in columns.items() if not v.null_count},
    ).in_order()
