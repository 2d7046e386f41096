"""ONNX's matrix products and normalisations."""

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Value
from opgauge.compiler.ir.types import DTYPES, F16, F32, F64, I32, widened
from opgauge.compiler.ops.attrs import as_axis
from opgauge.compiler.ops.onnx.definition import Ints
from opgauge.compiler.ops.onnx.windows import Pool, average_pool
from opgauge.compiler.ops.onnx.written import (
    along,
    onnx_op,
    require,
    same_dtype,
)
from opgauge.compiler.ops.reduction import as_type
from opgauge.errors import OpgaugeError


@onnx_op("MatMul")
def matmul(a: Value, b: Value) -> Value:
    same_dtype(a, b)
    return a @ b


@onnx_op("Gemm", widen=True)
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Value:
    same_dtype(a, b, c)
    require(b.ndim == 2, "the second operand must be a matrix")
    result = _scaled(ops.matmul(a, b, transA and a.ndim > 1, transB), alpha)
    if c is not None:
        bias = ops.broadcast_to(c, result.shape)
        result = result + _scaled(bias, beta) if beta else result
    return as_type(result, a.dtype)


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


@onnx_op("MatMulInteger")
def integer_matmul(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    a, b = as_type(a, I32), as_type(b, I32)
    if a_zero is not None:
        a = a - as_type(a_zero[:, None] if a_zero.ndim == 1 < a.ndim else a_zero, I32)
    return a @ (b if b_zero is None else b - as_type(b_zero, I32))


@onnx_op("Einsum", widen=True)
def einsum(*operands: Value, equation: str) -> Value:
    same_dtype(*operands)
    return as_type(ops.einsum(list(operands), equation.replace(" ", "")), operands[0].dtype)


def _moments(x: Value, axes: Ints) -> tuple[Value, Value]:
    mean = ops.mean(x, axes, True)
    return mean, ops.mean(ops.square(x - mean), axes, True)


def _per_channel(x: Value, *parameters: Value) -> list[Value]:
    channels = x.shape[1:2] or (1,)
    require(all(p.shape == channels for p in parameters), "needs one parameter for each channel")
    return [along(as_type(p, x.dtype), 1, x.ndim) for p in parameters]


@onnx_op("BatchNormalization", widen=True)
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: bool = False,
) -> list[Value]:
    gain, shift, centre, spread = _per_channel(x, scale, bias, mean, variance)
    running = []
    if training_mode:
        centre, spread = _moments(x, tuple(i for i in range(x.ndim) if i != 1))
        for old, new in ((mean, centre), (variance, spread)):
            blended = old * momentum + ops.reshape(new, old.shape) * (1 - momentum)
            running.append(as_type(blended, old.dtype))
    return [(x - centre) / ops.sqrt(spread + epsilon) * gain + shift, *running]


@onnx_op("InstanceNormalization", widen=True)
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    gain, shift = _per_channel(x, scale, bias)
    mean, variance = _moments(x, tuple(range(2, x.ndim)))
    return (x - mean) / ops.sqrt(variance + epsilon) * gain + shift


@onnx_op("LayerNormalization")
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    # Its function body takes the variance as E[x²] - E[x]², which cancels; runtimes do not.
    same_dtype(x, scale, bias)
    # Runtimes keep the statistics at least as wide as the data, whatever `stash_type` says.
    stash = DTYPES["bfloat16"] if stash_type == 16 else {1: F32, 10: F16, 11: F64}.get(stash_type)
    if stash is None:
        raise OpgaugeError("stash_type must be a float type")
    wide = as_type(x, F64 if stash == F64 else widened(x.dtype))
    mean, variance = _moments(wide, tuple(range(as_axis(axis, x.ndim), x.ndim)))
    deviation = ops.sqrt(variance + epsilon)
    result = (wide - mean) / deviation * ops.broadcast_to(as_type(scale, wide.dtype), x.shape)
    if bias is not None:
        result = result + ops.broadcast_to(as_type(bias, wide.dtype), x.shape)
    return [as_type(result, x.dtype), as_type(mean, stash), as_type(1 / deviation, stash)]


@onnx_op("LpNormalization", widen=True)
def lp_norm(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    require(p in (1, 2), "p must be 1 or 2")
    norm = ops.sum(abs(x), axis, True) if p == 1 else ops.sqrt(ops.sum(x * x, axis, True))
    return ops.where(ops.equal(norm, 0), np.zeros((), x.dtype), x / norm)


@onnx_op("LRN", widen=True)
def response_norm(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    require(size > 0, "size must be positive")
    rest = (0,) * (x.ndim - 2)
    pads = ((size - 1) // 2, *rest, size // 2, *rest)
    kernel = (size, *[1] * len(rest))
    window = Pool(kernel_shape=kernel, pads=pads)
    means = average_pool((x * x)[:, None], window=window, count_include_pad=True)
    return x / (ops.reshape(means, x.shape) * alpha + bias) ** beta
