"""`np.linalg` on one matrix. The inner loops that lead to LAPACK are called directly."""

import importlib
from collections.abc import Callable
from functools import partial

import numpy as np

from opgauge.compiler.ir.types import F64
from opgauge.compiler.loops.arithmetic import isnan
from opgauge.compiler.loops.complexes import convert, parts
from opgauge.compiler.loops.control import ONE
from opgauge.compiler.loops.integers import at_most, equal
from opgauge.compiler.tracer.loops import arrays, ufuncs
from opgauge.compiler.tracer.loops.context import Context
from opgauge.compiler.tracer.loops.reductions import elements
from opgauge.compiler.tracer.loops.values import Array, number
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.variables import Variable

_LOOPS = importlib.import_module("numpy.linalg._umath_linalg")


def _call(ufunc: np.ufunc, cx: Context, *operands: Variable) -> Variable:
    """The first operand is square. The result has the shape of the last, or is a determinant."""
    given = list(map(elements, operands))
    square, shape = given[0].shape, given[-1].shape
    if len(given) != ufunc.nin or len(square) != 2 or len(shape) > 2:
        raise GraphBreak(f"this call of {ufunc.__name__} is not modelled here")
    cx.require(equal(square[0], square[1]) & equal(square[0], shape[0]))
    cx.require(at_most(ONE, shape[0]) & at_most(ONE, shape[-1]))
    cx.work_on((*square, square[0]))
    # NumPy works in double precision, and then rounds.
    dtype = np.result_type(*(x.dtype if x.dtype.kind in "fc" else F64 for x in given))
    working = np.result_type(dtype, F64)
    inputs = [
        x
        if isinstance(x, Array) and x.dtype == working
        else arrays.computed(cx, arrays.converted(x, working))
        for x in given
    ]
    is_scalar = ufunc is _LOOPS.det
    out = cx.allocate(working, () if is_scalar else shape)
    sizes = shape if ufunc is _LOOPS.solve else shape[:1]
    ufuncs.on_cores(cx, ufunc, [*inputs, out], sizes)
    first = cx.code.read(out.place())
    if is_scalar:
        return number(dtype.type, convert(first, dtype))
    cx.require(~isnan(parts(first)[0]))  # so it marks a failure, for which Python raises
    return out if dtype == working else arrays.converted(out, dtype)


def _solve(cx: Context, a: Variable, b: Variable) -> Variable:
    return _call(_LOOPS.solve1 if len(elements(b).shape) == 1 else _LOOPS.solve, cx, a, b)


FUNCTIONS: dict[object, Callable[..., Variable]] = {
    np.linalg.solve: _solve,
    np.linalg.inv: partial(_call, _LOOPS.inv),
    np.linalg.det: partial(_call, _LOOPS.det),
    np.linalg.cholesky: partial(_call, _LOOPS.cholesky_lo),
}
