"""Rounding to whole numbers."""

import numpy as np

from opgauge.compiler.ir.types import BOOL, Array, TensorType, is_bfloat16, is_complex, is_float
from opgauge.compiler.ir.values import Value
from opgauge.compiler.loops.expr import prim
from opgauge.compiler.ops.arithmetic import unary
from opgauge.compiler.ops.attrs import INTEGER, Attr
from opgauge.compiler.ops.complexes import pair
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.elementwise import Ufunc, as_value
from opgauge.errors import OpgaugeError


def _rounding(ufunc: np.ufunc, description: str) -> Ufunc:
    name = ufunc.__name__
    return unary(
        ufunc, lambda x: prim(name, x) if is_float(x.dtype) else x, description, numerics="step"
    )


floor = _rounding(np.floor, "Round down.")
ceil = _rounding(np.ceil, "Round up.")
trunc = _rounding(np.trunc, "Round towards zero.")
rint = _rounding(np.rint, "Round to nearest, and a half to even, as a float.")


class Round(Op):
    """Round to `decimals` places, and a half to even. Integers keep their dtype."""

    name = "round"
    takes_complex = True
    attrs = (Attr("decimals", INTEGER, 0),)

    def infer(self, x: Value, *, decimals: int) -> TensorType:
        if x.dtype == BOOL or (decimals and is_bfloat16(x.dtype)) or abs(decimals) > 22:
            raise OpgaugeError(f"cannot round {x.dtype} to {decimals} decimals")
        return x.type

    def reference(self, x: Array, *, decimals: int) -> Array:
        return np.round(x, decimals)

    def decompose(self, x: Value, *, decimals: int) -> Value:
        if is_complex(x.dtype):
            return pair(self(x.real, decimals), self(x.imag, decimals), x.dtype)
        if decimals >= 0 and not is_float(x.dtype):
            return x
        step = 10.0 ** abs(decimals)
        if decimals < 0:
            return as_value(rint(x / step) * step, x.dtype)
        return rint(x * step) / step if decimals else rint(x)


round = define(Round(), "around")
