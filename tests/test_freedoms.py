"""A freedom is a set of allowed results: each of them passes, and nothing else does."""

import itertools
import random

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

from corpus.sound_rewrites import SOUND_REWRITES
from opgauge import NetBuilder, OpgaugeError, ops
from opgauge.compiler.ops.reference import evaluate
from opgauge.harness.oracle import RECIPROCALS, Expectation

inf, nan = np.inf, np.nan
FREEDOMS = ("signed_zeros", "subnormals", "contract", "reassociate", "approximate", "finite")
UNARY = "exp log sqrt tanh negative absolute reciprocal square arctan sign"
BINARY = "add subtract multiply divide arctan2 copysign maximum"
FUNCTIONS = "exp log sqrt tanh reciprocal arctan divide arctan2"
DATA = (0.0, -0.0, 0.0, 1.5, -2.25, 0.3, 95.0, -200.0, 1e-40, -3e-39, 3e30, 1e-25, inf, nan)
GUESSES = (7.0, -0.61, 3.4e38, -3.4e38, 1e-9, 0.0, inf, -inf, nan)
ANYTHING = None


def expression(rng, depth, leaves):
    """A tree of (op, operands...), whose leaves are the positions of inputs."""
    if not depth:
        return next(leaves)
    name = rng.choice(rng.choice([UNARY, BINARY]).split())
    depths = [depth - 1, rng.randrange(depth)][: getattr(np, name).nin]
    return name, *(expression(rng, each, leaves) for each in rng.sample(depths, len(depths)))


def built(tree, inputs):
    if isinstance(tree, int):
        return inputs[tree]
    return getattr(ops, tree[0])(*(built(x, inputs) for x in tree[1:]))


def legal(tree, data, freedom):
    """Every result of a float32 tree on numbers, found by trying each choice at each step."""
    if isinstance(tree, int):
        found = [np.float64(data[tree])]
    else:
        name, found = tree[0], []
        operands = [legal(x, data, freedom) for x in tree[1:]]
        if ANYTHING in operands:
            return ANYTHING
        if freedom == "finite" and not np.isfinite(np.concatenate(operands)).all():
            return ANYTHING
        for given in itertools.product(*operands):
            wide = getattr(np, name)(*given)
            found.append(np.float64(np.float32(wide)))
            if freedom in ("contract", "reassociate") and not 1e-44 < abs(found[-1]) < inf:
                found.append(wide)
            if freedom == "approximate" and name in FUNCTIONS.split():
                found += [np.float64(np.float32(wide * (1 + e))) for e in (-(2**-10), 2**-10)]
            if name == "maximum" and freedom == "subnormals" and abs(wide) < 2**-126:
                found += [x for x in given if abs(x) < 2**-126]
            if (name == "maximum" and wide == 0) or (name == "copysign" and np.isnan(given[1])):
                found.append(-wide)
    if freedom == "signed_zeros":
        found += [-x for x in found if x == 0]
    if freedom == "subnormals":
        found += [zero for x in found if 0 < abs(x) < 2**-126 for zero in (x * 0, np.float64(0))]
    return list({x.tobytes(): x for x in found}.values())


def cases(freedom, count):
    """For one element at a time: a judge of results, all that are legal, and a description."""
    rng = random.Random(freedom)
    for _ in range(count):
        leaves = itertools.count()
        tree = expression(rng, rng.randint(1, 3), leaves)
        builder = NetBuilder()
        inputs = [builder.create_input("float32", [1]) for _ in range(next(leaves))]
        graph = builder.build(built(tree, inputs))
        for _ in range(4):
            data = np.float32(rng.sample(DATA, len(inputs)))
            expectation = Expectation(graph, list(data[:, None]))
            with np.errstate(all="ignore"):
                results = legal(tree, data, freedom)
                results = ANYTHING if results is ANYTHING else np.float32(results)

            def judge(x, expectation=expectation):
                return expectation.judge(np.float32([x]), freedoms=[freedom])

            if results is not ANYTHING:
                yield judge, results, f"{tree} at {data}"


@pytest.mark.parametrize("freedom", FREEDOMS)
def test_legal_results_pass_and_no_others(freedom):
    problems, refused, near = [], 0, 0.01 if freedom == "approximate" else 1e-37
    for judge, results, case in cases(freedom, 60):
        problems += [f"{case}: {x} is refused" for x in results if not judge(x).ok]
        # Which infinities and NaNs another order gives is beyond `legal`.
        loose = freedom in ("reassociate", "finite")
        if loose and np.isnan(results).any():
            continue
        for guess in GUESSES:
            listed = np.isclose(guess, results.astype(float), 0.05, near, equal_nan=True).any()
            if listed or (loose and not np.isfinite(guess)):
                continue
            refused += 1
            if judge(guess).ok:
                problems.append(f"{case}: {guess} passes for {results}")
    assert refused > 500
    assert not problems, "\n".join(problems)


def f32(*numbers):
    return np.array(numbers, np.float32)


def verdict(build, x, actual, *freedoms, **options):
    builder = NetBuilder()
    graph = builder.build(build(builder.create_input(x.dtype, x.shape)))
    return Expectation(graph, [x]).judge(np.asarray(actual, x.dtype), freedoms=freedoms, **options)


@pytest.mark.parametrize("options", [{}, {"all_equal": True}], ids=["computed", "all_equal"])
@pytest.mark.parametrize(
    ("freedom", "build", "x", "allowed", "refused"),
    [
        ("signed_zeros", lambda x: 1 / x, 0, [-inf], [7, 0, nan, 3e38]),
        ("signed_zeros", lambda x: ops.arctan2(x, x), 0, [np.pi, -np.pi, -0.0], [1, nan]),
        ("signed_zeros", lambda x: x**2.0, -0.0, [-0.0], [7, nan]),
        ("signed_zeros", lambda x: ops.sum(ops.tile(1 / x, 2))[None], 0, [nan, -inf], [7, 0]),
        ("signed_zeros", lambda x: ops.sort(ops.pad(1 / x, 1))[2:], 0, [0], [7, nan, -inf]),
        ("signed_zeros", lambda x: ops.where(ops.signbit(x), x + 9, x + 5), 0, [9], [7, 1]),
        ("subnormals", lambda x: 1 / x, 5e-39, [inf], [-inf, 7, 3e38, nan]),
        ("subnormals", ops.log, 1e-40, [-inf], [-200, -50, nan]),
        ("subnormals", lambda x: x * 1e38, 1e-40, [0], [0.005, -0.01, 1]),
        ("subnormals", ops.floor, -1e-40, [0], [-0.5, -2]),
    ],
)
def test_each_outcome_of_a_step_is_carried_on(freedom, build, x, allowed, refused, options):
    for result in allowed:
        verdict(build, f32(x), [result], freedom, **options).require()
    for result in refused:
        assert not verdict(build, f32(x), [result], freedom, **options).ok, result


def test_a_zero_that_was_rounded_may_have_either_sign():
    def angle(x):
        return ops.arctan2(ops.log(ops.exp(x)), x)

    x = np.array([-0.0, 1, 2], np.float32)
    assert verdict(angle, x, [-np.pi, np.pi / 4, np.pi / 4]).ok
    assert not verdict(angle, x, [20, np.pi / 4, np.pi / 4]).ok


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("freedoms", [(), *zip(FREEDOMS), FREEDOMS], ids="+".join)
def test_the_largest_number_is_no_overflow(freedoms, dtype):
    largest = np.finfo(dtype).max
    found = verdict(ops.exp, np.array([1, 1000], dtype), [np.e, largest], *freedoms)
    assert found.message.endswith(f"1 of 2 elements; at [1] it is {largest!s}, not inf")


@pytest.mark.parametrize("freedom", ["contract", "reassociate"])
@pytest.mark.parametrize(
    "build",
    [
        lambda x: ops.sum(ops.exp(x)),
        lambda x: ops.exp(x) @ x,
        lambda x: ops.max(ops.exp(x)),
        lambda x: ops.sum(ops.log(ops.exp(x))),
        lambda x: ops.prod(x * 1e20),
    ],
)
def test_an_overflow_that_may_be_skipped_allows_no_small_result(build, freedom):
    for large in (100, 1000):
        assert not verdict(build, f32(1, large), 7, freedom).ok


def test_a_sum_that_may_overflow_still_has_one_finite_result():
    assert not verdict(ops.sum, f32(3e38, -3e38, 3e38), 7).ok


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_logarithm_too_far_out_for_any_float_is_known_by_its_side(dtype):
    x = np.array([0, -65504], dtype)

    def build(x):
        return ops.log(ops.softmax(x))

    verdict(build, x, x, "reassociate").require()
    for result in (-30, 7, nan, inf):
        assert not verdict(build, x, [0, result], "reassociate").ok


def test_a_hint_is_a_freedom_that_would_make_the_check_pass():
    assert verdict(lambda x: 1 / x, f32(0, 1), [7, 1]).message.endswith("7.0, not inf")
    assert verdict(lambda x: x * x - 3e38, f32(2e19), [1e38]).excused_by == "contract"
    nothing_left = verdict(lambda x: x * 0, f32(inf), [0])
    assert nothing_left.excused_by is None
    assert nothing_left.message.endswith("under 'finite' this is inconclusive")


def test_a_verdict_lists_what_was_allowed():
    x = f32(49)
    for result in ([1], [0], [5], [1, 1]):
        found = verdict(lambda x: ops.floor(x / 49), x, result, RECIPROCALS, "contract")
        assert found.allowed == ("contract", "reciprocals")
        assert found.ok == (result in ([0], [1]))


SHAPES = {"x": (4, 6), "y": (4, 6), "z": (4, 6), "w": (6, 6), "v": (6, 6), "c": ()}


def graph_of(text, dtype):
    builder = NetBuilder()
    names = {name: builder.create_input(dtype, shape, name) for name, shape in SHAPES.items()}
    names |= {
        "inf": inf,
        "wide": lambda x: ops.cast(x, "float64"),
        "back": lambda x: ops.cast(x, dtype),
        "rough": lambda x: ops.cast(ops.cast(x, "float64") * (1 - 2**-11), dtype),
        "flush": lambda x: ops.where(abs(x) < float(finfo(dtype).tiny), x * 0, x),
        "zeros": lambda x: ops.full(x.shape, 0, dtype),
    }
    return builder.build(eval(text, {**ops.OPS, **names}))


def hostile(rng, dtype):
    large, small = float(finfo(dtype).max), float(finfo(dtype).tiny)
    kinds = [
        [0.0, -0.0, 1, -1],
        [large, -large, large / 3, 2 * large**0.5, -(large**0.5)],
        [small / 4, -small / 2, small, float(finfo(dtype).smallest_subnormal), small**0.5 / 3],
        [inf, -inf, nan],
        [95, -200, 20, -20, -12, -1000, 800],
    ]
    pool = np.concatenate([kinds[i] for i in rng.choice(len(kinds), 2)])
    share = rng.choice([0.05, 0.3, 0.8])
    return [
        np.where(rng.random(s) < share, rng.choice(pool, s), rng.standard_normal(s)).astype(dtype)
        for s in SHAPES.values()
    ]


@pytest.mark.parametrize("freedoms", SOUND_REWRITES)
def test_sound_rewrites_raise_no_alarm(freedoms):
    rng = np.random.default_rng(0)
    allow = freedoms.split() + ["signed_zeros"] * (freedoms not in ("contract", "subnormals"))
    for line in SOUND_REWRITES[freedoms].strip().splitlines():
        for dtype in (np.float16, bfloat16, np.float32, np.float64):
            before, after = (graph_of(text, dtype) for text in line.split("->"))
            for _ in range(2):
                feeds = hostile(rng, dtype)
                found = Expectation(before, feeds).judge(evaluate(after, feeds), freedoms=allow)
                assert found.ok, f"{line} in {np.dtype(dtype)}: {found.message}"


class TestPrecision:
    @pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
    @pytest.mark.parametrize(
        "text",
        [
            "x.T",
            "exp(x + 5.1) / (1 + y * y)",
            "softmax(x * 9) @ w",
            "gelu(layer_norm(x @ w + y, z)) @ v",
            "where(x > 0.1, y, z) * c",
            "log(sum(exp(x), 1))",
        ],
    )
    def test_any_step_may_round_to_it(self, text, dtype):
        rng = np.random.default_rng(0)
        feeds = [rng.standard_normal(shape).astype(np.float32) for shape in SHAPES.values()]
        narrow = [x.astype(dtype) for x in feeds]
        (result,) = (x.astype(np.float32) for x in evaluate(graph_of(text, dtype), narrow))
        graph = graph_of(text, "float32")
        assert not Expectation(graph, feeds).judge(result).ok
        expectation = Expectation(graph, feeds, precision=dtype)
        assert expectation.judge(result).ok
        assert expectation.judge(result).allowed == (f"precision={dtype}",)
        assert not expectation.judge(result * (1.1 if dtype == "float16" else 2)).ok

    def test_it_is_a_float_dtype(self):
        with pytest.raises(OpgaugeError, match="must be a float dtype, not int8"):
            Expectation(graph_of("x", "float32"), [], precision="int8")


def test_what_is_within_rounding_of_zero_may_be_rounded_to_either_zero():
    verdict(lambda x: ops.trunc(ops.log(ops.exp(x))), f32(-0.0), [-0.0], "reassociate").require()
    verdict(
        lambda x: ops.copysign(0, ops.log(ops.exp(x))), f32(-0.0), [-0.0], "reassociate"
    ).require()
    assert not verdict(lambda x: ops.trunc(ops.exp(x) / 4), f32(0.5), [-0.0], "reassociate").ok


def test_a_product_of_products_may_overflow_in_another_order():
    def build(x):
        return ops.prod(x * 1e-10)

    assert verdict(build, f32(1e25, 1e25), inf, "reassociate").ok
    assert not verdict(build, f32(1e25, 1e25), inf).ok
    assert not verdict(build, f32(1e15, 1e15), inf, "reassociate").ok


def test_a_rounded_value_equals_itself():
    def build(x):
        y = ops.exp(x)
        return ops.where(ops.not_equal(y, y), y, ops.minimum(y, 1.5))

    verdict(build, f32(2, nan), [1.5, nan]).require()
    assert not verdict(build, f32(2, nan), [np.exp(np.float32(2)), nan]).ok
