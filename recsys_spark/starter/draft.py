"""A config in the making: settings, each perhaps with the reason for it."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

_FOOTER = """
# Each run keeps its lists as Parquet under output.path. To serve them from Redis as well:
# export:
#   redis: {url: "${REDIS_URL}", prefix: recs}
"""


@dataclass
class Draft:
    tree: dict[str, Any]
    notes: dict[tuple[str, ...], str] = field(default_factory=dict)

    def get(self, *key: str) -> Any:
        value: Any = self.tree
        for name in key:
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def guess(self, key: tuple[str, ...], value: Any, why: str) -> None:
        section = self.tree
        for name in key[:-1]:
            section = section.setdefault(name, {})
        section[key[-1]], self.notes[key] = value, why

    def guesses(self) -> list[str]:
        return [
            f"{'.'.join(key)}: {_inline(self.get(*key))} ({why})" for key, why in self.notes.items()
        ]

    def text(self) -> str:
        header = "# A starter config. Check each line that says why it was guessed.\n"
        return header + "".join(self._lines(self.tree, ())) + _FOOTER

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


def _inline(value: Any) -> str:
    """Bare where that is safe. Otherwise JSON, which YAML reads too."""
    if isinstance(value, str) and re.fullmatch(r"[\w/][\w./-]*", value) and value.lower() != "null":
        return value
    return json.dumps(value, ensure_ascii=False)
