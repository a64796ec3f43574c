"""Makes each experiment group's lists from its strategy, during a run."""

from dataclasses import replace
from datetime import date
from functools import partial, reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys_spark.config.experiment import Experiment, Strategy
from recsys_spark.config.schema import Config
from recsys_spark.engine.spark.engine import from_frame, to_frame
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.experiments import drafting
from recsys_spark.experiments.assignment import in_treatment
from recsys_spark.experiments.drafting import FIELDS, TEAMS
from recsys_spark.ingest.source import today_in
from recsys_spark.models.base import Model
from recsys_spark.models.popular import Popular
from recsys_spark.recommend.external import store_external
from recsys_spark.recommend.requests import Recommender
from recsys_spark.recommend.side_tables import SideTables
from recsys_spark.recommend.stored_lists import count_lists, not_explored
from recsys_spark.recommend.storing import record_lists, store_lists, store_served, stored_before
from recsys_spark.runs import models
from recsys_spark.runs.datasets import open_dataset
from recsys_spark.runs.days import serving_day
from recsys_spark.runs.manifest import ListFacts
from recsys_spark.runs.served_tables import list_table
from recsys_spark.runs.store import Run
from recsys_spark.two_stage.model import load_recommender

BOTH = "interleaved"


def plan(experiment: Experiment, day: date) -> dict[bool, str]:
    """Returns each group's strategy on that day: treatment under True, control under False."""
    if experiment.start and day < experiment.start:
        return {False: "old", True: "old"}
    swapped = bool(experiment.swap and day >= experiment.swap)
    return {swapped: "old", not swapped: BOTH if experiment.interleave else "new"}


def assigned_strategy(user: Column, experiment: Experiment, gets: dict[bool, str]) -> Column:
    assert experiment.salt
    treated = in_treatment(user, experiment.salt, experiment.treatment_share)
    return F.when(treated, gets[True]).otherwise(gets[False])


def is_own_model(experiment: Experiment, name: str) -> bool:
    """Whether the strategy is simply the run's own model."""
    return experiment.strategies().get(name) == Strategy()


def store_with_experiment(run: Run, config: Config, side_tables: SideTables) -> None:
    """As `store_served`, with the experiment's strategies in the list that it tests."""
    names = list(config.served_lists())
    tested = names.index(config.experiment.list_name)
    recommender = load_recommender(run, open_dataset(run), config)
    store_served(run, config, side_tables, recommender, names[:tested])
    record_lists(run, {names[tested]: store_tested(run, config, side_tables)})
    store_served(run, config, side_tables, recommender, names[tested + 1 :])


def store_tested(
    run: Run, config: Config, side_tables: SideTables, gets: dict[bool, str] | None = None
) -> ListFacts:
    """Stores the tested list, with each user's group and each item's strategy.

    `gets`, if given, replaces the `plan` for the serving day.
    """
    experiment = config.experiment
    settings = config.served_lists()[experiment.list_name]
    assert experiment.salt
    gets = gets or plan(experiment, serving_day(run.manifest, today_in(config.source)))
    names = {False: experiment.control, True: experiment.treatment_name}
    run.manifest.serving = {names[treated]: gets[treated] for treated in names}
    treated = in_treatment(F.col("user"), experiment.salt, experiment.treatment_share)
    group = F.when(treated, names[True]).otherwise(names[False]).alias("group")
    getting = assigned_strategy(F.col("user"), experiment, gets)
    of_strategies = {
        name: _strategy_lists(run, config, name, getting.isin(name, BOTH), side_tables)
        for name in TEAMS
        if {name, BOTH} & set(gets.values())
    }
    made = {name: table for name, (table, _) in of_strategies.items()}
    drawn = ["propensities"] * bool(settings.explore)
    parts = [
        table.where(getting == name).select(
            "user", *FIELDS, group, F.array_repeat(F.lit(name), F.size("items")), *drawn
        )
        for name, table in made.items()
    ]
    if BOTH in gets.values():
        coins = F.xxhash64(F.lit(f"{experiment.salt} {run.manifest.date}"), "user").alias("key")
        old, new = (
            made[team].toDF("user", *(f"{team}_{name}" for name in FIELDS)) for team in TEAMS
        )
        both = old.join(new, "user", "inner").where(getting == BOTH).select("*", group, coins)
        groups = run.spark_engine.share(side_tables.groups) if side_tables.groups else None
        draft = partial(drafting.interleaved, settings.k, groups=groups)
        parts.append(from_frame(both).map(draft, drafting.SCHEMA).frame())
    whole = reduce(DataFrame.union, parts).toDF("user", *FIELDS, "group", "strategies", *drawn)
    stamps = F.lit(run.manifest.date).alias("date"), F.lit(run.id).alias("run_id")
    stored = run.write(
        list_table(experiment.list_name),
        whole.select("user", *FIELDS, *stamps, "group", "strategies", *drawn),
    )
    for name in made:
        (run.folder / f"{models.LABELLED}/{name}/lists").delete()
    return _combined_facts([facts for _, facts in of_strategies.values()], count_lists(stored))


def _combined_facts(strategies: list[ListFacts], counts: dict[str, int]) -> ListFacts:
    """Adds up what rules did to each group's lists. The counts of items are the same for both."""
    effects = strategies[0].effects
    of_users = (name for name in effects if not name.startswith(("items_", "stores")))
    sums = {name: sum(each.effects.get(name, 0) for each in strategies) for name in of_users}
    return strategies[0].model_copy(update={"counts": counts, "effects": effects | sums})


def _strategy_lists(
    run: Run, config: Config, name: str, needs_it: Column, side_tables: SideTables
) -> tuple[DataFrame, ListFacts]:
    """Returns one strategy's lists. Columns: user, items, scores, sources, and any propensities.

    A user who is missing from the external lists gets popular items.
    """
    external, data = config.experiment.strategies()[name].lists, open_dataset(run)
    data = replace(data, histories=from_frame(to_frame(data.histories).where(needs_it)))
    if side_tables.audience:
        side_tables = replace(
            side_tables, audience=from_frame(to_frame(side_tables.audience).where(needs_it))
        )
    tested = config.experiment.list_name
    if is_own_model(config.experiment, name):
        recommender = load_recommender(run, data, config)
    else:
        recommender = Recommender(
            data, Popular().empty_model(data) if external else _strategy_model(run, name)
        )
    places = {tested: f"{models.LABELLED}/{name}/lists"}
    earlier = stored_before(run, config, places)
    facts = store_lists(run, config, side_tables, recommender, places, earlier)[tested]
    if not facts.counts["lists"]:
        raise InputError(f"No user is in the group that gets `{name}`. Change treatment_share.")
    ours = run.read(places[tested]).drop("date", "run_id")
    if not external:
        return ours, facts
    key, place = f"experiment.{name}.lists", f"{models.LABELLED}/{name}/outside"
    theirs = store_external(run, place, config, tested, external, key, side_tables, data)
    theirs = theirs.join(ours, "user", "left_semi")
    if theirs.isEmpty():
        raise InputError(f"{key} has a list for none of its users. Check that the ids match.")
    if config.served_lists()[tested].explore:
        theirs = not_explored(theirs)
    return theirs.union(ours.join(theirs, "user", "left_anti")), facts


def _strategy_model(run: Run, name: str) -> Model:
    if name not in run.manifest.strategies:
        raise ConfigError(f"Run {run.id} was trained without experiment.{name}. Run train again.")
    return models.load(run, run.spark_engine, name)
