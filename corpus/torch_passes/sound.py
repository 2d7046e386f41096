"""Sound PyTorch passes, each with a happy path. None may raise an alarm."""

import operator

import torch
from torch import nn
from torch._decomp import get_decompositions
from torch.fx.passes.infra.pass_base import PassBase, PassResult
from torch.nn import functional as F

from .helpers import (
    IMAGE,
    KERNEL,
    RIGHT,
    ROW,
    Case,
    X,
    Y,
    alike,
    aten,
    calls,
    made_by,
    pattern,
    rewriting,
    value,
)


@rewriting(aten.mul.Tensor)
def fuse_silu(node, x, y):
    return (
        made_by(y, aten.sigmoid.default) and y.args[0] is x and alike(x) and (aten.silu.default, x)
    )


@rewriting(aten.mul.Tensor)
def double_by_adding(node, x, y):
    return type(y) in (int, float) and y == 2 and alike(x) and (aten.add.Tensor, x, x)


@rewriting(aten.pow.Tensor_Scalar)
def square_by_multiplying(node, x, power):
    return power == 2 and alike(x) and (aten.mul.Tensor, x, x)


@rewriting(aten.add.Tensor)
def subtract_negation(node, x, y, alpha=1):
    return made_by(y, aten.neg.default) and alike(x, y) and (aten.sub.Tensor, x, y.args[0])


@rewriting(aten.add.Tensor)
def fuse_addmm(node, product, bias):
    if made_by(product, aten.mm.default) and alike(product, bias):
        shape = value(product).shape
        return value(bias).shape == shape[1:] and (aten.addmm.default, bias, *product.args)
    return None


@rewriting(aten.add.Tensor)
def fuse_addcmul(node, x, product):
    if made_by(product, aten.mul.Tensor) and alike(x, *product.args):
        return aten.addcmul.default, x, *product.args
    return None


@rewriting(aten.reciprocal.default)
def fuse_rsqrt(node, x):
    return made_by(x, aten.sqrt.default) and alike(x.args[0]) and (aten.rsqrt.default, x.args[0])


@rewriting(aten.permute.default)
def merge_permutes(node, x, dims):
    return made_by(x, aten.permute.default) and (
        (aten.permute.default, x.args[0], [x.args[1][i] for i in dims])
    )


@rewriting(aten.abs.default)
def absolute_of_negation(node, x):
    return made_by(x, aten.neg.default) and alike(x) and (aten.abs.default, x.args[0])


@rewriting(aten.relu.default)
def relu_as_clamp(node, x):
    return alike(x) and (aten.clamp_min.default, x, 0)


@rewriting(aten.gt.Tensor)
def mirror_comparison(node, x, y):
    return alike(x, y) and (aten.lt.Tensor, y, x)


class ShareSines(PassBase):
    def call(self, module):
        first, outputs = {}, module.graph.output_node().args[0]
        for node in calls(module, aten.sin.default):
            if node not in outputs and first.setdefault(node.args, node) is not node:
                node.replace_all_uses_with(first[node.args])
        return PassResult(module, module.graph.eliminate_dead_code())


def swap_relu_layers(module):
    for name, layer in list(module.named_children()):
        if isinstance(layer, nn.ReLU):
            setattr(module, name, nn.Threshold(0, 0))


def drop_dead_items(graph):
    for node in reversed(graph.nodes):
        if not node.users and node.target in (operator.getitem, aten.cos.default):
            graph.erase_node(node)


def table(*ops):
    return get_decompositions(ops)


def drop_dead_code(module):
    module.graph.eliminate_dead_code()


def twice(x):
    return x.relu().relu()


# A pass, what it takes, and a happy path. They are for functional graphs.
PASSES = {
    "fuse_silu": (fuse_silu, "module", lambda x: x * x.sigmoid(), X),
    "double_by_adding": (double_by_adding, "module", lambda x: x * 2, X),
    "square_by_multiplying": (square_by_multiplying, "module", lambda x: x**2, X),
    "subtract_negation": (subtract_negation, "module", lambda x, y: x + -y, X, Y),
    "fuse_addmm": (fuse_addmm, "module", lambda a, b, c: a @ b + c, X, RIGHT, ROW),
    "fuse_addcmul": (fuse_addcmul, "module", lambda x, y: x + x * y, X, Y),
    "fuse_rsqrt": (fuse_rsqrt, "module", lambda x: x.sqrt().reciprocal(), X.abs()),
    "merge_permutes": (merge_permutes, "module", lambda x: x.permute(1, 0).permute(1, 0) + 1, X),
    "absolute_of_negation": (absolute_of_negation, "module", lambda x: x.neg().abs(), X),
    "relu_as_clamp": (relu_as_clamp, "module", torch.relu, X),
    "mirror_comparison": (mirror_comparison, "module", operator.gt, X, Y),
    "share_sines": (ShareSines(), "module", lambda x: x.sin() + x.sin(), X),
    "swap_relu_layers": (swap_relu_layers, "layers", lambda x: F.conv2d(x, KERNEL).relu(), IMAGE),
    "drop_dead_items": (drop_dead_items, "graph", lambda x: (x.cos(), x + 1)[1], X),
    "decompose_silu": (table(aten.silu), "module", F.silu, X),
    "decompose_gelu": (table(aten.gelu), "module", F.gelu, X),
    "decompose_softmax": (table(aten._softmax), "module", lambda x: x.softmax(1), X),
    "decompose_log_softmax": (table(aten._log_softmax), "module", lambda x: x.log_softmax(1), X),
    "decompose_stack": (table(aten.stack), "module", lambda x, y: torch.stack([x, y]), X, Y),
    "decompose_mean": (table(aten.mean), "module", lambda x: x.mean(1), X),
    "decompose_transpose": (table(aten.t, aten.transpose.int), "module", lambda x: x.mT * 2, X),
    "decompose_tril": (table(aten.tril), "module", lambda x: x.tril(-1), X),
    "drop_dead_code": (drop_dead_code, "module", lambda x: (x.cos(), x * 2)[1], X),
    "relu_pattern": (pattern(twice, lambda x: x.relu(), [X]), "module", twice, X),
}
SOUND = [
    Case(name, lambda mended, made=made: made, program, inputs, takes)
    for name, (made, takes, program, *inputs) in PASSES.items()
]
