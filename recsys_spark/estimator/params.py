"""Setters and getters in the style of `pyspark.ml`."""

from collections.abc import Callable
from typing import Any, TypeVar

from pyspark.ml.param import Params

P = TypeVar("P", bound=Params)


def setter(name: str) -> Callable[[P, Any], P]:
    """A method that sets that parameter and returns its object, as MLlib's setters do."""

    def set_value(self: P, value: Any) -> P:
        self.set(self.getParam(name), value)
        return self

    set_value.__doc__ = f"Sets the value of :py:attr:`{name}`."
    return set_value


def getter(name: str) -> Callable[[Params], Any]:
    def get_value(self: Params) -> Any:
        return self.getOrDefault(name)

    get_value.__doc__ = f"Gets the value of :py:attr:`{name}`, or its default."
    return get_value
