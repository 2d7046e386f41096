"""More faulty passes: those that match `nn` layers, and those with ops of their own."""

import copy

import torch
from torch import nn
from torch.nn import functional as F

from .faulty import Rule, case
from .helpers import (
    IMAGE,
    RIGHT,
    X,
    Y,
    alike,
    aten,
    calls,
    floats,
    made_by,
    pattern,
    value,
)


def _normed(first, norm):
    draws = torch.Generator().manual_seed(0)
    for each in (*first.parameters(), *norm.parameters(), norm.running_mean, norm.running_var):
        each.data.uniform_(0.5, 1.5, generator=draws)
    return nn.Sequential(first, norm).eval()


def _fold_norms(kind, mended, fault):
    """Folds a batch norm into a copy of the layer before it."""

    def run(module):
        layers = dict(module.named_modules())
        for node in module.graph.nodes:
            source = node.args[0] if node.op == "call_module" else None
            norm, first = layers.get(node.target), layers.get(getattr(source, "target", None))
            if not isinstance(norm, nn.modules.batchnorm._BatchNorm) or type(first) is not kind:
                continue
            guards = {
                "affine": norm.weight is not None and norm.bias is not None,
                "statistics": norm.running_mean is not None,
                "rank": value(node).ndim == first.weight.ndim,
            }
            guards[fault] |= not mended
            tensors = [*first.parameters(), *norm.parameters()]
            if not all(guards.values()) or {x.dtype for x in tensors} != {torch.float32}:
                continue
            fused, scale = copy.deepcopy(first), norm.weight / (norm.running_var + norm.eps).sqrt()
            bias = 0 if first.bias is None else first.bias
            weight = first.weight * scale.view(-1, *[1] * (first.weight.ndim - 1))
            fused.weight = nn.Parameter(weight)
            fused.bias = nn.Parameter((bias - norm.running_mean) * scale + norm.bias)
            module.add_module(name := f"{node.name}_fused", fused)
            node.target, node.args = name, source.args

    return run


@case(_normed(nn.Linear(4, 5), nn.BatchNorm1d(5)), X, takes="layers")
def norm_without_weights(mended):
    """pytorch/pytorch 72049"""
    return _fold_norms(nn.Linear, mended, "affine")


@case(_normed(nn.Linear(4, 5), nn.BatchNorm1d(5)), X, takes="layers")
def norm_on_another_axis(mended):
    """pytorch/executorch 17736: with three axes, the two layers work along different ones."""
    return _fold_norms(nn.Linear, mended, "rank")


@case(_normed(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3)), IMAGE, takes="layers")
def norm_without_statistics(mended):
    """fangwei123456/spikingjelly 662"""
    return _fold_norms(nn.Conv2d, mended, "statistics")


@torch.library.custom_op("corpus::clamped_mm", mutates_args=())
def clamped_mm(a: torch.Tensor, b: torch.Tensor, low: float, high: float) -> torch.Tensor:
    return (a @ b).clamp(low, high)


@clamped_mm.register_fake
def _(a, b, low, high):
    return a @ b


def _fuse_clamps(mended, fault):
    """Moves the limits of a `hardtanh` into the product before it."""
    fused = torch.ops.corpus.clamped_mm.default

    def run(module):
        for node in calls(module, aten.hardtanh.default):
            product, *limits = node.args
            is_product = made_by(product, aten.mm.default) or made_by(product, fused)
            guards = {"users": len(product.users) == 1, "limits": not made_by(product, fused)}
            guards[fault] |= not mended
            if is_product and alike(product) and all(guards.values()):
                limits += (-1, 1)[len(limits) :]
                product.target, product.args = fused, (*product.args[:2], *map(float, limits))
                node.replace_all_uses_with(product)
                module.graph.erase_node(node)

    return Rule(run)


@case(lambda a, b: F.hardtanh(a @ b, 0.0, 6.0), X, RIGHT)
def clamp_for_all_readers(mended):
    """pytorch/executorch 6894, 17430"""
    return _fuse_clamps(mended, "users")


@case(lambda a, b: F.hardtanh(a @ b, 0.0, 6.0), X, RIGHT)
def clamp_overwrites_limits(mended):
    """pytorch/pytorch 35705"""
    return _fuse_clamps(mended, "limits")


@torch.library.custom_op("corpus::gate_into", mutates_args=["result"])
def gate_into(result: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> None:
    """Like many kernels, it fills its result's memory in order."""
    result.as_strided((result.numel(),), (1,)).copy_((x.relu() * y).flatten())


@case(lambda x, y: x.relu() * y, X, Y)
def buffer_keeps_a_layout(mended):
    """vllm-project/vllm 24604: `empty_like` has the strides of its operand."""

    def fused(x, y):
        result = x.new_empty(x.shape) if mended else torch.empty_like(x)
        gate_into(result, x, y)
        return result

    def fits(match):
        x, y = match.kwargs.values()
        return alike(x, y) and value(x).shape == value(y).shape

    return pattern(lambda x, y: x.relu() * y, fused, [X, Y], fits)


@torch.library.custom_op("corpus::advance", mutates_args=["state", "count"])
def advance(state: torch.Tensor, count: torch.Tensor, step: torch.Tensor) -> None:
    state.mul_(2)
    state.add_(step)
    count.add_(1)


@torch.library.custom_op("corpus::advanced", mutates_args=())
def advanced(state: torch.Tensor, count: torch.Tensor, step: torch.Tensor) -> list[torch.Tensor]:
    advance(state := state.clone(), count := count.clone(), step)
    return [state, count]


@advanced.register_fake
def _(state, count, step):
    return [torch.empty_like(state), torch.empty_like(count)]


def _in_place_again(mended, fault):
    """Turns `advanced` into `advance`, where nothing else reads what that overwrites."""

    def run(graph):
        for node in calls(graph, torch.ops.corpus.advanced.default):
            state, count, step = node.args
            made = (aten.sin.default, aten.cos.default)
            is_free = all(x.target in made and len(x.users) == 1 for x in (state, count))
            guards = {"read": step not in (state, count), "twice": state is not count}
            guards[fault] |= not mended
            if is_free and all(guards.values()):
                for item in [*node.users]:
                    item.replace_all_uses_with(node.args[item.args[1]])
                    graph.erase_node(item)
                node.target = torch.ops.corpus.advance.default

    return run


def _stepped(x, y, z):
    return advanced(x.sin(), y.cos(), z)


@case(_stepped, X, Y, floats(3, 4, seed=2), takes="graph")
def reads_what_it_writes(mended):
    """pytorch/pytorch 198260"""
    return _in_place_again(mended, "read")


@case(_stepped, X, Y, floats(3, 4, seed=2), takes="graph")
def writes_one_tensor_twice(mended):
    """pytorch/pytorch 132238"""
    return _in_place_again(mended, "twice")
