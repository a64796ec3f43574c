"""The `evaluate` and `tune` sections."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)

from recsys_spark.config.fields import Days, ListLength, Section, Seed, Weight
from recsys_spark.config.inputs import Ratings, Table
from recsys_spark.config.model import ModelConfig, ModelName, ModelOverrides, keys_of
from recsys_spark.errors import suggest

MAX_TRIALS = 10_000

# What a label stands for by itself.
PRESETS: dict[str, dict[str, Any]] = {
    **{name: {"name": name} for name in get_args(ModelName)},
    "mllib_defaults": {"name": "mllib_als", "rank": 10, "alpha": 1, "regularization": 0.1},
}
_COMPARED_BY_DEFAULT = ("als", "mllib_defaults", "item_cf", "user_cf")

SplitShare = Annotated[float, Field(gt=0, lt=1)]
Label = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,39}$")]  # it names a folder
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Tunable = Literal[
    "rank", "alpha", "regularization", "iterations", "similarity", "neighbours", "shrink"
]


class HeldOut(Table):
    ratings: Ratings | None = None


class Evaluate(Section):
    split: Literal["time", "random", "file"] | None = None
    test: HeldOut | None = None
    test_share: SplitShare | None = None
    test_days: Days | None = None
    seed: Seed = 0
    min_rating: Weight | None = None
    new_users: Literal["miss", "skip"] = "miss"
    k: Annotated[list[ListLength], OneOrMore, Field(min_length=1, max_length=20)] = [10, 20]
    models: dict[Label, ModelOverrides] = {}
    every_run: bool = False

    def contenders(self, configured: ModelConfig) -> dict[str, ModelConfig]:
        """Each model to compare with its whole settings, and popularity last."""
        given = self._models_as_given(self.models)
        given = given or {label: {} for label in (configured.name, *_COMPARED_BY_DEFAULT)}
        given["popular"] = given.pop("popular", {})
        resolved = {}
        for label, settings in given.items():
            own, settings = settings, PRESETS.get(label, {}) | settings
            name = settings.get("name", configured.name)
            if ignored := sorted(set(own) - keys_of(name)):
                raise ValueError(f"evaluate.models.{label}: {name} has no {ignored[0]}. Set `name`")
            same = name == configured.name and label != "mllib_defaults"
            inherited = configured.model_dump(include=None if same else {"feedback", "seed"})
            try:
                resolved[label] = ModelConfig.model_validate(inherited | settings)
            except ValidationError as error:
                reason = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise ValueError(f"evaluate.models.{label}: {reason}") from None
        return resolved

    @field_serializer("models")
    def _models_as_given(self, models: dict[str, ModelOverrides]) -> dict[str, dict[str, Any]]:
        return {label: model.model_dump(exclude_unset=True) for label, model in models.items()}

    @field_validator("models", mode="before")
    @classmethod
    def _names_alone(cls, models: Any) -> Any:
        if isinstance(models, str | list):
            return {str(name): {} for name in ([models] if isinstance(models, str) else models)}
        return models

    @field_validator("models")
    @classmethod
    def _labels_say_something(cls, models: dict[str, ModelOverrides]) -> dict[str, ModelOverrides]:
        for label, model in models.items():
            if label not in PRESETS and not model.model_fields_set:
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
        if self.test_days and self.split == "random":
            raise ValueError("test_days is for split: time")
        return self


class Choices(Section):
    """A list of values, or a range that Optuna searches on a logarithmic scale."""

    values: Annotated[list[Any], Field(min_length=1)] | None = None
    low: Annotated[float, Field(gt=0)] | None = None
    high: Annotated[float, Field(gt=0)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _values_alone(cls, given: Any) -> Any:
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
    search: Literal["grid", "optuna"] = "grid"
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] = 30
    space: dict[Tunable, Choices] = {}
    metric: (
        Literal["ndcg", "map", "precision", "recall", "f1", "hit_rate", "rmse", "mae"] | None
    ) = None
    k: ListLength = 20
    validation_share: SplitShare = 0.2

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
