"""Bounds through ops that add up many terms in an order of their choosing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, DType
from opgauge.compiler.ir.types import F64, widened
from opgauge.compiler.ops import OPS
from opgauge.harness.oracle.estimate import SWAMPED, Estimate, finite_size, limits, rounded
from opgauge.harness.oracle.probing import Form, Function
from opgauge.harness.oracle.ranges import highest, lowest, only, point
from opgauge.harness.oracle.reach import may_overflow

# With no more terms than this, the worst case is tight enough.
FEW_TERMS = 16
DRIFT_BINADES = 6
MAX_PRODUCTS = 2**21


def estimate_sum(
    f: Function, form: Form, given: Sequence[Estimate], native: Array, freedoms: frozenset[str]
) -> Estimate:
    values = [x.hull() for x in given]
    dtype = widened(native.dtype)
    kind, centres = limits(dtype), [x.centre for x in values]
    centre, sizes = f(centres), [finite_size(x) for x in centres]
    total = np.abs(f(sizes))
    error = _rounding(f, form, sizes, finite_size(centre), total, dtype, freedoms)
    error = error + _carried(f, form, values, centres, sizes)
    if any(form.partners) or form.weight != 1:  # each product may underflow
        least = kind.normal if "subnormals" in freedoms else kind.least
        error = error + form.terms * max(form.weight, 1.0) * least
    elif "subnormals" in freedoms:
        error = error + form.terms * kind.normal
    if not (finite := np.isfinite(centre)).all():
        error = np.where(finite | (error == np.inf), error, 0.0)
    found = rounded(native, centre, error, 2.0, freedoms)
    if not freedoms & {"reassociate", "approximate"} and all(np.all(x.exact) for x in values):
        found = found.but(exact=(total * kind.unit < _grid(sizes, form)) & (centre == native))
    safe = (total + finite_size(error)) / min(form.weight, 1.0) < kind.largest
    if form.weight >= 1 and not safe.all():  # terms of one sign overflow in every order or in none
        signs = [np.sign(x) for x in centres]
        safe = safe | (np.abs(f(signs)) == np.abs(f(list(map(np.abs, signs))))) & finite
    found = may_overflow(found, ~safe)
    infinite = not finite.all() and any(np.isinf(x.native).any() for x in given)
    if infinite or any(x.others is not None and x.others.wild.any() for x in given):
        found = _with_infinities(f, form, given, found, "reassociate" in freedoms)
    return found.but(open=any(map(_is_choice, given, values)))


def _is_choice(x: Estimate, hull: Estimate) -> bool:
    """Whether the hull is wide because sharp outcomes lie apart, and not from lost precision."""
    if x.others is None or not hull.swamped().any():
        return False
    low, high, _ = x.outcomes()
    return not (high - low > SWAMPED * np.fmin(abs(low), abs(high))).any()


def _with_infinities(
    f: Function, form: Form, values: Sequence[Estimate], found: Estimate, regrouped: bool
) -> Estimate:
    """Adds what the infinities and NaNs among the operands' outcomes can make of the sum."""
    sets = [x.outcomes() for x in values]
    above, below = [(x.high > 0).any(0) for x in sets], [(x.low < 0).any(0) for x in sets]
    sides = [1.0 * a + b for a, b in zip(above, below)], [1.0 * a - b for a, b in zip(above, below)]

    def pushed(ups: Sequence[Array], downs: Sequence[Array]) -> tuple[Any, Any]:
        """Which results fall and which rise, as these elements of the operands rise and fall."""
        either = net = np.zeros(found.native.shape)
        for i, (up, down) in enumerate(zip(ups, downs)):
            if up.any() or down.any():
                either = either + np.abs(_through(f, form, i, 1.0 * up + down, sides[0]))
                net = net + _through(f, form, i, 1.0 * up - down, sides[1])
        return either - net > form.weight / 2, either + net > form.weight / 2

    def touched(masks: Sequence[Array], partners: Sequence[Any]) -> Any:
        each = (
            _through(f, form, i, 1.0 * x, partners) != 0 for i, x in enumerate(masks) if x.any()
        )
        return sum(each, np.zeros(found.native.shape)) > 0

    ups, downs = [x.high == np.inf for x in sets], [x.low == -np.inf for x in sets]
    falls, rises = pushed([x.any(0) for x in ups], [x.any(0) for x in downs])
    ones = [np.ones(shape) for shape in f.shapes]
    nan = (falls & rises) | touched([x.nan for x in sets], ones)
    if any(form.partners):
        infinite = [(up | down).any(0) for up, down in zip(ups, downs)]
        zeros = [1.0 * ((x.low <= 0) & (x.high >= 0)).any(0) for x in sets]
        nan = nan | touched(infinite, ones if regrouped else zeros)
        if regrouped:  # an infinite factor may be spread over another sum, or taken out of this one
            falls, rises = (x | (nan & np.isnan(found.centre)) for x in (falls, rises))
    # Where a NaN or an infinity is certain, the sum stays one.
    sure = touched([x.nan & ~(x.low == x.low).any(0) for x in sets], ones)
    spans = [point(falls & ~sure, -np.inf), point(rises & ~sure, np.inf)]
    vast = [(x.low < x.high) for x in sets]
    falls, rises = pushed(*([(x & y).any(0) for x, y in zip(side, vast)] for side in (ups, downs)))
    low, high, _ = found.outcomes()
    low, high = np.where(falls, -np.inf, lowest(low)), np.where(rises, np.inf, highest(high))
    return found.also([*spans, only((falls | rises) & (low < high) & ~sure, (low, high))], nan)


def _through(f: Function, form: Form, position: int, array: Any, others: Sequence[Any]) -> Array:
    """The terms that one operand takes part in, with `array` in its place."""
    kept = form.partners[position]
    operands = [x if i in kept else np.zeros(x.shape) for i, x in enumerate(others)]
    operands[position] = array
    return f(operands)


def _rounding(
    f: Function,
    form: Form,
    sizes: Sequence[Array],
    size: Array,
    total: Array,
    dtype: DType,
    freedoms: frozenset[str],
) -> Any:
    unit, terms = limits(dtype).unit, form.terms
    worst = (terms + 1) * unit * total
    if terms <= FEW_TERMS:
        return worst
    # Roundings of either sign add up as a random walk, in steps the size of the partial sums.
    walk = (2 + math.sqrt(terms)) * unit * total + 1.5 * math.sqrt(terms) * unit * size
    # Terms that no term of the other sign makes up for may all round one way.
    drift = terms * np.fmin(2 * size / total, 1.0) * unit * size
    # Whether they do can be seen from the terms, unless they are products that may be regrouped.
    plain = not any(form.partners)
    few = "reassociate" not in freedoms and total.size * terms <= MAX_PRODUCTS
    if len(sizes) == len(f.operands) and (plain or (few and (drift > walk).any())):
        each = OPS[f.node.op].terms(*sizes, **f.node.attrs)
        if each is not None:
            measured = _drift(each, dtype).reshape(total.shape)
            drift = measured if plain else np.fmin(drift, measured)
    return np.fmin(worst, walk + drift)


def _drift(sizes: Array, dtype: DType) -> Array:
    """The error that does not average out, as when near-equal terms all round the same way.

    Adding a term to a large partial sum rounds the term to that sum's last place. So round all
    the terms to each last place that a large partial sum can have, and see what is lost.
    """
    total = sizes.sum(-1, keepdims=True)
    place = np.ldexp(limits(dtype).unit * (0.5 if dtype == F64 else 1), np.frexp(total)[1])
    drift = np.zeros(total.shape)
    for binade in range(DRIFT_BINADES):
        step = np.maximum(place / 2**binade, limits(F64).least)
        lost = sizes - step * np.rint(sizes / step)
        drift += np.abs(lost.sum(-1, keepdims=True))
    return drift * (2 if dtype == F64 else 1)


def _carried(
    f: Function,
    form: Form,
    values: Sequence[Estimate],
    centres: Sequence[Array],
    sizes: Sequence[Array],
) -> Any:
    """How far the operands' errors can move the result."""

    def through(position: int, array: Array, others: Sequence[Array]) -> Array:
        return np.asarray(np.abs(_through(f, form, position, array, others)))

    carried: Any = 0.0
    for position, x in enumerate(values):
        if x.radius is None:
            continue
        radius = finite_size(x.radius)
        largest = [size + finite_size(y.spread) for size, y in zip(sizes, values)]
        worst = through(position, radius, largest)
        if form.partners[position] and form.terms > FEW_TERMS and not x.open:
            # The worst case compounds through a chain of products. Errors are either independent
            # or shared, as an offset or a scale, and the other factor's signs thin out all three.
            signed = [np.where(np.isfinite(c), c, 0.0) for c in centres]
            squares = through(position, radius**2, [y**2 for y in largest]) * form.weight
            alone = np.fmax(np.sqrt(squares), worst / math.sqrt(form.terms))
            offset = through(position, radius, signed)
            scale = through(position, np.copysign(radius, signed[position]), signed)
            worst = np.fmin(worst, np.hypot(1.5 * alone, np.hypot(offset, scale)))
        unknown = x.radius == np.inf
        if unknown.any():
            reached = through(position, unknown.astype(F64), [np.ones(y.shape) for y in sizes])
            worst = np.where(reached > 0, np.inf, worst)
        carried = carried + worst
    return carried


def _grid(sizes: Sequence[Array], form: Form) -> float:
    """A power of two that divides every term, so that sums of few enough digits are exact."""
    grids = [_lowest_bit(size) for size in sizes]
    products = (math.prod(grids[j] for j in (i, *kept)) for i, kept in enumerate(form.partners))
    return min(products) * min(_lowest_bit(np.array(form.weight)), 1.0)


def _lowest_bit(size: Array) -> float:
    fraction, exponent = np.frexp(size[size > 0])
    digits = np.ldexp(fraction, 53).astype(np.int64)
    return float(np.ldexp((digits & -digits).astype(F64), exponent - 53).min(initial=2.0**64))
