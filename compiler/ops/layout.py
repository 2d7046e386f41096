"""Ops that move elements without changing them."""

import builtins
import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import Array, Shape, TensorType
from opgauge.compiler.ir.values import Value
from opgauge.compiler.loops.buffer import Buffer
from opgauge.compiler.loops.build import broadcast_index, compute
from opgauge.compiler.loops.complexes import convert
from opgauge.compiler.loops.expr import TRUE, Expr, select
from opgauge.compiler.loops.index import Index, flatten, unflatten
from opgauge.compiler.loops.stmt import Body
from opgauge.compiler.ops.attrs import (
    AXIS,
    AXIS_LIST,
    BOUNDS,
    INTEGERS,
    PERMUTATION,
    SHAPE,
    Attr,
    Perm,
    as_integer,
    optional,
)
from opgauge.compiler.ops.creation import full
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.elementwise import Store, broadcast_shapes, cast, result_type
from opgauge.errors import OpgaugeError


class Rearrangement(Op):
    """Each element of the result is one element of the operand, at a position known statically."""

    is_view = True
    takes_complex = True
    numerics = "exact"

    def source(self, *index_and_operand: Any, **attrs: Any) -> Sequence[Index]:
        """Where position `index` of the result lies in the operand."""
        raise TypeError(f"op {self.name} has no index rule")

    def lower(self, out: Buffer, x: Buffer, **attrs: Any) -> Body:
        return compute(out, lambda index: x[self.source(index, x, **attrs)])


class BroadcastTo(Rearrangement):
    """Repeat along new leading axes and along axes of size 1."""

    name = "broadcast_to"
    attrs = (Attr("shape", SHAPE),)

    def infer(self, x: Value, *, shape: Shape) -> TensorType:
        require_broadcasts(x.shape, shape)
        return TensorType(x.dtype, shape)

    def reference(self, x: Array, *, shape: Shape) -> Array:
        return np.broadcast_to(x, shape)

    def source(self, index: Sequence[Index], x: Buffer, *, shape: Shape) -> Sequence[Index]:
        return broadcast_index(index, x.shape)

    def gradient(self, g: Value, result: Value, x: Value, *, shape: Shape) -> list[Value]:
        return [g]


class Reshape(Rearrangement):
    """The same elements in row-major order under another shape. One size may be -1."""

    name = "reshape"
    attrs = (Attr("shape", SHAPE._replace(normalise=INTEGERS.normalise)),)

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        shape, size = attrs["shape"], operands[0].size
        known = math.prod(n for n in shape if n != -1)
        if shape.count(-1) == 1 and known > 0 and size % known == 0:
            return {"shape": tuple(size // known if n == -1 else n for n in shape)}
        return attrs

    def infer(self, x: Value, *, shape: Shape) -> TensorType:
        if math.prod(shape) != x.size or any(n < 0 for n in shape):
            raise OpgaugeError(f"{x.size} elements do not fill shape {list(shape)}")
        return TensorType(x.dtype, shape)

    def reference(self, x: Array, *, shape: Shape) -> Array:
        return x.reshape(shape)

    def source(self, index: Sequence[Index], x: Buffer, *, shape: Shape) -> Sequence[Index]:
        return unflatten(flatten(index, shape), x.shape)

    def gradient(self, g: Value, result: Value, x: Value, *, shape: Shape) -> list[Value]:
        return [as_shaped(g, x.shape)]


class Transpose(Rearrangement):
    """Permute the axes: axis `i` of the result is axis `axes[i]`. By default, reverse them."""

    name = "transpose"
    attrs = (Attr("axes", PERMUTATION, None),)

    def infer(self, x: Value, *, axes: Perm) -> TensorType:
        return TensorType(x.dtype, tuple(x.shape[axis] for axis in axes))

    def reference(self, x: Array, *, axes: Perm) -> Array:
        return x.transpose(axes)

    def source(self, index: Sequence[Index], x: Buffer, *, axes: Perm) -> Sequence[Index]:
        return [index[axes.index(axis)] for axis in range(x.ndim)]

    def gradient(self, g: Value, result: Value, x: Value, *, axes: Perm) -> list[Value]:
        return [self(g, inverse(axes))]


class Slice(Rearrangement):
    """`x[start:stop:step]` along `axes` (the leading ones by default), with Python's meaning."""

    name = "slice"
    attrs = (
        Attr("starts", BOUNDS),
        Attr("stops", BOUNDS),
        Attr("steps", optional(BOUNDS), None),
        Attr("axes", optional(AXIS_LIST), None),
    )

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        """Every axis gets a start inside it, a stop and a step."""
        shape, count = operands[0].shape, len(attrs["starts"])
        steps = (1,) * count if attrs["steps"] is None else attrs["steps"]
        axes = range(count) if attrs["axes"] is None else attrs["axes"]
        if count > len(shape):
            raise OpgaugeError(f"{count} starts are too many for rank {len(shape)}")
        if not count == len(attrs["stops"]) == len(steps) == len(axes):
            raise OpgaugeError("starts, stops, steps and axes must be equally long")
        if 0 in steps:
            raise OpgaugeError("a step cannot be zero")
        given = dict(zip(axes, map(builtins.slice, attrs["starts"], attrs["stops"], steps)))
        picked = [range(n)[given.get(i, builtins.slice(None))] for i, n in enumerate(shape)]
        picked = [r or range(0) for r in picked]
        return {
            "starts": tuple(r.start for r in picked),
            # A stop of -1 would count from the end, so "past the first element" is None.
            "stops": tuple(None if r.stop < 0 else r.stop for r in picked),
            "steps": tuple(r.step for r in picked),
        }

    def infer(self, x: Value, **bounds: Any) -> TensorType:
        sizes = (len(range(n)[part]) for n, part in zip(x.shape, slices(**bounds)))
        return TensorType(x.dtype, tuple(sizes))

    def reference(self, x: Array, **bounds: Any) -> Any:
        key: Any = (*slices(**bounds), ...)
        return x[key]

    def source(self, index: Sequence[Index], x: Buffer, **bounds: Any) -> Sequence[Index]:
        return [i * part.step + part.start for i, part in zip(index, slices(**bounds))]

    def gradient(self, g: Value, result: Value, x: Value, **bounds: Any) -> list[Value]:
        return [slice_assign(full(x.shape, 0, x.dtype), g, **bounds)]


class SliceAssign(Store):
    """A copy of `x` after `x[start:stop:step] = value`, which broadcasts and casts `value`."""

    name = "slice_assign"
    numerics = "exact"
    operands = ("x", "value")
    attrs = Slice.attrs

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        return slice.normalise(operands, attrs)

    def infer(self, x: Value, value: Value, **bounds: Any) -> TensorType:
        require_broadcasts(value.shape, slice.infer(x, **bounds).shape)
        return x.type

    def reference(self, x: Array, value: Array, **bounds: Any) -> Array:
        key: Any = (*slices(**bounds), ...)
        result = x.copy()
        result[key] = value.astype(x.dtype, copy=False)
        return result

    def decompose(self, x: Value, value: Value, **bounds: Any) -> Value | None:
        return None if value.dtype == x.dtype else self(x, cast(value, x.dtype), **bounds)

    def lower(self, out: Buffer, x: Buffer, value: Buffer, **bounds: Any) -> Body:
        picked = [range(n)[part] for n, part in zip(x.shape, slices(**bounds))]
        if not all(picked):
            return compute(out, x.load)

        def element(index: tuple[Index, ...]) -> Expr:
            inside, position = TRUE, []
            for i, part in zip(index, picked):
                offset, step = (i - part.start) * (1 if part.step > 0 else -1), abs(part.step)
                inside &= (offset >= 0) & (offset < (len(part) - 1) * step + 1)
                inside &= offset % step < 1
                position.append(offset // step)
            assigned = value.load(broadcast_index(position, value.shape), inside)
            return select(inside, assigned, x[index])

        return compute(out, element)

    def gradient(
        self, g: Value, result: Value, x: Value, value: Value, **bounds: Any
    ) -> list[Value]:
        return [self(g, full((), 0, g.dtype), **bounds), slice(g, **bounds)]


def slices(*, starts: Shape, stops: Sequence[int | None], steps: Shape) -> list[builtins.slice]:
    """A slice op's attributes as Python slices."""
    return list(map(builtins.slice, starts, stops, steps))


class Flattening(Op):
    """An op that needs an axis. As in NumPy, `axis=None` in a call flattens the arrays first."""

    def build(self, operands: list[Any], attrs: dict[str, Any], **where: Any) -> Any:
        if attrs.get("axis", 0) is None:
            count = len(operands) if self.variadic else 1
            operands[:count] = [reshape(x, -1) for x in operands[:count]]
            attrs = {**attrs, "axis": 0}
        return super().build(operands, attrs, **where)


class Concatenate(Flattening):
    """Join arrays along an existing axis."""

    name = "concatenate"
    takes_complex = True
    numerics = "exact"
    operands = ("arrays",)
    variadic = True
    attrs = (Attr("axis", AXIS, 0),)

    def infer(self, *arrays: Value, axis: int) -> TensorType:
        first = arrays[0].shape
        before, after = first[:axis], first[axis + 1 :]
        for x in arrays:
            if x.ndim != len(first) or (x.shape[:axis], x.shape[axis + 1 :]) != (before, after):
                raise OpgaugeError(f"shapes may differ only along axis {axis}")
        total = sum(x.shape[axis] for x in arrays)
        return TensorType(result_type(*arrays), (*before, total, *after))

    def reference(self, *arrays: Array, axis: int) -> Array:
        return np.concatenate(arrays, axis)

    def lower(self, out: Buffer, *arrays: Buffer, axis: int) -> Body:
        parts = [x for x in arrays if x.size]
        starts = [0, *accumulate(x.shape[axis] for x in parts)]

        def choose(index: tuple[Index, ...], first: int, last: int, guard: Expr) -> Expr:
            if first == last:
                if parts[first].shape[axis] == 1:  # always in bounds, and guards cost time
                    return convert(parts[first][replaced(index, axis, 0)], out.dtype)
                inside = replaced(index, axis, index[axis] - starts[first])
                return convert(parts[first].load(inside, guard), out.dtype)
            middle = (first + last + 1) // 2
            below = index[axis] < starts[middle]
            low = choose(index, first, middle - 1, guard & below)
            return select(below, low, choose(index, middle, last, guard & ~below))

        return compute(out, lambda index: choose(index, 0, len(parts) - 1, TRUE))

    def gradient(self, g: Value, result: Value, *arrays: Value, axis: int) -> list[Value]:
        ends = accumulate(x.shape[axis] for x in arrays)
        return [along(g, axis, end - x.shape[axis], end) for x, end in zip(arrays, ends)]


broadcast_to = define(BroadcastTo())
reshape = define(Reshape())
transpose = define(Transpose(), "permute_dims")
slice = define(Slice())
slice_assign = define(SliceAssign())
concatenate = define(Concatenate(), "concat")


def as_shaped(x: Value, shape: Sequence[int]) -> Value:
    """`x` in `shape`, with no op added if it already is."""
    return x if x.shape == tuple(shape) else reshape(x, shape)


def stretched(x: Value, shape: Sequence[int]) -> Value:
    """`x` broadcast to `shape`, with no op added if it already is."""
    return x if x.shape == tuple(shape) else broadcast_to(x, shape)


def permuted(x: Value, axes: Sequence[int]) -> Value:
    """`x` transposed, with no op added if no axis moves."""
    return x if tuple(axes) == tuple(range(x.ndim)) else transpose(x, axes)


def along(x: Value, axis: int, start: int | None, stop: int | None, step: int = 1) -> Value:
    """A slice of one axis."""
    return slice(x, [start], [stop], [step], [axis])


def mirrored(x: Value, axis: int) -> Value:
    return along(x, axis, None, None, -1)


def shifted(x: Value, axis: int, by: int, *, fill: int) -> Value:
    """`x` moved `by` places towards the end of an axis (or the start), with `fill` let in."""
    kept = along(x, axis, None, -by) if by > 0 else along(x, axis, -by, None)
    bounds = ([by], [None]) if by > 0 else ([None], [by])
    return slice_assign(full(x.shape, fill, x.dtype), kept, *bounds, axes=[axis])


def laid_along(x: Value, axis: int, rank: int) -> Value:
    """The elements of `x` along one of `rank` axes, ready to broadcast over the others."""
    return as_shaped(x, replaced((1,) * rank, axis, x.size))


def replaced(items: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    """A shape or an index, with `new` in place of one axis."""
    return (*items[:axis], *new, *items[axis + 1 :])


def inverse(axes: Sequence[int]) -> Perm:
    return tuple(axes.index(axis) for axis in range(len(axes)))


def require_broadcasts(shape: Shape, target: Shape) -> None:
    if broadcast_shapes(shape, target) != target:
        raise OpgaugeError(f"shape {list(shape)} does not broadcast to {list(target)}")


def getitem(x: Value, key: Any) -> Value:
    """NumPy's basic indexing: integers, slices, `None` and `...`."""
    parts = list(key) if isinstance(key, tuple) else [key]
    gaps = [i for i, part in enumerate(parts) if part is ...]
    spare = x.ndim - sum(part is not None and part is not ... for part in parts)
    if spare < 0 or len(gaps) > 1:
        raise OpgaugeError(f"slice({x.type}): too many indices in {key!r}")
    gap = gaps[0] if gaps else len(parts)
    parts[gap : gap + 1] = [builtins.slice(None)] * spare
    sizes = iter(x.shape)
    cuts = [_cut(x, part, next(sizes)) for part in parts if part is not None]
    if any(end is not None for cut in cuts for end in (cut.start, cut.stop, cut.step)):
        x = slice(x, [c.start for c in cuts], [c.stop for c in cuts], [c.step for c in cuts])
    sizes = iter(x.shape)
    found = [(part, 1 if part is None else next(sizes)) for part in parts]
    shape = tuple(n for part, n in found if part is None or isinstance(part, builtins.slice))
    return as_shaped(x, shape)


def _cut(x: Value, part: Any, size: int) -> builtins.slice:
    if isinstance(part, builtins.slice):
        return part
    try:
        position = as_integer(part)
    except OpgaugeError:
        problem = f"an index must be an integer, a slice, None or ..., not {part!r}"
        raise OpgaugeError(f"slice({x.type}): {problem}; use take or where for arrays") from None
    if not -size <= position < size:
        raise OpgaugeError(f"slice({x.type}): index {position} is out of range for size {size}")
    return builtins.slice(position % size, position % size + 1)
