"""YAML files and --set overrides, merged into one tree that remembers where each key came from.

Values stay text until the schema gives them a type. YAML's own guesses would turn the event kind
`on` into true and the column `007` into 7.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from recsys_spark.errors import ConfigError

MAX_BYTES = 1_000_000
MAX_VALUES = 50_000  # counted after aliases are expanded
MAX_DEPTH = 20

Key = tuple[str, ...]
Layer = str | PathLike[str] | Mapping[str, Any]  # a YAML file, or its sections

# The keys of these mappings are users' own names, so in --set a dot does not split them.
_FREE_KEYS = ("spark.", "ratings.weights.", "ratings.events.weights.")
# YAML reads a bare `csv:` as null, which removes the key. Someone who writes one of these keys
# without a value probably meant to turn it on, so that is an error.
_NEVER_BARE = re.compile(
    r"export\.(csv|json)|recommend\.fresh|evaluate\.models\.[^.]+|ratings\.(events\.)?weights\..+"
)


@dataclass
class Document:
    tree: dict[str, Any] = field(default_factory=dict)
    places: dict[Key, str] = field(default_factory=dict)

    def locate(self, key: Key) -> str | None:
        """The file and line at which the key was written, or else its nearest parent."""
        while key and key not in self.places:
            key = key[:-1]
        return self.places.get(key)


def read_document(layers: Sequence[Layer], overrides: Sequence[str]) -> Document:
    document = Document()
    for layer in layers:
        tree = (
            _as_text(layer)
            if isinstance(layer, Mapping)
            else _read_file(Path(layer), document.places)
        )
        _overlay(document.tree, tree)
    for override in overrides:
        _overlay(document.tree, _read_override(override, document.places))
    return document


def _overlay(base: dict[str, Any], changes: dict[str, Any]) -> None:
    for key, value in changes.items():
        if value is None:
            base.pop(key, None)
        elif isinstance(value, dict):
            if not isinstance(base.get(key), dict):
                base[key] = {}
            _overlay(base[key], value)
        else:
            base[key] = value


def _as_text(value: Any) -> Any:
    """Gives a dict's values the form that they would have in a file, so that both make one job."""
    if isinstance(value, Mapping):
        return {str(key): _as_text(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_as_text, value)]
    return json.dumps(value) if isinstance(value, bool) else None if value is None else str(value)


def _read_file(file: Path, places: dict[Key, str]) -> dict[str, Any]:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the config file {file}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{file} is over {MAX_BYTES:,} bytes. Is it a config file?")
    tree = _Parser(f"{file}, line {{line}}", places).parse(content, ()) or {}
    if not isinstance(tree, dict):
        raise ConfigError(f"{file} must hold YAML sections, such as source: and output:.")
    return tree


def _read_override(override: str, places: dict[Key, str]) -> dict[str, Any]:
    path, equals, text = override.partition("=")
    if not equals or not path:
        raise ConfigError("--set takes key.path=value, as in --set model.rank=32.")
    free = next((prefix for prefix in _FREE_KEYS if path.startswith(prefix)), None)
    key = (*free.split(".")[:-1], path.removeprefix(free)) if free else tuple(path.split("."))
    value: Any = text
    if text in ("", "null", "~") or text[0] + text[-1] in ("{}", "[]"):
        value = _Parser("--set", places).parse(text, key)
    for depth in range(len(key), 0, -1):
        places.setdefault(key[:depth], "--set")
        value = {key[depth - 1]: value}
    places[key] = "--set"
    return value


@dataclass
class _Parser:
    origin: str  # {line} in it stands for the line number
    places: dict[Key, str]
    values: int = 0

    def parse(self, content: str | bytes, key: Key) -> Any:
        try:
            node = yaml.compose(content, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:  # its own text quotes the line, secrets and all
            raise ConfigError(
                f"{self._place(error.problem_mark)}: not valid YAML: {error.problem}. "
                "Indent with spaces, and quote a value that holds ${...}, ': ' or a comma."
            ) from None
        except (yaml.YAMLError, RecursionError):
            raise ConfigError(f"{self._place(None)}: not plain YAML in UTF-8.") from None
        return node and self._convert(node, key)

    def _convert(self, node: yaml.Node, key: Key) -> Any:
        self.values += 1
        if self.values > MAX_VALUES or len(key) > MAX_DEPTH:
            raise ConfigError(
                f"{self._place(node.start_mark)}: a config holds at most {MAX_VALUES:,} values, "
                f"nested at most {MAX_DEPTH} deep."
            )
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(child, (*key, str(at))) for at, child in enumerate(node.value)]
        mapping: dict[str, Any] = {}
        for name, child in node.value:
            place = self._place(name.start_mark)
            if not isinstance(name, yaml.ScalarNode):
                raise ConfigError(f"{place}: a key must be plain text.")
            child_key = (*key, name.value)
            if name.value in mapping:
                raise ConfigError(f"{place}: {'.'.join(child_key)} is repeated. Keep one of them.")
            if child.value == "" and _NEVER_BARE.fullmatch(".".join(child_key)):
                raise ConfigError(
                    f"{place}: {'.'.join(child_key)} has no value. "
                    "Give it one ({} for a section's defaults), or write null to remove it."
                )
            self.places[child_key] = place
            mapping[name.value] = self._convert(child, child_key)
        return mapping

    def _place(self, mark: Any) -> str:
        return self.origin.replace("{line}", str(mark.line + 1 if mark else 1))
