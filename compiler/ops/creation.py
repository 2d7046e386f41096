"""Ops that make an array from nothing but their attributes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import (
    BOOL,
    F64,
    Array,
    DType,
    Scalar,
    Shape,
    TensorType,
    as_dtype,
    is_float,
    widened,
)
from opgauge.compiler.loops.arithmetic import convert
from opgauge.compiler.loops.buffer import Buffer
from opgauge.compiler.loops.build import compute
from opgauge.compiler.loops.expr import Expr, const, select
from opgauge.compiler.loops.index import Index, index_value
from opgauge.compiler.loops.stmt import Body
from opgauge.compiler.ops.attrs import (
    ANY_NUMBER,
    ARRAY,
    DTYPE,
    NUMBER,
    SHAPE,
    Attr,
    as_array,
    optional,
)
from opgauge.compiler.ops.definition import OPS, Op, define
from opgauge.compiler.ops.elementwise import literal_as, result_type
from opgauge.errors import OpgaugeError


class Constant(Op):
    """A fixed array."""

    name = "constant"
    takes_complex = True
    numerics = "exact"
    operands = ()
    attrs = (Attr("value", ARRAY), Attr("dtype", optional(DTYPE), None))
    # Kernels take the data as an argument, so their code does not depend on it.
    library = "NumPy"
    is_view = True

    def normal_attrs(self, operands: Sequence[Any], attrs: Any) -> dict[str, Any]:
        if attrs.get("dtype") is not None and "value" in attrs:
            # In one step, as `np.array` does it, so that a Python integer must fit.
            attrs = {**attrs, "value": as_array(attrs["value"], dtype=as_dtype(attrs["dtype"]))}
        return {"value": super().normal_attrs(operands, attrs)["value"]}

    def infer(self, *, value: Array) -> TensorType:
        return TensorType(value.dtype, value.shape)

    def reference(self, *, value: Array) -> Array:
        return value


class Full(Op):
    """An array with one value everywhere."""

    name = "full"
    takes_complex = True
    numerics = "exact"
    operands = ()
    attrs = (
        Attr("shape", SHAPE),
        Attr("fill_value", ANY_NUMBER),
        Attr("dtype", optional(DTYPE), None),
    )

    def build(self, operands: list[Any], attrs: dict[str, Any], **where: Any) -> Any:
        if not isinstance(fill := attrs.get("fill_value"), list | tuple | np.ndarray):
            return super().build(operands, attrs, **where)
        source = constant.build([], {"value": fill, "dtype": attrs.get("dtype")})
        return OPS["broadcast_to"].build([source], {"shape": attrs.get("shape")}, **where)

    def normal_attrs(self, operands: Sequence[Any], attrs: Any) -> dict[str, Any]:
        normal = super().normal_attrs(operands, attrs)
        dtype = result_type(attrs["fill_value"]) if normal["dtype"] is None else normal["dtype"]
        fill = literal_as(normal["fill_value"], dtype).item()
        return {**normal, "fill_value": fill, "dtype": as_dtype(dtype)}

    def infer(self, *, shape: Shape, fill_value: Scalar, dtype: DType) -> TensorType:
        return TensorType(dtype, shape)

    def reference(self, *, shape: Shape, fill_value: Scalar, dtype: DType) -> Array:
        return np.full(shape, fill_value, dtype)

    def lower(self, out: Buffer, *, shape: Shape, fill_value: Scalar, dtype: DType) -> Body:
        return compute(out, lambda _: const(fill_value, dtype))


class Arange(Op):
    """Evenly spaced numbers from `start` up to `stop`, or from 0 up to the one bound given."""

    name = "arange"
    operands = ()
    attrs = (
        Attr("start", NUMBER),
        Attr("stop", optional(NUMBER), None),
        Attr("step", NUMBER, 1),
        Attr("dtype", optional(DTYPE), None),
    )

    def build(self, operands: list[Any], attrs: dict[str, Any], **where: Any) -> Any:
        given = {key: item for key, item in attrs.items() if item is not None}
        return super().build(operands, {"start": 0, **given} if "stop" in given else given, **where)

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        start, stop, step, dtype = attrs.values()
        start, stop = (0, start) if stop is None else (start, stop)
        if not step or not all(math.isfinite(literal_as(n, F64)) for n in (start, stop, step)):
            raise OpgaugeError("the bounds and step must be finite, and the step cannot be zero")
        dtype = result_type(0, start, stop, step) if dtype is None else dtype
        return {"start": start, "stop": stop, "step": step, "dtype": dtype}

    def infer(self, *, start: float, stop: float, step: float, dtype: DType) -> TensorType:
        if dtype == BOOL:
            raise OpgaugeError("needs a numeric dtype, not bool")
        steps = min(max((stop - start) / step, 0), 2**62)
        size = max(math.ceil(steps), int(stop > start if step > 0 else stop < start))
        for number in (start, start + step)[:size]:
            literal_as(number, dtype)
        return TensorType(dtype, (size,))

    def reference(self, *, start: float, stop: float, step: float, dtype: DType) -> Array:
        # NumPy refuses an empty range whose ends are very far apart.
        end = max(start, stop) if step > 0 else min(start, stop)
        return np.arange(start, end, step, dtype=dtype)

    def lower(self, out: Buffer, *, start: float, stop: float, step: float, dtype: DType) -> Body:
        def element(index: tuple[Index, ...]) -> Expr:
            # NumPy rounds the first two elements to the dtype, and steps by their difference.
            (i,), wide = index, widened(dtype)
            ends = (start, start + step if out.size > 1 else start)
            first, second = (convert(const(literal_as(n, dtype), dtype), wide) for n in ends)
            number = first + convert(index_value(i), wide) * (second - first)
            if is_float(dtype):
                number = select(i < 1, first, select(i < 2, second, number))
            return convert(number, dtype)

        return compute(out, element)


constant = define(Constant())
full = define(Full())
arange = define(Arange())
