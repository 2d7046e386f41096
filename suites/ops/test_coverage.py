"""The suite is complete: a new op, or a newly legal dtype, fails here until it has cases."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from opgauge import Graph, OpgaugeError, grad, parse
from opgauge.compiler.ops import OPS, Op
from opgauge.suites.ops.table import COMPLEX, EVERY, FLOATS, OpCase, gathered
from opgauge.suites.ops.test_errors import MISUSES, refusal

pytestmark = pytest.mark.opgauge(once=True)


@cache
def all_cases() -> dict[str, list[OpCase]]:
    cases = defaultdict(list)
    for case in gathered("CASES"):
        cases[case.op].append(case)
    return cases


def lacking(has: Callable[[Op, Sequence[OpCase]], object]) -> list[str]:
    """The ops that fail a test. ONNX's have a suite of their own, and so do a user's."""
    ours = [op for op in OPS.values() if type(op).__module__.startswith("opgauge.compiler.")]
    native = [op for op in ours if not op.name.startswith("onnx.")]
    return [op.name for op in native if not has(op, all_cases()[op.name])]


def built(case: OpCase, dtype: str) -> Graph:
    return case.graph(case.arrays(dtype, np.random.default_rng(0)), dtype)


def test_every_op_has_cases() -> None:
    assert lacking(lambda op, cases: cases) == []


def test_every_legal_dtype_has_a_case() -> None:
    def is_legal(case: OpCase, dtype: str) -> bool:
        try:
            return bool(built(replace(case, prepare=None), dtype))
        except OpgaugeError:
            return False

    missing = [
        f"{name}-{dtype}"
        for name, cases in all_cases().items()
        for dtype in {*EVERY, *COMPLEX}.difference(*(case.dtypes for case in cases))
        if cases and is_legal(cases[0], dtype)
    ]
    assert missing == []


def test_every_op_meets_strided_operands() -> None:
    assert lacking(lambda op, cs: not op.operands or any(c.data == "strided" for c in cs)) == []


def test_every_op_meets_edge_values() -> None:
    def has_edges(op: Op, cases: Sequence[OpCase]) -> bool:
        return not op.operands or any({c.data, c.name} & {"edges", "specials"} for c in cases)

    assert lacking(has_edges) == []


def test_every_op_refuses_misuse() -> None:
    def refuses(op: Op, cases: Sequence[OpCase]) -> bool:
        if any(op.name == row[0] for row in MISUSES):
            return True
        if op.elementwise and (op.variadic or len(op.operands) > 1):
            shapes = [("int32" if "int32" in cases[0].dtypes else "float32", n) for n in (2, 3, 4)]
            operands = shapes[: 2 if op.variadic else len(op.operands)]
            return "do not broadcast" in refusal(op.name, operands, {})
        # All that can be wrong with the one operand of a pointwise op is that it is missing.
        pointwise = op.elementwise or op.family == "unary"
        return pointwise and "wrong number of operands" in refusal(op.name, [], {})

    assert lacking(refuses) == []


def test_every_case_survives_the_text_form() -> None:
    def round_trips(op: Op, cases: Sequence[OpCase]) -> bool:
        graphs = [built(case, case.dtypes[0]) for case in cases]
        return all(parse(str(graph)) == graph for graph in graphs)

    assert lacking(round_trips) == []


def test_every_float_op_has_a_gradient() -> None:
    def differentiates(op: Op, cases: Sequence[OpCase]) -> bool:
        for graph in (
            built(c, d)
            for c in cases[:1]
            if c.gradients is not False
            for d in c.dtypes
            if d in FLOATS
        ):
            floats = [x.type for x in graph.inputs if x.dtype.name in FLOATS]
            smooth = floats and graph.outputs[0].dtype.name in FLOATS
            if smooth and [x.type for x in grad(graph).outputs] != floats:
                return False
        return True

    assert lacking(differentiates) == []
