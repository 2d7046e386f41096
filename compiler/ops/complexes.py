"""Taking complex numbers apart, and putting them together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import Array, DType, Scalar, is_complex, part_dtype
from opgauge.compiler.ir.values import Operand, Value, has_complex
from opgauge.compiler.loops.complexes import joined, parts
from opgauge.compiler.loops.expr import Expr, const
from opgauge.compiler.ops.arithmetic import unary
from opgauge.compiler.ops.attrs import DTYPE, Attr
from opgauge.compiler.ops.definition import define
from opgauge.compiler.ops.elementwise import Elementwise, Typed, result_type
from opgauge.compiler.ops.transcendental import arctan2
from opgauge.errors import OpgaugeError


class Part(Elementwise):
    takes_complex = True
    numerics = "exact"

    def __init__(self, name: str, description: str) -> None:
        self.name, self.__doc__ = name, description
        self.position = ("real", "imag").index(name)

    def dtypes(self, x: Typed) -> Sequence[DType]:
        return result_type(x), part_dtype(result_type(x))

    def scalar(self, x: Expr) -> Expr:
        return (*parts(x), const(0, x.dtype))[self.position]

    def reference(self, x: Array | Scalar) -> Any:
        return (np.imag if self.position else np.real)(np.asarray(x)).copy()

    def gradient(self, cotangent: Value, result: Value, x: Value) -> list[Value | None]:
        return [None if self.position else cotangent]


class Angle(Elementwise):
    """`arctan2(imag(x), real(x))`."""

    name = "angle"
    takes_complex = True

    def dtypes(self, x: Typed) -> Sequence[DType]:
        return result_type(x), self.reference(np.zeros(0, result_type(x))).dtype

    def reference(self, x: Any) -> Any:
        return np.angle(x)

    def decompose(self, x: Operand) -> Value:
        return arctan2(imag(x) if has_complex([x]) else 0, real(x))


class Pair(Elementwise):
    """The number with parts `x` and `y`, in a complex `dtype`. Unlike `x + 1j * y`, it is exact."""

    name = "complex"
    takes_complex = True
    numerics = "exact"
    operands = ("x", "y")
    attrs = (Attr("dtype", DTYPE),)

    def dtypes(self, x: Typed, y: Typed, *, dtype: DType) -> Sequence[DType]:
        if has_complex([x, y]) or not is_complex(dtype):
            raise OpgaugeError("needs real operands and a complex dtype")
        return part_dtype(dtype), part_dtype(dtype), dtype

    def scalar(self, x: Expr, y: Expr, *, dtype: DType) -> Expr:
        return joined(x, y)

    def reference(self, x: Array | Scalar, y: Array | Scalar, *, dtype: DType) -> Any:
        result = np.empty(np.broadcast_shapes(np.shape(x), np.shape(y)), dtype)
        result.real, result.imag = x, y
        return result


real = define(Part("real", "The real part."))
imag = define(Part("imag", "The imaginary part."))
angle = define(Angle())
pair = define(Pair())
conjugate = unary(
    np.conjugate, lambda x: x, "The complex conjugate.", lambda g, r, x: g, numerics="exact"
)
