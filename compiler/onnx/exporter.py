"""Graphs as ONNX models. The graph attributes that `from_onnx` sets say how to write them."""

from collections.abc import Mapping, Sequence

import onnx
from google.protobuf.message import EncodeError  # type: ignore[import-untyped,unused-ignore]
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

from opgauge.compiler.ir import Array, Graph, Node, Value
from opgauge.compiler.ir.collector import collector_paused
from opgauge.compiler.onnx.importer import ABOUT, first_output
from opgauge.compiler.onnx.translation import translate
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.onnx.definition import PREFIX
from opgauge.compiler.ops.onnx.nodes import Older, is_older
from opgauge.compiler.ops.onnx.opaque import Opaque
from opgauge.compiler.ops.onnx.protos import ELEMENT_TYPES, INVALID, brief, node_proto
from opgauge.errors import OpgaugeError, UnsupportedError

DEFAULT_OPSET = 20
# ONNX's checker needs the data of a tensor that may decide a shape, and none is longer than this.
WEIGHTS = 2**14


def to_onnx(graph: Graph) -> ModelProto:
    """A valid model that computes `graph`. An `onnx.*` op becomes exactly its own node."""
    if not isinstance(graph, Graph):
        raise OpgaugeError(f"to_onnx takes a Graph, not a {type(graph).__name__}")
    with collector_paused():
        translated = translate(graph)
        try:
            return _write(graph if translated is graph else translated.replace(attrs=graph.attrs))
        except INVALID as error:
            raise UnsupportedError(f"ONNX cannot express the graph: {brief(error)}") from None
        except (TypeError, ValueError, AttributeError) as error:  # text can give any attributes
            problem = f"a name or an attribute of graph {graph.name!r} cannot be written as ONNX"
            raise OpgaugeError(f"{problem}: {brief(error)}") from None


def _write(graph: Graph) -> ModelProto:
    """Each of ONNX's tools copies the whole model, so the weights are inputs until the end."""
    names, attrs = graph.names, graph.attrs
    opset = attrs.get("opset") or _opset(graph)
    opsets = [helper.make_opsetid("", opset)]
    version = max(attrs.get("ir_version", 0), helper.find_min_ir_version_for(opsets), 4)
    domains = {_domain(n): n.attrs.get("opset", 1) for n in graph.nodes if _domain(n)}
    opsets += [helper.make_opsetid(*x) for x in (domains | dict(attrs.get("domains", ()))).items()]
    about = {key: item for key, item in attrs.get("about", ()) if key in ABOUT}
    model = ModelProto(ir_version=version, opset_import=opsets, **about)
    helper.set_model_props(model, dict(attrs.get("metadata", ())))
    body, symbols = model.graph, _symbols(graph)
    body.name = graph.name or "main"
    body.node.extend(_node(node, names, opset) for node in graph.nodes if node.op != "constant")
    node_names = dict(attrs.get("node_names", ()))
    for node in body.node if node_names else ():
        node.name = node_names.get(first_output(node), "")
    _write_outputs(graph, body, sized=not symbols)

    constants = {n.output: n.attrs["value"] for n in graph.nodes if n.op == "constant"}
    stored: dict[Value, Array] = {**constants, **defaults(graph)}
    overridable = {*attrs.get("overridable", ())}
    inputs = dict.fromkeys([*graph.inputs, *(x for x in constants if x.name in overridable)])
    weights = dict.fromkeys(x for x in stored if x.size > WEIGHTS)
    body.input.extend(_info(names[x], x, symbols.get(x, x.shape)) for x in inputs | weights)
    light = (numpy_helper.from_array(stored[x], names[x]) for x in stored if x not in weights)
    body.initializer.extend(light)
    onnx.checker.check_model(model, full_check=True)
    if symbols or attrs.get("value_info"):
        model = onnx.shape_inference.infer_shapes(model)
        if not attrs.get("value_info"):
            del model.graph.value_info[:]
    if weights:
        del model.graph.input[len(inputs) :], model.graph.initializer[:]
        for x, array in stored.items():
            model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, names[x]))
    return model


def _write_outputs(graph: Graph, body: onnx.GraphProto, sized: bool) -> None:
    taken, written = {*graph.names.values()}, set()
    for position, x in enumerate(graph.outputs):
        name = graph.names[x]
        if x in written:  # an output's name must be unique
            while name in taken:
                name += f"_{position}"
            body.node.append(helper.make_node("Identity", [graph.names[x]], [name]))
        taken.add(name)
        written.add(x)
        body.output.append(_info(name, x, x.shape if sized else [None] * x.ndim))


def defaults(graph: Graph) -> dict[Value, Array]:
    """The initializer of each input that has one."""
    given = dict(graph.attrs.get("defaults", ()))
    named = {x: given[x.name] for x in graph.inputs if x.name in given}
    return {x: array for x, array in named.items() if (array.dtype, array.shape) == x.type}


def _symbols(graph: Graph) -> dict[Value, list[int | str | None]]:
    """The shapes of the inputs that have symbolic sizes. One name stands for only one size."""
    named = dict(graph.attrs.get("symbolic", ()))
    sizes: dict[str, int] = {}

    def dim(x: Value, axis: int, symbol: str | None) -> int | str | None:
        if not symbol or sizes.setdefault(symbol, x.shape[axis]) != x.shape[axis]:
            return x.shape[axis]
        return None if symbol == f"{x.name}:{axis}" else symbol

    return {
        x: [dim(x, *each) for each in enumerate(named[x.name])]
        for x in graph.inputs
        if x.name in named and len(named[x.name]) == x.ndim
    }


def _domain(node: Node) -> str:
    return op.domain if isinstance(op := OPS[node.op], Opaque) else ""


def _node(node: Node, names: Mapping[Value, str], opset: int) -> onnx.NodeProto:
    inputs, outputs = ([names[x] for x in side] for side in (node.values, node.outputs))
    if isinstance(op := OPS[node.op], Opaque):
        return op.proto(inputs, outputs, node.attrs)
    op_type = node.op.rpartition(".")[2]
    if isinstance(op, Older) != is_older(op_type, opset):
        raise UnsupportedError(f"in opset {opset}, {op_type} is not {node.op}")
    return node_proto(op_type, inputs, outputs, node.attrs)


def _info(name: str, value: Value, shape: Sequence[int | str | None]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[value.dtype], shape)


def _opset(graph: Graph) -> int:
    """For a graph that was not imported: the usual opset, unless a node needs another."""
    if any(node.op.startswith(PREFIX + "Reduce") and "axes" in node.attrs for node in graph.nodes):
        return 17
    opset = max([DEFAULT_OPSET, *(n.attrs.get("opset", 0) for n in graph.nodes if not _domain(n))])
    for op_type in {node.op.removeprefix(PREFIX) for node in graph.nodes}:
        while onnx.defs.has(op_type) and not onnx.defs.has(op_type, opset):
            opset += 1
    return opset


def serialised(model: ModelProto) -> bytes:
    try:
        return bytes(model.SerializeToString())
    except EncodeError:
        raise UnsupportedError("the model is over protobuf's limit of 2 GB") from None
