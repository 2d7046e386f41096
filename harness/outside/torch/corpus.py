"""Happy paths: small programs that PyTorch's passes, and most people's, have a rewrite for."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from opgauge.compiler.ir import Graph
from opgauge.harness.outside.torch.importer import load

_draws = torch.Generator().manual_seed(0)


def _floats(*shape: int) -> Tensor:
    return torch.randn(shape, generator=_draws)


X, ROW, SQUARE, BATCH = _floats(3, 4), _floats(4), _floats(4, 4), _floats(2, 3, 4)
RIGHT, WIDE, STACKED = _floats(4, 5), _floats(5), _floats(2, 4, 5)
IMAGE, KERNEL, HEADS = _floats(1, 2, 5, 6), _floats(4, 2, 3, 3), _floats(1, 2, 4, 8)
POSITIVE, MASK, WHOLE = X.abs() + 0.5, X > 0, (5 * X).long()
ROWS, PLACES = torch.tensor([2, 0]), torch.tensor([[1, 0], [3, 2], [0, 3]])
WEIGHT, BIAS, MEAN, VARIANCE = _floats(4, 4), _floats(4), _floats(4), _floats(4).abs() + 0.5


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    scores = q @ k.transpose(-2, -1) / 8**0.5
    return (scores if mask is None else scores + mask).softmax(-1) @ v


def _frozen(x: Tensor) -> Tensor:
    return F.batch_norm(x, MEAN, VARIANCE, ROW, BIAS)


def _stored(x: Tensor, y: Tensor) -> Tensor:
    x = x.sin()
    x[1:] = y[1:]
    return x


def _rotary(x: Tensor, angle: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * angle.cos() + torch.cat([-second, first], -1) * angle.sin()


# Each is a function and its inputs. Any other tensor that it reads is a constant.
PROGRAMS: dict[str, tuple[Callable[..., Any], *tuple[Tensor, ...]]] = {
    # Arithmetic that can be simplified
    "plus_zero": (lambda x: (x + 0).sin(), X),
    "times_one": (lambda x: (x * 1).sin(), X),
    "plus_zeros": (lambda x: (x + torch.zeros(3, 4)).sin(), X),
    "minus_zeros": (lambda x: (x - torch.zeros(3, 4)).sin(), X),
    "times_ones": (lambda x: (x * torch.ones(3, 4)).sin(), X),
    "over_ones": (lambda x: (x / torch.ones(3, 4)).sin(), X),
    "times_zero": (lambda x, y: x * 0 + y, X, POSITIVE),
    "scaled_twice": (lambda x: x * 2 * 3, X),
    "negated_twice": (lambda x: x.neg().neg().sin(), X),
    "over_root": (lambda x, y: x / y.sqrt(), X, POSITIVE),
    "power": (lambda x: x**2, X),
    "power_one": (lambda x: (x**1).sin(), X),
    "same_twice": (lambda x: (x + 1) * (x + 1), X),
    "dead_code": (lambda x: (x.cos(), x.sin())[1], X),
    "constant_sum": (lambda x: x + (WEIGHT * 2 + 1), SQUARE),
    "uniform_constant": (lambda x: x * (torch.full((3, 4), 2.0) + 1), X),
    "multiply_add": (lambda x, y, z: torch.addcmul(x, y, z, value=0.5), X, POSITIVE, ROW),
    "lerp": (lambda x, y: torch.lerp(x, y, 0.25), X, POSITIVE),
    "floor_divide": (lambda x: x // 3, WHOLE),
    "remainder": (lambda x: x % 3, WHOLE),
    "rounded_whole": (lambda x: x.floor() + 1, WHOLE),
    "round_decimals": (lambda x: x.round(decimals=1), X),
    "clamp": (lambda x: x.clamp(-1, 1), X),
    "extremes": (lambda x, y: torch.fmax(x, y), X, POSITIVE),
    "choice": (lambda m, x: torch.where(m, x, 0.0), MASK, X),
    "masked_fill": (lambda x, m: x.masked_fill(m, -1.0), X, MASK),
    "nan_to_num": (lambda x: x.nan_to_num(), X),
    "log_add_exp": (torch.logaddexp, X, POSITIVE),
    "xlogy": (torch.xlogy, X, POSITIVE),
    "sinc": (torch.sinc, X),
    "fraction": (torch.frac, X),
    "logit": (lambda x: torch.logit(x, 0.1), X),
    "step": (torch.heaviside, X, ROW),
    "degrees": (torch.rad2deg, X),
    "from_one": (lambda x: 1 - x, X),
    "divide_add": (lambda x, y: torch.addcdiv(x, x, y), X, POSITIVE),
    "member": (torch.isin, X, ROW),
    "sign": (torch.sgn, X),
    "whole_sign": (lambda x: x.isinf() | x.isnan(), WHOLE),
    # Casts, copies and views
    "cast_twice": (lambda x: x.double().float().sin(), X),
    "clone": (lambda x: x.clone().sin(), X),
    "view_and_back": (lambda x: x.view(-1).view(3, 4).sin(), X),
    "same_view": (lambda x: x.view(3, 4).sin(), X),
    "transposed_twice": (lambda x: x.permute(1, 0).permute(1, 0).sin(), X),
    "whole_slice": (lambda x: torch.ops.aten.slice(x, 0, 0, 2**63 - 1).sin(), X),
    "repeat_once": (lambda x: x.repeat(1, 1).sin(), X),
    "no_padding": (lambda x: F.pad(x, (0, 0)).sin(), X),
    "padding": (lambda x: F.pad(x, (1, 2), value=1.0), X),
    "reflection": (lambda x: F.pad(x, (1, 2), "reflect"), BATCH),
    "split_and_join": (lambda x: torch.cat(x.split([1, 3], 1), 1).sin(), X),
    "join_and_split": (lambda x, y: torch.cat([x, y]).split([3, 3])[1].sin(), X, POSITIVE),
    "join_one": (lambda x: torch.cat([x]).sin(), X),
    "join_and_apply": (lambda x, y: torch.cat([x, y], 1).relu(), X, POSITIVE),
    "stack": (lambda x, y: torch.stack([x, y], 1), X, POSITIVE),
    "unbind": (lambda x: x.unbind(0)[1].sin(), X),
    "roll": (lambda x: x.roll(1, 1), X),
    "triangle": (lambda x: x.triu(1), X),
    "diagonal": (lambda x: x.diagonal().sin(), SQUARE),
    "unfold": (lambda x: x.unfold(1, 2, 2).sum(-1), X),
    "like": (lambda x: torch.full_like(x, 2) * x, X),
    "linspace": (lambda x: x + torch.linspace(0, 1, 4), X),
    "range_compared": (lambda x: x * (torch.arange(4) >= 0), X),
    "quarter_turn": (torch.rot90, X),
    "diagonal_matrix": (torch.diag_embed, X),
    "blocks": (torch.block_diag, X, SQUARE),
    "identity": (lambda x: x + torch.eye(4), SQUARE),
    "shuffled_pixels": (lambda x: F.pixel_shuffle(x.reshape(1, 4, 3, 5), 2), IMAGE),
    "patches": (lambda x: F.unfold(x, 2), IMAGE),
    # Updates and indices
    "in_place": (lambda x: x.sin().add_(1).relu_(), X),
    "input_updated": (lambda x, y: x.add_(y) * 2, X, POSITIVE),
    "slice_stored": (_stored, X, POSITIVE),
    "slice_scatter": (lambda x, y: x.sin().slice_scatter(y, 0, 0, 3), X, POSITIVE),
    "select_scatter": (lambda x, y: x.sin().select_scatter(y, 0, 1), X, ROW),
    "index_put": (lambda x, i, y: x.sin().index_put((i,), y), X, ROWS, ROW),
    "index_add": (lambda x, i, y: x.index_add(0, i, y[:2]), X, ROWS, POSITIVE),
    "index_select": (lambda x, i: x.index_select(0, i), X, ROWS),
    "index_fill": (lambda x, i: x.index_fill(0, i, 1.0), X, ROWS),
    "scatter_on_full": (lambda i: torch.full((3, 4), 0.0).scatter(1, i[:, :1], 1.0), PLACES),
    "index_copy": (lambda x, i, y: x.index_copy(0, i, y[:2]), X, ROWS, POSITIVE),
    "take": (torch.take, X, PLACES),
    "filled": (lambda x: x.sin().fill_(2), X),
    "embedding": (lambda i: F.embedding(i, WEIGHT), PLACES),
    "bucketize": (lambda x: torch.bucketize(x, torch.tensor([-1.0, 0.0, 1.0])), X),
    # Reductions
    "sum": (lambda x: x.sum(), X),
    "mean": (lambda x: x.mean(1), X),
    "variance": (lambda x: x.var(1), X),
    "deviation": (lambda x: torch.std_mean(x, 1), X),
    "norm": (lambda x: torch.linalg.vector_norm(x, dim=1), X),
    "log_sum_exp": (lambda x: x.logsumexp(1), X),
    "any": (lambda x: x.amax(1), MASK),
    "two_maxima": (lambda x: x.amax(1) - x.amax(), X),
    "count": (lambda x: x + torch.ones(3, 4).cumsum(1), X),
    "sum_of_numbers": (lambda x: x.nansum(1), X),
    "not_zero": (lambda x: x.count_nonzero(1), X),
    "every": (lambda x: x.all(1), MASK),
    "least_and_most": (lambda x: x.aminmax(dim=1), X),
    "distance": (torch.dist, X, POSITIVE),
    "renorm": (lambda x: x.renorm(2, 0, 1), X),
    "trace": (lambda x: x.trace(), SQUARE),
    # Products
    "matmul_add": (lambda a, b, c: a @ b + c, X, RIGHT, WIDE),
    "addmm_relu": (lambda c, a, b: torch.addmm(c, a, b).relu(), WIDE, X, RIGHT),
    "row_addmm": (lambda c, a, b: torch.addmm(c, a[:1], b), WIDE, X, RIGHT),
    "baddbmm": (torch.baddbmm, WIDE, BATCH, STACKED),
    "one_batch": (lambda a, b: a[:1] @ b[:1], BATCH, STACKED),
    "outer_product": (lambda a, b: a[:, :1] @ b[:1], X, RIGHT),
    "dot": (torch.dot, ROW, BIAS),
    "rank_one_update": (torch.addr, SQUARE, ROW, BIAS),
    "addmv": (lambda c, a, v: torch.addmv(c, a, v), ROW, SQUARE, BIAS),
    "matrix_vector": (torch.mv, X, ROW),
    "linear_twice": (lambda x: F.linear(F.linear(x, WEIGHT, BIAS), SQUARE), X),
    "linear_permuted": (lambda x: F.linear(x, WEIGHT, BIAS).permute(0, 2, 1), BATCH),
    # Layers
    "relu_twice": (lambda x: x.relu().relu(), X),
    "silu_by_hand": (lambda x: x * x.sigmoid(), X),
    "swiglu": (lambda x, y: F.silu(x) * y, X, POSITIVE),
    "gelu": (F.gelu, X),
    "leaky_relu": (F.leaky_relu, X),
    "elu": (F.elu, X),
    "softplus": (F.softplus, X),
    "hardswish": (F.hardswish, X),
    "celu": (F.celu, X),
    "mish": (F.mish, X),
    "glu": (F.glu, X),
    "log_sigmoid": (F.logsigmoid, X),
    "hardtanh": (F.hardtanh, X),
    "hardshrink": (F.hardshrink, X),
    "softshrink": (F.softshrink, X),
    "threshold": (lambda x: F.threshold(x, 0.5, 2.0), X),
    "scaled_softmax": (lambda x: (x * 0.5).softmax(1), X),
    "divided_softmax": (lambda x: (x / 2.0).log_softmax(1), X),
    "layer_norm": (lambda x: F.layer_norm(x, (4,), ROW, BIAS), X),
    "group_norm": (lambda x: F.group_norm(x, 2), IMAGE),
    "rms_norm": (lambda x: x * (x.pow(2).mean(-1, True) + 1e-6).rsqrt() * BIAS, X),
    "conv_relu": (lambda x: F.conv2d(x, KERNEL, BIAS).relu(), IMAGE),
    "conv_batch_norm": (lambda x: _frozen(F.conv2d(x, KERNEL, BIAS)), IMAGE),
    "linear_batch_norm": (lambda x: _frozen(F.linear(x, WEIGHT, BIAS)), X),
    "max_pool": (lambda x: F.max_pool2d(x, 2), IMAGE),
    "adaptive_pool": (lambda x: F.adaptive_avg_pool2d(x, 2), IMAGE),
    "nearest": (lambda x: F.interpolate(x, scale_factor=2.0), IMAGE),
    "bilinear": (lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"), IMAGE),
    "rotary": (_rotary, X, POSITIVE),
    "attention": (_attention, HEADS, HEADS, HEADS),
    "masked_attention": (_attention, HEADS, HEADS, HEADS, SQUARE),
    "cross_entropy": (F.cross_entropy, X, PLACES[:, 0]),
    "binary_entropy": (F.binary_cross_entropy_with_logits, X, X.sigmoid()),
    "soft_margin": (F.soft_margin_loss, X, X.sign()),
    "squared_error": (F.mse_loss, X, POSITIVE),
    "huber": (F.smooth_l1_loss, X, POSITIVE),
}


@cache
def graphs() -> dict[str, Graph]:
    return {name: load(f, inputs)[0].replace(name=name) for name, (f, *inputs) in PROGRAMS.items()}
