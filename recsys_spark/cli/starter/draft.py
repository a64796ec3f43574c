"""The config that `init` builds: its settings, the reasons for its guesses, and its questions.

Each answer to a question is a set of options to paste into the command.
"""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recsys_spark.errors import InputError

_COLUMN_KEYS = (
    ("source", "user"),
    ("source", "item"),
    ("source", "time"),
    ("source", "basket"),
    ("source", "partition", "column"),
    ("ratings", "column"),
    ("ratings", "watched"),
    ("ratings", "events", "column"),
)
_TARGET = """
# To predict purchases, and to keep recommending an item until it is bought, add under `ratings`
#   target: {}
# and add the section
# recommend: {{exclude_seen: {}}}
"""
_FOOTER = """
# Each run keeps its lists as Parquet under output.path. To serve them from Redis as well:
# export:
#   redis: {url: "${REDIS_URL}", prefix: PREFIX}
"""


class Answer(NamedTuple):
    options: str
    meaning: str = ""


@dataclass(frozen=True)
class InitQuestion:
    text: str
    answers: Sequence[Answer]

    def __str__(self) -> str:
        lines = (f"     {options}" + f"  ({why})" * bool(why) for options, why in self.answers)
        return "\n".join([self.text, *lines])


class OpenQuestions(InputError):
    def __init__(self, questions: Sequence[InitQuestion]) -> None:
        self.questions = questions
        numbered = (f"{at}. {question}" for at, question in enumerate(questions, 1))
        start = "No config was written. Add one answer to each question, and run init again."
        super().__init__("\n".join([start, *numbered]))


def setting(key: str, value: object) -> str:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value
    return "--set " + shlex.quote(f"{key}={text}")


def ignoring(*columns: str) -> str:
    return " ".join(f"--ignore {shlex.quote(name)}" for name in columns)


@dataclass
class ConfigDraft:
    tree: dict[str, Any]
    notes: dict[tuple[str, ...], str] = field(default_factory=dict)
    questions: list[InitQuestion] = field(default_factory=list)
    counters: dict[str, str] = field(default_factory=dict)  # the median and maximum of each
    unused: dict[str, str] = field(default_factory=dict)  # columns, and what each seems to be
    target: list[str] = field(default_factory=list)  # behaviours that look like success
    remarks: list[str] = field(default_factory=list)  # what was measured, and advice

    def get(self, *key: str) -> Any:
        value: Any = self.tree
        for name in key:
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def columns(self) -> dict[str, str]:
        """Maps each config key that names a source column to that column."""
        named = {".".join(key): self.get(*key) for key in _COLUMN_KEYS if self.get(*key)}
        counters = self.get("ratings", "weights") or ()
        return named | {f"ratings.weights.{name}": name for name in counters}

    def guess(self, key: tuple[str, ...], value: object, why: str) -> None:
        """Sets the key, and records why that value was guessed."""
        section = self.tree
        for name in key[:-1]:
            section = section.setdefault(name, {})
        section[key[-1]], self.notes[key] = value, why

    def ask(self, text: str, answers: Sequence[Answer]) -> None:
        self.questions.append(InitQuestion(text, answers))

    def guesses(self) -> list[str]:
        notes = self.notes.items()
        lines = [f"{'.'.join(key)}: {_inline(self.get(*key))} ({why})" for key, why in notes]
        if self.target:
            lines.append(
                f"ratings.target: not set. The config says how to aim at {_inline(self.target)}."
            )
        return lines

    def text(self, redis_prefix: str) -> str:
        """Renders the config as YAML, with the reasons and the unused columns as comments."""
        header = "# A starter config. Check each line that says why it was guessed.\n"
        unused = [f"#   {_inline(name)}: {what}\n" for name, what in self.unused.items()]
        lines = [*self._lines(self.tree, ()), *["\n# Unused columns:\n"] * bool(unused), *unused]
        kinds = self.get("ratings", "events", "weights") or {}
        seen = [*self.target, *(kind for kind, weight in kinds.items() if weight == "seen")]
        target = _TARGET.format(_inline(self.target), _inline(seen)) * bool(self.target)
        remarks = "".join(f"\n# {remark}" for remark in self.remarks) + "\n" * bool(self.remarks)
        return header + "".join(lines) + remarks + target + _FOOTER.replace("PREFIX", redis_prefix)

    def _lines(self, section: dict[str, Any], key: tuple[str, ...]) -> list[str]:
        lines = []
        for name, value in section.items():
            why = self.notes.get((*key, name))
            start, note = f"{'  ' * len(key)}{_inline(name)}:", f"  # {why}" if why else ""
            if isinstance(value, dict) and value:
                lines += [f"{start}{note}\n", *self._lines(value, (*key, name))]
            else:
                lines.append(f"{start} {_inline(value)}{note}\n")
        return lines


def _inline(value: object) -> str:
    """Formats a YAML value: unquoted where that is safe, and otherwise as JSON."""
    if isinstance(value, str) and re.fullmatch(r"[\w/][\w./-]*", value) and value.lower() != "null":
        return value
    return json.dumps(value, ensure_ascii=False)
