"""Selectors, which pick cases by id for `--case` and the known-failures file."""

import re
import shlex
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Generic, TypeVar

from opgauge.reports.records import Record

T = TypeVar("T")

_WILDCARD = re.compile(r"(?<!\\)\*")
_BOUNDARY = re.compile(r"::|\.|\[|\Z")


class Selector:
    """An id, or its start up to a `.`, `::` or `[`. `*` is any text, and `\\*` a star."""

    def __init__(self, text: str) -> None:
        self.pieces = [piece.replace("\\*", "*") for piece in _WILDCARD.split(text)]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        first, *rest = map(re.escape, self.pieces)
        # Taking the first place that each middle piece fits never backtracks.
        middle = "".join(f"(?>.*?{piece})" for piece in rest[:-1])
        last = f".*{rest[-1]}" if rest else ""
        return re.compile(f"{first}{middle}{last}(?:{_BOUNDARY.pattern})", re.DOTALL)

    def matches(self, case: str) -> bool:
        return self._pattern.match(case) is not None

    def may_match_in(self, module: str) -> bool:
        start = self.pieces[0]
        return module.startswith(start) or f"{start}:".startswith(f"{module}::")


class Index(Generic[T]):
    """Finds the selectors that match an id, without trying each of thousands of exact ones."""

    def __init__(self, pairs: Sequence[tuple[Selector, T]]) -> None:
        self.wild = [pair for pair in pairs if len(pair[0].pieces) > 1]
        self.exact: dict[str, list[T]] = {}
        for selector, value in pairs:
            if len(selector.pieces) == 1:
                self.exact.setdefault(selector.pieces[0], []).append(value)

    def find(self, case: str) -> Iterator[T]:
        for boundary in _BOUNDARY.finditer(case) if self.exact else ():
            yield from self.exact.get(case[: boundary.start()], ())
        yield from (value for selector, value in self.wild if selector.matches(case))


def exactly(case: str) -> str:
    return case.replace("*", "\\*")


def rerun_command(record: Record, seed: int) -> str:
    """A POSIX shell command for the project's root. It leaves the whole run's report alone."""
    source = "./" * record.file.startswith(("-", "@")) + record.file or "--shipped"
    case, target = shlex.quote(exactly(record.id)), shlex.quote(record.target)
    words = [shlex.quote(source), f"--case {case} --target {target} --seed {seed}"]
    words += map(shlex.quote, record.options)
    return f"opgauge run {' '.join(words)} --full --out opgauge-report/rerun"
