"""What a batch of users were shown, in tasks."""

from typing import NamedTuple

import pyarrow as pa

from recsys_spark.engine import arrow
from recsys_spark.kernels.arrays import Floats
from recsys_spark.kernels.lists import Seen

SHOWN = "shown"  # the column of what was shown up to the run's date
SHOWN_LATER = "shown_later"  # and of what was shown after it, at a cut-off
MOST_OF_A_USER = 500  # tasks get only a user's most shown items


class Shown(NamedTuple):
    """Each user's shown items, with the exposure and the clicks of each."""

    items: Seen
    exposure: Floats
    clicks: Floats

    @classmethod
    def of(cls, users: pa.RecordBatch, name: str = SHOWN) -> "Shown | None":
        """Reads the column that `exposure.with_shown` adds, if it is there."""
        if name not in users.schema.names:
            return None
        indptr = arrow.offsets_of(users[name])
        exposure, items, clicks = (each.to_numpy() for each in users[name].flatten().flatten())
        return cls(Seen(indptr, items), exposure, clicks)
