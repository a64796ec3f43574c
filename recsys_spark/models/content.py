"""`content`: the items whose words and attributes are like those of the user's items."""

from __future__ import annotations

from functools import partial
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import Field

from recsys_spark.dataset.content import ItemContent
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache
from recsys_spark.errors import ConfigError
from recsys_spark.kernels.arrays import Doubles, Longs
from recsys_spark.models import content_tasks
from recsys_spark.models.base import Model, Summary, Workspace
from recsys_spark.models.content_tasks import RECENT_INTERESTS, ContentModel, as_matrix, profiles
from recsys_spark.models.embedders import Embedder, by_shared, embed_users, pack_sparse
from recsys_spark.models.sparse import EMBEDDINGS
from recsys_spark.models.spec import ImplicitOnly, ModelSpec

NEW_RELEASES = "new_releases"  # the label of the default source that has `released_within_days`

_HALF_LIVES, _DAYS_OF_A_COUNT = (0.5, 1.0, 7.0, 30.0), 3650
_POWER_WITH_TIMES, _POWER_WITHOUT = 0.5, 0.25  # of an item's popularity
_POWER_OF_AGE = -0.25
_FLOOR = 0.1  # a new release's match with a user who shares nothing with it
_DAYS_OF_PRIOR, _RELEASE_HALF_LIFE = 1.0, 7.0


class Content(ImplicitOnly):
    """The TF-IDF match of an item with the user's items, raised for popular items."""

    name = "content"
    model_class = ContentModel
    relates_items = reads_catalogue = True
    is_collaborative = False

    released_within_days: Annotated[int, Field(ge=1, le=36_500)] | None = Field(
        default=None,
        description="Scores only the items that were released in so many last days. As a ranker's "
        "source it then also proposes those without a rating. It needs `catalogue.released`.",
    )

    def fit(self, data: Dataset, workspace: Workspace, cache: Cache) -> Model:
        content, floors = _content_in(data), None
        if self.released_within_days:
            items, scales = _new_releases(data, content, self.released_within_days)
            floors = np.full(len(items), _FLOOR)
        else:
            items, scales = np.arange(data.items.size), _popularity(data)
        rows = content_tasks.item_embeddings(as_matrix(content.vectors), items, scales, floors)
        embeddings = pa.table({"index": items.astype(np.int32), "features": pack_sparse(rows)})
        summary = self.summary(released_within_days=self.released_within_days)
        embed = partial(by_shared, cache.share(self.embedder(summary, data)))
        users = embed_users(embed, data, EMBEDDINGS)
        return ContentModel(users, data.engine.table(embeddings), summary)

    @classmethod
    def embedder(cls, summary: Summary, data: Dataset) -> Embedder:
        return partial(
            profiles, RECENT_INTERESTS, as_matrix(_content_in(data).vectors), data.neutral
        )

    @property
    def cost(self) -> float:  # type: ignore[override]
        """New releases are few, so searching them is cheap."""
        return 1.0 if self.released_within_days else 2.0

    @property
    def uses_days(self) -> bool:
        return True


def is_plain_content(spec: ModelSpec) -> bool:
    """Whether the model adds nothing if the catalogue's words and attributes say nothing."""
    return isinstance(spec, Content) and not spec.released_within_days


def _content_in(data: Dataset) -> ItemContent:
    if not data.content:
        raise ConfigError(
            "content has nothing to read. Name catalogue.title, keywords, categories or attributes."
        )
    return data.content


def _popularity(data: Dataset) -> Doubles:
    """With times it sums an item's daily rates, which suits both busy items and slow ones.

    It favours young items, of which the other sources know least.
    """
    if "days" not in data.histories.columns:
        return data.item_counts.astype(np.float64) ** _POWER_WITHOUT
    rates = sum(data.activity().decayed(each) / each for each in _HALF_LIVES)
    rates = rates + data.item_counts / _DAYS_OF_A_COUNT
    return rates**_POWER_WITH_TIMES * (data.activity().oldest + 1.0) ** _POWER_OF_AGE


def _new_releases(data: Dataset, content: ItemContent, days: int) -> tuple[Longs, Doubles]:
    """Returns the recent releases, and a weight for each that follows its ratings a day.

    An item starts at the mean rate of the others, and its own ratings gradually replace that.
    """
    ages = content.days_since_release(data.served_day)
    items = np.flatnonzero(ages < days)
    ages = np.maximum(ages[items], 0)
    counts = np.pad(data.item_counts, (0, len(content.ids) - data.items.size))[items]
    usual = (counts.sum() + 1) / (ages.sum() + 1)
    rates = (counts + usual * _DAYS_OF_PRIOR) / (ages + _DAYS_OF_PRIOR)
    return items, np.sqrt(rates / usual) * np.exp2(-ages / _RELEASE_HALF_LIFE)
