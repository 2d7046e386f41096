"""The Python around the arrays: containers, classes and decorators."""

import enum
import functools
import math
from collections import namedtuple
from dataclasses import dataclass

import numpy as np

from .cases import LABELS, M, case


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
