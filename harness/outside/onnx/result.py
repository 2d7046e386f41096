"""The model that an ONNX pass returned: what it changed, and running it."""

from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
from onnx import ModelProto, numpy_helper

from opgauge.compiler.ir import Array, Graph, Node, Value
from opgauge.compiler.ir.types import F64, is_float
from opgauge.compiler.onnx.importer import read_model
from opgauge.compiler.onnx.wellformed import wellformed
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.onnx.nodes import lacking
from opgauge.compiler.ops.onnx.opaque import Opaque
from opgauge.compiler.ops.onnx.protos import ELEMENT_TYPES
from opgauge.compiler.ops.onnx.upgrading import upgraded
from opgauge.compiler.ops.reference import DATA_ERRORS, evaluate
from opgauge.errors import OpgaugeError, VerifyError
from opgauge.harness.isolation.workers import Died, Raised
from opgauge.harness.outside.onnx.runtime import run_apart

MAX_TEXT = 20_000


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
        if self._foldable and self._same_on_runtime(data):
            # A constant folded by the runtime has its kernels' errors, which the pass did not add.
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
    def _foldable(self) -> bool:
        """Whether the graph computes floats from constants alone."""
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


def structure(model: ModelProto) -> Hashable:
    """What a model computes and how, whatever the names of its values and its order of nodes."""
    keys: dict[str, Hashable] = {info.name: info.name for info in model.graph.input}
    for tensor in model.graph.initializer:
        data = tensor.raw_data or numpy_helper.to_array(tensor).tobytes()
        keys[tensor.name] = hash((tensor.data_type, *tensor.dims, data))
    for node in model.graph.node:
        attrs = sorted(item.SerializeToString() for item in node.attribute)
        key = (
            node.domain.removeprefix("ai.onnx"),
            node.op_type,
            *attrs,
            *map(keys.get, node.input),
        )
        keys.update((name, hash((i, *key))) for i, name in enumerate(node.output) if name)
    sizes = len(model.graph.node), len(model.graph.initializer)
    return sizes, tuple(keys.get(info.name) for info in model.graph.output)


def interface(
    graph: Graph, before: ModelProto, after: ModelProto
) -> tuple[dict[str, Value], list[int]]:
    """The value for each input that the result keeps, and where it has each of the outputs."""
    stored = {tensor.name for tensor in after.graph.initializer}
    inputs = {graph.names[x]: x for x in graph.inputs}
    needed = [i.name for i in after.graph.input if i.name in inputs or i.name not in stored]
    if added := [name for name in needed if name not in inputs]:
        if len(needed) != len(inputs):
            raise VerifyError(f"it has the new input {added[0]!r}")
        inputs = dict(zip(needed, graph.inputs))  # only renamed
    for info in after.graph.input:
        code = info.type.tensor_type.elem_type
        if info.name in inputs and code != ELEMENT_TYPES[inputs[info.name].dtype]:
            raise VerifyError(f"it changes the element type of the input {info.name!r}")
    old, new = ([info.name for info in model.graph.output] for model in (before, after))
    if len(old) != len(new):
        raise VerifyError(f"its outputs are {new}, not {old}")
    places = {name: i for i, name in enumerate(new)}
    order = [places[name] for name in old] if {*old} == {*new} else list(range(len(old)))
    return {name: inputs[name] for name in needed}, order
