"""Bringing a model to an opset that we read, with no functions of its own."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from opgauge.compiler.ops.onnx.protos import DOMAINS, array_of, brief, dtype_of
from opgauge.errors import UnsupportedError

OLDEST_OPSET = 13
BOUNDED = ("Clip", "Pad")
ASIDE = "opgauge.aside"  # a domain whose nodes the converter leaves alone


def opset_of(model: ModelProto) -> int:
    versions = (entry.version for entry in model.opset_import if entry.domain in DOMAINS)
    return next(versions, OLDEST_OPSET)


def upgraded(model: ModelProto, *, keep_opset: bool = False) -> ModelProto:
    opset, newest = opset_of(model), onnx.defs.onnx_opset_version()
    if not 1 <= opset <= newest:
        raise UnsupportedError(f"the installed onnx has the opsets 1 to {newest}, not {opset}")
    task = "inline the functions of the model"
    try:
        if model.functions:
            model = onnx.inliner.inline_local_functions(model, convert_version=True)
        task = f"convert the model from opset {opset}"
        return _converted(model, opset) if opset < OLDEST_OPSET and not keep_opset else model
    except Exception as error:  # neither has an error type of its own
        raise UnsupportedError(f"ONNX cannot {task}: {brief(error)}") from None


def _converted(model: ModelProto, opset: int) -> ModelProto:
    """What ONNX's converter makes of it, with two of the converter's mistakes put right."""
    for node in model.graph.node:
        if node.domain in DOMAINS and not onnx.defs.has(node.op_type, opset):
            raise ValueError(f"that opset has no op {node.op_type!r}")
    bounded = opset < 11 and any(node.op_type in BOUNDED for node in model.graph.node)
    if bounded:
        model = onnx.shape_inference.infer_shapes(model)
        _set_aside(model)
    new = onnx.version_converter.convert_version(model, OLDEST_OPSET)
    if bounded:
        _replace_nodes(new.graph, _with_bounds_as_operands)
        new.opset_import.remove(next(x for x in new.opset_import if x.domain == ASIDE))
    if opset == 10:
        resized = {node.output[0] for node in model.graph.node if node.op_type == "Resize"}
        _round_up_when_shrinking(new.graph, resized)
    return new


def _set_aside(model: ModelProto) -> None:
    """The converter makes float32 operands of the attributes of Clip and Pad, whatever the data."""
    infos = (*model.graph.value_info, *model.graph.output)
    types = {x.name: x.type.tensor_type.elem_type for x in infos}
    model.opset_import.add(domain=ASIDE, version=1)
    for node in (n for n in model.graph.node if n.op_type in BOUNDED and n.domain in DOMAINS):
        if (code := types.get(node.output[0])) in (TensorProto.FLOAT16, TensorProto.DOUBLE):
            node.domain = ASIDE
            node.attribute.append(helper.make_attribute("dtype", code))


def _with_bounds_as_operands(node: NodeProto) -> list[NodeProto]:
    if node.domain != ASIDE:
        return [node]
    attrs = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    dtype, limit = dtype_of(attrs.pop("dtype")), float(np.finfo(np.float32).max)
    defaults = {"min": -limit, "max": limit} if node.op_type == "Clip" else {"pads": (), "value": 0}
    steps = []
    for key, default in defaults.items():
        with np.errstate(over="ignore"):
            array = np.array(attrs.pop(key, default), np.int64 if key == "pads" else dtype)
        name = f"{node.output[0]}/{key}"
        steps.append(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array)))
    operands = [node.input[0], *(step.output[0] for step in steps)]
    return [*steps, helper.make_node(node.op_type, operands, node.output, node.name, **attrs)]


def _round_up_when_shrinking(graph: GraphProto, resized: set[str]) -> None:
    """In opset 10, a nearest Resize rounds up along an axis that shrinks, and down along others.

    The converter always rounds down. So each becomes one that enlarges and one that shrinks.
    """
    constants = {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    constants.update((tensor.name, tensor) for tensor in graph.initializer)

    def steps(node: NodeProto) -> list[NodeProto]:
        nearest = all(item.s == b"nearest" for item in node.attribute if item.name == "mode")
        if node.op_type != "Resize" or node.output[0] not in resized or not nearest:
            return [node]
        (x, _, scales), result = node.input[:3], node.output[0]
        if scales in constants and array_of(constants[scales]).min() >= 1:
            return [node]
        one, up, down, larger = (f"{result}/{part}" for part in ("one", "up", "down", "larger"))
        resize = partial(helper.make_node, "Resize", coordinate_transformation_mode="asymmetric")
        return [
            helper.make_node("Constant", [], [one], value_float=1.0),
            helper.make_node("Max", [scales, one], [up]),
            helper.make_node("Min", [scales, one], [down]),
            resize([x, "", up], [larger], nearest_mode="floor"),
            resize([larger, "", down], [result], nearest_mode="ceil"),
        ]

    _replace_nodes(graph, steps)


def _replace_nodes(graph: GraphProto, steps: Callable[[NodeProto], list[NodeProto]]) -> None:
    new = GraphProto(node=[step for node in graph.node for step in steps(node)])
    del graph.node[:]
    graph.node.extend(new.node)
