"""The case that is running: which target it checks, its seed, and what it has measured."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from opgauge.errors import OpgaugeError


@dataclass
class Case:
    """`id` is the same on every machine and in every order of tests, and so is the data."""

    id: str = ""
    target: str = "cpu"
    seed: int = 0
    # One entry of plain data for each check that ran. They travel on the pytest report.
    checks: list[dict[str, Any]] = field(default_factory=list)
    draws: int = 0
    # Hears of each check as it starts, since the process may not live to report it.
    announce: Callable[[dict[str, Any]], None] = lambda check: None

    def next_seed(self) -> list[int]:
        self.draws += 1
        return [zlib.crc32(self.id.encode()), self.seed, self.draws]

    def record(self, kind: str, **details: Any) -> dict[str, Any]:
        """Starts a check's entry. The check adds to it as it goes, so a failure keeps its part."""
        self.checks.append({"kind": kind, **details})
        self.announce(self.checks[-1])
        return self.checks[-1]


_current: ContextVar[Case | None] = ContextVar("current_case", default=None)


def current_case() -> Case:
    """Outside pytest each call starts afresh, so a script's checks are repeatable too."""
    return _current.get() or Case()


@contextmanager
def running(case: Case) -> Iterator[Case]:
    token = _current.set(case)
    try:
        yield case
    finally:
        _current.reset(token)


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Runs the block as `--seed` would. With None, nothing changes."""
    if seed is not None and (not isinstance(seed, Integral) or isinstance(seed, bool) or seed < 0):
        raise OpgaugeError(f"seed must be a whole number, 0 or more, not {seed!r}")
    with nullcontext() if seed is None else running(replace(current_case(), seed=int(seed))):
        yield
