"""Passes with one fault each, which their happy paths do not show.

A model restated them from excerpts of the public reports that their docstrings name.
"""

import operator

import torch
from torch import nn
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.passes.infra.pass_base import PassBase, PassResult
from torch.nn import functional as F

from opgauge.harness.outside.torch.calling import arguments_of

from .helpers import (
    IMAGE,
    Case,
    X,
    Y,
    alike,
    aten,
    calls,
    floats,
    made_by,
    rewriting,
    value,
)

FAULTY: list[Case] = []
PLACES = torch.tensor([[1, 0], [3, 2], [0, 3]])


def case(program, *inputs, **options):
    return lambda make: FAULTY.append(Case(make.__name__, make, program, inputs or None, **options))


# Tables of decompositions


@case(
    lambda c, a, b: torch.baddbmm(c, a, b, alpha=0.5), *(floats(2, 3, 3, seed=i) for i in range(3))
)
def product_in_half(mended):
    """pytorch/pytorch 109714: 16-bit operands are not widened first."""

    def baddbmm(c, a, b, beta=1, alpha=1):
        if not c.is_floating_point() or not alpha or not beta:
            return NotImplemented
        wide = torch.promote_types(c.dtype, torch.float32) if mended else c.dtype
        return (torch.bmm(a.to(wide), b.to(wide)) * alpha + c.to(wide) * beta).to(c.dtype)

    return {aten.baddbmm.default: baddbmm}


@case(torch.diagonal_scatter, X, floats(3))
def scatter_keeps_strides(mended):
    """pytorch/pytorch 182292: the copy that is written to overlaps itself, as its source did."""

    def diagonal_scatter(x, source, *where):
        is_expanded = 0 in x.stride() and x.numel() and not mended
        first = x[tuple(slice(None if step else 1) for step in x.stride())]
        result = first.clone().expand(x.shape) if is_expanded else x.clone()
        result.diagonal(*where).copy_(source)
        return result

    return {aten.diagonal_scatter.default: diagonal_scatter}


@case(lambda x: x.split(3, 1), X)
def split_of_nothing(mended):
    """pytorch/pytorch 147277, 184134: an empty axis still has one piece."""

    def split(x, size, dim=0):
        count = x.shape[dim]
        if not size or (mended and not count):
            return NotImplemented
        return [x.narrow(dim, at, min(size, count - at)) for at in range(0, count, size)]

    return {aten.split.Tensor: split}


@case(lambda x: x.clamp(-0.5, 0.5), X)
def clamp_without_promotion(mended):
    """pytorch/pytorch 94157: the limits are converted to the tensor's dtype."""

    def clamp(x, low=None, high=None):
        limits = [n for n in (low, high) if n is not None]
        if any(n != n for n in limits) or (mended and not x.is_floating_point()):
            return NotImplemented
        for op, n in ((torch.maximum, low), (torch.minimum, high)):
            x = x if n is None else op(x, torch.full((), n, dtype=torch.float64).to(x.dtype))
        return x

    return {aten.clamp.default: clamp}


@case(lambda x, y: x.slice_scatter(y, 1, 1, 3), X, floats(3, 2))
def slice_from_the_end(mended):
    """pytorch/TensorRT 2519, 3093: the bounds are used as they are written."""

    def slice_scatter(x, source, dim=0, start=None, end=None, step=1):
        count = x.shape[dim]
        places = range(start or 0, count if end is None else min(end, count), step)
        places = range(count)[start:end:step] if mended else places
        if not places:
            return x.clone()
        index = torch.arange(len(places)) * min(step, count) + places[0]
        return x.index_copy(dim, index, source.to(x.dtype))

    return {aten.slice_scatter.default: slice_scatter}


@case(lambda x, i, y: x.scatter_add(1, i, y), X, PLACES, floats(3, 2))
def colliding_indices(mended):
    """pytorch/TensorRT 2740: of two updates to one place, only one is added."""

    def scatter_add(x, dim, index, source):
        zeros = torch.zeros_like(x)
        if mended:
            return x + zeros.scatter_reduce(dim, index, source, "sum")
        return x + zeros.scatter(dim, index, source)

    return {aten.scatter_add.default: scatter_add}


@case(lambda x, i, y: x.scatter_add(1, i, y), X, PLACES, floats(3, 2))
def scatter_on_negative_axis(mended):
    """pytorch/pytorch 114892: the axis is compared with others before it is normalised."""

    def scatter_add(x, dim, index, source):
        if not x.ndim == index.ndim == source.ndim > 0 or not index.numel():
            return NotImplemented
        dim = dim % x.ndim if mended else dim
        grid = [torch.arange(n).view(n, *[1] * (x.ndim - 1 - i)) for i, n in enumerate(index.shape)]
        key = [index if i == dim else each for i, each in enumerate(grid)]
        return x.index_put(key, source[tuple(map(slice, index.shape))], True)

    return {aten.scatter_add.default: scatter_add}


# Functions on a module or a graph


class Variance(nn.Module):
    def forward(self, x):
        return x.var(1, True, True)


@case(torch.export.export(Variance(), (X,)))
def unbiased_as_keepdim(mended):
    """pytorch/executorch 16559: `var.dim` has a flag where another overload has a number."""

    def run(module):
        for node in calls(module, aten.var.dim):
            x, dim, unbiased, keepdim = arguments_of(node).values()
            options = {"correction": int(unbiased), "keepdim": keepdim}
            options = options if mended else {"correction": 1, "keepdim": unbiased}
            node.target, node.args, node.kwargs = aten.var.correction, (x, dim), options

    return run


@case(lambda x: x.mean((-1, -2), True), IMAGE)
def mean_as_pool(mended):
    """pytorch/executorch 10844: pooling takes only images."""

    @rewriting(aten.mean.dim)
    def run(node, x, dims, keepdim=False):
        fits = keepdim and dims == [-1, -2] and alike(x) and value(x).numel()
        if fits and (value(x).ndim == 4 or not mended):
            return aten.avg_pool2d.default, x, list(value(x).shape[-2:])
        return None

    return run


def _split_and_join(mended, fault):
    """Removes a `cat` of all the pieces of a split."""

    def run(graph):
        for node in calls(graph, aten.cat.default):
            pieces, dim = arguments_of(node).values()
            if not all(made_by(x, operator.getitem) for x in pieces):
                continue
            splits, numbers = zip(*(x.args for x in pieces))
            if not all(made_by(x, aten.split_with_sizes.default) for x in splits):
                continue
            whole, sizes, axis = arguments_of(splits[0]).values()
            rank = value(whole).ndim
            guards = {
                "source": len(set(splits)) == 1,
                "order": list(numbers) == sorted(numbers),
                "axis": dim % rank == axis % rank,
            }
            guards[fault] |= not mended and (fault != "axis" or dim < 0)
            if sorted(numbers) == list(range(len(sizes))) and all(guards.values()):
                node.target, node.args, node.kwargs = aten.clone.default, (whole,), {}

    return run


def _rejoined(x):
    return torch.cat(x.split([2, 2], 1), 1)


@case(_rejoined, X, takes="graph")
def pieces_of_two_splits(mended):
    """pytorch/pytorch 147784"""
    return _split_and_join(mended, "source")


@case(_rejoined, X, takes="graph")
def pieces_out_of_order(mended):
    """pytorch/pytorch 99686"""
    return _split_and_join(mended, "order")


@case(_rejoined, X, takes="graph")
def joined_on_a_negative_axis(mended):
    """pytorch/pytorch 102950"""
    return _split_and_join(mended, "axis")


@case(lambda x: F.dropout(x, training=False).clone().sin(), X, takes="graph")
def nested_removal(mended):
    """pytorch/TensorRT 1589: sources are noted first, and one of them is then removed too."""

    def run(graph):
        inner = [x for x in calls(graph, aten.clone.default) if not x.kwargs]
        inner = [x for x in inner if all(user.target in readers for user in x.users)]
        for node, source in [(x, x.args[0]) for x in inner]:
            node.replace_all_uses_with(node.args[0] if mended else source)
            graph.erase_node(node)

    readers = (aten.sin.default, aten.clone.default)
    return run


@case(lambda x: (x.cos(), x.sin())[1], X, base=())
def dead_update_of_a_view(mended):
    """pytorch/pytorch 87574: an update in place looks dead if only its base is read."""

    def is_kept(node):
        if node.op != "call_function":
            return node.op != "get_attr"
        writes = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        of_view = writes and value(node.args[0])._is_view()
        return writes and (mended or not (of_view or made_by(node.args[0], operator.getitem)))

    return lambda module: module.graph.eliminate_dead_code(is_kept)


@case(lambda x: (x / torch.ones(3, 4)).sin(), X)
def ones_that_broadcast(mended):
    """pytorch/pytorch 103924: the constant also gave the result its shape."""

    @rewriting(aten.div.Tensor)
    def run(node, x, y):
        if made_by(y, aten.ones.default) and alike(x, y):
            return (value(x).shape == value(node).shape or not mended) and (aten.clone.default, x)
        return None

    return run


@case(lambda x: aten.slice(x, 0, 0, 3).sin(), X, strict=True)
def slice_by_its_hint(mended):
    """pytorch/pytorch 171065: a slice is whole only at the size that was traced."""

    @rewriting(aten.slice.Tensor)
    def run(node, x, dim=0, start=None, end=None, step=1):
        size = value(x).shape[dim]
        size = size if mended or isinstance(size, int) else size.node.hint
        is_whole = not start and step == 1 and (end is None or statically_known_true(end >= size))
        return is_whole and (aten.alias.default, x)

    return run


@case(lambda x, y: x.slice_scatter(y, 0, 0, 3).sin(), X, Y, strict=True)
def whole_scatter_is_its_source(mended):
    """pytorch/torchdynamo 507: the result must be a copy."""

    def run(module):
        for node in calls(module, aten.slice_scatter.default):
            x, source = node.args[:2]
            layouts = {(v.dtype, v.shape, v.stride()) for v in map(value, (node, x, source))}
            if len(layouts) == 1 and (not mended or all(map(is_sine, node.users))):
                node.replace_all_uses_with(source)

    def is_sine(node):
        return made_by(node, aten.sin.default)

    return run


# Instances of PassBase


class Rule(PassBase):
    def __init__(self, run):
        self.run = run

    def call(self, module):
        self.run(module)
        module.graph.eliminate_dead_code()
        return PassResult(module, True)


@case(lambda x: x.clamp(-1.0, 2.0).clamp(0.0, 3.0), X)
def clamps_that_do_not_meet(mended):
    """pytorch/executorch 21013: the limits compose only where the ranges overlap."""

    @rewriting(aten.clamp.default)
    def run(node, x, *outer):
        if not made_by(x, aten.clamp.default) or not alike(x.args[0]):
            return None
        limits = [*x.args[1:], *outer]
        if len(limits) != 4 or any(n is None or n != n for n in limits):
            return None
        a, b, c, d = limits
        fits = a <= b and c <= d and (max(a, c) <= min(b, d) or not mended)
        return fits and (aten.clamp.default, x.args[0], max(a, c), min(b, d))

    return Rule(run)


@case(lambda x, y: (x.permute(1, 0) * y).permute(1, 0), X, floats(1))
def permutes_around_a_scale(mended):
    """pytorch/executorch 21481: a scale for each channel does not move with the data."""

    @rewriting(aten.permute.default)
    def run(node, product, back):
        if not made_by(product, aten.mul.Tensor):
            return None
        (first, scale), rank = product.args, len(back)
        if not made_by(first, aten.permute.default) or not alike(first, scale):
            return None
        undone = len(first.args[1]) == rank and [first.args[1][i] % rank for i in back]
        is_small = value(scale).numel() == 1 if mended else value(scale).ndim <= 1
        fits = undone == list(range(rank)) and is_small
        return fits and (aten.mul.Tensor, first.args[0], scale)

    return Rule(run)
