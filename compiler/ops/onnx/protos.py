"""ONNX's element types, tensors and attributes as ours, and back."""

import textwrap
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TensorProto, helper, numpy_helper

from opgauge.compiler import ops
from opgauge.compiler.ir import Array, Node, TensorType
from opgauge.compiler.ir.types import DTYPES, DType
from opgauge.compiler.ops.onnx.definition import (
    BOOKKEEPING,
    with_gaps,
)
from opgauge.errors import OpgaugeError, UnsupportedError

DOMAINS = ("", "ai.onnx")
INVALID = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)
ELEMENT_TYPES = {dtype: helper.np_dtype_to_tensor_dtype(dtype) for dtype in DTYPES.values()}
_DTYPES: dict[int, DType] = {code: dtype for dtype, code in ELEMENT_TYPES.items()}


def brief(error: Exception) -> str:
    """One line of what ONNX's native code says, which may be bytes, or quote a whole file."""
    first = error.args[0] if error.args else None
    text = first.decode(errors="replace") if isinstance(first, bytes) else str(error)
    lines = (line[:300] for line in text.splitlines()[:10])
    return textwrap.shorten(" ".join(lines), 600, placeholder=" ...")


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        name = {number: name for name, number in TensorProto.DataType.items()}.get(code, code)
        raise UnsupportedError(f"the ONNX element type {name} is not supported")
    return _DTYPES[code]


def array_of(tensor: TensorProto) -> Array:
    dtype_of(tensor.data_type)
    if tensor.data_location == TensorProto.EXTERNAL:
        raise OpgaugeError(f"the data of {tensor.name!r} is in another file; pass the model's path")
    with suppress(ValueError):
        if min(tensor.dims, default=0) >= 0:
            array = numpy_helper.to_array(tensor)
            # Any byte but 0 is true, and kernels count on a true being 1.
            return array.view(np.uint8).astype(bool) if array.dtype == bool else array
    problem = f"is damaged: it does not fill the shape {list(tensor.dims)}"
    raise OpgaugeError(f"the data of {tensor.name!r} {problem}")


def initializer(tensor: TensorProto) -> Node:
    return ops.constant.apply((), {"value": array_of(tensor)}, tensor.name)


def type_proto(kind: TensorType) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(ELEMENT_TYPES[kind.dtype], kind.shape)


def attribute_value(proto: AttributeProto) -> Any:
    value = helper.get_attribute_value(proto)
    if proto.type == AttributeProto.TENSOR:
        return array_of(value)
    if proto.type == AttributeProto.STRINGS:
        return [item.decode(errors="replace") for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def node_proto(
    op_type: str, inputs: list[str], outputs: list[str], attrs: Mapping[str, Any]
) -> NodeProto:
    """The inverse of reading a node. `inputs` and `outputs` name only those that are there."""
    named = dict(zip(attrs.get("results", range(len(outputs))), outputs))
    results = [named.get(position, "") for position in range(max(named) + 1)]
    proto = helper.make_node(op_type, with_gaps(inputs, attrs, ""), results)
    for key, item in attrs.items():
        if key not in (*BOOKKEEPING, "opset"):
            proto.attribute.append(_attribute_proto(key, item))
    return proto


def _attribute_proto(name: str, item: Any) -> AttributeProto:
    if isinstance(item, np.ndarray):
        return helper.make_attribute(name, numpy_helper.from_array(item))
    if isinstance(item, np.dtype):
        return helper.make_attribute(name, ELEMENT_TYPES[item])
    if item in ((), []):
        others = {"value_floats": AttributeProto.FLOATS, "activations": AttributeProto.STRINGS}
        return helper.make_attribute(name, item, attr_type=others.get(name, AttributeProto.INTS))
    return helper.make_attribute(name, item)
