"""ONNX's ops, as composites named `onnx.<OpType>`.

Importing this package defines those that are written out here, and does not import `onnx`. Any
other is defined on first use: from its function body if ONNX gives one, and else as an opaque op.
"""

from importlib.util import find_spec

from opgauge.compiler.ops.definition import OPS, Op
from opgauge.compiler.ops.onnx import (  # noqa: F401
    elementwise,
    indexing,
    layout,
    network,
    quantisation,
    recurrent,
    reduction,
    resize,
    windows,
)
from opgauge.compiler.ops.onnx.definition import PREFIX


def lookup(name: str) -> Op | None:
    if name not in OPS and find_spec("onnx"):
        from opgauge.compiler.ops.onnx.nodes import define_from_schema

        define_from_schema(name.removeprefix(PREFIX))
    return OPS.get(name)
