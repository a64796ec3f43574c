"""The `model` section. A model ignores the keys of other models, so an overlay can switch it."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from recsys_spark.config.fields import MAX_RANK, Count, ListLength, NotNegative, Section, Seed

ModelName = Literal["als", "mllib_als", "item_cf", "user_cf", "popular"]
Similarity = Literal["cosine", "pearson", "euclidean", "jaccard"]


class ModelOverrides(Section):
    """Some settings, which may make sense only with those that they are laid over."""

    name: ModelName = "als"
    feedback: Literal["implicit", "explicit"] = "implicit"
    rank: Annotated[int, Field(ge=1, le=MAX_RANK)] | None = None
    iterations: Annotated[int, Field(ge=1, le=10_000)] = 10
    warm_start: bool = False
    warm_iterations: Annotated[int, Field(ge=1, le=10_000)] = 3
    tolerance: Annotated[float, Field(gt=0, lt=1)] | None = None
    regularization: NotNegative | None = None
    regularization_scaling: Literal["count", "none"] = "count"
    alpha: NotNegative | None = None
    solver: Literal["cg", "cholesky"] = "cg"
    exchange: Literal["auto", "broadcast", "shuffle"] = "auto"
    blocks: Annotated[int, Field(ge=1, le=100_000)] | None = None
    biases: bool | None = None
    bias_regularization: NotNegative = 5.0
    time: bool = False
    nonnegative: bool = False
    seed: Seed = 0
    similarity: Similarity = "cosine"
    neighbours: ListLength = 100
    shrink: NotNegative = 10
    max_links: Count = 1000


def keys_of(name: str) -> set[str]:
    """The keys that act on that model."""
    shared = {"name", "feedback", "blocks", "seed"}
    neighbours = {"similarity", "neighbours", "shrink", "max_links"}
    if name.endswith("_cf"):
        return shared | neighbours
    return shared if name == "popular" else set(ModelOverrides.model_fields) - neighbours


class ModelConfig(ModelOverrides):
    @property
    def implicit(self) -> bool:
        return self.feedback == "implicit"

    @property
    def has_biases(self) -> bool:
        return self.name == "als" and (not self.implicit if self.biases is None else self.biases)

    @property
    def has_time(self) -> bool:
        return self.name == "als" and self.time

    @property
    def has_factors(self) -> bool:
        return self.name in ("als", "mllib_als")

    @model_validator(mode="after")
    def _supported(self) -> Self:
        if self.name == "mllib_als" and (self.biases or self.time):
            raise ValueError("mllib_als has no biases and no time; use als for those")
        if self.has_time and (self.implicit or self.biases is False or self.nonnegative):
            raise ValueError(
                "time needs feedback: explicit with biases, and without nonnegative. "
                "For implicit feedback, use ratings.half_life_days"
            )
        if self.name == "mllib_als" and (self.regularization_scaling == "none" or self.tolerance):
            raise ValueError("mllib_als has no plain lambda and no tolerance; use als for those")
        if self.name == "mllib_als" and self.warm_start:
            raise ValueError("mllib_als cannot start warm; use als for that")
        return self
