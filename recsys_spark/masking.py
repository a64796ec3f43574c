"""Keeps passwords and environment values out of everything that is logged or stored.

Loading a config registers them here, because other libraries' messages may quote any of them.
"""

import re
from urllib.parse import unquote

MASK = "***"

# A password runs to the last @, since people forget to escape one inside it. In a Redis URL, a lone
# name before the @ is taken as a password with its colon missing.
_URL_PASSWORD = re.compile(r"(://[^/:\s]*:|rediss?://(?=[^:\s]+@))(\S+|(?!\d+\s)[^/\n]+)(?=@)")
_PASSWORD_OPTION = re.compile(r"(?i)(password=|;token=)([^&;\s'\"]+)")
_SHORTEST = 4  # hiding a value such as 1 would garble every message, and protect nothing

_hidden: dict[str, str] = {}


def hide(value: str, shown_as: str = MASK) -> None:
    """Registers a value, and any password inside it, for `masked` to replace."""
    if len(value) >= _SHORTEST:
        _hidden[value] = shown_as
    hide_passwords_in(value)


def hide_passwords_in(text: str) -> None:
    for _, password in _URL_PASSWORD.findall(text) + _PASSWORD_OPTION.findall(text):
        _hidden.update(
            {form: MASK for form in (password, unquote(password)) if len(form) >= _SHORTEST}
        )


def forget() -> None:
    _hidden.clear()


def without_passwords(text: str) -> str:
    """Masks passwords in URLs, password= and ;token=, registered or not. ${NAME} is kept."""

    def mask(match: re.Match[str]) -> str:
        return match[0] if re.fullmatch(r"\$\{\w+\}", match[2]) else match[1] + MASK

    return _PASSWORD_OPTION.sub(mask, _URL_PASSWORD.sub(mask, text))


def masked(message: object) -> str:
    """Returns the message with registered values and recognisable passwords masked."""
    text = str(message)
    if _hidden:
        values = "|".join(map(re.escape, sorted(_hidden, key=len, reverse=True)))
        text = re.sub(rf"(?<![^\W_])(?:{values})(?![^\W_])", lambda match: _hidden[match[0]], text)
    return without_passwords(text)
