"""Splits a SQL condition into tokens, and edits them. Only Spark's analyser knows their meaning."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from recsys_spark.tables.columns import folded

_NAME = r"(?:`(?:[^`]|``)*`|\w+)"
_TOKEN = re.compile(
    r"(?:\s+|--[^\n]*|/\*.*?\*/)*+("
    r"""[rR](?:'[^']*'|"[^"]*")|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|"""
    rf"{_NAME}(?:\.{_NAME})*|<=>|<>|<<|>>>?|->|[<>!=]=|=>|\|\||\S)",
    re.DOTALL,
)

Edit = Mapping[int, str]  # the new text of some tokens, by position


class Mention(NamedTuple):
    """The tokens that name a column, with any `trim` around them."""

    column: str
    start: int
    stop: int

    def replaced_by(self, sql: str) -> Edit:
        return dict.fromkeys(range(self.start, self.stop), "") | {self.start: sql}


@dataclass(frozen=True)
class ConditionText:
    tokens: tuple[str, ...]
    gaps: tuple[str, ...]  # the space before each token

    @classmethod
    def tokenize(cls, sql: str) -> Self:
        found, at = [], 0
        while match := _TOKEN.match(sql, at):
            found.append(match)
            at = match.end()
        gaps = (" " * (match.start() < match.start(1)) for match in found)
        return cls(tuple(match[1] for match in found), tuple(gaps))

    def __str__(self) -> str:
        return "".join(gap + token for gap, token in zip(self.gaps, self.tokens, strict=True))

    def edited(self, *edits: Edit) -> Self:
        """Returns the edited text, in which every token keeps its position."""
        new = {at: f" {sql} " for edit in edits for at, sql in edit.items()}
        return type(self)(tuple(new.get(*each) for each in enumerate(self.tokens)), self.gaps)

    def word(self, at: int) -> str:
        """Returns the token in lower case, or "" beyond either end."""
        return self.tokens[at].strip().lower() if 0 <= at < len(self.tokens) else ""

    def literal(self, at: int) -> str | None:
        """Returns the text between the quotes, or None if the token is not a string."""
        word = self.word(at)
        return word[1:-1] if word.startswith(("'", '"')) else None

    def is_joined(self, at: int) -> bool:
        return "||" in (self.word(at - 1), self.word(at + 1))

    def positions(self, *words: str) -> list[int]:
        return [at for at in range(len(self.tokens)) if self.word(at) in words]

    def following(self, start: int) -> Iterator[int]:
        """Yields the later positions in the same brackets, and then that of the closing one."""
        depth = 0
        for at in range(start + 1, len(self.tokens)):
            if depth == 0:
                yield at
            depth += {"(": 1, ")": -1}.get(self.word(at), 0)
            if depth < 0:
                return

    def orderings(self) -> list[list[int]]:
        """Finds each `<`, `<=`, `>` and `>=`, and each `between` with its `and`."""
        found = [[at] for at in self.positions("<", "<=", ">", ">=")]
        for start in self.positions("between"):
            ands = [at for at in self.following(start) if self.word(at) == "and"]
            found += [[start, ands[0]]] if ands else []
        return found

    def operands(self, ordering: list[int]) -> list[int]:
        """Returns the positions on each side of an ordering's operators."""
        first, *others = ordering
        before = first - 1 - (self.word(first - 1) == "not")
        return [before, first + 1, *(at + 1 for at in others)]

    def mentions(self, columns: Sequence[str]) -> Iterator[Mention]:
        """Yields each name that is spelt like one of the columns, even if it is a keyword."""
        known = {folded(name): name for name in columns}
        for at, token in enumerate(self.tokens):
            name = re.sub("`(`?)", r"\1", token)
            if (column := known.get(folded(name))) and self.word(at + 1) != "(":
                around = [self.word(at + step) for step in (-2, -1, 1)]
                is_trimmed = around == ["trim", "(", ")"]
                yield Mention(column, at - 2, at + 2) if is_trimmed else Mention(column, at, at + 1)
