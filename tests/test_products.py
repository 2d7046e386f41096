"""The `cpu` target's own matmul kernels."""

import numpy as np
import pytest

from opgauge import IRSchedule, NetBuilder, apply_passes, compile, compile_schedule, jit
from opgauge.errors import ScheduleError

SIZES = [1, 2, 3, 6, 7, 8, 13, 16, 33, 64, 65, 100, 128, 243, 256]
TERMS = [1, 2, 7, 8, 64, 100, 513, 768, 1031]


def whole_numbers(rng, shape, dtype):
    """Their products are exact in any order, so the comparison needs no tolerance."""
    return rng.integers(-3, 4, shape).astype(dtype)


def arranged(rng, x):
    """The same elements, in one of several layouts."""
    spaced = np.repeat(x, 2, -1)[..., ::2]
    return [x, x, x.mT.copy().mT, spaced, x[::-1].copy()[::-1]][rng.integers(5)]


@pytest.mark.parametrize("seed", range(60))
def test_random_products_equal_numpys(seed):
    rng = np.random.default_rng(seed)
    rows, columns, terms = *rng.choice(SIZES, 2), rng.choice(TERMS)
    batches = [((), ()), ((), ()), ((3,), (3,)), ((5,), ()), ((), (2,)), ((2, 1), (3,))]
    left, right = batches[rng.integers(len(batches))]
    dtype = rng.choice(["float32", "float32", "float64", "int32", "int8", "bool", "float16"])
    flags = {name: rng.random() < 0.3 for name in ("trans_a", "trans_b", "trans_out")}
    a = whole_numbers(rng, (*left, rows, terms), dtype)
    b = whole_numbers(rng, (*right, terms, columns), dtype)
    expected = (a @ b).mT if flags["trans_out"] else a @ b
    a, b = a.mT if flags["trans_a"] else a, b.mT if flags["trans_b"] else b
    builder = NetBuilder()
    inputs = [builder.create_input(dtype, x.shape) for x in (a, b)]
    run = compile(builder.build(builder.matmul(*inputs, **flags)))
    (actual,) = run(arranged(rng, a.copy()), arranged(rng, b.copy()))
    np.testing.assert_array_equal(actual, expected, strict=True)


def heads(x, w):
    q = (x @ w).reshape(2, 37, 4, 10).transpose(0, 2, 1, 3)
    return (np.maximum(q @ q.mT, 0) % 5 @ q % 7).transpose(0, 2, 1, 3).reshape(2, 37, 40) @ w


def gram(x, w):
    return x @ x.mT + 1, (w.T @ w).sum(0), w @ w


def in_place(x, w):
    w += w @ w
    x[1] = x[0] @ (w % 3)
    return x[:, ::2] @ np.concatenate([w[:, :9], -w], 1)


@pytest.mark.parametrize("function", [heads, gram, in_place])
def test_products_share_a_kernel_with_the_ops_around_them(function):
    rng = np.random.default_rng(0)
    ours = [whole_numbers(rng, shape, "float32") for shape in [(2, 37, 40), (40, 40)]]
    theirs = [x.copy() for x in ours]
    np.testing.assert_equal(
        (jit(function, fullgraph=True)(*ours), ours), (function(*theirs), theirs)
    )


def test_nan_and_infinity_meet_zeros_as_in_numpy():
    a, b = np.zeros((2, 24, 24), np.float32)
    a[3, 5], b[7, 9] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(jit(lambda a, b: a @ b + 1)(a, b), a @ b + 1)


def test_a_long_sum_of_near_equal_terms_is_as_accurate_as_in_parts():
    a, b = np.full((12, 2048), 0.1, np.float32), np.ones((2048, 16), np.float32)
    error = jit(lambda a, b: a @ b + 0)(a, b) / (a.astype(float) @ b) - 1
    in_one_chain = np.cumsum(a[0])[-1] / a[0].sum(dtype=float) - 1
    assert abs(error).max() < abs(in_one_chain) / 2


@pytest.mark.parametrize(
    ("count", "rows", "terms", "calls"),
    [(12, 64, 64, 0), (13, 64, 64, 13), (1, 8, 2049, 1), (1, 1024, 1024, 1)],
)
def test_large_or_many_products_go_to_blas(count, rows, terms, calls):
    builder = NetBuilder()
    x = builder.create_input("float32", [rows, terms])
    graph = builder.build([builder.matmul(x * n, x, trans_b=True) for n in range(count)])
    assert sum(node.library for node in apply_passes(graph, ["LargeCallsPass"]).nodes) == calls


def symmetric(a):
    return a.mT @ a, (a @ a.mT * 2).sum(-1), a.mT @ a[..., ::-1]


@pytest.mark.parametrize("shape", [(64, 128), (530, 257), (2, 70, 150)], ids=str)
def test_a_matrix_times_its_own_transpose(shape):
    rng = np.random.default_rng(0)
    a = arranged(rng, whole_numbers(rng, shape, "float64"))
    np.testing.assert_equal(jit(symmetric, fullgraph=True)(a), symmetric(a))


def test_only_a_symmetric_product_is_mirrored():
    builder, data = NetBuilder(), np.arange(35.0).reshape(5, 7)
    a = builder.create_input("float64", data.shape)
    own, other = builder.matmul(a, a, trans_a=True), builder.matmul(a, a + 1, trans_a=True)
    schedule = IRSchedule(builder.build([own, other]))
    schedule.mirror(own, 2, 3)
    with pytest.raises(ScheduleError, match="its own transpose"):
        schedule.mirror(other)
    np.testing.assert_equal(compile_schedule(schedule)(data), (data.T @ data, data.T @ (data + 1)))
