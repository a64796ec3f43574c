"""The failures that a user can put right. The command line ends with exit status 2 on each."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Its message names the cause and the fix, and is shown without a stack trace."""


class ConfigError(UserError):
    """A config file, an override or a command's arguments are wrong."""


class InputError(UserError):
    """The data is missing, unreadable or unusable."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known name, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def first_line(message: object, limit: int = 300) -> str:
    """The start of another library's message, for use in one of ours."""
    return str(message).strip().split("\n")[0].split(" SQLSTATE")[0][:limit]
