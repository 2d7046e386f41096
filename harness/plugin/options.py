"""The options that `opgauge run` and the pytest plugin share, and the kinds of value they take."""

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from typing import Any

MOST_WORKERS = 1024


class Kind:
    """A kind of value. It checks a setting, and is the argparse `type` of an option."""

    def __init__(
        self, description: str, accepts: Callable[[Any], bool], convert: Callable[[str], Any] = str
    ) -> None:
        self.description, self.accepts, self.convert = description, accepts, convert

    def __call__(self, word: str) -> Any:
        with suppress(ValueError):
            if self.accepts(value := self.convert(word)):
                return value
        raise ArgumentTypeError(f"must be {self.description}, not {word!r:.60}")


def whole(low: int, high: float = math.inf) -> Kind:
    span = f"{low} or more" if high == math.inf else f"from {low} to {high:,}"
    return Kind(f"a whole number, {span}", lambda n: type(n) is int and low <= n <= high, int)


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and "\0" not in value


def _is_texts(value: object) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _is_shard(text: str) -> bool:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    return found is not None and 1 <= int(found[1]) <= int(found[2])


def names_in(word: str) -> list[str]:
    """The names in `A,B`."""
    return [name.strip() for name in word.split(",") if name.strip()]


_AUTOMATIC = ("auto", "logical")

COUNT = whole(0)
PROCESSES = whole(1, MOST_WORKERS)
WORKERS = Kind(
    f'a whole number up to {MOST_WORKERS:,}, or "auto"',
    lambda value: value in _AUTOMATIC or whole(0, MOST_WORKERS).accepts(value),
    lambda word: word if word in _AUTOMATIC else int(word),
)
SECONDS = Kind(
    "a number of seconds, or 0 for no limit", lambda n: _is_number(n) and 0 <= n < 1e308, float
)
POSITIVE = Kind("a number above 0", lambda n: n > 0, float)
PERCENT = Kind("a number from 0 to 100", lambda n: 0 <= n <= 100, float)
FLAG = Kind("true or false", lambda value: isinstance(value, bool))
PATH = Kind("a path", _is_text)
PATHS = Kind("a list of paths", _is_texts)
MODULES = Kind("a list of module names", _is_texts)
TARGETS = Kind("a list of target names", lambda value: _is_texts(value) and value != [])
NAMES = Kind("one or more names with commas between", lambda word: bool(names_in(word)))
SHARD = Kind("I/N with I from 1 to N, such as 1/4", _is_shard)


def _value(metavar: str, kind: Kind, help: str) -> dict[str, Any]:
    return {"metavar": metavar, "type": kind, "help": help}


def _flag(help: str) -> dict[str, Any]:
    return {"action": "store_true", "help": help}


# `opgauge run` takes each as `--NAME`, and pytest as `--opgauge-NAME`.
SHARED = {
    "target": _value("A,B", NAMES, "names or module:NAME, checked side by side (default: cpu)"),
    "shipped": _flag("run the shipped suites, as well as any PATH"),
    "case": {"action": "append", "metavar": "SELECTOR", "help": "only these cases; * is any text"},
    "shard": _value("I/N", SHARD, "run one of N equal parts, counted from 1"),
    "full": _flag("run all cases on slow targets too"),
    "seed": _value("N", COUNT, "varies all drawn data (default: 0)"),
    "timeout": _value("SECONDS", SECONDS, "for each case; 0 for no limit (default: 300)"),
    "known-failures": _value("FILE", PATH, "default: opgauge-known-failures.toml"),
    "update-known-failures": _flag("make that file agree with this run"),
}
