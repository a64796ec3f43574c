"""Defines the hyperparameter search space of `tune`, and searches it by grid or with Optuna."""

import math
from collections.abc import Callable
from importlib.util import find_spec
from itertools import product
from typing import Any

from recsys_spark.config.evaluation import MAX_TRIALS, Choices, Tune
from recsys_spark.config.model import ModelConfig
from recsys_spark.errors import ConfigError
from recsys_spark.models.defaults import LARGEST_RANK

TrialSettings = dict[str, Any]
Space = dict[str, Choices]

_FACTOR_KEYS = ("rank", "alpha", "regularization", "iterations")
_NEIGHBOUR_KEYS = ("similarity", "neighbours", "shrink")
_WHOLE_NUMBERS = ("rank", "iterations", "neighbours")


def tunable_keys(model: ModelConfig) -> list[str]:
    keys = _NEIGHBOUR_KEYS if model.name.endswith("_cf") else _FACTOR_KEYS
    return [key for key in keys if key != "alpha" or model.implicit]


def check_search(tune: Tune, model: ModelConfig) -> None:
    """Validates the `tune` section against the model, without reading data."""
    if model.name == "popular":
        raise ConfigError("popular has no settings to tune. Set model.name to another model.")
    if unused := set(tune.space) - set(tunable_keys(model)):
        raise ConfigError(
            f"tune.space.{min(unused)} does nothing for this {model.name} model. "
            f"Use: {', '.join(tunable_keys(model))}."
        )
    if tune.metric in ("rmse", "mae") and model.implicit:
        raise ConfigError(f"tune.metric: {tune.metric} needs model.feedback: explicit.")
    if tune.search == "optuna" and not find_spec("optuna"):
        raise ConfigError("tune.search: optuna needs an extra: pip install 'recsys-spark[optuna]'.")
    if trial_count(tune, space_of(tune, model, {})) > MAX_TRIALS:
        raise ConfigError(f"tune.space has over {MAX_TRIALS:,} points. Use tune.search: optuna.")


def space_of(tune: Tune, model: ModelConfig, centre: TrialSettings) -> Space:
    """Returns the configured search space, or a default one around the settings in `centre`."""
    if tune.space:
        return {str(key): choices for key, choices in tune.space.items()}
    grid = tune.search == "grid"

    def around(key: str, step: float) -> Choices:
        value = centre.get(key) or 0.1
        if grid:
            return Choices(values=[value / step, value, value * step])
        return Choices(low=value / step**2, high=value * step**2)

    if "similarity" in tunable_keys(model):
        kinds = ["cosine", "jaccard"] if model.implicit else ["cosine", "pearson", "euclidean"]
        return {
            "similarity": Choices(values=kinds),
            "neighbours": Choices(values=[20, 100, 500]) if grid else Choices(low=10, high=1000),
            "shrink": Choices(values=[0, 10, 100]) if grid else Choices(low=1, high=1000),
        }
    top = model.rank or LARGEST_RANK
    ranks = Choices(
        values=sorted({max(1, top // 4), max(1, top // 2), top, centre.get("rank", top)})
    )
    space = {
        "rank": ranks if grid else Choices(low=max(1, top // 16), high=top),
        "alpha": around("alpha", 3),
        "regularization": around("regularization", 3),
    }
    return {key: space[key] for key in tunable_keys(model) if key in space}


def search(tune: Tune, space: Space, seed: int, cost_of: Callable[[TrialSettings], float]) -> None:
    """Calls `cost_of` with each trial's settings. A lower cost is better."""
    if tune.search == "grid":
        for values in product(*(choices.given() for choices in space.values())):
            cost_of(dict(zip(space, values, strict=True)))
        return
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(
        seed=seed % 2**32, n_startup_trials=max(3, tune.trials // 4)
    )
    study = optuna.create_study(sampler=sampler)
    for _ in range(tune.trials):
        trial = study.ask()
        study.tell(trial, cost_of({key: _suggest(trial, key, space[key]) for key in space}))


def trial_count(tune: Tune, space: Space) -> int:
    if tune.search == "optuna":
        return tune.trials
    return math.prod(len(choices.given()) for choices in space.values())


def _suggest(trial: Any, key: str, choices: Choices) -> Any:
    if choices.values:
        return trial.suggest_categorical(key, choices.values)
    if key in _WHOLE_NUMBERS:
        return trial.suggest_int(key, *map(int, choices.given()), log=True)
    return trial.suggest_float(key, choices.low, choices.high, log=True)
