"""The questions that `init` asks when it cannot guess, with answers to paste into the command."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from recsys_spark.errors import InputError


class Answer(NamedTuple):
    options: str
    meaning: str = ""


@dataclass(frozen=True)
class Question:
    text: str
    answers: Sequence[Answer]

    def __str__(self) -> str:
        lines = (f"     {options}" + f"  ({why})" * bool(why) for options, why in self.answers)
        return "\n".join([self.text, *lines])


class OpenQuestions(InputError):
    def __init__(self, questions: Sequence[Question]) -> None:
        self.questions = questions
        numbered = (f"{at}. {question}" for at, question in enumerate(questions, 1))
        start = "No config was written. Add one answer to each question, and run init again."
        super().__init__("\n".join([start, *numbered]))


def setting(key: str, value: object) -> str:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value
    return "--set " + shlex.quote(f"{key}={text}")


def ignoring(*columns: str) -> str:
    return " ".join(f"--ignore {shlex.quote(name)}" for name in columns)
