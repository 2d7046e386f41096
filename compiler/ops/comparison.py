"""Comparisons."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import BOOL, F64, I64, U64, DType, is_integer
from opgauge.compiler.loops.expr import Expr, cast, const, select
from opgauge.compiler.ops.definition import define
from opgauge.compiler.ops.elementwise import Ufunc


class Comparison(Ufunc):
    """NumPy compares integers by value, whatever their dtypes, and never wraps one around."""

    def __init__(self, ufunc: np.ufunc, formula: Callable[..., Expr], symbol: str) -> None:
        symmetric = symbol in ("==", "!=")
        description = f"`x {symbol} y`."
        super().__init__(ufunc, formula, description, family="comparison", commutative=symmetric)

    def dtypes(self, *operands: Any) -> Sequence[DType]:
        dtypes = list(super().dtypes(*operands))
        for side, operand in enumerate(operands):
            if type(operand) is int and is_integer(dtypes[side]):
                info = np.iinfo(dtypes[side])
                if not info.min <= operand <= info.max:
                    dtypes[side] = F64  # only its sign matters: see `scalar`
        return dtypes

    def scalar(self, *operands: Expr) -> Expr:
        x, y = operands
        if x.dtype == y.dtype:
            return super().scalar(x, y)
        if F64 in (x.dtype, y.dtype):
            ranks = [int(np.sign(z.number)) if z.dtype == F64 else 0 for z in operands]
            return const(self.ufunc(*ranks), BOOL)
        # int64 against uint64: a negative number is below every unsigned one.
        signed = x if x.dtype == I64 else y
        if_negative = const(self.ufunc(*(-1 if z is signed else 0 for z in operands)), BOOL)
        return select(signed < 0, if_negative, self.formula(cast(x, U64), cast(y, U64)))


equal = define(Comparison(np.equal, Expr.eq, "=="))
not_equal = define(Comparison(np.not_equal, Expr.ne, "!="))
less = define(Comparison(np.less, operator.lt, "<"))
less_equal = define(Comparison(np.less_equal, operator.le, "<="))
greater = define(Comparison(np.greater, operator.gt, ">"))
greater_equal = define(Comparison(np.greater_equal, operator.ge, ">="))
