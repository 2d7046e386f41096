"""Reading ONNX's nodes, and the ops that ONNX itself defines by a body of nodes."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto

from opgauge.compiler import ops
from opgauge.compiler.ir import Array, Node, Value
from opgauge.compiler.ir.graph import ancestors
from opgauge.compiler.ops.attrs import INTEGER, REQUIRED, Attr
from opgauge.compiler.ops.definition import OPS, define
from opgauge.compiler.ops.onnx.definition import PREFIX, Ints, OnnxOp, is_constant, known_data
from opgauge.compiler.ops.onnx.protos import (
    DOMAINS,
    INVALID,
    attribute_value,
    dtype_of,
    initializer,
    node_proto,
    type_proto,
)
from opgauge.compiler.ops.onnx.written import attribute
from opgauge.errors import OpgaugeError, UnsupportedError

_ATTRIBUTE_TYPES: dict[int, Any] = {
    AttributeProto.INT: int,
    AttributeProto.FLOAT: float,
    AttributeProto.STRING: str,
    AttributeProto.INTS: Ints,
    AttributeProto.FLOATS: tuple[float, ...],
    AttributeProto.TENSOR: Array,
}
# How a model must write an attribute of each kind.
_WRITTEN_AS = {
    **dict.fromkeys(("axis", "flag", "integer", "dtype"), AttributeProto.INT),
    **dict.fromkeys(("axes", "permutation", "integers"), AttributeProto.INTS),
    **dict.fromkeys(("text", "choice"), AttributeProto.STRING),
    "texts": AttributeProto.STRINGS,
    "number": AttributeProto.FLOAT,
    "numbers": AttributeProto.FLOATS,
    "array": AttributeProto.TENSOR,
}


def op_for(proto: NodeProto) -> OnnxOp | None:
    if proto.domain not in DOMAINS:
        return None
    if PREFIX + proto.op_type not in OPS:
        define_from_schema(proto.op_type)
    op = OPS.get(PREFIX + proto.op_type)
    return op if isinstance(op, OnnxOp) else None


def lacking(protos: Iterable[NodeProto]) -> list[str]:
    """The op types among `protos` that have no definition here."""
    missing = (p for p in protos if not _is_if(p) and op_for(p) is None)
    return sorted({f"{p.domain}.{p.op_type}".removeprefix(".") for p in missing})


def _is_if(proto: NodeProto) -> bool:
    return proto.op_type == "If" and proto.domain in DOMAINS


def read_nodes(
    protos: Iterable[NodeProto], values: MutableMapping[str, Value], opset: int
) -> list[Node]:
    """One node for each of `protos`, whose results are added to `values`."""
    nodes = []
    for proto in protos:
        operands = [_value(name, values, proto) if name else None for name in proto.input]
        if _is_if(proto):
            nodes += _read_branch(proto, operands, values, opset)
            continue
        try:
            nodes.append(_read_node(proto, operands, opset))
        except OpgaugeError as error:
            if name := proto.name or next(filter(None, proto.output), None):
                error.args = (f"{error}, at the node {'' if proto.name else 'for '}{name!r}",)
            raise
        values.update(zip(filter(None, proto.output), nodes[-1].outputs))
    return nodes


def _value(name: str, values: Mapping[str, Value], reader: NodeProto) -> Value:
    if name not in values:
        raise OpgaugeError(f"{reader.op_type} reads {name!r}, which nothing before it makes")
    return values[name]


def _read_node(proto: NodeProto, operands: list[Value | None], opset: int) -> Node:
    op = op_for(proto)
    if op is None:
        raise UnsupportedError(f"the ONNX op {lacking([proto])[0]} is not supported")
    attrs = _attributes(proto, op)
    attrs["results"] = [i for i, name in enumerate(proto.output) if name]
    if isinstance(op, Function):
        attrs["opset"] = opset
    while operands and operands[-1] is None:
        operands.pop()
    return op.apply(operands, attrs).replace(names=[*filter(None, proto.output)])


def _attributes(proto: NodeProto, op: OnnxOp) -> dict[str, Any]:
    kinds, attrs = {attr.name: attr.kind.name for attr in op.attrs}, {}
    for item in proto.attribute:
        what = f"the attribute {item.name!r} of {proto.op_type}"
        if (wanted := _WRITTEN_AS.get(kinds.get(item.name, ""))) is None:
            raise UnsupportedError(f"{what} is not supported")
        if item.name in attrs:
            raise OpgaugeError(f"{what} is given twice")
        if item.type != wanted or item.ref_attr_name:
            raise OpgaugeError(
                f"{what} must be of type {AttributeProto.AttributeType.Name(wanted)}"
            )
        value, kind = attribute_value(item), kinds[item.name]
        if kind == "flag" and value not in (0, 1):  # runtimes differ on what others mean
            raise OpgaugeError(f"{what} must be 0 or 1, not {value}")
        attrs[item.name] = (dtype_of(value) if value else None) if kind == "dtype" else value
    return attrs


def _read_branch(
    proto: NodeProto, operands: list[Value | None], values: MutableMapping[str, Value], opset: int
) -> list[Node]:
    """An If, as the nodes of the branch that it always takes."""
    if len(operands) != 1 or (condition := operands[0]) is None or condition.size != 1:
        raise OpgaugeError("an If needs one condition, of one element")
    if not is_constant(condition):
        raise UnsupportedError("the ONNX op If is not supported on a condition that is data")
    taken = "then_branch" if known_data(condition).item() else "else_branch"
    branch = next((item.g for item in proto.attribute if item.name == taken), None)
    if branch is None or len(branch.output) != len(proto.output):
        raise OpgaugeError(f"an If needs a {taken} with as many outputs as it has itself")
    nodes = [initializer(tensor) for tensor in branch.initializer]
    inner = ChainMap({t.name: node.output for t, node in zip(branch.initializer, nodes)}, values)
    nodes += read_nodes(branch.node, inner, opset)
    for name, result in zip(proto.output, branch.output):
        if name:
            chosen = _value(result.name, inner, proto)
            nodes.append(OPS[PREFIX + "Identity"].apply([chosen], {}, name))
            values[name] = nodes[-1].output
    return nodes


class Function(OnnxOp):
    """An op that means what its function body in `opset` says."""

    def __init__(self, schema: Any) -> None:
        self.name, self.__doc__ = PREFIX + schema.name, f"ONNX's {schema.name}."
        self.operands = tuple(operand.name for operand in schema.inputs)
        self.optional_operands = len(schema.inputs) - schema.min_input
        self.family = PREFIX + "unary" if len(schema.inputs) == len(schema.outputs) == 1 else None
        declared = [
            Attr(
                "opset",
                INTEGER._replace(name="opset", draw=lambda dice, old, shapes: old),
                schema.since_version,
            )
        ]
        for name, spec in sorted(schema.attributes.items()):
            if int(spec.type) in _ATTRIBUTE_TYPES:
                default = attribute_value(spec.default_value) if spec.default_value.name else None
                kind = _ATTRIBUTE_TYPES[int(spec.type)]
                declared.append(attribute(name, kind, REQUIRED if spec.required else default))
        self.attrs = tuple(declared)

    def body(self, operands: list[Any], attrs: dict[str, Any], results: Ints) -> Any:
        opset = attrs.get("opset", self.attrs[0].default)
        values = [ops.constant(x) if isinstance(x, np.ndarray) else x for x in operands]
        try:
            schema = onnx.defs.get_schema(self.op_type, opset)
        except onnx.defs.SchemaError:
            raise OpgaugeError(f"opset {opset} has no {self.op_type}") from None
        inputs = [spec.name if x is not None else "" for spec, x in zip(schema.inputs, values)]
        outputs = [schema.outputs[position].name for position in results]
        call = node_proto(self.op_type, inputs, outputs, {**attrs, "results": results})
        function, version = _function(schema, call, values, opset)
        given = {name: spec.default_value for name, spec in schema.attributes.items()}
        given.update({item.name: item for item in call.attribute})
        _substitute(function.node, given)
        scope = {name: x for name, x in zip(function.input, values) if x is not None}
        absent = {*function.input} - {*scope}
        for proto in function.node:
            proto.input[:] = ["" if name in absent else name for name in proto.input]
        read_nodes(function.node, scope, version)
        wanted = [scope[function.output[position]] for position in results]
        expanded = dict(zip(results, _expanded(wanted, [x for x in values if x is not None])))
        return [expanded.get(position) for position in range(max(results) + 1)]


def _function(
    schema: Any, call: NodeProto, operands: list[Value | None], opset: int
) -> tuple[onnx.FunctionProto, int]:
    """The body for this call, and the opset that it is written in."""
    fixed = schema.function_opset_versions
    versions = fixed or schema.context_dependent_function_opset_versions
    if not versions:
        raise UnsupportedError(f"the ONNX op {schema.name} is not supported in opset {opset}")
    version = max((v for v in versions if v <= opset), default=min(versions))
    if fixed:
        data = schema.get_function_with_opset_version(version)
    else:
        types = [onnx.TypeProto() if x is None else type_proto(x.type) for x in operands]
        build = schema.get_context_dependent_function_with_opset_version
        try:
            data = build(version, call.SerializeToString(), [t.SerializeToString() for t in types])
        except (*INVALID, RuntimeError) as error:
            raise OpgaugeError(str(error)) from None
    function = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise UnsupportedError(f"ONNX has no function body for this {schema.name}")
    return function, version


def _substitute(protos: Iterable[NodeProto], given: Mapping[str, AttributeProto]) -> None:
    """Puts the caller's attributes where the body refers to them."""
    for proto in protos:
        for item in list(proto.attribute):
            if not item.ref_attr_name:
                _substitute(item.g.node, given)
            elif (source := given[item.ref_attr_name]).name:
                name = item.name
                item.CopyFrom(source)
                item.name = name
            else:
                proto.attribute.remove(item)


def _expanded(results: list[Value], operands: list[Value]) -> list[Value]:
    """`results` in our own ops, so that the body's arithmetic on shapes leaves nothing behind."""
    new: dict[Value, Value] = {}
    outside = {x.node for x in operands if x.node is not None}
    for node in ancestors((x.node for x in results), outside):
        op = OPS[node.op]
        if isinstance(op, OnnxOp):
            new.update(
                zip(node.outputs, op.expand([new.get(x, x) for x in node.values], node.attrs))
            )
    return [new.get(x, x) for x in results]


def define_from_schema(op_type: str) -> None:
    if op_type.isascii() and onnx.defs.has(op_type):
        schema: Any = onnx.defs.get_schema(op_type)
        if schema.has_function or schema.has_context_dependent_function:
            define(Function(schema))
