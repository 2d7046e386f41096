"""Layers, losses and optimisers."""

import math

import numpy as np
from scipy import special

from .cases import LABELS, C, M, V, case


@case(M, V, V)
def layer_norm(x, g, b, eps=1e-5):
    mu = x.mean(-1, keepdims=True)
    return (x - mu) / np.sqrt(x.var(-1, keepdims=True) + eps) * g + b


@case(M)
def z_score(x):
    return (x - x.mean(0)) / x.std(0, ddof=1)


@case(M)
def unit_rows(x):
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), np.finfo(x.dtype).eps)


@case(M)
def norms(x):
    return (
        np.linalg.norm(x, ord=1, axis=1),
        np.linalg.norm(x, np.inf, axis=0),
        np.linalg.norm(x, 2, axis=-1),
        np.linalg.norm(x, "fro"),
        np.linalg.norm(x[0], 3),
    )


@case(M)
def vector_norm(x):
    return np.linalg.vector_norm(x, axis=-1), np.vecdot(x, x)


@case(M)
def min_max(x):
    return (x - x.min()) / np.ptp(x)


@case(M)
def softmax_in_place(x):
    e = x - x.max(axis=1)[:, np.newaxis]
    np.exp(e, out=e)
    e /= e.sum(axis=1).reshape(-1, 1)
    return e


@case(M)
def scipy_softmax(x):
    return special.softmax(x, axis=-1), special.log_softmax(x, axis=0)


@case(M)
def scipy_logsumexp(x):
    return (
        special.logsumexp(x, axis=1),
        special.logsumexp(x, axis=0, keepdims=True),
        special.logsumexp(x),
    )


@case(M)
def exact_gelu(x):
    return 0.5 * x * (1 + special.erf(x / math.sqrt(2))) + special.expit(x)


@case(M)
def numpy_constant_gelu(x):
    return 0.5 * x * (1.0 + np.tanh(np.sqrt(2.0 / np.pi) * (x + 0.044715 * np.power(x, 3))))


@case(M)
def mish(x):
    return x * np.tanh(np.logaddexp(0, x))


@case(M)
def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


@case(M)
def hard_swish(x):
    return (
        x * np.clip(x + 3, 0, 6) / 6
        + x.clip(min=0)
        + np.clip(x, None, 1)
        + np.clip(x, a_min=-1, a_max=1)
    )


@case(M)
def step(x):
    return np.heaviside(x, 0.5) + (x > 0) * x + np.fabs(x)


@case(M)
def leaky_by_mask(x):
    y = x.copy()
    y[y < 0] *= 0.01
    return y


@case(M)
def stable_sigmoid(x):
    out = np.empty_like(x)
    pos = x >= 0
    out[pos] = 1 / (1 + np.exp(-x[pos]))
    e = np.exp(x[~pos])
    out[~pos] = e / (1 + e)
    return out


@case(M, M)
def masked_copy(x, y):
    x[y > 0] = y[y > 0]


@case(M)
def masked_mean(x):
    return x[x > 0].mean(), x[x < 0].sum()


@case(M, LABELS)
def centroids(x, labels):
    return np.stack([x[labels == k].mean(axis=0) for k in range(3)])


@case(M)
def piecewise_select(x):
    return np.select([x < -1, x < 1], [-x, x * x], default=1.0)


@case(M, LABELS)
def cross_entropy(logits, y):
    z = logits - logits.max(1, keepdims=True)
    logp = z - np.log(np.exp(z).sum(1, keepdims=True))
    return -logp[np.arange(len(y)), y].mean()


@case(M, LABELS)
def softmax_gradient(p, y):
    d = p.copy()
    d[range(y.shape[0]), y] -= 1
    return d / y.size


@case(M, LABELS)
def picked(x, y):
    return np.take_along_axis(x, y[:, None], axis=1).squeeze(-1)


@case(LABELS)
def one_hot(y):
    hot = np.zeros((y.size, 10), dtype=np.float32)
    hot[np.arange(y.size), y] = 1
    return hot, np.eye(10)[y], (y[:, None] == np.arange(10)).astype("f4")


@case(M, LABELS)
def put_along(x, y):
    hot = np.zeros_like(x)
    np.put_along_axis(hot, y[:, None], 1, axis=1)
    return hot


@case(M, LABELS)
def accuracy(x, y):
    return np.mean(x.argmax(1) == y), np.count_nonzero(x > 0), np.count_nonzero(x > 0, axis=0)


@case(M, M)
def float_loss(x, y):
    return float(np.mean(np.square(x - y)))


@case(M, M)
def item_loss(x, y):
    return np.abs(x - y).sum().item() / len(x)


@case(M, M)
def binary_cross_entropy(p, y):
    p = np.clip(p, 1e-7, 1 - 1e-7)
    return -np.average(y * np.log(p) + (1 - y) * np.log1p(-p))


@case(M, V)
def weighted(x, w):
    return np.average(x, axis=1, weights=w * w + 1)


@case(M)
def entropy(p):
    p = abs(p)
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = np.where(p > 0, p * np.log2(p), 0.0)
    return -terms.sum(axis=1)


@case(M, M)
def safe_divide(a, b):
    return np.divide(a, b, out=np.zeros_like(a), where=b > 0.5)


@case(M)
def sum_where(x):
    return (
        np.sum(x, axis=1, where=x > 0),
        np.max(x, axis=1, initial=0),
        x.sum(dtype=np.float64),
        x.mean(where=x > 0),
    )


@case(M, M)
def kl(p, q):
    return special.xlogy(abs(p), abs(q)).sum(-1)


@case(M, M, M, M, 0.01, 3)
def adam(w, g, m, v, lr, t, b1=0.9, b2=0.999):
    m *= b1
    m += (1 - b1) * g
    v[:] = b2 * v * v + (1 - b2) * g**2
    w -= lr * (m / (1 - b1**t)) / (np.sqrt(v / (1 - b2**t)) + 1e-8)


@case(M, M, 0.01, 3)
def scheduled(w, g, lr, t):
    rate = (
        lr
        * min(1.0, t / 10)
        * 0.5
        * (1 + math.cos(math.pi * t / 100))
        / np.sqrt(t)
        * max(lr, 0.001)
    )
    return w - rate * g


@case(M, 0.5, breaks=1)
def clip_by_norm(g, limit):
    return g * min(1.0, limit / (np.linalg.norm(g) + 1e-6))


@case(M, 0.5)
def thresholds(x, t):
    return (
        np.where(x > t, t, np.clip(x, -t, t)) ** 2
        + np.full_like(x, t)
        + np.float32(t)
        + abs(x) ** t
    )


@case(M, M, 0.1)
def sgd_dict(w, g, lr):
    params, grads = {"w": w, "b": w[0]}, {"w": g, "b": g[0]}
    return {k: p - lr * grads[k] for k, p in params.items()}


@case(C, C, C)
def causal_attention(q, k, v):
    *_, n, d = q.shape
    s = np.einsum("hqd,hkd->hqk", q, k, optimize=True) * d**-0.5
    s = np.where(np.tril(np.ones((n, n), dtype=bool)), s, -np.inf)
    w = np.exp(s - s.max(-1, keepdims=True))
    return (w / w.sum(-1, keepdims=True)) @ v


@case(M)
def heads(x):
    q, k = np.split(x, 2, axis=-1)
    q, k = (a.reshape(24, 4, -1).transpose(1, 0, 2) for a in (q, k))
    s = q @ k.mT / np.sqrt(q.shape[-1]) + (1 - np.tri(24, dtype=x.dtype)) * -1e10
    return np.hstack(list(s @ q))


@case(M)
def chunks(x):
    return [a.sum() for a in np.array_split(x, 3, axis=1)], np.hsplit(x, 2)[0] * np.vsplit(x, 2)[
        1
    ].sum()


@case(M)
def rope(x):
    n, d = x.shape
    angle = np.outer(np.arange(n), 10000.0 ** (-np.arange(0, d, 2) / d))
    a, b = x[..., ::2], x[..., 1::2]
    return np.stack(
        [a * np.cos(angle) - b * np.sin(angle), a * np.sin(angle) + b * np.cos(angle)], -1
    ).reshape(n, d)
