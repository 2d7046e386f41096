"""ONNX models as graphs, node for node."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto

from opgauge.compiler.ir import Array, Graph, Node, TensorType, Value
from opgauge.compiler.ir.collector import collector_paused
from opgauge.compiler.ir.types import DType, Shape, as_shape
from opgauge.compiler.onnx.loading import ModelLike, load
from opgauge.compiler.onnx.wellformed import wellformed
from opgauge.compiler.ops.known import binding
from opgauge.compiler.ops.onnx.definition import PREFIX, with_gaps
from opgauge.compiler.ops.onnx.nodes import lacking, read_nodes
from opgauge.compiler.ops.onnx.opaque import schemas
from opgauge.compiler.ops.onnx.protos import DOMAINS, ELEMENT_TYPES, array_of, dtype_of, initializer
from opgauge.compiler.ops.onnx.upgrading import opset_of, upgraded
from opgauge.compiler.ops.reference import Feeds, check_feed
from opgauge.errors import OpgaugeError, UnsupportedError, unknown

# What some exporters call every size that they do not know, though the sizes differ.
NAMELESS = ("", "?", "None")
ABOUT = ("producer_name", "producer_version", "domain", "model_version", "doc_string")


def from_onnx(
    model: ModelLike,
    inputs: Feeds | None = None,
    *,
    dims: Mapping[str, int] | int | None = None,
    keep_opset: bool = False,
    opaque: bool = True,
) -> Graph:
    """The graph of a model, given as a ModelProto, a path, its bytes or ONNX's text syntax.

    Shapes are static. `inputs`, or `dims` (by name, or one size for all), gives the symbolic
    sizes, and `inputs` gives the data of any input that decides a shape. An initializer that is
    also an input is a constant, unless `inputs` overrides it. An opset before 13 is converted,
    unless `keep_opset`. Without `opaque`, an op that only ONNX Runtime can run is refused.
    """
    proto = wellformed(load(model))
    data = by_name(proto.graph, inputs)
    stored = {tensor.name for tensor in proto.graph.initializer}
    fed = [info for info in proto.graph.input if info.name in data or info.name not in stored]
    shapes = {name: _shape_of(name, feed) for name, feed in data.items()}
    sizes = symbolic_sizes(fed, shapes, dims)
    named = {i.name: Value(_input_type(i, shapes.get(i.name), sizes), i.name) for i in fed}
    arrays = {named[name]: check_feed(name, named[name].type, x) for name, x in data.items()}
    return read_model(upgraded(proto, keep_opset=keep_opset), named, arrays, opaque=opaque)


def read_model(
    model: ModelProto,
    inputs: Mapping[str, Value],
    data: Mapping[Value, Array],
    *,
    opaque: bool = True,
) -> Graph:
    """The graph of a well-formed model with no functions. `inputs` stand for its inputs by name."""
    graph, opset = model.graph, opset_of(model)
    unknown_ops = (n for n in graph.node if not (opaque and (n.domain, n.op_type) in schemas()))
    if missing := lacking(unknown_ops):
        raise UnsupportedError(f"these ONNX ops are not supported: {', '.join(missing)}")
    if graph.sparse_initializer:
        raise UnsupportedError("sparse initializers are not supported")
    declared = {info.name for info in graph.input}
    values = {name: value for name, value in inputs.items() if name in declared}
    stored = [tensor for tensor in graph.initializer if tensor.name not in values]
    defaults = [(t.name, array_of(t)) for t in graph.initializer if t.name in values]
    nodes = [initializer(tensor) for tensor in stored]
    values.update((tensor.name, node.output) for tensor, node in zip(stored, nodes))
    domains = {x.domain: x.version for x in model.opset_import if x.domain not in DOMAINS}
    with binding(data), collector_paused():
        computed = read_nodes(graph.node, values, {**domains, "": opset}, opaque=opaque)
    for node in computed:
        _check_operands(node, opset)
    attrs = {
        "opset": opset,
        "ir_version": model.ir_version,
        "defaults": tuple(defaults),
        "overridable": tuple(tensor.name for tensor in stored if tensor.name in declared),
        "symbolic": tuple((i.name, symbols_of(i)) for i in graph.input if any(symbols_of(i))),
        "value_info": bool(graph.value_info),
        "domains": tuple(domains.items()),
        "node_names": tuple((first_output(node), node.name) for node in graph.node if node.name),
        "about": tuple((key, getattr(model, key)) for key in ABOUT if getattr(model, key)),
        "metadata": tuple((entry.key, entry.value) for entry in model.metadata_props),
    }
    outputs = tuple(_output(info, values) for info in graph.output)
    kept = {key: item for key, item in attrs.items() if item}
    return Graph(graph.name or "main", tuple(inputs.values()), (*nodes, *computed), outputs, kept)


def first_output(node: NodeProto) -> str:
    return next(filter(None, node.output), "")


def _check_operands(node: Node, opset: int) -> None:
    """Our ops take nearly any dtype, and would give a meaning to a model that has none."""
    op_type = node.op.removeprefix(PREFIX)
    allowed = [] if "captures" in node.attrs else _allowed_dtypes(op_type, opset)
    for position, x in enumerate(with_gaps(node.values, node.attrs) if allowed else ()):
        if x is not None and x.dtype not in allowed[min(position, len(allowed) - 1)]:
            problem = f"cannot take {x.name!r}, which is {x.dtype}"
            raise OpgaugeError(f"in opset {opset}, operand {position} of {op_type} {problem}")


@lru_cache(maxsize=1024)
def _allowed_dtypes(op_type: str, opset: int) -> list[set[DType]]:
    if not onnx.defs.has(op_type, opset):  # it is opaque or old, or ONNX Runtime has it early
        return []
    names = {d: TensorProto.DataType.Name(code).lower() for d, code in ELEMENT_TYPES.items()}
    operands = onnx.defs.get_schema(op_type, opset).inputs
    return [{d for d, name in names.items() if f"tensor({name})" in x.types} for x in operands]


def _output(info: ValueInfoProto, values: Mapping[str, Value]) -> Value:
    if info.name not in values:
        raise OpgaugeError(f"nothing in the ONNX model makes its output {info.name!r}")
    value, code = values[info.name], info.type.tensor_type.elem_type
    if code and dtype_of(code) != value.dtype:
        raise OpgaugeError(f"the output {info.name!r} is {value.dtype}, not {dtype_of(code)}")
    return value


def by_name(graph: onnx.GraphProto, inputs: Feeds | None) -> dict[str, Any]:
    names = [info.name for info in graph.input]
    if inputs is None or isinstance(inputs, Mapping):
        for name in set(inputs or ()) - {*names}:
            raise unknown("input", name, names)
        return dict(inputs or {})
    if not isinstance(inputs, list | tuple):
        raise OpgaugeError("inputs must be a list in input order or a dict by name")
    stored = {tensor.name for tensor in graph.initializer}
    needed = [name for name in names if name not in stored]
    if len(inputs) not in (len(needed), len(names)):
        raise OpgaugeError(f"the model takes the inputs {needed}, but got {len(inputs)} arrays")
    return dict(zip(needed if len(inputs) == len(needed) else names, inputs))


def symbols_of(info: ValueInfoProto) -> tuple[str | None, ...]:
    """The name of each size that is not fixed. One with no name is called `input:axis`."""
    return tuple(
        None
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (f"{info.name}:{i}" if dim.dim_param in NAMELESS else dim.dim_param)
        for i, dim in enumerate(info.type.tensor_type.shape.dim)
    )


def _shape_of(name: str, feed: Any) -> Shape:
    try:
        return tuple(np.shape(feed))
    except ValueError as error:
        raise OpgaugeError(f"input {name!r} is not an array: {error}") from None


def symbolic_sizes(
    fed: list[ValueInfoProto], shapes: Mapping[str, Shape], dims: Mapping[str, int] | int | None
) -> dict[str, int]:
    """By name from `dims`, then from the data, then the one size that `dims` gives for all."""
    symbols = {symbol for info in fed for symbol in symbols_of(info) if symbol}
    sizes = {name: _size(size) for name, size in dims.items()} if isinstance(dims, Mapping) else {}
    for name in sizes.keys() - symbols:
        if not symbols:
            raise OpgaugeError(f"dims gives {name!r}, but the model has no symbolic size")
        raise unknown("symbolic size", name, symbols)
    for info in fed:
        for symbol, size in zip(symbols_of(info), shapes.get(info.name, ())):
            if symbol:
                sizes.setdefault(symbol, size)
    if dims is None or isinstance(dims, Mapping):
        return sizes
    return dict.fromkeys(symbols, _size(dims)) | sizes


def _size(size: Any) -> int:
    if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 0:
        raise OpgaugeError(f"dims takes a size, or a dict of sizes by name, not {size!r}")
    return int(size)


def _input_type(info: ValueInfoProto, given: Shape | None, sizes: Mapping[str, int]) -> TensorType:
    what, kind = f"the input {info.name!r}", info.type.tensor_type
    if not info.type.HasField("tensor_type"):
        raise UnsupportedError(f"{what} is not a tensor")
    dtype = dtype_of(kind.elem_type)
    if not kind.HasField("shape"):
        if given is None:
            raise OpgaugeError(f"{what} has no shape; give its data in `inputs`")
        return TensorType(dtype, given)
    symbols = symbols_of(info)
    if given is not None and len(given) != len(symbols):
        raise OpgaugeError(f"{what} has rank {len(symbols)}, but got the shape {list(given)}")
    for symbol in symbols:
        if symbol and symbol not in sizes:
            fix = f"give its data in `inputs`, or call from_onnx with dims={{{symbol!r}: 1}}"
            raise OpgaugeError(f"{what} has the symbolic size {symbol!r}; {fix}")
    shape = [sizes[s] if s else dim.dim_value for dim, s in zip(kind.shape.dim, symbols)]
    try:
        return TensorType(dtype, as_shape(shape))
    except OpgaugeError as error:
        raise OpgaugeError(f"{what}: {error}") from None
