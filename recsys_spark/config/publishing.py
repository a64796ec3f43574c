"""The `output`, `gate`, `export` and `monitoring` sections, which govern publishing."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from recsys_spark.config.fields import (
    Count,
    Days,
    LakeFormat,
    ListLength,
    Section,
    Share,
    Text,
    matching,
)

TableFormat = Literal["parquet", LakeFormat]

_AT_K = "ndcg map hit_rate precision recall f1 pooled_precision pooled_recall pooled_f1"
_AT_K += " item_coverage dispersion"
_PLAIN = "user_coverage personal_coverage rmse mae"


class Output(Section):
    """Where runs are stored, and how many are kept."""

    path: Text
    """The job's output folder. On a cluster, every host must be able to reach it."""
    keep_runs: Annotated[int, Field(ge=2)] = 3
    """How many published runs to keep. The minimum leaves the live run and one earlier run to roll
    back to."""


class Gate(Section):
    """The limits that a run must meet before it is published."""

    enabled: bool = True
    """Whether to check these limits. Even without them, a run is held if it was rolled back, or is
    for an older date than the live one."""
    min_input_share: Share = 0.5
    """A run is held if it has less than this share of the usual events, items or eligible items."""
    min_users_share: Share = 0.5
    """A run is held if it has less than this share of the usual number of lists."""
    max_input_growth: Annotated[float, Field(gt=1)] = 1.8
    """A run is held if its events, items, eligible items or lists are more than this many times the
    most of any recent night, beyond what real new events explain."""
    min_day_share: Share | None = None
    """A run is held if the last complete day has less than this share of its usual events. If
    unset, it is 0.25, or 0.6 for a steady source."""
    min_lists_share: Share = 0.5
    """A run is held if less than this share of its lists have an item. It is also held if the share
    of places filled, the share of personal lists, or 1 minus dispersion is less than this share of
    its usual value."""
    min_familiar_share: Share = 0.25
    """A new rating is familiar if the live run knew its user or its item. A run is held if the
    share of familiar ratings is less than this share of its usual value."""
    min_kept_share: Share = 0.25
    """A run is held if the share of users' first 20 items that were in their live lists is less
    than this share of its usual value."""
    min_metrics: dict[str, float] = {}
    """A run is held if a metric of its lists is below its limit, as in `{ndcg@20: 0.05}`. With a
    limit here, every run is evaluated."""
    max_metrics: dict[str, float] = {}
    """A run is held if a metric of its lists is above its limit, as in `{rmse: 1.0}`. With a limit
    here, every run is evaluated."""

    @field_validator("min_metrics", "max_metrics")
    @classmethod
    def _known_metrics(cls, limits: dict[str, float]) -> dict[str, float]:
        known = rf"({_AT_K.replace(' ', '|')})@[1-9]\d*|{_PLAIN.replace(' ', '|')}"
        for name in limits:
            if not re.fullmatch(known, name):
                raise ValueError(f"'{name}' is no metric. Write it as `evaluate` does: ndcg@20")
        return limits


class FileExport(Section):
    """An export to text files."""

    path: Text | None = None
    """The folder to write to, in which each run gets a subfolder. If unset, the files go into the
    run's own folder."""


class CsvExport(FileExport):
    """An export to CSV files."""

    escape_formulas: bool = True
    """Whether an id that a spreadsheet would run as a formula gets a leading apostrophe."""


class TableExport(Section):
    """An export to a table. Set either `name` or `path`."""

    name: Annotated[str, Field(pattern=r"^\w+(\.\w+){0,2}$")] | None = None
    """The table's name in Spark's catalog, as in `database.table`."""
    path: Text | None = None
    """The folder of a Delta table that is in no catalog."""
    format: TableFormat | None = None
    """A `parquet` table points at the live run's folder, and the others hold a copy of its lists.
    If unset, it is that of the existing table, `delta` with `path`, `iceberg` in an Iceberg
    catalog, and otherwise `parquet`."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if bool(self.name) == bool(self.path):
            raise ValueError("set either name or path")
        if self.path and self.format not in (None, "delta"):
            raise ValueError(f"a table of {self.format} needs a name in a catalog, and not a path")
        return self


class Sentinel(Section):
    """Redis Sentinel. `url` then names one sentinel, with the primary's user and database."""

    primary: Text
    """The name under which the sentinels monitor the primary."""
    others: list[Annotated[str, matching(r"[\w.:\[\]-]+:\d{1,5}", "write it as host:port")]] = []
    """More sentinels to ask, each as `host:port`."""
    username: Text | None = None
    """The sentinels' own user. If unset, it is their default one."""
    password: Annotated[Text | None, Field(repr=False)] = None
    """The sentinels' own password. If unset, none is sent."""


class RedisExport(Section):
    """An export to Redis, which needs the extra `recsys-spark[redis]`."""

    url: Annotated[str, Field(repr=False)]
    """The server, as `redis://user:password@host:6379/0`, or with `rediss://` for TLS. It takes
    redis-py's options, such as `?ssl_ca_certs=/etc/ca.pem`. For Redis Cluster, name any primary,
    and for Sentinel a sentinel."""
    password: Annotated[Text | None, Field(repr=False)] = None
    """The password, if it has characters that a URL would need escaped. If unset, the one in `url`
    is used."""
    sentinel: Sentinel | None = None
    """How to find the primary through Sentinel. If unset, a sentinel in `url` must monitor only one
    primary, and take the same user and password."""
    prefix: Annotated[str, Field(pattern=r"^[\w.:/-]{1,100}$")] = "recs"
    """The start of every key. A prefix belongs to one job."""
    k: ListLength | None = None
    """A shorter list length for Redis. If unset, it is `recommend.k`."""
    scores: bool = True
    """Whether to store each item's score."""
    sources: bool = True
    """Whether to store each item's source."""
    active_days: Days | None = None
    """Only users with an event in this many last days are stored, and the others get the popular
    list. Set it before `ingest` runs. If unset, every user is stored."""
    max_lists_per_second: Count | None = None
    """The most lists that all executors together write in a second. If unset, there is no limit."""
    memory_gb: Annotated[float, Field(gt=0)] | None = None
    """The memory of each Redis node, in GB. If unset, only what the server reports counts, so a
    server that reports none needs this."""
    connections: Annotated[int, Field(ge=1, le=1000)] = 8
    """The most tasks that write at once."""

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        """Refuses a malformed URL, in which part of a password could be shown as the host."""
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
    """Where the lists go besides the run's folder. An export that is unset is not made."""

    csv: CsvExport | None = None
    """Writes CSV, with a line for each listed item. Write `{}` for the defaults."""
    json_lines: FileExport | None = Field(None, alias="json")
    """Writes JSON Lines, with a line for each user. Write `{}` for the defaults."""
    table: TableExport | None = None
    """Serves the lists as a Parquet, Delta or Iceberg table."""
    redis: RedisExport | None = None
    """Writes each user's list to Redis."""

    def folders(self) -> dict[str, str]:
        """The export folders that lie outside the run's folder, by their config keys."""
        places: dict[str, FileExport | TableExport | None] = {
            "export.csv.path": self.csv,
            "export.json.path": self.json_lines,
            "export.table.path": self.table,
        }
        return {key: export.path for key, export in places.items() if export and export.path}


class Mlflow(Section):
    """An MLflow tracking server, which needs the extra `recsys-spark[mlflow]`."""

    tracking_uri: Annotated[Text, Field(repr=False)]
    """The server, as `https://mlflow.example.org`, or `databricks`. MLflow takes credentials from
    its own environment variables."""
    experiment: Text = "recsys-spark"
    """The experiment to log to. It is created if need be. On Databricks, a name that does not start
    with `/` is put in `/Shared`."""


class Monitoring(Section):
    """Where each run's figures go besides `metrics.prom` in the output folder."""

    prometheus_file: (
        Annotated[str, matching(r".+\.prom", "name a file that ends in .prom")] | None
    ) = None
    """A further copy of that file, on any file system, such as one in the node exporter's textfile
    folder. Its name must end in `.prom`."""
    mlflow: Mlflow | None = None
    """Logs each run to MLflow."""
