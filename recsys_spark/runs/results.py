"""What evaluation and tuning find, as it is stored and printed."""

import datetime
from typing import Any

from pydantic import BaseModel, model_validator


class Estimate(BaseModel):
    """A value and its 95% confidence interval, which an exact count or a single user lacks."""

    value: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return f"{self.value:.4f}"
        return f"{self.value:.4f} ±{max(self.high - self.value, self.value - self.low):.4f}"


Metrics = dict[str, Estimate]  # by name, as "ndcg@20" or "rmse"


class BehaviourFacts(BaseModel):
    """One event type or counter column, in a run that tracks them separately."""

    kind: int | None  # its number in the `kinds` of `events/`; none for a counter
    weight: float  # as configured
    learned: float | None = None  # the weight that was used in its place
    is_target: bool = False


class ImpressionFacts(BaseModel):
    days: dict[datetime.date, int]  # the rows of each day in `impressions/`, before block lists
    rejected: int
    half_life_days: float
    examination: dict[int, float]  # of each position, if they are logged


class Learning(BaseModel):
    """The progress of a ranker that is updated each night instead of being retrained."""

    through: datetime.date  # the last day that it has learned from
    updates: int  # since it was fitted


class LastNight(BaseModel):
    """How the lists of the run before did on the days that followed, before any reordering rule."""

    date: datetime.date  # of that run
    days: int
    chosen: str  # the key of `ndcg` that it served
    users: int  # a sample of those who came back
    ndcg: dict[str, float]  # at 20, also of each of its sources alone


class RankerSummary(BaseModel):
    """The second stage's choice of ranker, and its metrics on held-out users."""

    name: str  # as configured
    chosen: str  # a ranker's name, or the label of one source, which may be the main model
    reason: str
    used: list[str]  # the labels of the sources that are served
    users: int = 0  # the number of users with labels
    cut_offs: list[datetime.date] = []  # the last day of each one's features
    ndcg: dict[str, float] = {}  # of each option, at 20
    gain: Estimate | None = None  # the chosen option's NDCG over the main model's, if they differ
    recalls: dict[str, float] = {}  # the share of the labels among each source's candidates
    importances: dict[str, float] = {}  # of the features, highest first
    source_weights: dict[str, float] = {}  # in a blend; they decide which one an entry is from
    chances: list[
        tuple[float, float]
    ] = []  # ascending scores, and the share of each that was liked
    ranks_new_items: bool = False  # whether it has learned from items that had no rating yet
    models: dict[str, dict[str, Any]] = {}  # the summaries of those in `candidates/`
    dropped: dict[str, datetime.date] = {}  # the sources that are not trained, and since when
    last_night: LastNight | None = None
    learning: Learning | None = None
    fitted_on: datetime.date | None = None  # the date of the run that last fitted or updated it
    settings: str | None = None  # a hash of the settings that decide its features
    example_settings: str | None = None  # and of the others that decide its examples

    @model_validator(mode="before")
    @classmethod
    def _from_release_0_3(cls, stored: Any) -> Any:
        """That release kept the hash in `learning`."""
        learning = stored.get("learning") if isinstance(stored, dict) else None
        if isinstance(learning, dict) and "settings" in learning:
            return {"settings": learning["settings"]} | stored
        return stored


class Sameness(BaseModel):
    """What a sample of the lists has in common."""

    commonest_item: float  # the share of the lists that hold it
    # By attribute: the share of the lists in which half of the first ten items have one label.
    dominated: dict[str, float] = {}


class SplitFacts(BaseModel):
    kind: str
    first_test_day: datetime.date | None = None
    last_test_day: datetime.date | None = None
    training_ratings: int
    test_users: int  # the users with a relevant item
    new_users: int  # the test users without an event in training
    relevant_pairs: int
    unknown_pairs: int | None = None  # the relevant pairs whose item has no training rating
    nights: int = 1  # with several, test counts are sums and training_ratings is the last night's

    @classmethod
    def pooled(cls, nights: list["SplitFacts"]) -> "SplitFacts":
        counts = "test_users", "new_users", "relevant_pairs", "unknown_pairs"
        sums = {name: sum(getattr(night, name) for night in nights) for name in counts}
        first = {"first_test_day": nights[0].first_test_day, "nights": len(nights)}
        return nights[-1].model_copy(update=sums | first)

    def __str__(self) -> str:
        days = f", from {self.first_test_day} to {self.last_test_day}" * bool(self.first_test_day)
        split, users = f"Split {'at' if self.kind == 'random' else 'by'} {self.kind}: ", "users"
        if self.nights > 1:
            split, users = f"Replay of {self.nights} nights: up to ", "user-nights"
        text = (
            f"{split}{self.training_ratings:,} ratings to train on, and {self.relevant_pairs:,} "
            f"relevant pairs of {self.test_users:,} {users} held out{days}."
        )
        if self.new_users:
            text += (
                f" {self.new_users:,} of those {users} are new, and without a list count as misses."
            )
        if self.unknown_pairs:
            share = self.unknown_pairs / self.relevant_pairs
            text += f" {share:.1%} of the pairs are of items that no model could know."
        return text


class Outcome(BaseModel):
    settings: dict[str, Any]  # the model's summary; empty for external lists
    ranker: RankerSummary | None = None
    seconds: dict[str, float]
    metrics: Metrics
    by_group: Metrics = {}  # `Evaluation.compared_by`, by the items' age and the users' activity


class NightResult(BaseModel):
    first_test_day: datetime.date | None
    values: dict[str, float]  # of `Evaluation.compared_by`, by label
    chosen: dict[str, str]  # the option that each ranker chose


class Evaluation(BaseModel):
    split: SplitFacts
    models: dict[str, Outcome]
    served: list[str] = []  # the models that the run serves, to which the gate's limits apply
    compared_by: str | None = None  # the metric of `gains` and `nights`
    baseline: str | None = None  # the best of the baselines
    gains: dict[str, Estimate] = {}  # over the baseline, with paired intervals
    gains_over_lists: dict[str, dict[str, Estimate]] = {}  # the same, over each external list
    nights: list[NightResult] = []  # of a replay, oldest first
    carousels: dict[str, "Evaluation"] = {}  # each as it is served, beside its baselines

    def by_label(self) -> dict[str, list[float]]:
        """Returns each model's value on each night."""
        return {label: [night.values[label] for night in self.nights] for label in self.models}

    def rows(self) -> list[tuple[str, list[str], int | None]]:
        """Returns the rows of a table of models: a heading, the cells, and the best column."""
        outcomes = list(self.models.values())
        rows = []
        for name in dict.fromkeys(name for outcome in outcomes for name in outcome.metrics):
            found = [outcome.metrics.get(name) for outcome in outcomes]
            rows.append((name, [str(each or "") for each in found], _best(name, found)))
        for name in dict.fromkeys(name for outcome in outcomes for name in outcome.by_group):
            found = [outcome.by_group.get(name) for outcome in outcomes]
            cells = [str(each or "") for each in found]
            rows.append((f"{self.compared_by}, {name}", cells, _best(name, found)))
        over = ({self.baseline: self.gains} if self.gains else {}) | self.gains_over_lists
        for at, (other, gains) in enumerate(over.items()):
            found = [gains.get(label) for label in self.models]
            cells = [("+" * (each.value >= 0) + str(each)) if each else "" for each in found]
            rows.insert(at, (f"{self.compared_by} over {other}", cells, None))
        for step in outcomes[0].seconds:
            times = (each.seconds.get(step) for each in outcomes)
            rows.append((f"{step}, s", ["" if t is None else f"{t:.1f}" for t in times], None))
        return rows


def is_error(metric: str) -> bool:
    """Whether less is better."""
    return metric in ("rmse", "mae")


def _best(metric: str, found: list[Estimate | None]) -> int | None:
    if metric.split("@")[0] in ("dispersion", "change") or "coverage" in metric:
        return None  # these describe lists, and rank no model
    sign = -1 if is_error(metric) else 1
    values = [sign * each.value if each else float("-inf") for each in found]
    return values.index(max(values)) if values.count(max(values)) == 1 else None


class Trial(BaseModel):
    settings: dict[str, Any]
    score: Estimate
    seconds: float


class Tuning(BaseModel):
    metric: str
    validation: SplitFacts
    trials: list[Trial]  # the first is the config as it stands
    best: Trial
