"""Small happy-path models of the patterns that ONNX optimisers rewrite."""

import re
from importlib.resources import files

from onnx import ModelProto, parser, shape_inference

from opgauge.compiler.ir import Graph
from opgauge.compiler.onnx import from_onnx

HEADER = '<ir_version: 10, opset_import: ["" : 18]>\n'


def graphs() -> dict[str, Graph]:
    return {name: from_onnx(model, dims=2) for name, model in models().items()}


def models() -> dict[str, ModelProto]:
    """By name. Each has the shapes of its inner values, as exporters write them."""
    text = re.sub(r"(?m)^#.*\n", "", (files(__name__) / "models.onnxtxt").read_text("utf-8"))
    sources = text.strip().split("\n\n")
    parsed = (parser.parse_model(s if s.startswith("<") else HEADER + s) for s in sources)
    return {model.graph.name: shape_inference.infer_shapes(model) for model in parsed}
