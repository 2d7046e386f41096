"""Reading ONNX's nodes, and the ops that ONNX itself defines by a body of nodes."""

import base64
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, helper

from opgauge.compiler import ops
from opgauge.compiler.ir import Node, Value
from opgauge.compiler.ir.graph import ancestors
from opgauge.compiler.ops.definition import OPS, define
from opgauge.compiler.ops.onnx.definition import (
    PREFIX,
    Ints,
    OnnxOp,
    Unwritten,
    is_constant,
    known_data,
)
from opgauge.compiler.ops.onnx.opaque import Opaque, Schematic, schemas
from opgauge.compiler.ops.onnx.protos import (
    DOMAINS,
    INVALID,
    attribute_value,
    dtype_of,
    initializer,
    node_proto,
    type_proto,
)
from opgauge.compiler.ops.onnx.scopes import captures
from opgauge.compiler.ops.onnx.upgrading import OLDEST_OPSET, upgraded
from opgauge.errors import OpgaugeError, UnsupportedError

# How a model must write an attribute of each kind.
_WRITTEN_AS = {
    **dict.fromkeys(("axis", "flag", "integer", "dtype"), AttributeProto.INT),
    **dict.fromkeys(("axes", "permutation", "integers"), AttributeProto.INTS),
    **dict.fromkeys(("text", "choice"), AttributeProto.STRING),
    "texts": AttributeProto.STRINGS,
    "number": AttributeProto.FLOAT,
    "numbers": AttributeProto.FLOATS,
    "array": AttributeProto.TENSOR,
    "graph": AttributeProto.GRAPH,
}
# Before opset 13 these had the attributes that they have now, and another meaning.
_REDEFINED = {"Softmax", "LogSoftmax", "Hardmax", "Resize", "Upsample", "Scatter"}
OLD, OPAQUE = "old.", "opaque."


def op_for(proto: NodeProto) -> OnnxOp | None:
    """The op's definition, in its newest form."""
    if proto.domain not in DOMAINS:
        return None
    if PREFIX + proto.op_type not in OPS:
        define_from_schema(proto.op_type)
    op = OPS.get(PREFIX + proto.op_type)
    return op if isinstance(op, OnnxOp) and not isinstance(op, Opaque | Older) else None


def lacking(protos: Iterable[NodeProto]) -> list[str]:
    """The op types among `protos` that have no definition here."""
    missing = (p for p in protos if not _is_if(p) and op_for(p) is None)
    return sorted({f"{p.domain}.{p.op_type}".removeprefix(".") for p in missing})


def _is_if(proto: NodeProto) -> bool:
    return proto.op_type == "If" and proto.domain in DOMAINS


@cache
def is_older(op_type: str, opset: int) -> bool:
    """Whether in this opset the op is written in another way than in 13, or means another thing."""
    if opset >= OLDEST_OPSET or not all(onnx.defs.has(op_type, n) for n in (opset, OLDEST_OPSET)):
        return False
    old, new = (onnx.defs.get_schema(op_type, n).attributes.keys() for n in (opset, OLDEST_OPSET))
    return op_type in _REDEFINED or not old <= new or (opset < 7 and op_type == "PRelu")


def read_nodes(
    protos: Iterable[NodeProto],
    values: MutableMapping[str, Value],
    opsets: Mapping[str, int],
    *,
    opaque: bool = False,
) -> list[Node]:
    """One node for each of `protos`, whose results are added to `values`."""
    nodes = []
    for proto in protos:
        operands = [_value(name, values, proto) if name else None for name in proto.input]
        while operands and operands[-1] is None:
            operands.pop()
        if _is_if(proto) and (branch := _branch(proto, operands, opaque)):
            nodes += _read_branch(proto, branch, values, opsets, opaque)
            continue
        try:
            try:
                nodes.append(_read_node(proto, operands, opsets[""]))
            except Unwritten:
                if not opaque or (op := _opaque_for(proto)) is None:
                    raise
                operands += [_value(name, values, proto) for name in captures(proto)]
                more = {"opset": opsets.get(op.domain), "captures": captures(proto)}
                nodes.append(_applied(op, proto, operands, more))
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
    is_old = proto.domain in DOMAINS and is_older(proto.op_type, opset)
    op = define_from_schema(OLD + proto.op_type) if is_old else op_for(proto)
    if op is None:
        name = f"{proto.domain}.{proto.op_type}".removeprefix(".")
        raise Unwritten(f"the ONNX op {name} is not supported")
    more = {"opset": opset} if isinstance(op, Function | Older) else {}
    return _applied(op, proto, operands, more)


def _opaque_for(proto: NodeProto) -> OnnxOp | None:
    domain = "" if proto.domain in DOMAINS else f"{proto.domain}."
    return define_from_schema((OPAQUE if op_for(proto) else domain) + proto.op_type)


def _applied(
    op: OnnxOp, proto: NodeProto, operands: list[Value | None], more: Mapping[str, Any]
) -> Node:
    results = [i for i, name in enumerate(proto.output) if name]
    attrs = {**_attributes(proto, op), "results": results, **more}
    return op.apply(operands, attrs).replace(names=[*filter(None, proto.output)])


def _attributes(proto: NodeProto, op: OnnxOp) -> dict[str, Any]:
    kinds, attrs = {attr.name: attr.kind.name for attr in op.attrs}, {}
    for item in proto.attribute:
        what = f"the attribute {item.name!r} of {proto.op_type}"
        if (wanted := _WRITTEN_AS.get(kinds.get(item.name, ""))) is None:
            raise Unwritten(f"{what} is not supported")
        if item.name in attrs:
            raise OpgaugeError(f"{what} is given twice")
        if item.type != wanted or item.ref_attr_name:
            raise OpgaugeError(
                f"{what} must be of type {AttributeProto.AttributeType.Name(wanted)}"
            )
        value, kind = attribute_value(item), kinds[item.name]
        if kind == "graph":
            value = base64.b64encode(value.SerializeToString()).decode()
        if kind == "flag" and value not in (0, 1):  # runtimes differ on what others mean
            raise OpgaugeError(f"{what} must be 0 or 1, not {value}")
        attrs[item.name] = (dtype_of(value) if value else None) if kind == "dtype" else value
    return attrs


def _branch(proto: NodeProto, operands: list[Value | None], opaque: bool) -> GraphProto | None:
    """The branch that an If always takes."""
    if len(operands) != 1 or (condition := operands[0]) is None or condition.size != 1:
        raise OpgaugeError("an If needs one condition, of one element")
    if not is_constant(condition):
        if opaque:
            return None
        raise UnsupportedError("the ONNX op If is not supported on a condition that is data")
    taken = "then_branch" if known_data(condition).item() else "else_branch"
    branch: GraphProto | None = next(
        (item.g for item in proto.attribute if item.name == taken), None
    )
    if branch is None or len(branch.output) != len(proto.output):
        raise OpgaugeError(f"an If needs a {taken} with as many outputs as it has itself")
    return branch


def _read_branch(
    proto: NodeProto,
    branch: GraphProto,
    values: MutableMapping[str, Value],
    opsets: Mapping[str, int],
    opaque: bool,
) -> list[Node]:
    nodes = [initializer(tensor) for tensor in branch.initializer]
    inner = ChainMap({t.name: node.output for t, node in zip(branch.initializer, nodes)}, values)
    nodes += read_nodes(branch.node, inner, opsets, opaque=opaque)
    for name, result in zip(proto.output, branch.output):
        if name:
            chosen = _value(result.name, inner, proto)
            nodes.append(OPS[PREFIX + "Identity"].apply([chosen], {}, name))
            values[name] = nodes[-1].output
    return nodes


class Function(Schematic):
    """An op that means what its function body in `opset` says."""

    def __init__(self, schema: Any) -> None:
        super().__init__(PREFIX + schema.name, [schema])
        self.family = PREFIX + "unary" if len(schema.inputs) == len(schema.outputs) == 1 else None

    def body(self, operands: list[Any], attrs: dict[str, Any], results: Ints) -> Any:
        opset = self.opset(attrs)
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
        read_nodes(function.node, scope, {"": max(version, OLDEST_OPSET)})
        return _results([scope[function.output[at]] for at in results], results, values)


class Older(Schematic):
    """An op of an opset before 13. It means what ONNX's converter makes of it."""

    def __init__(self, name: str, versions: list[Any]) -> None:
        super().__init__(name, [x for x in versions if x.since_version < OLDEST_OPSET])
        self.variadic = self.op_type in ("Max", "Min", "Sum", "Mean")

    def body(self, operands: list[Any], attrs: dict[str, Any], results: Ints) -> Any:
        values = [ops.constant(x) if isinstance(x, np.ndarray) else x for x in operands]
        scope = {f"operand {i}": x for i, x in enumerate(values) if x is not None}
        inputs = ["" if x is None else f"operand {i}" for i, x in enumerate(values)]
        outputs = [f"result {at}" for at in results]
        model = ModelProto(ir_version=7, opset_import=[helper.make_opsetid("", self.opset(attrs))])
        graph = model.graph
        graph.node.append(node_proto(self.op_type, inputs, outputs, {**attrs, "results": results}))
        graph.input.extend(helper.make_value_info(k, type_proto(x.type)) for k, x in scope.items())
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        try:
            graph = upgraded(model).graph
        except UnsupportedError as error:
            raise Unwritten(str(error)) from None
        scope.update((tensor.name, initializer(tensor).output) for tensor in graph.initializer)
        read_nodes(graph.node, scope, {"": OLDEST_OPSET})
        return _results([scope[name] for name in outputs], results, values)


def _results(wanted: list[Value], at: Ints, operands: list[Value | None]) -> list[Value | None]:
    expanded = dict(zip(at, _expanded(wanted, [x for x in operands if x is not None])))
    return [expanded.get(position) for position in range(max(at) + 1)]


def _function(
    schema: Any, call: NodeProto, operands: list[Value | None], opset: int
) -> tuple[onnx.FunctionProto, int]:
    """The body for this call, and the opset that it is written in."""
    fixed = schema.function_opset_versions
    versions = fixed or schema.context_dependent_function_opset_versions
    if not versions:
        raise Unwritten(f"the ONNX op {schema.name} is not supported in opset {opset}")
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
        raise Unwritten(f"ONNX has no function body for this {schema.name}")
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


def define_from_schema(name: str) -> OnnxOp | None:
    """The op `onnx.<name>`. Before its type may stand a domain, or `old` or `opaque`."""
    if isinstance(op := OPS.get(PREFIX + name), OnnxOp):
        return op
    domain, _, op_type = name.rpartition(".")
    if not domain and name.isascii() and onnx.defs.has(name):
        schema: Any = onnx.defs.get_schema(name)
        if schema.has_function or schema.has_context_dependent_function:
            return define(Function(schema))
    versions = schemas().get(("" if f"{domain}." in (OLD, OPAQUE) else domain, op_type))
    if not versions or (name.startswith(OLD) and versions[0].since_version >= OLDEST_OPSET):
        return None
    return define((Older if name.startswith(OLD) else Opaque)(PREFIX + name, versions))
