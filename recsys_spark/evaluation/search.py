"""Defines the hyperparameter search space of `tune`, and searches it by grid or with Optuna."""

import math
from collections.abc import Callable
from importlib.util import find_spec
from itertools import product
from typing import Any

from recsys_spark.config.evaluation import MAX_TRIALS, Choices, Tune
from recsys_spark.errors import ConfigError
from recsys_spark.models.spec import ModelSpec, Range

TrialSettings = dict[str, Any]
Space = dict[str, Choices]


def check_search(tune: Tune, model: ModelSpec) -> None:
    """Validates the `tune` section against the model, without reading data."""
    if not model.tunable:
        raise ConfigError(f"{model.name} has no settings to tune. Set model.name to another model.")
    if unused := set(tune.space) - set(model.tunable_keys()):
        raise ConfigError(
            f"tune.space.{min(unused)} does nothing for this {model.name} model. "
            f"Use: {', '.join(model.tunable_keys())}."
        )
    if tune.metric in ("rmse", "mae") and model.implicit:
        raise ConfigError(f"tune.metric: {tune.metric} needs model.feedback: explicit.")
    if tune.search == "optuna" and not find_spec("optuna"):
        raise ConfigError("tune.search: optuna needs an extra: pip install 'recsys-spark[optuna]'.")
    if trial_count(tune, build_space(tune, model, {})) > MAX_TRIALS:
        raise ConfigError(f"tune.space has over {MAX_TRIALS:,} points. Use tune.search: optuna.")


def build_space(tune: Tune, model: ModelSpec, centre: TrialSettings) -> Space:
    """Returns the configured search space, or a default one around the settings in `centre`."""
    if tune.space:
        return {str(key): choices for key, choices in tune.space.items()}
    return {
        key: Choices(**each._asdict()) if isinstance(each, Range) else Choices(values=each)
        for key, each in model.search_space(centre, tune.search == "grid").items()
    }


def search(
    tune: Tune, model: ModelSpec, space: Space, seed: int, cost_of: Callable[[TrialSettings], float]
) -> None:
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
        asked = {key: _suggest(trial, key, space[key], _is_whole(model, key)) for key in space}
        study.tell(trial, cost_of(asked))


def trial_count(tune: Tune, space: Space) -> int:
    if tune.search == "optuna":
        return tune.trials
    return math.prod(len(choices.given()) for choices in space.values())


def _is_whole(model: ModelSpec, key: str) -> bool:
    """Whether the setting takes whole numbers."""
    schema = model.model_json_schema()["properties"][key]
    return schema.get("anyOf", [schema])[0]["type"] == "integer"


def _suggest(trial: Any, key: str, choices: Choices, is_whole: bool) -> Any:
    if choices.values:
        return trial.suggest_categorical(key, choices.values)
    if is_whole:
        return trial.suggest_int(key, *map(int, choices.given()), log=True)
    return trial.suggest_float(key, choices.low, choices.high, log=True)
