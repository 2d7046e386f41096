"""The ways in which PyTorch's passes are called, each as a function from module to module.

Reproducers hold copies of these functions, so they use nothing but PyTorch.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx


def fakes_of(module: fx.GraphModule) -> list[torch.Tensor]:
    return [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]


def retraced(function: Any, like: fx.GraphModule, table: Any = None) -> fx.GraphModule:
    def flat(*inputs: torch.Tensor) -> Any:
        return function(*inputs)

    return make_fx(flat, table, tracing_mode="fake", _allow_non_fake_inputs=True)(*fakes_of(like))


def on_module(function: Callable[[fx.GraphModule], Any], module: fx.GraphModule) -> fx.GraphModule:
    returned = function(module)
    returned = getattr(returned, "graph_module", returned)
    if returned is None or isinstance(returned, int | list):  # it says what it changed
        return module
    if isinstance(returned, fx.Graph):
        module.graph, returned = returned, module
    if not isinstance(returned, fx.GraphModule):
        raise TypeError(f"it must return a GraphModule, not a {type(returned).__name__}")
    return returned


def on_graph(function: Callable[[fx.Graph], Any], module: fx.GraphModule) -> fx.GraphModule:
    """As Inductor calls a custom pass, after which it sorts the nodes."""
    from torch._inductor.pattern_matcher import stable_topological_sort

    module = on_module(lambda given: function(given.graph), module)
    stable_topological_sort(module.graph)
    return module


def views_as_reshapes(module: fx.GraphModule) -> fx.GraphModule:
    """A trace freezes `reshape` into `view`, which then breaks if a pass changes strides."""
    for node in module.graph.nodes:
        if node.target is torch.ops.aten.view.default:
            node.target = torch.ops.aten.reshape.default
    module.recompile()
    return module


def decomposed(table: Mapping[Any, Any], module: fx.GraphModule) -> fx.GraphModule:
    def splits(target: Any) -> bool:
        is_op = isinstance(target, torch._ops.OpOverload)
        return is_op and (target in table or target._can_decompose())

    if not any(splits(node.target) for node in module.graph.nodes):
        return module
    return retraced(views_as_reshapes(module), module, table)
