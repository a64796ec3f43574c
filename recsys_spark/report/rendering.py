"""Renders HTML templates into self-contained pages, with no scripts or external resources."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined


def render(name: str, **values: object) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template, style = (
        files(__package__).joinpath(each).read_text("utf-8") for each in (name, "page.css")
    )
    return environment.from_string(template).render(style=style, **values)
