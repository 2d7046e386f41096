"""ONNX models in and out. Needs the `onnx` extra."""

from importlib.util import find_spec

from opgauge.errors import OpgaugeError

if not find_spec("onnx"):
    raise OpgaugeError("this needs the onnx package: pip install 'opgauge[onnx]'")

from opgauge.compiler.onnx.exporter import to_onnx
from opgauge.compiler.onnx.importer import from_onnx

__all__ = ["from_onnx", "to_onnx"]
