"""The tasks' part of ingest and encode against pandas, on seeded synthetic logs, without Spark."""

from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys_spark.dataset import event_tables
from recsys_spark.dataset.filters import BlockFilter
from recsys_spark.dataset.item_stats import Extremes
from recsys_spark.dataset.pairs import RatingRule
from recsys_spark.dataset.user_rows import Chunk, merged
from recsys_spark.engine.mapped import ArrayFolder
from recsys_spark.kernels.bounds import Bounds

ITEMS = [f"i{item}" for item in range(6)]
PAIR = ["user", "item"]


def log_of(seed, rows=150):
    random = np.random.default_rng(seed)
    time = random.integers(20, size=rows)
    log = {
        "user": random.choice(["é", "7", "007", "a", "b", "c", "z"], rows),
        "item": random.choice(ITEMS, rows),
        "value": random.choice([np.nan, -1, 1, 2, 5], rows),
    }
    return pd.DataFrame(log | {"time": time, "day": (time // 4).astype(np.int32)})


def blocks_of(log, firsts=(b"a", b"c")):
    """Three chunks, cut into ranges of users and merged, as the shuffle does."""
    pieces = {}
    for part in (log[start::3] for start in range(3)):
        ids = (pa.chunked_array([part[side].tolist()], pa.string()) for side in PAIR)
        rows, item_ids = Chunk.from_columns(
            *ids, {name: part[name].to_numpy() for name in log.columns[2:]}
        )
        items = np.array([ITEMS.index(item) for item in item_ids.to_pylist()], np.int32)
        for number, piece in rows.with_columns(item=items[rows.columns["item"]]).split(firsts):
            pieces.setdefault(number, []).append(piece)
    return [merged(pieces[number]) for number in sorted(pieces)]


def as_table(block):
    users = np.array(block.users.to_pylist())[block.owners()]
    return pd.DataFrame(block.columns).assign(
        user=users, item=np.array(ITEMS)[block.columns["item"]]
    )


@settings(max_examples=40)
@given(st.integers(0, 1000), st.booleans(), st.sampled_from([None, 2]), st.sampled_from([None, 3]))
def test_ratings_equal_pandas(seed, stars, half_life, cap):
    log, rule = log_of(seed), RatingRule(stars, not stars, half_life, 2.5, 1, 4, cap)

    results = [BlockFilter(rule, None, 3).apply(ArrayFolder(None), each) for each in blocks_of(log)]

    used = log[log["value"].notna() & (log["day"] >= 1)]
    used = used[used.groupby(["user", "day"])["item"].transform("size") <= (cap or len(log))]
    used = used[used.groupby("user")["item"].transform("nunique") >= 3]
    decay, origin = 0.5 ** ((4 - used["day"]) / (half_life or np.inf)), 2.5 * stars
    used = used.assign(value=origin + (used["value"] - origin) * decay)
    pairs = used.sort_values(["time", "value"]).groupby(PAIR)
    sums = pairs["value"].sum()
    expected = pairs["value"].last() if stars else np.sign(sums) * np.log2(1 + sums.abs())
    found = pd.concat(as_table(block) for block, _ in results).set_index(PAIR)
    assert list(found.index) == sorted(set(zip(log["user"], log["item"], strict=True)))
    assert found["rating"].dropna().to_dict() == pytest.approx(expected.to_dict(), abs=1e-6)
    assert found.dropna()["time"].to_dict() == pairs["time"].max().to_dict()
    assert sum(counts["events"] for _, counts in results) == len(used)


@settings(max_examples=20)
@given(st.integers(0, 1000))
def test_events_are_packed_in_time_order(seed):
    log = log_of(seed).dropna()
    rows = [
        row for block in blocks_of(log) for row in event_tables.packed_events(block)[0].to_pylist()
    ]
    assert [row["user"] for row in rows] == sorted(set(log["user"]))
    for row in rows:
        times, items = np.frombuffer(row["times"], "<i8"), np.frombuffer(row["items"], "<i4")
        events = zip(times, np.array(ITEMS)[items], np.frombuffer(row["values"]), strict=True)
        own = log[log["user"] == row["user"]][["time", "item", "value"]]
        assert sorted(events) == sorted(own.itertuples(index=False, name=None))
        assert (np.diff(times) >= 0).all()


@settings(max_examples=20)
@given(st.integers(0, 1000))
def test_an_item_s_cap_is_its_second_largest_size_in_any_block(seed):
    log = log_of(seed, 30).drop_duplicates(PAIR)
    log = log[PAIR].assign(rating=np.random.default_rng(seed).integers(-9, 9, len(log)) * 1.0)
    bounds = Bounds(largest=7, usual=2, most_ratings=99, most_strength=99)

    each = (Extremes.from_block(block, len(ITEMS), 0.0, bounds) for block in blocks_of(log))
    found = reduce(Extremes.plus, each, Extremes.none())

    sizes = [log["rating"][log["item"] == item].abs().clip(2, 7) for item in ITEMS]
    assert list(found.second) == [sorted([2, 2, *own])[-2] for own in sizes]
    assert list(found.ratings) == list(map(len, sizes))
