"""Padding, as a composite of the layout primitives."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import Array, Scalar, TensorType, is_complex, is_integer, widened
from opgauge.compiler.ir.values import Value
from opgauge.compiler.ops import reduction
from opgauge.compiler.ops.attrs import ANY_NUMBER, PAIRS, Attr, as_pairs, choice, per_side
from opgauge.compiler.ops.creation import full
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.elementwise import literal_as
from opgauge.compiler.ops.layout import along, concatenate, mirrored, replaced, slice_assign
from opgauge.compiler.ops.reduction import as_type
from opgauge.compiler.ops.rounding import rint
from opgauge.compiler.ops.shaping import copied
from opgauge.errors import OpgaugeError

Pairs = tuple[tuple[int, int], ...]
_STATISTICS = {"maximum": reduction.max, "minimum": reduction.min, "mean": reduction.mean}
_MODES = choice("constant", "edge", "reflect", "symmetric", "wrap", *_STATISTICS)


class Pad(Op):
    """Add elements before and after each axis, as `np.pad` does.

    `mode` is "constant", "edge", "reflect", "symmetric", "wrap", "maximum", "minimum" or "mean".
    """

    name = "pad"
    takes_complex = True
    attrs = (
        Attr("pad_width", PAIRS),
        Attr("mode", _MODES, "constant"),
        Attr("constant_values", ANY_NUMBER, 0),
    )

    def build(self, operands: list[Any], attrs: dict[str, Any], **where: Any) -> Any:
        """With a constant for each side, each side is a pad of its own."""
        fills, x = attrs.get("constant_values"), operands[0] if operands else None
        if not (np.iterable(fills) and isinstance(x, Value) and "pad_width" in attrs):
            return super().build(operands, attrs, **where)
        sides = zip(as_pairs(attrs["pad_width"], x.ndim), per_side(fills, x.ndim))
        steps = [
            {"pad_width": replaced([(0, 0)] * x.ndim, axis, width), "constant_values": fill}
            for axis, ((before, after), pair) in enumerate(sides)
            for width, fill in zip([(before, 0), (0, after)], pair)
            if any(width)
        ]
        for step in steps[:-1]:
            x = super().build([x], {**attrs, **step})
        last = steps[-1] if steps else {"constant_values": 0}
        return super().build([x], {**attrs, **last}, **where)

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        fill = literal_as(attrs["constant_values"], operands[0].dtype).item()
        if fill and attrs["mode"] != "constant":
            raise OpgaugeError(f"mode {attrs['mode']!r} takes no constant_values")
        return {**attrs, "constant_values": fill}

    def infer(self, x: Value, *, pad_width: Pairs, mode: str, **_: Any) -> TensorType:
        if mode in ("maximum", "minimum") and is_complex(x.dtype):
            raise OpgaugeError(f"complex numbers have no {mode}")
        if mode != "constant" and any(any(pair) and not n for n, pair in zip(x.shape, pad_width)):
            raise OpgaugeError("only a constant can pad an empty axis")
        return TensorType(x.dtype, tuple(n + sum(pair) for n, pair in zip(x.shape, pad_width)))

    def reference(self, x: Array, *, pad_width: Pairs, mode: Any, constant_values: Scalar) -> Array:
        if not x.ndim:
            return x
        if mode in _STATISTICS:
            return np.pad(x.astype(widened(x.dtype)), pad_width, mode).astype(x.dtype, copy=False)
        fill = {"constant_values": np.array(constant_values, x.dtype)} if mode == "constant" else {}
        return np.pad(x, pad_width, mode, **fill)

    def decompose(self, x: Value, *, pad_width: Pairs, mode: str, constant_values: Scalar) -> Value:
        if mode == "constant" and any(map(any, pad_width)):
            shape = self.infer(x, pad_width=pad_width, mode=mode).shape
            starts = [before for before, _ in pad_width]
            stops = [before + n for before, n in zip(starts, x.shape)]
            return slice_assign(full(shape, constant_values, x.dtype), x, starts, stops)
        dtype = x.dtype
        x = reduction.as_wide(x) if mode == "mean" else x
        for axis, (before, after) in enumerate(pad_width):
            if before or after:
                margins = (-before, before), (x.shape[axis], after)
                low, high = ([_margin(x, axis, mode, *m)] if m[1] else [] for m in margins)
                x = concatenate([*low, x, *high], axis)
        return as_type(x, dtype)


def _margin(x: Value, axis: int, mode: str, start: int, count: int) -> Value:
    """`count` elements from position `start`, of `x` continued without end along an axis."""
    if mode in _STATISTICS:
        period = _STATISTICS[mode](x, axis, keepdims=True)
        period = as_type(
            rint(period) if mode == "mean" and is_integer(x.dtype) else period, x.dtype
        )
    elif mode == "edge":
        period = along(x, axis, 0, 1) if start < 0 else along(x, axis, -1, None)
    elif mode == "wrap":
        period = x
    else:
        back = mirrored(x, axis) if mode == "symmetric" else along(x, axis, -2, 0, -1)
        period = concatenate([x, back], axis)
    start %= period.shape[axis]
    periods = copied(period, axis, math.ceil((start + count) / period.shape[axis]), each=False)
    return along(periods, axis, start, start + count)


pad = define(Pad())
