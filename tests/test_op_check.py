"""`check_op`: memory hygiene, gradients and drawn data."""

import ctypes

import numpy as np
import pytest

from opgauge import NetBuilder, OpgaugeError, Target, check_op
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.reference import evaluate
from opgauge.compiler.runtime.kernel import CompiledKernel
from opgauge.errors import UnsupportedError
from opgauge.harness.context import Case, running
from opgauge.harness.oracle import Inconclusive
from opgauge.harness.programs.feeds import draw


def graph_of(build, *types):
    builder = NetBuilder()
    inputs = [builder.create_input(dtype, shape, name) for (dtype, shape), name in zip(types, "xy")]
    return builder.build(build(builder, *inputs))


VECTOR = ("float32", [37])
DOUBLED = graph_of(lambda b, x: x * 2, VECTOR)


def target(function):
    return Target("faulty", lambda graph: function)


def beyond(array, offset):
    return ctypes.c_float.from_address(array.ctypes.data + 4 * offset)


class TestHygiene:
    def test_a_changed_input(self):
        def in_place(x):
            x *= 2
            return (x.copy(),)

        x = np.ones(37, np.float32)
        with pytest.raises(AssertionError, match="changed input 'x'"):
            check_op(DOUBLED, [x], target=target(in_place))
        assert (x == 1).all()

    def test_an_output_that_is_an_input(self):
        with pytest.raises(AssertionError, match="output 0 shares memory with input 'x'"):
            check_op(graph_of(lambda b, x: x * 1, VECTOR), target=target(lambda x: (x,)))

    def test_two_outputs_that_are_one(self):
        graph = graph_of(lambda b, x: [-x, -x], VECTOR)
        with pytest.raises(AssertionError, match="output 0 shares memory with output 1"):
            check_op(graph, target=target(lambda x: (-x,) * 2))

    def test_an_output_that_the_next_call_overwrites(self):
        kept = np.empty(37, np.float32)
        with pytest.raises(AssertionError, match="output 0 of the next call"):
            check_op(DOUBLED, target=target(lambda x: (np.multiply(x, 2, out=kept),)))

    @pytest.mark.parametrize(
        ("fault", "message"),
        [
            ("skips the tail", r"left unwritten 5 of 37 elements .* the first at \[32\]"),
            ("writes past the end", "wrote outside its output 0"),
            ("writes before the start", "wrote outside its output 0"),
            ("reads past the end", "read outside its inputs"),
            ("writes its input", "changed its input 0"),
        ],
    )
    def test_a_faulty_kernel(self, monkeypatch, fault, message):
        def launch(x, out):
            count = 32 if fault == "skips the tail" else 37
            out[:count] = 2 * x[:count]
            if fault == "writes past the end":
                beyond(out, 37).value = 1
            if fault == "writes before the start":
                beyond(out, -1).value = 1
            if fault == "reads past the end":
                out[-1] += 0 * beyond(x, 37).value
            if fault == "writes its input":
                x[0] += 1
            return (out,)

        monkeypatch.setattr(CompiledKernel, "prepare", lambda self, layouts=None: launch)
        with pytest.raises(AssertionError, match=rf"kernel 0 \(multiply\) {message}"):
            check_op(DOUBLED, target="cpu")

    def test_inputs_keep_their_strides(self):
        seen = []
        x = np.arange(74, dtype=np.float32)[::-2]
        check_op(DOUBLED, [x], target=target(lambda x: seen.append(x.strides) or (2 * x,)))
        assert set(seen) == {x.strides}

    def test_a_target_must_refuse_what_the_reference_refuses(self):
        graph = graph_of(lambda b, x, y: b.take(x, y), VECTOR, ("int64", [1]))
        inputs = {"x": np.ones(37, np.float32), "y": np.array([37])}
        with pytest.raises(IndexError):
            check_op(graph, inputs)
        with pytest.raises(AssertionError, match="gave a result, not IndexError"):
            check_op(graph, inputs, target=target(lambda x, y: (x[:1].copy(),)))


def break_gradient(monkeypatch, op, change):
    rule = OPS[op].gradient

    def broken(*args, **attrs):
        first, *others = rule(*args, **attrs)
        return [change(first), *others]

    monkeypatch.setattr(OPS[op], "gradient", broken, raising=False)


class TestGradients:
    @pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
    def test_a_slightly_wrong_rule_fails_by_default_and_is_named(self, monkeypatch, dtype):
        graph = graph_of(lambda b, x: b.sum(b.tanh(b.exp(x)) * x, 0), (dtype, [5, 7]))
        check_op(graph, target="reference", gradients=True)
        break_gradient(monkeypatch, "tanh", lambda g: g * 1.0001)
        with pytest.raises(AssertionError, match="the gradient of tanh is wrong"):
            check_op(graph, target="reference")
        check_op(graph, target="reference", gradients=False)

    def test_one_wrong_element_among_many_is_found(self, monkeypatch):
        mask = np.ones((100, 100))
        mask[61, 17] = 0
        break_gradient(monkeypatch, "exp", lambda g: g * mask)
        with pytest.raises(AssertionError, match=r"for 'x', at \[61, 17\].* grad gives -?0 "):
            check_op(graph_of(lambda b, x: b.exp(x), ("float64", [100, 100])), target="reference")

    def test_a_rule_that_fails_only_at_zero(self, monkeypatch):
        rule = lambda g, y, x, **attrs: [g * y / x]  # noqa: E731
        monkeypatch.setattr(OPS["prod"], "gradient", rule, raising=False)
        graph = graph_of(lambda b, x: b.prod(x), ("float64", [3]))
        with pytest.raises(AssertionError, match="grad gives nan"):
            check_op(graph, [np.array([2.0, 0, 3])], target="reference", gradients=True)

    @pytest.mark.parametrize("scale", [1e-9, 1e-3, 1, 1e3, 1e9])
    def test_no_step_is_tuned_to_the_scale(self, monkeypatch, scale):
        graph = graph_of(lambda b, x: b.sin(x / scale * 50) + b.log(x), ("float64", [20]))
        x = np.linspace(0.1, 2, 20) * scale
        check_op(graph, [x], target="reference", gradients=True)
        break_gradient(monkeypatch, "sin", lambda g: g * 1.001)
        with pytest.raises(AssertionError, match="the gradient of sin is wrong"):
            check_op(graph, [x], target="reference")

    @pytest.mark.parametrize(
        "build",
        [
            lambda b, x: b.relu(x) - b.relu(-x),
            lambda b, x: b.max(x) + b.sort(x),
            lambda b, x: b.floor(x * 1e12),
            lambda b, x: x + 1e13 - 1e13,
            lambda b, x: b.where(x > 0, b.sqrt(x), 0),
            lambda b, x: x.astype("float16") * b.exp(x.astype("int8")),
        ],
    )
    def test_kinks_steps_and_noise_raise_no_alarm(self, build):
        x = np.array([0, 1, 1, -1, 0, 0.5], np.float64)
        check_op(graph_of(build, ("float64", [6])), [x], target="reference")

    def test_nor_does_a_sine_whose_periods_every_step_leaps(self):
        graph = graph_of(lambda b, x: b.sin(x + 1), ("float64", []))
        for x in np.geomspace(1e10, 1e14, 150):
            check_op(graph, [np.array(x)], target="reference")

    def test_insisting_runs_the_gradient_on_the_target(self):
        def forward_only(graph):
            return lambda *arrays: [y * len(arrays) for y in evaluate(graph, arrays)]

        check_op(DOUBLED, target=Target("faulty", forward_only))
        with pytest.raises(AssertionError, match="the gradient, on target faulty"):
            check_op(DOUBLED, target=Target("faulty", forward_only), gradients=True)

    def test_insisting_fails_where_nothing_can_be_checked(self, monkeypatch):
        with pytest.raises(OpgaugeError, match="no gradient to check"):
            check_op(graph_of(lambda b, x: x > 0, VECTOR), gradients=True)
        monkeypatch.setattr(OPS["multiply"], "gradient", lambda *args: None, raising=False)
        check_op(DOUBLED, target="reference")
        with pytest.raises(UnsupportedError, match="multiply has no gradient"):
            check_op(DOUBLED, target="reference", gradients=True)


class TestData:
    def test_drawn_data_is_redrawn_until_it_tells_something(self):
        check_op(graph_of(lambda b, x: b.sum(b.log(x)), VECTOR), target="reference")
        check_op(graph_of(lambda b, x, y: b.take(x, y), ("float32", [2]), ("int32", [9])))

    def test_the_authors_data_is_not(self):
        graph, x = graph_of(lambda b, x: b.log(x), ("float32", [2])), -np.ones(2, np.float32)
        with pytest.raises(Inconclusive, match="nothing but NaN"):
            check_op(graph, [x], target="reference")
        check_op(graph, [x], target="reference", expected=x * np.nan)

    def test_expected_checks_the_reference(self):
        x = np.ones(37, np.float32)
        with pytest.raises(AssertionError, match="the expected result, against the reference"):
            check_op(DOUBLED, [x], target="reference", expected=x * 3)

    @pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int8"])
    def test_draws_stay_in_their_range_after_rounding(self, dtype):
        drawn = draw(np.random.default_rng(0), [50_000], dtype, 0.1, 2).astype(float)
        assert 0.1 <= drawn.min() <= drawn.max() < 2

    def test_a_range_that_does_not_fit_is_misuse(self):
        with pytest.raises(OpgaugeError, match="does not fit float16"):
            draw(np.random.default_rng(0), [2], "float16", 0, 1e6)


def test_the_record():
    graph = graph_of(
        lambda b, x, y: b.tanh(x @ y / 50), ("float32", [9, 2049]), ("float32", [2049, 9])
    )
    with running(Case()) as case:
        check_op(graph, allow=["finite"])
    (record,) = case.checks
    assert 0 < record.pop("bound_used") < 1
    assert record == {
        "kind": "op",
        "op": "tanh",
        "dtype": "float32",
        "tolerance": None,
        "freedoms": ["finite"],
        "libraries": ["BLAS"],
        "gradients": True,
    }


def test_an_einsum_that_overflows_by_its_strides_has_two_answers():
    x, scale = np.float32([[[100, 0, -800]]])[..., ::2], np.float32([[[3e38]]])
    with np.errstate(all="ignore"):
        assert np.isnan(np.einsum("abc,adb->bd", x, scale))
        assert np.isinf(np.einsum("abc,adb->bd", x.copy(), scale))
    with pytest.raises(Inconclusive, match="overflow could explain"):
        check_op(lambda a, b: (np.einsum("abc,adb->bd", a, b), -a), [x, scale], gradients=False)


def test_a_mean_over_a_flat_roll_beside_another_reader():
    def both(x):
        rolled = builder.roll(x, 3)
        return builder.mean(rolled, 1), builder.tanh(
            builder.scale(builder.scale(rolled, 2, 1.5), -1, 0, False)
        )

    builder = NetBuilder()
    graph = builder.build(both(builder.create_input("float32", [2, 2, 2, 2])))
    check_op(graph, [np.arange(1, 17, dtype="f").reshape(2, 2, 2, 2)], gradients=False)
