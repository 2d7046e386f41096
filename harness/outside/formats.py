"""Telling which format a program or a file is in. A format's package loads only when it is met."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ops.reference import Feeds
from opgauge.errors import unknown
from opgauge.harness.outside.bridge import Bridge
from opgauge.harness.outside.original import Original

KINDS = "an ONNX model or a PyTorch program"
_WRAPPERS = [("onnx", "ModelProto", "onnx_pass"), ("aten", "GraphModule", "torch_pass")]
_BLANK = b" \t\r\n\xef\xbb\xbf"


def importer_of(program: Any) -> Callable[[Any, Feeds | None], Graph] | None:
    if isinstance(program, Original):
        return lambda model, inputs: model.whole().graph
    if type(program).__name__ == "ModelProto":
        from opgauge.compiler.onnx import from_onnx

        return from_onnx
    return None


def opened(program: Any, inputs: Feeds | None) -> Any:
    """The model, if `program` is the path of an ONNX file. Any other program stays as it is."""
    is_file = isinstance(program, str | os.PathLike) and os.path.isfile(program)
    if is_file and is_onnx_file(Path(program)):
        from opgauge.harness.outside.onnx.files import open_model

        return open_model(Path(program), plain(inputs))
    return program


def traced(program: Any, inputs: Any) -> tuple[Graph, list[Array]] | None:
    """The graph and the data of a program that takes a format's own tensors, or else None."""
    is_file = isinstance(program, str | os.PathLike) and Path(program).suffix == ".pt2"
    if is_file or (not isinstance(program, Graph) and _has_torch(program, inputs)):
        from opgauge.harness.outside.torch import require_torch

        require_torch()
        from opgauge.harness.outside.torch.importer import load

        return load(program, inputs)
    return None


def plain(data: Any) -> Any:
    """Inputs or results, with arrays in the place of a format's tensors."""
    if not _has_torch(data):
        return data
    import torch

    from opgauge.harness.outside.torch.tensors import to_array

    return torch.utils._pytree.tree_map_only(torch.Tensor, to_array, data)


def _has_torch(*items: Any) -> bool:
    if (torch := sys.modules.get("torch")) is None:
        return False
    kinds = torch.Tensor, torch.nn.Module, torch.export.ExportedProgram
    return any(isinstance(x, kinds) for x in torch.utils._pytree.tree_leaves(items))


def is_onnx_file(path: Path) -> bool:
    """Binary models are told by their name. Our text starts with `graph`, and ONNX's with `<`."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".onnx" or file.read(65536).lstrip(_BLANK).startswith(b"<")


def wrapper_hint(graph: Graph) -> str:
    """For a plain function that crashed, as one does that expects the format's own model."""
    prefixes = {name.partition(".")[0] for name in graph.op_counts()}
    for prefix, model, wrapper in _WRAPPERS:
        if prefix in prefixes:
            return f"It was given an opgauge Graph. If it takes a {model}, wrap it in {wrapper}."
    return ""


def bridge_of(format: str | Bridge[Any]) -> Bridge[Any]:
    """The format in which a tool takes its models."""
    if isinstance(format, Bridge):
        return format
    if format == "onnx":
        from opgauge.compiler.ops.onnx.session import require_runtime

        require_runtime()
        from opgauge.harness.outside.onnx.bridge import ONNX

        return ONNX
    if format == "stablehlo":
        from opgauge.harness.outside.stablehlo.bridge import STABLEHLO, require_jax

        require_jax()
        return STABLEHLO
    raise unknown("format", format, ["onnx", "stablehlo"])
