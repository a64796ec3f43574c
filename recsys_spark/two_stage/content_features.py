"""The features that come from the catalogue: of each item on the driver, and of pairs in tasks."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.content import (
    CATEGORIES,
    LABELS,
    NUMBER,
    ItemContent,
    attribute_columns,
    numbered_labels,
)
from recsys_spark.dataset.histories import History
from recsys_spark.engine import arrow
from recsys_spark.kernels.arrays import Doubles, Floats
from recsys_spark.kernels.lists import Ragged, row_ids
from recsys_spark.kernels.objective import Csr
from recsys_spark.two_stage.novelty_features import ITEM_AGE, decayed, is_early

Features = dict[str, Callable[[], Floats]]

_MARK = " (catalogue)"
_CATEGORY_SHARE = "user's share of the category"  # stored rankers know it without the mark

# The profiles of a user, by the items that they stand for. Without times there is only the first.
_PROFILES = "items", "last item", "latest items", "last month's items"
_HALF_LIVES = 3, 30  # of the last two, in days before the user's last rating
_WEEK, _FORTNIGHT, _MONTH = 7, 14, 30  # half-lives, in days before the end of the data
_OF_A_LABEL, _OF_A_NUMBER = 11, 2  # features for each attribute, besides those of the profiles


class _Count(NamedTuple):
    """A way to count how often a user has had a label. In the names, {} is the attribute."""

    name: str
    weights: Callable[[], Floats]  # what each rating adds
    divisor: str | None = None  # the item feature that makes it a share


def is_from_catalogue(feature: str) -> bool:
    return feature.endswith(_MARK) or feature == _CATEGORY_SHARE


def most_features(columns: list[str]) -> int:
    """Returns how many features a table of content with these columns gives."""
    labels, numbers = (len(attribute_columns(columns, kind)) for kind in (LABELS, NUMBER))
    return len(_PROFILES) + labels * (len(_PROFILES) + _OF_A_LABEL) + numbers * _OF_A_NUMBER


def input_columns(columns: list[str]) -> list[str]:
    """Returns those of the item features' columns that only `pair_features` reads."""
    return [name for kind in (LABELS, NUMBER) for name in attribute_columns(columns, kind).values()]


def item_columns(
    content: ItemContent, recent: Doubles, lasting: Doubles, ages: Floats | None
) -> dict[str, Any]:
    """Returns each attribute's trend as features, and the `input_columns`.

    `recent` and `lasting` have each item's count of ratings at a short and at a long half-life.
    `ages` has the days since its first rating, or else since its release, if there are times.
    """
    names, columns = content.rows.schema.names, {}
    for attribute, column in attribute_columns(names, LABELS).items():
        labels = numbered_labels(content.rows[column])
        columns[column] = arrow.to_lists(*labels)
        for name, values in _attribute_trends(attribute, labels, recent, lasting, ages).items():
            columns[name + _MARK] = values.astype(np.float32)
    for column in attribute_columns(names, NUMBER).values():
        columns[column] = arrow.to_numpy(content.rows[column]).clip(-1e30, 1e30).astype(np.float32)
    return columns


def _attribute_trends(
    attribute: str, labels: Ragged, recent: Doubles, lasting: Doubles, ages: Floats | None
) -> dict[str, Doubles]:
    """An item with several labels gets their mean."""
    owners, lengths = row_ids(labels), np.maximum(np.diff(labels.indptr), 1)

    def sums(counts: Doubles | Floats) -> Doubles:
        by_label = np.bincount(labels.items, counts[owners])
        return np.bincount(owners, by_label[labels.items], len(lengths)) / lengths

    now, overall, items = sums(recent), sums(lasting), sums(np.ones(len(lengths)))
    new = {} if ages is None else {f"{attribute}'s new items": sums(decayed(ages, _MONTH))}
    return new | {
        f"{attribute}'s items": items,
        f"{attribute}'s recent share": now / (recent.sum() + 1e-9),
        f"{attribute}'s trend": now / (overall + 0.1),
        f"{attribute}'s share for each item": overall / (items + 1) / (lasting.sum() + 1e-9),
        f"item's recent share of its {attribute}": recent / (now + 0.1),
    }


def pair_features(
    liked: History, wanted: Ragged, items: pa.RecordBatch, vectors: Csr | None, last_day: int
) -> Features:
    """`items` has the `input_columns`, and `vectors` is `ItemContent.vectors`."""
    names, weights = items.schema.names, cache(partial(_profile_weights, liked, last_day))
    profiles = _PROFILES[: 1 if liked.days is None else None]
    counts = _counts(liked, items, last_day)
    label_weights = cache(
        lambda: np.column_stack([weights(), *(each.weights() for each in counts)])
    )
    features: Features = {}

    def add(feature_names: list[str], match: Callable[[], Floats]) -> None:
        rows = cache(match)
        for at, name in enumerate(feature_names):
            features[name] = partial(lambda row: rows()[row], at)

    if vectors is not None:
        own = [f"match with the user's {each}{_MARK}" for each in profiles]
        add(own, partial(_matches, liked, weights, vectors, wanted))
    for attribute, column in attribute_columns(names, LABELS).items():
        own = [f"{attribute}'s share of the user's {each}{_MARK}" for each in profiles]
        own[0] = _CATEGORY_SHARE if column == CATEGORIES else own[0]
        counted = [each.name.format(attribute) + _MARK for each in counts]
        add(own + counted, partial(_label_sums, liked, label_weights, items[column], wanted))
        for name, count in zip(counted, counts, strict=True):
            if count.divisor:
                sums, divisor = features.pop(name), count.divisor.format(attribute) + _MARK
                if divisor in names:  # a run of release 0.3 lacks it
                    features[name] = partial(_divided, sums, items[divisor], wanted)
    for attribute, column in attribute_columns(names, NUMBER).items():
        values = items[column].to_numpy()
        features[f"item's {attribute}{_MARK}"] = partial(_known_values, values, wanted)
        against = partial(_against_usual, liked, values, wanted)
        features[f"item's {attribute} against the user's usual{_MARK}"] = against
    return features


def _profile_weights(liked: History, last_day: int) -> Floats:
    """Returns a column for each profile, in which each user's weights sum to 1."""
    owners, columns = liked.owners(), [np.ones(len(liked.items), np.float32)]
    if liked.days is not None:
        before_latest = liked.days_before_latest(last_day)
        columns.append((liked.steps_back() == 0).astype(np.float32))
        columns += [decayed(before_latest, days) for days in _HALF_LIVES]
    shares = [each / np.bincount(owners, each)[owners] for each in columns]
    return np.column_stack(shares).astype(np.float32)


def _counts(liked: History, items: pa.RecordBatch, last_day: int) -> list[_Count]:
    ones = partial(np.ones_like, liked.ratings)
    of_all = _Count("user's share of the {}'s items", ones, "{}'s items")
    if liked.days is None:
        return [_Count("user's count of the {}", ones), of_all]
    ages, item_ages = liked.ages(last_day), items[ITEM_AGE].to_numpy()
    return [
        _Count("user's count of the {}", lambda: decayed(ages, _WEEK)),
        _Count("user's lasting count of the {}", lambda: decayed(ages, _MONTH)),
        _Count(
            "user's early ratings of the {}",
            lambda: decayed(ages, _FORTNIGHT) * is_early(liked, item_ages, last_day),
        ),
        of_all,
        _Count(
            "user's share of the {}'s new items",
            lambda: decayed(item_ages[liked.items], _MONTH),
            "{}'s new items",
        ),
    ]


def _matches(liked: History, weights: Callable[[], Floats], vectors: Csr, wanted: Ragged) -> Floats:
    from recsys_spark.kernels.profiles import match_profiles  # the driver need not import numba

    return match_profiles(Ragged(liked.indptr, liked.items), weights(), vectors, wanted)


def _label_sums(
    liked: History, weights: Callable[[], Floats], labels: pa.Array, wanted: Ragged
) -> Floats:
    """Sums each column of weights over the user's items with a label of the candidate's.

    A candidate with several labels gets their mean.
    """
    indptr, numbers = labels.offsets.to_numpy().astype(np.int64), labels.values.to_numpy()
    sums = _matches(liked, weights, Csr(indptr, numbers, np.ones(len(numbers), "f4")), wanted)
    if (lengths := np.diff(indptr)).max(initial=0) > 1:
        sums /= np.maximum(lengths[wanted.items], 1).astype(np.float32)
    return sums


def _divided(counts: Callable[[], Floats], totals: pa.Array, wanted: Ragged) -> Floats:
    return counts() / (totals.to_numpy().take(wanted.items) + 1)


def _known_values(values: Floats, wanted: Ragged) -> Floats:
    return np.nan_to_num(values[wanted.items])


def _against_usual(liked: History, values: Floats, wanted: Ragged) -> Floats:
    """The difference from the user's mean on a logarithmic scale, or 0 if either is unknown."""
    own, theirs = (np.arcsinh(values[each.items]) for each in (liked, wanted))
    users, is_known = len(liked.indptr) - 1, ~np.isnan(own)
    sums = np.bincount(liked.owners()[is_known], own[is_known], users)
    counts = np.bincount(liked.owners()[is_known], minlength=users)
    usual = sums / np.where(counts, counts, np.nan)
    return np.nan_to_num(theirs - usual.repeat(np.diff(wanted.indptr))).astype(np.float32)
