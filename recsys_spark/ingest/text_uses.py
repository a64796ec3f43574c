"""Finds what a SQL expression takes its text columns for, from the tree that Spark analysed."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from pyspark.sql import DataFrame

from recsys_spark.spark.internals import Java, analysed_expression

ISO_DAY = r"^\d{4}-\d\d-\d\d"

_NUMBER = r"[+-]?\d*\.?\d+"
_NUMBER_TYPES = ("byte", "short", "integer", "long", "float", "double", "decimal")
_ORDERINGS = {"LessThan", "LessThanOrEqual", "GreaterThan", "GreaterThanOrEqual"}
_EQUALITIES = {"EqualTo", "EqualNullSafe", "In"}
_RETURN_AN_ARGUMENT = {
    "CaseWhen", "Coalesce", "Greatest", "If", "Least", "NullIf", "Nvl", "Nvl2", "StringTrim"
}  # fmt: skip


class Use(Enum):
    TEXT = auto()
    NUMBER = auto()
    DATE = auto()
    NUMBER_OR_DATE = auto()  # as in `a < b`, where only the cells can tell
    ANY = auto()


@dataclass(frozen=True)
class _Node:
    name: str  # Spark's class
    type: str
    text: str | None  # a text column's name, or a text literal's value
    children: list["_Node"]


def uses_of_text(selection: DataFrame) -> dict[str, set[Use]]:
    """Maps each text column that `selection`'s one expression reads to the ways it is used."""
    uses = defaultdict(set)
    for column, use in _uses(_copied(analysed_expression(selection), {}), Use.TEXT):
        uses[column].add(use)
    return uses


def _copied(expression: Java, shared: dict[str, _Node]) -> _Node:
    """Copies a tree from the JVM. Spark 4's `With` names shared parts, which are put in place."""
    name = expression.nodeName()
    if name == "CommonExpressionRef":
        return shared[expression.id().toString()]
    sequence = expression.children()
    children = [sequence.apply(at) for at in range(sequence.size())]
    if name == "With":
        for part in children[1:]:
            shared[part.id().toString()] = _copied(part.child(), shared)
        return _copied(children[0], shared)
    if name == "Cast" and expression.prettyName() == "try_cast":
        name = "TryCast"
    kind, text = expression.dataType().typeName(), None
    if kind == "string" and name in ("AttributeReference", "Literal"):
        text = expression.toString() if name == "Literal" else expression.name()
    return _Node(name, kind, text, [_copied(child, shared) for child in children])


def _uses(node: _Node, use: Use) -> Iterator[tuple[str, Use]]:
    if node.name == "AttributeReference" and node.text:
        yield node.text, use
    passed_on = use if node.name in _RETURN_AN_ARGUMENT else _use_of_arguments(node)
    for child in node.children:
        yield from _uses(child, passed_on)


def _use_of_arguments(node: _Node) -> Use:
    if node.name in ("IsNull", "IsNotNull"):
        return Use.ANY
    if node.name == "Cast" and node.type.startswith(_NUMBER_TYPES):
        return Use.NUMBER
    if node.name == "Cast" and node.type.startswith(("date", "timestamp")):
        return Use.DATE
    literals = [child.text for child in node.children if child.name == "Literal" and child.text]
    if node.name in _ORDERINGS | _EQUALITIES and any(re.match(ISO_DAY, each) for each in literals):
        return Use.DATE
    if node.name in _ORDERINGS and not literals:
        return Use.NUMBER_OR_DATE
    if node.name in _ORDERINGS and re.fullmatch(_NUMBER, literals[0]):
        return Use.NUMBER
    return Use.TEXT
