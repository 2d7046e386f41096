"""Trackers say where a value came from, as an expression that fetches it again on a later call."""

import keyword
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

# Gives the name, in generated code, of a tracked value or of a constant.
Namer: TypeAlias = Callable[[Any], str]


def is_safe_name(text: str) -> bool:
    """Whether a user's name can stand in generated source and still mean itself."""
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


class Tracker:
    def expression(self, name: Namer) -> str:
        raise TypeError("a value that was made while tracing cannot be fetched again")


class DanglingTracker(Tracker):
    """No origin: the value was made while tracing."""


@dataclass(frozen=True, eq=False)
class LocalTracker(Tracker):
    """A local variable or stack slot, as it was when the segment began."""

    name: str

    def expression(self, name: Namer) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class AttributeTracker(Tracker):
    owner: Any
    attribute: str

    def expression(self, name: Namer) -> str:
        if is_safe_name(self.attribute):
            return f"{name(self.owner)}.{self.attribute}"
        return f"{name(getattr)}({name(self.owner)}, {self.attribute!r})"


@dataclass(frozen=True, eq=False)
class ItemTracker(Tracker):
    """An item of a container. A global is an item of its module's dict."""

    owner: Any
    key: Any

    def expression(self, name: Namer) -> str:
        return f"{name(self.owner)}[{name(self.key)}]"


@dataclass(frozen=True, eq=False)
class CallTracker(Tracker):
    """The result of a function that has no effects."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def expression(self, name: Namer) -> str:
        return f"{name(self.function)}({', '.join(map(name, self.arguments))})"
