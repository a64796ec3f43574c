"""Renders HTML templates into self-contained pages, with no scripts or external resources."""

from importlib.resources import files

from jinja2 import Environment, FunctionLoader, StrictUndefined


def render(name: str, **values: object) -> str:
    environment = Environment(
        loader=FunctionLoader(_read_resource),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name).render(style=_read_resource("page.css"), **values)


def _read_resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
