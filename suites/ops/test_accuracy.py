"""The accuracy vectors that NumPy installs for its own tests, read in place."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from opgauge import NetBuilder, OpTest, check_op, compile, current_case
from opgauge.compiler.ir.types import Array

VECTORS = Path(np.__file__).parent / "_core" / "tests" / "data"
FUNCTIONS = sorted(path.stem.rpartition("-")[2] for path in VECTORS.glob("umath-validation-*.csv"))


def read_vectors(op: str, dtype: str) -> tuple[Any, Any, Any]:
    """The inputs, the correctly rounded results, and how many ULPs each may be off."""
    lines = (VECTORS / f"umath-validation-set-{op}.csv").read_text("utf-8").splitlines()
    rows = [row for row in csv.reader(lines) if row and row[0].strip() == f"np.{dtype}"]
    bits = f"u{np.dtype(dtype).itemsize}"
    given, exact = (np.array([int(row[i], 16) for row in rows], bits).view(dtype) for i in (1, 2))
    return given, exact, np.array([int(row[3]) for row in rows])


def ulps_apart(a: Array, b: Array) -> Any:
    """How many floats lie between. Two NaNs are the same, and one NaN is infinitely far."""

    def rank(x: Array) -> Any:
        size = np.abs(x).view(f"i{x.itemsize}").astype(object)
        return np.where(np.signbit(x), -size, size)

    distance = np.abs(rank(a) - rank(b)).astype(float)
    return np.where(
        np.isnan(a) | np.isnan(b), np.where(np.isnan(a) == np.isnan(b), 0, np.inf), distance
    )


class TestAccuracy(OpTest):
    def test_vectors_are_installed(self) -> None:
        assert len(FUNCTIONS) >= 20, f"NumPy's accuracy vectors are missing from {VECTORS}"

    @pytest.mark.parametrize("dtype", ["float32", "float64"])
    @pytest.mark.parametrize("op", FUNCTIONS)
    def test_vectors(self, op: str, dtype: str) -> None:
        given, exact, limits = read_vectors(op, dtype)
        builder = NetBuilder(op)
        graph = builder.build(getattr(builder, op)(builder.create_input(dtype, given.shape)))
        if self.target.freedoms:  # it does not promise NumPy's limits, so it is held to its own
            check_op(graph, [given], gradients=False)
            return
        (actual,) = compile(graph, target=self.target)(given)
        errors = ulps_apart(actual, exact)
        used = float((errors / limits).max())
        current_case().record(
            "op", op=op, dtype=dtype, bound_used=used if np.isfinite(used) else None
        )
        worst = np.argmax(errors - limits)
        assert errors[worst] <= limits[worst], (
            f"{op}({given[worst]!r}) is {actual[worst]!r}, not {exact[worst]!r}"
        )
