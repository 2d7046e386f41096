"""Elementwise ops against NumPy's functions of the same name, or a definition written here."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytest

from opgauge import NetBuilder, compile
from opgauge.compiler.ir.types import Array
from opgauge.suites.ops.table import (
    EVERY,
    FLOATS,
    INTEGER_MATRIX,
    INTEGERS,
    NUMBERS,
    SQUARE,
    M,
    Misuse,
    OpCase,
    OpTable,
    expand,
    in_float64,
)

BITS = (*INTEGERS, "bool")
MOSTLY_ZERO = (("left_shift", 2), ("logical_not", 1))


def cases(
    op: str,
    arity: int,
    expect: Callable[..., Any] | None = None,
    dtypes: Sequence[str] = EVERY,
    **attrs: Any,
) -> Iterator[OpCase]:
    expect = expect or getattr(np, op)
    tag = "".join(f"-{key}={value}" for key, value in attrs.items())
    shapes = [(3, 67), (67,), (3, 1)][:arity]
    yield OpCase(op, f"edges{tag}", expect, [()] * arity, attrs, dtypes, "edges")
    yield OpCase(op, f"broadcast{tag}", expect, shapes, attrs, dtypes[:2])
    yield OpCase(op, f"strided{tag}", expect, [(5, 9)] * arity, attrs, dtypes[:1], "strided")


def numpy_cases(names: str, arity: int, dtypes: Sequence[str] = EVERY) -> list[OpCase]:
    return [case for op in names.split() for case in cases(op, arity, dtypes=dtypes)]


def float_function(function: Callable[[float], float]) -> Callable[..., Any]:
    """A function of Python floats, with the result dtype of `np.exp`."""

    def expect(x: Array) -> Any:
        dtype = np.exp(x).dtype
        return np.vectorize(function, [float])(x.astype(dtype).astype(float)).astype(dtype)

    return expect


def on_bits(function: Callable[..., int]) -> Callable[..., Any]:
    """A function of the width and of the operands' bits as unsigned Python integers."""

    def expect(*arrays: Any) -> Any:
        dtype = np.result_type(np.int8, *arrays) if arrays[0].dtype == bool else arrays[0].dtype
        unsigned = [x.astype(dtype).view(f"u{dtype.itemsize}").astype(object) for x in arrays]
        result = np.frompyfunc(function, 1 + len(arrays), 1)(8 * dtype.itemsize, *unsigned)
        return np.asarray(result).astype(f"u{dtype.itemsize}").view(dtype)

    return expect


def _powers() -> Iterator[OpCase]:
    def natural(x: Array, y: Array) -> tuple[Any, Any]:
        return x, np.where(y < 0, ~y, y) if y.dtype.kind == "i" else y

    return (replace(case, prepare=natural) for case in cases("power", 2))


def _sigmoid(x: Array | float) -> Any:
    return np.exp(-np.logaddexp(0, -x))


def _gelu(x: Array, approximate: bool = False) -> Any:
    if approximate:
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def _scale(x: Array, scale: float, bias: float, bias_after_scale: bool = True) -> Any:
    return x * scale + bias if bias_after_scale else (x + bias) * scale


def _cast(x: Array, dtype: str) -> Any:
    return x.astype(dtype)


def _bitcasts() -> Iterator[OpCase]:
    for source in NUMBERS:
        size = np.dtype(source).itemsize
        target = f"{'int' if source.startswith('u') else 'uint'}{8 * size}"
        yield OpCase(
            "bitcast", "sign", lambda x, dtype: x.view(dtype), [(70,)], {"dtype": target}, [source]
        )
    yield OpCase(
        "bitcast",
        "strided",
        lambda x, dtype: x.view(dtype),
        [(5, 9)],
        {"dtype": "int32"},
        ["float32"],
        "strided",
    )


CASES = [
    *numpy_cases("add multiply divide floor_divide remainder fmod copysign hypot", 2),
    *numpy_cases("maximum minimum fmax fmin arctan2 logaddexp", 2),
    *numpy_cases("equal not_equal less less_equal greater greater_equal", 2),
    *numpy_cases("logical_and logical_or logical_xor isclose", 2),
    *numpy_cases("bitwise_and bitwise_or bitwise_xor left_shift right_shift", 2, BITS),
    *numpy_cases("subtract", 2, NUMBERS),
    *numpy_cases("absolute square reciprocal sqrt cbrt floor ceil trunc rint", 1),
    *numpy_cases("exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan", 1),
    *numpy_cases("sinh cosh tanh arcsinh arccosh arctanh", 1),
    *numpy_cases("isnan isinf isfinite signbit logical_not", 1),
    *numpy_cases("negative positive round", 1, NUMBERS),
    *numpy_cases("invert bitwise_count", 1, BITS),
    *numpy_cases("where", 3),
    # Random counts shift everything out, and random numbers are never zero.
    *(
        OpCase(op, "ragged", getattr(np, op), [(3, 67)] * n, dtypes=["bool"])
        for op, n in MOSTLY_ZERO
    ),
    *cases("clip", 3, lambda x, low, high: np.minimum(np.maximum(x, low), high)),
    *cases("sign", 1, in_float64(np.sign), NUMBERS),
    *_powers(),
    *cases("round", 1, dtypes=FLOATS[:2], decimals=2),
    *cases("round", 1, dtypes=["float64"], decimals=-1),
    *cases("isclose", 2, dtypes=FLOATS[:2], rtol=0.25, atol=0.125, equal_nan=True),
    *cases("identity", 1, np.copy),
    *cases("erf", 1, float_function(math.erf)),
    *cases("rsqrt", 1, float_function(lambda x: 1 / np.sqrt(x))),
    *cases("sigmoid", 1, float_function(_sigmoid)),
    *cases("clz", 1, on_bits(lambda width, x: width - x.bit_length()), INTEGERS),
    *cases("logical_right_shift", 2, on_bits(lambda width, x, y: x >> min(y, width)), BITS),
    *cases("relu", 1, lambda x: np.where(x < 0, np.zeros_like(x), x)),
    *cases("relu6", 1, in_float64(lambda x: np.clip(x, 0, 6)), FLOATS),
    *cases("silu", 1, in_float64(lambda x: x * _sigmoid(x)), FLOATS),
    *cases("gelu", 1, in_float64(_gelu), FLOATS),
    *cases("gelu", 1, in_float64(_gelu), FLOATS[:2], approximate=True),
    *cases(
        "dropout_infer", 1, in_float64(lambda x, probability: x * 0.75), FLOATS, probability=0.25
    ),
    *cases("scale", 1, _scale, scale=3, bias=2),
    *cases("scale", 1, _scale, FLOATS[:2], scale=-0.5, bias=1.5, bias_after_scale=False),
    *(replace(case, listed=True) for case in cases("add_n", 3, lambda xs: xs[0] + xs[1] + xs[2])),
    *_bitcasts(),
    *(
        OpCase("cast", f"to-{to}", _cast, [()], {"dtype": to}, data="edges")
        for to in (*FLOATS, "bool")
    ),
    *(OpCase("cast", f"to-{to}", _cast, [(70,)], {"dtype": to}) for to in ("int8", "int64")),
    OpCase("cast", "strided", _cast, [(5, 9)], {"dtype": "uint16"}, INTEGERS, "strided"),
]

MISUSES: list[Misuse] = [
    *((op, [INTEGER_MATRIX], {}, "needs a float") for op in ("silu", "gelu", "relu6")),
    *((op, [M, SQUARE], {}, "do not broadcast") for op in ("add_n", "isclose")),
    ("scale", [("uint8", 2)], {"scale": -1}, "does not fit uint8"),
    ("round", [("bool", 2)], {}, "cannot round bool"),
    ("dropout_infer", [M], {"probability": 1.5}, "not between 0 and 1"),
]


class TestElementwise(OpTable):
    @expand(CASES)
    def test(self, case: OpCase, dtype: str) -> None:
        self.check(case, dtype)

    @pytest.mark.opgauge(op="power", sample="negative power")
    @pytest.mark.parametrize("passes", [None, []], ids=["default", "no-passes"])
    def test_negative_integer_power(self, passes: list[str] | None) -> None:
        builder = NetBuilder()
        graph = builder.build(2 ** builder.create_input("int32", [3]))
        run = compile(graph, target=self.target, passes=passes)
        with pytest.raises(ValueError, match="negative integer powers"):
            run(np.array([1, -1, 2], np.int32))
