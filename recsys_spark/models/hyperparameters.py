"""Chooses the rank, alpha and lambda that a factor model is trained with."""

from dataclasses import asdict

from recsys_spark.dataset.stage import Encoded
from recsys_spark.models.als_options import AlsOptions
from recsys_spark.models.base import Summary
from recsys_spark.models.defaults import Hyperparameters, Overrides, by_rule, worth_auto_tuning
from recsys_spark.models.factor_spec import FactorSpec
from recsys_spark.models.kept_settings import Kept


def settings_for(
    spec: FactorSpec, data: Encoded, earlier: Summary
) -> tuple[Hyperparameters, Summary]:
    """Returns the hyperparameters to train with, and the first entries of the model's summary.

    Those that the config leaves unset come from the default rule, from auto-tuning or from the live
    model. `earlier` is the live model's summary, or empty.
    """
    shape, given = data.shape(), Overrides(spec.rank, spec.alpha, spec.regularization)
    options = AlsOptions.of(spec.model_dump() | {"biases": spec.has_biases})
    rule = by_rule(shape, spec.implicit, given)
    kept = Kept.of(earlier, spec.name, options, given, shape)
    tuned = None
    if worth_auto_tuning(shape, spec.implicit, given):
        from recsys_spark.models.in_memory import InMemoryAls  # only now does the driver need numba

        matrix = data.matrix(spec.implicit)
        tuned = InMemoryAls(options, spec.seed).auto_tune(
            matrix, rule, given, kept.settings if kept else None
        )
    settings, basis = kept if kept and not tuned and kept.suits(shape) else (tuned or rule, shape)
    summary = {"name": spec.name, **asdict(options), **settings._asdict()}
    summary["chosen"] = given.unset(spec.implicit)
    if summary["chosen"]:
        summary |= {"chosen_for": basis._asdict(), "kept": bool(kept and kept.settings == settings)}
    return settings, summary
