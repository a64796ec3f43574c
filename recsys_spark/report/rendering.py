"""Pages are one file each, with no script, and load nothing."""

from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined


def render(name: str, **values: Any) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template, style = (
        files(__package__).joinpath(each).read_text("utf-8") for each in (name, "page.css")
    )
    return environment.from_string(template).render(style=style, **values)
