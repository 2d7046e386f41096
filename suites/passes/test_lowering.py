"""Passes that bring ops closer to what a target runs."""

import pytest

from opgauge import ops
from opgauge.suites.passes.table import Row, TableTest, row, rows, stays

pytestmark = pytest.mark.opgauge(sample=20)

ADDED = {"reshape": -1, "sum": -1}


class TestDecomposer(TableTest):
    @rows(
        row("relu", lambda x: ops.relu(x), {"relu": 1, "maximum": -1, "full": -1}),
        row("softmax", lambda x: ops.softmax(x), -4),
        row(
            "nested",
            lambda x: ops.mean(x, 0),
            {"mean": 1, "sum": -1, "divide": -1, "cast": -2},
            "float16",
        ),
        row("several_results", lambda x: ops.split(x, 2), {"split": 1, "slice": -2}),
        row("one_result_read", lambda x: ops.split(x, 2)[1], {"split": 1, "slice": -1}),
        stays("primitives", lambda x: ops.sum(ops.exp(x))),
        stays("library_call", lambda x, y, c: ops.gemm(x, y, c), "[3,3]"),
    )
    def test_decomposes(self, case: Row) -> None:
        self.check(case, "Decomposer")


class TestLibraryCalls(TableTest):
    @rows(
        row("float_matmul", lambda x, y: x @ y, {}, "[3,3]"),
        stays("integer_matmul", lambda x, y: x @ y, "int32[3,3]"),
        stays("only_a_library_call", lambda x: ops.sort(x)),
    )
    def test_marks(self, case: Row) -> None:
        self.check(case, "TransToCustomCallPass")

    @rows(
        row("many_terms", lambda x, y: x @ y, {}, "[2,2049] [2049,2]"),
        row("transposed_terms", lambda x, y: ops.matmul(x, y, True), {}, "[2049,2]"),
        row("many_products", lambda x: [x @ x for _ in range(13)], {}, "[3,3]"),
        stays("other_calls", lambda x: ops.sort(x) @ ops.constant([1.0, 2.0, 3.0], "float32")),
        stays("few_terms", lambda x, y: x @ y, "[2,2048] [2048,2]"),
        stays("few_products", lambda x: [x @ x for _ in range(12)], "[3,3]"),
    )
    def test_marks_large_calls(self, case: Row) -> None:
        self.check(case, "LargeCallsPass")

    # The pass is for CPU kernels, and a simulator would need a million threads for this result.
    @pytest.mark.opgauge(targets=("reference", "cpu", "numba"))
    @rows(row("large", lambda x, y: x @ y, {}, "[1024,513] [513,1024]", neighbours=0))
    def test_marks_a_large_product(self, case: Row) -> None:
        self.check(case, "LargeCallsPass")


class TestShapes(TableTest):
    @rows(
        row("one_operand", lambda x, y: x - y, {"broadcast_to": -1}, "[4,3] [3]"),
        row("both", lambda x, y: ops.where(x > 0, 2, y), {"broadcast_to": -2}, "[4,1] [3]"),
        stays("equal_shapes", lambda x, y: x * y + 1),
    )
    def test_auto_broadcast(self, case: Row) -> None:
        self.check(case, "AutoBroadcast", all_equal=True)

    @rows(
        row("scalar_input", lambda x, y: x - y, {"reshape": -1}, "[4,3] []"),
        row("reduced", lambda x: ops.where(x > 0, ops.max(x), 2), {"reshape": -1}),
        stays("only_scalars", lambda x, y: x + y, "[]"),
        stays("only_arrays", lambda x, y: x + y * 2),
    )
    def test_expand_zero_dim(self, case: Row) -> None:
        self.check(case, "ExpandZeroDim", all_equal=True)


class TestReduceSplit(TableTest):
    @rows(
        row("leading_axes", lambda x: ops.sum(x, [0, 1]), ADDED, "[50,24,3]"),
        row("middle_axis", lambda x: ops.sum(x, 1), ADDED, "int8[2,1025,3]"),
        row("even", lambda x: ops.sum(x), ADDED, "[1042]"),
        row("keepdims", lambda x: ops.max(x, keepdims=True), {"reshape": -2, "max": -1}, "[40,40]"),
        stays("short", lambda x: ops.sum(x, 0), "[1024,3]"),
        stays("prime", lambda x: ops.sum(x), "[1031]"),
        stays("axes_apart", lambda x: ops.sum(x, [0, 2]), "[40,2,40]"),
        stays("float16", lambda x: ops.sum(x), "float16[1200]"),
    )
    def test_splits(self, case: Row) -> None:
        self.check(case, "ReduceSplit")
