"""Telling which format a program or a file is in. A format's package loads only when it is met."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from opgauge.compiler.ir import Graph
from opgauge.compiler.ops.reference import Feeds

KINDS = "an ONNX model"
_BLANK = b" \t\r\n\xef\xbb\xbf"


def importer_of(program: Any) -> Callable[[Any, Feeds | None], Graph] | None:
    if type(program).__name__ == "ModelProto":
        from opgauge.compiler.onnx import from_onnx

        return from_onnx
    return None


def is_onnx_file(path: Path) -> bool:
    """Binary models are told by their name. Our text starts with `graph`, and ONNX's with `<`."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".onnx" or file.read(65536).lstrip(_BLANK).startswith(b"<")
