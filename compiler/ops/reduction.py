"""Reductions."""

import builtins
import math
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import (
    BOOL,
    F64,
    I64,
    U64,
    Array,
    DType,
    Shape,
    TensorType,
    as_dtype,
    is_complex,
    is_float,
    is_inexact,
    part_dtype,
    widened,
)
from opgauge.compiler.ir.values import Value
from opgauge.compiler.loops.arithmetic import MAX, MIN, PRODUCT, SUM, Combiner
from opgauge.compiler.loops.buffer import Buffer
from opgauge.compiler.loops.build import fold
from opgauge.compiler.loops.complexes import convert, product
from opgauge.compiler.loops.expr import Expr
from opgauge.compiler.loops.index import Index
from opgauge.compiler.loops.stmt import Body
from opgauge.compiler.ops.arithmetic import sqrt
from opgauge.compiler.ops.attrs import AXES, FLAG, NUMBER, Attr, Axes
from opgauge.compiler.ops.comparison import equal
from opgauge.compiler.ops.definition import Op, define, get_op
from opgauge.compiler.ops.elementwise import cast, where
from opgauge.compiler.ops.layout import as_shaped, inverse, mirrored, permuted, shifted
from opgauge.errors import OpgaugeError


def reduced_shape(shape: Shape, axes: Axes, keepdims: bool) -> Shape:
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keepdims or i not in axes)


def as_type(x: Value, dtype: DType) -> Value:
    """`x` in `dtype`, with no op added if it already is."""
    return x if x.dtype == dtype else cast(x, dtype)


def as_wide(x: Value) -> Value:
    """`x` in the dtype that its arithmetic runs in."""
    return as_type(x, widened(x.dtype))


def require_float(*values: Value) -> None:
    for x in values:
        if not is_float(x.dtype):
            raise OpgaugeError(f"needs a float dtype, not {x.dtype}; cast the operand")


def _kept(reduced: Value, x: Value, axis: Axes) -> Value:
    """A reduction of `x`, in the shape that broadcasts against it."""
    return as_shaped(reduced, reduced_shape(x.shape, axis, True))


def sum_to(x: Value, shape: Shape) -> Value:
    """Undoes a broadcast from `shape`, by summing over the axes that it added or stretched."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = [i for i, (n, m) in enumerate(zip(x.shape, padded)) if n != m]
    return as_shaped(sum(x, axes, keepdims=True) if axes else x, shape)


class Accumulation(Op):
    """With `dtype` among its keywords, a call may say which dtype it computes in."""

    def result_dtype(self, dtype: DType) -> DType:
        return dtype

    def build(self, operands: list[Any], attrs: dict[str, Any], **where: Any) -> Any:
        if (written := attrs.pop("dtype", None)) is None or len(operands) != 1:
            return super().build(operands, attrs, **where)
        dtype, (x,) = as_dtype(written), operands
        if is_inexact(self.result_dtype(dtype)) != is_inexact(dtype):
            raise OpgaugeError(f"{self.name} computes in a float dtype, not in {dtype}")
        x = as_type(x, dtype) if isinstance(x, Value) else cast(x, dtype)
        if self.result_dtype(dtype) == dtype:
            return super().build([x], attrs, **where)
        return cast.build([super().build([x], attrs)], {"dtype": dtype}, **where)


class Reduction(Accumulation):
    family = "reduction"
    attrs: tuple[Attr, ...] = (Attr("axis", AXES, None), Attr("keepdims", FLAG, False))

    def infer(self, x: Value, *, axis: Axes, keepdims: bool, **others: Any) -> TensorType:
        return TensorType(self.result_dtype(x.dtype), reduced_shape(x.shape, axis, keepdims))


class Fold(Reduction):
    """A reduction by one ufunc. 16-bit floats accumulate in float32 and are rounded once."""

    scalar_has_axis = True

    def __init__(self, name: str, ufunc: np.ufunc, combiner: Combiner, description: str) -> None:
        self.name, self.ufunc, self.combiner, self.__doc__ = name, ufunc, combiner, description
        self.takes_complex = combiner not in (MAX, MIN)

    def result_dtype(self, dtype: DType) -> DType:
        if is_inexact(dtype) or self.combiner in (MAX, MIN):
            return dtype
        return U64 if dtype.kind == "u" else I64

    def infer(self, x: Value, *, axis: Axes, keepdims: bool, **others: Any) -> TensorType:
        if self.ufunc.identity is None and builtins.any(x.shape[i] == 0 for i in axis):
            raise OpgaugeError(f"an empty axis has no {self.name}")
        return super().infer(x, axis=axis, keepdims=keepdims)

    def reference(self, x: Array, *, axis: Axes, keepdims: bool) -> Array:
        dtype = self.result_dtype(x.dtype)
        reduce: Any = self.ufunc.reduce
        total = reduce(x, axis, widened(dtype), keepdims=keepdims)
        return np.asarray(total).astype(dtype, copy=False)

    def decompose(self, x: Value, **attrs: Any) -> Value | None:
        dtype = self.result_dtype(x.dtype)
        if widened(dtype) == dtype:
            return None
        return cast(self(cast(x, widened(dtype)), **attrs), dtype)

    def lower(self, out: Buffer, x: Buffer, *, axis: Axes, keepdims: bool) -> Body:
        def element(index: tuple[Index, ...]) -> Expr:
            return convert(x[index], out.dtype)

        # Partial products overflow and underflow apart, where NumPy's one running product does not.
        ordered = self.combiner is PRODUCT and is_inexact(out.dtype)
        return fold(out, x.shape, axis, self.combiner_for(out.dtype), element, ordered=ordered)

    def combiner_for(self, dtype: DType) -> Combiner:
        is_special = self.combiner is PRODUCT and is_complex(dtype)
        return PRODUCT._replace(apply=product) if is_special else self.combiner


class Sum(Fold):
    keywords = ("dtype",)
    numerics = "sum"

    def terms(self, x: Array, *, axis: Axes, keepdims: bool) -> Array:
        moved = np.moveaxis(x, axis, range(-len(axis), 0))
        return moved.reshape(*reduced_shape(x.shape, axis, keepdims), -1)

    def gradient(self, g: Value, result: Value, x: Value, *, axis: Axes, **_: Any) -> list[Value]:
        return [_kept(g, x, axis)]


class Product(Fold):
    keywords = ("dtype",)
    numerics = "product"

    def gradient(self, g: Value, result: Value, x: Value, *, axis: Axes, **_: Any) -> list[Value]:
        # The product of those before times those after: dividing the result would fail at 0.
        others = [i for i in range(x.ndim) if i not in axis]
        moved = permuted(as_wide(x), [*axis, *others])
        count = math.prod(moved.shape[: len(axis)])
        rows = as_shaped(moved, (count, *moved.shape[len(axis) :]))
        before = shifted(get_op("cumprod")(rows, 0), 0, 1, fill=1)
        after = shifted(mirrored(get_op("cumprod")(mirrored(rows, 0), 0), 0), 0, -1, fill=1)
        rest = permuted(as_shaped(before * after, moved.shape), inverse([*axis, *others]))
        return [_kept(as_wide(g), x, axis) * rest]


class Extreme(Fold):
    numerics = "extreme"

    def gradient(self, g: Value, result: Value, x: Value, *, axis: Axes, **_: Any) -> list[Value]:
        """Elements that tie share the cotangent equally."""
        chosen, wide = equal(x, _kept(result, x, axis)), _kept(as_wide(g), x, axis)
        return [where(chosen, wide / sum(cast(chosen, wide.dtype), axis, keepdims=True), 0)]


class Truth(Fold):
    def result_dtype(self, dtype: DType) -> DType:
        return BOOL

    def reference(self, x: Array, *, axis: Axes, keepdims: bool) -> Array:
        return super().reference(x.astype(BOOL, copy=False), axis=axis, keepdims=keepdims)


class Mean(Reduction):
    """The arithmetic mean. Integers give float64."""

    name = "mean"
    takes_complex = True
    keywords = ("dtype",)

    def result_dtype(self, dtype: DType) -> DType:
        return dtype if is_inexact(dtype) else F64

    def reference(self, x: Array, *, axis: Axes, keepdims: bool) -> Array:
        # np.mean is the same division, but warns about an empty axis.
        dtype = self.result_dtype(x.dtype)
        total = x.sum(axis, widened(dtype), keepdims=keepdims)
        return np.asarray(total / math.prod(x.shape[i] for i in axis)).astype(dtype, copy=False)

    def decompose(self, x: Value, *, axis: Axes, keepdims: bool) -> Value:
        dtype = self.result_dtype(x.dtype)
        total = sum(as_type(x, widened(dtype)), axis, keepdims)
        return as_type(total / math.prod(x.shape[i] for i in axis), dtype)


class Spread(Reduction):
    """Taken in two passes, around the mean, so that a large offset costs no accuracy."""

    family = "spread"
    takes_complex = True
    attrs = (*Reduction.attrs, Attr("ddof", NUMBER, 0))
    keywords = ("dtype",)
    synonyms = (("correction", "ddof"),)

    def __init__(self, name: str, description: str, *, root: bool) -> None:
        self.name, self.__doc__, self.root = name, description, root

    def result_dtype(self, dtype: DType) -> DType:
        return part_dtype(mean.result_dtype(dtype))

    def reference(self, x: Array, *, axis: Axes, keepdims: bool, ddof: float) -> Array:
        dtype = self.result_dtype(x.dtype)
        wide = x.astype(widened(mean.result_dtype(x.dtype)), copy=False)
        centred = wide - mean.reference(wide, axis=axis, keepdims=True)
        squares = np.asarray(squared_size(centred)).sum(axis, keepdims=keepdims)
        variance = squares / _degrees(x.shape, axis, ddof)
        return np.asarray(np.sqrt(variance) if self.root else variance).astype(dtype, copy=False)

    def decompose(self, x: Value, *, axis: Axes, keepdims: bool, ddof: float) -> Value:
        dtype = self.result_dtype(x.dtype)
        wide = as_type(x, widened(mean.result_dtype(x.dtype)))
        centred = wide - mean(wide, axis, keepdims=True)
        variance = sum(squared_size(centred), axis, keepdims) / _degrees(x.shape, axis, ddof)
        return as_type(sqrt(variance) if self.root else variance, dtype)


def squared_size(x: Any) -> Any:
    """Of an array or a value."""
    return squared_size(x.real) + squared_size(x.imag) if is_complex(x.dtype) else x * x


def _degrees(shape: Shape, axis: Axes, ddof: float) -> float:
    return builtins.max(math.prod(shape[i] for i in axis) - ddof, 0)


sum = define(Sum("sum", np.add, SUM, "The sum. Integers and booleans widen to 64 bits."))
prod = define(Product("prod", np.multiply, PRODUCT, "The product, in the dtype of `sum`."))
max = define(Extreme("max", np.maximum, MAX, "The largest element, or NaN if any is."), "amax")
min = define(Extreme("min", np.minimum, MIN, "The smallest element, or NaN if any is."), "amin")
any = define(Truth("any", np.logical_or, SUM, "Whether some element is not zero."))
all = define(Truth("all", np.logical_and, PRODUCT, "Whether no element is zero."))
mean = define(Mean())
var = define(Spread("var", "The variance, with the count less `ddof` as divisor.", root=False))
std = define(Spread("std", "The standard deviation: the square root of `var`.", root=True))
