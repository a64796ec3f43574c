"""Loads YAML files and overrides into a validated Config. Errors name the file, line and key."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, get_args, get_origin
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ValidationError

from recsys_spark import masking
from recsys_spark.config.documents import Document, Key, Layer, read_document
from recsys_spark.config.schema import Config
from recsys_spark.errors import ConfigError, suggest

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET_KEY = re.compile(r"(?i)secret|password|token|credential|key")
_MAX_PROBLEMS = 5


@dataclass(frozen=True)
class LoadedConfig:
    config: Config
    stored: dict[str, Any]  # the same with defaults filled in, ${NAME} unexpanded and no secrets
    file: Path | None = None  # the first one, which the others overlay

    def fingerprint(self, section: str, salt: str) -> str:
        """A hash of the section's settings, including values that came from the environment."""
        settings = self.config.model_dump(mode="json", include={section}, exclude_defaults=True)
        text = json.dumps([salt, settings], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def load_config(layers: Sequence[Layer], overrides: Sequence[str] = ()) -> LoadedConfig:
    loaded = check_document(read_document(layers, overrides))
    files = (Path(layer) for layer in layers if not isinstance(layer, Mapping))
    return replace(loaded, file=next(files, None))


def load_for_analysis(files: Sequence[str | Path], overrides: Sequence[str] = ()) -> Config:
    """Loads a config for the `experiment` command, which needs no `source` or `output`.

    The click log takes the source's place, so that Spark is set up for reading it.
    """
    document = read_document(files, overrides)
    unused = set(Config.model_fields) - {"experiment", "spark"}
    tree = {name: section for name, section in document.tree.items() if name not in unused}
    source, experiment = document.tree.get("source"), tree.get("experiment")
    if isinstance(source, dict) and isinstance(experiment, dict) and "timezone" in source:
        experiment.setdefault("timezone", source["timezone"])  # days must be those of serving
    stand_ins = {"source": {"path": "-", "user": "u", "item": "i"}, "output": {"path": "-"}}
    config = check_document(Document(tree | stand_ins, document.places)).config
    if (log := config.experiment.log) is None:
        raise ConfigError("experiment.log is missing. Add it to the config, as {path: clicks.csv}.")
    return config.model_copy(update={"source": config.source.model_copy(update=dict(log))})


def check_document(document: Document) -> LoadedConfig:
    masking.forget()
    try:
        config = Config.model_validate(_expand(document.tree, (), document))
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the better clue.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        lines = [_describe(problem, document) for problem in problems[:_MAX_PROBLEMS]]
        raise ConfigError("\n".join(lines)) from None
    resolved = config.model_dump(mode="json", by_alias=True, exclude_none=True)
    return LoadedConfig(config, _without_secrets(resolved, document.tree, ()))


def _expand(value: Any, key: Key, document: Document) -> Any:
    if isinstance(value, dict):
        return {name: _expand(child, (*key, name), document) for name, child in value.items()}
    if isinstance(value, list):
        return [_expand(child, key, document) for child in value]
    if not isinstance(value, str):
        return value
    for name in _VARIABLE.findall(value):
        if name not in os.environ:
            raise ConfigError(
                f"{document.locate(key)}: {'.'.join(key)} uses ${{{name}}}, "
                "which is not set in the environment."
            )
        masking.hide(os.environ[name], f"${{{name}}}")
    expanded = _VARIABLE.sub(lambda match: os.environ[match[1]], value)
    masking.hide_passwords_in(expanded)
    if _is_secret(key, value) and not _VARIABLE.fullmatch(value):
        masking.hide(expanded)
    return expanded


def _is_secret(key: Key, written: str) -> bool:
    if key[0] == "spark":
        return bool(_SECRET_KEY.search(key[-1] + written)) and written not in ("true", "false")
    return key[0] == "export" and bool(_SECRET_KEY.search(key[-1]))


def _without_secrets(resolved: Any, written: Any, key: Key) -> Any:
    if isinstance(resolved, dict):
        written = written if isinstance(written, dict) else {}
        return {
            name: _without_secrets(child, written.get(name), (*key, name))
            for name, child in resolved.items()
        }
    if isinstance(written, list) and _VARIABLE.search(str(written)):
        return written
    if not isinstance(written, str):
        return resolved
    if _VARIABLE.fullmatch(written):
        return written
    if _is_secret(key, written):
        return masking.MASK
    if _VARIABLE.search(written) or isinstance(resolved, str):
        return masking.without_passwords(written)
    return resolved


def _describe(problem: Any, document: Document) -> str:
    """One line about one problem. It never quotes the value, which may be a secret."""
    key = tuple(str(part) for part in problem["loc"] if part != "[key]")
    name = ".".join(key)
    section = _section_at(key)
    if problem["type"] == "extra_forbidden":
        known = _section_keys(_section_at(key[:-1]))
        text = f"unknown key {name}." + (suggest(key[-1], known) or f" Use: {', '.join(known)}.")
    elif problem["type"] == "missing":
        text = f"{name} is missing. Add it to the config."
    elif problem["type"] == "model_type" and section:
        text = f"{name} must be a section, with keys among: {', '.join(_section_keys(section))}."
    else:
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
        reason = reason.split(", unable to parse")[0].replace("valid dictionary", "mapping")
        text = f"{name}: {reason}." if name else f"{reason}."
    place = document.locate(key)
    return f"{place}: {text}" if place else text


def _section_keys(section: type[BaseModel] | None) -> dict[str, Any]:
    fields = section.model_fields if section else {}
    return {field.alias or name: field.annotation for name, field in fields.items()}


def _section_at(key: Key) -> type[BaseModel] | None:
    section: type[BaseModel] | None = Config
    names = iter(key)
    for name in names:
        annotation = _section_keys(section).get(name)
        if get_origin(annotation) is dict and next(names, None) is None:  # skips a user's own name
            return None
        types = (kind for kind in (annotation, *get_args(annotation)) if isinstance(kind, type))
        section = next((kind for kind in types if issubclass(kind, BaseModel)), None)
    return section


def as_date(text: date | str | None, config: Config) -> date | None:
    if text is None:
        return None
    if text == "yesterday":
        return datetime.now(ZoneInfo(config.source.timezone)).date() - timedelta(1)
    try:
        day = datetime.strptime(
            f"{text:%Y-%m-%d}" if isinstance(text, date) else text, "%Y-%m-%d"
        ).date()
    except ValueError:
        raise ConfigError("--date must be a day such as 2026-03-15, or yesterday.") from None
    if day.year < 1970:
        raise ConfigError("--date must be 1970-01-01 or later.")
    return day
