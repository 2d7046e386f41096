"""The computed tolerance: what it must accept, what it must refuse, and when it cannot tell."""

import numpy as np
import pytest
from judging import LOOSE, f32, graph_of, inf, judge, nan, normal, right, wrong
from ml_dtypes import bfloat16

from benchmarks.tolerance import tally, trials
from opgauge import OpgaugeError, apply_passes, assert_matches
from opgauge.compiler.ops.reference import evaluate
from opgauge.harness.oracle import Expectation, Inconclusive
from opgauge.harness.oracle import pointwise as pointwise_module
from opgauge.harness.programs.random_graphs import random_graph


class TestExactSteps:
    def test_a_cast_that_the_author_wrote_cannot_be_left_out(self):
        x = normal(50)
        assert wrong(lambda b, x: x.astype("float16").astype("float32"), [x], x)
        assert wrong(lambda b, x: (x * 3).astype("float16").astype("float32"), [x], x * 3, *LOOSE)

    def test_a_store_casts_as_a_cast_does(self):
        arrays = [np.zeros(20, np.int8), np.append(np.full(19, 2.5), inf)]
        stored = np.full(20, 2, np.int8)

        def store(b, x, value):
            return b.slice_assign(x, value, [0], [20])

        assert not wrong(store, arrays, stored)  # an infinity may become any integer
        assert wrong(store, arrays, stored + 1)

    def test_an_open_choice_covers_both_sides_however_far_apart(self):
        def chosen(b, x, y, z):
            return b.where(x.astype("uint64"), y, z) >= 15

        for either in (True, False):
            assert not wrong(chosen, [f32(-1), f32(1e17), f32(14)], np.array([either]))

    def test_moved_data_and_large_integers_have_no_tolerance(self):
        x = normal(3, 4)
        assert wrong(lambda b, x: x.T, [x], np.nextafter(x.T, np.float32(9)))
        big = np.array([2**62])
        assert wrong(lambda b, x: x + 1, [big], big)

    @pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
    def test_an_exact_tie_has_one_answer(self, dtype):
        x = np.array([[1, 2], [3, 0.5]], dtype)
        assert wrong(lambda b, x: x * 2 + 1 < 3, [x], x * 2 + 1 <= 3)
        assert wrong(lambda b, x: b.sum(x, 1) < 3, [x], np.array([True, False]))
        assert wrong(lambda b, x: b.argmax(x * 0 + 1), [x], np.int64(3))

    def test_an_exact_quotient_has_one_floor(self):
        x = np.array([49.0])
        assert wrong(lambda b, x: b.floor(x / 49), [x], np.floor(x * (1 / 49)))
        assert right(
            lambda b, x: x / 49 - 1, [np.array([49.0, 9])], np.array([49, 9]) * (1 / 49) - 1
        )

    def test_either_side_of_an_inexact_threshold_is_right(self):
        x = f32(0.1, 0.9)
        for first in (False, True):
            assert right(lambda b, x: x * 3 < 0.3, [x], np.array([first, False]))
            assert right(lambda b, x: b.equal(x * 3, 0.3), [x], np.array([first, False]))
            assert wrong(lambda b, x: x * 3 < 0.3, [x], np.array([first, True]))
        for floor in (0, 1):
            assert right(lambda b, x: b.floor(x * 10 + 0.25 - 0.25), [f32(0.1)], f32(floor))
        assert wrong(lambda b, x: b.floor(x * 10), [f32(0.1, 0.25)], f32(1, 3))

    def test_a_near_tie_opens_only_its_own_row(self):
        x = np.array([[0.1, 0.1 + 1e-8, 0], [0.1, 0.2, 0]], np.float32)
        for winner in (0, 1):
            assert right(lambda b, x: b.argmax(b.exp(x), 1), [x], np.array([winner, 1]))
        assert wrong(lambda b, x: b.argmax(b.exp(x), 1), [x], np.array([0, 0]))
        assert wrong(lambda b, x: b.argmax(b.exp(x), 1), [x], np.array([2, 1]))

    def test_a_clear_order_has_one_answer(self):
        x = f32(0.3, 0.1, 0.2)
        assert wrong(lambda b, x: b.argsort(b.exp(x)), [x], np.array([2, 1, 0]))
        values, positions = np.exp(x[[0, 2]]), np.array([0, 2])
        assert right(lambda b, x: b.top_k(b.exp(x), 2), [x], [values, positions])
        assert wrong(lambda b, x: b.top_k(b.exp(x), 2), [x], [values[::-1], positions])

    def test_without_long_double_no_rounded_step_counts_as_exact(self, monkeypatch):
        monkeypatch.setattr(pointwise_module, "LONG_DOUBLE_IS_WIDER", False)
        x = np.array([0.1, 1.0])
        assert right(lambda b, x: x * 3 <= 0.3, [x], np.array([True, False]))
        assert wrong(lambda b, x: x * 3 < 3, [x], np.array([True, True]))


class TestRange:
    def test_each_step_keeps_its_overflow_and_underflow(self):
        for x in (f32(95), f32(-200), np.array([800.0])):
            verdict = judge(lambda b, x: b.log(b.exp(x)), [x], x)
            assert (verdict.kind, verdict.excused_by) == ("infinity", "contract")

    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    @pytest.mark.parametrize("low", [-600, -999])
    def test_a_result_closer_to_the_exact_value_needs_reassociate(self, dtype, low):
        x = np.array([0, low], dtype)
        if np.exp(np.longdouble(low)) == 0:
            pytest.skip("long double is float64 here")
        assert right(lambda b, x: b.log(b.softmax(x)), [x], x, "reassociate")
        assert np.exp(x)[1] > 0 or wrong(lambda b, x: b.log(b.softmax(x)), [x], x)

    @pytest.mark.parametrize("x", [f32(2e11, 2e19), f32(-1e5, -1e3)])
    def test_a_tie_that_only_the_range_made_is_open_under_reassociate(self, x):
        assert judge(lambda b, x: b.argmax(b.exp(x)), [x], np.int64(1), "reassociate").ok
        assert wrong(lambda b, x: b.argmax(b.exp(x)), [x], np.int64(1))

    def test_a_sum_that_could_overflow_is_inconclusive(self):
        x = f32(3e38, -3e38, 3e38, -3e38, 1)
        with pytest.raises(Inconclusive, match="100%"):
            assert_matches(graph_of(lambda b, x: b.sum(x), x), [x], np.float32(nan))
        assert wrong(lambda b, x: b.sum(x), [f32(3e38, 3e38)], np.float32(3e38))

    def test_a_small_term_of_the_other_sign_may_overflow_too(self):
        x, y = f32(1e33, -1e22), f32(1e33, 1e23)
        assert judge(lambda b, x, y: x @ y, [x, y], np.float32(nan)).ok

    @pytest.mark.parametrize("dtype", [bfloat16, np.float32, np.float64])
    def test_a_regrouped_product_may_multiply_zero_by_infinity(self, dtype):
        x = np.array([0, 3e38, 3e38] if dtype != np.float64 else [0, 1e308, 1e308], dtype)
        for build in (lambda b, x: b.prod(x), lambda b, x: b.prod(b.reshape(x, [1, 3]), 1)[0]):
            assert judge(build, [x], dtype(nan), "reassociate").ok

    def test_an_infinite_scale_leaves_a_sum_that_overflows_open(self):
        x = f32([-4e19, -4e19], [3e19, -3e19])

        def product(b, x):
            return b.matmul(x, x, trans_a=True, alpha=inf)

        for either in (inf, nan):  # with a fused multiply-add, and without
            assert not wrong(product, [x], f32([inf, either], [either, inf]))

    def test_an_infinite_common_factor_may_leave_an_einsum(self):
        arrays = [f32([3, 1], [0, -2]), f32([-inf])]
        for either in (-inf, nan):
            assert not wrong(lambda b, x, y: b.einsum("ab,bx->", x, y), arrays, np.float32(either))
        arrays = [f32(3, 1), f32(-inf, 1)]
        assert wrong(lambda b, x, y: b.einsum("a,a->", x, y), arrays, np.float32(nan))

    def test_two_filters_may_overflow_when_they_are_multiplied_first(self):
        def twice(b, x, w, v):
            return b.conv2d(b.conv2d(x, w, padding=1), v, 2)

        shapes = [(1, 2, 1, 1), (2, 2, 2, 2), (2, 2, 1, 1)]
        for size, is_wrong in ((1e25, False), (1e5, True)):
            arrays = [np.full(s, n, np.float32) for s, n in zip(shapes, (0, size, size))]
            assert wrong(twice, arrays, np.full(shapes[0], nan, np.float32), *LOOSE) is is_wrong

    def test_a_scale_may_overflow_when_it_joins_the_gain_of_a_norm(self):
        def scaled(b, x, gain, scale):
            return b.layer_norm(x, gain) * scale

        for size, is_wrong in ((800, False), (8, True)):
            arrays = [np.full(4, n, np.float16) for n in (1, 95, size)]
            assert wrong(scaled, arrays, np.full(4, nan, np.float16), *LOOSE) is is_wrong

    def test_a_deep_network_does_not_count_as_overflowing(self):
        def network(b, x, w):
            for _ in range(20):
                x = b.relu(x @ w)
            return x

        arrays = [normal(2, 200), normal(200, 200) * np.float32(0.1)]
        (exact,) = evaluate(graph_of(network, *arrays), arrays)
        assert wrong(network, arrays, exact * np.float32(1.2), *LOOSE)

    def test_a_long_product_rounds(self):
        x = 1 + normal(3000) / 100
        assert right(lambda b, x: b.prod(x), [x], np.prod(x[::-1]))
        assert wrong(lambda b, x: b.prod(x), [x], np.prod(x) * np.float32(1.01))

    def test_so_is_a_product_of_integers_and_floats(self):
        x, y = np.array([2**62, -(2**62)]), np.array([1e308, 1e308])
        assert judge(lambda b, x, y: x @ y, [x, y], np.float64(-inf)).ok

    def test_a_moved_scale_may_overflow_or_underflow_under_reassociate(self):
        for x, y, scale in ((3e38, 1e-10, 4.0), (1e-35, 1e30, 1e-12)):
            arrays = [np.full((1, 2), x, np.float32), np.full((2, 1), y, np.float32)]
            with np.errstate(all="ignore"):
                moved = (arrays[0] * scale) @ arrays[1]
            for freedoms in ((), ("reassociate",)):
                verdict = judge(lambda b, x, y, s=scale: x @ y * s, arrays, moved, *freedoms)
                assert verdict.ok == bool(freedoms)


class TestSums:
    @pytest.mark.parametrize(
        "x",
        [np.full(50_000, 0.1), np.tile([0, 0.1, 0.3], 20_000), np.r_[1, np.full(50_000, 5e-8)]],
        ids=["equal", "few", "absorbed"],
    )
    def test_terms_that_round_one_way_may_drift(self, x):
        x = x.astype(np.float32)
        assert right(lambda b, x: b.sum(x), [x], np.cumsum(x)[-1])
        assert right(lambda b, x, y: x @ y, [x, np.ones_like(x)], np.cumsum(x)[-1])

    def test_varied_terms_get_no_room_for_drift(self):
        x = np.abs(normal(50_000))
        assert right(lambda b, x: b.sum(x), [x], np.cumsum(x)[-1])
        assert wrong(lambda b, x: b.sum(x), [x], x.sum() * np.float32(1.0002))

    def test_a_16_bit_accumulator_is_a_fault(self):
        x = np.abs(normal(3000, dtype=np.float16))
        assert wrong(lambda b, x: b.sum(x), [x], np.cumsum(x)[-1])

    def test_a_split_16_bit_sum_rounds_its_parts(self):
        x = np.array([100.1, 0.03, -100.1, 0.01], np.float16)
        assert judge(lambda b, x: b.sum(x), [x], x[:2].sum() + x[2:].sum(), "reassociate").ok

    def test_the_bound_stays_narrow_through_ten_layers(self):
        def layers(relu, x, w):
            for _ in range(10):
                x = relu(x @ w)
            return x

        x, w = normal(4, 256), normal(256, 256, seed=1) / 12
        exact = layers(lambda x: np.maximum(x, 0), x.astype(np.float64), w).astype(np.float32)
        assert right(lambda b, x, w: layers(b.relu, x, w), [x, w], exact)
        assert wrong(lambda b, x, w: layers(b.relu, x, w), [x, w], exact * np.float32(1.01))

    @pytest.mark.parametrize("freedoms", [(), LOOSE])
    @pytest.mark.parametrize("hidden", [0, -1e4, np.finfo(np.float32).min, -inf])
    def test_and_through_six_transformer_blocks(self, hidden, freedoms):
        mask = np.triu(np.full((16, 16), hidden, np.float32), 1)

        def blocks(b, x, mask, *w):
            for _ in range(6):
                h = b.layer_norm(x)
                x = x + b.softmax((h @ w[0]) @ (h @ w[1]).T * 0.125 + mask) @ (h @ w[2])
                x = x + b.gelu(b.layer_norm(x) @ w[3]) @ w[4]
            return x

        arrays = [normal(16, 64), mask, *(normal(64, 64, seed=n) / 8 for n in range(1, 6))]
        wide = [x.astype(np.float64) for x in arrays]
        exact = evaluate(graph_of(blocks, *wide), wide)[0].astype(np.float32)
        expectation = Expectation(graph_of(blocks, *arrays), arrays)
        expectation.judge(exact, freedoms=freedoms).require()
        assert not expectation.judge(exact * np.float32(1.01), freedoms=freedoms).ok

    def test_a_deep_graph_may_hold_ops_with_no_operands(self):
        def chain(b, x):
            for _ in range(6):
                x = x + 1e4 + b.arange(0.1, 0.45, 0.1, "float32") - 1e4
            return x

        assert wrong(chain, [normal(4)], normal(4))

    def test_a_swamped_result_passes_only_if_it_is_close_anyway(self):
        x = normal(20)
        graph = graph_of(lambda b, x: x + 1e9 - 1e9, x)
        assert_matches(graph, [x], np.zeros_like(x))
        with pytest.raises(Inconclusive, match="better conditioned"):
            assert_matches(graph, [x], x + 5)


class TestFreedoms:
    @pytest.mark.parametrize(
        ("build", "x", "actual", "kind", "freedom"),
        [
            (lambda b, x: x + 0.0, f32(-0.0, 1), f32(-0.0, 1), "signed zero", "signed_zeros"),
            (lambda b, x: 1 / (x + 0.0), f32(-0.0, 1), f32(-inf, 1), "infinity", "signed_zeros"),
            (lambda b, x: x * 0.0, f32(inf, 1), f32(0, 0), "nan", "finite"),
            (lambda b, x: x * 2.0, f32(1e-40, 1), f32(0, 2), "value", "subnormals"),
            (lambda b, x: b.fmax(x, -0.0), f32(-1e-45), f32(-1e-45), "value", "subnormals"),
            (lambda b, x: b.exp(x), f32(1), f32(2.718), "value", "approximate"),
            (lambda b, x: x - x + 1e-4, f32(99), f32(1.0e-4 + 1e-6), "value", "reassociate"),
        ],
    )
    def test_a_failure_names_the_freedom_that_excuses_it(self, build, x, actual, kind, freedom):
        verdict = judge(build, [x], actual)
        assert (verdict.kind, verdict.excused_by) == (kind, freedom)
        assert repr(freedom) in verdict.message
        assert_matches(graph_of(build, x), [x], actual, allow=[freedom])

    def test_no_freedom_excuses_a_plain_fault(self):
        everything = (*LOOSE, "finite", "approximate")
        assert judge(lambda b, x: b.exp(x) * x, [f32(1, inf)], f32(2, inf)).excused_by is None
        assert wrong(lambda b, x: b.exp(x) * x, [f32(1, inf)], f32(2, inf), *everything)

    def test_a_check_that_compared_nothing_is_inconclusive(self):
        assert not judge(lambda b, x: x * 0, [f32(inf)], f32(0), "finite").conclusive

    def test_an_unknown_freedom_is_misuse(self):
        with pytest.raises(OpgaugeError, match="did you mean 'finite'"):
            assert_matches(graph_of(lambda b, x: -x, f32(1)), [f32(1)], f32(-1), allow=["finit"])


@pytest.mark.parametrize("options", [{}, {"all_equal": True}], ids=["computed", "all_equal"])
@pytest.mark.parametrize(
    ("build", "x", "actual"),
    [
        (lambda b, x: x + 1, f32(nan, 1), f32(-nan, 2)),
        (lambda b, x: b.copysign(1.0, x), f32(nan, 1), f32(-1, 1)),
        (lambda b, x: b.signbit(x), f32(nan, 1), np.array([True, False])),
        (lambda b, x: b.bitcast(x, "int32"), f32(nan, 0), np.array([-1, 0], np.int32)),
        (lambda b, x: b.relu(x), f32(-3, 1), f32(-0.0, 1)),
        (lambda b, x: 1 / b.maximum(x, 0), f32(-3, 1), f32(-inf, 1)),
        (lambda b, x: b.sum(x, ()), f32(-0.0, 1), f32(-0.0, 1)),
        (lambda b, x: x[:, None][:, :0] @ x[:0] + x * 0 - -x, f32(-0.0, 1), f32(-0.0, 1)),
        (lambda b, x: b.sort(x), f32(0.0, -0.0, 1), f32(-0.0, -0.0, 1)),
        (lambda b, x: x.astype("int8") + 1, f32(nan, 300, 1), np.array([7, 7, 2], np.int8)),
        (lambda b, x: x**0.5, f32(-0.0, -inf, 4), f32(0, 3, 2)),
    ],
)
def test_what_numpy_varies_on_is_never_compared(build, x, actual, options):
    assert right(build, [x], actual, **options)
    spoilt = actual.copy()
    spoilt[-1] = not actual[-1]
    assert wrong(build, [x], spoilt, **options)


def test_an_index_that_is_never_compared_may_be_out_of_range():
    graph = graph_of(lambda b, x: b.take(x, x.astype("int16")), f32(0, 0))
    assert Expectation(graph, [f32(0, 65536)]).may_raise()
    assert not Expectation(graph, [f32(0, 1)]).may_raise()


def test_decomposed_random_graphs_raise_no_alarm():
    for seed in range(200):
        graph, feeds = random_graph(seed, 8 if seed % 4 else 30)
        expectation = Expectation(graph, feeds)
        results = evaluate(apply_passes(graph, ["Decomposer"]), feeds)
        for freedoms in ((), LOOSE):
            assert expectation.judge(results, freedoms=freedoms).ok, f"{seed}\n{graph}"
            for estimate in expectation.estimates(freedoms):
                assert np.all(estimate.spread >= 0), f"{seed}\n{graph}"


def test_no_false_alarms_and_under_half_the_misses_of_fixed_tolerances():
    counts = tally(list(trials(lengths=[24])))
    assert counts["right"] > 800
    assert counts["right rejected"] == 0
    assert 2 * (counts["bugs"] - counts["bugs rejected"]) < counts["bugs accepted by PyTorch"]


def test_a_scale_may_move_across_a_16_bit_product_and_overflow_there():
    arrays = [np.float16([[800]]), np.float16([0])]
    assert not wrong(lambda b, x, z: (x * z) @ x, arrays, np.float16([[nan]]), "reassociate")
    assert wrong(lambda b, x, z: (x * z) @ x, arrays, np.float16([[nan]]))


def test_a_convolution_of_one_term_keeps_the_nan_of_infinity_times_zero():
    arrays = [f32(inf, 1).reshape(1, 1, 1, 2), f32(0).reshape(1, 1, 1, 1)]
    (result,) = evaluate(graph_of(lambda b, x, w: b.conv2d(x, w), *arrays), arrays)
    np.testing.assert_array_equal(result.ravel(), [nan, 0])


def test_the_sign_of_a_zero_out_of_einsum_and_top_k_is_open():
    assert right(lambda b, x, y: b.einsum("a,a->a", x, y), [f32(-1), f32(0)], f32(-0.0))
    assert right(lambda b, x: b.top_k(x, 1)[0], [f32(-0.0, 0)], f32(0))


@pytest.mark.parametrize("flags", [(), ("trans_a", "trans_b", "trans_out")])
def test_a_long_positive_product_drifts_only_if_its_terms_are_alike(flags):
    def build(b, x, y):
        return b.matmul(x, y, **dict.fromkeys(flags, True))

    def accepts(x, y, scale):
        result = np.cumsum(x[:, None] * y.T, -1)[..., -1] * np.float32(scale)
        return right(build, [x.T, y.T] if flags else [x, y], result.T if flags else result)

    x, y = abs(normal(3, 4000)), abs(normal(4000, 2))
    assert accepts(x, y, 1)
    assert not accepts(x, y, 1 + 5e-5)
    x[1], y[:, 0] = 0.1, 1.3
    assert accepts(x, y, 1)


def test_a_16_bit_program_that_is_kept_wider_is_conclusive():
    x = (100 + normal(4, 24)).astype(bfloat16)
    wide = x.astype(np.float32)

    def centred(b, x):
        return x - b.mean(x, -1, keepdims=True)

    exact = wide - wide.mean(-1, keepdims=True)
    assert right(centred, [x], exact.astype(bfloat16))
    assert not right(centred, [x], (exact * 1.5).astype(bfloat16))


def test_a_zero_that_takes_the_sign_of_a_nan_is_not_compared():
    assert right(lambda b, x: b.copysign(0.0, x), [f32(nan, 1)], f32(-0.0, 0))
    assert wrong(lambda b, x: b.copysign(0.0, x), [f32(nan, 1)], f32(0, -0.0))
