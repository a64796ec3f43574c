"""`Config`: all of a job's settings, with the checks that span several sections."""

from typing import Any, Self

from pydantic import model_validator

from recsys_spark.config.evaluation import DAYS_BETWEEN_NIGHTS
from recsys_spark.config.model import RESERVED_LABELS, models_with
from recsys_spark.config.recommend import Recommend
from recsys_spark.config.sections import Sections
from recsys_spark.errors import suggest
from recsys_spark.models.registry import MODELS


class Config(Sections):
    """A job's settings. Only `source` and `output` are required."""

    @model_validator(mode="after")
    def _sections_are_consistent(self) -> Self:
        _models_have_what_they_need(self)
        _ranker_has_what_it_needs(self)
        _sections_agree(self)
        _list_features_have_what_they_need(self)
        _experiment_suits_its_list(self)
        _gate_can_measure(self)
        return self


def _models_have_what_they_need(config: Config) -> None:
    for model in (*config.trained_models(), *config.compared_models().values()):
        spec = model.spec
        if spec.needs_days and not config.source.dated:
            key = "model.time" if model.time else "half_life_days" if model.half_life_days else ""
            raise ValueError(f"{key or spec.name} needs source.time or source.partition")
        if spec.reads_catalogue and not config.catalogue:
            raise ValueError(f"{spec.name} needs a catalogue")
        has_releases = config.catalogue and config.catalogue.released
        if getattr(spec, "released_within_days", None) and not has_releases:
            raise ValueError("released_within_days needs catalogue.released")
        if spec.lists_only_seen and config.recommend.exclude_seen is True:
            raise ValueError(f"{spec.name} needs recommend.exclude_seen: false, or a list")


def _ranker_has_what_it_needs(config: Config) -> None:
    if config.ranker.external and config.ranker.name == "none":
        raise ValueError("ranker.external needs a ranker. Set ranker.name to auto")
    for label in config.ranker.external:
        if label in {*RESERVED_LABELS, *MODELS, *config.candidates, *config.earlier_models}:
            raise ValueError(f"ranker.external.{label}: that label is taken; choose another")
    if taken := sorted(
        set(config.candidates) & {*RESERVED_LABELS, config.model.name, *config.earlier_models}
    ):
        raise ValueError(f"candidates.{taken[0]}: that label is taken; choose another")
    names = config.ranker.name, *config.evaluate.rankers("none")
    if config.ranker.earlier_days and not ("blend" in names and config.model.spec.has_factors):
        raise ValueError(
            "ranker.earlier_days needs ranker.name: blend, and model.name "
            + models_with("has_factors")
        )
    if "gbdt_ftrl" in names and not config.source.dated:
        raise ValueError("gbdt_ftrl needs source.time or source.partition")
    if not config.has_rankers:
        return
    if not (config.model.implicit and config.model.spec.is_personal):
        raise ValueError("a ranker needs a personal model with feedback: implicit")
    for label, model in config.candidates.items():
        if not (model.implicit and model.spec.is_personal):
            raise ValueError(f"candidates.{label} cannot be popular or have explicit feedback")


def _sections_agree(config: Config) -> None:
    need_days: dict[str, Any] = {
        "source.window_days": config.source.window_days,
        "ratings.half_life_days": config.ratings.half_life_days,
        "filters.max_events_per_user_per_day": config.filters.max_events_per_user_per_day,
        "recommend.seen_days": config.recommend.seen_days,
        "ranker.horizon_days": config.ranker.horizon_days,
        "ranker.earlier_days": config.ranker.earlier_days,
        "evaluate.nights": config.evaluate.nights > 1,
        "impressions": config.impressions,
        "evaluate.split: time": config.evaluate.split == "time",
        "evaluate.test_days": config.evaluate.test_days,
        "export.redis.active_days": config.export.redis and config.export.redis.active_days,
    }
    for key, value in need_days.items():
        if value and not config.source.dated:
            raise ValueError(f"{key} needs source.time or source.partition")
    days = config.evaluate.test_days or DAYS_BETWEEN_NIGHTS * (config.evaluate.nights > 1)
    if days > (config.source.window_days or float("inf")):
        raise ValueError(
            f"evaluate.test_days, which is {days}, cannot be more than source.window_days"
        )
    if config.ratings.watched and not (config.catalogue and config.catalogue.duration):
        raise ValueError("ratings.watched needs catalogue.duration")
    if config.ratings.column and config.ratings.half_life_days and not config.model.implicit:
        raise ValueError(
            "ratings.half_life_days would change the stars that explicit feedback predicts; "
            "remove it, or use source.window_days"
        )
    paths = [path.rstrip("/") for path in (config.output.path, *config.export.folders().values())]
    if len(set(paths)) < len(paths):
        raise ValueError("output.path and each export's path must be different folders")


def _list_features_have_what_they_need(config: Config) -> None:
    for name, settings in config.served_lists().items():
        _check_list(config, name, settings)
    for rule, key, _ in config.rules():
        rule.check(key, config)
    if config.recommend.similar_items and not config.model.spec.relates_items:
        models = models_with("relates_items")
        raise ValueError(f"recommend.similar_items needs model.name {models}")
    if config.recommend.bought_together and not (config.source.basket or config.source.dated):
        raise ValueError("recommend.bought_together needs source.basket, or source.time")


def _check_list(config: Config, name: str, settings: Recommend) -> None:
    if settings.seen_behaviours:
        key = settings.config_key("exclude_seen")
        config.ratings.check_behaviours(key, settings.seen_behaviours)
    has_order = config.catalogue and config.catalogue.order
    if settings.continue_watching and not (has_order or config.ratings.watched):
        key = settings.config_key("continue_watching")
        raise ValueError(f"{key} needs catalogue.order or ratings.watched")
    if name.endswith("_by_store") and config.any_list_has("availability"):
        raise ValueError(f"lists.{name}: exports by store have such names, so choose another")
    earlier = [*config.served_lists()][: [*config.served_lists()].index(name)]
    for other in set(config.lists_left_out(name)) - set(earlier):
        raise ValueError(
            f"lists.{name}.leave_out: '{other}' is no list above this one."
            f"{suggest(other, earlier)} Use: {', '.join(earlier)}"
        )


def _experiment_suits_its_list(config: Config) -> None:
    name, lists = config.experiment.list_name, config.served_lists()
    if not config.experiment.salt:
        return
    if name not in lists:
        raise ValueError(f"experiment.list: there is no list '{name}'. Use: {', '.join(lists)}")
    for key in ("explore", "boost", "max_per_category") * config.experiment.interleave:
        if getattr(lists[name], key):
            rule = lists[name].config_key(key)
            raise ValueError(f"experiment.interleave would move {rule}'s slots; drop one")
    if config.experiment.own_models() and not lists[name].is_ranked:
        raise ValueError(f"no model orders the list {name}, so a strategy's would change nothing")


def _gate_can_measure(config: Config) -> None:
    for name in (*config.gate.min_metrics, *config.gate.max_metrics):
        if "@" in name and int(name.partition("@")[2]) not in config.evaluate.k:
            raise ValueError(f"the gate's {name} needs that K in evaluate.k")
        if name in ("rmse", "mae") and config.model.implicit:
            raise ValueError(f"the gate's {name} needs model.feedback: explicit")
