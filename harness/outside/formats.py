"""Telling which format a program or a file is in. A format's package loads only when it is met."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from opgauge.compiler.ir import Graph
from opgauge.compiler.ops.reference import Feeds
from opgauge.errors import unknown
from opgauge.harness.outside.bridge import Bridge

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


def bridge_of(format: str | Bridge[Any]) -> Bridge[Any]:
    """The format in which a tool takes its models."""
    if isinstance(format, Bridge):
        return format
    if format == "onnx":
        from opgauge.harness.outside.onnx.runtime import require_runtime

        require_runtime()
        from opgauge.harness.outside.onnx.bridge import ONNX

        return ONNX
    if format == "stablehlo":
        from opgauge.harness.outside.stablehlo.bridge import STABLEHLO, require_jax

        require_jax()
        return STABLEHLO
    raise unknown("format", format, ["onnx", "stablehlo"])
