"""The vector math functions over their whole range, against a wider float."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import erf

from opgauge import Graph, NetBuilder, compile, compile_schedule
from opgauge.compiler.codegen import mathlib
from opgauge.compiler.ir.types import F16
from opgauge.compiler.runtime.backends import BACKENDS, CPU

FUNCTIONS = (
    "exp exp2 expm1 sinh cosh tanh erf log log2 log10 log1p arcsinh arccosh arctanh "
    "sin cos tan arcsin arccos arctan arctan2 power cbrt hypot fmod"
)
EDGES = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 0.5, 2, -2, 3, -3, 88.7, 89.3, 709.7, 710.4]


def samples(rng, dtype, count=4000):
    any_bits = rng.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
    signed = rng.uniform(-1, 1, (5, count))
    groups = [
        any_bits[~np.isnan(any_bits)],
        *signed[:3] * [[1], [8], [750]],
        signed[3] * 10 ** rng.uniform(-18, 6, count),
        1 + signed[4] * 10 ** rng.uniform(-16, 0, count),
        np.arange(count) * (np.pi / 2),
        rng.integers(-9, 9, count),
    ]
    return np.concatenate([np.asarray(group, dtype) for group in groups])


@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS.split())
@np.errstate(all="ignore")
def test_error_is_within_the_documented_limit(name, dtype):
    rng, function = np.random.default_rng(0), getattr(np, name, erf)
    x = samples(rng, dtype)
    edges = np.meshgrid(*[np.array(EDGES, dtype)] * function.nin)
    arrays = [np.concatenate([rng.permutation(x), edge.ravel()]) for edge in edges]
    builder = NetBuilder()
    graph = builder.build(
        getattr(builder, name)(*(builder.create_input(dtype, a.shape) for a in arrays))
    )
    (actual,) = compile(graph)(*arrays)
    wide = np.dtype(float if name == "erf" or dtype.itemsize == 4 else np.longdouble)
    exact = function(*(a.astype(wide) for a in arrays))
    rounded = exact.astype(dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(actual[special], rounded[special])
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))
    errors = np.abs(actual - exact) / np.spacing(np.abs(rounded))
    # Where there is no wider float, the reference has errors of its own.
    own_error = 2 if np.finfo(wide).eps == np.finfo(dtype).eps else 0
    limit = 2.1 if name in ("sin", "cos") and dtype.itemsize == 4 else 1.5
    assert errors[~special].max() <= limit + own_error


@np.errstate(all="ignore")
def test_half_conversions_without_the_instruction_match_numpy(monkeypatch):
    portable = replace(CPU, expander=lambda: mathlib.expander(mathlib.HALF_CONVERSIONS))
    monkeypatch.setitem(BACKENDS, "cpu", portable)
    halves = np.arange(2**16, dtype=np.uint16).view(F16)
    wide = halves.astype(np.float64)
    ties = (wide + np.roll(wide, 1)) / 2
    near = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65520, 1e300]])
    for x, dtype in [(halves, "float32"), (near, "float16"), (near.astype("float32"), "float16")]:
        builder = NetBuilder()
        graph = builder.build(builder.create_input(x.dtype, x.shape).astype(dtype))
        (actual,) = compile_schedule(CPU.schedule(graph))(x)
        np.testing.assert_array_equal(actual, x.astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_bytes_divided_by_a_constant_have_numpys_bits(dtype):
    divisors = [
        255,
        127.5,
        3,
        -9,
        0,
        1e-38,
        3e38,
        np.inf,
        *np.random.default_rng(0).normal(size=20),
    ]
    builder, data = NetBuilder(), np.arange(256).astype(dtype)
    x = builder.create_input(dtype, [256])
    graph = builder.build([x.astype("float32") / float(divisor) for divisor in divisors])
    for divisor, actual in zip(divisors, compile(graph)(data)):
        with np.errstate(all="ignore"):
            expected = data.astype("float32") / float(divisor)
        np.testing.assert_array_equal(actual, expected)
        assert np.array_equal(np.signbit(actual[1:]), np.signbit(expected[1:]))
    image = Graph.of([x], [x.astype("float32") / 255])
    assert "fdiv" not in CPU.source(CPU.schedule(image).kernel)


@pytest.mark.parametrize("target", ["cpu", "numba"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_integers_divide_exactly_next_to_each_multiple(dtype, target):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    edges = np.array([info.min, info.min + 1, -1, 0, 1, 2, info.max - 1, info.max]).astype(dtype)
    spread = rng.integers(info.min, info.max, 3000, dtype) >> rng.integers(
        0, info.bits, 3000, dtype
    )
    with np.errstate(all="ignore"):
        near = (info.max // spread * spread) + rng.integers(-1, 2, 3000).astype(dtype)
        a, b = np.append(near, edges.repeat(8)), np.append(spread, np.tile(edges, 8))
        expected = a // b, a % b, np.fmod(a, b), a // 7, a % 5
    builder = NetBuilder()
    x, y = (builder.create_input(dtype, a.shape) for _ in "xy")
    graph = builder.build([x // y, x % y, builder.fmod(x, y), x // 7, x % 5])
    for actual, wanted in zip(compile(graph, target=target)(a, b), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_a_constant_divisor_reaches_llvm_as_a_constant():
    builder = NetBuilder()
    graph = builder.build(builder.create_input("int64", [8]) // 7)
    assert re.search(r"sdiv .* splat \(i64 7\)", CPU.source(CPU.schedule(graph).kernel))


def test_float32_powers_are_within_an_ulp_over_the_whole_range():
    rng = np.random.default_rng(0)
    anywhere = rng.integers(1, 0x7F800000, 20_000, np.uint32).view(np.float32)
    x = np.append(anywhere, rng.uniform(0.5, 2, 20_000).astype(np.float32))
    y = (rng.uniform(-150, 127, x.size) / np.log2(x, dtype=float)).astype(np.float32)
    builder = NetBuilder()
    graph = builder.build(builder.power(*(builder.create_input("float32", x.shape) for _ in "xy")))
    exact = x.astype(float) ** y.astype(float)
    assert np.max(abs(compile(graph)(x, y)[0] - exact) / np.spacing(exact.astype(np.float32))) < 0.6


@pytest.mark.parametrize(("narrow", "bits"), [("bfloat16", 8), ("float16", 11)])
@pytest.mark.parametrize("dtype", ["float64", "int64", "uint64", "int32", "uint32"])
def test_a_cast_to_16_bits_rounds_once(dtype, narrow, bits):
    rng = np.random.default_rng(0)
    ties, nudges = 2**bits + 2 * rng.integers(0, 100, 4000) + 1, rng.integers(-1, 2, 4000)
    if dtype == "float64":
        x = (ties + nudges * 2.0**-30) * 2.0 ** rng.integers(-150, 125, 4000)
    else:
        x = (ties << rng.integers(0, np.iinfo(dtype).bits - 1 - bits, 4000)) + nudges
    x = (x * rng.choice([-1, 1], 4000)).astype(dtype)
    builder = NetBuilder()
    graph = builder.build(builder.create_input(dtype, x.shape).astype(narrow))
    with np.errstate(all="ignore"):
        assert compile(graph)(x)[0].tobytes() == x.astype(narrow).tobytes()


@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")], ids=str)
@np.errstate(all="ignore")
def test_formulas_for_a_narrower_range_give_the_same_bits(dtype):
    def steps(function, x):
        builder = NetBuilder()
        return compile(builder.build(function(builder, builder.create_input(dtype, x.shape))))(x)

    x = np.concatenate([samples(np.random.default_rng(0), dtype), np.array(EDGES, dtype)])
    (small,) = steps(lambda b, x: b.exp(x), -abs(x))
    fused = steps(lambda b, x: [b.exp(-abs(x)), b.log1p(b.exp(-abs(x))), b.exp(-1 / (x * x))], x)
    apart = small, *steps(lambda b, x: b.log1p(x), small), *steps(lambda b, x: b.exp(x), -1 / x**2)
    np.testing.assert_array_equal(fused, apart)
    rows = np.random.default_rng(0).permutation(x)[:20_000].reshape(-1, 4)
    (shifted,) = steps(lambda b, x: b.exp(x - b.max(x, 1, keepdims=True)), rows)
    np.testing.assert_array_equal(
        shifted, *steps(lambda b, x: b.exp(x), rows - rows.max(1, keepdims=True))
    )
