"""The `model` and `ranker` sections.

The keys of `model` are those that the models in `models.registry` declare.
"""

from copy import copy
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, create_model, model_validator
from pydantic.fields import FieldInfo

from recsys_spark.config.fields import (
    Count,
    Days,
    HalfLife,
    Label,
    OneOrMore,
    Section,
    Text,
    first_problem,
)
from recsys_spark.config.inputs import ExternalLists
from recsys_spark.models.registry import MODELS
from recsys_spark.models.spec import ModelSpec

RANKERS = ("auto", "blend", "gbdt", "gbdt_ftrl", "wide_deep")
MOST_CANDIDATE_SOURCES = 20

# A list entry's source is named by its label, and these names mean something else there.
RESERVED_LABELS = {
    "popular",
    "friends",
    "segment",
    "fresh",
    "new",
    "similar",
    "outside",
    "explore",
    "promoted",
    "again",
    "bought_together",
    "continue_watching",
    *RANKERS,
}


def models_with(capability: str) -> str:
    """The names of the models that have a capability of `ModelSpec`, for a message."""
    return " or ".join(name for name, kind in MODELS.items() if getattr(kind, capability))


def model_keys(name: str) -> set[str]:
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
            raise ValueError(first_problem(error)) from None
        return self


class ExternalSource(ExternalLists):
    """Another system's lists, as candidates. It also takes the keys of external lists."""

    day: Text | None = None
    """The column of the last day that each list knew of. The ranker then learns from the lists as
    they stood on earlier days. If unset, it takes today's for those too, which suits only lists
    that are not made from the log."""


class Ranker(Section):
    """The second stage, which orders the candidates of `model` and of other sources."""

    name: Literal["auto", "none", "blend", "gbdt", "gbdt_ftrl", "wide_deep"] = "auto"
    """`blend` weighs the sources' ranks, and `gbdt` uses boosted trees. `gbdt_ftrl` keeps its
    trees, and updates their leaves each night. `wide_deep` is a network, and needs the extra
    `deep`. `auto` serves whichever of `blend`, `gbdt` and the single models does best on recent
    days. `none` serves `model` alone, and is the default if the config gives `model.name` or
    explicit feedback."""
    horizon_days: Days | None = None
    """Labels come from so many days after each cut-off. If unset, they come from the next day, or
    from up to 7 days on a log with few events. Set it to the days for which a list is served."""
    refit_nights: Count = 14
    """`gbdt_ftrl` fits new trees after so many nights of updates."""
    half_life_days: HalfLife = 3
    """The age at which a night's results count half for `blend`."""
    earlier_days: Annotated[list[Days], OneOrMore, Field(max_length=4)] = []
    """For each number, `blend` keeps the main model of an earlier night as a source, until it is so
    many days old, as in `[7, 28]`."""
    external: dict[Label, ExternalSource] = Field(default={}, max_length=MOST_CANDIDATE_SOURCES)
    """Lists that other systems made, as further sources of candidates, by label."""
