"""Our own ops in terms of ONNX's, with NumPy's promotion and corner cases spelled out.

An op with no rule here, or whose rule returns None, is decomposed.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Array, Graph, Node, Value
from opgauge.compiler.ir.types import BOOL, F64, I32, I64, U8, DType, is_float, is_half, is_integer
from opgauge.compiler.ir.values import Operand, has_complex
from opgauge.compiler.ops import OPS, get_op
from opgauge.compiler.ops.elementwise import Elementwise, literal_as
from opgauge.compiler.ops.onnx.definition import PREFIX, Ints, check_computed
from opgauge.compiler.ops.onnx.elementwise import BINARY, UNARY
from opgauge.compiler.ops.reference import evaluate_node
from opgauge.compiler.ops.sliding import window_count, windows
from opgauge.compiler.patterns import rewrite
from opgauge.compiler.patterns.rewriter import Replacement
from opgauge.errors import UnsupportedError

Rule = Callable[..., Value | None]


def translate(graph: Graph) -> Graph:
    """The same graph in nothing but `onnx.*` ops and constants."""
    if has_complex(graph.users):
        raise UnsupportedError("ONNX does no arithmetic on complex numbers")
    return rewrite(graph, _translate)


def _translate(node: Node, uses: Counter[Value]) -> Replacement | None:
    if node.op == "constant" or node.op.startswith(PREFIX):
        return None
    op, operands = OPS[node.op], list(node.inputs)
    result: Value | Sequence[Value] | None = None
    if not node.inputs and node.op != "full":
        check_computed(node.output.size)
        result = [ops.constant(array) for array in evaluate_node(node, ())]
    elif node.op in ELEMENTWISE and isinstance(op, Elementwise):
        typed = list(map(_operand, operands, op.dtypes(*operands, **node.attrs)))
        result = ELEMENTWISE[node.op](*typed, **node.attrs)
    elif node.op in STRUCTURAL:
        result = STRUCTURAL[node.op](node.output, *operands, **node.attrs)
    if result is None:
        result = op.decompose(*operands, **node.attrs)
    if result is None:
        types = ", ".join(str(x.dtype) for x in node.values)
        raise UnsupportedError(f"ONNX has no op for {node.op} of {types}")
    values = [result] if isinstance(result, Value) else result
    return Replacement("to_onnx", [_cast(x, own.dtype) for x, own in zip(values, node.outputs)])


def _call(op_type: str, *operands: Value | Array, **attrs: object) -> Value:
    return get_op(PREFIX + op_type).apply(operands, attrs).output


def _cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else _call("Cast", x, to=dtype)


def _operand(x: Operand, dtype: DType) -> Value:
    return _cast(x, dtype) if isinstance(x, Value) else ops.constant(literal_as(x, dtype))


def _ints(items: Sequence[int] | int) -> Array:
    return np.array(items, I64)


def _numeric(x: Value) -> Value:
    """ONNX does no arithmetic on booleans."""
    return _cast(x, U8) if x.dtype == BOOL else x


def _direct(op_type: str, *operands: Value) -> Value | None:
    if len({x.dtype for x in operands}) > 1:
        return None
    return _call(op_type, *map(_numeric, operands))


def _logical(op_type: str, *operands: Value) -> Value:
    return _call(op_type, *(_cast(x, BOOL) for x in operands))


def _bitwise(op_type: str, *operands: Value) -> Value:
    return _call(op_type if operands[0].dtype == BOOL else f"Bitwise{op_type}", *operands)


def _floats(rule: Rule, otherwise: Rule) -> Rule:
    return lambda *operands: (rule if is_float(operands[0].dtype) else otherwise)(*operands)


def _in_float64(formula: Rule) -> Rule:
    """For a formula that loses bits, and so is only good for narrower floats."""
    return lambda x: None if x.dtype == F64 else formula(_cast(x, F64))


def _never(x: Value) -> Value:
    return ops.full(x.shape, False, BOOL)


def _keeping_nan(result: Value, is_nan: Value) -> Value:
    """ONNX does not say what Sign, ReduceMax and ReduceMin make of a NaN."""
    return ops.where(is_nan, result.dtype.type(np.nan), result)


def _modulo(x: Value, y: Value, fmod: bool) -> Value:
    """In ONNX an integer divisor of 0 is undefined, and -1 can overflow. Both leave what 1 does."""
    divisor = y if is_float(y.dtype) else ops.where(ops.equal(y, 0) | ops.equal(y, -1), 1, y)
    return _call("Mod", x, divisor, fmod=fmod)


def _floor_divide(x: Value, y: Value) -> Value | None:
    if is_float(x.dtype):
        return None
    special = ops.equal(y, 0) | ops.equal(y, -1)
    quotient = _call("Div", x, ops.where(special, 1, y))
    inexact = ops.not_equal(quotient * y, x) & ops.not_equal(x < 0, y < 0)
    return ops.where(special, x * y, quotient - ops.cast(inexact, x.dtype))


def _shift(direction: str, x: Value, y: Value) -> Value | None:
    if x.dtype.kind != "u":
        return None
    fits = y < 8 * x.dtype.itemsize
    return ops.where(fits, _call("BitShift", x, ops.where(fits, y, 0), direction=direction), 0)


def _power(x: Value, y: Value) -> Value | None:
    # ONNX does not say that a power of integers wraps around.
    return _call("Pow", x, y) if is_float(x.dtype) else None


def _where(condition: Value, x: Value, y: Value) -> Value:
    return _call("Where", condition, _numeric(x), _numeric(y))


_ONE_TO_ONE = {**UNARY, **BINARY["arithmetic"], **BINARY["comparison"], "Div": "divide"}
ELEMENTWISE: dict[str, Rule] = {
    **{ours: partial(_direct, theirs) for theirs, ours in _ONE_TO_ONE.items()},
    **{f"logical_{name.lower()}": partial(_logical, name) for name in ("And", "Or", "Xor", "Not")},
    **{f"bitwise_{name.lower()}": partial(_bitwise, name) for name in ("And", "Or", "Xor")},
    **{
        ours: _floats(partial(_call, theirs), lambda x: x)
        for ours, theirs in {"floor": "Floor", "ceil": "Ceil", "rint": "Round"}.items()
    },
    **dict.fromkeys(("identity", "positive"), partial(_call, "Identity")),
    "cast": lambda x, dtype: _call("Cast", x, to=dtype),
    "where": _where,
    "maximum": partial(_direct, "Max"),
    "minimum": partial(_direct, "Min"),
    "fmax": lambda x, y: ops.where(ops.isnan(x) | (y > x), y, x),
    "fmin": lambda x, y: ops.where(ops.isnan(x) | (y < x), y, x),
    "invert": partial(_bitwise, "Not"),
    "negative": lambda x: 0 - x if x.dtype.kind == "u" else _call("Neg", x),
    "not_equal": lambda x, y: ~ops.equal(x, y),
    "sign": _floats(
        lambda x: _keeping_nan(_call("Sign", x), ops.isnan(x)), partial(_direct, "Sign")
    ),
    "square": lambda x: x * x,
    "rsqrt": lambda x: ops.reciprocal(ops.sqrt(x)),
    "reciprocal": _floats(partial(_call, "Reciprocal"), lambda x: None),
    "trunc": _floats(lambda x: ops.where(x < 0, ops.ceil(x), ops.floor(x)), lambda x: x),
    "isnan": _floats(partial(_call, "IsNaN"), _never),
    "isinf": _floats(partial(_call, "IsInf"), _never),
    "isfinite": lambda x: ~(ops.isnan(x) | ops.isinf(x)),
    "exp2": lambda x: ops.power(2, x),
    "log2": _in_float64(lambda x: ops.log(x) / math.log(2)),
    "log10": _in_float64(lambda x: ops.log(x) / math.log(10)),
    # ONNX has these two only from opset 29, which no runtime reads yet.
    "log1p": _in_float64(lambda x: ops.where(abs(x) < 1e-5, x * (1 - x / 2), ops.log(1 + x))),
    "expm1": _in_float64(lambda x: ops.where(abs(x) < 1e-5, x * (1 + x / 2), ops.exp(x) - 1)),
    "signbit": _floats(lambda x: (x < 0) | (ops.divide(1, x) < 0), lambda x: x < 0),
    "copysign": lambda x, y: ops.where(ops.signbit(x) ^ ops.signbit(y), -x, x),
    "power": _power,
    "fmod": partial(_modulo, fmod=True),
    "remainder": _floats(lambda x, y: None, partial(_modulo, fmod=False)),
    "floor_divide": _floor_divide,
    "left_shift": partial(_shift, "LEFT"),
    "right_shift": partial(_shift, "RIGHT"),
}


def _reshape(out: Value, x: Value, **attrs: object) -> Value:
    return _call("Reshape", x, _ints(out.shape), allowzero=(0 in out.shape) or None)


def _slice(
    out: Value, x: Value, *, starts: Ints, stops: Sequence[int | None], steps: Ints
) -> Value:
    ends = [np.iinfo(I64).min if stop is None else stop for stop in stops]
    bounds = (starts, ends, range(x.ndim), steps)
    return _call("Slice", x, *map(_ints, bounds)) if x.ndim else x


def _slice_assign(out: Value, x: Value, value: Value, **bounds: object) -> Value:
    check_computed(x.size)
    offsets = ops.slice.reference(np.arange(x.size).reshape(x.shape), **bounds)
    updates = ops.reshape(ops.broadcast_to(_cast(value, x.dtype), offsets.shape), -1)
    flat = _call("ScatterElements", ops.reshape(x, x.size), offsets.ravel(), updates)
    return ops.reshape(flat, x.shape)


def _reduce(op_type: str, out: Value, x: Value, *, axis: Ints, keepdims: bool) -> Value | None:
    typed = _cast(x, out.dtype)
    typed = _cast(typed, I32) if typed.dtype.itemsize < 4 and not is_float(out.dtype) else typed
    if op_type == "ReduceMean" and not x.size:
        return None
    if not axis:
        return typed
    if op_type in _WRAPPING and x.size and _may_overflow(op_type, x, axis):
        return ops.reshape(_in_pairs(_WRAPPING[op_type], typed, axis), out.shape)
    result = _call(op_type, typed, _ints(axis), keepdims=keepdims)
    if op_type in ("ReduceMax", "ReduceMin") and is_float(x.dtype):
        return _keeping_nan(result, ops.max(ops.isnan(x), axis, keepdims))
    return result


_WRAPPING = {"ReduceSum": "Add", "ReduceProd": "Mul"}


def _may_overflow(op_type: str, x: Value, axes: Ints) -> bool:
    """A runtime may reduce integers in float64 and saturate, which is only right up to 2**53."""
    if not is_integer(x.dtype):
        return False
    bits, count = 8 * x.dtype.itemsize, math.prod(x.shape[i] for i in axes)
    return (bits * count if op_type == "ReduceProd" else bits + count.bit_length()) > 53


def _in_pairs(op_type: str, x: Value, axes: Ints) -> Value:
    """A reduction by an elementwise op, which wraps around. Each step halves an axis."""
    for axis in axes:
        while half := x.shape[axis] // 2:
            low, high, odd = (ops.slice(x, i * half, (i + 1) * half, 1, axis) for i in range(3))
            x = _call(op_type, low, high)
            x = ops.concatenate([x, odd], axis) if odd.size else x
    return x


def _search(
    op_type: str, out: Value, x: Value, *, axis: int | None, keepdims: bool
) -> Value | None:
    if axis is None or is_float(x.dtype):  # ONNX does not say where a NaN ranks
        return None
    return _call(op_type, _numeric(x), axis=axis, keepdims=keepdims)


def _softmax(op_type: str, out: Value, x: Value, *, axis: Ints) -> Value | None:
    return _call(op_type, x, axis=axis[0]) if len(axis) == 1 else None


def _matmul(
    out: Value, a: Value, b: Value, *, trans_a: bool, trans_b: bool, alpha: float, trans_out: bool
) -> Value:
    def swapped(x: Value, swap: bool) -> Value:
        return ops.transpose(x, (*range(x.ndim - 2), -1, -2)) if swap else x

    dtype = I32 if out.dtype.itemsize < 4 and not is_float(out.dtype) else out.dtype
    product = _call("MatMul", swapped(_cast(a, dtype), trans_a), swapped(_cast(b, dtype), trans_b))
    return swapped(product if alpha == 1 else product * alpha, trans_out)


def _conv(
    out: Value, x: Value, w: Value, *, padding: Sequence[Ints], groups: int, **attrs: object
) -> Value | None:
    if attrs.pop("data_format") != "NCHW" or not is_float(out.dtype):
        return None
    pads = [pair[side] for side in (0, 1) for pair in padding]
    return _call("Conv", _cast(x, out.dtype), _cast(w, out.dtype), pads=pads, group=groups, **attrs)


def _windows(out: Value, x: Value, *, axis: int, size: int, **steps: int) -> Value:
    return _call("Gather", x, _taps(x.shape[axis], size, **steps), axis=axis)


def _taps(length: int, size: int, **steps: int) -> Array:
    check_computed(size, window_count(length, size, **steps))
    return np.asarray(windows.reference(np.arange(length), axis=0, size=size, **steps))


def _unwindows(out: Value, x: Value, *, axis: int, length: int, **steps: int) -> Value:
    size, count = x.shape[axis : axis + 2]
    taps = _taps(length, size, **steps).reshape(size, count, *[1] * (x.ndim - axis - 2))
    zeros = ops.full(out.shape, 0, x.dtype)
    return _call("ScatterElements", zeros, np.broadcast_to(taps, x.shape), x, axis=axis + 1)


def _check_index(out: Value, indices: Value, *, size: int, extent: int) -> Value:
    """Gather wraps a negative index, and refuses one that is out of range."""
    count = _call("Range", *map(_ints, (0, size, 1)))
    first = _call("Gather", count, _cast(indices, I64))
    return first if extent <= 1 else _call("Gather", count, first + (extent - 1)) - (extent - 1)


def _clamped(positions: Value, size: int, shape: Ints) -> Value:
    return ops.broadcast_to(ops.minimum(ops.maximum(positions, 0), size - 1), shape)


def _gather(out: Value, x: Value, positions: Value, *, axis: int) -> Value:
    if not x.size:
        return ops.full(out.shape, 0, out.dtype)
    spread = ops.broadcast_to(x, (*out.shape[:axis], x.shape[axis], *out.shape[axis + 1 :]))
    return _call("GatherElements", spread, _clamped(positions, x.shape[axis], out.shape), axis=axis)


def _scatter(
    out: Value, x: Value, updates: Value, positions: Value, *, axis: int, add: bool
) -> Value | None:
    if add and is_half(x.dtype):
        return None
    shape = (*x.shape[:axis], positions.shape[axis], *x.shape[axis + 1 :])
    operands = x, _clamped(positions, x.shape[axis], shape), ops.broadcast_to(updates, shape)
    how = "add" if add else None
    return _call("ScatterElements", *operands, axis=axis, reduction=how) if x.size else x


def _take(out: Value, x: Value, indices: Value, *, axis: int | None) -> Value | None:
    return None if axis is None else _call("Gather", x, _cast(indices, I64), axis=axis)


def _cumsum(out: Value, x: Value, *, axis: int | None) -> Value | None:
    return None if axis is None else _call("CumSum", _cast(x, out.dtype), _ints(axis))


_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "mean": "Mean", "max": "Max", "min": "Min"}
# Each rule takes the node's result, and then its operands and attributes.
STRUCTURAL: dict[str, Rule] = {
    **{ours: partial(_reduce, f"Reduce{theirs}") for ours, theirs in _REDUCTIONS.items()},
    "any": lambda out, x, **attrs: ops.sum(_cast(x, BOOL), **attrs) > 0,
    "all": lambda out, x, **attrs: ~ops.any(ops.logical_not(x), **attrs),
    "argmax": partial(_search, "ArgMax"),
    "argmin": partial(_search, "ArgMin"),
    "softmax": partial(_softmax, "Softmax"),
    "log_softmax": partial(_softmax, "LogSoftmax"),
    "relu": lambda out, x: x if x.dtype.kind in "ub" else _call("Relu", x),
    "full": lambda out, shape, fill_value, dtype: _call(
        "ConstantOfShape", _ints(shape), value=np.full(1, fill_value, dtype)
    ),
    "broadcast_to": lambda out, x, shape: _call("Expand", x, _ints(shape)),
    "reshape": _reshape,
    "transpose": lambda out, x, axes: _call("Transpose", x, perm=axes) if axes else x,
    "slice": _slice,
    "slice_assign": _slice_assign,
    "concatenate": lambda out, *parts, axis: _call(
        "Concat", *(_cast(x, out.dtype) for x in parts), axis=axis
    ),
    "matmul": _matmul,
    "conv2d": _conv,
    "windows": _windows,
    "unwindows": _unwindows,
    "check_index": _check_index,
    "gather_clamped": _gather,
    "scatter_clamped": _scatter,
    "take": _take,
    "cumsum": _cumsum,
}
