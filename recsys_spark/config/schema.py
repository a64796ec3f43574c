"""Every config key, with its default and bounds. docs/configuration.md describes them."""

from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

MAX_RANK = 2048
MAX_K = 10_000
MAX_WEIGHT = 1e15  # also the largest number read from data; sums then stay far inside float32

Text = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Days = Annotated[int, Field(ge=1, le=36_500)]
Weight = Annotated[float, Field(ge=-MAX_WEIGHT, le=MAX_WEIGHT)]
Weights = Annotated[dict[str, Weight], Field(min_length=1)]
NotNegative = Annotated[float, Field(ge=0, le=1e9)]
FileFormat = Literal["csv", "json", "parquet", "orc"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Table(Section):
    """Anything with rows and columns."""

    path: Text | None = None
    table: Text | None = None
    sql: Text | None = None
    format: FileFormat | None = None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if [self.path, self.table, self.sql].count(None) != 2:
            raise ValueError("set exactly one of path, table and sql")
        return self


class Partition(Section):
    column: Text
    format: Text = "yyyy-MM-dd"


class Source(Table):
    user: Text
    item: Text
    time: Text | None = None
    time_format: Text | None = None
    timezone: Text = "UTC"
    window_days: Days | None = None
    partition: Partition | None = None
    where: Text | None = None
    max_rejected_share: Annotated[float, Field(ge=0, le=1)] = 0.01

    @property
    def dated(self) -> bool:
        """Whether rows have a day."""
        return bool(self.time or self.partition)

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        if name != "UTC" and name not in available_timezones():
            raise ValueError("use a name from the tz database, such as Asia/Shanghai")
        return name

    @model_validator(mode="after")
    def _columns_fit(self) -> Self:
        if self.user.lower() == self.item.lower():
            raise ValueError("user and item must be different columns")
        if self.time_format and not self.time:
            raise ValueError("time_format needs time")
        return self


class Events(Section):
    column: Text
    weights: Weights

    @field_validator("weights")
    @classmethod
    def _distinct_kinds(cls, weights: dict[str, float]) -> dict[str, float]:
        if len({kind.strip().lower() for kind in weights}) < len(weights):
            raise ValueError("two kinds differ only in letter case or spaces; keep one")
        return weights


class Ratings(Section):
    weights: Weights | None = None
    events: Events | None = None
    column: Text | None = None
    neutral: Weight | None = None
    transform: Literal["log", "none"] | None = None
    half_life_days: Annotated[float, Field(gt=0)] | None = None

    @property
    def takes_log(self) -> bool:
        return self.transform == "log" if self.transform else self.column is None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.column and (self.weights or self.events):
            raise ValueError("column cannot be combined with weights or events")
        if self.neutral is not None and not self.column:
            raise ValueError("neutral needs column")
        return self


class IdList(Table):
    column: Text


class Filters(Section):
    min_items_per_user: Count = 1
    min_users_per_item: Count = 1
    max_events_per_user_per_day: Count | None = None
    blocked_users: IdList | None = None
    blocked_items: IdList | None = None


class Catalogue(Table):
    item: Text
    title: Text = "title"


class Model(Section):
    name: Literal["als", "mllib_als"] = "als"
    feedback: Literal["implicit", "explicit"] = "implicit"
    rank: Annotated[int, Field(ge=1, le=MAX_RANK)] | None = None
    iterations: Annotated[int, Field(ge=1, le=10_000)] = 10
    tolerance: Annotated[float, Field(gt=0, lt=1)] | None = None
    regularization: NotNegative | None = None
    regularization_scaling: Literal["count", "none"] = "count"
    alpha: NotNegative | None = None
    solver: Literal["cg", "cholesky"] = "cg"
    exchange: Literal["auto", "broadcast", "shuffle"] = "auto"
    blocks: Annotated[int, Field(ge=1, le=100_000)] | None = None
    biases: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    @property
    def implicit(self) -> bool:
        return self.feedback == "implicit"

    @model_validator(mode="after")
    def _supported(self) -> Self:
        if self.biases:
            raise ValueError("no model learns biases; set biases to false")
        if self.name == "mllib_als" and (self.regularization_scaling == "none" or self.tolerance):
            raise ValueError("mllib_als has no plain lambda and no tolerance; use als for those")
        return self


class Recommend(Section):
    k: Annotated[int, Field(ge=1, le=MAX_K)] = 100
    exclude_seen: bool = True
    seen_days: Days | None = None
    min_item_ratings: Count | None = None


class Output(Section):
    path: Text


class FileExport(Section):
    path: Text | None = None


class CsvExport(FileExport):
    escape_formulas: bool = True


class TableExport(Section):
    name: Annotated[str, Field(pattern=r"^\w+(\.\w+){0,2}$")]


class Export(Section):
    csv: CsvExport | None = None
    json_lines: FileExport | None = Field(None, alias="json")
    table: TableExport | None = None


class Config(Section):
    source: Source
    ratings: Ratings = Ratings()
    filters: Filters = Filters()
    catalogue: Catalogue | None = None
    model: Model = Model()
    recommend: Recommend = Recommend()
    output: Output
    export: Export = Export(json=None)
    spark: dict[str, str] = {}

    @property
    def uses_catalog(self) -> bool:
        """Whether anything is read from or written to Spark's catalog of tables."""
        read = self.source, self.filters.blocked_users, self.filters.blocked_items, self.catalogue
        return bool(self.export.table) or any(table and not table.path for table in read)

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        need_days: dict[str, Any] = {
            "source.window_days": self.source.window_days,
            "ratings.half_life_days": self.ratings.half_life_days,
            "filters.max_events_per_user_per_day": self.filters.max_events_per_user_per_day,
            "recommend.seen_days": self.recommend.seen_days,
        }
        for key, value in need_days.items():
            if value and not self.source.dated:
                raise ValueError(f"{key} needs source.time or source.partition")
        if self.ratings.column and self.ratings.half_life_days and not self.model.implicit:
            raise ValueError(
                "ratings.half_life_days would change the stars that explicit feedback predicts; "
                "remove it, or use source.window_days"
            )
        files = [export.path for export in (self.export.csv, self.export.json_lines) if export]
        paths = [path.rstrip("/") for path in (self.output.path, *files) if path]
        if len(set(paths)) < len(paths):
            raise ValueError("output.path and each export's path must be different folders")
        return self
