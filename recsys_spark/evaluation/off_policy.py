"""`evaluate --off-policy`: reads the randomised impressions, and estimates each policy."""

from collections.abc import Iterator
from datetime import date

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from recsys_spark.config.evaluation import UNIFORM, Policy
from recsys_spark.config.fields import MAX_K
from recsys_spark.config.schema import Config
from recsys_spark.engine.spark.caching import cached
from recsys_spark.engine.spark.run_settings import use_time_zone
from recsys_spark.errors import ConfigError, InputError
from recsys_spark.evaluation import estimators
from recsys_spark.evaluation.estimators import CONTEXT, PolicyValue
from recsys_spark.ingest import source
from recsys_spark.ingest.block_lists import read_block_lists, without_ids
from recsys_spark.ingest.external_lists import read_lists
from recsys_spark.ingest.impressions.log import KEY, read_impressions
from recsys_spark.tables.columns import ColumnSpec, Field
from recsys_spark.tables.failures import explaining_read_failures
from recsys_spark.tables.id_lists import require_readable
from recsys_spark.tables.opening import open_table

_SUM_TOLERANCE = 1e-3


def evaluate_policies(
    spark: SparkSession, config: Config, day: date | None
) -> dict[str, PolicyValue]:
    """Returns each policy's estimates, from the window that ends on `day` or the log's last day."""
    with explaining_read_failures():
        found = {}
        with cached(_randomised_rows(spark, config, day)) as log:
            if log.isEmpty():
                raise InputError(
                    f"No row of {KEY} in the window has a propensity below 1, so it says nothing "
                    "of another policy. Turn on recommend.explore, and log the propensities."
                )
            for label, table in _policies(spark, config, log):
                values = estimators.estimate_policies(log, table.withColumn("policy", F.lit(label)))
                found[label] = estimators.supported(
                    values.get(label, PolicyValue()), label == UNIFORM
                )
    if not any(value.self_normalised for value in found.values()):
        reasons = (f"For {label}, {value.note}." for label, value in found.items())
        raise InputError(f"The log supports no estimate. {' '.join(reasons)}")
    return found


def _randomised_rows(spark: SparkSession, config: Config, day: date | None) -> DataFrame:
    if not ((settings := config.impressions) and settings.propensity):
        raise ConfigError("--off-policy needs impressions.propensity, the log's column of them.")
    use_time_zone(spark, config.source.timezone)
    so_far = source.Window.ending(day or source.today_in(config.source), None)
    log = read_impressions(spark, settings, so_far)
    window = source.Window.ending(day or max(log.days, default=so_far.end), settings.window_days)
    rows = log.rows.where(window.holds(F.col("day")) & (F.col("propensity") < 1))
    return without_ids(rows, ["user"], read_block_lists(spark, config).get("user"))


def _policies(
    spark: SparkSession, config: Config, log: DataFrame
) -> Iterator[tuple[str, DataFrame]]:
    """Yields each policy's table. Columns: item, probability, and what the policy depends on."""
    settings, has_positions = config.evaluate, config.impressions and config.impressions.position
    if (
        settings.lists or any(p.position for p in settings.policies.values())
    ) and not has_positions:
        raise ConfigError("A list, or a policy with `position`, needs impressions.position.")
    # The log lacks the items that could have been drawn and were not, so their number is unknown.
    yield UNIFORM, _uniform(log.select("day", "item").distinct())
    for label, policy in settings.policies.items():
        yield label, _read_policy(spark, policy, f"evaluate.policies.{label}")
    for label, table in settings.lists.items():
        lists = read_lists(spark, table, f"evaluate.lists.{label}", MAX_K)
        entries = lists.select("user", F.posexplode("items")).toDF("user", "place", "item")
        position = (F.col("place") + 1).alias("position")
        yield label, entries.select("user", position, "item", F.lit(1.0).alias("probability"))


def _context_columns(table: DataFrame) -> list[str]:
    return [name for name in CONTEXT if name in table.columns]


def _uniform(choices: DataFrame) -> DataFrame:
    context = Window.partitionBy(F.lit(0), *_context_columns(choices))
    return choices.withColumn("probability", 1 / F.count("*").over(context))


def _read_policy(spark: SparkSession, policy: Policy, key: str) -> DataFrame:
    names = policy.model_dump(include={"item", "probability", *CONTEXT}, exclude_none=True)
    ids = [names[name] for name in ("user", "item") if name in names]
    numbers = [names[name] for name in ("position", "probability") if name in names]
    columns = {f"{key}.{name}": column for name, column in names.items()}
    spec = ColumnSpec(columns, numbers, times=list(filter(None, [policy.day])), ids=ids)
    table = open_table(spark, policy, key, spec)
    require_readable(table, policy, key, *(Field(table, name) for name in ids))
    parse = {
        "position": Field.number,
        "probability": Field.number,
        "day": lambda field: F.to_date(field.time(None)),
    }
    parsed = (parse.get(name, Field.id)(Field(table, each)) for name, each in names.items())
    rows = table.select(*parsed).toDF(*names)
    if bad := rows.count() - rows.dropna().count():
        raise InputError(f"{key}: {bad:,} row(s) have an empty or unreadable value. Fix them.")
    if not policy.probability:
        return _uniform(rows.distinct())
    context, probability = _context_columns(rows), F.col("probability")
    totals = rows.groupBy(*context).agg(F.sum(probability), F.min(probability))
    totals = totals.toDF(*context, "total", "least")
    if odd := totals.where(f"abs(total - 1) > {_SUM_TOLERANCE} or least < 0").first():
        raise InputError(
            f"{key}: the probabilities of one choice sum to {odd['total']:g}. None may be "
            "negative, and they must sum to 1 for each user, position and day that it names."
        )
    return rows.groupBy(*context, "item").agg(F.sum(probability).alias("probability"))
