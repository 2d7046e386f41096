"""Passes that remove no-ops, dead ops and duplicates."""

import numpy as np
import pytest

from opgauge import ops
from opgauge.suites.passes.table import (
    Row,
    TableTest,
    and_dead,
    fill,
    given,
    row,
    rows,
    stays,
)

pytestmark = pytest.mark.opgauge(sample=20)


class TestRemoveIdentity(TableTest):
    @rows(
        row("cast", lambda x: ops.cast(x, "float32"), {"cast": 1}),
        row("reshape", lambda x: ops.reshape(x, [4, -1]), {"reshape": 1}),
        row("broadcast", lambda x: ops.broadcast_to(x, [4, 3]), {"broadcast_to": 1}),
        row("concatenate", lambda x: ops.concatenate([x], 1), {"concatenate": 1}),
        row("split", lambda x: ops.split(x, 1), {"split": 1}),
        row("transpose", lambda x: ops.transpose(x, [0, 1]), {"transpose": 1}, "[3,3]"),
        row("slice", lambda x: x[0:4, :9], {"slice": 1}),
        row("reversal_of_one", lambda x: x[::-1], {"slice": 1}, "[1,3]"),
        row("scale", lambda x: ops.scale(x, 1, 0), {"scale": 1}),
        row("dead", lambda x: and_dead(-x, ops.identity(abs(x))), {"identity": 1}),
        stays("other_dtype", lambda x: ops.cast(x, "float64")),
        stays("other_shape", lambda x: ops.reshape(x, [3, 4])),
        stays("sum_of_two", lambda x, y: ops.add_n([x, y])),
        stays("square_transpose", lambda x: x.T, "[3,3]"),
        stays("part", lambda x: x[1:]),
        stays("reversal", lambda x: x[::-1], "[2,3]"),
        stays("scale_by_two", lambda x: ops.scale(x, 2)),
        stays("scale_with_bias", lambda x: ops.scale(x, 1, 1)),
        stays("scale_to_float", lambda x: ops.scale(x, 1.0), "int32"),
    )
    def test_copies(self, case: Row) -> None:
        self.check(case, "RemoveIdentity", all_equal=True)

    @rows(
        row("times_one", lambda x: x * 1, {"multiply": 1}),
        row("one_times", lambda x: 1.0 * x, {"multiply": 1}),
        row("times_ones", lambda x: x * fill(1, 3), {"multiply": 1, "full": 1}),
        row("over_one", lambda x: x / 1, {"divide": 1}),
        row("first_power", lambda x: x**1, {"power": 1}),
        row("minus_zero", lambda x: x - 0, {"subtract": 1}),
        row("plus_negative_zero", lambda x: x + -0.0, {"add": 1}),
        row("integer_zeros", lambda x: ((x + 0) | 0) ^ 0, 3, "int32"),
        row("shifts", lambda x: x << 0 >> 0, 2, "int8"),
        row("all_bits", lambda x: x & 255, 1, "uint8"),
        stays("plus_zero", lambda x: x + 0),
        stays("minus_negative_zero", lambda x: x - -0.0),
        stays("one_over", lambda x: 1 / x),
        stays("promotes", lambda x: x * 1.0, "int32"),
        stays("broadcasts", lambda x: x * fill(1, 2, 4, 3)),
        stays("two_values", lambda x, y: x * y),
    )
    def test_neutral_operands(self, case: Row) -> None:
        self.check(case, "RemoveIdentity", all_equal=True)

    @rows(
        row("kept_axis", lambda x: ops.sum(x, 1, keepdims=True), {"sum": 1}, "[4,1]"),
        row("dropped_axis", lambda x: ops.mean(x, 0), {"mean": 1, "reshape": -1}, "[1,3]"),
        stays("longer_axis", lambda x: ops.max(x), "[1,3]"),
        stays("empty_axis", lambda x: ops.sum(x, 0), "[0,3]"),
        stays("widens", lambda x: ops.sum(x, 0), "int8[1,3]"),
        stays("complex_product", lambda x: ops.prod(x, 0), "complex64[1,3]"),
        stays("variance", lambda x: ops.var(x, 0), "[1,3]"),
    )
    def test_reductions(self, case: Row) -> None:
        self.check(case, "RemoveIdentity")


class TestDeadCode(TableTest):
    @rows(
        row("chain", lambda x: and_dead(-x, ops.exp(abs(x))), {"exp": 1, "absolute": 1}),
        row("reader_of_an_output", lambda x: given(-x, lambda y: and_dead(y, y + y)), {"add": 1}),
        stays("one_result_of_two", lambda x: ops.split(x, 2)[1]),
    )
    def test_removes(self, case: Row) -> None:
        self.check(case, "DeadCodeEliminate", all_equal=True)


class TestDuplicates(TableTest):
    @rows(
        row("chains", lambda x: ops.exp(-x) / ops.exp(-x), {"exp": 1, "negative": 1}),
        row("commuted_literal", lambda x: (x * 2) - (2 * x), {"multiply": 1}),
        row("several_results", lambda x: ops.split(x, 2)[0] - ops.split(x, 2)[1], {"split": 1}),
        row("constants", lambda x: (x + np.arange(3.0)) * np.arange(3.0), {"constant": 1}),
        row("two_outputs", lambda x, y: [x + y, y + x], {"add": 1, "identity": -1}),
        row("one_output_twice", lambda x: [and_dead(-x, -x)] * 2, {"negative": 1}),
        row("copy_fetched_twice", lambda x: [-x, *[-x] * 2], {"negative": 1, "identity": -1}),
        row(
            "beside_random",
            lambda x: [-x * -x, *(ops.random_uniform([3], seed=1) for _ in "12")],
            {"negative": 1},
        ),
        stays("order_matters", lambda x, y: (x - y) * (y - x)),
        stays("repeated_operand", lambda x, y: (x + y) * (x + x)),
        stays("signed_zeros", lambda x: ops.copysign(x, 0.0) + ops.copysign(x, -0.0)),
        stays("integer_and_float", lambda x: (x + 1) * (x + 1.0), "int32"),
        stays("other_axis", lambda x: ops.max(x, 0) - ops.max(x, 1), "[3,3]"),
        stays("other_constant", lambda x: (x + np.arange(3.0)) * np.ones(3)),
        stays("random", lambda: [ops.random_uniform([3], seed=1) for _ in "12"]),
    )
    def test_any_op(self, case: Row) -> None:
        self.check(case, "CSE")

    @rows(
        row("equal", lambda x: (x + fill(2, 3)) * fill(2, 3), {"full": 1}),
        stays("signed_zeros", lambda x: ops.copysign(x, fill(0.0)) + ops.copysign(x, fill(-0.0))),
        stays("other_dtype", lambda x: (x + fill(2, 3)) * fill(2, 3, dtype="float64")),
        stays("not_fills", lambda x: -x * -x),
    )
    def test_fills(self, case: Row) -> None:
        self.check(case, "FillConstantFolding", all_equal=True)
