"""The `model` section. Its keys are those that the models in `models.registry` declare."""

from copy import copy
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, create_model, model_validator
from pydantic.fields import FieldInfo

from recsys_spark.config.fields import Section
from recsys_spark.models.registry import MODELS
from recsys_spark.models.spec import ModelSpec


def names_of_models(capability: str) -> str:
    """The names of the models that have a capability of `ModelSpec`, for a message."""
    return " or ".join(name for name, kind in MODELS.items() if getattr(kind, capability))


def keys_of(name: str) -> set[str]:
    """The keys of the `model` section that the named model takes."""
    return {"name", *MODELS[name].model_fields, *MODELS[name].lacks}


def _shared_field(key: str) -> FieldInfo:
    """The field of the models that take this key, with their names added to its description."""
    owners = {
        name: kind.model_fields[key] for name, kind in MODELS.items() if key in kind.model_fields
    }
    if len({repr(each) for each in owners.values()}) > 1:
        raise TypeError(f"{', '.join(owners)} must share one definition of the setting {key}")
    field = copy(next(iter(owners.values())))
    if len(owners) < len(MODELS):
        names = " and ".join(", ".join(map("`{}`".format, owners)).rsplit(", ", 1))
        field.description = f"{field.description} It applies to {names}."
    return field


def _section_with_every_key() -> Any:
    name = Field(default="als", description="Which model to train.")
    fields: dict[str, Any] = {"name": (Literal[tuple(MODELS)], name)}
    for key in dict.fromkeys(key for kind in MODELS.values() for key in kind.model_fields):
        field = _shared_field(key)
        fields[key] = (
            field.rebuild_annotation(),
            Field(field.default, description=field.description),
        )
    return create_model("ModelKeys", __base__=Section, **fields)


_ModelKeys: Any = _section_with_every_key()


class ModelOverrides(_ModelKeys):
    """Model settings that override those of another model, and so are not checked together."""


class ModelConfig(ModelOverrides):
    """The model to train. It ignores the keys of other models, so an overlay can switch models."""

    @property
    def spec(self) -> ModelSpec:
        """The named model with its own settings."""
        kind = MODELS[self.name]
        return kind.model_validate(self.model_dump(include=set(kind.model_fields)))

    @property
    def implicit(self) -> bool:
        return self.feedback == "implicit"

    @model_validator(mode="after")
    def _suits_the_model(self) -> Self:
        changed = self.model_dump(exclude_defaults=True)
        for key, reason in MODELS[self.name].lacks.items():
            if reason and changed.get(key):
                raise ValueError(f"{self.name} {reason}")
        try:
            _ = self.spec
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        return self
