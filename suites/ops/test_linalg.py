"""Products and factorisations, against NumPy or a definition written here."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import Array
from opgauge.suites.ops.table import (
    FLOATS,
    INTEGER_MATRIX,
    SQUARE,
    M,
    Misuse,
    OpCase,
    OpTable,
    expand,
    family,
    in_float64,
    usual,
)


def _matmul(a: Array, b: Array, alpha: Any = None, **flags: bool) -> Any:
    product = (a.mT if flags.get("trans_a") else a) @ (b.mT if flags.get("trans_b") else b)
    product = product if alpha is None else product * alpha
    return product.mT if flags.get("trans_out") else product


def _gemm(a: Array, b: Array, c: Array, beta: Any = None, **attrs: Any) -> Any:
    return _matmul(a, b, **attrs) + (c if beta is None else c * beta)


def _einsum(arrays: Any, subscripts: str) -> Any:
    return in_float64(lambda *operands: np.einsum(subscripts, *operands))(*arrays)


def _products() -> Iterator[OpCase]:
    case = usual("matmul", in_float64(_matmul), [(2, 1, 5, 7), (3, 7, 18)])
    flags: Any = {"trans_a": True, "trans_b": True, "trans_out": True}
    yield from family(case, case.variant("no-terms", (3, 0), (0, 4)))
    for dtype in ("float32", "int32"):
        yield case.variant("vector-left", (7,), (2, 7, 4), dtype=dtype)
        yield case.variant("vector-right", (2, 7, 4), (7,), dtype=dtype, trans_a=True)
        yield case.variant("vectors", (70,), (70,), dtype=dtype, alpha=-2)
        yield case.variant("flags", (2, 7, 5), (4, 7), dtype=dtype, alpha=3, **flags)
    yield case.variant("left-flag", (7, 5), (7, 4), trans_a=True, alpha=0.5)
    yield case.variant("right-flag", (5, 7), (4, 7), trans_b=True)
    yield case.variant("result-flag", (5, 7), (7, 4), trans_out=True)
    case = usual("gemm", in_float64(_gemm), [(9, 7), (7, 18), (18,)])
    yield from family(
        case,
        case.variant("scaled", (7, 5), (7, 4), (5, 1), trans_a=True, alpha=0.5, beta=-3),
        case.variant("scaled", (5, 7), (4, 7), (), dtype="int32", trans_b=True, alpha=2, beta=3),
        case.variant("vectors", (7,), (7,), ()),
        case.variant("square", (5, 5), (5, 5), (5, 5)),
    )
    case = usual("dot", in_float64(np.dot), [(3, 4, 7), (2, 7, 5)])
    yield from family(
        case,
        case.variant("vectors", (7,), (7,)),
        case.variant("matrix", (2, 3, 7), (7, 5)),
        case.variant("scalar", (), (3, 4)),
    )
    case = usual("outer", np.outer, [(3, 4), (19,)])
    yield from family(case, case.variant("scalar-and-empty", (), (0,)))


EQUATIONS: dict[str, tuple[Any, ...]] = {
    "implicit": ("jb, aj", (3, 4), (5, 3)),
    "capitals-sort-first": ("aB", (3, 4)),
    "trace": ("ii", (5, 5)),
    "diagonals": ("ijij->ji", (3, 4, 3, 4)),
    "rows": ("ij,ij->i", (5, 19), (5, 19)),
    "outer": ("i,j->ji", (5,), (7,)),
    "ellipsis": ("...ij,...j->...i", (2, 1, 3, 4), (5, 4)),
    "size-one": ("ij,jk->ik", (3, 1), (4, 5)),
    "private-sums": ("ija,kjb->ki", (2, 3, 4), (5, 3, 2)),
    "chain": ("ij,jk,kl,l->i", (2, 3), (3, 4), (4, 5), (5,)),
    "shared-by-three": ("ab,ac,ad->bcd", (5, 2), (5, 3), (5, 4)),
    "scalar": (",i->i", (), (3,)),
    "empty": ("ij,jk->ik", (3, 0), (0, 2)),
}


def _einsums() -> Iterator[OpCase]:
    attrs = {"subscripts": "bqhd,bkhd->bhqk"}
    case = usual("einsum", _einsum, [(2, 5, 3, 7), (2, 4, 3, 7)], attrs, listed=True)
    yield from family(case)
    for name, (subscripts, *shapes) in EQUATIONS.items():
        yield case.variant(name, *shapes, subscripts=subscripts)
    for dtype in ("bool", "int8"):
        yield case.variant("sums", (5, 3, 2), (5, 3), dtype=dtype, subscripts="ijk,ij->i")


def _dominant(a: Array, *others: Any) -> list[Any]:
    """Either triangle of the matrix is that of a well-conditioned, positive definite one."""
    return [a.astype(float) / 4 + np.eye(a.shape[-1]) * 4, *others]


def _cholesky(a: Array, upper: bool = False) -> Any:
    a, low = a.mT if upper else a, np.zeros_like(a)
    for j in range(a.shape[-1]):
        column = a[..., j:, j] - (low[..., j:, :j] * low[..., j : j + 1, :j]).sum(-1)
        low[..., j:, j] = column / np.sqrt(column[..., :1])
    return low.mT if upper else low


def _triangular_solve(a: Array, b: Array, left_side: bool = True, **flags: bool) -> Any:
    skip = int(flags.get("unit_diagonal", False))
    a = (np.triu(a, skip) if flags.get("upper") else np.tril(a, -skip)) + skip * np.eye(a.shape[-1])
    inverse = np.linalg.inv(a.mT if flags.get("transpose_a") else a)
    return inverse @ b if left_side else b @ inverse


def _unread_nan(a: Array, *others: Any) -> list[Any]:
    return [np.where(np.tri(a.shape[-1]), _dominant(a)[0], np.nan), *others]


def _factorisations() -> Iterator[OpCase]:
    options: Any = {"dtypes": FLOATS, "prepare": _dominant}
    factor = usual("cholesky", in_float64(_cholesky), [(2, 5, 5)], **options)
    solve = usual(
        "triangular_solve", in_float64(_triangular_solve), [(2, 1, 5, 5), (3, 5, 4)], **options
    )
    for case in (factor, solve):
        plain = replace(case, dtypes=["float32"], gradients=None)
        yield case
        yield replace(plain, name="strided", data="strided")
        yield replace(plain, name="edges", prepare=_unread_nan)
    yield factor.variant("upper", upper=True)
    yield factor.variant("empty", (0, 0))
    yield solve.variant("upper-transposed", upper=True, transpose_a=True)
    yield solve.variant("unit", unit_diagonal=True)
    yield solve.variant("right", (5, 5), (2, 3, 5), left_side=False)
    yield solve.variant("right-transposed", (5, 5), (3, 5), left_side=False, transpose_a=True)
    yield solve.variant("vector", (2, 5, 5), (5,))
    yield solve.variant("vector-right", (5, 5), (5,), left_side=False, upper=True)
    yield solve.variant("empty", (3, 3), (3, 0))


CASES = [*_products(), *_einsums(), *_factorisations()]

MISUSES: list[Misuse] = [
    ("cholesky", [INTEGER_MATRIX], {}, "needs a float"),
    *((op, [M, M], {}, "the inner sizes 3 and 2 differ") for op in ("matmul", "dot")),
    ("matmul", [INTEGER_MATRIX] * 2, {"alpha": 0.5}, "cannot be scaled by 0.5"),
    ("matmul", [M, (3,)], {"trans_out": True}, "2 or more to be transposed"),
    ("gemm", [M, SQUARE, (2, 2, 3)], {}, "does not broadcast"),
    ("outer", [(2**25,), (2**25,)], {}, "over the limit"),
    ("einsum", [M, M], {"subscripts": "ij,jk"}, "'j' stands for axes of different sizes"),
    ("einsum", [M], {"subscripts": "ij->k"}, "in some operand"),
    ("einsum", [M], {"subscripts": "ij,j"}, "names 2 operands, not 1"),
    ("einsum", [M], {"subscripts": "i"}, "do not fit rank 2"),
    ("einsum", [M], {"subscripts": "i1"}, "expected subscripts"),
    ("cholesky", [M], {}, "square"),
    ("triangular_solve", [SQUARE, M], {}, "b must have 3 rows"),
]


class TestLinalg(OpTable):
    @expand(CASES)
    def test(self, case: OpCase, dtype: str) -> None:
        self.check(case, dtype)
