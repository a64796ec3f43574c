"""`ModelSpec`, the class by which a model declares its settings, capabilities and search space.

The config's schema is built from these classes. Executors may lack pydantic, so the functions that
tasks run are never in a spec's module.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.base import Cache, Engine
from recsys_spark.engine.storage.location import Location
from recsys_spark.models.base import FitModel, Model, Summary, Workspace
from recsys_spark.models.embedders import Embedder, latest_items
from recsys_spark.models.sparse import SparseModel

NotNegative = Annotated[float, Field(ge=0, le=1e9)]


class Range(NamedTuple):
    """An interval that Optuna searches on a logarithmic scale."""

    low: float
    high: float


SearchSpace = dict[str, list[Any] | Range]


class ModelSpec(BaseModel):
    """One model with its settings. Each field is a key of the config's `model` section.

    Every field needs a default and a description. Models that have the same key must share its
    definition, through a base class.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: ClassVar[str]  # as `model.name` gives it
    model_class: ClassVar[type[Model]] = SparseModel  # what `fit` returns
    has_factors: ClassVar[bool] = False  # it is a `FactorModel`
    reads_catalogue: ClassVar[bool] = False  # it needs `Dataset.content`
    relates_items: ClassVar[bool] = False  # its embeddings say which items are alike
    folds_in: ClassVar[bool] = False  # its vectors solve the ALS equations: fold-in, warm starts
    is_personal: ClassVar[bool] = True  # otherwise every list is the most popular unseen items
    is_collaborative: ClassVar[bool] = True  # it cannot score a user who shares no item
    lists_only_seen: ClassVar[bool] = False
    trains_in_jvm: ClassVar[bool] = False
    cost: ClassVar[float] = 1.0  # as a candidate source of a large job, in units of one ALS search
    tunable: ClassVar[tuple[str, ...]] = ()  # the keys that `tune` may search
    # Keys of a related model. Turning one on is an error for the given reason, or None: no effect.
    lacks: ClassVar[dict[str, str | None]] = {}

    feedback: Literal["implicit", "explicit"] = Field(
        default="implicit",
        description="With `implicit`, ratings say how much a user likes an item. With `explicit`, "
        "the model predicts the ratings themselves.",
    )
    blocks: Annotated[int, Field(ge=1, le=100_000)] | None = Field(
        default=None,
        description="The most blocks that the users, and the items, are cut into. If unset, it "
        "follows from the memory that a task has.",
    )
    seed: Annotated[int, Field(ge=0, lt=2**63)] = Field(
        default=0, description="The seed of training's random numbers."
    )

    def fit(self, data: Dataset, workspace: Workspace, cache: Cache) -> Model:
        """Trains the model. Every spec defines this, or else `prepare`.

        Args:
            data: The ratings, on the engine that the model is to be trained on.
            workspace: Earlier results that training may use, and where it reports its progress.
            cache: Holds shared values and cached partitions until the model has been saved.
        """
        raise NotImplementedError

    @contextmanager
    def prepare(self, data: Dataset, workspace: Workspace) -> Iterator[FitModel]:
        """Builds any state that several fits can share, and yields the function that fits.

        A fit's spec may differ from this one in the `tunable` keys, but has no larger `sizes`.
        """

        @contextmanager
        def fit(spec: ModelSpec) -> Iterator[Model]:
            with Cache(data.engine) as cache:
                yield spec.fit(data, workspace, cache)

        yield fit

    @classmethod
    def load(cls, engine: Engine, folder: Location, summary: Summary) -> Model:
        """Opens a model that was saved in `folder`."""
        return cls.model_class.load(engine, folder, summary)

    @classmethod
    def embedder(cls, summary: Summary, data: Dataset) -> Embedder | None:
        """The function that gives a trained model's user embeddings from histories, if any does."""
        return None

    @classmethod
    def fold_in(cls, model: Model, data: Dataset) -> Embedder | None:
        """As `embedder`, for histories that the model was not trained on. It may cost more."""
        return cls.embedder(model.summary, data)

    def check_installed(self) -> None:
        """Raises a ConfigError if training needs a library that the driver lacks."""

    def summary(self, **entries: Any) -> Summary:
        return {"name": self.name, "feedback": self.feedback, **entries}

    @contextmanager
    def trained(self, data: Dataset, workspace: Workspace) -> Iterator[Model]:
        """Trains the model, which is valid until the context ends."""
        with self.prepare(data, workspace) as fit, fit(self) as model:
            yield model

    @property
    def implicit(self) -> bool:
        return self.feedback == "implicit"

    @property
    def needs_days(self) -> bool:
        """Whether the histories must hold the day of each rating."""
        return False

    @property
    def uses_days(self) -> bool:
        """Whether it reads the days if the source has them."""
        return self.needs_days

    @property
    def links_latest(self) -> bool:
        """Whether, as a source, it can do without the older ratings of a large log."""
        return False

    @property
    def starts_warm(self) -> bool:
        """Whether training takes the live model as `Workspace.warm_start`."""
        return False

    def obstacle_to_warm_start(self, earlier: Summary) -> str | None:
        """The setting that rules out a start from the `earlier` model. Needs automatic ones set."""
        return None

    def tunable_keys(self) -> list[str]:
        """The `tunable` keys that have an effect with these settings."""
        return list(self.tunable)

    def search_space(self, centre: dict[str, Any], grid: bool) -> SearchSpace:
        """What `tune` searches by default, around the values in `centre`. A grid has no Range."""
        return {}

    def sizes(self) -> dict[str, int]:
        """The settings that decide how much memory the state of `prepare` must allow for."""
        return {}

    def widest_embedding(self) -> int:
        """The length of a dense item embedding, or its upper limit while a setting is automatic.

        It is 0 if only training shows the embeddings' size.
        """
        return 0

    def with_automatic_settings(self, data: Dataset, earlier: Summary) -> Self:
        """Fills in the settings that training would choose for `data`, given the live summary."""
        return self


class Decaying(ModelSpec):
    """A model in which a rating can lose weight with age."""

    half_life_days: Annotated[float, Field(ge=0.1, le=36_500)] | None = Field(
        default=None,
        description="The age at which a rating counts half. It needs times. If unset, `trending` "
        "chooses it from the data, it is 7 for `als_trending` and 90 for `repeat`, and the "
        "neighbour models let nothing decay.",
    )

    @property
    def needs_days(self) -> bool:
        return self.half_life_days is not None or super().needs_days


class ByGradients(ModelSpec):
    """A model that can be trained by stochastic gradients."""

    epochs: Annotated[int, Field(ge=1, le=10_000)] | None = Field(
        default=None,
        description="The most passes over the data. If unset, it is 30 for `solver: sgd`, and 60 "
        "for `lstm`, which stops early.",
    )
    learning_rate: Annotated[float, Field(gt=0, le=1e6)] | None = Field(
        default=None,
        description="The size of the steps. If unset, it is 0.2 for `solver: sgd`, and 0.003 for "
        "`lstm`.",
    )


class KeepsNeighbours(ModelSpec):
    relates_items = True

    neighbours: Annotated[int, Field(ge=1, le=10_000)] = Field(
        default=100, description="How many of the most similar items or users each one keeps."
    )


class ImplicitOnly(ModelSpec):
    """A model that predicts no ratings."""

    @model_validator(mode="after")
    def _is_implicit(self) -> Self:
        if not self.implicit:
            raise ValueError(f"{self.name} predicts no ratings, so it needs feedback: implicit")
        return self


class FromRecentEvents(ImplicitOnly):
    """A model that needs times."""

    @property
    def needs_days(self) -> bool:
        return True


class FromLatestItems(KeepsNeighbours, FromRecentEvents):
    """A sparse model that lists the neighbours of each user's latest items."""

    @classmethod
    def embedder(cls, summary: Summary, data: Dataset) -> Embedder:
        return partial(latest_items, data.neutral)

    def search_space(self, centre: dict[str, Any], grid: bool) -> SearchSpace:
        return {"neighbours": [20, 100, 500] if grid else Range(10, 1000)}
