"""manifest.json: what a run read, chose and made. docs/reference/output.md describes the format."""

import datetime
import json
from typing import Any, Literal

from pydantic import BaseModel, Field

from recsys_spark.config.fields import LakeFormat
from recsys_spark.config.recommend import MAIN
from recsys_spark.errors import Damaged, InputError
from recsys_spark.runs.results import (
    BehaviourFacts,
    Estimate,
    Evaluation,
    ImpressionFacts,
    RankerSummary,
    Sameness,
)

FORMAT_VERSION = 1


# From "publishing" on, readers may be using the run's files, so they never change again.
Status = Literal[
    "unfinished",
    "failed",
    "held",
    "publishing",
    "published",
    "rolled_back",
    "replaced",
    "evaluated",
    "folded_in",
    "removing",
]


def now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)


class ListRules(BaseModel):
    """The settings that the lists were made with, which `config` may hold only as ${NAME}."""

    k: int = 100
    min_item_ratings: int = 1
    recent_popularity: bool = False

    @property
    def top(self) -> int:
        """How much of each list the gate and the report look at."""
        return min(self.k, 20)


class ListFacts(BaseModel):
    """How the main list or a carousel was made, and what its rules did."""

    counts: dict[str, int]  # lists, entries and so on
    effects: dict[str, int]
    rules: ListRules
    exclude_seen: bool | list[str]
    only_seen: bool
    continue_watching: bool = False
    leave_out: list[str]
    max_per_category: tuple[int, int] | None  # the count, and the places that it applies within
    tables: dict[str, str]  # the folder of each rule's table
    applied: dict[str, Any] = {}  # the rules that were set, with what each has recorded
    fills_with_new: bool = False  # whether a short list went on with items that have no rating


class ByStore(BaseModel):
    """The size of a table from which readers get lists for a given store."""

    rows: int
    k: int


class IdTableFacts(BaseModel):
    """How a deny list, a block list or a table of users' stores matches the source's ids."""

    bans: bool  # whether its ids are those that must not be served
    ids: int
    matched: int  # the ids that have an event, or are in the catalogue
    misspelt: int  # the ids that match only in another spelling
    checksum: int

    @property
    def misspelt_share(self) -> float:
        return self.misspelt / max(1, self.matched + self.misspelt)


class Job(BaseModel):
    """Identifies the job that made a run, together with the config's fingerprints."""

    config_file: str | None  # the first one, which the others overlay
    exports: dict[str, str]  # a hash of each export's prefix, table or folder


class Night(BaseModel):
    """What the gate remembers of a published run."""

    date: datetime.date | None
    forced: bool  # it went live without passing the gate
    serving: dict[str, str]
    figures: dict[str, float]
    seconds: float | None = None  # of all its stages


class TableSnapshot(BaseModel):
    """The state in which a run reads a Delta or Iceberg table."""

    format: LakeFormat
    version: str
    schema_id: int | None = None  # Iceberg's. Without one, the snapshot's own schema is read.
    stage: str  # the first stage that read it


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    run_id: str
    copy_of: str | None = None  # the run that made the lists, if ids were withdrawn from them since
    job: Job | None = None  # a run of release 0.2 has none
    status: Status = "unfinished"
    exit_status: int | None = None  # of the last command on this run, once that has ended
    error: str | None = None
    started: datetime.datetime = Field(default_factory=now)
    published: datetime.datetime | None = None  # when it last began to go live
    date: datetime.date | None = None
    # The day on which the run started, in the source's time zone. None if --date was given.
    today: datetime.date | None = None
    delay_days: int | None = None  # how far behind today the source was when it last gained a day
    config: dict[str, Any] = {}
    fingerprints: dict[str, str] = {}  # of the config's sections, for --resume
    snapshots: dict[str, TableSnapshot] = {}  # by the table's name or path
    counts: dict[str, int] = {}
    days: dict[datetime.date, int] = {}  # events on each recent day
    rejected: dict[str, int] = {}  # malformed rows, by reason
    utc_offset: int = 0  # of the source's time zone at the end of `date`, in seconds
    neutral_rating: float = 0.0  # implicit feedback trains on rating - neutral_rating
    log_ratings: bool | None = None  # whether they took the log transform; 0.2 has it in `config`
    behaviours: dict[str, BehaviourFacts] = {}  # in the order of their bits, if they are tracked
    impressions: ImpressionFacts | None = None
    model: dict[str, Any] = {}
    ranker: RankerSummary | None = None  # none if `ranker.name` is none
    list_rules: ListRules = ListRules()
    served_lists: dict[str, ListFacts] = {}  # by name, the main list first
    by_store: dict[str, ByStore] = {}  # by the name of the users' or the items' lists
    id_tables: dict[str, IdTableFacts] = {}  # by config key
    notices: list[str] = []  # warnings that do not hold the run back
    carousel_rankers: dict[str, RankerSummary] = {}  # of carousels with other rules for seen items
    strategies: dict[str, dict[str, Any]] = {}  # the models that an experiment trains beside it
    serving: dict[str, str] = {}  # in an experiment, what each group gets
    previous_run: str | None = None  # the one that was live when the lists were made
    lists: dict[str, Estimate] = {}  # their dispersion, and their change from that run's
    sameness: Sameness | None = None
    figures: dict[str, float] = {}  # what the gate measured, besides `counts` and `lists`
    earlier_nights: list[Night] = []  # oldest first, and handed on from run to run
    forced: bool = False
    evaluation: Evaluation | None = None
    exports: dict[str, str] = {}
    seconds: dict[str, float] = {}  # has an entry for each finished stage

    @property
    def frozen(self) -> bool:
        return self.status in ("publishing", "published", "rolled_back", "replaced")

    @property
    def ranked_by(self) -> str | None:
        """The name of the ranker, or None if the main model alone orders the lists."""
        chosen = self.ranker.chosen if self.ranker else None
        return None if chosen == self.model.get("name") else chosen

    def ranker_summary(self, list_name: str) -> RankerSummary | None:
        """That of the list's own ranker, if it has one."""
        return self.ranker if list_name == MAIN else self.carousel_rankers.get(list_name)

    @property
    def carousels(self) -> dict[str, ListFacts]:
        return {name: facts for name, facts in self.served_lists.items() if name != MAIN}

    @property
    def origin(self) -> str:
        """The id of the run that made the lists."""
        return self.copy_of or self.run_id

    @classmethod
    def parse(cls, text: str, where: str) -> "Manifest":
        try:
            fields = json.loads(text)
            if fields["format_version"] > FORMAT_VERSION:
                raise InputError(f"{where} was written by a newer recsys-spark. Upgrade this one.")
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError):
            raise Damaged(f"{where} is damaged, or not ours. Use another run id.") from None
