"""Reading a model from a file, its bytes or its text."""

import os
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx.parser
from onnx import ModelProto

from opgauge.compiler.ops.onnx.protos import brief
from opgauge.errors import OpgaugeError, not_utf8

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext", ".txt")

ModelLike: TypeAlias = ModelProto | str | bytes | os.PathLike[str]


def load(model: ModelLike) -> ModelProto:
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
        return _read(Path(model))
    except UnicodeDecodeError as error:
        raise not_utf8(source, error) from None
    except Exception as error:  # each format's reader has error types of its own
        raise OpgaugeError(f"cannot read {source} as ONNX: {brief(error)}") from None


def _read(path: Path) -> ModelProto:
    with path.open("rb") as file:
        start = file.read(100).removeprefix(b"\xef\xbb\xbf").lstrip()
    # The text syntax starts with "<", which as a protobuf tag would end a group that never began.
    if path.suffix.lower() not in TEXT_SUFFIXES and not start.startswith(b"<"):
        return onnx.load(path)
    model = _parse(path.read_text("utf-8"))
    onnx.load_external_data_for_model(model, str(path.parent))
    return model


def _parse(text: str) -> ModelProto:
    return onnx.parser.parse_model(text.removeprefix("\ufeff").replace("\r\n", "\n"))
