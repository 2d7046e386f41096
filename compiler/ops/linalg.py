"""Matrix products."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import (
    BOOL,
    F32,
    F64,
    Array,
    DType,
    Scalar,
    Shape,
    TensorType,
    is_complex,
    is_inexact,
    widened,
)
from opgauge.compiler.ir.values import Node, Value
from opgauge.compiler.loops.arithmetic import DOT
from opgauge.compiler.loops.buffer import Buffer
from opgauge.compiler.loops.build import broadcast_index, compute, fold
from opgauge.compiler.loops.complexes import convert
from opgauge.compiler.loops.expr import Expr, const
from opgauge.compiler.loops.index import Index
from opgauge.compiler.loops.stmt import Body
from opgauge.compiler.ops.arithmetic import multiply
from opgauge.compiler.ops.attrs import FLAG, NUMBER, Attr
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.elementwise import broadcast_shapes, literal_as, result_type
from opgauge.compiler.ops.layout import require_broadcasts, reshape, transpose
from opgauge.compiler.ops.reduction import as_type, sum_to
from opgauge.errors import OpgaugeError


def _swapped(items: tuple[Any, ...], swap: bool) -> tuple[Any, ...]:
    return (*items[:-2], items[-1], items[-2]) if swap else items


def _factor(number: float, dtype: DType) -> Scalar:
    """The normal form of a scale: 1, or else a number of the kind that `dtype` holds."""
    if number == 1:
        return 1
    if is_inexact(dtype):
        return float(literal_as(number, F64))
    if dtype == BOOL or not float(literal_as(number, F64)).is_integer():
        raise OpgaugeError(f"a product in {dtype} cannot be scaled by {number!r}")
    return int(literal_as(int(number), dtype))


def _scaled(x: Any, factor: Any) -> Any:
    return x if factor == 1 else x * factor


def matrix_transpose(x: Value) -> Value:
    return transpose(x, _swapped(tuple(range(x.ndim)), True))


class Matmul(Op):
    """`alpha * (a @ b)`. Each `trans_` flag swaps the last two axes of that operand or result."""

    name = "matmul"
    takes_complex = True
    numerics = "sum"
    operands = ("a", "b")
    attrs = (
        Attr("trans_a", FLAG, False),
        Attr("trans_b", FLAG, False),
        Attr("alpha", NUMBER, 1),
        Attr("trans_out", FLAG, False),
    )
    library = "BLAS"
    costly = True

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        return {**attrs, "alpha": _factor(attrs["alpha"], result_type(*operands))}

    def infer(
        self, a: Value, b: Value, *, trans_a: bool, trans_b: bool, alpha: float, trans_out: bool
    ) -> TensorType:
        if a.ndim < 1 + (trans_a or trans_out) or b.ndim < 1 + (trans_b or trans_out):
            raise OpgaugeError("an operand needs rank 1 or more, and 2 or more to be transposed")
        left: Shape = _swapped(a.shape, trans_a)
        right: Shape = _swapped(b.shape, trans_b)
        inner = right[-2:][0]
        if left[-1] != inner:
            raise OpgaugeError(f"the inner sizes {left[-1]} and {inner} differ")
        columns = right[-1:] if b.ndim > 1 else ()
        batch = broadcast_shapes(left[:-2], right[:-2])
        return TensorType(result_type(a, b), _swapped((*batch, *left[-2:-1], *columns), trans_out))

    def reference(self, a: Array, b: Array, **attrs: Any) -> Array:
        dtype = np.result_type(a, b)
        a, b = (x.astype(widened(dtype), copy=False) for x in (a, b))
        return np.asarray(self.call_library(a, b, **attrs)).astype(dtype, copy=False)

    def terms(self, a: Array, b: Array, *, alpha: float, **flags: bool) -> Array | None:
        if alpha != 1:  # it may scale the terms, or their sum
            return None
        a = a[None] if a.ndim == 1 else a.mT if flags["trans_a"] else a
        b = b[None] if b.ndim == 1 else b if flags["trans_b"] else b.mT
        products: Array = a[..., :, None, :] * b[..., None, :, :]
        return products.swapaxes(-2, -3) if flags["trans_out"] else products

    def has_library_routine(self, node: Node) -> bool:
        # For other dtypes NumPy's matmul is a plain scalar loop, which our kernels beat.
        return node.output.dtype in (F32, F64) or self.needs_library(node)

    def needs_library(self, node: Node) -> bool:
        return is_complex(node.output.dtype)

    def call_library(
        self, a: Array, b: Array, *, trans_a: bool, trans_b: bool, alpha: float, trans_out: bool
    ) -> Any:
        a, b = a.mT if trans_a else a, b.mT if trans_b else b
        product = np.matmul(b.mT, a.mT) if trans_out else np.matmul(a, b)
        if alpha != 1:
            product *= alpha
        return product

    def decompose(self, a: Value, b: Value, **attrs: Any) -> Value | None:
        dtype: DType = result_type(a, b)
        wide = widened(dtype)
        if wide == dtype and not np.isfinite(float(attrs["alpha"])):  # that is no longer a sum
            scaled: Value = self(a, b, **{**attrs, "alpha": 1}) * attrs["alpha"]
            return scaled
        if wide == dtype:
            return None
        return as_type(self(as_type(a, wide), as_type(b, wide), **attrs), dtype)

    def lower(self, out: Buffer, a: Buffer, b: Buffer, *, alpha: float, **flags: bool) -> Body:
        trans_a, trans_b = flags["trans_a"], flags["trans_b"]

        def product(index: tuple[Index, ...]) -> Expr:
            position, k = list(_swapped(index[:-1], flags["trans_out"])), index[-1]
            column = [position.pop()] if b.ndim > 1 else []
            row = [position.pop()] if a.ndim > 1 else []
            left = a[_swapped((*broadcast_index(position, a.shape[:-2]), *row, k), trans_a)]
            right = b[_swapped((*broadcast_index(position, b.shape[:-2]), k, *column), trans_b)]
            return multiply.scalar(convert(left, out.dtype), convert(right, out.dtype))

        space = (*out.shape, _swapped(a.shape, trans_a)[-1])
        if alpha == 1:
            return fold(out, space, [out.ndim], DOT, product)
        plain = Buffer(f"{out.name}__product", out.dtype, out.shape)
        return fold(plain, space, [out.ndim], DOT, product) + compute(
            out, lambda index: multiply.scalar(plain[index], const(alpha, out.dtype))
        )

    def gradient(
        self, g: Value, result: Value, a: Value, b: Value, *, alpha: float, **flags: bool
    ) -> Sequence[Value]:
        trans_a, trans_b, trans_out = flags["trans_a"], flags["trans_b"], flags["trans_out"]
        left = a if a.ndim > 1 else reshape(a, (1, a.size))
        right = b if b.ndim > 1 else reshape(b, (b.size, 1))
        if a.ndim == 1 or b.ndim == 1:
            g = reshape(g, self(left, right, trans_a, trans_b).shape)
        left, right = as_type(left, g.dtype), as_type(right, g.dtype)
        to_left = self(g, right, trans_out, not trans_b, alpha, trans_a)
        to_right = self(left, g, not trans_a, trans_out, alpha, trans_b)
        return [
            to_left if a.ndim > 1 else reshape(sum_to(to_left, left.shape), a.shape),
            to_right if b.ndim > 1 else reshape(sum_to(to_right, right.shape), b.shape),
        ]


class Gemm(Op):
    """`matmul(a, b, trans_a, trans_b, alpha) + beta * c`, where `c` broadcasts to the product."""

    name = "gemm"
    takes_complex = True
    operands = ("a", "b", "c")
    attrs = (*Matmul.attrs[:3], Attr("beta", NUMBER, 1))
    library = "BLAS"
    costly = True

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        alpha = _factor(attrs["alpha"], result_type(*operands[:2]))
        return {**attrs, "alpha": alpha, "beta": _factor(attrs["beta"], operands[2].dtype)}

    def infer(self, a: Value, b: Value, c: Value, *, beta: float, **attrs: Any) -> TensorType:
        product = matmul.infer(a, b, **attrs, trans_out=False)
        require_broadcasts(c.shape, product.shape)
        return TensorType(result_type(product, c), product.shape)

    def reference(self, a: Array, b: Array, c: Array, *, beta: float, **attrs: Any) -> Any:
        return matmul.reference(a, b, **attrs, trans_out=False) + _scaled(c, beta)

    def has_library_routine(self, node: Node) -> bool:
        return node.output.dtype in (F32, F64) and len({x.dtype for x in node.values}) == 1

    def call_library(self, a: Array, b: Array, c: Array, *, beta: float, **attrs: Any) -> Any:
        product = matmul.call_library(a, b, **attrs, trans_out=False)
        product += _scaled(c, beta)
        return product

    def decompose(self, a: Value, b: Value, c: Value, *, beta: float, **attrs: Any) -> Value:
        scaled: Value = _scaled(c, beta)
        return matmul(a, b, **attrs) + scaled


matmul = define(Matmul())
gemm = define(Gemm())
