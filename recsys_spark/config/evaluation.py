"""The `evaluate` and `tune` sections."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_serializer, field_validator, model_validator

from recsys_spark.config.fields import (
    Days,
    Label,
    ListLength,
    OneOrMore,
    ProperShare,
    Section,
    Seed,
    Text,
    Weight,
    first_problem,
)
from recsys_spark.config.inputs import ExternalLists, InputTable
from recsys_spark.config.model import RANKERS, ModelConfig, ModelOverrides, model_keys
from recsys_spark.config.ratings import Ratings
from recsys_spark.errors import suggest
from recsys_spark.models.registry import MODELS
from recsys_spark.models.spec import ImplicitOnly

MAX_TRIALS = 10_000
DAYS_BETWEEN_NIGHTS = 7
UNIFORM = "uniform"  # the policy that picks evenly among the items that could be explored

# The labels that `evaluate.models` accepts without settings, and the settings that they imply.
PRESETS: dict[str, dict[str, Any]] = {
    **{name: {"name": name} for name in MODELS},
    "mllib_defaults": {"name": "mllib_als", "rank": 10, "alpha": 1, "regularization": 0.1},
}
_COMPARED_BY_DEFAULT = ("als", "mllib_defaults", "item_cf", "user_cf")

_TUNABLE = tuple(dict.fromkeys(key for kind in MODELS.values() for key in kind.tunable))
Tunable: Any = Literal[_TUNABLE]


class HeldOut(InputTable):
    """A table of test events, with the same columns as the source."""

    ratings: Ratings | None = None
    """How the test events become ratings. If unset, the top-level `ratings` section applies."""


class Policy(InputTable):
    """A way to fill a slot, as a table with a row for each item that it may pick."""

    item: Text = "item"
    """The column of item ids."""
    probability: Text | None = None
    """The column of the probability that it picks the item. If unset, its items are equally
    likely."""
    user: Text | None = None
    """The column of user ids, if the choice depends on the user."""
    position: Text | None = None
    """The column of positions, if it depends on the position."""
    day: Text | None = None
    """The column of days, if it depends on them."""


class Evaluate(Section):
    """How events are split into training and test parts, and which models are compared."""

    split: Literal["time", "random", "file"] | None = None
    """How the test part is chosen. If unset, it is `file` when `test` is set, `time` when rows have
    times, and `random` otherwise."""
    test: HeldOut | None = None
    """The test events of a split by file."""
    test_share: ProperShare | None = None
    """The share to hold out. If unset, it is 0.2 in a split by time, and 0.3 in a random one."""
    test_days: Days | None = None
    """How many last days to hold out in a split by time, in place of `test_share`."""
    nights: Annotated[int, Field(ge=1, le=100)] = 1
    """How many past nights to replay. They are `test_days` apart, or 7 if that is unset, and each
    is tested on the days up to the next."""
    seed: Seed = 0
    """The seed of a random split."""
    min_rating: Weight | None = None
    """The lowest rating, after the transform, that makes a test pair relevant. If unset, a pair is
    relevant above 0, or above `neutral` for stars."""
    new_users: Literal["miss", "skip"] = "miss"
    """Whether test users who have no event in training count as a `miss`, or are left out with
    `skip`."""
    k: Annotated[list[ListLength], OneOrMore, Field(min_length=1, max_length=20)] = [10, 20]
    """The list lengths at which metrics are measured. Give one number or a list."""
    models: dict[Label, ModelOverrides] = {}
    """The models to compare, as a list of names or as labels with `model` settings, where `{}`
    means no settings. An entry of the configured model's kind inherits its settings. A ranker's
    name stands for the configured model with that ranker. If empty, any configured ranker and the
    configured model are compared, and for one night also `als`, `mllib_defaults`, `item_cf` and
    `user_cf`. The baselines are always added. `mllib_defaults` is `mllib_als` at rank 10, alpha 1
    and lambda 0.1."""
    lists: dict[Label, ExternalLists] = {}
    """Lists that another system made, to be measured under these labels."""
    policies: dict[Label, Policy] = {}
    """The policies whose click-through `evaluate --off-policy` estimates, beside `uniform` and any
    `lists`."""
    every_run: bool = False
    """Whether each run also evaluates what it will serve. A metric in the gate turns this on
    too."""

    def rankers(self, configured: str) -> list[str]:
        """The names of the rankers to compare, given `ranker.name`."""
        return [label for label in self.models or [configured] if label in RANKERS]

    def compared_models(
        self, configured: ModelConfig, baselines: Sequence[str] = ("popular",)
    ) -> dict[str, ModelConfig]:
        """The full settings of each single model to compare, by label. Baselines come last."""
        given = self._models_as_given(self.models)
        others = _COMPARED_BY_DEFAULT * (self.nights == 1)
        given = given or {label: {} for label in (configured.name, *others)}
        given = {label: settings for label, settings in given.items() if label not in RANKERS}
        for label in baselines:
            given[label] = given.pop(label, {})
        resolved = {}
        for label, settings in given.items():
            own, settings = settings, PRESETS.get(label, {}) | settings
            name = settings.get("name") or configured.name
            if ignored := sorted(set(own) - model_keys(name)):
                raise ValueError(f"evaluate.models.{label}: {name} has no {ignored[0]}. Set `name`")
            same = name == configured.name and label != "mllib_defaults"
            inherited = configured.model_dump(include=None if same else {"feedback", "seed"})
            if issubclass(MODELS[name], ImplicitOnly):  # it has no explicit form to inherit
                inherited["feedback"] = "implicit"
            try:
                resolved[label] = ModelConfig.model_validate(inherited | settings)
            except ValidationError as error:
                raise ValueError(f"evaluate.models.{label}: {first_problem(error)}") from None
        return resolved

    @field_serializer("models")
    def _models_as_given(self, models: dict[str, ModelOverrides]) -> dict[str, dict[str, Any]]:
        return {label: model.model_dump(exclude_unset=True) for label, model in models.items()}

    @field_validator("models", mode="before")
    @classmethod
    def _accept_bare_names(cls, models: Any) -> Any:
        if isinstance(models, str | list):
            return {str(name): {} for name in ([models] if isinstance(models, str) else models)}
        return models

    @field_validator("models")
    @classmethod
    def _labels_name_a_model(cls, models: dict[str, ModelOverrides]) -> dict[str, ModelOverrides]:
        for label, model in models.items():
            if label in RANKERS and model.model_fields_set:
                raise ValueError(f"the label {label} is kept for that ranker; choose another")
            if label not in (*PRESETS, *RANKERS) and not model.model_fields_set:
                hint = suggest(label, PRESETS) or f" Use one of {', '.join(PRESETS)}."
                raise ValueError(f"'{label}' is no model.{hint} Or give it settings")
        if "popular" in models and models["popular"].model_fields_set - {"feedback"}:
            raise ValueError("the label popular is kept for popularity; choose another")
        return models

    @model_validator(mode="after")
    def _one_split(self) -> Self:
        if self.split and (self.split == "file") != bool(self.test):
            raise ValueError("split: file needs test, and no other split takes it")
        if [self.test, self.test_share, self.test_days].count(None) < 2:
            raise ValueError("set only one of test, test_share and test_days")
        if self.nights > 1 and (self.test or self.test_share or self.split == "random"):
            raise ValueError("nights needs a split by time, without test_share")
        if taken := sorted(set(self.lists) & {*self.models, *PRESETS, *RANKERS}):
            raise ValueError(f"lists.{taken[0]}: that label is a model's; choose another")
        if taken := sorted(set(self.policies) & {*self.lists, UNIFORM}):
            raise ValueError(f"policies.{taken[0]}: that label is taken; choose another")
        if self.test_days and self.split == "random":
            raise ValueError("test_days is for split: time")
        return self


class Choices(Section):
    """The values to try for one setting: a list, or a range for Optuna."""

    values: Annotated[list[Any], Field(min_length=1)] | None = None
    """The values to try. A bare list, as in `rank: [32, 128]`, means the same."""
    low: Annotated[float, Field(gt=0)] | None = None
    """The lower end of a range, which is searched on a logarithmic scale."""
    high: Annotated[float, Field(gt=0)] | None = None
    """The upper end of that range."""

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_values(cls, given: Any) -> Any:
        if isinstance(given, dict | Choices):
            return given
        return {"values": given if isinstance(given, list) else [given]}

    @model_validator(mode="after")
    def _list_or_range(self) -> Self:
        is_range = bool(self.low and self.high and self.low <= self.high)
        if not (is_range if self.values is None else self.low is self.high is None):
            raise ValueError("give a list, as [16, 64], or a range, as {low: 1, high: 100}")
        return self

    def given(self) -> list[Any]:
        """The values, or the ends of the range."""
        return self.values or [self.low, self.high]


class Tune(Section):
    """What the `tune` command searches, and how it scores each trial."""

    search: Literal["grid", "optuna"] = "grid"
    """`grid` tries every combination. `optuna` needs the extra `recsys-spark[optuna]`."""
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] = 30
    """How many trials Optuna makes."""
    space: dict[Tunable, Choices] = Field(
        default={},
        description="The settings to search, as in `{rank: [32, 128]}`. Optuna also takes ranges, "
        f"as in `{{alpha: {{low: 1, high: 100}}}}`. The keys are those of the model among "
        f"`{'`, `'.join(_TUNABLE)}`. If empty, the search is around the configured or automatic "
        "settings.",
    )
    metric: (
        Literal["ndcg", "map", "precision", "recall", "f1", "hit_rate", "rmse", "mae"] | None
    ) = None
    """The metric to optimise. If unset, it is `ndcg`, or `rmse` with explicit feedback."""
    k: ListLength = 20
    """The list length at which a ranking metric is measured."""
    validation_share: ProperShare = 0.2
    """The share of the training part that is held out to score the trials."""

    @model_validator(mode="after")
    def _space_is_usable(self) -> Self:
        for key, choices in self.space.items():
            if self.search == "grid" and not choices.values:
                raise ValueError(f"space.{key} is a range; list values, or set search: optuna")
            try:
                for value in choices.given():
                    ModelConfig.model_validate({key: value})
            except ValidationError as error:
                raise ValueError(f"space.{key}: {error.errors()[0]['msg']}") from None
        return self
