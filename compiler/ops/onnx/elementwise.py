"""ONNX's elementwise ops, casts and activations."""

from collections.abc import Callable
from functools import reduce
from typing import Literal

from opgauge.compiler import ops
from opgauge.compiler.ir import Value
from opgauge.compiler.ir.types import BOOL, F64, I64, U64, DType, is_float, widened
from opgauge.compiler.ops.onnx.definition import Unwritten
from opgauge.compiler.ops.onnx.written import (
    Known,
    onnx_op,
    same_dtype,
)
from opgauge.compiler.ops.reduction import as_type

Rounding = Literal["up", "down", "nearest"]

_SAME_NAME = "Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Reciprocal Sigmoid Sign Sin Sinh Sqrt"
# Each of these is one op of ours, given operands of one dtype.
UNARY = {
    **{name: name.lower() for name in [*_SAME_NAME.split(), "Tan", "Tanh", "Relu"]},
    **{f"A{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "Abs": "absolute",
    "Neg": "negative",
    "Round": "rint",
    "Not": "logical_not",
    "BitwiseNot": "invert",
    "IsNaN": "isnan",
}
BINARY = {
    "arithmetic": {"Add": "add", "Sub": "subtract", "Mul": "multiply"},
    "comparison": {
        "Equal": "equal",
        "Less": "less",
        "LessOrEqual": "less_equal",
        "Greater": "greater",
        "GreaterOrEqual": "greater_equal",
    },
    "logic": {name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor")},
    "bits": {f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
}


def _unary(op: str) -> Callable[[Value], Value]:
    def body(x: Value) -> Value:
        return as_type(ops.get_op(op)(x), BOOL if op == "isnan" else x.dtype)

    return body


def _binary(op: str) -> Callable[[Value, Value], Value]:
    def body(a: Value, b: Value) -> Value:
        same_dtype(a, b)
        return ops.get_op(op)(a, b)

    return body


def _variadic(op: str) -> Callable[..., Value]:
    def body(*operands: Value) -> Value:
        return reduce(_binary(op), operands)

    return body


for _op_type, _op in UNARY.items():
    onnx_op(_op_type, family="unary")(_unary(_op))
for _family, _members in BINARY.items():
    for _op_type, _op in _members.items():
        onnx_op(_op_type, family=_family)(_binary(_op))
for _op_type, _op in {"Max": "maximum", "Min": "minimum", "Sum": "add"}.items():
    onnx_op(_op_type, family="variadic")(_variadic(_op))


@onnx_op("Mean", widen=True, family="variadic")
def mean(*operands: Value) -> Value:
    return _variadic("add")(*operands) / len(operands)


@onnx_op("Div", family="arithmetic")
def divide(a: Value, b: Value) -> Value:
    same_dtype(a, b)
    return a / b if is_float(a.dtype) else (a - ops.fmod(a, b)) // b


@onnx_op("Mod")
def modulo(a: Value, b: Value, *, fmod: bool = False) -> Value:
    same_dtype(a, b)
    return ops.fmod(a, b) if fmod else a % b


@onnx_op("Pow", family="arithmetic")
def power(x: Value, y: Value) -> Value:
    if is_float(x.dtype) or is_float(y.dtype):
        dtype = widened(x.dtype) if x.dtype == y.dtype else F64
        return as_type(as_type(x, dtype) ** as_type(y, dtype), x.dtype)
    base, exponent = as_type(x, I64), as_type(y, I64)
    # Unsigned, it has the same bits, and no negative exponent to refuse.
    wrapped = as_type(as_type(base, U64) ** as_type(exponent, U64), x.dtype)
    # A negative power truncates to 0, unless the base is 1 or -1.
    vanishes = (exponent < 0) & ops.not_equal(abs(base), 1)
    return ops.where(vanishes, x.dtype.type(0), wrapped)


@onnx_op("BitShift")
def shift(x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    same_dtype(x, y)
    return x << y if direction == "LEFT" else x >> y


@onnx_op("IsInf")
def is_infinite(x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    return ops.isinf(x) & ops.where(x < 0, bool(detect_negative), bool(detect_positive))


@onnx_op("Where")
def where(condition: Value, x: Value, y: Value) -> Value:
    same_dtype(x, y)
    return ops.where(condition, x, y)


@onnx_op("Identity", family="unary")
def identity(x: Value) -> Value:
    return x


# `saturate` and `round_mode` only concern 8-bit floats, which have no dtype here.
@onnx_op("Cast")
def cast(x: Value, *, to: DType, saturate: bool = True, round_mode: Rounding = "up") -> Value:
    return as_type(x, to)


@onnx_op("CastLike")
def cast_like(x: Value, to: Value, *, saturate: bool = True, round_mode: Rounding = "up") -> Value:
    return as_type(x, to.dtype)


@onnx_op("BitCast")
def bitcast(x: Value, *, to: DType) -> Value:
    if BOOL in (x.dtype, to):
        return as_type(x, to)
    return ops.bitcast(x, to)


@onnx_op("Clip")
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    same_dtype(x, low, high)
    for bound, op in ((low, ops.maximum), (high, ops.minimum)):
        if bound is not None:
            x = op(x, ops.reshape(bound, ()))
    return x


@onnx_op("Dropout")
def dropout(
    x: Value, ratio: Value | None = None, training: Known | None = None, *, seed: int | None = None
) -> list[Value]:
    if training is not None and training.any():
        raise Unwritten("training mode draws random numbers that ONNX does not define")
    return [x, ops.full(x.shape, True, BOOL)]


@onnx_op("LeakyRelu", widen=True, family="unary")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return ops.where(x < 0, x * alpha, x)


@onnx_op("PRelu")
def parametric_relu(x: Value, slope: Value) -> Value:
    same_dtype(x, slope)
    return ops.where(x < 0, x * ops.broadcast_to(slope, x.shape), x)


@onnx_op("HardSigmoid", widen=True, family="unary")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.maximum(ops.minimum(x * alpha + beta, 1), 0)


@onnx_op("Softplus", widen=True, family="unary")
def softplus(x: Value) -> Value:
    # Its function body, log(exp(x) + 1), overflows where no runtime does.
    return ops.logaddexp(x, 0)
