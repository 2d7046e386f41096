"""Seeded random arrays. The seed fixes the result, on every call and every target."""

import math
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import F64, Array, DType, Shape, TensorType, is_float, is_integer
from opgauge.compiler.ops.attrs import COUNT, DTYPE, INTEGER, NUMBER, SHAPE, Attr
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.elementwise import literal_as
from opgauge.errors import OpgaugeError


class Draw(Op):
    operands = ()
    library = "NumPy"
    random = True
    costly = True


def _attrs(first: Attr, second: Attr, dtype: str) -> tuple[Attr, ...]:
    return Attr("shape", SHAPE), first, second, Attr("seed", COUNT, 0), Attr("dtype", DTYPE, dtype)


def _require_finite(dtype: DType, *numbers: float) -> None:
    if not is_float(dtype):
        raise OpgaugeError(f"needs a float dtype, not {dtype}; randint draws integers")
    for number in numbers:
        if not math.isfinite(literal_as(literal_as(number, F64), dtype)):
            raise OpgaugeError(f"{number!r} is not a finite {dtype}")


class RandomUniform(Draw):
    """Floats in `[low, high)`: those of `np.random.default_rng(seed).uniform`, rounded."""

    name = "random_uniform"
    attrs = _attrs(Attr("low", NUMBER, 0.0), Attr("high", NUMBER, 1.0), "float32")

    def infer(self, *, shape: Shape, low: float, high: float, dtype: DType, **_: Any) -> TensorType:
        _require_finite(dtype, low, high)
        _require_finite(F64, high - low)
        first, last = _inner_bounds(low, high, dtype)
        if not first <= last:
            raise OpgaugeError(f"no {dtype} lies in [{low}, {high})")
        return TensorType(dtype, shape)

    def reference(self, *, shape: Shape, low: float, high: float, seed: int, dtype: DType) -> Array:
        drawn = np.random.default_rng(seed).uniform(low, high, shape)
        return drawn.clip(*_inner_bounds(low, high, dtype)).astype(dtype, copy=False)


def _inner_bounds(low: float, high: float, dtype: DType) -> tuple[float, float]:
    """The first and last numbers of `dtype` in `[low, high)`. Rounding alone could leave it."""
    first, last, far = np.array([low, high, np.inf], F64).astype(dtype)
    with np.errstate(all="ignore"):
        first = first if float(first) >= low else np.nextafter(first, far)
        last = last if float(last) < high else np.nextafter(last, -far)
    return float(first), float(last)


class RandomNormal(Draw):
    """Gaussian floats: those of `np.random.default_rng(seed).normal`, rounded."""

    name = "random_normal"
    attrs = _attrs(Attr("mean", NUMBER, 0.0), Attr("std", NUMBER, 1.0), "float32")

    def infer(self, *, shape: Shape, mean: float, std: float, dtype: DType, **_: Any) -> TensorType:
        _require_finite(dtype, mean, std)
        if std < 0:
            raise OpgaugeError(f"std cannot be negative, but is {std}")
        return TensorType(dtype, shape)

    def reference(self, *, shape: Shape, mean: float, std: float, seed: int, dtype: DType) -> Array:
        return np.random.default_rng(seed).normal(mean, abs(std), shape).astype(dtype, copy=False)


class Randint(Draw):
    """Integers in `[low, high)`: those of `np.random.default_rng(seed).integers`."""

    name = "randint"
    attrs = _attrs(Attr("low", INTEGER), Attr("high", INTEGER), "int64")

    def infer(self, *, shape: Shape, low: int, high: int, dtype: DType, **_: Any) -> TensorType:
        if not is_integer(dtype):
            raise OpgaugeError(f"needs an integer dtype, not {dtype}")
        if low >= high:
            raise OpgaugeError(f"low ({low}) must be below high ({high})")
        for bound in (low, high - 1):
            literal_as(bound, dtype)
        return TensorType(dtype, shape)

    def reference(self, *, shape: Shape, low: int, high: int, seed: int, dtype: DType) -> Array:
        return np.asarray(np.random.default_rng(seed).integers(low, high, shape, dtype))


random_uniform = define(RandomUniform(), "uniform")
random_normal = define(RandomNormal(), "normal")
randint = define(Randint())
