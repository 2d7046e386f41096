"""Complex numbers: the other files' cases again for each op that takes them, and their own ops."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pytest

from opgauge import NetBuilder, Value, check_op, ops
from opgauge.compiler.ir import Array
from opgauge.harness.oracle import Expectation
from opgauge.suites.ops import test_elementwise as elementwise
from opgauge.suites.ops import test_indexing, test_layout, test_linalg, test_reductions
from opgauge.suites.ops.table import (
    COMPLEX,
    EVERY,
    M,
    Misuse,
    OpCase,
    OpTable,
    edge_values,
    expand,
    joined,
)

# The cases that run again, and in which dtypes.
AGAIN = {"usual": COMPLEX, "edges": COMPLEX, "strided": COMPLEX[1:], "specials": COMPLEX[:1]}


def _again() -> Iterator[OpCase]:
    for module in (elementwise, test_layout, test_indexing, test_reductions, test_linalg):
        for case in module.CASES:
            if ops.OPS[case.op].takes_complex and case.name in AGAIN and case.op != "cast":
                expect = getattr(np, case.op) if case.op == "sign" else case.expect
                yield replace(case, dtypes=AGAIN[case.name], expect=expect, gradients=False)


def _cast(x: Array, dtype: str) -> Array:
    return (x if dtype in (*COMPLEX, "bool") else x.real).astype(dtype)


CASES = [
    *_again(),
    *elementwise.numpy_cases("real imag conjugate angle", 1, (*EVERY, *COMPLEX)),
    *elementwise.cases("complex", 2, joined, dtype="complex64"),
    *elementwise.cases(
        "scale", 1, lambda x, scale, bias: x * scale + bias, COMPLEX, scale=2j, bias=1
    ),
    *elementwise.cases("round", 1, dtypes=COMPLEX, decimals=2),
    *(
        OpCase("cast", f"to-{to}", _cast, [()], {"dtype": to}, sources, "edges")
        for to, sources in [
            ("complex64", ("complex128", "float64", "float16", "int64", "bool")),
            ("complex128", ("complex64", "float32", "bfloat16", "uint8")),
            *((to, COMPLEX) for to in ("float32", "bool")),
        ]
    ),
]

MISUSES: list[Misuse] = [
    *(
        (op, [("complex64", 3)] * count, {}, "not defined for complex numbers")
        for count, names in enumerate(["max sort argmax floor erf relu", "less maximum mod"], 1)
        for op in (ops.get_op(name).name for name in names.split())
    ),
    ("complex", [M, M], {"dtype": "float32"}, "a complex dtype"),
    ("arange", [], {"start": 3, "dtype": "complex64"}, "not defined for complex numbers"),
    ("full", [], {"shape": 3, "fill_value": 1j, "dtype": "float32"}, "does not fit float32"),
    ("pad", [("complex64", 3)], {"pad_width": 1, "mode": "maximum"}, "have no maximum"),
    ("slice_assign", [M, ("complex64", 3)], {"starts": [0], "stops": [1]}, "would be lost"),
]

PROGRAMS: dict[str, Callable[[Value, Value], Any]] = {
    "weak-literals": lambda z, x: [z * 2j, 1.5 - z, x + 1j, z / (1 - 2j), z == 1j],
    "mixed": lambda z, x: [z * x, x / z, ops.where(x > 0, z, x), ops.concatenate([z, x])],
    "twiddles": lambda z, x: z * ops.exp(-2j * np.pi * x) + z[::-1].conj(),
    "real-results": lambda z, x: [abs(z) ** 2, ops.angle(z * z), (z * z.conj()).real.T],
    "products": lambda z, x: [z @ x.T, x.T @ z, ops.sum(z.conj() * z), z[0] @ z[1]],
}


class TestComplex(OpTable):
    @pytest.mark.opgauge(sample=16)
    @expand(CASES)
    def test(self, case: OpCase, dtype: str) -> None:
        self.check(case, dtype)

    @pytest.mark.opgauge(op="power", sample="complex power")
    @pytest.mark.parametrize("dtype", COMPLEX)
    def test_literal_exponents(self, dtype: str) -> None:
        builder, data = NetBuilder(), edge_values(dtype)
        z = builder.create_input(dtype, data.shape)
        check_op(builder.build([z**n for n in (0, 1, 2, 3, 6, -1, -3, 2.5, 1j)]), [data])

    @pytest.mark.opgauge(once=True)
    @pytest.mark.parametrize("dtype", COMPLEX)
    def test_a_product_need_not_fuse_its_steps(self, dtype: str) -> None:
        builder, data = NetBuilder(), edge_values(dtype)
        x, y = data[:, None], data
        graph = builder.build(ops.multiply(*(builder.create_input(dtype, z.shape) for z in (x, y))))
        with np.errstate(all="ignore"):
            real, imag = x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real
        verdict = Expectation(graph, [x, y]).judge(joined(real, imag, dtype))
        assert verdict.ok, verdict.message

    @pytest.mark.opgauge(sample="complex programs")
    @pytest.mark.parametrize("name", PROGRAMS)
    def test_programs(self, name: str) -> None:
        builder, shape = NetBuilder(name), (5, 37)
        z, x = (builder.create_input(dtype, shape) for dtype in ("complex64", "float32"))
        data = [joined(self.random(shape), self.random(shape), "complex64"), self.random(shape)]
        check_op(builder.build(PROGRAMS[name](z, x)), data)
