"""Sets of numbers, one for each element of an array: a few intervals, and perhaps NaN."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opgauge.compiler.ir import Array
from opgauge.compiler.ir.types import F64

# The ends of an interval for each element. An element that has none has NaN at both.
Span: TypeAlias = tuple[Any, Any]
# Past this many intervals for one element, those that lie closest are joined.
MAX_SPANS = 8


class Ranges(NamedTuple):
    """The first axis of `low` and `high` counts the intervals. -0 comes before 0.

    An interval that reaches an infinity from a number holds values too large for float64.
    """

    low: Array
    high: Array
    nan: Array

    @classmethod
    def of(
        cls, spans: Sequence[Span], nan: Array | np.bool_ | bool, shape: tuple[int, ...]
    ) -> "Ranges":
        ends = np.empty((2, len(spans), *shape), F64)
        for i, span in enumerate(spans):
            ends[0, i], ends[1, i] = span
        return cls(ends[0], ends[1], np.zeros(shape, bool) | nan)

    @property
    def spans(self) -> list[Span]:
        return list(zip(self.low, self.high))

    @property
    def present(self) -> Any:
        return self.nan | (self.low == self.low).any(0)

    @property
    def wild(self) -> Any:
        """Where some member is not a finite number."""
        return self.nan | (np.isinf(self.low) | np.isinf(self.high)).any(0)

    def merged(self) -> "Ranges":
        """The same sets in as few intervals as they need."""
        low, high = _filled(self.low, self.high)
        if len(low) < 3:
            return Ranges(low, high, self.nan)
        # Sorting does not tell the two zeros apart.
        first = np.where(((low == 0) & np.signbit(low)).any(0), -0.0, 0.0)
        last = np.where(((high == 0) & ~np.signbit(high)).any(0), 0.0, -0.0)
        low, high = np.sort(low, 0), np.sort(high, 0)
        joined = low[1:] <= high[:-1]
        if len(low) > MAX_SPANS and ((low[1:] > high[:-1]).sum(0) >= MAX_SPANS).any():
            ranks = np.argsort(np.argsort(high[:-1] - low[1:], 0), 0)
            joined |= (ranks >= MAX_SPANS - 1) & (low[1:] == low[1:])
        low[1:][joined] = high[:-1][joined] = np.nan
        low, high = _filled(np.sort(low, 0), np.sort(high, 0))
        return Ranges(np.where(low == 0, first, low), np.where(high == 0, last, high), self.nan)


def _filled(low: Array, high: Array) -> tuple[Array, Array]:
    used = (low == low).any(tuple(range(1, low.ndim)))
    return low[used], high[used]


def only(mask: Array | np.bool_ | bool, span: Span) -> Span:
    return np.where(mask, span[0], np.nan), np.where(mask, span[1], np.nan)


def point(mask: Array | np.bool_ | bool, value: Any) -> Span:
    ends = np.where(mask, value, np.nan)
    return ends, ends


def around(centre: Any, radius: Array | float) -> Span:
    """Adding a radius of zero would lose the sign of -0."""
    return centre - radius, -(-centre - radius)


def lowest(x: Array) -> Array:
    """The least along the first axis, ignoring NaN."""
    least = np.asarray(np.fmin.reduce(x, 0, initial=np.nan))
    if least.all():
        return least
    return np.where(least == 0, np.where(((x == 0) & np.signbit(x)).any(0), -0.0, 0.0), least)


def highest(x: Array) -> Array:
    return -lowest(-x)
