"""A row that is all masked gives NaN in a softmax, and zeros in PyTorch's fused attention.

A pass that fuses attention may give either, and whatever follows from it.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import fx

from opgauge.compiler.ir import Array
from opgauge.compiler.ir.types import F64, float_info, is_float
from opgauge.harness.outside.torch.model import Model

aten = torch.ops.aten
ROUNDINGS = 64  # by which what follows from the zeros may differ


def fuses_attention(before: Model, after: Model) -> bool:
    def count(model: Model) -> int:
        return sum("scaled_dot_product" in str(node.target) for node in model.graph.nodes)

    return count(after) > count(before)


def with_zeros_for_masked_rows(module: fx.GraphModule) -> fx.GraphModule:
    for node in module.graph.nodes:
        if node.target in (aten._softmax.default, aten.softmax.int):
            node.target, node.args = aten._safe_softmax.default, node.args[:2]
        elif node.target is aten.amax.default:  # Inductor's dialect spells a softmax out
            node.target = _finite_peak
        elif node.target is aten.div.Tensor and _is_share(*node.args):
            node.target = _share
    module.recompile()
    return module


def _is_share(part: fx.Node, whole: fx.Node) -> bool:
    return getattr(whole, "target", None) is aten.sum.dim_IntList and whole.args[0] is part


def _finite_peak(x: torch.Tensor, *args: Any) -> torch.Tensor:
    return x.amax(*args).nan_to_num(math.nan, math.inf, 0)


def _share(part: torch.Tensor, whole: torch.Tensor) -> torch.Tensor:
    return part / whole.masked_fill(whole == 0, 1)


def as_original(result: Array, original: Array, zeroed: Array) -> Array:
    """The result, with the original's NaN wherever it has what the zeros lead to."""
    if not is_float(result.dtype) or not result.shape == original.shape == zeroed.shape:
        return result
    slack = ROUNDINGS * float(float_info(result.dtype).eps)
    near = np.isclose(result.astype(F64), zeroed.astype(F64), slack, slack)
    return np.where(near & (original != original), result.dtype.type(np.nan), result)
