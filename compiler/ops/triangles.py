"""Triangular matrices: masks, the Cholesky factor, and solving with one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import Array, DType, TensorType, widened
from opgauge.compiler.ir.values import Value
from opgauge.compiler.ops.attrs import COUNT, DTYPE, FLAG, INTEGER, Attr, optional
from opgauge.compiler.ops.comparison import equal, greater_equal, less_equal
from opgauge.compiler.ops.creation import arange, full
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.elementwise import broadcast_shapes, result_type, where
from opgauge.compiler.ops.linalg import matmul, matrix_transpose
from opgauge.compiler.ops.reduction import as_type, as_wide, require_float
from opgauge.errors import OpgaugeError


def _diagonals(rows: int, columns: int) -> Value:
    """The diagonal that each element is on: 0 for the main one, and positive above it."""
    return arange(columns) - arange(rows)[:, None]


class Eye(Op):
    """An `n` by `m` matrix (square by default) with ones on diagonal `k`."""

    name = "eye"
    takes_complex = True
    operands = ()
    attrs = (
        Attr("n", COUNT),
        Attr("m", optional(COUNT), None),
        Attr("k", INTEGER, 0),
        Attr("dtype", DTYPE, "float64"),
    )
    synonyms = (("N", "n"), ("M", "m"))

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        return {**attrs, "m": attrs["n"]} if attrs["m"] is None else attrs

    def infer(self, *, n: int, m: int, k: int, dtype: DType) -> TensorType:
        return TensorType(dtype, (n, m))

    def reference(self, *, n: int, m: int, k: int, dtype: DType) -> Array:
        return np.eye(n, m, k, dtype)

    def decompose(self, *, n: int, m: int, k: int, dtype: DType) -> Value:
        return as_type(equal(_diagonals(n, m), k), dtype)


class Triangle(Op):
    family = "triangle"
    takes_complex = True
    attrs = (Attr("k", INTEGER, 0),)

    def __init__(self, function: Any, keeps: Op, description: str) -> None:
        self.name, self.__doc__ = function.__name__, description
        self.function, self.keeps = function, keeps

    def infer(self, x: Value, *, k: int) -> TensorType:
        if not x.ndim:
            raise OpgaugeError("the operand needs rank 1 or more")
        return x.type if x.ndim > 1 else TensorType(x.dtype, x.shape * 2)

    def reference(self, x: Array, *, k: int) -> Any:
        reach = max(x.shape[-2:])
        return self.function(x, min(max(k, -reach), reach))

    def decompose(self, x: Value, *, k: int) -> Value:
        kept = self.keeps(_diagonals(*self.infer(x, k=k).shape[-2:]), k)
        return where(kept, x, full((), 0, x.dtype))


def _require_square(a: Value) -> None:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise OpgaugeError(f"the last two axes of {a.type} must be a square matrix")


class Cholesky(Op):
    """The lower (or upper) factor of each matrix, read from that triangle alone.

    Raises LinAlgError if one is not positive definite.
    """

    name = "cholesky"
    operands = ("a",)
    attrs = (Attr("upper", FLAG, False),)
    library = "LAPACK"
    costly = True

    def infer(self, a: Value, *, upper: bool) -> TensorType:
        require_float(a)
        _require_square(a)
        return a.type

    def reference(self, a: Array, *, upper: bool) -> Array:
        factor = np.linalg.cholesky(a.astype(widened(a.dtype), copy=False), upper=upper)
        return factor.astype(a.dtype, copy=False)

    def gradient(self, g: Value, result: Value, a: Value, *, upper: bool) -> list[Value]:
        g, low = (matrix_transpose(as_wide(x)) if upper else as_wide(x) for x in (g, result))
        # From dL = L @ half_lower(inv(L) @ dA @ inv(L).T), where dA is symmetric.
        inner = _half_lower(matmul(low, tril(g), trans_a=True))
        whole = triangular_solve(low, triangular_solve(low, inner, transpose_a=True), False)
        folded = _half_lower(whole + matrix_transpose(whole))
        return [matrix_transpose(folded) if upper else folded]


def _half_lower(x: Value) -> Value:
    """The lower triangle, with its diagonal halved."""
    return (tril(x) + tril(x, -1)) * 0.5


class TriangularSolve(Op):
    """The `x` with `a @ x = b`, or `x @ a = b`, reading one triangle of `a`. Batches broadcast.

    Raises LinAlgError if the diagonal holds a zero.
    """

    name = "triangular_solve"
    operands = ("a", "b")
    attrs = (
        Attr("left_side", FLAG, True),
        Attr("upper", FLAG, False),
        Attr("transpose_a", FLAG, False),
        Attr("unit_diagonal", FLAG, False),
    )
    library = "LAPACK"
    costly = True

    def infer(self, a: Value, b: Value, *, left_side: bool, **_: bool) -> TensorType:
        require_float(a, b)
        _require_square(a)
        if not b.ndim or b.shape[-2:][0 if left_side else -1] != a.shape[-1]:
            raise OpgaugeError(f"b must have {a.shape[-1]} {'rows' if left_side else 'columns'}")
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return TensorType(result_type(a, b), batch + b.shape[-2:])

    def reference(self, a: Array, b: Array, *, left_side: bool, **flags: bool) -> Array:
        from scipy.linalg import solve_triangular  # slow to import, and rarely needed

        dtype, batch = np.result_type(a, b), broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (np.broadcast_to(x.astype(widened(dtype)), batch + x.shape[-2:]) for x in (a, b))
        result = np.empty(b.shape, dtype)
        for i in np.ndindex(batch) if result.size else ():
            solution = solve_triangular(
                a[i],
                b[i] if left_side else b[i].T,
                trans=int(flags["transpose_a"] == left_side),
                lower=not flags["upper"],
                unit_diagonal=flags["unit_diagonal"],
                check_finite=False,
            )
            result[i] = solution if left_side else solution.T
        return result

    def gradient(self, g: Value, result: Value, a: Value, b: Value, **flags: Any) -> list[Value]:
        left, transposed = flags["left_side"], flags["transpose_a"]
        g, x = as_wide(g), as_wide(result)
        if b.ndim == 1:
            g, x = (v[..., None] if left else v[..., None, :] for v in (g, x))
        to_b = self(as_type(a, g.dtype), g, **{**flags, "transpose_a": not transposed})
        factors = (to_b, x) if left else (x, to_b)
        to_a = matmul(*factors, not left, left, alpha=-1, trans_out=transposed)
        skip = int(flags["unit_diagonal"])
        if b.ndim == 1:
            to_b = to_b[..., 0] if left else to_b[..., 0, :]
        return [triu(to_a, skip) if flags["upper"] else tril(to_a, -skip), to_b]


eye = define(Eye())
tril = define(Triangle(np.tril, less_equal, "Zero the elements above diagonal `k`."))
triu = define(Triangle(np.triu, greater_equal, "Zero the elements below diagonal `k`."))
cholesky = define(Cholesky())
triangular_solve = define(TriangularSolve())
