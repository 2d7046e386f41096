"""Values that NumPy defines to the bit, though the computed tolerance would let them differ."""

import math

import numpy as np
import pytest

from opgauge import check_trace, explain, jit

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_same(function, *arguments, target="cpu", jitted=None):
    got = (jitted or jit(function, target=target, fullgraph=True))(*arguments)
    for a, b in zip(got, function(*arguments), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
        assert np.array_equal(np.signbit(a)[a == 0], np.signbit(b)[b == 0])


@pytest.mark.parametrize("target", ["cpu", "numba"])
def test_a_product_overflows_only_where_numpys_does(target):
    x = np.tile(np.float32([1e30, 1e-30]), (70, 35))
    ramp = np.arange(1000.0)
    assert_same(
        lambda x, ramp: (x.prod(), x.prod(1), x.prod(0), ramp.prod()), x, ramp, target=target
    )


def test_a_product_in_a_native_loop_is_taken_in_order():
    def running(x):
        out = np.zeros(200, "float32")
        for i in range(200):
            out[i] = x[: 2 * i].prod() + (x[:i] * 1).prod()
        return [out]

    x = np.tile(np.float32([1e30, 1e-30]), 200)
    assert "1 native loop" in str(explain(running, x))
    assert_same(running, x)


def test_a_product_takes_its_factors_in_memory_order():
    x = np.tile(np.float32([1e30, 1e-30]), (3, 70, 35))
    assert_same(lambda x: (x.T.prod(), np.nanprod(x.T, (0, 1)), x.T.prod(where=x.T > 0)), x)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_float_wraps_around_in_an_integer_dtype(dtype):
    kinds = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
    x = np.tile(np.array([-1.5, -0.5, 128, 300.75, -200, 40000, -40000, 65504], dtype), 9)
    got = jit(lambda x: [x.astype(kind) for kind in kinds], fullgraph=True)(x)
    for result, kind in zip(got, kinds):
        np.testing.assert_array_equal(result, x.astype("int64").astype(kind), strict=True)


def test_the_whole_unsigned_range_is_reached():
    x, y = np.array([0, 2.0**31, 2.0**32 - 1]), np.array([0, 2.0**63, 2.0**64 - 2048])
    assert_same(lambda x, y: (x.astype("uint32"), y.astype("uint64")), x, y)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_half_powers_take_the_root_only_where_numpy_does(dtype):
    def powers(x, p):
        scalars = x[0] ** p, x[1] ** p, x[2] ** p, np.power(x[0], p), x[0, ...] ** p
        return *scalars, x**p, np.power(x, p), x ** np.full_like(x, p)

    x = np.array([-np.inf, -0.0, 16, -4, np.inf, np.nan], dtype)
    changing = jit(powers, fullgraph=True)
    for p in (2.0, -0.5, 0.5, 1.5, -1.5):
        assert_same(powers, x, p)
        assert_same(powers, x, p, jitted=changing)


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 2**24), ("float64", 2**53)])
def test_a_power_that_a_float_can_hold_is_exact(dtype, limit):
    cases = [(x, n, x**n) for x in range(2, 3000) for n in range(2, 54) if x**n < limit]
    x, n, power = np.array(cases, dtype).T.copy()
    function = jit(lambda x, n: (x**n, (x / 4) ** n, (x * x) ** (n / 2)), fullgraph=True)
    np.testing.assert_array_equal(function(x, n), [power, power / 4**n, power])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_roots_and_logarithms_are_exact(dtype):
    n = np.arange(1, 250, dtype=dtype)
    small = np.arange(11 if dtype == "float32" else 23, dtype=dtype)
    tens = np.array([10 ** int(k) for k in small], dtype)
    function = jit(lambda n, k, tens: (np.cbrt(n * n * n), np.log2(np.exp2(k)), np.log10(tens)))
    np.testing.assert_equal(function(n, small, tens), (n, small, small))


def test_operands_whose_elements_share_an_address():
    row = np.broadcast_to(np.arange(3.0)[:, None], (3, 2))
    assert_same(lambda x: (np.roll(x, 1, 1), np.concatenate([x[:, :1], x[:, 1:]], 1)), row)


def test_an_array_can_be_assigned_to_itself():
    def assign(a, b):
        a[...] = b.T
        return [a]

    assert_same(assign, x := np.arange(70_001.0), x)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_histograms_agree_at_every_edge(dtype):
    def histograms(x, edges):
        found = np.histogram(x, 49), np.histogram(x, 70, (-7, 0.7), True), np.histogram(x, edges)
        return [part for pair in found for part in pair]

    spread = np.random.default_rng(0).uniform(-9, 9, 500).astype(dtype)
    edges = np.array([-3, -1, -1, 0.1, 2, 8], "float32")
    marks = np.concatenate(histograms(spread, edges)[1::2]).astype(dtype)
    near = [np.nextafter(marks, -marks).astype(dtype), np.nextafter(marks, 2 * marks).astype(dtype)]
    x = np.concatenate([spread, marks, *near]).clip(spread.min(), spread.max())
    assert_same(histograms, x, edges)
    assert_same(histograms, np.full(9, 0.5).astype(dtype), edges)


@pytest.mark.parametrize("size", [2, 3, 7, 64, 300])
def test_interpolation_has_numpys_bits(size):
    rng = np.random.default_rng(size)
    xp, fp = np.sort(rng.normal(size=size).round(1)), rng.normal(size=size)
    fp[5::9] = np.nan
    x = np.concatenate([rng.normal(size=500), xp, [np.nan, np.inf, -np.inf]])
    assert_same(lambda *a: (np.interp(*a), np.interp(*a, left=7, right=-0.0)), x, xp, fp)


def test_medians_and_counts_have_numpys_bits():
    x = np.random.default_rng(0).normal(size=(7, 10)).astype("float32")
    x[2, 3], labels = np.nan, np.arange(70) ** 2 % 11
    assert_same(lambda x: (np.median(x, 0), np.median(x, 1), np.median(x[3:])), x)
    assert_same(lambda i, x: (np.bincount(i, None, 11), np.bincount(i, x.ravel(), 20)), labels, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.bincount(x.astype(int), minlength=3),
        lambda x: np.interp(0.5, [0, 1, 2, 3], x * np.inf),
        lambda x: np.interp(x, -x, x),
        lambda x: np.histogram(x / 0),
        lambda x: np.histogram(x, -x),
        lambda x: np.bincount(-x.astype(int), minlength=9),
        lambda x: 1 / float(x.min() - 1),
        lambda x: math.sqrt(float(x.min()) - 2),
        lambda x: f"{float(x.sum()) / 3:.2f}",
        lambda x: x if float(x.sum()) > 3 else -x,
    ],
)
def test_what_the_graph_cannot_do_is_left_to_python(function):
    check_trace(function, np.arange(1.0, 5.0), target="cpu")


def test_python_floats_stay_in_the_graph():
    def standardise(x, history):
        mean = float(x.mean())
        spread = math.sqrt(((x - mean) ** 2).sum().item() / len(x))
        history.append(spread)
        x[0] = mean
        return (x - mean) / (spread + 1e-9), -mean

    check_trace(standardise, np.arange(9, dtype="float32"), [], target="cpu", graphs=1, breaks=0)


def test_covariances_are_symmetric_and_close():
    x = np.random.default_rng(0).normal(size=(300, 70))
    function = lambda x: (np.cov(x, rowvar=False), np.corrcoef(x[:, 0], x[:, 1]))  # noqa: E731
    check_trace(function, x, target="cpu", graphs=1, breaks=0, rollback=False)
    covariance, _ = jit(function)(x)
    assert np.array_equal(covariance, covariance.T)
