"""What is known about a value that any correct implementation computes, and how rounding adds."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from opgauge.compiler.ir import Array, DType
from opgauge.compiler.ir.types import F64, as_parts, float_info, is_complex, is_float
from opgauge.harness.oracle.ranges import Ranges, Span, around, highest, lowest, only, point

# An element is swamped if its bound is over this share of it, and of a typical element.
SWAMPED = 0.25
# Under these a step's result may stay in a wider dtype, or the step may no longer exist.
WIDENING = frozenset({"contract", "reassociate"})
# Stands for a value beyond float64 in a sum, which it leaves room to multiply and add.
VAST = 1e150


class Limits(NamedTuple):
    unit: float  # the largest relative error of one rounding
    largest: float
    normal: float  # the smallest normal number
    least: float  # the smallest subnormal number


@cache
def limits(dtype: DType) -> Limits:
    info = float_info(dtype)
    # Centres are float64. For that dtype they are as inexact as the result, so errors count twice.
    unit = float(info.eps) / (1 if dtype == F64 else 2)
    return Limits(unit, float(info.max), float(info.tiny), float(info.smallest_subnormal))


class Estimate(NamedTuple):
    """A correct result lies within `radius` of `centre`, or among `others`, element by element.

    With neither it is `native`, the reference's result. An infinite radius admits anything.
    """

    native: Array
    precise: Array | None = None  # the value in float64, with no rounding on the way
    radius: Array | None = None
    # Where no step so far had to round. The radius leaves room for other formulas even there,
    # but a threshold must not, or `<` would pass for `<=`.
    exact: Any = True
    others: Ranges | None = None  # what steps that have several legal outcomes lead to
    unsigned_zero: bool = False  # a zero may have either sign
    open: bool = False  # wide elements come from a free choice, not from lost precision
    # Under `reassociate`: the largest size that a part of this value has in any order.
    reach: Any = 0.0
    risky: bool = False  # `others` come from orders that may overflow, and need not be legal

    @property
    def centre(self) -> Array:
        if self.precise is not None:
            return self.precise
        return self.native.astype(F64) if is_float(self.native.dtype) else self.native

    @property
    def spread(self) -> Any:
        return 0.0 if self.radius is None else self.radius

    @property
    def certain(self) -> bool:
        return self.radius is None and self.others is None

    @property
    def firm_radius(self) -> Array | None:
        """The radius that counts at a threshold."""
        if self.radius is None or self.exact is False:
            return self.radius
        return or_none(np.where(self.exact & (self.radius < np.inf), 0.0, self.radius))

    def but(self, **changes: Any) -> "Estimate":
        return self._replace(**changes)

    def freed(self, mask: Array | np.bool_ | bool) -> "Estimate":
        """With the elements under `mask` never compared."""
        if not np.any(mask):
            return self
        radius = np.broadcast_to(np.where(mask, np.inf, self.spread), self.native.shape)
        return self.but(radius=radius, exact=self.exact & ~np.asarray(mask), open=True)

    def swamped(self, radius: Any = None) -> Any:
        """Where the bound, or one of that radius, says next to nothing."""
        radius = np.asarray(self.spread if radius is None else radius)
        # The centre of a hull may lie far out.
        size = np.fmin(np.abs(self.centre.astype(F64)), np.abs(self.native.astype(F64)))
        finite = size[size < np.inf]
        typical = finite.mean() if finite.size else 0.0
        return (radius == np.inf) | (radius > SWAMPED * np.fmax(size, typical))

    def outcomes(self, *, firm: bool = False) -> Ranges:
        """All that is allowed, with the interval around the centre first."""
        radius = self.firm_radius if firm else self.radius
        centre = self.centre.astype(F64, copy=False)
        span, nan = (centre, centre), centre != centre
        if radius is not None:
            free = radius == np.inf
            span, nan = around(np.where(free, 0.0, centre), radius), nan | free
        if self.others is None:
            return Ranges.of([span], nan, centre.shape)
        return Ranges.of([span, *self.others.spans], nan | self.others.nan, centre.shape)

    def also(self, spans: Sequence[Span], nan: Array | np.bool_ | bool = False) -> "Estimate":
        """With more outcomes. Those that lie close to the centre only widen the radius."""
        if self.others is not None:
            spans, nan = [*spans, *self.others.spans], nan | self.others.nan
        centre, room = self.centre.astype(F64, copy=False), self.spread
        low, high, nan = Ranges.of(spans, nan & (centre == centre) & (room < np.inf), centre.shape)
        far = np.maximum(centre - low, high - centre)
        alike = (low == centre) & (high == centre)
        if not self.unsigned_zero:
            alike &= (np.signbit(low) == np.signbit(centre)) & (np.signbit(low) == np.signbit(high))
        near = (far <= 2 * room) & (far > 0) & is_float(self.native.dtype)
        others = Ranges(*only(~(near | alike) & (room < np.inf), (low, high)), nan).merged()
        found = self.but(others=others if len(others.low) or nan.any() else None)
        if not near.any():
            return found
        radius = np.asarray(np.maximum(room, np.where(near, far, 0.0).max(0)))
        return found.but(radius=radius, exact=self.exact is not False and self.exact & ~near.any(0))

    def loosened(
        self, share: Array | float, amount: Array | float = 0.0, *, most: float = np.inf
    ) -> "Estimate":
        """With each outcome off by a further `share` and `amount`, up to `most` times itself."""

        def slack(x: Array) -> Array:
            size = finite_size(x)
            return np.where(size > 0, np.fmin(share * size + amount, most * size), 0.0)

        if (others := self.others) is not None:
            low, high = (around(end, slack(end))[i] for i, end in enumerate(others[:2]))
            others = Ranges(low, high, others.nan)
        return self.but(radius=or_none(self.spread + slack(self.centre)), others=others)

    def as_truth(self) -> "Estimate":
        """Whether it is not zero. Where that is in doubt, the opposite is another outcome."""
        truth = Estimate(self.native.astype(bool), open=self.open, risky=self.risky)
        if self.certain:
            return truth
        low, high, nan = self.outcomes(firm=True)
        either = ((low <= 0) & (high >= 0)).any(0) & (nan | ((low < 0) | (high > 0)).any(0))
        return truth.also([point(either, ~truth.native)])

    def hull(self) -> "Estimate":
        """One interval around the finite outcomes, for an op that reads many elements at once."""
        if self.others is None:
            return self
        low, high, _ = self.outcomes()
        endless = (low < high) & (np.isinf(low) | np.isinf(high))
        ends = np.stack([low, high, np.where(endless, np.clip(0.0, low, high), np.nan)])
        ends = np.where(endless & (np.abs(ends[2]) > VAST), ends[2].clip(-VAST, VAST), ends)
        ends = np.concatenate(np.where(np.isinf(ends), np.nan, ends))
        low, high = lowest(ends), highest(ends)
        moved = self.others.present & (low == low) & (self.spread < np.inf)
        if not is_float(self.native.dtype):
            far = np.maximum(self.native - low, high - self.native)
            return Estimate(self.native, None, np.where(moved, far, self.spread), False)
        centre = np.where(moved, low / 2 + high / 2, self.centre)
        radius = or_none(np.where(moved, np.maximum(high - centre, centre - low), self.spread))
        return self.but(precise=centre, radius=radius, exact=self.exact & ~moved, others=None)


def or_none(radius: Array) -> Array | None:
    return radius if radius.any() else None


def same(a: Any, b: Any) -> Any:
    """Equality, under which a NaN is a NaN."""
    return (a == b) | ((a != a) & (b != b))


def distance(a: Any, b: Any) -> Array:
    """`|a - b|` in float64. It is infinite between a NaN and a number."""
    gap = np.abs(np.subtract(a, b, dtype=F64))
    if a.dtype.kind in "iu":  # float64 cannot tell large neighbours apart
        return np.asarray(np.maximum(gap, a != b))
    if gap.size and not gap.max() < np.inf:
        gap = np.where(same(a, b), 0.0, np.where(gap == gap, gap, np.inf))
    return np.asarray(gap)


def finite_size(x: Any) -> Array:
    """`|x|`, with 0 for what is not finite."""
    size = np.abs(x)
    return np.asarray(np.where(size < np.inf, size, 0.0))


def magnitudes(x: Array) -> Array:
    """`finite_size` in float64. Both of a complex number's `as_parts` get that of the whole."""
    sizes = finite_size(as_parts(x).astype(F64))
    return np.hypot(sizes, sizes[..., ::-1]) if is_complex(x.dtype) else sizes


def infinities(mask: Array | np.bool_ | bool) -> list[Span]:
    return [point(mask, -np.inf), point(mask, np.inf)]


def stored(span: Span, dtype: DType, units: float = 0.0) -> list[Span]:
    """What becomes of an interval in `dtype`, where a subnormal may be `units` places off."""
    kind, ends = limits(dtype), []
    for end, side in zip(span, (-1.0, 1.0)):
        size = np.abs(end)
        slack = np.where(size > kind.least / 16, side * units * kind.least, 0.0)
        moved = np.copysign(np.maximum(size + slack * np.sign(end), 0.0), end)
        ends.append(np.asarray(moved).astype(dtype).astype(F64))
    low, high = ends
    inside = np.maximum(low, -kind.largest), np.minimum(high, kind.largest)
    overflows = point(low == -np.inf, low), point(high == np.inf, high)
    return [only(inside[0] <= inside[1], inside), *overflows]


def rounded(
    native: Array, centre: Any, carried: Array | float, units: float, freedoms: frozenset[str]
) -> Estimate:
    """After a step that inherits the error `carried`, and errs by `units` roundings of its own.

    The step keeps its dtype's overflow and underflow. Skipping them is another outcome.
    """
    kind, size = limits(native.dtype), np.abs(centre)
    radius = carried + (size + carried) * (units * kind.unit)
    if size.size == 0 or (size.min() > kind.normal and (size + radius).max() < kind.largest):
        # The reference is a correct result by definition, whatever the model above says.
        gap = distance(centre, native)
        if gap.max(initial=0.0) < np.inf:
            return Estimate(native, np.asarray(centre), np.asarray(np.maximum(radius, gap)), False)
    carried, size = np.where(carried == carried, carried, np.inf), finite_size(centre)
    relative = carried + (size + carried) * (units * kind.unit)
    radius = relative + np.where(size + carried > 0, units * kind.least, 0.0)
    # An operation that rounds correctly has no doubt of its own about where it overflows.
    doubt = radius if units > 3 else carried
    gap = distance(centre, native)
    may_overflow = np.isinf(np.asarray(size + doubt).astype(native.dtype))
    vanishes = (size > carried) & (size + carried < kind.least / (16 if units > 3 else 2))
    apart = (may_overflow | vanishes | (gap == np.inf)) & (radius < np.inf)
    if not apart.any():
        return Estimate(native, np.asarray(centre), np.asarray(np.maximum(radius, gap)), False)
    radius = np.where(apart, 0.0, np.maximum(radius, gap))
    found = Estimate(native, np.where(apart, native.astype(F64), centre), radius, False)
    span = only(apart, around(centre, relative))
    overflows = np.isinf(np.asarray(np.maximum(size - doubt, 0)).astype(native.dtype))
    settled = (overflows & np.isinf(native)) | (vanishes & (native == 0))
    spans = [span] if freedoms & WIDENING else []
    if (apart & ~settled).any():
        spans += stored(only(~settled, span), native.dtype, units)
    return found.also(spans, apart & (centre != centre)) if spans else found
