"""Passes that fold ops into matmuls, and merge matmuls."""

from typing import Any, ClassVar

import pytest

from opgauge import Value, ops
from opgauge.suites.passes.table import (
    Row,
    TableTest,
    also,
    fill,
    given,
    row,
    rows,
    stays,
    swap,
)

pytestmark = pytest.mark.opgauge(sample=20)

SQUARE = "[3,3]"
spread, same = ops.broadcast_to, ops.identity


def copied(x: Value, times: int) -> Value:
    for _ in range(times):
        x = same(x)
    return x


class TestTransposeFoldingInput(TableTest):
    @rows(
        row("undoes_a_flag", lambda x, y: ops.matmul(x, y.T, trans_b=True), 1, SQUARE),
        row("times_itself", lambda x: x @ x.T, 1),
        row("times_a_vector", lambda x, y: x.T @ y, 1, "[4,3] [4]"),
        row("gemm", lambda x, y, c: ops.gemm(x.T, y.T, c.T), 2, SQUARE),
        row("through_a_cast", lambda x, y: ops.cast(x.T, "float32") @ y, 1, "float16 float32"),
        row("through_a_bias", lambda x, y: ops.scale(x.T, 2, 1) @ y, {"transpose": 1}),
        row("through_8_links", lambda x, y: copied(x.T, 8) @ y, {"transpose": 1}),
        row("fetched", lambda x, y: also(x.T, lambda t: t @ y), {}),
        stays("through_9_links", lambda x, y: copied(x.T, 9) @ y),
        stays("shared_link", lambda x, y: also(same(x.T), lambda t: t @ y)),
        stays("other_link", lambda x, y: ops.cumsum(x.T, 0) @ y),
        stays("batch_axis", lambda x, y: ops.transpose(x, [1, 0, 2]) @ y, "[3,3,3]"),
        stays("moves_nothing", lambda x, y: x.T @ ops.transpose(y, [0, 1]), "[3] [3,3]"),
    )
    def test_transposes(self, case: Row) -> None:
        self.check(case, "TransposeFoldingInput")

    @rows(
        row("negative", lambda x, y: x @ (y * -0.3), {"multiply": 1}, SQUARE),
        row("fill", lambda x, y: (fill(3) * x) @ y, {"multiply": 1, "full": 1}, SQUARE),
        row("with_alpha", lambda x, y: ops.matmul(x * 3, y, alpha=5), 1, SQUARE),
        row("through_a_broadcast", lambda x, y: spread(x * 3, [3, 3]) @ y, 1, "[3] [3,3]"),
        row("still_read", lambda x: given(x * 2, lambda s: s @ x + s), {}, SQUARE),
        stays("through_a_cast", lambda x, y: ops.cast(x * 0.3, "float32") @ y, "float16[3] [3]"),
        stays("narrower_operand", lambda x, y: (x * 0.3) @ y, "float16[3] [3]"),
        stays("integers", lambda x, y: (x * 100) @ y, "int8[3,3]"),
        stays("scale_that_promotes", lambda x, y: ops.scale(x, 0.5) @ y, "int32[3] float64[3]"),
        stays("by_zero", lambda x, y: (x * 0) @ y, SQUARE),
        stays("spread_number", lambda x: x @ spread(2.0, [3, 3]), "float64[3,3]"),
        stays("alpha_underflows", lambda x, y: ops.matmul(x * 1e-30, y, alpha=1e-10), SQUARE),
        stays("by_a_value", lambda x, y: (x * y) @ y, SQUARE),
        stays("sum", lambda x, y: (x + 2) @ y, SQUARE),
    )
    def test_scales(self, case: Row) -> None:
        self.check(case, "TransposeFoldingInput")

    @rows(
        row("right", lambda x, y: x @ spread(y, [2, 3, 4]), 1, "[2,4,3] [3,4]"),
        row("left", lambda x, y: spread(x, [2, 4, 3]) @ y, 1, "[1,4,3] [2,3,4]"),
        row("own_batch", lambda x, y: spread(x, [2, 5, 4, 3]) @ y, 1, "[5,4,3] [2,1,3,2]"),
        stays("makes_the_batch", lambda x, y: spread(x, [2, 4, 3]) @ y, "[4,3] [3,2]"),
        stays("makes_the_rows", lambda x, y: spread(x, [4, 3]) @ y, "[1,3] [3,2]"),
        stays("makes_the_columns", lambda x, y: x @ spread(y, [3, 2]), "[4,3] [3,1]"),
    )
    def test_broadcasts(self, case: Row) -> None:
        self.check(case, "TransposeFoldingInput")


class TestTransposeFoldingOutput(TableTest):
    @rows(
        row("transpose", lambda x, y: (x @ y).T, {"transpose": 1}, SQUARE),
        row("undoes_the_flag", lambda x, y: ops.matmul(x, y, trans_out=True).T, 1, SQUARE),
        row("through_a_cast", lambda x, y: ops.cast(x @ y, "float64").T, 1, SQUARE),
        row("factor", lambda x, y: -3 * ops.matmul(x, y, alpha=5), {"multiply": 1}, SQUARE),
        row("factor_of_a_gemm", lambda x, y, c: ops.gemm(x, y, c, beta=2) * 3, 1, SQUARE),
        row("through_a_copy", lambda x, y: same(x @ y) * 3, {"multiply": 1}, SQUARE),
        stays("fetched_transposed", lambda x, y: also(x @ y, swap), SQUARE),
        stays("fetched_scaled", lambda x, y: also(x @ y, lambda p: p * 2), SQUARE),
        stays("batch_axis", lambda x, y: ops.transpose(x @ y, [1, 0, 2]), "[3,3,3]"),
        stays("vector_operand", lambda x, y: (x @ y).T, "[3,3,3] [3]"),
        stays("transposed_gemm", lambda x, y, c: ops.gemm(x, y, c).T, SQUARE),
        stays("no_product", lambda x, y: [(x + y).T, (x - y) * 2], SQUARE),
        stays("by_a_value", lambda x, y: (x @ y) * x, SQUARE),
        stays("by_zero", lambda x, y: (x @ y) * 0, SQUARE),
        stays("integer_bias", lambda x, y, c: ops.gemm(x, y, c) * 0.5, "[3,3] [3,3] int8[3]"),
    )
    def test_folds(self, case: Row) -> None:
        self.check(case, "TransposeFoldingOutput")


class TestGemmRewriter(TableTest):
    FUSED: ClassVar = {"matmul": 1, "add": 1, "gemm": -1}

    @rows(
        row("bias", lambda x, y, c: x @ y + c, FUSED, "[4,3] [3,2] [2]"),
        row("bias_first", lambda x, y, c: c + x @ y, FUSED, "[2,4,3] [3,2] [4,1]"),
        row("flags", lambda x, y, c: ops.matmul(x, y, True, False, 3) + c, FUSED, SQUARE),
        row("integers", lambda x, y, c: x @ y + c, FUSED, "int32[3,3]"),
        row("marks", lambda x, y: x @ y, {}, SQUARE, base_passes=[]),
        stays("fetched", lambda x, y, c: also(x @ y, lambda p: p + c), SQUARE),
        stays("larger_bias", lambda x, y, c: x @ y + c, "[3,3] [3,3] [2,3,3]"),
        stays("two_products", lambda x, y: x @ y + y @ x, SQUARE),
        stays("transposed", lambda x, y, c: ops.matmul(x, y, trans_out=True) + c, SQUARE),
    )
    def test_fuses(self, case: Row) -> None:
        self.check(case, "GemmRewriter", base_passes=["TransToCustomCallPass"])


def both(x: Value, y: Value, z: Value, **flags: Any) -> list[Value]:
    return [ops.matmul(x, y, **flags), ops.matmul(x, z, **flags)]


UNMERGED = (
    stays("nothing_shared", lambda x, y, z: [x @ y, y @ z], SQUARE),
    stays("one_feeds_the_other", lambda x, y: x @ ops.relu(x @ y), SQUARE),
    stays("other_alpha", lambda x, y, z: [x @ y, ops.matmul(x, z, alpha=2)], SQUARE),
    stays("other_dtype", lambda x, y, z: both(x, y, z), "[3,3] [3,3] float64[3,3]"),
    stays("other_batch", lambda x, y, z: both(x, y, z), "[3,3] [1,3,3] [2,3,3]"),
    stays("vectors", lambda x, y, z: both(x, y, z), "[3,3] [3]"),
    stays("not_matmuls", lambda x, y, z: [x + y, x + z], SQUARE),
)


class TestSiblingMatmuls(TableTest):
    TWO: ClassVar = {"matmul": 1, "concatenate": -1, "slice": -2}

    @rows(
        row("left_shared", lambda x, y, z: both(x, y, z), TWO, "[4,3] [3,2] [3,5]"),
        row("right_shared", lambda x, y, z: [y @ x, z @ x], TWO, "[3,2] [2,4,3] [2,1,3]"),
        row("trans_b", lambda x, y, z: both(x, y, z, trans_b=True), TWO, "[4,3] [2,3] [5,3]"),
        row("trans_out", lambda x, y, z: both(x, y, z, trans_out=True), TWO, SQUARE),
        row("late_operand", lambda x, y: [ops.relu(x @ y), x @ ops.exp(y)], TWO, SQUARE),
        row("three", lambda x, y, z: [x @ y, x @ z, x @ x], -2, SQUARE),
        row("one_family_each", lambda x, y, z: [x @ y, x @ z, z @ y], TWO, SQUARE),
        row("two_layers", lambda x, y, z: both(ops.add(*both(x, y, z)), y, z), -4, SQUARE),
        *UNMERGED,
    )
    def test_dot_merger(self, case: Row) -> None:
        self.check(case, "DotMerger")

    BATCHED: ClassVar = {**TWO, "reshape": -4}

    @rows(
        row("left_shared", lambda x, y, z: both(x, y, z), BATCHED, "[4,3] [3,2]"),
        row("right_shared", lambda x, y, z: [y @ x, z @ x], BATCHED, "[2,3,5] [4,3]"),
        stays("other_width", lambda x, y, z: both(x, y, z), "[4,3] [3,2] [3,5]"),
        *UNMERGED,
    )
    def test_dense_merge(self, case: Row) -> None:
        self.check(case, "DenseMergePass")
