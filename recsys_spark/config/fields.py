"""The base class of config sections, and the field types and limits that they share."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

MAX_K = 10_000
MAX_ID_BYTES = 4096
MOST_BEHAVIOURS = 16  # a run can tell this many kinds and counters apart
MAX_WEIGHT = 1e15  # also the largest number read from data; sums then stay far inside float32

Text = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
ListLength = Annotated[int, Field(ge=1, le=MAX_K)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Days = Annotated[int, Field(ge=1, le=36_500)]
HalfLife = Annotated[float, Field(ge=0.1, le=36_500)]  # in days
Weight = Annotated[float, Field(ge=-MAX_WEIGHT, le=MAX_WEIGHT)]
Weights = Annotated[dict[str, Weight], Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1)]
ProperShare = Annotated[float, Field(gt=0, lt=1)]
Label = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,39}$")]  # it names a folder
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Names = Annotated[list[Text], OneOrMore]
FileFormat = Literal["csv", "json", "parquet", "orc"]
LakeFormat = Literal["delta", "iceberg"]
LAKE_FORMATS: tuple[LakeFormat, ...] = "delta", "iceberg"


def matching(pattern: str, advice: str) -> AfterValidator:
    """Works like a field's `pattern`, but its error gives advice in place of the expression."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


def first_problem(error: ValidationError) -> str:
    """Returns the message of the first problem, to raise again from an outer validator."""
    return error.errors()[0]["msg"].removeprefix("Value error, ")


class Section(BaseModel):
    """A part of the config. It is immutable, and refuses unknown keys, NaN and infinity.

    The docstring below a setting is its description in docs/reference/settings.md.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        """Joins the lines of each description."""
        wrapped = [each for each in cls.model_fields.values() if "\n" in (each.description or "")]
        for field in wrapped:
            field.description = str(field.description).replace("\n", " ")
        if wrapped:
            cls.model_rebuild(force=True)
