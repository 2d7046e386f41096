"""NumPy as people write it. Each function must act as it does plain, with so many breaks."""

import enum
import functools
import math
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
from scipy import special

CASES = {}


def case(*specs, breaks=0):
    """A spec is a shape (float32), a `(shape, dtype)` pair, or any other argument."""

    def register(function):
        CASES[function.__name__] = function, specs, breaks
        return function

    return register


M, V, C = (24, 40), (40,), (3, 12, 16)
D = (M, "float64")
LABELS = ((24,), "int64")
IMAGE = ((12, 16, 3), "uint8")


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


@case(M, M)
def products(a, b):
    return (
        np.tensordot(a, b, axes=(1, 1)),
        np.inner(a, b),
        np.vdot(a, b),
        a.dot(b.T),
        np.trace(a @ b.T),
        a.trace(),
    )


@case(M)
def diagonal(a):
    g = a @ a.T
    return g - np.diag(np.diag(g)) + g.diagonal()


@case(M)
def no_self_distance(a):
    d = np.linalg.norm(a[:, None] - a[None], axis=-1)
    np.fill_diagonal(d, np.inf)
    return d.min(1)


@case(((24, 3), "float64"), ((24, 3), "float64"))
def normals(a, b):
    return np.cross(a, b)


@case(D)
def periodic_laplacian(u):
    return sum(np.roll(u, s, axis=a) for s in (1, -1) for a in (0, 1)) - 4 * u


@case(D)
def blur(u):
    p = np.pad(u, 1, mode="edge")
    return sum(p[i : i + 24, j : j + 40] for i in range(3) for j in range(3)) / 9


@case(D)
def total_variation(u):
    return np.abs(np.diff(u, axis=0)).sum() + np.abs(np.diff(u, axis=1, prepend=0)).sum()


@case(D)
def slope(u):
    gy, gx = np.gradient(u)
    return np.hypot(gx, gy), np.degrees(np.arctan2(gy, gx)), np.gradient(u, 0.1, axis=0)


@case(D)
def integral(u):
    return np.trapezoid(u, dx=0.1, axis=1)


@case(D, breaks=1)
def windows(u):
    return np.lib.stride_tricks.sliding_window_view(u, 5, axis=1).mean(-1)


@case(V)
def moving_average(x):
    return np.convolve(x, np.ones(5) / 5, mode="valid")


@case(V)
def running(x):
    c = np.cumsum(np.append(0, x))
    return c[5:] - c[:-5], np.append(x, 1.0)


@case(V, breaks=1)
def drawdown(x):
    return np.maximum.accumulate(x) - x


@case(V, V)
def radians(a, b):
    return np.sin(np.radians(a)) * np.cos(np.deg2rad(b)) + np.rad2deg(a) + np.sinc(b)


@case(V)
def polynomial(x):
    return np.polyval([1.0, -2.0, 0.5], x)


@case(V, V)
def grid(x, y):
    xx, yy = np.meshgrid(x, np.linspace(-1, 1, 7))
    a, b = np.meshgrid(x, y, indexing="ij")
    return np.exp(-(xx**2 + yy**2)), a * b


@case(M)
def disc(x):
    i, j = np.ogrid[:24, :40]
    rows, columns = np.mgrid[0:24, 0:40]
    return x * ((i - 12) ** 2 + (j - 20) ** 2 < 100) + rows * columns + np.indices(x.shape)[0]


@case(IMAGE)
def gray(img):
    return (img[..., :3] @ np.array([0.299, 0.587, 0.114])).round().astype(np.uint8), np.dot(
        img, [0.3, 0.6, 0.1]
    )


@case(IMAGE)
def to_tensor(img):
    return np.ascontiguousarray(
        ((img / 255.0 - [0.5, 0.4, 0.3]) / (0.2, 0.2, 0.3)).transpose(2, 0, 1), dtype=np.float32
    )[None]


@case(IMAGE)
def augment(img):
    return (
        np.fliplr(img) // 2 + np.flipud(img) // 2,
        np.rot90(img) + 1,
        np.dstack([img[..., 0], img[..., 2]]),
    )


@case(IMAGE)
def gamma(img):
    return np.uint8(255 * (img / 255) ** 2.2), (np.arange(256) // 2).astype(np.uint8)[img]


@case(IMAGE)
def upsample(img):
    return img.repeat(2, 0).repeat(2, 1), np.kron(img[..., 0], np.ones((2, 2)))


@case(M)
def with_nans(x):
    x = np.where(x > 1, np.nan, x)
    return (
        np.nanmean(x, axis=0),
        np.nansum(x),
        np.nanmax(x, axis=1),
        np.nanmin(x),
        np.nanstd(x, axis=0),
        np.nanvar(x, axis=1, ddof=1),
    )


@case(M)
def cleaned(x):
    return (
        np.nan_to_num(np.log(x)),
        np.nan_to_num(np.log(x), nan=-1.0, posinf=9, neginf=-9),
        np.isneginf(x),
        np.isposinf(x),
    )


@case(M)
def centre(x):
    return x - np.median(x, axis=0)


@case(M, breaks=1)
def top(x):
    return np.argsort(-x, axis=1)[:, :3], np.sort(x)[:, ::-1][:, :3]


@case(M)
def conversions(x):
    return (
        np.atleast_2d(np.asarray(x, dtype=float))
        + np.asanyarray(x).real
        + np.atleast_1d(x).conj()
        + np.real(x)
        + x.astype(np.result_type(x, 1.0), copy=False)
    )


@case(M)
def queries(x):
    assert x.ndim == 2 and isinstance(x, np.ndarray), "a matrix"
    if not np.issubdtype(x.dtype, np.floating) or np.isscalar(x) or x.dtype.kind != "f":
        raise TypeError(x.dtype)
    return (
        x.reshape(int(np.prod(x.shape)))
        * x.dtype.type(2)
        / np.size(x)
        / np.ndim(x)
        / np.shape(x)[0]
        / math.prod(x.shape)
        + np.iinfo(np.int8).max
    )


@case(M)
def parts(x):
    q, r = divmod(x, 0.5)
    return q + r + np.fix(x) + np.around(x, 2) + np.float_power(abs(x), 2)


@case(M, M)
def over_lists(a, b):
    return (
        np.maximum.reduce([a, b, a * b]) + np.sum([a, b], axis=0) + functools.reduce(np.add, [a, b])
    )


@case(M)
def copy_where(x):
    np.copyto(x, 1, where=x > 1)
    np.clip(x, 0, 0.9, out=x)


@case(M, LABELS)
def segments(x, y):
    sums = np.zeros((10, 40), x.dtype)
    np.add.at(sums, y, x)
    return sums / np.maximum(np.bincount(y, minlength=10), 1)[:, None]


@case(M)
def mapped(x):
    return np.stack(list(map(np.tanh, x[:3]))), np.array([r.sum() for r in x[:4]])


@case(M)
def guarded(x):
    try:
        return np.sqrt(abs(x))
    except ValueError:
        return x


@case(M)
def local_import(x):
    import math

    from scipy.special import erf

    return erf(x) * math.e


@dataclass
class Config:
    scale: float = 2.0
    axis: int = -1


Stats = namedtuple("Stats", "mean spread")


@dataclass(frozen=True)
class State:
    position: np.ndarray
    velocity: np.ndarray

    def moved(self, dt):
        return State(self.position + dt * self.velocity, self.velocity * 0.9)


@case(M, M, 0.1)
def frozen_state(x, v, dt):
    return State(x, v).moved(dt).position


@case(M, Config())
def configured(x, config):
    return Stats(mean=x.mean(axis=config.axis) * config.scale, spread=x.std(axis=config.axis))


class Dense:
    def __init__(self, w):
        self.w, self.act = w, functools.partial(np.maximum, 0)

    def __call__(self, x):
        return self.act(x @ self.w.T)


@case(M, M)
def layered(x, w):
    return Dense(w)(x)


@np.errstate(all="ignore")
def quiet_log(x):
    return np.log(x)


@case(M)
def decorated(x):
    return quiet_log(abs(x)) + 1


class Mode(enum.Enum):
    TRAIN = 1
    TEST = 2


@case(M, Mode.TEST)
def by_mode(x, mode):
    return x * 0.5 if mode == Mode.TRAIN else x + 2 ** np.arange(40)


@case(M, "relu")
def matched(x, kind):
    match kind:
        case "relu":
            return np.maximum(x, 0)
        case _:
            return x
