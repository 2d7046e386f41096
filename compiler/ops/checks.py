"""Ops that check values while a graph runs."""

import numpy as np

from opgauge.compiler.ir.types import (
    C128,
    F64,
    Array,
    TensorType,
    float_info,
    is_complex,
    is_inexact,
)
from opgauge.compiler.ir.values import Value
from opgauge.compiler.ops.attrs import INTEGER, Attr
from opgauge.compiler.ops.definition import Op, define
from opgauge.errors import OpgaugeError


class MismatchError(AssertionError, ValueError):
    """A failed check, and to a caller that draws operands, data that the op refuses."""


class AssertClose(Op):
    """`x`, after raising AssertionError unless it is close to `expected`.

    Floats must agree in the first half of their digits, counted from 1 or from the largest
    expected element if that is more. The message names `kernel`.
    """

    name = "assert_close"
    takes_complex = True
    operands = ("x", "expected")
    attrs = (Attr("kernel", INTEGER, 0),)
    library = "NumPy"

    def infer(self, x: Value, expected: Value, *, kernel: int) -> TensorType:
        if x.type != expected.type:
            raise OpgaugeError("the operands must have the same dtype and shape")
        return x.type

    def reference(self, x: Array, expected: Array, *, kernel: int) -> Array:
        close = x == expected
        if is_inexact(x.dtype):
            wide = expected.astype(C128 if is_complex(x.dtype) else F64)
            largest = np.max(np.abs(wide), where=np.isfinite(wide), initial=1)
            bound = largest * float(float_info(x.dtype).eps) ** 0.5
            close = np.isclose(x.astype(wide.dtype), wide, rtol=0, atol=bound, equal_nan=True)
        if not np.all(close):
            at = tuple(np.argwhere(~close)[0].tolist())
            raise MismatchError(
                f"kernel {kernel} gave {x[at]} at {list(at)}, but {expected[at]} was expected"
            )
        return x


assert_close = define(AssertClose())
