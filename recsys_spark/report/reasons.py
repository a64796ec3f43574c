"""Says in a few words why an item is in a user's list, for `show` and the report.

It reads only the stored rows of the items in question.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys_spark.dataset.content import ItemContent
from recsys_spark.dataset.words import with_terms
from recsys_spark.kernels.arrays import Doubles
from recsys_spark.models.content_tasks import as_matrix
from recsys_spark.models.embedders import unpack_sparse
from recsys_spark.models.registry import spec_class
from recsys_spark.recommend.rules.base import CONTENT
from recsys_spark.runs.datasets import CATALOGUE_TABLE, GROUPS_TABLE
from recsys_spark.runs.store import Run

MOST_LIKED = 50  # of a user's items, a reason names one of so many

_WEIGHT_OF_A_STEP = 0.97  # of two items that are as alike, the later one is named
_LINKING_MODELS = "covisitation", "item_cf", "als_neighbours"
_WITHOUT_AN_ITEM = {
    "popular": "popular",
    "trending": "popular lately",
    "user_cf": "liked by similar users",
    "friends": "liked by your friends",
    "segment": "liked in your segment",
    "again": "you have had it before",
    "repeat": "you have had it before",
    "promoted": "promoted",
    "explore": "shown to find out who likes it",
    "outside": "from another system's list",
    "external": "from another system's list",
}
_GOING_ON = "next_episode", "continue_watching"
_IF_NOTHING_IS_ALIKE = {"new": "new", "new_releases": "just released"}

# Takes an item and a user's liked items, and returns how close it is to each.
Closeness = Callable[[str, Sequence[str]], Doubles]


class Reasons:
    """`ids` has every item that `for_entry` will be given."""

    def __init__(self, run: Run, ids: Sequence[str]) -> None:
        self._run, self._ids = run, sorted(set(ids))
        self._links = cache(self._read_links)

    def for_entry(
        self, item: str, source: str, liked: Sequence[str], is_lead: bool = True
    ) -> tuple[str, str | None]:
        """Returns the reason, and any item that ends it. `liked` has the latest first.

        A group goes by its lead, and `is_lead` says whether that is the member in the list.
        """
        folder, model = self._model_behind(source)
        is_begun = item in self._series and (item in liked or not is_lead)
        if source in _GOING_ON or (is_begun and source != "again"):
            return "you have begun " + ("the series" if item in self._series else "it"), None
        if reason := _WITHOUT_AN_ITEM.get(model):
            return reason, None
        liked = [each for each in liked if each != item]
        closeness = self._closeness(folder, model)(item, liked) if liked else np.zeros(0)
        closeness = closeness * _WEIGHT_OF_A_STEP ** np.arange(len(liked))
        if closeness.max(initial=0) > 0:
            return "because you liked", liked[closeness.argmax()]
        return _IF_NOTHING_IS_ALIKE.get(source, "it suits your history"), None

    @cached_property
    def _series(self) -> set[str]:
        has_groups = self._run.has(GROUPS_TABLE)
        rows = self._run.rows_with(GROUPS_TABLE, "id", self._ids) if has_groups else []
        return {row["id"] for row in rows if row["is_episode"]}

    def _model_behind(self, source: str) -> tuple[str, str]:
        """Returns the folder and the name of that source's model, or else just the source."""
        manifest = self._run.manifest
        for ranker in filter(None, [manifest.ranker, *manifest.carousel_rankers.values()]):
            if source in ranker.models:
                return f"candidates/{source}", ranker.models[source]["name"]
        return "model", source

    def _closeness(self, folder: str, model: str) -> Closeness:
        if model in _LINKING_MODELS and self._run.has(f"{folder}/items"):
            return partial(self._by_links, folder)
        by_content = model in ("content", *_IF_NOTHING_IS_ALIKE)
        if by_content or not self._has_factors:
            return self._by_content
        return self._by_factors

    def _by_links(self, folder: str, item: str, liked: Sequence[str]) -> Doubles:
        links = self._links(folder).get(self._indices.get(item, -1), {})
        return np.array([links.get(self._indices.get(each, -1), 0.0) for each in liked])

    def _by_factors(self, item: str, liked: Sequence[str]) -> Doubles:
        own, *others = (
            self._directions.get(self._indices.get(each, -1)) for each in (item, *liked)
        )
        return np.array([0.0 if own is None or each is None else own @ each for each in others])

    def _by_content(self, item: str, liked: Sequence[str]) -> Doubles:
        if self._vectors is None:
            return np.zeros(len(liked))
        own, *others = np.searchsorted(self._ids, [item, *liked])
        return (self._vectors[others] @ self._vectors[[own]].T).toarray()[:, 0]

    @cached_property
    def _has_factors(self) -> bool:
        """An evaluation keeps no model that it has compared alone."""
        model = self._run.manifest.model
        return self._run.has("model/itemFactors") and spec_class(model).has_factors

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {row["id"]: row["index"] for row in self._run.rows_with("items", "id", self._ids)}

    def _read_links(self, folder: str) -> dict[int, dict[int, float]]:
        """Maps each item's index to the weight of each item that leads to it."""
        found = self._run.batch_with(f"{folder}/items", "index", [*self._indices.values()])
        rows = unpack_sparse(found["features"])
        parts = (rows.part(at, at + 1) for at in range(rows.size))
        links = (
            dict(zip(each.indices.tolist(), each.ratings.tolist(), strict=True)) for each in parts
        )
        return dict(zip(found["index"].to_pylist(), links, strict=True))

    @cached_property
    def _directions(self) -> dict[int, Doubles]:
        rows = self._run.rows_with("model/itemFactors", "id", [*self._indices.values()])
        vectors = {
            row["id"]: np.array(row["features"][: self._run.manifest.model["rank"]]) for row in rows
        }
        return {index: each / (np.linalg.norm(each) or 1) for index, each in vectors.items()}

    @cached_property
    def _vectors(self) -> sparse.csr_array | None:
        """A row for each of `ids`, with its terms weighted by their rarity among these."""
        run, ids = self._run, pa.array(self._ids, pa.string())
        if run.has(CONTENT):
            rows = with_terms(run.batch_with(CONTENT, "id", self._ids))
        elif run.has(CATALOGUE_TABLE):
            rows = run.batch_with(CATALOGUE_TABLE, "id", self._ids)
        else:
            return None
        return as_matrix(ItemContent.for_items(rows, ids, ids[:0]).vectors)
