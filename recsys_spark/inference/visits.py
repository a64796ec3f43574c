"""Turns one visitor's events into the row that a night would have for them, without Spark."""

import os
from collections.abc import Iterable, Mapping
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recsys_spark.config.ratings import Ratings
from recsys_spark.dataset.behaviours import counter_column
from recsys_spark.dataset.block_encoder import BlockEncoder, ItemMap
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.groups import GroupCodes, pairs_by_group
from recsys_spark.dataset.histories import DAY, FIRST_DAY, as_of, day_number
from recsys_spark.dataset.pairs import RatingRule, to_pairs, transformed, untransformed
from recsys_spark.dataset.user_rows import Columns, UserRows
from recsys_spark.dataset.watching import WATCHED, Durations, is_bounce
from recsys_spark.errors import ConfigError
from recsys_spark.kernels import bounds
from recsys_spark.kernels.arrays import Doubles, Ints
from recsys_spark.runs.datasets import stored_bounds
from recsys_spark.runs.store import Run

_HISTORY = "items", "ratings", "also_seen", "days", "ages", "behaviours", "also_seen_by", "members"
_EPOCH_UNITS = {"s": 1e11, "ms": 1e14, "us": 1e17, "ns": np.inf}  # each holds numbers below that
_OLDEST_EPOCH = 1e8  # a smaller number is more likely a day, such as 20260315
_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?)$"


class Visit(NamedTuple):
    history: pa.RecordBatch  # one row of a dataset's histories
    unknown: list[str]  # the ids of the items that the run has no rating of
    liked: Ints  # item indices
    seconds: Doubles  # since 1970, of each liked item's last event


class VisitReader:
    """Rates events as the run did: by its weights, window, decay and bounds on influence."""

    def __init__(self, run: Run, data: Dataset) -> None:
        self._run, self._data, self._bounds = run, data, stored_bounds(run)
        self._indices = {item: at for at, item in enumerate(data.items.ids.to_pylist())}
        is_bounded = self._bounds != bounds.UNBOUNDED
        self._limits = data.item_limits if is_bounded else np.full(data.items.size, np.inf)
        self._names = [name for name in _HISTORY if name in data.histories.columns]
        self._takes_log = _takes_log(run)
        members = data.groups.ids.to_pylist() if data.groups else []
        self._members = {item: at for at, item in enumerate(members)}

    def read(self, events: Any, seen_by: int) -> Visit:
        """`seen_by` is the mask of the behaviours that a mapping's items are taken to have."""
        if isinstance(events, Mapping):
            return self._from_values(events, seen_by)
        if not hasattr(events, "iloc"):
            raise ValueError("events are a dict of item ids and values, or a pandas DataFrame")
        return self._from_table(events)

    def _from_values(self, values: Mapping[str, float], seen_by: int) -> Visit:
        try:
            values = {_as_id(item): float(value) for item, value in values.items()}
            if not np.isfinite([*values.values()]).all():
                raise ValueError
        except (TypeError, ValueError):
            raise ValueError("a history maps item ids, as text, to finite numbers") from None
        size, last_day = len(values), self._data.last_day
        columns: Columns = {
            "item": np.arange(size, dtype=np.int32),
            "rating": transformed(np.array([*values.values()], float), self._takes_log),
            "day": np.full(size, last_day, np.int32),
            "time": self._data.end + np.arange(size),  # the last entry is the latest
            "behaviours": np.full(size, max(seen_by, 0), np.int32),
        }
        return self._encoded(
            UserRows(pa.array([""]), np.array([0, size]), columns), pa.array([*values], pa.string())
        )

    def _from_table(self, events: Any) -> Visit:
        source, ratings = self._source, self._ratings
        rows = _EventColumns(events)
        users = set(rows.text(source["user"])) - {""} if rows.has(source["user"]) else set()
        if len(users) > 1:
            raise ValueError(f"the events are of {len(users)} users; give those of one")
        items = rows.text(source["item"])
        columns, is_used = rows.values(ratings, self._data.neutral)
        is_used &= items != ""
        if ratings.watched:
            columns[WATCHED] = columns[WATCHED] / self._durations[self._member_numbers(items)]
        if not is_used.any():
            return self._from_values({}, 0)
        if "time" in source:
            columns |= rows.times(source["time"], source.get("timezone", "UTC"))
            is_used &= self._is_read(columns["day"])
        else:
            columns["day"] = np.full(len(items), self._data.last_day, np.int32)
            columns["time"] = self._data.end + np.arange(len(items))
        if not is_used.any():
            return self._from_values({}, 0)
        ids, columns["item"] = np.unique(items, return_inverse=True)
        order = np.flatnonzero(is_used)[np.argsort(columns["item"][is_used], kind="stable")]
        user = UserRows(pa.array([*users] or [""]), np.array([0, len(order)]), columns)
        user = user.map_columns(lambda each: each[order])
        pairs = to_pairs(user, self._rule(int(user.columns["day"].max())))
        return self._encoded(pairs, pa.array(ids, pa.string()))

    def _is_read(self, days: Ints) -> NDArray[np.bool_]:
        """As at night, old events don't even count as seen, and nor do those of a future day."""
        is_read = days <= day_number(date.today()) + 1  # in any time zone
        if not (window := self._source.get("window_days")):
            return is_read
        seen = self._run.manifest.config.get("recommend", {}).get("seen_days") or 1
        longest = max(int(window), int(expanded(self._run, "recommend.seen_days", seen)))
        return is_read & (days > days[is_read].max(initial=self._data.last_day) - longest)

    def _rule(self, newest_day: int) -> RatingRule:
        last_day, days = max(self._data.last_day, newest_day), self._source.get("window_days")
        cap = self._run.manifest.config.get("filters", {}).get("max_events_per_user_per_day")
        return RatingRule(
            stars=bool(self._ratings.column),
            takes_log=self._takes_log,
            half_life_days=self._ratings.half_life_days,
            neutral=untransformed(self._data.neutral, self._takes_log),
            first_day=last_day - int(days) + 1 if days else FIRST_DAY,
            last_day=last_day,
            daily_cap=cap and int(expanded(self._run, "filters", cap)),
            behaviours=self._data.tracked,
            kind_weights=self._ratings.kind_weights(),
            has_groups=bool(self._data.groups),
        )

    def _member_numbers(self, ids: Iterable[str]) -> Ints:
        return np.array([self._members.get(each, -1) for each in ids], np.int32)

    @cached_property
    def _durations(self) -> Doubles:
        """By member, and last that of any other item."""
        assert self._data.groups
        ids = pa.concat_arrays([self._data.groups.ids, pa.nulls(1, pa.string())])
        return Durations.from_rows(self._data.groups.rows).for_items(ids)

    def _by_group(self, pairs: UserRows, ids: pa.Array) -> tuple[UserRows, pa.Array]:
        if not (self._data.groups and pairs.size):
            return pairs, ids
        members = self._member_numbers(ids.to_pylist())
        codes = GroupCodes.for_members(ids, members, self._data.groups)
        rule = self._rule(int(pairs.columns["day"].max()))
        return pairs_by_group(
            pairs, codes, rule._replace(utc_offset=self._data.utc_offset)
        ), codes.ids

    def _encoded(self, pairs: UserRows, ids: pa.Array) -> Visit:
        pairs, ids = self._by_group(pairs, ids)
        data, names, engine = self._data, ids.to_pylist(), self._data.engine
        indices = np.array([self._indices.get(name, -1) for name in names], np.int32)
        known, ratings = indices[pairs.columns["item"]], pairs.columns["rating"]
        unknown = [
            names[at] for at in pairs.columns["item"][(known < 0) & ~is_bounce(pairs.columns)]
        ]
        if not pairs.size:
            empty = {"user": pairs.users, "index": pa.nulls(1, pa.int32())}
            row = pa.record_batch(empty | dict.fromkeys(self._names, pa.array([b""])))
        else:
            encoder = BlockEncoder(engine.share(ids), data.neutral, self._bounds, data.end)
            limits = np.where(indices >= 0, self._limits[indices], np.inf)
            (row,) = encoder.histories(
                engine.share(ItemMap(indices, limits)), None, self._names, 0, [pairs]
            )
        liked = (known >= 0) & (ratings > data.neutral)
        times = pairs.columns["time"][liked]
        return Visit(as_of(data.last_day, row)[0], unknown, known[liked], times / 1e6)

    @cached_property
    def _source(self) -> dict[str, Any]:
        written = self._run.manifest.config["source"]
        keys = written.keys() & {"user", "item", "time", "timezone", "window_days"}
        return {
            key: expanded(self._run, f"source.{key}", written[key]) for key in keys if written[key]
        }

    @cached_property
    def _ratings(self) -> Ratings:
        written = self._run.manifest.config.get("ratings", {})
        return Ratings.model_validate(expanded(self._run, "ratings", written))


def _as_id(item: object) -> str:
    if isinstance(item, bool) or not isinstance(item, str | int | np.integer):
        raise TypeError
    return str(item)


class _EventColumns:
    """A pandas table's columns, whose names are matched as in the source, in any letter case."""

    def __init__(self, events: Any) -> None:
        if not events.columns.is_unique:
            raise ValueError("the events have two columns of one name")
        self._columns = {str(name).strip().lower(): events[name] for name in events.columns}
        self._size = len(events)

    def has(self, name: str | None) -> bool:
        return bool(name and name.strip().lower() in self._columns)

    def text(self, name: str) -> NDArray[np.object_]:
        """Whole numbers lose their .0, and an empty value becomes ""."""
        return (
            self._column(name)
            .convert_dtypes()
            .astype("string")
            .fillna("")
            .str.strip()
            .to_numpy(object)
        )

    def values(self, ratings: Ratings, neutral: float) -> tuple[Columns, NDArray[np.bool_]]:
        """Returns the columns that `to_pairs` rates, and which rows are not ignored."""
        if ratings.column:
            stars = self._numbers(ratings.column)
            is_unrated = (ratings.zero == "unrated") & ((stars == 0) | (stars < 0) & (neutral > 0))
            return {"value": np.where(is_unrated, np.nan, stars)}, ~np.isnan(stars)
        counters = sorted(ratings.counters().items(), key=lambda each: each[0].strip().lower())
        columns: Columns = {
            "value": np.full(
                self._size, float(not (ratings.weights or ratings.events or ratings.watched))
            )
        }
        is_watched = np.zeros(self._size, bool)
        if ratings.watched:
            is_watched = ~np.isnan(times := self._numbers(ratings.watched))
            columns[WATCHED] = np.nan_to_num(times).clip(min=0)
        for number, (name, weight) in enumerate(counters):
            columns[counter_column(number)] = np.nan_to_num(self._numbers(name))
            columns["value"] += weight * columns[counter_column(number)]
        if not ratings.events:
            return columns, np.ones(self._size, bool)
        weights, kinds = (
            ratings.events.numbers(),
            [kind.lower() for kind in self.text(ratings.events.column)],
        )
        if unknown := set(kinds) - set(weights):
            raise ValueError(f"ratings.events has no weight for the kind {min(unknown)!r}")
        own, is_seen = (
            np.array([weights[kind] for kind in kinds]),
            np.isin(kinds, ratings.events.seen_kinds()),
        )
        columns["kind"] = np.searchsorted(sorted(weights), kinds).astype(np.int32)
        columns["value"] = np.where(is_seen, np.nan, columns["value"] + own)
        return columns, (own != 0) | is_seen | is_watched

    def times(self, name: str, zone: str) -> Columns:
        """Takes datetimes, ISO text or numbers since 1970. Those without a zone are in `zone`."""
        import pandas as pd

        column = self._column(name)
        try:
            if column.dtype == object or pd.api.types.is_string_dtype(column):
                column = column.astype(str).str.strip()
                column = pd.to_numeric(column) if column.str.fullmatch(r"[\d.]+").all() else column
            if pd.api.types.is_numeric_dtype(column):
                unit = next(unit for unit, most in _EPOCH_UNITS.items() if column.max() < most)
                times = pd.DatetimeIndex(
                    pd.to_datetime(column.where(column >= _OLDEST_EPOCH), unit=unit, utc=True)
                )
            else:
                has_zones = column.dtype == object and column.str.contains(_ZONE).any()
                if has_zones and not column.str.contains(_ZONE).all():
                    raise ValueError
                times = pd.DatetimeIndex(
                    pd.to_datetime(column, format="ISO8601", utc=bool(has_zones))
                )
            if times.hasnans:
                raise ValueError
        except (ValueError, TypeError, StopIteration):
            raise ValueError(
                f"'{name}' has a value that is no time; convert it with pandas.to_datetime"
            ) from None
        if times.tz is None:
            times = times.tz_localize(zone, np.ones(len(times), bool), "shift_forward")
        times = times.tz_convert(zone).as_unit("us")
        return {"time": times.asi8, "day": (times.tz_localize(None).asi8 // DAY).astype(np.int32)}

    def _numbers(self, name: str) -> Doubles:
        try:
            numbers = self._column(name).replace("", None).to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError):
            numbers = np.array([np.inf])
        if not self.has(name) or np.isinf(numbers).any():
            raise ValueError(f"the events need a column '{name}' of finite numbers")
        return numbers

    def _column(self, name: str) -> Any:
        if not self.has(name):
            raise ValueError(f"the events need the source's column '{name}'")
        return self._columns[name.strip().lower()]


def expanded(run: Run, key: str, value: Any) -> Any:
    """Fills in the environment's variables, which a manifest has only by name."""
    if isinstance(value, dict):
        return {name: expanded(run, f"{key}.{name}", each) for name, each in value.items()}
    if isinstance(value, list):
        return [expanded(run, key, each) for each in value]
    if isinstance(value, str) and "${" in (value := os.path.expandvars(value)):
        raise ConfigError(
            f"Run {run.id} has {key}: {value}. Set that variable as it was for the run."
        )
    return value


def _takes_log(run: Run) -> bool:
    """Whether the run log-transformed its ratings. In release 0.2 only its config says so."""
    if run.manifest.log_ratings is not None:
        return run.manifest.log_ratings
    ratings = run.manifest.config["ratings"]
    written = ratings.get("transform", "none" if "column" in ratings else "log")
    return bool(expanded(run, "ratings.transform", written) == "log")
