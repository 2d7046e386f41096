"""`check_trace` must fail when the tracer, a pass or the expectation is wrong."""

import itertools

import numpy as np
import pytest

from opgauge import OpgaugeError, TraceTest, Value, check_trace, jit, ops, pattern
from opgauge.compiler.tracer import FunctionGraph
from opgauge.harness.context import Case, running


@pattern
def times_one(x: Value):
    return x * 1


@times_one.rewrite
def drop_times_one(x: Value):
    return x


@pattern
def copied(x: Value):
    return ops.identity(x)


@copied.rewrite
def drop_copy(x: Value):
    return x


def product_is_written(x):
    y = x * 1
    y += 1
    return x


def source_is_written(x):
    y = x.copy()
    x += 1
    return y * 2


def test_a_rewrite_that_makes_a_result_an_alias_is_caught():
    check_trace(lambda x: x * 1 + 2, np.ones(1), passes=[drop_times_one])
    check_trace(lambda x: x * 1, np.ones(1))
    with pytest.raises(AssertionError, match=r"result is the same object as args\[0\]"):
        check_trace(lambda x: x * 1, np.ones(1), passes=[drop_times_one])
    with pytest.raises(AssertionError, match=r"args\[0\]\[0\] is 2.0, but in plain Python it is 1"):
        check_trace(product_is_written, np.ones(1), passes=[drop_times_one], graphs=0)


def test_a_rewrite_that_drops_a_needed_copy_is_caught():
    check_trace(lambda x: x.copy() * 2, np.ones(1), passes=[drop_copy])
    check_trace(source_is_written, np.ones(1))
    with pytest.raises(AssertionError, match=r"forced at .* is 4.0, but in plain Python it is 2.0"):
        check_trace(source_is_written, np.ones(1), passes=[drop_copy])


def test_jit_itself_copies_what_such_a_rewrite_shares():
    x = np.ones(1)
    assert not np.shares_memory(jit(lambda x: x * 1, passes=[drop_times_one])(x), x)


def test_forced_breaks_catch_a_rollback_that_does_nothing(monkeypatch):
    def fn(x, log):
        log.append(x + 1)

    monkeypatch.setattr(FunctionGraph, "restore_memo", lambda graph, memo: None)
    check_trace(fn, np.ones(2), [], rollback=False)
    with pytest.raises(AssertionError, match=r"forced at .*a list of 2, but .* a list of 1"):
        check_trace(fn, np.ones(2), [])


def test_wrong_values_and_printed_text_are_caught():
    def off(graph):
        return graph.of(graph.inputs, [value * 1.001 for value in graph.outputs])

    with pytest.raises(AssertionError, match=r"result\[0\] is 2.00"):
        check_trace(lambda x: x + 1, np.ones(2), passes=[off])
    with pytest.raises(AssertionError, match="the printed text"):
        check_trace(lambda x: print(x + 1), np.ones(2), passes=[off])


def test_counts_are_checked_and_a_fallback_does_not_pass():
    with pytest.raises(AssertionError, match="expected 2 graphs, but got 1 graph"):
        check_trace(lambda x: x + 1, np.ones(2), graphs=2)
    with pytest.raises(AssertionError, match="expected 0 breaks"):
        check_trace(lambda x: str(x + 1), np.ones(2), breaks=0)
    with pytest.raises(AssertionError, match="nothing was compiled"):
        check_trace(lambda x: x + 1, np.ones(2, object))


def test_state_is_restored_and_the_check_is_recorded():
    calls, x = 0, np.ones(2)

    def fn(x, rng):
        nonlocal calls
        calls += 1
        x += rng.random() + np.random.random()

    with running(Case()) as case:
        check_trace(fn, x, np.random.default_rng(0))
    assert calls == 0 and x.tolist() == [1, 1]
    (record,) = case.checks
    assert record["kind"] == "trace" and record["graphs"] == 1 and record["rollbacks"] > 10


def test_state_that_cannot_be_restored_is_misuse():
    with pytest.raises(OpgaugeError, match="two plain runs of it differ"):
        check_trace(lambda x, counter: x + next(counter), np.ones(2), itertools.count())


def test_an_error_of_a_few_roundings_is_caught():
    def off(graph):
        return graph.of(graph.inputs, [value * (1 + 2**-19) for value in graph.outputs])

    with pytest.raises(AssertionError, match="output 0 is wrong in 3 of 3 elements"):
        check_trace(lambda x: x / 3, np.float32([1, 2, 4]), passes=[off])


def test_rounding_that_is_allowed_raises_no_alarm():
    def fn(x):
        centred = x - x.mean()
        print(np.exp(centred / 100).sum())
        return centred

    x = np.random.default_rng(0).normal(1000, 1, 3000).astype(np.float32)
    check_trace(fn, x, target="cpu", rollback=False)


def test_arrays_of_objects_are_looked_into():
    def fn(ragged):
        ragged[1] += 1
        return ragged[0] * 2

    ragged = np.array([np.ones(2), np.ones(3)], object)
    check_trace(fn, ragged)
    assert ragged[1].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graphs": "1"}, "graphs must be a count"),
        ({"kwargs": [1]}, "kwargs must be a dict"),
        ({"kwargs": {"y": 1}}, "cannot take these arguments: got an unexpected keyword"),
        ({"max_relative_error": -1}, "max_relative_error must be"),
        ({"rollback": "no"}, "rollback must be True or False"),
        ({"atol": 1}, "there is no option atol"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(OpgaugeError, match=message):
        TraceTest().assert_results(lambda x: x + 1, np.ones(2), **options)


def test_a_generator_is_refused():
    with pytest.raises(OpgaugeError, match="is a generator or coroutine"):
        check_trace(lambda x: (yield x + 1), np.ones(2))


def test_a_fault_in_a_late_pass_of_a_loop_is_caught():
    def capped(graph):
        return graph.of(graph.inputs, [ops.minimum(value, 30) for value in graph.outputs])

    def fn(x):
        for _ in range(40):
            x = x + 1
        return x

    with pytest.raises(AssertionError, match=r"result\[0\] is 30"):
        check_trace(fn, np.ones(2), passes=[capped], target="reference")
