"""Which programs and data ONNX gives one meaning. Nothing else may be held against a pass."""

from collections.abc import Sequence

import numpy as np
from onnx import ModelProto

from opgauge.compiler.ir import Array, Graph, Node, Value
from opgauge.compiler.ir.types import F64, is_float, is_integer
from opgauge.compiler.onnx.exporter import serialised
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.onnx.definition import PREFIX
from opgauge.compiler.ops.onnx.nodes import Function
from opgauge.compiler.ops.onnx.reduction import FOLDS
from opgauge.compiler.ops.onnx.upgrading import opset_of
from opgauge.compiler.ops.reference import DATA_ERRORS, evaluate, evaluate_all, evaluate_node
from opgauge.errors import OpgaugeError
from opgauge.harness.isolation.workers import Died, Raised
from opgauge.harness.outside.bridge import is_in_range
from opgauge.harness.outside.onnx.masks import is_mask, is_padding
from opgauge.harness.outside.onnx.runtime import run_apart

# ONNX does not say where these rank a NaN.
ORDERING = {"ArgMax", "ArgMin", "TopK", "Hardmax", "MaxPool", "GlobalMaxPool", "QuantizeLinear"}
# Nor whether these wrap around, saturate or go through floats when an integer overflows.
WIDENING = {"Pow", "Gemm", *(f"Reduce{name}" for name in FOLDS.keys() - {"Max", "Min"})}


def defines(graph: Graph, feeds: Sequence[Array]) -> bool:
    """Whether ONNX says what the graph gives on this data."""
    plain = all(is_float(x.dtype) for node in graph.nodes for x in (*node.values, *node.outputs))
    if plain and ORDERING.isdisjoint(node.op.removeprefix(PREFIX) for node in graph.nodes):
        return True
    try:
        values = evaluate_all(graph, feeds)
    except DATA_ERRORS:
        return False
    with np.errstate(all="ignore"):
        return not any(_undefined(n, [values[x] for x in n.values]) for n in graph.nodes)


def _undefined(node: Node, operands: Sequence[Array]) -> bool:
    if not node.op.startswith(PREFIX) or not operands:
        return False
    op_type, x, result = node.op.removeprefix(PREFIX), operands[0], node.output.dtype
    if op_type in ORDERING:
        return bool(np.isnan(x).any())
    if op_type.startswith("Scatter") and node.attrs.get("reduction", "none") == "none":
        return _writes_twice(node, operands)
    if not is_integer(result):
        return False
    limits = np.iinfo(result)
    if op_type in ("Div", "Mod"):
        overflows = (x == limits.min) & (operands[1].astype(F64) == -1)
        return bool(overflows.any() or (operands[1] == 0).any())
    if op_type in ("Cast", "CastLike") and is_float(x.dtype):
        return not is_in_range(x, result)
    if op_type in WIDENING:
        real = [x.astype(F64) for x in operands]
        (exact,) = evaluate_node(node, [*real[:1], *operands[1:]] if "Reduce" in op_type else real)
        fits = (exact >= max(limits.min, -(2**53))) & (exact <= min(limits.max, 2**53))
        return not (fits & (exact == np.trunc(exact))).all()
    return False


def _writes_twice(node: Node, operands: Sequence[Array]) -> bool:
    x, indices, updates = operands
    (marked,) = evaluate_node(node, [np.zeros(x.shape), indices, np.ones(updates.shape)])
    return bool(marked.sum() < updates.size)


def suits(graph: Graph, feeds: Sequence[Array]) -> bool:
    """Whether each input or constant of integers that is called a mask holds one."""
    constants = ((n.output, n.attrs["value"]) for n in graph.nodes if n.op == "constant")
    given = (*zip(graph.inputs, feeds), *((v, x) for v, x in constants if x.ndim > 1))
    masks = (x for v, x in given if is_integer(v.dtype) and is_mask(v.name or ""))
    return all(map(is_padding, masks))


def runs(graph: Graph, model: ModelProto) -> bool:
    """Whether the graph is valid ONNX, and ONNX Runtime reads it as we do.

    The checker alone passes many models that no runtime can run.
    """
    if any(node.attrs.get("epsilon", 0) < 0 for node in graph.nodes):
        return False  # no schema forbids it, but it has no meaning
    if any(x.ndim for node in graph.nodes if node.op == PREFIX + "Range" for x in node.values):
        return False  # the checker sees this only once a pass has folded the operand
    try:
        if any(_means_another_body(node, opset_of(model)) for node in graph.nodes):
            return False
        feeds = next((f for f in (_probe(graph, 1), _probe(graph, 0)) if defines(graph, f)), None)
        if feeds is None:
            return False
        theirs = run_apart(serialised(model), dict(zip(map(graph.names.get, graph.inputs), feeds)))
    except (OpgaugeError, Raised, Died):
        return False
    return all(map(_roughly_equal, evaluate(graph, feeds), theirs))


def _means_another_body(node: Node, opset: int) -> bool:
    """An op that an edit brought in has the newest function body, and the model's may be older."""
    if not isinstance(op := OPS[node.op], Function) or op.opset(node.attrs) == opset:
        return False
    ours, theirs = (op.expansion(node.values, {**node.attrs, **x}) for x in ({}, {"opset": opset}))
    return ours.structure != theirs.structure


def _probe(graph: Graph, integer: int) -> list[Array]:
    """Mild data. Integers may be divisors or indices, so all are `integer`."""
    bound = bound_inputs(graph)

    def data(x: Value) -> Array:
        ramp = np.linspace(0.3, 0.9, x.size).reshape(x.shape)
        return np.asarray(ramp if is_float(x.dtype) else np.full(x.shape, integer)).astype(x.dtype)

    return [bound[x] if x in bound else data(x) for x in graph.inputs]


def bound_inputs(graph: Graph) -> dict[Value, Array]:
    """The inputs that directly decide a shape, with the data that they must have."""
    pairs = (pair for n in graph.nodes for pair in zip(n.values, n.attrs.get("known", ())))
    return {x: data for x, data in pairs if x.node is None and data is not None}


def _roughly_equal(ours: Array, theirs: Array) -> bool:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    a, b = ours.astype(F64), theirs.astype(F64)
    scale = abs(a[np.isfinite(a)]).max(initial=1)
    return np.allclose(a, b, rtol=0.02, atol=0.02 * scale, equal_nan=True)
