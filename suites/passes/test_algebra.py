"""Algebraic identities: those that are exact, and those that take freedoms."""

import pytest

from opgauge import ops
from opgauge.suites.passes.table import Row, TableTest, fill, row, rows, stays, swap

pytestmark = pytest.mark.opgauge(sample=20)


class TestExact(TableTest):
    @rows(
        row("negations", lambda x: ops.negative(-x), {"negative": 2}),
        row("inversions", lambda x: ~~x, {"invert": 2}, "int16"),
        row("nots", lambda x: ops.logical_not(ops.logical_not(x)), 2, "bool"),
        row("floors", lambda x: ops.floor(ops.floor(x)), {"floor": 1}),
        row("absolutes", lambda x: abs(abs(x)), {"absolute": 1}),
        row("signs", lambda x: ops.sign(ops.sign(x)), {"sign": 1}),
        row("complex_absolutes", lambda x: abs(abs(x)), {"absolute": 1}, "complex64"),
        row("absolute_of_negation", lambda x: abs(-x), {"negative": 1}),
        row("maximum_with_itself", lambda x: ops.maximum(x, x), {"maximum": 1}),
        row("plus_negation", lambda x, y: x + -y, {"add": 1, "negative": 1, "subtract": -1}),
        row("minus_negation", lambda x, y: x - -y, {"subtract": 1, "negative": 1, "add": -1}),
        row("times_one", lambda x: x * 1, {"multiply": 1}),
        stays("nots_of_floats", lambda x: ops.logical_not(ops.logical_not(x))),
        stays("negation_of_inversion", lambda x: -~x, "int32"),
        stays("floor_of_sign", lambda x: ops.floor(ops.sign(x))),
        stays("complex_signs", lambda x: ops.sign(ops.sign(x)), "complex64"),
        stays("unsigned_negation", lambda x: abs(-x), "uint8"),
        stays("maximum_of_two", lambda x, y: ops.maximum(x, y)),
        stays("plus_narrower", lambda x, y: x + -y, "int32 uint8"),
        stays("minus_narrower", lambda x, y: x - -y, "int32 uint8"),
    )
    def test_cancelling(self, case: Row) -> None:
        self.check(case, "AlgebraicSimplify", all_equal=True)

    @rows(
        row("square", lambda x: x**2, {"power": 1, "square": -1}),
        row("root", lambda x: abs(x) ** 0.5, {"power": 1, "sqrt": -1}),
        row("reciprocal", lambda x: x**-1, {"power": 1, "reciprocal": -1}),
        row("zeroth", lambda x: x**0, {"power": 1, "full": -1}),
        row("over_four", lambda x: x / -4, {"divide": 1, "multiply": -1}),
        row("over_2_to_126", lambda x: x / 2.0**126, {"divide": 1, "multiply": -1}),
        stays("cube", lambda x: x**3),
        stays("square_that_promotes", lambda x: x**2.0, "int32"),
        stays("over_three", lambda x: x / 3),
        stays("over_a_value", lambda x, y: x / y),
        stays("reciprocal_overflows", lambda x: x / 2.0**-130),
        stays("reciprocal_is_subnormal", lambda x: x / 2.0**127),
    )
    def test_powers_and_quotients(self, case: Row) -> None:
        self.check(case, "AlgebraicSimplify")

    @rows(
        row("integer_times_zero", lambda x: x * 0, {"multiply": 1, "full": -1}, "int32"),
        row("integer_minus_itself", lambda x: x - x, {"subtract": 1, "full": -1}, "uint8"),
        row("same_sides", lambda c, x: ops.where(c, x, x), {"where": 1}, "bool float32"),
        row("true", lambda x, y: ops.where(True, x, y), {"where": 1}),
        row("false", lambda x, y: ops.where(fill(0, 3, dtype="bool"), x, y), 2),
        stays("float_times_zero", lambda x: x * 0),
        stays("integer_times_three", lambda x: x * 3, "int32"),
        stays("integers", lambda x, y: x * y - y, "int32"),
        stays("float_minus_itself", lambda x: x - x),
        stays("unknown_condition", lambda c, x, y: ops.where(c, x, y), "bool float32"),
        stays("smaller_side", lambda x, y: ops.where(True, x, y), "[3] [4,3]"),
        stays("literal_side", lambda x: ops.where(True, 2, x)),
    )
    def test_known_results(self, case: Row) -> None:
        self.check(case, "AlgebraicSimplify", all_equal=True)

    @rows(
        row("transposes", lambda x: swap(ops.transpose(x, [1, 0, 2])), 1, "[3,3,3]"),
        row("reshapes", lambda x: ops.reshape(ops.reshape(x, [12]), [2, 6]), {"reshape": 1}),
        row("broadcasts", lambda x: ops.broadcast_to(ops.broadcast_to(x, [3]), [2, 3]), 1, "[1]"),
        row("slices", lambda x: x[1:, ::2][::2, 1:], {"slice": 1}, "[7,8]"),
        row("reversed_to_the_start", lambda x: x[:5][::-1], {"slice": 1}, "[7]"),
        row("reversed_before_the_start", lambda x: x[1:][::-1], {"slice": 1}, "[7]"),
        row("empty", lambda x: [-x, x[::-1][7:]], {"slice": 1}, "[7]"),
        stays("one_slice", lambda x: (-x)[1:]),
    )
    def test_layout(self, case: Row) -> None:
        self.check(case, "AlgebraicSimplify", all_equal=True)


class TestFastMath(TableTest):
    @rows(
        row("plus_zero", lambda x: x + 0, {"add": 1}),
        row("times_zero", lambda x: x * 0, {"multiply": 1, "full": -1}),
        row("minus_itself", lambda x: x - x, {"subtract": 1, "full": -1}),
        row("over_three", lambda x: x / 3, {"divide": 1, "multiply": -1}),
        row("factors", lambda x: 7 * (x * 0.3), {"multiply": 1}),
        row("log_of_exp", lambda x: ops.log(ops.exp(x)), 2),
        stays("values", lambda x, y: (x + y) * y / x - y),
        stays("plus_one", lambda x: x + 1),
        stays("over_zero", lambda x: x / 0),
        stays("reciprocal_overflows", lambda x: x / 1e-40),
        stays("reciprocal_is_subnormal", lambda x: x / 3e38),
        stays("one_factor", lambda x, y: (x + 3) * 2 + x * y * 2),
        stays("integer_factors", lambda x: x * 100 * 3, "int8"),
        stays("factors_overflow", lambda x: x * 1e-30 * 1e-30),
        stays("log_of_integer_exp", lambda x: ops.log(ops.exp(x)), "int32"),
    )
    def test_identities(self, case: Row) -> None:
        self.check(case, "FastMath")
