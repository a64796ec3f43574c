"""`ModelSpec`, the class by which a model declares its settings, capabilities and search space.

The config's schema is built from these classes, before Spark is imported. So a spec imports its
trainer inside `prepare`, and executors never import a spec.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

if TYPE_CHECKING:
    from recsys_spark.dataset.stage import Encoded
    from recsys_spark.engine.storage.location import Location
    from recsys_spark.models.base import FitModel, Model, Summary, Workspace
    from recsys_spark.models.embedders import Embedder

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
    has_factors: ClassVar[bool] = False  # it is a `FactorModel`, which new items need
    relates_items: ClassVar[bool] = False  # its embeddings say which items are alike
    folds_in: ClassVar[bool] = False  # its vectors solve the ALS equations: fold-in, warm starts
    is_personal: ClassVar[bool] = True  # otherwise every list is the most popular unseen items
    is_collaborative: ClassVar[bool] = True  # it cannot score a user who shares no item
    lists_only_seen: ClassVar[bool] = False
    trains_in_jvm: ClassVar[bool] = False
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

    @abstractmethod
    def prepare(self, data: Encoded, workspace: Workspace) -> AbstractContextManager[FitModel]:
        """Builds the state that several fits can share, and yields the function that fits.

        A fit's spec may differ from this one in the `tunable` keys, but has no larger `sizes`.
        """

    @classmethod
    @abstractmethod
    def load(cls, folder: Location, summary: Summary) -> Model:
        """Opens a model that was saved in `folder`."""

    @classmethod
    def embedder(cls, summary: Summary, data: Encoded) -> Embedder | None:
        """The function that gives a trained model's user embeddings from histories, if any does."""
        return None

    def check_installed(self) -> None:
        """Raises a ConfigError if training needs a library that the driver lacks."""

    def summary(self, **entries: Any) -> Summary:
        return {"name": self.name, "feedback": self.feedback, **entries}

    @contextmanager
    def trained(self, data: Encoded, workspace: Workspace) -> Iterator[Model]:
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

    def with_automatic_settings(self, data: Encoded, earlier: Summary) -> Self:
        """Fills in the settings that training would choose for `data`, given the live summary."""
        return self
