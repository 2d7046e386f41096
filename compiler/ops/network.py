"""The building blocks of neural networks, as composites."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import Array, TensorType, widened
from opgauge.compiler.ir.values import Node, Value
from opgauge.compiler.ops import reduction
from opgauge.compiler.ops.arithmetic import maximum, sqrt
from opgauge.compiler.ops.attrs import AXES, AXIS, FLAG, NUMBER, Attr, Axes
from opgauge.compiler.ops.creation import full
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.elementwise import where
from opgauge.compiler.ops.layout import as_shaped, laid_along, replaced, require_broadcasts
from opgauge.compiler.ops.reduction import as_type, as_wide, require_float
from opgauge.compiler.ops.transcendental import exp, log
from opgauge.errors import OpgaugeError


class Relu(Op):
    """`maximum(x, 0)`, in the dtype of `x`."""

    name = "relu"
    family = "unary"

    def infer(self, x: Value) -> TensorType:
        return x.type

    def reference(self, x: Array) -> Array:
        return np.maximum(x, np.zeros((), x.dtype))

    def decompose(self, x: Value) -> Value:
        return maximum(x, full(x.shape, 0, x.dtype))

    def gradient(self, g: Value, result: Value, x: Value) -> list[Value]:
        return [where(result > 0, g, 0)]


class Softmax(Op):
    """`exp(x)` scaled to sum to 1 along `axis`. Large inputs do not overflow."""

    name = "softmax"
    family = "softmax"
    attrs = (Attr("axis", AXES, -1),)

    def infer(self, x: Value, *, axis: Axes) -> TensorType:
        require_float(x)
        return x.type

    def reference(self, x: Array, *, axis: Axes) -> Any:
        wide = x.astype(widened(x.dtype), copy=False)
        below = wide - wide.max(axis, keepdims=True, initial=-np.inf)
        powers = np.exp(below)
        total = powers.sum(axis, keepdims=True)
        return self.finish(below, powers, total, np.log).astype(x.dtype, copy=False)

    def decompose(self, x: Value, *, axis: Axes) -> Value:
        if not x.size:
            return x
        wide = as_wide(x)
        below = wide - reduction.max(wide, axis, keepdims=True)
        powers = exp(below)
        total = reduction.sum(powers, axis, keepdims=True)
        return as_type(self.finish(below, powers, total, log), x.dtype)

    def finish(self, below: Any, powers: Any, total: Any, log: Any) -> Any:
        return powers / total

    def gradient(self, g: Value, result: Value, x: Value, *, axis: Axes) -> list[Value]:
        g, result = as_wide(g), as_wide(result)
        return [result * (g - reduction.sum(g * result, axis, keepdims=True))]


class LogSoftmax(Softmax):
    """`log(softmax(x))`, which stays finite where the softmax underflows."""

    name = "log_softmax"

    def finish(self, below: Any, powers: Any, total: Any, log: Any) -> Any:
        return below - log(total)

    def gradient(self, g: Value, result: Value, x: Value, *, axis: Axes) -> list[Value]:
        g = as_wide(g)
        return [g - exp(as_wide(result)) * reduction.sum(g, axis, keepdims=True)]


def _moments(x: Any, axis: Axes) -> tuple[Any, Any]:
    """The mean and the variance of a value or an array, keeping their axes."""
    mean = reduction.mean if isinstance(x, Value) else reduction.mean.reference
    centred = x - (centre := mean(x, axis=axis, keepdims=True))
    return centre, mean(centred * centred, axis=axis, keepdims=True)


class LayerNorm(Op):
    """`(x - mean) / sqrt(var + epsilon) * scale + bias`, with the moments taken over `axis`."""

    name = "layer_norm"
    operands = ("x", "scale", "bias")
    optional_operands = 2
    attrs = (Attr("axis", AXES, -1), Attr("epsilon", NUMBER, 1e-5))

    def build(self, operands: list[Any], attrs: dict[str, Any], **where: Any) -> Any:
        if len(operands) == 3 and operands[1] is None and isinstance(operands[0], Value):
            operands[1] = operands[0].dtype.type(1)  # a bias with no scale
        return super().build(operands, attrs, **where)

    def infer(self, x: Value, *affine: Value, axis: Axes, epsilon: float) -> TensorType:
        require_float(x, *affine)
        for value in affine:
            require_broadcasts(value.shape, x.shape)
        return x.type

    def reference(self, *operands: Array, axis: Axes, epsilon: float) -> Any:
        dtype = operands[0].dtype
        x, *affine = (array.astype(widened(dtype), copy=False) for array in operands)
        mean, variance = _moments(x, axis)
        return _affine((x - mean) / np.sqrt(variance + epsilon), *affine).astype(dtype, copy=False)

    def decompose(self, *operands: Value, axis: Axes, epsilon: float) -> Value:
        dtype = operands[0].dtype
        x, *affine = (as_type(value, widened(dtype)) for value in operands)
        mean, variance = _moments(x, axis)
        return as_type(_affine((x - mean) / sqrt(variance + epsilon), *affine), dtype)


def _affine(x: Any, scale: Any = None, bias: Any = None) -> Any:
    x = x if scale is None else x * scale
    return x if bias is None else x + bias


class BatchNorm(Op):
    """Normalise each channel along `axis` by `mean` and `variance`, then scale and shift it.

    With `training` it uses the batch's own moments (the biased variance), and also returns the
    new running mean and variance: `momentum * old + (1 - momentum) * batch`.
    """

    name = "batch_norm"
    operands = ("x", "scale", "bias", "mean", "variance")
    attrs = (
        Attr("epsilon", NUMBER, 1e-5),
        Attr("momentum", NUMBER, 0.9),
        Attr("training", FLAG, False),
        Attr("axis", AXIS, 1),
    )

    def result(self, node: Node) -> Any:
        return node.outputs if node.attrs["training"] else node.output

    def infer(
        self, x: Value, *channels: Value, training: bool, axis: int, **_: Any
    ) -> list[TensorType]:
        require_float(x, *channels)
        for name, value in zip(self.operands[1:], channels):
            if value.shape != (x.shape[axis],):
                raise OpgaugeError(f"{name} must have shape [{x.shape[axis]}], one for a channel")
        return [value.type for value in (x, *channels[2:])][: 3 if training else 1]

    def reference(self, *operands: Array, axis: int, **attrs: Any) -> Any:
        x, *channels = (array.astype(widened(operands[0].dtype), copy=False) for array in operands)
        laid = [array.reshape(replaced((1,) * x.ndim, axis, array.size)) for array in channels]
        results = zip(self.formula(np.sqrt, x, *laid, axis=axis, **attrs), _updated(operands))
        return [new.reshape(old.shape).astype(old.dtype, copy=False) for new, old in results]

    def decompose(self, *operands: Value, axis: int, **attrs: Any) -> list[Value]:
        x, *channels = (as_type(value, widened(operands[0].dtype)) for value in operands)
        laid = [laid_along(value, axis, x.ndim) for value in channels]
        results = zip(self.formula(sqrt, x, *laid, axis=axis, **attrs), _updated(operands))
        return [as_type(as_shaped(new, old.shape), old.dtype) for new, old in results]

    @staticmethod
    def formula(
        root: Any, x: Any, *channels: Any, epsilon: Any, momentum: Any, training: bool, axis: int
    ) -> list[Any]:
        scale, bias, *running = channels
        others = tuple(i for i in range(x.ndim) if i != axis)
        mean, variance = moments = _moments(x, others) if training else running
        y = (x - mean) * (scale / root(variance + epsilon)) + bias
        if not training:
            return [y]
        return [y, *(old * momentum + new * (1 - momentum) for old, new in zip(running, moments))]


def _updated(operands: Sequence[Any]) -> list[Any]:
    """The operands of `batch_norm` whose types its results have."""
    return [operands[0], *operands[3:]]


relu = define(Relu())
softmax = define(Softmax())
log_softmax = define(LogSoftmax())
layer_norm = define(LayerNorm())
batch_norm = define(BatchNorm())
