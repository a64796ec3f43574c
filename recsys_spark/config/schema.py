"""The whole config. docs/configuration.md describes every key."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from recsys_spark.config.evaluation import Evaluate, Tune
from recsys_spark.config.fields import Count, Days, ListLength, Section, Text
from recsys_spark.config.inputs import Catalogue, Filters, Ratings, Source
from recsys_spark.config.model import Model


class Recommend(Section):
    k: ListLength = 100
    exclude_seen: bool = True
    seen_days: Days | None = None
    min_item_ratings: Count | None = None
    fill: bool = True


class Output(Section):
    path: Text


class Report(Section):
    show_user_ids: bool = False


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
    evaluate: Evaluate = Evaluate()
    tune: Tune = Tune()
    report: Report = Report()
    output: Output
    export: Export = Export(json=None)
    spark: dict[str, str] = {}

    @property
    def uses_catalog(self) -> bool:
        """Whether anything is read from or written to Spark's catalog of tables."""
        blocked = self.filters.blocked_users, self.filters.blocked_items
        read = self.source, *blocked, self.catalogue, self.evaluate.test
        return bool(self.export.table) or any(table and not table.path for table in read)

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        need_days: dict[str, Any] = {
            "source.window_days": self.source.window_days,
            "ratings.half_life_days": self.ratings.half_life_days,
            "filters.max_events_per_user_per_day": self.filters.max_events_per_user_per_day,
            "recommend.seen_days": self.recommend.seen_days,
            "evaluate.split: time": self.evaluate.split == "time",
            "evaluate.test_days": self.evaluate.test_days,
        }
        for key, value in need_days.items():
            if value and not self.source.dated:
                raise ValueError(f"{key} needs source.time or source.partition")
        if (self.evaluate.test_days or 0) > (self.source.window_days or float("inf")):
            raise ValueError("evaluate.test_days cannot be more than source.window_days")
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
