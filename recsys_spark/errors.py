"""The failures that end a command with a message and an exit status, and no stack trace."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from recsys_spark.masking import masked

log = logging.getLogger(__name__)

SOURCE_CHANGED = "The source changed while it was being read. Run again."


class Failure(Exception):
    """An expected failure, whose message names the cause and the fix."""

    exit_status = 1


class Held(Failure):
    """The run made its lists, but they are held back and go live only on request."""

    exit_status = 3

    def __init__(self, reason: str | None, run_id: str | None = None) -> None:
        super().__init__(reason)
        self.run_id = run_id


class Unhealthy(Failure):
    """`status --max-age` found that readers don't get fresh, whole lists."""

    exit_status = 4


class Interrupted(Failure):
    exit_status = 130


class UserError(Failure):
    exit_status = 2


class ConfigError(UserError):
    """A config file, an override or a command's arguments are wrong."""


class InputError(UserError):
    """The data is missing, unreadable or unusable."""


class NoData(InputError):
    """A table's path has no files."""


class Damaged(InputError):
    """Something that a run stored cannot be read."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns " Did you mean ...?" with the closest known name, or "" if none is close."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def first_line(message: object, limit: int = 300) -> str:
    """Returns the masked first line of another library's message, to quote in one of ours."""
    return masked(message).strip().split("\n")[0].split(" SQLSTATE")[0][:limit]


def describe(error: BaseException) -> str:
    """Describes an unexpected error in one line, by its last cause: Spark's top line is generic."""
    text = masked(error)
    causes = re.findall(
        r"^(?:Caused by: |: )?([\w.]+(?:Error|Exception): \S.*)", text, re.MULTILINE
    )
    return f"{type(error).__name__}: {first_line(causes[-1] if causes else text)}"


@contextmanager
def only_warning(message: str) -> Iterator[None]:
    """Logs a failure as a warning, so that it neither hides an error nor fails a published run."""
    try:
        yield
    except Exception as error:
        log.warning("%s: %s", message, describe(error))


class TooLarge(ConfigError):
    """A model's items must be shared whole with the tasks, and are too large for that."""

    def __init__(self, model: str) -> None:
        self.reason = f"the items of {model} do not fit in one broadcast"
        super().__init__(
            f"{self.reason.capitalize()}. Give the driver and the executors more memory, or keep "
            "fewer items with filters.min_users_per_item."
        )
