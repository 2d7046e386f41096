"""One interface to time."""

from collections.abc import Callable
from typing import NamedTuple

# Repeats stop after this long, or this many.
SECONDS, REPEATS = 0.3, 5


class Job(NamedTuple):
    """Timed at `small`, at `large` and at ten times `large`, all counted in `unit`."""

    name: str
    unit: str
    prepare: Callable[[int], Callable[[], object]]  # sets up for a size, and gives the call to time
    small: int
    large: int | None = None  # None for a job that has no size
