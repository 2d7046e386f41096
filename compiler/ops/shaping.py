"""NumPy's other ways to rearrange an array, as composites of the layout primitives."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import I64, Array, Shape, TensorType, as_ints, as_shape
from opgauge.compiler.ir.values import Node, Value
from opgauge.compiler.ops import candidates, layout
from opgauge.compiler.ops.attrs import (
    AXES,
    AXIS,
    AXIS_LIST,
    INTEGERS,
    NEW_AXES,
    NEW_AXIS,
    SHAPE,
    Attr,
    Axes,
    Kind,
    as_axis,
    as_integer,
    optional,
)
from opgauge.compiler.ops.creation import constant
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.elementwise import result_type
from opgauge.compiler.ops.gather import take_clamped
from opgauge.compiler.ops.layout import (
    along,
    as_shaped,
    concatenate,
    replaced,
    reshape,
    stretched,
)
from opgauge.compiler.ops.memory import check_memory
from opgauge.errors import OpgaugeError

MAX_PARTS = 2**16  # each part of a split is a value of its own


def _one_or_many(value: Any, rank: int) -> int | tuple[int, ...]:
    return as_ints(value, "it") if np.iterable(value) else as_integer(value)


def _draw_one_or_many(dice: candidates.Dice, old: Any, shapes: candidates.Shapes) -> Any:
    many = old if isinstance(old, tuple) else (old or 1,) * dice.randint(1, 3)
    return candidates.like(dice, dice.pick((old, many, 2)), shapes)


ONE_OR_MANY = Kind("integer or integers", _one_or_many, draw=_draw_one_or_many)


class Squeeze(Op):
    """Drop the given axes, which must have size 1; by default, all that do."""

    name = "squeeze"
    takes_complex = True
    attrs = (Attr("axis", optional(AXES), None),)
    scalar_has_axis = True

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        ones = tuple(i for i, n in enumerate(operands[0].shape) if n == 1)
        return {"axis": ones} if attrs["axis"] is None else attrs

    def infer(self, x: Value, *, axis: Axes) -> TensorType:
        for i in axis:
            if x.shape[i] != 1:
                raise OpgaugeError(f"axis {i} has size {x.shape[i]}, not 1")
        return TensorType(x.dtype, tuple(n for i, n in enumerate(x.shape) if i not in axis))

    def reference(self, x: Array, *, axis: Axes) -> Array:
        return np.squeeze(x, axis)

    def decompose(self, x: Value, *, axis: Axes) -> Value:
        return reshape(x, self.infer(x, axis=axis).shape)


class ExpandDims(Op):
    """Add axes of size 1, at these positions of the result."""

    name = "expand_dims"
    takes_complex = True
    attrs = (Attr("axis", NEW_AXES),)

    def infer(self, x: Value, *, axis: Axes) -> TensorType:
        sizes, rank = iter(x.shape), x.ndim + len(axis)
        return TensorType(x.dtype, tuple(1 if i in axis else next(sizes) for i in range(rank)))

    def reference(self, x: Array, *, axis: Axes) -> Array:
        return np.expand_dims(x, axis)

    def decompose(self, x: Value, *, axis: Axes) -> Value:
        return reshape(x, self.infer(x, axis=axis).shape)


class Flip(Op):
    """Reverse the given axes; by default, all."""

    name = "flip"
    takes_complex = True
    attrs = (Attr("axis", AXES, None),)

    def infer(self, x: Value, *, axis: Axes) -> TensorType:
        return x.type

    def reference(self, x: Array, *, axis: Axes) -> Array:
        return np.flip(x, axis)

    def decompose(self, x: Value, *, axis: Axes) -> Value:
        whole = [None] * len(axis)
        return layout.slice(x, whole, whole, [-1] * len(axis), axis)


class Split(Op):
    """A list of parts along `axis`: so many equal ones, or those between the given indices."""

    name = "split"
    takes_complex = True
    several_results = True
    attrs = (Attr("indices_or_sections", ONE_OR_MANY), Attr("axis", AXIS, 0))

    def result(self, node: Node) -> list[Value]:
        return list(node.outputs)

    def infer(self, x: Value, *, indices_or_sections: Any, axis: int) -> list[TensorType]:
        size = x.shape[axis]
        sizes = [len(range(size)[a:b]) for a, b in self.bounds(size, indices_or_sections)]
        return [TensorType(x.dtype, replaced(x.shape, axis, n)) for n in sizes]

    def reference(self, x: Array, *, indices_or_sections: Any, axis: int) -> list[Array]:
        return np.split(x, indices_or_sections, axis)

    def decompose(self, x: Value, *, indices_or_sections: Any, axis: int) -> list[Value]:
        return [along(x, axis, a, b) for a, b in self.bounds(x.shape[axis], indices_or_sections)]

    def gradient(
        self, g: Any, result: Any, x: Value, *, indices_or_sections: Any, axis: int
    ) -> Any:
        """By way of the slices, each part would cost an array as large as `x`."""
        parts = [g] if isinstance(g, Value) else g
        if sum(part.shape[axis] for part in parts) != x.shape[axis]:  # cuts out of order overlap
            return None
        return [concatenate(parts, axis)]

    @staticmethod
    def bounds(size: int, cuts: int | Sequence[int]) -> list[tuple[int, int]]:
        if (count := cuts if isinstance(cuts, int) else len(cuts) + 1) > MAX_PARTS:
            raise OpgaugeError(f"{count} parts are over the limit of {MAX_PARTS}")
        if isinstance(cuts, int):
            if cuts < 1 or size % cuts:
                raise OpgaugeError(f"an axis of size {size} has no {cuts} equal parts")
            cuts = [size // cuts * i for i in range(1, cuts)]
        return list(pairwise([0, *cuts, size]))


class Stack(Op):
    """Join arrays of one shape along a new axis."""

    name = "stack"
    takes_complex = True
    operands = ("arrays",)
    variadic = True
    attrs = (Attr("axis", NEW_AXIS, 0),)

    def infer(self, *arrays: Value, axis: int) -> TensorType:
        shape = arrays[0].shape
        if any(x.shape != shape for x in arrays):
            raise OpgaugeError("the arrays must all have one shape")
        return TensorType(result_type(*arrays), (*shape[:axis], len(arrays), *shape[axis:]))

    def reference(self, *arrays: Array, axis: int) -> Array:
        return np.stack(arrays, axis)

    def decompose(self, *arrays: Value, axis: int) -> Value:
        shape = (*arrays[0].shape[:axis], 1, *arrays[0].shape[axis:])
        return concatenate([reshape(x, shape) for x in arrays], axis)


def copied(x: Value, axis: int, count: int, *, each: bool) -> Value:
    """`count` copies along an axis: of each element in turn, or of the whole."""
    if count == 1:
        return x
    size = x.shape[axis]
    one, many = ((size, 1), (size, count)) if each else ((1, size), (count, size))
    copies = stretched(reshape(x, replaced(x.shape, axis, *one)), replaced(x.shape, axis, *many))
    return reshape(copies, replaced(x.shape, axis, size * count))


class Repeat(Op):
    """Repeat each element along `axis`, or of the flattened operand: all alike, or each its own."""

    name = "repeat"
    takes_complex = True
    attrs = (Attr("repeats", ONE_OR_MANY), Attr("axis", optional(AXIS), None))
    scalar_has_axis = True

    def infer(self, x: Value, *, repeats: Any, axis: int | None) -> TensorType:
        shape, axis = ((x.size,), 0) if axis is None else (x.shape, axis)
        counts = as_ints(repeats, "repeats")
        if len(counts) not in (1, shape[axis]) or any(n < 0 for n in counts):
            raise OpgaugeError(f"repeats must be one count or {shape[axis]}, and none negative")
        total = counts[0] * shape[axis] if len(counts) == 1 else sum(counts)
        return TensorType(x.dtype, replaced(shape, axis, total))

    def reference(self, x: Array, *, repeats: Any, axis: int | None) -> Array:
        return np.repeat(x, np.array(repeats, np.intp), axis)

    def decompose(self, x: Value, *, repeats: Any, axis: int | None) -> Value:
        if axis is None:
            x, axis = as_shaped(x, (x.size,)), 0
        counts = as_ints(repeats, "repeats")
        if len(set(counts)) <= 1:
            return copied(x, axis, max(counts, default=1), each=True)
        check_memory([TensorType(I64, (sum(counts),))], "repeat's table of positions")
        return take_clamped(x, constant(np.repeat(np.arange(len(counts)), counts)), axis)


class Tile(Op):
    """Repeat the whole array `reps` times along each axis, counted from the last."""

    name = "tile"
    takes_complex = True
    attrs = (Attr("reps", SHAPE),)

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        return {"reps": _with_rank(attrs["reps"], operands[0].ndim)}

    def infer(self, x: Value, *, reps: Shape) -> TensorType:
        sizes = zip(_with_rank(x.shape, len(reps)), reps)
        return TensorType(x.dtype, as_shape([size * count for size, count in sizes]))

    def reference(self, x: Array, *, reps: Shape) -> Array:
        return np.tile(x, reps)

    def decompose(self, x: Value, *, reps: Shape) -> Value:
        x = as_shaped(x, _with_rank(x.shape, len(reps)))
        for axis, count in enumerate(reps):
            x = copied(x, axis, count, each=False)
        return x


def _with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _repeatable_axes(value: Any, rank: int) -> tuple[int, ...]:
    return tuple(as_axis(axis, rank) for axis in as_ints(value, "axes"))


class Roll(Op):
    """Move elements `shift` places along `axis`, or in row-major order, wrapping around."""

    name = "roll"
    takes_complex = True
    attrs = (
        Attr("shift", INTEGERS),
        Attr("axis", optional(AXIS_LIST._replace(normalise=_repeatable_axes)), None),
    )

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        """Each axis is named once, with a shift of its own."""
        shifts, axes = attrs["shift"], attrs["axis"]
        if axes is None:
            return {"shift": (sum(shifts),), "axis": None}
        shifts = shifts * len(axes) if len(shifts) == 1 else shifts
        axes = axes * len(shifts) if len(axes) == 1 else axes
        if len(shifts) != len(axes):
            raise OpgaugeError("shift and axis must be equally long, or one a single number")
        totals = {a: sum(n for n, b in zip(shifts, axes) if b == a) for a in sorted(axes)}
        return {"shift": tuple(totals.values()), "axis": tuple(totals)}

    def infer(self, x: Value, *, shift: Shape, axis: Axes | None) -> TensorType:
        return x.type

    def reference(self, x: Array, *, shift: Shape, axis: Axes | None) -> Array:
        return np.roll(x, shift, axis) if shift else x

    def decompose(self, x: Value, *, shift: Shape, axis: Axes | None) -> Value:
        rolled = as_shaped(x, (x.size,)) if axis is None else x
        for places, i in zip(shift, axis or (0,)):
            if x.size and (cut := -places % rolled.shape[i]):
                rolled = concatenate([along(rolled, i, cut, None), along(rolled, i, 0, cut)], i)
        return as_shaped(rolled, x.shape)


squeeze = define(Squeeze())
expand_dims = define(ExpandDims())
flip = define(Flip())
split = define(Split())
stack = define(Stack())
repeat = define(Repeat())
tile = define(Tile())
roll = define(Roll())
