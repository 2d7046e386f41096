"""Passes that add and merge casts."""

from collections.abc import Callable
from functools import reduce

import pytest

from opgauge import Value, ops
from opgauge.suites.passes.table import (
    Row,
    TableTest,
    also,
    row,
    rows,
    stays,
)

pytestmark = pytest.mark.opgauge(sample=20)


def through(*dtypes: str) -> Callable[[Value], Value]:
    return lambda x: reduce(ops.cast, dtypes, x)


class TestCastCollapsing(TableTest):
    @rows(
        row("wider_float", through("float64", "float32"), 2),
        row("wider_then_narrower", through("float64", "float16"), 1),
        row("bfloat16_in_float32", through("float32", "float64"), 1, "bfloat16"),
        row("integer_in_float", through("float32", "int32"), 1, "int16"),
        row("byte_in_bfloat16", through("bfloat16", "float32"), 1, "uint8"),
        row("unsigned_in_signed", through("int16", "float32"), 1, "uint8"),
        row("from_bool", through("int8", "float32"), 1, "bool"),
        row("wider_complex", through("complex128", "complex64"), 2, "complex64"),
        row("wraps_twice", through("int16", "uint8"), 1, "int64"),
        row("wraps_to_one_width", through("uint16", "int16"), 1, "int32"),
        row("fetched", lambda x: also(ops.cast(x, "float64"), through("float32")), 1),
        stays("fewer_digits", through("bfloat16", "float32"), "float16"),
        stays("less_range", through("float16", "float32"), "bfloat16"),
        stays("int64_in_float64", through("float64", "int64"), "int64"),
        stays("int16_in_float16", through("float16", "float32"), "int16"),
        stays("drops_the_imaginary_part", through("float64", "complex64"), "complex64"),
        stays("through_bool", through("bool", "int8"), "int8"),
        stays("truncates", through("int32", "bool")),
        stays("truncates_to_integer", through("int64", "int32")),
        stays("loses_the_sign", through("uint8", "int32"), "int8"),
        stays("wraps_before_bool", through("int8", "bool"), "int32"),
    )
    def test_merges(self, case: Row) -> None:
        self.check(case, "CastCollapsing", all_equal=True)


class TestAutoCast(TableTest):
    @rows(
        row("sum", lambda x: ops.sum(x, 0), {"cast": -2}, "float16"),
        row("softmax", lambda x: ops.softmax(x), {"cast": -2}, "bfloat16"),
        row("matmul", lambda x, y: x @ y, {"cast": -3}, "float16[3,3]"),
        row("rounded_literal", lambda x: x % 0.1, {"cast": -2}, "float16"),
        stays("float32", lambda x: ops.exp(x)),
        stays("exact_op", lambda x, y: x + y, "float16"),
    )
    def test_widens(self, case: Row) -> None:
        self.check(case, "AutoCast")
