"""The `model` section: which model to train, and its hyperparameters."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from recsys_spark.config.fields import MAX_RANK, Count, ListLength, NotNegative, Section, Seed

ModelName = Literal["als", "mllib_als", "item_cf", "user_cf", "popular"]
Similarity = Literal["cosine", "pearson", "euclidean", "jaccard"]


class ModelOverrides(Section):
    """Model settings that override those of another model, and so are not checked together."""

    name: ModelName = Field(
        default="als",
        description="Which model to train: this package's ALS, the ALS of `pyspark.ml`, item "
        "neighbours, user neighbours or popularity.",
    )
    feedback: Literal["implicit", "explicit"] = Field(
        default="implicit",
        description="With `implicit`, ratings say how much a user likes an item. With `explicit`, "
        "the model predicts the ratings themselves.",
    )
    rank: Annotated[int, Field(ge=1, le=MAX_RANK)] | None = Field(
        default=None,
        description="The number of factors in each embedding. If unset, it is chosen from the "
        "data, and is at most 64. It applies to `als` and `mllib_als`.",
    )
    iterations: Annotated[int, Field(ge=1, le=10_000)] = Field(
        default=10,
        description="How many iterations to train for. It applies to `als` and `mllib_als`.",
    )
    warm_start: bool = Field(
        default=False,
        description="Whether training starts from the live model's user embeddings. It applies to "
        "`als` only.",
    )
    warm_iterations: Annotated[int, Field(ge=1, le=10_000)] = Field(
        default=3,
        description="How many iterations a warm start takes, in place of `iterations`. It applies "
        "to `als` only.",
    )
    tolerance: Annotated[float, Field(gt=0, lt=1)] | None = Field(
        default=None,
        description="Training stops once an iteration changes the loss by less than this share, "
        "such as 0.001. If unset, every iteration is run. It applies to `als` only.",
    )
    regularization: NotNegative | None = Field(
        default=None,
        description="Lambda, which MLlib calls `regParam`. If unset, it is chosen from the data. "
        "It applies to `als` and `mllib_als`.",
    )
    regularization_scaling: Literal["count", "none"] = Field(
        default="count",
        description="`count` multiplies lambda by each user's or item's number of ratings, as "
        "MLlib does. `none` gives a plain lambda. It applies to `als` only.",
    )
    alpha: NotNegative | None = Field(
        default=None,
        description="With implicit feedback, a rating r has the confidence 1 + alpha |r|. If "
        "unset, alpha is chosen from the data. It applies to `als` and `mllib_als`.",
    )
    solver: Literal["cg", "cholesky"] = Field(
        default="cg",
        description="`cg` is conjugate gradient, and `cholesky` is exact. It applies to `als` "
        "only.",
    )
    exchange: Literal["auto", "broadcast", "shuffle"] = Field(
        default="auto",
        description="How the embeddings of both sides reach the tasks that need them. `auto` "
        "broadcasts a side that fits the broadcast limit, and shuffles any other. It applies to "
        "`als` only.",
    )
    blocks: Annotated[int, Field(ge=1, le=100_000)] | None = Field(
        default=None,
        description="The most blocks that the users, and the items, are cut into. If unset, it "
        "follows from the memory that a task has.",
    )
    biases: bool | None = Field(
        default=None,
        description="Whether to learn a global bias, and one for each user and each item. If "
        "unset, they are learned with explicit feedback only. It applies to `als` only.",
    )
    bias_regularization: NotNegative = Field(
        default=5.0, description="The plain ridge penalty on the biases. It applies to `als` only."
    )
    time: bool = Field(
        default=False,
        description="Whether biases and tastes may drift over time. It needs explicit feedback, "
        "biases and times, and cannot be combined with `nonnegative`. Set it before `encode` "
        "runs. It applies to `als` only.",
    )
    nonnegative: bool = Field(
        default=False,
        description="Whether to keep the factors at or above 0. It applies to `als` and "
        "`mllib_als`.",
    )
    seed: Seed = Field(default=0, description="The seed of training's random numbers.")
    similarity: Similarity = Field(
        default="cosine",
        description="How two items, or two users, are compared. It applies to `item_cf` and "
        "`user_cf`.",
    )
    neighbours: ListLength = Field(
        default=100,
        description="How many of the most similar items or users each one keeps. It applies to "
        "`item_cf` and `user_cf`.",
    )
    shrink: NotNegative = Field(
        default=10,
        description="Larger values lower the similarities that rest on few shared ratings. It "
        "applies to `item_cf` and `user_cf`.",
    )
    max_links: Count = Field(
        default=1000,
        description="A very active user links only about this many items, and a very popular item "
        "only about this many users. This bounds the cost of training. It applies to `item_cf` "
        "and `user_cf`.",
    )


def keys_of(name: str) -> set[str]:
    """The keys of the `model` section that the named model accepts."""
    shared = {"name", "feedback", "blocks", "seed"}
    neighbours = {"similarity", "neighbours", "shrink", "max_links"}
    if name.endswith("_cf"):
        return shared | neighbours
    return shared if name == "popular" else set(ModelOverrides.model_fields) - neighbours


class ModelConfig(ModelOverrides):
    """The model to train. It ignores the keys of other models, so an overlay can switch models."""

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
