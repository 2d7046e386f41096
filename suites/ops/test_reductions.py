"""Reductions, scans, searching and sorting, against NumPy or a definition written here."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import Array
from opgauge.suites.ops.table import M, Misuse, OpCase, OpTable, expand, family, in_float64, usual


def _near_one(x: Array) -> list[Any]:
    """Floats whose long products neither overflow nor vanish, and integers that stay odd."""
    if x.dtype.kind in "iub":
        return [x if x.dtype == bool else x | 1]
    if x.dtype.kind == "c":
        return [np.sign(x) + x / 16]
    return [np.copysign(1 + x.astype(float) / 16, x.astype(float))]


def _reductions(op: str, **options: Any) -> Iterator[OpCase]:
    expect = getattr(np, op) if op in ("any", "all") else in_float64(getattr(np, op))
    case = usual(op, expect, [(9, 75)], {"axis": -1}, **options)
    yield from family(
        case,
        case.variant("whole", (17, 31)),
        case.variant("columns", (70, 19), axis=0),
        case.variant("outer-and-inner", (5, 6, 21), axis=(0, -1), keepdims=True),
        case.variant("scalar", ()),
        case.variant("no-rows", (0, 3), axis=1),
    )
    if op in ("sum", "max"):
        yield case.variant("long", (37, 1131))
        yield case.variant("short-rows", (50, 3), axis=1)
        yield case.variant("no-axes", (3, 5), axis=())
        yield case.variant("columns", (70, 19), dtype="int64", axis=0)
    if op in ("sum", "prod", "any", "all"):
        yield case.variant("empty", (0, 3), axis=0)
    if op in ("prod", "max", "min"):
        yield replace(case.variant("ties", (9, 3), axis=1), data="ties", prepare=None)
    if op in ("var", "std"):
        yield case.variant("sample", (6, 11), axis=1, ddof=1)
        yield replace(case.variant("far-from-zero", axis=1), prepare=lambda x: [x + 1000])


def _rare(x: Array) -> list[Any]:
    """Rows of zeros, rows with none, and rows with a single one of either."""
    rows = x.reshape(-1, max(x.shape[-1:], default=1) or 1).copy()
    rows[0::4], rows[1::4], rows[2::4, 1:], rows[3::4, :-1] = 0, 1, 0, 1
    rows[2::4, 0], rows[3::4, -1] = 1, 0
    return [rows.reshape(x.shape)]


def _scans(op: str, **options: Any) -> Iterator[OpCase]:
    case = usual(op, in_float64(getattr(np, op)), [(9, 21)], {"axis": -1}, **options)
    zeros = replace(case.variant("zeros", (9, 5), axis=1), data="ties", prepare=None)
    return family(
        case,
        case.variant("columns", (3, 11, 37), axis=1),
        case.variant("flattened", (4, 5)),
        case.variant("one", (3, 1), axis=1),
        case.variant("two", (2, 19), axis=0),
        case.variant("scalar", ()),
        case.variant("empty", (3, 0), axis=1),
        replace(zeros, gradients=True),
    )


def _searches(op: str) -> Iterator[OpCase]:
    def expect(x: Array, **attrs: Any) -> Any:
        return getattr(np, op)(x.astype(float) if x.dtype.kind == "V" else x, **attrs)

    case = usual(op, expect, [(9, 75)], {"axis": -1}, gradients=False)
    return family(
        case,
        replace(case.variant("ties", (40, 19), axis=0, keepdims=True), data="ties"),
        replace(case.variant("first-nan", axis=1), prepare=lambda x: [np.where(x > 1, np.nan, x)]),
        case.variant("whole", (5, 7), keepdims=True),
        case.variant("scalar", ()),
        case.variant("no-rows", (0, 3), axis=1),
    )


def _argsort(x: Array, axis: int = -1, descending: bool = False) -> Any:
    def order(lane: Array) -> Any:
        keys = [(n != n, 0 if n != n else n) for n in lane.tolist()]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__, reverse=descending), int)

    return np.apply_along_axis(order, axis, x)


def _sort(x: Array, axis: int = -1, descending: bool = False) -> Any:
    return np.take_along_axis(x, _argsort(x, axis, descending), axis)


def _top_k(x: Array, k: int, axis: int = -1, largest: bool = True) -> Any:
    return [f(x, axis, largest).take(np.arange(k), axis) for f in (_sort, _argsort)]


def _sorts(case: OpCase, **attrs: Any) -> Iterator[OpCase]:
    return family(
        case,
        replace(case.variant("ties", (40, 3), axis=0, **attrs), data="ties"),
        replace(case.variant("nan", dtype="bfloat16", **attrs), data="specials"),
        replace(case.variant("empty", (3, 0)), attrs=dict.fromkeys(attrs, 0)),
    )


TOP_K = usual("top_k", _top_k, [(5, 23)], {"k": 4})
PRODUCT = usual("prod", np.prod, [(12, 3)], {"axis": 1}, ["float32"], data="ties")
CASES = [
    *(case for op in ("sum", "max", "min", "mean", "var", "std") for case in _reductions(op)),
    *_reductions("prod", prepare=_near_one),
    replace(PRODUCT, name="gradient-at-zero"),
    *_reductions("any", prepare=_rare, gradients=False),
    *_reductions("all", prepare=_rare, gradients=False),
    *_scans("cumsum"),
    *_scans("cumprod", prepare=_near_one),
    *_searches("argmax"),
    *_searches("argmin"),
    *_sorts(usual("sort", _sort, [(5, 23)]), descending=True),
    *_sorts(usual("argsort", _argsort, [(5, 23)], gradients=False), descending=True),
    *_sorts(TOP_K, k=17),
    replace(TOP_K.variant("all", k=23, largest=False), data="ties"),
    *(
        replace(
            TOP_K.variant(f"few-{data}-{end}", (200, 3), k=3, axis=0, largest=largest), data=data
        )
        for data in ("ties", "specials")
        for end, largest in (("largest", True), ("smallest", False))
    ),
]

MISUSES: list[Misuse] = [
    *(
        (op, [M], {"axis": 2}, "axis 2 is out of range for rank 2")
        for op in (
            "sum",
            "prod",
            "mean",
            "var",
            "std",
            "any",
            "all",
            "cumsum",
            "cumprod",
            "sort",
            "argsort",
        )
    ),
    *((op, [(2, 0)], {"axis": 1}, "an empty axis") for op in ("max", "min", "argmax", "argmin")),
    ("sum", [M], {"axis": (1, -1)}, "names an axis twice"),
    ("var", [M], {"ddof": "one"}, "expected a number"),
    ("top_k", [M], {"k": 4}, "only 3 elements"),
]


class TestReductions(OpTable):
    @expand(CASES)
    def test(self, case: OpCase, dtype: str) -> None:
        self.check(case, dtype)
