"""Reading a model from a file, its bytes or its text."""

import math
import os
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx.parser
from onnx import ModelProto, TensorProto, helper
from onnx.external_data_helper import ExternalDataInfo

from opgauge.compiler.ops.onnx.protos import brief
from opgauge.errors import OpgaugeError, not_utf8

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext", ".txt")

ModelLike: TypeAlias = ModelProto | str | bytes | os.PathLike[str]


def load(model: ModelLike, *, for_a_pass: bool = False) -> ModelProto:
    """A pass takes one message, and external data may not fit in that."""
    if isinstance(model, ModelProto):
        return model
    if not isinstance(model, str | bytes | os.PathLike):
        given = f"a {type(model).__name__}"
        raise OpgaugeError(f"expected an ONNX model, its path or its text, not {given}")
    source = "the model"
    try:
        if isinstance(model, bytes):
            return onnx.load_from_string(model)
        if isinstance(model, str) and "=>" in model:
            return _parse(model)
        source = str(model)
        return _read(Path(model), for_a_pass)
    except UnicodeDecodeError as error:
        raise not_utf8(source, error) from None
    except Exception as error:  # each format's reader has error types of its own
        raise OpgaugeError(f"cannot read {source} as ONNX: {brief(error)}") from None


def _read(path: Path, for_a_pass: bool) -> ModelProto:
    with path.open("rb") as file:
        start = file.read(100).removeprefix(b"\xef\xbb\xbf").lstrip()
    # The text syntax starts with "<", which as a protobuf tag would end a group that never began.
    if path.suffix.lower() not in TEXT_SUFFIXES and not start.startswith(b"<"):
        model = onnx.load(path, load_external_data=False)
    else:
        model = _parse(path.read_text("utf-8"))
    if for_a_pass and sum(map(_external_bytes, model.graph.initializer)) >= 2**31:
        raise ValueError("with its external data, it is over protobuf's limit of 2 GB")
    onnx.load_external_data_for_model(model, str(path.parent))
    return model


def _external_bytes(tensor: TensorProto) -> int:
    if tensor.data_location != TensorProto.EXTERNAL:
        return 0
    itemsize = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return ExternalDataInfo(tensor).length or math.prod(tensor.dims) * itemsize


def _parse(text: str) -> ModelProto:
    return onnx.parser.parse_model(text.removeprefix("\ufeff").replace("\r\n", "\n"))
