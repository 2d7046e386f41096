"""Ops that we have no definition for. A schema gives their attributes, and ONNX Runtime the rest.

Besides those of `definition`, a node has the attributes `opset`, of its own domain, `dtypes`, of
its operands, and `types`, of its results. With `from_data`, those hold only for the data that it
was imported with. `captures` has the names by which its subgraphs read its last operands.
"""

import base64
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, helper

from opgauge.compiler.ir import Array, TensorType, Value
from opgauge.compiler.ir.types import F64, DType, Shape, as_dtype, as_shape, is_float, is_supported
from opgauge.compiler.ops.attrs import INTEGER, REQUIRED, Attr
from opgauge.compiler.ops.definition import Op
from opgauge.compiler.ops.onnx.definition import (
    Ints,
    OnnxOp,
    check_computed,
    is_constant,
    known_data,
)
from opgauge.compiler.ops.onnx.protos import (
    ELEMENT_TYPES,
    attribute_value,
    brief,
    node_proto,
)
from opgauge.compiler.ops.onnx.scopes import all_nodes, draws, rename_captures
from opgauge.compiler.ops.onnx.session import run_model
from opgauge.compiler.ops.onnx.written import TEXT, attribute
from opgauge.errors import OpgaugeError, UnsupportedError

_ATTRIBUTE_TYPES: dict[int, Any] = {
    AttributeProto.INT: int,
    AttributeProto.FLOAT: float,
    AttributeProto.STRING: str,
    AttributeProto.INTS: Ints,
    AttributeProto.FLOATS: tuple[float, ...],
    AttributeProto.STRINGS: tuple[str, ...],
    AttributeProto.TENSOR: Array,
}
OPSET = INTEGER._replace(name="opset", draw=lambda dice, old, shapes: old)
GRAPH = TEXT._replace(name="graph", draw=lambda dice, old, shapes: old)  # its bytes, in base 64
_VARIADIC = 2
Types = tuple[tuple[DType, Shape], ...]


@cache
def schemas() -> dict[tuple[str, str], list[Any]]:
    """Every version of each op that ONNX or its runtime has, by domain and type, oldest first."""
    found: list[Any] = [*onnx.defs.get_all_schemas_with_history()]
    if find_spec("onnxruntime"):
        from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

        official = {(x.domain, x.name, x.since_version) for x in found}
        theirs = get_all_operator_schema()
        found += [x for x in theirs if (x.domain, x.name, x.since_version) not in official]
    table: dict[tuple[str, str], list[Any]] = {}
    for schema in sorted(found, key=lambda x: x.since_version):
        table.setdefault((schema.domain, schema.name), []).append(schema)
    return table


class Schematic(OnnxOp):
    """An op whose operands and attributes are those of some versions of its schema."""

    def __init__(self, name: str, versions: Sequence[Any]) -> None:
        schema = versions[-1]
        self.name, self.domain, self.__doc__ = name, schema.domain, f"ONNX's {schema.name}."
        self.op_type = name.rpartition(".")[2]
        self.operands = tuple(x.name for x in max((each.inputs for each in versions), key=len))
        self.optional_operands = max(len(self.operands) - min(x.min_input for x in versions), 0)
        declared = {"opset": Attr("opset", OPSET, schema.since_version)}
        specs = {key: spec for each in versions for key, spec in each.attributes.items()}
        for key, spec in sorted(specs.items()):
            required = spec.required and all(key in each.attributes for each in versions)
            default = REQUIRED if required else _default(spec)
            if int(spec.type) == AttributeProto.GRAPH:
                declared[key] = Attr(key, GRAPH, default)
            elif int(spec.type) in _ATTRIBUTE_TYPES:
                declared[key] = attribute(key, _ATTRIBUTE_TYPES[int(spec.type)], default)
        self.attrs = tuple(declared.values())

    def opset(self, attrs: Mapping[str, Any]) -> int:
        return int(attrs.get("opset", self.attrs[0].default))


def _default(spec: Any) -> Any:
    proto = AttributeProto.FromString(spec._default_value)
    return attribute_value(proto) if proto.name else None


class Opaque(Schematic):
    """It runs on the reference, and on no target of ours."""

    # The harness puts this in a child process, as odd operands can crash the runtime.
    run: ClassVar[Callable[..., list[Array]]] = staticmethod(run_model)
    bookkeeping = ("absent", "results", "captures", "dtypes", "types", "from_data")
    decompose = Op.decompose  # type: ignore[assignment]

    def __init__(self, name: str, versions: Sequence[Any]) -> None:
        super().__init__(name, versions)
        last = [int(each.inputs[-1].option) for each in versions if each.inputs]
        self.bodies = [attr.name for attr in self.attrs if attr.kind is GRAPH]
        self.variadic = _VARIADIC in last or bool(self.bodies)

    def normal_attrs(self, operands: Sequence[Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
        normal = self.written_attrs(attrs)
        if min(normal.get("results", (0,)), default=-1) < 0:
            raise OpgaugeError("it has no result")
        if names := tuple(map(str, attrs.get("captures", ()))):
            normal["captures"] = names
        normal["dtypes"] = tuple(x.dtype for x in operands)
        actual, probed, problem = None, None, ""
        with suppress(UnsupportedError, IndexError):
            actual = self._types(list(map(known_data, operands)), normal)
        if actual is None and attrs.get("from_data"):
            actual = tuple((as_dtype(dtype), as_shape(shape)) for dtype, shape in attrs["types"])
        for integer in (1, 0):  # integers may be counts, or indices
            try:
                probed = probed or self._types([_made_up(x, integer) for x in operands], normal)
            except IndexError as error:
                problem = str(error)
        if actual is None and probed is None:
            raise UnsupportedError(f"the types of its results are not known: {problem}")
        from_data = {"from_data": True} if actual not in (None, probed) else {}
        return {**normal, "types": actual or probed, **from_data}

    def infer(self, *operands: Value, **attrs: Any) -> list[TensorType]:
        return [TensorType(*kind) for kind in attrs["types"]]

    def _types(self, arrays: Sequence[Array], attrs: Mapping[str, Any]) -> Types:
        results = self._results(arrays, attrs)
        if not all(isinstance(x, np.ndarray) and is_supported(x.dtype) for x in results):
            raise UnsupportedError("a graph cannot hold the type of its result")
        return tuple((as_dtype(x.dtype), x.shape) for x in results)

    def reference(self, *arrays: Array, **attrs: Any) -> Any:
        if self.is_random(attrs) and "seed" not in attrs:
            raise UnsupportedError(f"{self.name} has no seed, so it has no one result")
        # The oracle asks in float64, for which the runtime has few kernels.
        given = [x.astype(dtype, copy=False) for x, dtype in zip(arrays, attrs["dtypes"])]
        results = self._results(given, attrs)
        if [x.shape for x in results] != [shape for _, shape in attrs["types"]]:
            raise IndexError(f"on this data, {self.name} has other shapes than in the graph")
        if any(x.dtype != y.dtype for x, y in zip(arrays, given)):
            results = [x.astype(F64) if is_float(x.dtype) else x for x in results]
        return results[0] if len(results) == 1 else results

    def is_random(self, attrs: Mapping[str, Any]) -> bool:
        operands = [f"operand {i}" for i in range(len(attrs["dtypes"]))]
        node = self.proto(operands, ["result"] * len(attrs.get("results", (0,))), attrs)
        return any(map(draws, all_nodes(GraphProto(node=[node]))))

    def _results(self, arrays: Sequence[Array], attrs: Mapping[str, Any]) -> list[Array]:
        feeds = {f"operand {i}": x for i, x in enumerate(arrays)}
        try:
            return type(self).run(self._model(attrs), feeds)
        except Exception as error:  # the runtime's errors have no common type
            raise IndexError(f"ONNX Runtime refuses it: {brief(error)}") from None

    def _model(self, attrs: Mapping[str, Any]) -> bytes:
        inputs = {f"operand {i}": ELEMENT_TYPES[x] for i, x in enumerate(attrs["dtypes"])}
        outputs = [f"result {i}" for i in attrs.get("results", (0,))]
        model = ModelProto(ir_version=10)
        for domain, version in {"": 17, "com.microsoft": 1, self.domain: self.opset(attrs)}.items():
            model.opset_import.add(domain=domain, version=version)
        model.graph.node.append(self.proto([*inputs], outputs, attrs))
        model.graph.input.extend(helper.make_tensor_value_info(*x, None) for x in inputs.items())
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return bytes(model.SerializeToString())

    def proto(self, inputs: list[str], outputs: list[str], attrs: Mapping[str, Any]) -> NodeProto:
        captured = attrs.get("captures", ())
        own = len(inputs) - len(captured)
        plain = {k: x for k, x in attrs.items() if k not in (*self.bodies, *self.bookkeeping[2:])}
        node = node_proto(self.op_type, inputs[:own], outputs, plain)
        node.domain = self.domain
        for key in (key for key in self.bodies if key in attrs):
            node.attribute.append(helper.make_attribute(key, _body(attrs[key])))
        rename_captures(node, dict(zip(captured, inputs[own:])))
        return node


def _body(text: str) -> GraphProto:
    body: GraphProto = GraphProto.FromString(base64.b64decode(text))
    return body


def _made_up(operand: Value, integer: int) -> Array:
    with suppress(UnsupportedError):
        if is_constant(operand):
            return known_data(operand)
    check_computed(operand.size)
    return np.full(operand.shape, 1 if is_float(operand.dtype) else integer, operand.dtype)
