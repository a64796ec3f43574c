"""The sections that say where lists go, and when they may."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from recsys_spark.config.fields import Count, Days, ListLength, Section, Text

GateShare = Annotated[float, Field(ge=0, le=1)]

_AT_K = "ndcg map hit_rate precision recall f1 pooled_precision pooled_recall pooled_f1"
_AT_K += " item_coverage dispersion"
_PLAIN = "user_coverage personal_coverage rmse mae"


class Output(Section):
    path: Text
    keep_runs: Annotated[int, Field(ge=2)] = 3  # the live run, and at least one to roll back to


class Gate(Section):
    enabled: bool = True
    min_input_share: GateShare = 0.5
    min_users_share: GateShare = 0.5
    max_input_growth: Annotated[float, Field(gt=1)] = 1.8
    min_day_share: GateShare | None = None  # by default it follows how steady the source is
    min_lists_share: GateShare = 0.5
    min_familiar_share: GateShare = 0.25
    min_kept_share: GateShare = 0.25
    min_metrics: dict[str, float] = {}
    max_metrics: dict[str, float] = {}

    @field_validator("min_metrics", "max_metrics")
    @classmethod
    def _known_metrics(cls, limits: dict[str, float]) -> dict[str, float]:
        known = rf"({_AT_K.replace(' ', '|')})@[1-9]\d*|{_PLAIN.replace(' ', '|')}"
        for name in limits:
            if not re.fullmatch(known, name):
                raise ValueError(f"'{name}' is no metric. Write it as `evaluate` does: ndcg@20")
        return limits


class FileExport(Section):
    path: Text | None = None


class CsvExport(FileExport):
    escape_formulas: bool = True


class TableExport(Section):
    name: Annotated[str, Field(pattern=r"^\w+(\.\w+){0,2}$")]


class RedisExport(Section):
    url: Annotated[str, Field(repr=False)]
    password: Annotated[Text | None, Field(repr=False)] = None
    prefix: Annotated[str, Field(pattern=r"^[\w.:/-]{1,100}$")] = "recs"
    k: ListLength | None = None
    scores: bool = True
    sources: bool = True
    active_days: Days | None = None
    max_lists_per_second: Count | None = None
    memory_gb: Annotated[float, Field(gt=0)] | None = None  # of each node
    connections: Annotated[int, Field(ge=1, le=1000)] = 8

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        """A password that is cut at a stray character would be shown as the host or the port."""
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or "@" in parts.path + parts.query + parts.fragment:
            raise ValueError(
                "write it as redis://host:6379/0, or rediss:// for TLS. "
                "A password with any of / ? # [ ] goes in export.redis.password"
            )
        return url


class Export(Section):
    csv: CsvExport | None = None
    json_lines: FileExport | None = Field(None, alias="json")
    table: TableExport | None = None
    redis: RedisExport | None = None

    def folders(self) -> dict[str, str]:
        """Those outside the run's own, by their keys."""
        files = {"export.csv.path": self.csv, "export.json.path": self.json_lines}
        return {key: export.path for key, export in files.items() if export and export.path}
