"""Carrying each legal outcome of some elements through an elementwise op."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array
from opgauge.compiler.ir.types import BOOL, F64, is_float
from opgauge.compiler.ops.reference import DATA_ERRORS
from opgauge.harness.oracle.estimate import WIDENING, Estimate, finite_size, limits, stored
from opgauge.harness.oracle.ranges import Ranges, Span, around, highest, lowest, only, point
from opgauge.harness.oracle.scalar import BASIC, JUMPS, Scalar

MAX_COMBINATIONS = 4096
MAX_OF_MANY = 64  # with more operands, as a complex quotient has, the intervals take long to merge
# The peaks of sin and cos, and both sides of the poles of tan.
TURNS = (0.0, math.pi, *(s * x for s in (-1, 1) for x in (math.pi / 2, math.pi / 2 + 2e-16)))


def follow_branches(
    f: Scalar, values: Sequence[Estimate], main: Estimate, odd: Array, lost: Array
) -> Estimate:
    """`main` with all else that the elements under `odd` may be. `lost` ones drop their radius."""
    native = main.native
    firm = f.numerics in JUMPS and not (f.numerics == "cast" and is_float(native.dtype))
    operands = [_samples(f, f.entering(i, x), odd, firm) for i, x in enumerate(values)]
    unknown = odd.copy()
    combinations = math.prod(x.shape[0] * x.shape[1] for x, _ in operands)
    if combinations > (MAX_COMBINATIONS if len(values) <= 3 else MAX_OF_MANY):
        return main.freed(unknown)
    # Axis 0 has each choice of an interval for every operand, and axis 1 its corners.
    choices, corners = (np.indices([x.shape[i] for x, _ in operands]) for i in (0, 1))
    picks = list(zip(operands, choices, corners))
    points = [x[choice.reshape(-1, 1), corner.ravel()] for (x, _), choice, corner in picks]
    present = np.logical_and.reduce([held[choice.ravel()] for (_, held), choice, _ in picks])
    try:
        spans, nan, unknown[odd] = _images(f, values, points, present)
    except DATA_ERRORS:
        return main.freed(odd)
    some = Ranges.of(spans, nan, nan.shape).merged()
    ends = np.full((2, len(some.low), *native.shape), np.nan)
    ends[0][:, odd], ends[1][:, odd] = some.low, some.high
    nan = odd.copy()
    nan[odd] = some.nan
    if lost.any():
        centre = np.where(lost, native.astype(F64), main.centre) if is_float(native.dtype) else None
        main = main.but(precise=centre, radius=np.where(lost, 0.0, main.spread))
    return main.also(list(zip(*ends)), nan).freed(unknown)


def _samples(f: Scalar, x: Estimate, odd: Array, firm: bool) -> tuple[Array, Array]:
    """Points of each interval between which `f` is monotonic, and which intervals there are."""
    *ends, nan = x.outcomes(firm=firm)
    low, high = (np.broadcast_to(np.moveaxis(e, 0, -1), (*odd.shape, len(e)))[odd].T for e in ends)
    if is_float(x.native.dtype) and f.numerics not in ("sum", "extreme", "choice"):
        zero = x.unsigned_zero & (low <= 0) & (high >= 0)  # poles and kinks lie there
        below = np.where(low < 0, low, -0.0), np.where(high < 0, high, -0.0)
        above = np.where(low > 0, low, 0.0), np.where(high > 0, high, 0.0)
        sides = zero | np.signbit(low) & (low <= 0), zero | ~np.signbit(high) & (high >= 0)
        low, high = np.concatenate([only(sides[0], below), only(sides[1], above)], 1)
    present = low == low
    if is_float(x.native.dtype) and (nan := np.broadcast_to(nan, odd.shape)[odd]).any():
        nans = np.copysign(np.full((2, len(nan)), np.nan), [[1.0], [-1.0]])
        low, high, present = map(np.concatenate, [(low, nans), (high, nans), (present, [nan, nan])])
    low, high, present = (item[present.any(1)] for item in (low, high, present))
    points = [low] if low.tobytes() == high.tobytes() else [low, high]
    inner: list[tuple[Any, Any]] = []
    if f.numerics == "periodic":
        for turn in TURNS:
            first, last = (np.floor((end - turn) / math.tau) for end in (low, high))
            inner.append((turn, (first != last) | (high - low > 6)))
    elif f.units and f.numerics not in BASIC:  # a domain may end at 1, or hold whole numbers only
        inner = [(p, (low < p) & (p < high)) for p in (-1.0, 1.0, np.rint(low / 2 + high / 2))]
    points += [np.where(inside, p, low) for p, inside in inner if inside.any()]
    return np.where(present[:, None], np.stack(points, 1), 1.0), present


def _images(
    f: Scalar, values: Sequence[Estimate], points: list[Array], present: Array
) -> tuple[list[Span], Array, Any]:
    """The intervals that `f` gives, where it may give NaN, and where nothing can be said."""
    dtype, count = f.node.output.dtype, len(points)
    ends = [(x.min(1, keepdims=True), x.max(1, keepdims=True)) for x in points]
    unknown = np.zeros(present.shape, bool)
    if dtype == BOOL and count == 2:  # equality holds only in between
        first = np.where(np.isnan(ends[1][0]), ends[0][0], np.clip(ends[1][0], *ends[0]))
        second = np.where(np.isnan(first), ends[1][0], np.clip(first, *ends[1]))
        points = [np.concatenate(pair, 1) for pair in zip(points, (first, second))]
    given = []
    for x, value, (low, high) in zip(points, values, ends):
        own = f.numerics == "bits" or not is_float(value.native.dtype)
        given.append(x.astype(value.native.dtype) if own else x)
        if own and f.numerics != "choice" and not (f.numerics == "cast" and is_float(dtype)):
            unknown |= (low != high)[:, 0]  # integers wrap, and bits have no order
        if not is_float(value.native.dtype):
            unknown |= (np.abs(x) >= 2.0**53).any(1)
    result = f.run(*given).astype(F64)
    if not is_float(dtype):
        unknown |= (np.abs(result) >= 2.0**53).any(1)
    error = np.zeros(result.shape)
    if f.units:
        error = f.slack(points, result) + f.units * limits(dtype).unit * finite_size(result)
    low, high = around(result, finite_size(error))
    if f.numerics == "remainder":
        quotient = np.floor_divide(*points)
        wraps = quotient.min(1, keepdims=True) < quotient.max(1, keepdims=True)
        low, high = np.where(wraps, -abs(points[1]), low), np.where(wraps, abs(points[1]), high)

    def spanning(low: Array, high: Array) -> Span:
        return only(present, (lowest(low.swapaxes(0, 1)), highest(high.swapaxes(0, 1))))

    layers = [span := spanning(low, high)]
    if f.numerics == "step" or not is_float(dtype):  # no whole number lies between neighbours
        apart = span[1] - span[0] == 1
        layers = [only(~apart, span), point(apart, span[0]), point(apart, span[1])]
    elif f.units or (f.numerics in JUMPS and is_float(dtype)):
        layers = stored(span, dtype, f.units)
    if f.units and f.freedoms & WIDENING:
        beyond, wide = f.beyond_float64(points, result), limits(F64)
        edge = np.copysign(np.where(result == 0, 16 * wide.least, wide.largest), result)
        low = np.where(beyond & (edge < low), edge, low)
        layers.append(spanning(low, np.where(beyond & (edge > high), edge, high)))
    spans = [pair for layer in layers for pair in zip(*layer)]
    return spans, (np.isnan(result).any(1) & present).any(0), (unknown & present).any(0)
