"""The computed tolerance for ops that it has never seen, and beside the options of a check."""

import numpy as np
import pytest
import scipy.linalg
from judging import f32, graph_of, inf, judge, nan, normal, right, wrong

from opgauge import OpgaugeError, assert_matches, check_op
from opgauge.compiler.ir import TensorType
from opgauge.compiler.ops import OPS, Op
from opgauge.compiler.ops.reference import evaluate
from opgauge.harness.oracle import Expectation


@pytest.fixture
def define(monkeypatch):
    """Makes an op that the oracle has never seen, from nothing but its reference."""

    def make(function, shape=None, **members):
        def infer(self, x, *others):
            return TensorType(x.dtype, x.shape if shape is None else shape)

        members = {"name": "novel", "infer": infer, **members}
        op = type("Novel", (Op,), {"reference": staticmethod(function), **members})()
        monkeypatch.setitem(OPS, "novel", op)
        return lambda builder, *operands: op(*operands)

    return make


class TestNewOps:
    def test_a_linear_one(self, define):
        x = normal(300)
        build = define(lambda x: np.convolve(x, np.ones(40, x.dtype), "same"))
        exact = np.convolve(x.astype(float), np.ones(40), "same").astype(np.float32)
        assert right(build, [x], exact)
        assert wrong(build, [x], exact + np.float32(1e-3))

    def test_one_that_moves_data_is_exact(self, define):
        x = normal(9)
        assert wrong(define(np.fft.fftshift), [x], np.nextafter(np.fft.fftshift(x), np.float32(9)))

    def test_an_elementwise_one(self, define):
        x = normal(99)
        build = define(lambda x: x / (1 + np.abs(x)), elementwise=True)
        assert right(build, [x], x * (1 / (1 + np.abs(x))))
        assert wrong(build, [x], x / (np.float32(1.0001) + np.abs(x)))

    def test_one_that_only_a_library_runs(self, define):
        x = normal(20, 20)
        assert right(define(np.linalg.inv), [x], scipy.linalg.inv(x))
        assert wrong(define(np.linalg.inv), [x], np.linalg.inv(x + np.float32(1e-3)))

    def test_cholesky_in_another_order(self):
        x = normal(30, 40)
        a = x @ x.T
        assert right(lambda b, a: b.cholesky(a), [a], scipy.linalg.cholesky(a).T)
        assert wrong(lambda b, a: b.cholesky(a), [a], np.linalg.cholesky(a * np.float32(1.01)))

    def test_a_wrong_decomposition_is_not_the_measure(self, define):
        x = normal(9)
        build = define(lambda x: x * x + 1, decompose=lambda self, x: x * x + 1.001)
        assert wrong(build, [x], x * x + np.float32(1.001))

    def test_it_may_leave_elements_undefined(self, define):
        build = define(np.abs, undefined=staticmethod(lambda x: x < 0))
        assert right(build, [f32(-1, 2)], f32(7, 2))
        assert wrong(build, [f32(-1, 2)], f32(1, 3))

    def test_interpolation_weights_may_be_computed_in_the_dtype(self):
        x = normal(1, 1, 1, 300)
        at = (np.arange(700, dtype=np.float32) + 0.5) * np.float32(300 / 700) - 0.5
        actual = np.interp(at, np.arange(300), x.ravel()).astype(np.float32).reshape(1, 1, 1, -1)
        assert right(lambda b, x: b.resize(x, (1, 700), "bilinear"), [x], actual)
        assert wrong(lambda b, x: b.resize(x, (1, 700), "bilinear"), [x], actual * 1.001)

    def test_random_ops_are_exact(self):
        graph = graph_of(lambda b: b.random_normal([5], seed=3))
        (drawn,) = evaluate(graph, [])
        assert not Expectation(graph, []).judge(np.nextafter(drawn, np.float32(9))).ok


class TestOptions:
    def test_an_explicit_tolerance_replaces_the_computed_one(self):
        x = f32(3)
        assert right(lambda b, x: x / 7, [x], f32(0.43), max_relative_error=0.01)
        assert wrong(lambda b, x: x / 7, [x], np.nextafter(x / 7, x), all_equal=True)
        assert wrong(lambda b, x: x + 1, [np.array([999])], np.array([999]), max_relative_error=0.5)

    def test_it_can_be_measured_from_another_run(self):
        other = f32(2.7)
        assert right(lambda b, x: b.exp(x), [f32(1)], other, all_equal=True, against=[other])

    @pytest.mark.parametrize("tolerance", [-1, nan, inf, True, "1e-5"])
    def test_a_bad_one_is_misuse(self, tolerance):
        with pytest.raises(OpgaugeError, match="max_relative_error"):
            judge(lambda b, x: -x, [f32(1)], f32(-1), max_relative_error=tolerance)

    @pytest.mark.parametrize("inputs", [None, {}, []])
    def test_no_input_is_drawn(self, inputs):
        with pytest.raises(OpgaugeError, match="input"):
            assert_matches(graph_of(lambda b, x: -x, f32(1)), inputs, f32(-1))

    def test_a_program_may_be_a_numpy_function(self):
        def mean_square(x, scale):
            return (x * x).mean(-1) * scale

        x = normal(3, 50)
        inputs = {"scale": f32(2), "x": x}
        assert_matches(mean_square, inputs, np.einsum("ij,ij->i", x, x) / 25)
        check_op(mean_square, inputs, gradients=True)
        with pytest.raises(AssertionError, match="wrong in 3 of 3"):
            assert_matches(mean_square, inputs, np.einsum("ij,ij->i", x, x) / 24.99)

    def test_equal_nan(self):
        assert wrong(lambda b, x: -x, [f32(nan, 1)], -f32(nan, 1), equal_nan=False)

    def test_the_message_gives_the_worst_element_and_its_bound(self):
        verdict = judge(lambda b, x: x * 3, [f32(1, 2, 3)], f32(3.1, 9, 9))
        assert "wrong in 2 of 3 elements; at [1] it is 9.0, not 6.0: off by 3, " in verdict.message
        assert "the bound is 1.07e-06" in verdict.message
