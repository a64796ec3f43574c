"""The `model` section. A model ignores the keys of other models, so an overlay can switch it."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from recsys_spark.config.fields import MAX_RANK, Count, ListLength, NotNegative, Section, Seed

ModelName = Literal["als", "mllib_als", "item_cf", "user_cf", "popular"]
Similarity = Literal["cosine", "pearson", "euclidean", "jaccard"]


class Model(Section):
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
    biases: bool = False
    seed: Seed = 0
    similarity: Similarity = "cosine"
    neighbours: ListLength = 100
    shrink: NotNegative = 10
    max_links: Count = 1000

    @property
    def implicit(self) -> bool:
        return self.feedback == "implicit"

    @model_validator(mode="after")
    def _supported(self) -> Self:
        if self.biases:
            raise ValueError("no model learns biases; set biases to false")
        if self.name == "mllib_als" and (self.regularization_scaling == "none" or self.tolerance):
            raise ValueError("mllib_als has no plain lambda and no tolerance; use als for those")
        if self.name == "mllib_als" and self.warm_start:
            raise ValueError("mllib_als cannot start warm; use als for that")
        return self
