"""Bounds through primitives that are not elementwise, whether or not the oracle has met them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, Node
from opgauge.compiler.ir.types import F64, is_float, widened
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.reference import DATA_ERRORS, evaluate_node
from opgauge.harness.oracle.estimate import (
    Estimate,
    distance,
    finite_size,
    limits,
    or_none,
    rounded,
    same,
)
from opgauge.harness.oracle.probing import Form, Function, form_of
from opgauge.harness.oracle.ranges import Ranges, highest, lowest, only, point
from opgauge.harness.oracle.reach import may_overflow
from opgauge.harness.oracle.sums import estimate_sum

RANDOM_PERTURBATIONS = 6


def estimate_structural(
    node: Node,
    operands: Sequence[Estimate],
    native: Array,
    result: int,
    freedoms: frozenset[str],
    rounds: bool,
) -> Estimate:
    op = OPS[node.op]
    if op.costly and is_float(native.dtype):  # its integer operands are factors, not indices
        operands = [
            x if is_float(x.native.dtype) else x.but(native=x.native.astype(native.dtype))
            for x in operands
        ]
    operands = [x if is_float(x.native.dtype) else x.hull() for x in operands]
    f = Function(node, [x.native for x in operands], result)
    values = [operands[i] for i in f.floats]
    certain = all(x.certain for x in operands)
    if not native.size or (certain and op.random):
        return Estimate(native)
    if op.numerics == "gather" and operands[1].radius is not None:
        sure = [operands[0], Estimate(operands[1].native)]
        estimate = estimate_structural(node, sure, native, result, freedoms, rounds)
        return estimate.freed(operands[1].radius > 0).but(open=False)
    if any(x.radius is not None and not is_float(x.native.dtype) for x in operands):
        return _of_doubtful_integers(node, operands, native)
    if op.numerics == "position" and values:
        return _winner(node, values[0], native)
    if not is_float(native.dtype):
        try:
            return _discrete(f, list(map(_tamed, values)), native)
        except DATA_ERRORS:  # the operands are within rounding of ones that the op refuses
            return Estimate(native, None, np.full(native.shape, np.inf), False)
    form = form_of(f) if values else Form("other")
    if form.kind == "move":
        estimate = Estimate(native) if certain else _moved(f, values, native)
        # A sum of one term or none only looks like a move: it may still start from zero.
        if op.numerics != "sum" and not op.costly:
            return estimate
    elif form.kind == "pick":
        estimate = Estimate(native) if certain else _picked(f, values, native)
    elif not rounds:
        estimate = Estimate(native).freed(_reached(f, [x.spread == np.inf for x in values], values))
    elif form.kind == "sum":
        estimate = estimate_sum(f, form, values, native, freedoms)
    else:
        estimate = _opaque(f, values, native, freedoms)
    return estimate.but(unsigned_zero=True)


def _tamed(x: Estimate) -> Estimate:
    """One interval for each element, which is infinite if an outcome is."""
    if x.others is None:
        return x
    return x.hull().freed(x.others.present & x.outcomes().wild).but(open=x.open)


def _of_doubtful_integers(node: Node, operands: Sequence[Estimate], native: Array) -> Estimate:
    """Integers or booleans that came through a threshold. Few ops keep that doubt in one place."""
    op, radius = OPS[node.op], np.full(native.shape, np.inf)
    radii = [np.broadcast_to(x.spread, x.native.shape) for x in operands]
    adds_or_moves = op.is_view or op.numerics == "exact" or (op.numerics == "sum" and not op.costly)
    if op.numerics == "index":
        radius = radii[0]
    elif op.numerics == "gather":
        radius = evaluate_node(node, [radii[0], operands[1].native])[0]
    elif adds_or_moves and not is_float(native.dtype):
        radius = evaluate_node(node, radii)[0]
    elif op.family in ("reduction", "search"):
        doubt = radii[0].any(node.attrs["axis"], keepdims=node.attrs["keepdims"])
        radius = np.where(doubt, np.inf, 0.0)
    return Estimate(native, None, or_none(radius), False)


def _moved(f: Function, values: Sequence[Estimate], native: Array) -> Estimate:
    def move(arrays: Sequence[Any], fill: float = 0.0) -> Array:
        moved = f([np.full(shape, x, F64) for x, shape in zip(arrays, f.shapes)])
        return moved if filled is None else np.where(filled, fill, moved)

    filled = None
    if not OPS[f.node.op].is_view:  # some elements, such as padding, come from no operand
        filled = same(move([0] * len(values)), move([1] * len(values)))
    radius = move([x.spread for x in values])
    centre = np.where(radius > 0, f([x.centre for x in values]), native.astype(F64))
    inexact = all(x.exact is False for x in values)
    exact = False if inexact else (move([x.exact for x in values]) == 1) | (radius == 0)
    found = Estimate(native, centre, or_none(radius), exact)
    if all(x.others is None for x in values):
        return found
    each = (x.others.spans if x.others else [] for x in values)
    layers = itertools.zip_longest(*each, fillvalue=(np.nan, np.nan))
    spans = [(move(low, np.nan), move(high, np.nan)) for low, high in (zip(*x) for x in layers)]
    nan = move([x.others.nan if x.others else False for x in values]) == 1
    return found.but(others=Ranges.of(spans, nan, native.shape))


def _picked(f: Function, values: Sequence[Estimate], native: Array) -> Estimate:
    centre = f([x.centre for x in values])
    ends = (f([_shifted(x.centre, x.radius, side) for x in values]) for side in (-1.0, 1.0))
    radius = np.maximum(*(distance(end, centre) for end in ends))
    centre = np.where(radius > 0, centre, native.astype(F64))
    found = Estimate(native, centre, or_none(radius), all(np.all(x.exact) for x in values))
    if all(x.others is None for x in values):
        return found
    # Any number between the two extremes is also one that some element may be.
    sets = [x.outcomes() for x in values]
    low = f([lowest(x.low) for x in sets])
    high = f([np.where(x.nan & (x.low == x.low).any(0), np.inf, highest(x.high)) for x in sets])
    numbers = np.concatenate(
        [end[(x.low < x.high) | np.isfinite(end)] for x in sets for end in x[:2]]
    )
    least, most = lowest(numbers), highest(numbers)
    between = only(
        (low <= most) & (high >= least), (np.maximum(low, least), np.minimum(high, most))
    )
    nan = np.isnan(f([np.where(x.nan, np.nan, 0.0) for x in sets]))
    return found.also([between, point(True, low), point(True, high)], nan)


def _shifted(centre: Array, radius: Array | None, direction: Any) -> Array:
    if radius is None:
        return centre
    return np.asarray(np.where(radius == np.inf, direction * np.inf, centre + direction * radius))


def _winner(node: Node, x: Estimate, native: Array) -> Estimate:
    """The position of an extreme may be that of any element within rounding of it."""
    if x.firm_radius is None and x.others is None:
        return Estimate(native)
    (low, high, nan), axis = x.outcomes(firm=True), node.attrs["axis"]
    low, high = lowest(low), highest(high)
    if OPS[node.op].reference(np.arange(2.0), axis=0, keepdims=False) == 0:
        low, high = -high, -low
    low, high, nan = (
        y.ravel() if axis is None else np.moveaxis(y, axis, -1) for y in (low, high, nan)
    )
    won = native.reshape(*low.shape[:-1], 1)
    doubtful = (low < high) | (nan & (low == low))
    doubtful |= np.take_along_axis(doubtful, won, -1)
    rivals = doubtful & ((high >= np.fmax.reduce(low, -1, keepdims=True)) | nan)
    reach = (rivals * np.abs(np.arange(low.shape[-1]) - won)).max(-1).reshape(native.shape)
    sharp = bool(reach.any() and np.mean(x.swamped()) <= 0.5)
    return Estimate(native, None, or_none(reach.astype(F64)), False, open=sharp)


def _discrete(f: Function, values: Sequence[Estimate], native: Array) -> Estimate:
    """Positions and truth values, which are open only where rounding can change them."""
    radii = [x.firm_radius for x in values]
    if all(radius is None for radius in radii):
        return Estimate(native)
    centres = [x.centre for x in values]
    doubt = f(centres) != native
    for signs in _opposed_signs(f.shapes):
        doubt = doubt | (f(list(map(_shifted, centres, radii, signs))) != native)
    spreads = [0.0 if radius is None else radius for radius in radii]
    zeroed = [np.where(r >= np.abs(c), 0.0, c) for c, r in zip(centres, spreads)]
    poisoned = [np.where(r == np.inf, np.nan, c) for c, r in zip(centres, spreads)]
    doubt = doubt | (f(zeroed) != native) | (f(poisoned) != native)
    sharp = not any(np.mean(x.swamped()) > 0.5 for x in values)
    return Estimate(native).freed(doubt).but(open=sharp and bool(doubt.any()))


def _opposed_signs(shapes: Sequence[tuple[int, ...]]) -> Iterator[list[Array]]:
    """Signs for every element, such that any two elements get opposite ones, both ways round."""
    sizes = [math.prod(shape) for shape in shapes]
    numbers = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    for bit in range(max(sum(sizes) - 1, 1).bit_length()):
        signs = [(n.reshape(shape) >> bit & 1) * 2.0 - 1 for n, shape in zip(numbers, shapes)]
        yield signs
        yield [-sign for sign in signs]


def _reached(f: Function, masks: Sequence[Any], values: Sequence[Estimate]) -> Any:
    """The results that depend on an element under `masks`."""
    if not any(map(np.any, masks)):
        return np.False_
    try:
        return np.isnan(f([np.where(mask, np.nan, x.centre) for mask, x in zip(masks, values)]))
    except Exception:  # a library may refuse NaN
        return np.True_


def _opaque(
    f: Function, values: Sequence[Estimate], native: Array, freedoms: frozenset[str]
) -> Estimate:
    """A stable algorithm gives the exact result for slightly different operands, so try some."""
    kind, values = limits(widened(native.dtype)), list(map(_tamed, values))
    centres = [x.centre for x in values]
    radii = [
        finite_size(x.spread) + 2 * kind.unit * finite_size(c) for x, c in zip(values, centres)
    ]
    rng = np.random.default_rng(0)
    trials = [[np.copysign(1.0, c) for c in centres], [np.ones(shape) for shape in f.shapes]]
    for _ in range(RANDOM_PERTURBATIONS):
        trials.append([rng.choice([-1.0, 1.0], shape) for shape in f.shapes])
    try:
        centre = f(centres)
        moved = [
            distance(f(list(map(_shifted, centres, radii, signs))), centre) for signs in trials
        ]
    except Exception:  # the operands are within rounding of ones that the op refuses
        return Estimate(native, None, np.full(native.shape, np.inf), False)
    size, risky = finite_size(centre), np.zeros((), bool)
    if OPS[f.node.op].numerics == "product":
        carried = 1.5 * moved[0]
        grown, shrunk = (f([pick(finite_size(centres[0]), 1.0)]) for pick in (np.fmax, np.fmin))
        lost = (shrunk < kind.normal) & (f([(centres[0] != 0).astype(F64)]) > 0)
        carried = carried + np.where(lost, centres[0].size * kind.least * grown, 0.0)
        clear = (np.abs(centres[0]) > values[0].spread) | (values[0].spread == 0)
        risky = (grown >= kind.largest) | (np.isinf(centre) & (f([clear.astype(F64)]) == 0))
        carried = carried + np.where(lost & ("subnormals" in freedoms), size, 0.0)
    else:
        # Inner steps mix the elements of a row, so a small one may carry a large one's error.
        row = size.max(-1, keepdims=True) if size.ndim else size
        length = size.shape[-1] if size.ndim and values else 1
        inner = np.where(np.isfinite(centre), 4 * math.sqrt(length) * kind.unit * row, 0.0)
        carried = 4 * np.max(moved, axis=0) + inner
    carried = np.where(_reached(f, [x.spread == np.inf for x in values], values), np.inf, carried)
    units = 10.0 if widened(native.dtype) == native.dtype else 2.0
    return may_overflow(rounded(native, centre, carried, units, freedoms), risky)
