"""The ways in which PyTorch's passes are called, each as a function from module to module.

Reproducers hold copies of these functions, so they use nothing but PyTorch.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx

Table = Mapping[torch._ops.OpOverload, Callable[..., Any]]


def fakes_of(module: fx.GraphModule) -> list[torch.Tensor]:
    return [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """Those of an op's call by name, the defaults too."""
    defaults = {each.name: each.default_value for each in node.target._schema.arguments}
    return defaults | dict(zip(defaults, node.args)) | dict(node.kwargs)


def traced(
    function: Callable[..., Any], inputs: Sequence[torch.Tensor], table: Table | None = None
) -> fx.GraphModule:
    def flat(*given: torch.Tensor) -> Any:
        return function(*given)

    return make_fx(flat, table, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)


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


def decomposed(table: Table, module: fx.GraphModule) -> fx.GraphModule:
    def splits(target: fx.node.Target) -> bool:
        return isinstance(target, torch._ops.OpOverload) and (
            target in table or target._can_decompose()
        )

    if not any(splits(node.target) for node in module.graph.nodes):
        return module
    # A module would first generate its code, and print a part of that if an entry raised.
    interpreter = fx.Interpreter(views_as_reshapes(module))
    interpreter.extra_traceback = False
    return traced(interpreter.run, fakes_of(module), table)
