"""Makes each carousel's lists on a split, as they would be served and by simple baselines."""

from dataclasses import replace

from recsys_spark.config.recommend import MAIN, Recommend
from recsys_spark.config.schema import Config
from recsys_spark.engine.base import Table
from recsys_spark.evaluation.holdout import Holdout
from recsys_spark.models.registry import MODELS
from recsys_spark.progress import Progress
from recsys_spark.recommend.requests import Recommender
from recsys_spark.recommend.storing import store_lists
from recsys_spark.runs import models
from recsys_spark.runs.results import Outcome
from recsys_spark.runs.store import Run
from recsys_spark.two_stage.model import load_recommender
from recsys_spark.two_stage.stage import train_rankers

_OWN_HALF_LIVES = {"most_bought": None, "repeat": 90.0}  # in days


def own_lists(config: Config) -> list[str]:
    """The lists that are measured here: the carousels, and a main list that no model orders."""
    return [*[MAIN] * (not config.recommend.is_ranked), *config.lists]


def baseline_names(config: Config, name: str) -> list[str]:
    dated = config.source.dated
    if config.served_lists()[name].only_seen:
        return ["repeat"] * dated + ["most_bought"]
    return ["trending"] * dated + ["popular"]


def table_name(name: str, label: str) -> str:
    return label if name == MAIN else f"{name}@{label}"


def measure_lists(
    run: Run, config: Config, holdout: Holdout, progress: Progress, live: Run | None
) -> dict[str, dict[str, Outcome]]:
    """Stores the lists as `lists/<table_name>`, and returns their outcomes by list and by label."""
    served = {name: each.without_exploring() for name, each in config.served_lists().items()}
    seconds: dict[str, float] = {}
    with progress.timing("train carousels", seconds, "train"):
        models.train(run, holdout.data, None, config.model.spec, progress)
        train_rankers(run, holdout.data, config, progress, live)
    labels = {name: _label(config, settings) for name, settings in served.items()}
    places = {name: f"lists/{table_name(name, label)}" for name, label in labels.items()}
    with progress.timing("recommend carousels", seconds, "recommend"):
        recommender, tables = load_recommender(run, holdout.data, config), holdout.side_tables
        facts = store_lists(
            run, config, tables, recommender, places, changed=served, with_fallbacks=False
        )
    run.manifest.counts["lists"] = facts[MAIN].counts["lists"]
    outcomes = {}
    for name in (name for name in own_lists(config) if name in holdout.tests):
        outcomes[name] = {labels[name]: _as_served(run, config, name, served[name])}
        earlier = {
            other: run.table(places[other], holdout.data.engine)
            for other in config.lists_left_out(name)
        }
        for label in baseline_names(config, name):
            if label not in outcomes[name]:
                outcomes[name][label] = _baseline(
                    run, config, holdout, name, label, earlier, progress
                )
    models.remove_labelled(run)
    return outcomes


def _label(config: Config, settings: Recommend) -> str:
    if settings.continue_watching:
        return "continue_watching"
    if not settings.is_ranked:
        return "due" if settings.only_seen else "external"
    return config.model.name if config.ranker.name == "none" else config.ranker.name


def _as_served(run: Run, config: Config, name: str, settings: Recommend) -> Outcome:
    if not settings.is_ranked:
        order = "what they have begun" if settings.continue_watching else "what is due"
        summary = {"name": f"the user's own items, by {order}"} if settings.only_seen else {}
        return Outcome(settings=summary, seconds={}, metrics={})
    own = run.manifest.carousel_rankers.get(config.ranker_owner(name), run.manifest.ranker)
    return Outcome(settings=run.manifest.model, ranker=own, seconds={}, metrics={})


def _baseline(
    run: Run,
    config: Config,
    holdout: Holdout,
    name: str,
    label: str,
    earlier: dict[str, Table],
    progress: Progress,
) -> Outcome:
    """It obeys the list's rules too."""
    settings, data = config.served_lists()[name].without_exploring(), holdout.data
    tables = holdout.side_tables.for_list(name)
    if settings.only_seen:
        tables = replace(
            tables, due=None, own_half_life_days=_OWN_HALF_LIVES[label], is_baseline=True
        )
        model, summary = (
            models.load(run, data.engine),
            {"name": "the user's own items, by their ratings"},
        )
    else:
        summary = run.manifest.strategies.get(label) or models.train(
            run, data, label, MODELS[label](), progress
        )
        tables, model = replace(tables, external=None), models.load(run, data.engine, label)
        settings = settings.model_copy(update={"external": None, "fill": True})
    places, tables = {name: f"lists/{table_name(name, label)}"}, replace(tables, carousels={})
    store_lists(
        run, config, tables, Recommender(data, model), places, earlier, {name: settings}, False
    )
    return Outcome(settings=summary, seconds={}, metrics={})
