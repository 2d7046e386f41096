"""Bounds through elementwise ops, by running the reference at the corners of their operands."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, Node
from opgauge.compiler.ir.types import BOOL, F32, F64, is_float, is_integer
from opgauge.compiler.ops import OPS
from opgauge.harness.oracle.branches import follow_branches
from opgauge.harness.oracle.complexes import OnePart
from opgauge.harness.oracle.estimate import (
    WIDENING,
    Estimate,
    distance,
    infinities,
    or_none,
    rounded,
    same,
)
from opgauge.harness.oracle.ranges import around
from opgauge.harness.oracle.scalar import APPROXIMATION, BASIC, JUMPS, SELECTIONS, Scalar

# Beside the freedoms: a quotient that happens to be exact may be off by a rounding all the same.
RECIPROCALS = "reciprocals"
MAX_CORNER_OPERANDS = 3
LONG_DOUBLE_IS_WIDER = np.finfo(np.longdouble).nmant > np.finfo(np.float64).nmant


def estimate_pointwise(
    node: Node, values: Sequence[Estimate], native: Array, freedoms: frozenset[str], rounds: bool
) -> Estimate:
    """`rounds=False` tracks only what is never compared."""
    if all(x.certain and not is_float(x.native.dtype) for x in values):
        return Estimate(native)
    f = Scalar.of(node, freedoms)
    source = values[0].native.dtype
    if f.numerics == "cast" and is_float(source) and np.can_cast(source, native.dtype):
        return values[0].but(native=native)
    poisoned = _unknown(values) if "finite" in freedoms else np.False_
    values = [x.as_truth() if x.native.dtype == BOOL else x for x in values]
    if f.numerics == "choice":
        values[0] = values[0].as_truth()
        result = _choice(native, *values)
        result = result.freed(poisoned)  # the choice may become a product with the condition
        free = result.spread == np.inf
    else:
        free = _unknown(values)
        if f.numerics in SELECTIONS:
            result = _selection(f, values, native)
        elif not rounds or f.numerics in JUMPS:
            result = _step(f, values, native, rounds)
        else:
            result = _arithmetic(f, values, native)
    # Where one interval cannot say what is allowed, each outcome is followed on its own.
    odd = _signs_matter(f, values) | _any(x.others.present for x in values if x.others)
    if not rounds:
        return result.freed(odd | _out_of_range(f, values[0], native))
    if f.numerics not in JUMPS and freedoms & WIDENING:
        odd = odd | f.beyond_float64([x.centre for x in values], result.centre)
    jumped = result.open and f.numerics in ("step", "cast") and native.dtype != BOOL
    lost = (result.spread > 0 if jumped else result.spread == np.inf) & ~np.asarray(free)
    if np.any(odd := (odd & ~np.asarray(free)) | lost):
        result = follow_branches(f, values, result, np.broadcast_to(odd, native.shape), lost)
    # A zero may take its sign from an operand that could lie on either side of zero.
    unsure = (np.abs(x.centre) < r for x in values if (r := x.firm_radius) is not None)
    if is_float(native.dtype) and np.any((native == 0) & _any(unsure)):
        result = result.but(unsigned_zero=True)
    if isinstance(op := OPS[node.op], OnePart):  # corners miss a peak or a pole between them
        errors = [f.entering(i, x).hull().spread for i, x in enumerate(values)]
        turns = op.turning([x.centre for x in values], errors, node.attrs["op"]) > 0.5
        result = result.freed(turns).but(open=result.open)
    return result.freed(_out_of_range(f, values[0], native))


def _unknown(values: Sequence[Estimate]) -> Any:
    return _any(x.radius == np.inf for x in values if x.radius is not None)


def _choice(native: Array, condition: Estimate, x: Estimate, y: Estimate) -> Estimate:
    chosen = condition.native
    radius = np.where(chosen, x.spread, y.spread)
    if condition.others is not None:
        unknown = condition.others.present & (np.maximum(x.spread, y.spread) == np.inf)
        radius = np.where(unknown, np.inf, radius)
    centre = np.where(chosen, x.centre, y.centre) if is_float(native.dtype) else None
    radius = np.broadcast_to(radius, native.shape)
    return Estimate(native, centre, or_none(radius), np.where(chosen, x.exact, y.exact))


def _step(f: Scalar, values: Sequence[Estimate], native: Array, rounds: bool) -> Estimate:
    """An op that gives one answer for given operands, and may jump between close ones."""
    narrowing = f.numerics == "cast" and is_float(native.dtype)
    radii = [x.radius if narrowing else x.firm_radius for x in values]
    if all(radius is None for radius in radii):
        return Estimate(native)
    if not rounds:
        return Estimate(native).freed(_any(r > 0 for r in radii if r is not None))

    def run(*points: Array) -> Array:
        return f.run(*(p.astype(x.native.dtype) for p, x in zip(points, values)))

    radius = _corners(run, values, radii, native, meet=native.dtype == BOOL)
    if f.numerics == "remainder" and is_float(native.dtype):
        quotient = np.floor_divide(values[0].centre, values[1].centre)
        wraps = _corners(np.floor_divide, values, radii, quotient) > 0
        period = np.abs(values[1].centre) + values[1].spread
        radius = np.where(wraps, np.fmax(radius, 2 * period), radius)
    if f.numerics == "bits":  # they have no order
        radius = np.where(radius > 0, np.inf, 0.0)
    if narrowing:
        return Estimate(native, None, or_none(radius), values[0].exact)
    sharp = bool(radius.any()) and not any(np.mean(x.swamped()) > 0.5 for x in values)
    return Estimate(native, None, or_none(radius), radius == 0, open=sharp)


def _selection(f: Scalar, values: Sequence[Estimate], native: Array) -> Estimate:
    if all(x.radius is None for x in values):
        return Estimate(native, unsigned_zero=f.numerics == "extreme")
    centre = f.run(*(x.centre for x in values))
    radius = or_none(_corners(f.run, values, [x.radius for x in values], centre))
    exact = _all(x.exact for x in values)
    return Estimate(native, centre, radius, exact, unsigned_zero=f.numerics == "extreme")


def _arithmetic(f: Scalar, values: Sequence[Estimate], native: Array) -> Estimate:
    centres = [x.centre for x in values]
    centre = f.run(*centres).astype(F64, copy=False)
    carried = _carried(f, values, centres, centre)
    if "approximate" in f.freedoms:
        carried = carried * (1 + APPROXIMATION)
    carried = carried + f.slack(centres, centre)
    result = rounded(native, centre, carried, f.units, f.freedoms)
    if "reassociate" in f.freedoms:
        return _regrouped(f, values, result)
    if f.numerics not in BASIC or "approximate" in f.freedoms:
        return result
    exact = _all(x.exact for x in values)
    exact = exact is not False and exact & _is_exact(f, centres, centre, native)
    if f.numerics == "quotient" and len(centres) == 2 and RECIPROCALS in f.freedoms:
        exact = exact is not False and exact & (np.abs(np.frexp(centres[1])[0]) == 0.5)
    return result.but(exact=exact)


def _carried(f: Scalar, values: Sequence[Estimate], centres: Sequence[Array], centre: Array) -> Any:
    """How far the operands' errors can move the result."""
    radii = [f.entering(i, x).radius for i, x in enumerate(values)]
    if all(radius is None for radius in radii):
        return 0.0
    if f.numerics == "sum":
        total = sum(x.spread for x in values)
        return np.where(np.isfinite(centre) | (total == np.inf), total, 0.0)
    if f.numerics == "product" and len(values) == 2:
        (a, b), (ra, rb) = centres, (x.spread for x in values)
        total = ra * (np.abs(b) + rb) + rb * np.abs(a)
        if not total.size or total.max() < np.inf:
            return total
    radius = _corners(f.run, values, radii, centre)
    if f.numerics == "periodic":  # corners miss a peak or a pole between them
        reach = values[0].spread
        turns = (reach > 0.5) | (radius > np.fmax(np.abs(centre), 1.0))
        return np.where(turns, np.inf, radius + reach * reach)
    return radius


def _regrouped(f: Scalar, values: Sequence[Estimate], result: Estimate) -> Estimate:
    """An infinite factor gives inf - inf once it is spread over a sum, and not once taken out."""
    centre = result.centre
    if f.numerics not in ("sum", "product", "quotient") or np.isfinite(centre).all():
        return result
    computed = any(x.radius is not None for x in values)
    made = np.isnan(centre) & ~_any(np.isnan(x.centre) for x in values)
    return result.also(infinities(made), np.isinf(centre) & computed & (f.numerics != "sum"))


def _is_exact(f: Scalar, centres: Sequence[Array], centre: Array, native: Array) -> Any:
    if native.dtype != F64:
        return (centre == native) | ~np.isfinite(native)
    if LONG_DOUBLE_IS_WIDER:
        return (f.run(*(x.astype(np.longdouble) for x in centres)) == native) | ~np.isfinite(native)
    return same(native.astype(F32), native)  # a rounded result would fill the lower bits too


def _corners(
    run: Callable[..., Array],
    values: Sequence[Estimate],
    radii: Sequence[Array | None],
    middle: Array,
    meet: bool = False,
) -> Array:
    """The furthest from `middle` that `run` gets while its operands stay within their radii."""
    centres = [x.centre for x in values]
    choices: list[list[Array]] = []
    unknown: Any = False
    for position, (centre, radius) in enumerate(zip(centres, radii)):
        points = [centre]
        if radius is not None and is_integer(centre.dtype):
            unknown = unknown | (radius > 0)
        elif radius is not None:
            unknown = unknown | (radius == np.inf)
            low, high = points = [*around(centre, radius)]
            if ((low <= 0) & (high >= 0) & (radius > 0)).any():  # poles and kinks lie at zero
                points += [np.where(radius > 0, np.clip(x, low, high), centre) for x in (0.0, -0.0)]
            if meet and len(centres) == 2:  # equality holds only in between
                other = centres[1 - position]
                points.append(np.where(other == other, np.clip(other, low, high), centre))
        choices.append(points)
    furthest = np.zeros(middle.shape)
    if sum(len(points) > 1 for points in choices) <= MAX_CORNER_OPERANDS:
        for corner in itertools.product(*choices):
            furthest = np.maximum(furthest, distance(run(*corner), middle))
    else:
        for i, points in enumerate(choices):
            moved = (run(*centres[:i], point, *centres[i + 1 :]) for point in points)
            furthest = furthest + np.max([distance(x, middle) for x in moved], axis=0)
    return np.asarray(np.where(unknown, np.inf, furthest))


def _out_of_range(f: Scalar, x: Estimate, native: Array) -> Any:
    """Where a float may be cast to an integer that cannot hold it, which has no one answer."""
    if f.numerics != "cast" or not (is_float(x.native.dtype) and is_integer(native.dtype)):
        return False
    info, (low, high, nan) = np.iinfo(native.dtype), x.outcomes(firm=True)
    return nan | ((np.trunc(low) < float(info.min)) | (high >= float(info.max + 1))).any(0)


def _signs_matter(f: Scalar, values: Sequence[Estimate]) -> Any:
    """Where the result depends on a sign that is open: that of a NaN, and maybe of a zero."""
    mask: Any = False
    if f.numerics in ("sum", "product", "extreme", "choice"):
        return mask
    natives = [x.native for x in values]
    for position, x in enumerate(values):
        if not is_float(x.native.dtype):
            continue
        unsigned = np.isnan(x.native) | (x.unsigned_zero and x.native == 0)
        if unsigned.any():
            flipped = np.where(unsigned, -x.native, x.native)
            old, new = (
                f.run(*natives),
                f.run(*natives[:position], flipped, *natives[position + 1 :]),
            )
            mask = mask | ~same(old, new) | (np.isnan(x.native) & (old == 0))
    return mask


def _all(masks: Iterable[Any]) -> Any:
    result: Any = True
    for mask in masks:
        if mask is False:
            return False
        result = result & mask
    return result


def _any(masks: Iterable[Any]) -> Any:
    return functools.reduce(operator.or_, masks, np.False_)
