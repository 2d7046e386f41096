"""A graph of ATen ops as one of `nn` layers and `torch` functions, for passes that match those.

A node is raised only where the layer or function makes the very call that the node does.
Reproducers hold copies of these functions, so they use nothing but PyTorch.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from opgauge.harness.outside.torch.calling import arguments_of, fakes_of, on_module, traced


def on_layers(function: Callable[[fx.GraphModule], Any], module: fx.GraphModule) -> fx.GraphModule:
    def state(layers: fx.GraphModule) -> object:
        weights = [(key, x, x._version) for key, x in layers.state_dict(keep_vars=True).items()]
        return str(layers.graph), [*layers.modules()][1:], [(k, id(x), n) for k, x, n in weights]

    before = state(layers := raised(module))
    layers = on_module(function, layers)
    if state(layers) == before:
        return module
    layers.recompile()
    return traced(layers, fakes_of(module))


def raised(module: fx.GraphModule) -> fx.GraphModule:
    """Nodes with the same weights and settings share one layer."""
    graph, held, copies = fx.Graph(), dict[str, Any](), dict[fx.Node, fx.Node]()
    names: dict[str, str] = {}
    whole = set()  # nodes of several results, whose layer gives the first
    for node in module.graph.nodes:
        if node.target is operator.getitem and node.args[0] in whole:
            copies[node] = copies[node.args[0]]
            continue
        args, kwargs = fx.map_arg((node.args, node.kwargs), copies.get)
        if found := layer_for(node):
            layer, operand, weights = found
            key = repr((layer, {part: x and x.target for part, x in weights.items()}))
            name = names.setdefault(key, f"{type(layer).__name__.lower()}_{len(names)}")
            for part, weight in weights.items():
                data = weight and operator.attrgetter(weight.target)(module).clone()
                is_buffer = data is None or part.startswith("running")
                setattr(layer, part, data if is_buffer else nn.Parameter(data, False))
            held.setdefault(name, layer.eval())
            copies[node] = graph.call_module(name, (copies[operand],))
            whole |= {node} if isinstance(node.meta["val"], tuple | list) else set()
        elif target := function_for(node):
            kind = "call_method" if isinstance(target, str) else "call_function"
            copies[node] = graph.create_node(kind, target, args, kwargs)
        else:
            copies[node] = graph.node_copy(node, copies.get)
            if node.op == "get_attr":
                held[node.target] = operator.attrgetter(node.target)(module)
        if (value := node.meta.get("val")) is not None:
            value = value[0] if node in whole else value
            copies[node].meta.update(val=value, example_value=value)
    for node in reversed(module.graph.nodes):  # what only a layer's own ops read
        if node.users and copies[node] in graph.nodes and node.op != "placeholder":
            schema = getattr(node.target, "_schema", None)
            if not copies[node].users and not (schema and schema.is_mutable):
                graph.erase_node(copies[node])
    return fx.GraphModule(held, graph).eval()


def layer_for(node: fx.Node) -> tuple[nn.Module, fx.Node, dict[str, fx.Node]] | None:
    """The layer, its operand, and the nodes of its weights."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return None
    given, stem = arguments_of(node), node.target._opname
    parts = ("weight", "bias", "running_mean", "running_var")
    weights, operand = {x: given[x] for x in parts if x in given}, given.get("input")
    layer = None
    if stem == "convolution" and not given["transposed"]:
        out, each, *kernel = map(int, given["weight"].meta["val"].shape)
        steps = [tuple(given[key]) for key in ("stride", "padding", "dilation")]
        kind, groups = getattr(nn, f"Conv{len(kernel)}d"), given["groups"]
        layer = kind(each * groups, out, tuple(kernel), *steps, groups, device="meta")
    elif "batch_norm" in stem and (
        (tracks := bool(given.get("running_mean"))) != given.get("training", False)
    ):
        shape = given["input"].meta["val"].shape
        kind = getattr(nn, f"BatchNorm{len(shape) - 2 or 1}d", None)
        options = {"affine": bool(given["weight"]), "track_running_stats": tracks}
        layer = kind and kind(int(shape[1]), given["eps"], **options)
    elif stem == "native_layer_norm":
        layer = nn.LayerNorm(given["normalized_shape"], given["eps"], bool(given["weight"]))
    elif found := linear_parts(node):
        operand, weights = found[0], {"weight": found[1], "bias": found[2]}
        layer = nn.Linear(*found[1].meta["val"].shape[::-1], device="meta")
    elif len(node.args) == 1 and not node.kwargs:
        kinds = {x.lower(): x for x in ("ReLU", "GELU", "SiLU", "Sigmoid", "Tanh", "Hardswish")}
        layer, operand = getattr(nn, kinds[stem])() if stem in kinds else None, node.args[0]
    several = isinstance(node.meta["val"], tuple | list)
    if several and any(user.args[1] and user.users for user in node.users):
        return None
    if layer is None or not all(can_hold(layer, *x, operand) for x in weights.items()):
        return None
    return layer, operand, weights


def can_hold(layer: nn.Module, part: str, weight: fx.Node | None, operand: fx.Node) -> bool:
    """Kernels take shapes and dtypes that no layer has, and that its passes need not expect."""
    own = getattr(layer, part)
    if weight is None or own is None:
        return weight is None and (own is None or part == "bias")
    value = weight.meta["val"]
    fits = (value.shape, value.dtype) == (own.shape, operand.meta["val"].dtype)
    return fits and weight.op == "get_attr" and value.is_floating_point() and value.numel() > 0


def linear_parts(node: fx.Node) -> tuple[fx.Node, fx.Node, fx.Node | None] | None:
    """A trace has `addmm(bias, x, t(weight))` or `mm`, between views if x is not a matrix."""
    aten, args = torch.ops.aten, node.args
    views = (aten.view.default, aten._unsafe_view.default)
    if node.target in views and (inner := linear_parts(args[0])) and inner[0].target in views:
        x, (out, each) = inner[0].args[0], inner[1].meta["val"].shape
        shape = x.meta["val"].shape
        fits = shape[-1:] == (each,) and node.meta["val"].shape == (*shape[:-1], out)
        return (x, *inner[1:]) if fits else None
    if node.target not in (aten.addmm.default, aten.mm.default) or node.kwargs:
        return None
    bias, (x, turned) = args[0] if len(args) == 3 else None, args[-2:]
    if turned.target is not aten.t.default:
        return None
    fits = bias is None or bias.meta["val"].shape == turned.meta["val"].shape[1:]
    return (x, turned.args[0], bias) if fits else None


def function_for(node: fx.Node) -> fx.node.Target | None:
    """A function of `torch`, or the name of a method, that makes just this call."""
    if not isinstance(node.target, torch._ops.OpOverload) or node.target.namespace != "aten":
        return None
    calls = []

    class Listening(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(
            self, op: torch._ops.OpOverload, types: object, args: Any = (), kwargs: Any = None
        ) -> Any:
            if op.namespace != "aten":
                return op(*args)
            calls.append((op, [repr(x) for x in tree_leaves((args, kwargs or {}))]))
            raise StopIteration

    stem = node.target._opname
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
    for home in (torch, torch.Tensor):
        for call in (node.target, getattr(home, stem, id)):
            try:
                with Listening():
                    call(*args, **kwargs)
            except Exception:
                continue
        if len(calls) == 2 and calls[0] == calls[1]:
            return getattr(torch, stem) if home is torch else stem
        calls.clear()
    return None
