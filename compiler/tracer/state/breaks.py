"""Why tracing stops."""

import linecache
from dataclasses import dataclass

from opgauge.errors import OpgaugeError


@dataclass(frozen=True)
class Break:
    """A place where Python takes over from a graph."""

    reason: str
    filename: str
    line: int

    @property
    def source(self) -> str:
        return linecache.getline(self.filename, self.line).strip()

    def __str__(self) -> str:
        return f"{self.filename}:{self.line}: {self.reason}\n    {self.source}".rstrip()


class GraphBreakError(OpgaugeError):
    """A function that had to be one graph is not."""


class GraphBreak(Exception):
    """The tracer does not model this instruction, so Python must perform it."""

    def __init__(self, reason: str, *, varying: bool = False, ragged: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.varying = varying  # the result is likely to be another number on each run
        self.ragged = ragged  # or to have another shape
        self.place: Break | None = None  # set by the innermost frame
        self.in_callee = False


class Pause(GraphBreak):
    """A break that the tracer chooses, as at the head of a long loop. It is not reported."""


class Cut(Pause):
    """The instruction can be traced, but only once the work so far has run."""


class Handover(GraphBreak):
    """Python must run the rest of the function, as a segment would hold references of its own."""


class Retrace(Exception):
    """Tracing must start again with what it has learned, such as that a loop is too long."""
