"""The three primitives behind every op that takes its indices from data.

A kernel cannot raise. So `check_index` refuses bad indices before it starts, and the kernel
clamps whatever it is given, which keeps even a wrongly rewritten graph inside its memory.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import (
    I64,
    U64,
    Array,
    Shape,
    TensorType,
    check_size,
    is_integer,
    widened,
)
from opgauge.compiler.ir.values import Value
from opgauge.compiler.loops.arithmetic import SUM
from opgauge.compiler.loops.buffer import Buffer
from opgauge.compiler.loops.build import axes_of, broadcast_index, compute, loop_vars
from opgauge.compiler.loops.expr import Expr, const
from opgauge.compiler.loops.index import Index, lookup
from opgauge.compiler.loops.stmt import Block, Body, nest
from opgauge.compiler.ops.attrs import AXIS, COUNT, FLAG, Attr
from opgauge.compiler.ops.comparison import equal
from opgauge.compiler.ops.creation import arange, full
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.elementwise import broadcast_shapes, where
from opgauge.compiler.ops.layout import as_shaped, laid_along, replaced, require_broadcasts
from opgauge.compiler.ops.reduction import as_type, as_wide
from opgauge.errors import OpgaugeError


def require_indices(indices: Value) -> None:
    if not is_integer(indices.dtype):
        raise OpgaugeError(f"indices must be integers, not {indices.dtype}")


def checked(indices: Array, size: int, extent: int = 1) -> Array:
    """`indices` as int64 positions from 0, each with room for `extent` elements before `size`."""
    if not indices.size:
        return indices.astype(I64)
    if indices.dtype == I64 and indices.view(U64).max() <= size - extent:
        return indices  # the usual case, in one pass: a negative index would look huge
    low, high = int(indices.min()), int(indices.max())
    bad = low if low < -size else high if high > size - extent else None
    positions = indices.astype(I64, copy=False)
    if bad is None and low < 0:
        positions = np.where(positions < 0, positions + size, positions)
        if extent > 1 and (last := int(positions.max())) > size - extent:
            bad = last - size
    if bad is not None:
        what = f"index {bad}" if extent == 1 else f"a slice of {extent} from index {bad}"
        raise IndexError(f"{what} is out of bounds for an axis of size {size}")
    return positions


class CheckIndex(Op):
    """Indices into an axis of `size` as int64, with negative ones wrapped.

    Raises IndexError unless each is followed by room for `extent` elements.
    """

    name = "check_index"
    numerics = "index"
    operands = ("indices",)
    attrs = (Attr("size", COUNT), Attr("extent", COUNT, 1))
    library = "NumPy"

    def infer(self, indices: Value, *, size: int, extent: int) -> TensorType:
        require_indices(indices)
        check_size((size,))
        return TensorType(I64, indices.shape)

    def reference(self, indices: Array, *, size: int, extent: int) -> Array:
        return checked(indices, size, extent)


def gathered_shape(shape: Shape, positions: Shape, axis: int) -> Shape:
    if len(positions) != len(shape):
        raise OpgaugeError(f"the indices must have the rank of the operand, {len(shape)}")
    return broadcast_shapes(replaced(shape, axis, 1), positions)


def _require_positions(positions: Value) -> None:
    if positions.dtype != I64:
        raise OpgaugeError(f"positions must be int64, not {positions.dtype}")


def _key(shape: Shape, positions: Array, axis: int) -> tuple[Any, ...]:
    """The advanced index that picks the clamped `positions` along one axis."""
    return replaced(np.indices(shape, sparse=True), axis, positions.clip(0, shape[axis] - 1))


def _place(index: tuple[Index, ...], x: Buffer, positions: Buffer, axis: int) -> tuple[Index, ...]:
    found = lookup(positions[broadcast_index(index, positions.shape)], x.shape[axis])
    return broadcast_index(replaced(index, axis, found), x.shape)


class GatherClamped(Op):
    """`take_along_axis` for int64 positions, which are clamped to the axis and not checked."""

    name = "gather_clamped"
    takes_complex = True
    numerics = "gather"
    operands = ("x", "positions")
    attrs = (Attr("axis", AXIS),)

    def infer(self, x: Value, positions: Value, *, axis: int) -> TensorType:
        _require_positions(positions)
        return TensorType(x.dtype, gathered_shape(x.shape, positions.shape, axis))

    def reference(self, x: Array, positions: Array, *, axis: int) -> Any:
        if not x.size:
            return np.zeros(gathered_shape(x.shape, positions.shape, axis), x.dtype)
        return x[_key(x.shape, positions, axis)]

    def lower(self, out: Buffer, x: Buffer, positions: Buffer, *, axis: int) -> Body:
        def element(index: tuple[Index, ...]) -> Expr:
            return x[_place(index, x, positions, axis)] if x.size else const(0, x.dtype)

        return compute(out, element)

    def gradient(
        self, g: Value, result: Value, x: Value, positions: Value, *, axis: int
    ) -> Sequence[Value | None] | None:
        zeros = full(replaced(g.shape, axis, x.shape[axis]), 0, g.dtype)
        return [scatter_clamped(zeros, g, positions, axis, add=True), None]


class ScatterClamped(Op):
    """A copy of `x` with `updates` stored or added at clamped positions along an axis, in order."""

    name = "scatter_clamped"
    takes_complex = True
    operands = ("x", "updates", "positions")
    attrs = (Attr("axis", AXIS), Attr("add", FLAG, False))

    def infer(
        self, x: Value, updates: Value, positions: Value, *, axis: int, add: bool
    ) -> TensorType:
        _require_positions(positions)
        if updates.dtype != x.dtype:
            raise OpgaugeError(f"updates must be {x.dtype}, not {updates.dtype}")
        require_scatters(x, updates, positions, axis)
        return x.type

    def reference(
        self, x: Array, updates: Array, positions: Array, *, axis: int, add: bool
    ) -> Array:
        result = x.astype(widened(x.dtype) if add else x.dtype, order="C")
        if x.size and add:
            space = replaced(x.shape, axis, positions.shape[axis])
            terms = np.broadcast_to(updates.astype(result.dtype), space)
            np.add.at(result, _key(x.shape, positions, axis), terms)
        elif x.size:
            result[_key(x.shape, positions, axis)] = updates
        return result.astype(x.dtype, copy=False)

    def decompose(
        self, x: Value, updates: Value, positions: Value, *, axis: int, add: bool
    ) -> Value | None:
        if not add or widened(x.dtype) == x.dtype:
            return None
        return as_type(self(as_wide(x), as_wide(updates), positions, axis, add), x.dtype)

    def lower(
        self, out: Buffer, x: Buffer, updates: Buffer, positions: Buffer, *, axis: int, add: bool
    ) -> Body:
        if not x.size or not positions.size:
            return compute(out, x.load)
        everywhere = axes_of(f"{out.name}__copy", out.shape)
        copy = Block(f"{out.name}__copy", out, everywhere, x[everywhere])
        index = axes_of(out.name, replaced(x.shape, axis, positions.shape[axis]))
        store = Block(
            out.name,
            out,
            _place(index, out, positions, axis),
            updates[broadcast_index(index, updates.shape)],
            SUM if add else None,
            carried=frozenset(loop_vars([index[axis]])),
            ordered=True,
        )
        return nest(loop_vars(everywhere), copy) + nest(loop_vars(index), store)

    def gradient(
        self, g: Value, result: Value, x: Value, updates: Value, positions: Value, **attrs: Any
    ) -> Sequence[Value | None] | None:
        axis = attrs["axis"]
        picked = gather_clamped(g, positions, axis)
        if attrs["add"]:
            return [g, picked, None]
        # Of several updates to one place, only the last shows in the result.
        turns = laid_along(arange(positions.shape[axis]), axis, x.ndim)
        nobody = full(replaced(positions.shape, axis, x.shape[axis]), -1, I64)
        last = gather_clamped(self(nobody, turns, positions, axis), positions, axis)
        kept = self(g, full((), 0, g.dtype), positions, axis)
        return [kept, where(equal(last, turns), picked, 0), None]


def require_scatters(x: Value, updates: Value, positions: Value, axis: int) -> None:
    space = replaced(x.shape, axis, gathered_shape(x.shape, positions.shape, axis)[axis])
    require_broadcasts(positions.shape, space)
    require_broadcasts(updates.shape, space)


check_index = define(CheckIndex())
gather_clamped = define(GatherClamped())
scatter_clamped = define(ScatterClamped())


def take_clamped(x: Value, positions: Value, axis: int) -> Value:
    """`take`, for positions that are known to be in range."""
    taken = gather_clamped(x, laid_along(positions, axis, x.ndim), axis)
    return as_shaped(taken, replaced(x.shape, axis, *positions.shape))
