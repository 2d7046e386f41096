"""Programs for measuring the computed tolerance, each with other right answers and subtle bugs.

The alternatives take and give float32 or float64 arrays: 16-bit data is widened for them, and
their result is rounded once.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

Function = Callable[..., Any]
REASSOCIATE = ("reassociate",)


@dataclass(frozen=True)
class Program:
    name: str
    operands: str  # x: rows by n, y: the same, v: n, w: n by 12
    build: Function  # takes the builder first
    right: Mapping[str, Function | tuple[Function, tuple[str, ...]]]
    bugs: Mapping[str, Function]
    peers: Mapping[str, Function] = field(default_factory=dict)  # each takes its module first


def in_order(x: Any) -> Any:
    return np.cumsum(x, -1, x.dtype)[..., -1]


def in_lanes(x: Any) -> Any:
    padded = np.pad(x, [(0, 0), (0, -x.shape[-1] % 8)])
    return in_order(in_order(padded.reshape(len(x), -1, 8).mT))


def cut(x: Any, bits: int) -> Any:
    """`x` rounded to `bits` significant bits, whatever its exponent."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(fraction * 2**bits) / 2**bits, exponent).astype(x.dtype)


def coarse(x: Any) -> Any:
    """`x` after a trip through the precision of the next narrower dtype."""
    return cut(x, 24 if x.dtype == np.float64 else 11)


def coarse_sum(x: Any) -> Any:
    total = np.zeros(len(x), x.dtype)
    for column in x.T:
        total = coarse(total + column)
    return total


def mean(x: Any) -> Any:
    return x.mean(-1, keepdims=True)


def centred(x: Any) -> Any:
    return x - mean(x)


def softmax(x: Any, exp: Function = np.exp, extra: float = 0) -> Any:
    powers = exp(x - x.max(-1, keepdims=True))
    return powers / (powers.sum(-1, keepdims=True) + extra)


def log_sum_exp(x: Any, extra: float = 0) -> Any:
    top = x.max(-1, keepdims=True)
    return (top + np.log(np.exp(x - top).sum(-1, keepdims=True) + extra))[:, 0]


def welford(x: Any) -> Any:
    average, squares = np.zeros((2, len(x)), x.dtype)
    for count, column in enumerate(x.T, 1):
        step = column - average
        average = average + step / count
        squares = squares + step * (column - average)
    return squares / x.shape[-1]


def tanh_gelu(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x**3)))


def _variance(b: Any, x: Any) -> Any:
    d = x - b.mean(x, -1, keepdims=True)
    return b.mean(d * d, -1)


def _layer_norm(b: Any, x: Any) -> Any:
    d = x - b.mean(x, -1, keepdims=True)
    return d / b.sqrt(b.mean(d * d, -1, keepdims=True) + 1e-5)


def _log_sum_exp(b: Any, x: Any) -> Any:
    return b.max(x, -1) + b.log(b.sum(b.exp(x - b.max(x, -1, keepdims=True)), -1))


def _attention(q: Any, k: Any, scale: float, soft: Function = softmax) -> Any:
    return soft(q @ k.T * scale) @ k


def _both(function: Function) -> dict[str, Function]:
    return {"torch": function, "jax": lambda jax, *args: function(jax.numpy, *args)}


PROGRAMS = [
    Program(
        "sum",
        "x",
        lambda b, x: b.sum(x, -1),
        {
            "in order": in_order,
            "reversed": lambda x: in_order(x[:, ::-1]),
            "sorted": lambda x: in_order(np.sort(x)),
            "in lanes": in_lanes,
            "as a product": lambda x: x @ np.ones(x.shape[-1], x.dtype),
        },
        {
            "skips the last term": lambda x: x[:, :-1].sum(-1),
            "counts one term twice": lambda x: x.sum(-1) + x[:, 0],
            "narrow accumulator": coarse_sum,
            "narrow result": lambda x: coarse(x.sum(-1)),
        },
        _both(lambda m, x: m.sum(x, -1)),
    ),
    Program(
        "mean",
        "x",
        lambda b, x: b.mean(x, -1),
        {
            "in order": lambda x: in_order(x) / x.shape[-1],
            "by the reciprocal": lambda x: in_lanes(x) * (1 / x.shape[-1]),
            "scaled first": (lambda x: in_order(x / x.shape[-1]), REASSOCIATE),
        },
        {
            "divides by n - 1": lambda x: x.sum(-1) / (x.shape[-1] - 1),
            "narrow reciprocal": lambda x: x.sum(-1) * coarse(np.array(1 / x.shape[-1], x.dtype)),
        },
        _both(lambda m, x: m.mean(x, -1)),
    ),
    Program(
        "variance",
        "x",
        _variance,
        {
            "NumPy's": (lambda x: x.var(-1), ("contract",)),
            "Welford's": (welford, REASSOCIATE),
        },
        {
            "divides by n - 1": lambda x: x.var(-1, ddof=1),
            "adds an epsilon": lambda x: x.var(-1) + 1e-6,
            "narrow deviations": lambda x: (coarse(centred(x)) ** 2).mean(-1),
        },
        {"torch": lambda m, x: x.var(-1, correction=0), "jax": lambda m, x: x.var(-1)},
    ),
    Program(
        "softmax",
        "x",
        lambda b, x: b.softmax(x),
        {
            "SciPy's": lambda x: special.softmax(x, -1),
            "in float64": lambda x: softmax(x.astype(np.float64)),
            "by exp2": lambda x: softmax(x, lambda d: np.exp2(d * 1.4426950408889634)),
        },
        {
            "epsilon in the sum": lambda x: softmax(x, extra=1e-3),
            "narrow exp": lambda x: softmax(x, lambda d: coarse(np.exp(d))),
            "clamped exponent": lambda x: softmax(x, lambda d: np.exp(np.maximum(d, -12))),
        },
        {"torch": lambda m, x: m.softmax(x, -1), "jax": lambda m, x: m.nn.softmax(x)},
    ),
    Program(
        "log-sum-exp",
        "x",
        _log_sum_exp,
        {
            "SciPy's": (lambda x: special.logsumexp(x, -1), ("contract",)),
            "in float64": (lambda x: log_sum_exp(x.astype(np.float64)), ("contract",)),
        },
        {
            "epsilon in the log": lambda x: log_sum_exp(x, 1e-3),
            "skips the last term": lambda x: log_sum_exp(x[:, :-1]),
        },
        {"torch": lambda m, x: m.logsumexp(x, -1), "jax": lambda m, x: m.nn.logsumexp(x, -1)},
    ),
    Program(
        "layer norm",
        "x",
        _layer_norm,
        {
            "by the reciprocal": (
                lambda x: centred(x) * (x.var(-1, keepdims=True) + 1e-5) ** -0.5,
                ("contract",),
            ),
            "Welford's": (lambda x: centred(x) / np.sqrt(welford(x) + 1e-5)[:, None], REASSOCIATE),
        },
        {
            "epsilon of 1e-6": lambda x: centred(x) / np.sqrt(x.var(-1, keepdims=True) + 1e-6),
            "epsilon outside the root": lambda x: centred(x) / (x.std(-1, keepdims=True) + 1e-5),
            "n - 1": lambda x: centred(x) / np.sqrt(x.var(-1, ddof=1, keepdims=True) + 1e-5),
        },
        {
            "torch": lambda m, x: m.nn.functional.layer_norm(x, x.shape[-1:]),
            "jax": lambda m, x: m.nn.standardize(x, variance=x.var(-1, keepdims=True)),
        },
    ),
    Program(
        "matmul",
        "xw",
        lambda b, x, w: x @ w,
        {
            "in order": lambda x, w: in_order(x[:, None] * w.T),
            "transposed": lambda x, w: (w.T @ x.T).T,
            "in two halves": lambda x, w: x[:, ::2] @ w[::2] + x[:, 1::2] @ w[1::2],
        },
        {
            "narrow operands": lambda x, w: coarse(x) @ coarse(w),
            "skips the last term": lambda x, w: x[:, :-1] @ w[:-1],
            "narrow result": lambda x, w: coarse(x @ w),
        },
        _both(lambda m, x, w: x @ w),
    ),
    Program(
        "scaled matmul",
        "xw",
        lambda b, x, w: (x @ w) / 3,
        {
            "scale moved in": (lambda x, w: (x / 3) @ w, REASSOCIATE),
            "by the reciprocal": (lambda x, w: (x @ w) * (1 / 3), ("contract",)),
        },
        {"constant of 4 digits": lambda x, w: (x @ w) * 0.3333},
        _both(lambda m, x, w: (x @ w) / 3),
    ),
    Program(
        "two layers",
        "xw",
        lambda b, x, w: b.relu(x @ w) @ w.T,
        {
            "in float64": (
                lambda x, w: np.maximum(x.astype(np.float64) @ w, 0) @ w.T,
                ("contract",),
            )
        },
        {
            "leaks": lambda x, w: np.maximum(x @ w, 1e-3 * (x @ w)) @ w.T,
            "narrow activations": lambda x, w: coarse(np.maximum(x @ w, 0)) @ w.T,
        },
        {
            "torch": lambda m, x, w: m.relu(x @ w) @ w.T,
            "jax": lambda m, x, w: m.nn.relu(x @ w) @ w.T,
        },
    ),
    Program(
        "attention",
        "xy",
        lambda b, q, k: b.softmax(q @ k.T * 0.03) @ k,
        {"scale moved in": (lambda q, k: _attention(q * 0.03, k, 1), REASSOCIATE)},
        {
            "scale off by 1%": lambda q, k: _attention(q, k, 0.0303),
            "narrow weights": lambda q, k: _attention(q, k, 0.03, lambda s: coarse(softmax(s))),
        },
        {
            "torch": lambda m, q, k: m.nn.functional.scaled_dot_product_attention(
                q[None], k[None], k[None], scale=0.03
            )[0],
            "jax": lambda m, q, k: _attention(q, k, 0.03, m.nn.softmax),
        },
    ),
    Program(
        "gelu",
        "x",
        lambda b, x: b.gelu(x),
        {
            "by erfc": lambda x: 0.5 * x * special.erfc(-x * 0.5**0.5),
            "by tanh": (tanh_gelu, ("approximate",)),
        },
        {
            "by tanh": tanh_gelu,
            "constant of 4 digits": lambda x: 0.5 * x * (1 + special.erf(x * 0.7071)),
        },
        {
            "torch": lambda m, x: m.nn.functional.gelu(x),
            "jax": lambda m, x: m.nn.gelu(x, approximate=False),
        },
    ),
    Program(
        "sigmoid",
        "x",
        lambda b, x: b.sigmoid(x),
        {"SciPy's": (special.expit, ("subnormals",))},
        {
            "clamped": lambda x: special.expit(np.clip(x, -12, 12)),
            "narrow exp": lambda x: 1 / (1 + coarse(np.exp(-x))),
        },
        {"torch": lambda m, x: m.sigmoid(x), "jax": lambda m, x: m.nn.sigmoid(x)},
    ),
    Program(
        "tanh",
        "x",
        lambda b, x: b.tanh(x),
        {"in float64": lambda x: np.tanh(x.astype(np.float64))},
        {
            "cancels near zero": lambda x: 2 * special.expit(2 * x) - 1,
            "saturates early": lambda x: np.tanh(np.clip(x, -5, 5)),
        },
        _both(lambda m, x: m.tanh(x)),
    ),
    Program(
        "softplus",
        "x",
        lambda b, x: b.log1p(b.exp(-abs(x))),
        {"by logaddexp": lambda x: np.logaddexp(-np.abs(x), 0)},
        {"log of 1 + x": lambda x: np.log(1 + np.exp(-np.abs(x)))},
        _both(lambda m, x: m.log1p(m.exp(-m.abs(x)))),
    ),
    Program(
        "multiply-add",
        "xyv",
        lambda b, x, y, v: (x + y) * v + y,
        {
            "fused": (lambda x, y, v: (x + y).astype(np.longdouble) * v + y, ("contract",)),
            "multiplied out": (lambda x, y, v: x * v + y * (v + 1), REASSOCIATE),
        },
        {"narrow factor": lambda x, y, v: (x + y) * coarse(v) + y},
        _both(lambda m, x, y, v: (x + y) * v + y),
    ),
    Program(
        "normalise",
        "x",
        lambda b, x: x / b.sqrt(b.sum(x * x, -1, keepdims=True)),
        {"NumPy's": (lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True), ("contract",))},
        {
            "adds an epsilon": lambda x: x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6),
            "narrow root": lambda x: x * coarse((x * x).sum(-1, keepdims=True) ** -0.5),
        },
        _both(lambda m, x: x / m.sqrt(m.sum(x * x, -1))[:, None]),
    ),
]
