"""An op's bounds follow from its numerical class, and never from its name."""

import copy
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

from opgauge import NetBuilder, OpgaugeError, from_onnx, ops
from opgauge.compiler.ir import Graph, Value
from opgauge.compiler.ops import OPS, SHIPPED
from opgauge.errors import UnsupportedError
from opgauge.harness.oracle import Expectation
from opgauge.suites.ops.table import gathered

LOOSE = ("reassociate", "contract", "signed_zeros", "subnormals")


def bounds(graph, feeds, freedoms):
    found = []
    for x in Expectation(graph, feeds).estimates(freedoms):
        arrays = x.centre, x.spread, x.exact, x.reach, *(x.others or ())
        found.append([np.asarray(each).tobytes() for each in arrays] + [x.unsigned_zero, x.risky])
    return found


@pytest.fixture
def compare(monkeypatch):
    def renamed(graph, suffix):
        """With a rounding before each float input, so that errors have to be carried."""
        inputs = [Value(x.type, f"x{i}") for i, x in enumerate(graph.inputs)]
        made = {x: y * 1.0 if x.dtype.kind == "f" else y for x, y in zip(graph.inputs, inputs)}
        for node in graph.nodes:
            op = copy.copy(OPS[node.op])
            if suffix:
                op.name += suffix
                monkeypatch.setitem(OPS, op.name, op)
            operands = [made[x] if isinstance(x, Value) else x for x in node.inputs]
            twin = type(node)(op.name, operands, node.attrs, [x.type for x in node.outputs])
            made.update(zip(node.outputs, twin.outputs))
        return Graph.of(inputs, [made[x] for x in graph.outputs])

    def run(graph, feeds):
        for freedoms in ((), LOOSE):
            original, twin = (bounds(renamed(graph, x), feeds, freedoms) for x in ("", "_twin"))
            assert original == twin, f"{freedoms}\n{graph}"
        return {node.op for node in graph.nodes}

    return run


def test_a_copy_of_any_op_has_the_same_bounds(compare):
    tried, seen = set(), Counter()
    for case in gathered("CASES"):
        seen[kind := (case.op, case.data == "edges")] += 1
        if seen[kind] == 1:
            dtype = "float32" if "float32" in case.dtypes else case.dtypes[0]
            feeds = case.arrays(dtype, np.random.default_rng(0))
            tried |= compare(case.graph(feeds, dtype), feeds)
    assert tried >= SHIPPED


def test_so_has_a_copy_of_an_onnx_op(compare):
    onnx = pytest.importorskip("onnx")
    from opgauge.harness.outside.onnx.node_cases import _archive, array_of, node_cases

    tried = set()
    for name, case in node_cases().items():
        if case.op and case.data_sets and f"onnx.{case.op}" not in tried:
            model = onnx.load_from_string(_archive().read(name))
            data = onnx.GraphProto.FromString(_archive().read(f"{name}/0")).initializer
            with suppress(UnsupportedError):
                feeds = list(map(array_of, data))[: -len(model.graph.output)]
                tried |= compare(from_onnx(model, feeds), feeds)
    assert len(tried) > 140


class TestOwnOps:
    @pytest.fixture
    def judge(self, monkeypatch):
        def run(function, x, actual, **members):
            members = {"name": "own", "elementwise": True, "infer": lambda _, x: x.type, **members}
            op = type("Own", (ops.Op,), {"reference": staticmethod(function), **members})()
            monkeypatch.setitem(OPS, "own", op)
            builder = NetBuilder()
            graph = builder.build(op(builder.create_input(x.dtype, x.shape)))
            return Expectation(graph, [x]).judge(actual)

        return run

    @pytest.mark.parametrize(
        ("numerics", "places"), [("exact", 0), ("rounded", 1), ("approximate", 5), (None, 7)]
    )
    def test_the_class_sets_the_error(self, judge, numerics, places):
        x = np.float32([4])
        for off in (places, places + 1):
            result = x / 4 + np.float32(off * 2.0**-23)
            assert judge(lambda x: x / 4, x, result, numerics=numerics).ok == (off == places)

    @pytest.mark.parametrize("function", [lambda x: np.maximum(x, 0), np.floor])
    def test_a_pick_or_a_step_is_found_by_probing(self, judge, function):
        x = np.float32([3])
        assert not judge(function, x, np.nextafter(x, x + 1)).ok

    def test_an_unknown_class_is_refused(self):
        op = copy.copy(ops.sqrt)
        op.name, op.numerics = "root", "round"
        with pytest.raises(OpgaugeError, match="did you mean 'rounded'"):
            ops.define(op)
