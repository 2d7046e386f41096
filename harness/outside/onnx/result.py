"""The model that an ONNX pass returned: what it changed, and running it."""

from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from opgauge.compiler.ir import Array, DType, Graph, Node, Value
from opgauge.compiler.ir.types import F64, is_float
from opgauge.compiler.onnx.importer import read_model
from opgauge.compiler.onnx.wellformed import wellformed
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.onnx.nodes import lacking
from opgauge.compiler.ops.onnx.opaque import Opaque
from opgauge.compiler.ops.onnx.scopes import RANDOM, all_nodes, captures
from opgauge.compiler.ops.onnx.upgrading import upgraded
from opgauge.compiler.ops.reference import DATA_ERRORS, evaluate
from opgauge.errors import OpgaugeError, VerifyError
from opgauge.harness.isolation.workers import Died, Raised
from opgauge.harness.outside.onnx.runtime import run_apart

MAX_TEXT = 20_000
RUNTIME_CAST = "InsertedPrecisionFreeCast"


@dataclass(frozen=True)
class Result:
    """What a pass returned. It runs on our reference, or else on ONNX Runtime, unoptimised."""

    graph: Graph
    before: ModelProto
    after: ModelProto
    inputs: dict[str, Value]
    order: list[int]

    def read(self, data: dict[Value, Array]) -> Graph:
        result = read_model(upgraded(wellformed(self.after), keep_opset=True), self.inputs, data)
        return result.replace(outputs=[result.outputs[i] for i in self.order])

    @cached_property
    def _static(self) -> Graph | None:
        """The result, if it can be read once for all feeds."""
        with suppress(OpgaugeError):
            return self.read({})
        return None

    def __call__(self, *feeds: Array) -> Sequence[Array]:
        data = dict(zip(self.graph.inputs, feeds))
        if self._may_be_the_runtimes and self._same_on_runtime(data):
            return evaluate(self.graph, feeds)
        try:
            result = self._static or self.read(data)
            return evaluate(result, [data[x] for x in result.inputs])
        except (OpgaugeError, *DATA_ERRORS):
            pass  # we lack something or find it invalid, and the runtime has the last word
        try:
            return self._on_runtime(data)
        except (Raised, Died) as error:
            raise VerifyError(f"ONNX Runtime refuses it: {error}") from None

    def _on_runtime(self, data: dict[Value, Array]) -> list[Array]:
        named = {name: data[x] for name, x in self.inputs.items()}
        outputs = run_apart(self.after.SerializeToString(), named)
        return [outputs[i] for i in self.order]

    @cached_property
    def _may_be_the_runtimes(self) -> bool:
        """A constant that it folded has its kernels' errors, and what it saves of a float16 model
        has the casts with which it runs any. Neither is the doing of a pass."""
        if any(node.name.startswith(RUNTIME_CAST) for node in self.after.graph.node):
            return True
        computed = (n for n in self.graph.nodes if n.values and is_float(n.output.dtype))
        return any(all(x.node and not x.node.inputs for x in node.values) for node in computed)

    def _same_on_runtime(self, data: dict[Value, Array]) -> bool:
        named = {self.graph.names[x]: feed for x, feed in data.items()}
        try:
            sides = run_apart(self.before.SerializeToString(), named), self._on_runtime(data)
        except (Raised, Died):
            return False
        old, new = ([(x.dtype, x.shape, x.tobytes()) for x in side] for side in sides)
        return old == new


def is_inexact(model: ModelProto, graph: Graph) -> bool:
    """Whether the runtime's kernels run it, or it rests on a default that is not exact."""
    opaque = any(isinstance(OPS[node.op], Opaque) for node in graph.nodes)
    return opaque or bool(lacking(model.graph.node)) or any(map(_has_loose_default, graph.nodes))


def _has_loose_default(node: Node) -> bool:
    """In float64 it shows whether a default of 1e-5 is read as that, or as the nearest float32."""
    left_out = (attr.default for attr in OPS[node.op].attrs if attr.name not in node.attrs)
    rounded = any(isinstance(x, float) and x != float(str(np.float32(x))) for x in left_out)
    return rounded and node.output.dtype == F64


def op_counts(model: ModelProto) -> Counter[str]:
    return Counter(node.op_type for node in model.graph.node)


def text_of(model: ModelProto) -> str:
    summary = f"(a model with the ops {dict(op_counts(model))})"
    if model.ByteSize() > MAX_TEXT:
        return summary
    used = {node.domain for node in model.graph.node}
    opsets = [entry for entry in model.opset_import if entry.domain in used]
    bare = ModelProto(ir_version=model.ir_version, opset_import=opsets, graph=model.graph)
    try:
        return onnx.printer.to_text(bare)
    except (ValueError, RuntimeError):  # what a pass returned may be too broken to print
        return summary


def _digest(tensor: TensorProto) -> Hashable:
    is_text = tensor.data_type == TensorProto.STRING
    data = (
        (*tensor.string_data,)
        if is_text
        else tensor.raw_data or numpy_helper.to_array(tensor).tobytes()
    )
    return hash((tensor.data_type, *tensor.dims, data))


def constants_of(model: ModelProto) -> dict[str, Hashable]:
    """A key for the data of each initializer and Constant."""
    keys = {tensor.name: _digest(tensor) for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Constant" and node.attribute and node.output:
            item = node.attribute[0]
            keys[node.output[0]] = _digest(item.t) if item.name == "value" else operation(node)
    return keys


def operation(node: NodeProto) -> Hashable:
    attrs = sorted(item.SerializeToString() for item in node.attribute)
    return hash((node.domain.removeprefix("ai.onnx"), node.op_type, node.overload, *attrs))


def value_keys(model: ModelProto) -> dict[str, Hashable]:
    """Equal for values that are computed in the same way from the same inputs."""
    graph = model.graph
    keys: dict[str, Hashable] = {x.name: (x.name, _fixed_sizes(x)) for x in graph.input}
    keys.update((tensor.name, _digest(tensor)) for tensor in graph.initializer)
    keys.update((x.values.name, x.SerializeToString()) for x in graph.sparse_initializer)
    versions = {x.domain.removeprefix("ai.onnx"): x.version for x in model.opset_import}
    draws = count()
    for node in graph.node:
        version = versions.get(node.domain.removeprefix("ai.onnx"))
        key = (operation(node), version, *map(keys.get, (*node.input, *captures(node))))
        # Two random ops on the same operands give two values.
        key += (next(draws),) * (node.op_type in RANDOM)
        keys.update((name, hash((i, *key))) for i, name in enumerate(node.output) if name)
    return keys


def structure(model: ModelProto) -> Hashable:
    """What a model computes and how, whatever the names of its values and its order of nodes."""
    graph, keys = model.graph, value_keys(model)
    functions = frozenset(function.SerializeToString() for function in model.functions)
    sizes = len(graph.node), len(graph.initializer)
    return sizes, functions, tuple(keys.get(info.name) for info in graph.output)


def _fixed_sizes(info: ValueInfoProto) -> tuple[int, ...]:
    return tuple(max(dim.dim_value, 0) for dim in info.type.tensor_type.shape.dim)


def dtypes(model: ModelProto) -> set[DType]:
    graph = model.graph
    codes = {x.data_type for x in graph.initializer}
    codes |= {x.type.tensor_type.elem_type for x in (*graph.input, *graph.output)}
    for node in all_nodes(graph):
        codes |= {x.i if x.name == "to" else x.t.data_type for x in node.attribute}
        codes |= {TensorProto.UINT8} if "Quantize" in node.op_type else set()
    return {helper.tensor_dtype_to_np_dtype(x) for x in codes & {*helper.get_all_tensor_dtypes()}}


def interface(
    fed: Sequence[str], before: ModelProto, after: ModelProto
) -> tuple[dict[str, str], list[int]]:
    """Which of `fed` each input of the result is, and where it has each of the outputs."""
    stored = {tensor.name for tensor in after.graph.initializer}
    needed = [i.name for i in after.graph.input if i.name in fed or i.name not in stored]
    inputs = dict(zip(needed, needed))
    if added := [name for name in needed if name not in fed]:
        if len(needed) != len(fed):
            raise VerifyError(f"it has the new input {added[0]!r}")
        inputs = dict(zip(needed, fed))  # only renamed
    codes = {info.name: info.type.tensor_type.elem_type for info in before.graph.input}
    for info in after.graph.input:
        if info.name in inputs and info.type.tensor_type.elem_type != codes[inputs[info.name]]:
            raise VerifyError(f"it changes the element type of the input {info.name!r}")
    old, new = ([info.name for info in model.graph.output] for model in (before, after))
    if len(old) != len(new):
        raise VerifyError(f"its outputs are {new}, not {old}")
    places = {name: i for i, name in enumerate(new)}
    return inputs, [places[name] for name in old] if {*old} == {*new} else list(range(len(old)))


def result_of(graph: Graph, before: ModelProto, after: ModelProto) -> Result:
    values = {graph.names[x]: x for x in graph.inputs}
    names, order = interface([*values], before, after)
    inputs = {new: values[old] for new, old in names.items()}
    for info in (x for x in after.graph.input if x.name in inputs):
        if any(n not in (0, size) for n, size in zip(_fixed_sizes(info), inputs[info.name].shape)):
            raise VerifyError(f"its input {info.name!r} no longer takes {inputs[info.name].type}")
    return Result(graph, before, after, inputs, order)
