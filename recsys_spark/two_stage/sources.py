"""The first stage: which models propose candidates, their training, and sharing them with tasks."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import pyarrow as pa

from recsys_spark.config.model import ModelConfig
from recsys_spark.config.schema import Config
from recsys_spark.dataset.content import RELEASED
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.latest import latest_ratings
from recsys_spark.engine.base import Cache, Shared, Table
from recsys_spark.engine.storage.location import Location
from recsys_spark.models import embedders
from recsys_spark.models.base import ITEMS_ONLY, Model, Workspace
from recsys_spark.models.content import NEW_RELEASES
from recsys_spark.models.embedders import Embedder
from recsys_spark.models.factors import embedding_width
from recsys_spark.models.registry import spec_class
from recsys_spark.models.repeat import NEXT_EPISODE
from recsys_spark.models.spec import ModelSpec
from recsys_spark.progress import QuietProgress
from recsys_spark.recommend.sharding import co_rated, most_active, with_features
from recsys_spark.two_stage.features import Context
from recsys_spark.two_stage.limits import SMALL_LOG
from recsys_spark.two_stage.retrieval import CandidateSource

# UserCF shares every rating, and compares each user with thousands of others.
_MOST_RATINGS_FOR_USER_CF = 2_000_000
# In ItemCF, every block of items scans every other, so the cost grows with the square of the data.
_MOST_RATINGS_FOR_ITEM_CF = 500_000_000
_BYTES_PER_NEIGHBOUR = 16  # as shared, and in the inverted index
_RATINGS_THAT_TAKE_LONG = 5_000_000
_FEWEST_NEIGHBOURS, _NEIGHBOURS = 10, 100
_LINKS_OF_A_LARGE_LOG = 300  # item_cf's max_links
_RELEASE_DAYS = 14


def sources_for(config: Config, data: Dataset) -> dict[str, ModelSpec]:
    """Returns the sources by label, from the simplest to the costliest."""
    if config.candidates:
        return {label: model.spec for label, model in config.candidates.items()}
    shape, budget = data.shape(), data.engine.budget
    dated, main = config.source.dated, config.model.spec
    room = budget.shared_bytes // shape.items // _BYTES_PER_NEIGHBOUR
    sampled = {"max_links": _LINKS_OF_A_LARGE_LOG} if shape.ratings > SMALL_LOG else {}
    links = {"neighbours": max(_FEWEST_NEIGHBOURS, min(_NEIGHBOURS, room))}
    has_releases = bool(dated and data.catalogue and RELEASED in data.catalogue.columns)
    tried: list[tuple[str, bool, Mapping[str, object]]] = [
        ("trending", dated, {}),
        (NEW_RELEASES, has_releases, {"name": "content", "released_within_days": _RELEASE_DAYS}),
        ("content", bool(data.content and len(data.content.vectors.indices)), {}),
        ("repeat", config.predicts_repeats, {}),
        (NEXT_EPISODE, data.has_series and dated, {"name": "repeat", "half_life_days": 7}),
        ("als_trending", dated and main.folds_in, {}),
        ("covisitation", dated, links),
        ("als_neighbours", dated and main.folds_in, links),
        (
            "item_cf",
            shape.ratings <= _MOST_RATINGS_FOR_ITEM_CF,
            links | sampled | {"half_life_days": 30 if dated else None},
        ),
        (
            "user_cf",
            shape.ratings <= _MOST_RATINGS_FOR_USER_CF,
            {"half_life_days": 7 if dated else None},
        ),
    ]
    return {
        name: ModelConfig.model_validate({"name": name, **settings}).spec
        for name, applies, settings in tried
        if applies and name != main.name
    }


def relative_costs(specs: Mapping[str, ModelSpec], data: Dataset) -> dict[str, float]:
    """Returns each source's `cost`. On little data all cost about 1, since none takes long."""
    weight = min(1, data.shape().ratings / _RATINGS_THAT_TAKE_LONG)
    return {label: 1 + weight * (spec.cost - 1) for label, spec in specs.items()}


def fit_model(
    spec: ModelSpec, data: Dataset, workspace: Workspace, folder: Location, is_source: bool = True
) -> Model:
    """Trains a model that stays valid. It is saved in `folder`, unless the engine holds it.

    A source is saved without its users if their embeddings follow from their histories.
    """
    with spec.trained(data, workspace) as model:
        items_only = is_source and spec.embedder(model.summary, data) is not None
        model = replace(model, summary=model.summary | {ITEMS_ONLY: items_only})
        if data.engine.holds_results:
            return model
        save_source(model, folder)
    return spec.load(data.engine, folder, model.summary)


def fit_sources(
    specs: Mapping[str, ModelSpec],
    data: Dataset,
    main: Model,
    workspace: Workspace,
    folder: Location,
) -> dict[str, Model]:
    """Trains each source as `fit_model` does, in the folder of its label."""
    factors = main if spec_class(main.summary).folds_in else None
    quiet = Workspace(workspace.scratch, QuietProgress(), is_source=True, main_factors=factors)
    with Cache(data.engine) as held:
        latest = cache(partial(latest_ratings, data, held))
        return {
            label: fit_model(spec, latest() if spec.links_latest else data, quiet, folder / label)
            for label, spec in specs.items()
        }


def save_source(model: Model, folder: Location) -> None:
    if str(model.folder) != str(folder):
        with folder.replacing() as draft:
            (model.save_items if model.summary.get(ITEMS_ONLY) else model.save)(draft)


class Sent(NamedTuple):
    """An ensemble, as the tasks get it."""

    sources: dict[str, Shared[CandidateSource]]
    context: Shared[Context]
    joined: list[Table]  # the embeddings that don't follow from a history, each with `index`

    def with_embeddings(self, users: Table) -> Table:
        for embeddings in self.joined:
            users = users.join(embeddings, "index", "left")
        return users


class Ensemble(NamedTuple):
    """Trained models, and the features of the items that they were trained on."""

    main: Model
    sources: dict[str, Model]  # by label. The main model's is its name, if it is among them.
    item_features: pa.RecordBatch
    fold_ins: Mapping[str, Embedder] = {}  # by label, for users whom the models don't know

    def select_sources(self, labels: list[str]) -> "Ensemble":
        return self._replace(sources={label: self.sources[label] for label in labels})

    def folding_in(self, data: Dataset) -> "Ensemble":
        """The same for new histories. A source that cannot embed one then proposes nothing."""
        found = {
            label: spec_class(model.summary).fold_in(model, data)
            or partial(embedders.nothing, model.item_embeddings.schema.field("features").type)
            for label, model in self.sources.items()
            if model is not self.main
        }
        return self._replace(fold_ins=found)

    def share(self, data: Dataset, eligible: pa.Array, cache: Cache, list_name: str = "") -> Sent:
        """`eligible` has the indices of the items that may be candidates, in ascending order.

        `list_name` keeps the joined columns of several lists apart.
        """
        sources: dict[str, Shared[CandidateSource]] = {}
        joined: list[Table] = []
        rated = eligible.filter(eligible.to_numpy() < data.items.size)
        for label, model in self.sources.items():
            kind, width = spec_class(model.summary), 0
            embed = self.fold_ins.get(label) or kind.embedder(model.summary, data)
            if model is self.main:
                embed = partial(embedders.column, "features")
                width = embedding_width(model.summary) if kind.has_factors else 0
            elif not embed:
                embed = partial(embedders.column, name := f"features_{list_name}_{len(joined)}")
                joined.append(model.user_embeddings.select("index", **{name: "features"}))
            own = eligible if kind.reads_catalogue else rated
            items = most_active(pa.record_batch({"index": own}), data, model)
            items = with_features(items, data, model)
            sources[label] = cache.share(
                CandidateSource(items, model.make_source_scorer, embed, width)
            )
        behaviours = data.behaviours if data.target else ()
        context = Context(
            self.item_features,
            co_rated(data, self.main),
            data.neutral,
            data.last_day,
            behaviours,
            data.content.vectors if data.content else None,
            data.has_series,
        )
        return Sent(sources, cache.share(context), joined)
