"""After a second size of a leading axis, the same code serves them all."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from opgauge import check_trace, jit
from opgauge.compiler.runtime import get_target, native, rows
from opgauge.compiler.tracer import Explanation
from opgauge.compiler.tracer.dispatch.api import wrap
from opgauge.harness.fuzz.functions import observed, random_function

W = np.random.default_rng(0).normal(size=(5, 9))
SIZES = [40, 41, *range(42, 300, 7), 1000, 4099, 70_001]


def softmax(x, y):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def layers(x, y):
    return np.tanh(np.maximum(x @ W + 1, 0) @ W.T)


def standardise(x, y):
    return (x - x.mean(0)) / x.std(0, ddof=1), np.var(y)


def gradient_step(x, y):
    error = x @ W[:, 0] - y
    return x.T @ error / len(x), x.T @ x / x.shape[0], np.sqrt(error @ error / y.size)


def cross_entropy(x, y):
    n, labels = len(x), (y > 0) * 3
    return -np.log(softmax(x, y)[np.arange(n), labels]).sum() / n


def in_place(x, y):
    x[x < 0] *= 0.1
    y -= y.mean()
    y *= len(y) - 1


def shifted(x, y):
    y[1:-1] += 0.25 * (y[2:] - 2 * y[1:-1] + y[:-2])
    return np.diff(x, axis=0), x[-1] - x[0]


def reshaped(x, y):
    n = x.shape[0]
    out = np.zeros((n, 2))
    out[:, 1] = x.reshape(n, 1, 5).max((1, 2))
    return out, x.reshape(-1) * 2, (W.T @ x.T) + 1, np.ones(n - 1), y[:, None]


def in_order(x, y):
    return np.cumsum(y), np.sort(x, 1) * 2, np.argmax(x, 0), (y > 2).any(), np.append(y, y) + 1


def rotated(x, y):
    z = np.exp(1j * x) * (y[:, None] - 2j)
    return z, z.sum(0), abs(z - z.mean()), z @ W


def with_a_break(x, y):
    total = int((x * y[:, None]).sum() > 0)
    return x * total if len(x) > 3 else y


FUNCTIONS = [softmax, layers, standardise, gradient_step, cross_entropy, in_place, shifted]
FUNCTIONS += [reshaped, in_order, rotated, with_a_break]


def watched(function, target="cpu"):
    report = Explanation(get_target(target))
    return wrap(function, report.target, thorough=True, watch=report.note), report


def require_same(function, compiled, n):
    rng = np.random.default_rng(n)
    given = rng.normal(size=(n, 5)), rng.normal(size=n)
    outcomes = []
    for each, args in ((function, copy.deepcopy(given)), (compiled, given)):
        try:
            result = each(*args)
        except (IndexError, ValueError, ZeroDivisionError) as error:
            result = np.array(len(repr(error)))
        outcomes.append([*args, *(result if type(result) is tuple else [result])])
    for wanted, got in zip(*outcomes, strict=True):
        assert type(got) is type(wanted)
        if wanted is not None:
            np.testing.assert_allclose(got, wanted, 1e-9, 1e-9, strict=True)
            assert got.flags.c_contiguous == wanted.flags.c_contiguous


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", FUNCTIONS)
def test_two_sizes_compile_for_all(function, monkeypatch):
    compiled, report = watched(function)
    for n in SIZES[:6]:
        require_same(function, compiled, n)
    segments = len(report.runs)
    with monkeypatch.context() as patch:
        patch.delattr(native, "assemble")
        for n in SIZES:
            require_same(function, compiled, n)
    assert len(report.runs) == segments
    assert len(report.breaks) == (function is with_a_break)
    for n in (0, 1, 2, 3):
        require_same(function, compiled, n)


def test_numba_serves_every_size_too():
    def function(x, y):
        return (x * y[:, None]).sum()

    compiled, report = watched(function, "numba")
    for n in SIZES:
        require_same(function, compiled, n)
    assert len(report.runs) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x[:50] * 2,
        lambda x, y: (x[45], y + 1)[1],
        lambda x, y: x[::2] + 1,
        lambda x, y: x * {42: 2}.get(len(x), 3),
        lambda x, y: x * (len(x) % 2) + np.arange(0, 100, len(x)).sum(),
        lambda x, y: np.linspace(0, 1, len(y)) * y,
        lambda x, y: np.median(y) + np.squeeze(x[39:]),
        lambda x, y: y[:, None] - y,
        lambda x, y: y + np.ones(42),
        lambda x, y: np.copyto(y, y, where=(y > 1).any()),
    ],
)
def test_what_depends_on_the_size_in_other_ways_stays_right(function):
    compiled, _ = watched(function)
    for n in (60, 61, 42, 40, 200):
        require_same(function, compiled, n)


def test_the_longest_stand_in_is_not_a_limit():
    compiled = jit(lambda x: np.minimum(x, 3)[:2_000_000] + 1)
    for n in (10, 20, 3_000_000):
        assert len(compiled(np.ones(n, np.int8))) == min(n, 2_000_000)


def test_check_trace_covers_the_kernel_for_every_size(monkeypatch):
    def function(x):
        return x.sum(0)

    check_trace(function, x := np.random.default_rng(0).normal(size=(300, 3)))
    monkeypatch.setattr(rows, "_folded", lambda launch, folds, x: (launch(x)[0][:-1].sum(0),))
    with pytest.raises(AssertionError, match="for every size"):
        check_trace(function, x)


def check_random_function(seed):
    drawn = random_function(seed, 5)
    function = drawn.load()[0]
    compiled, report = watched(function)
    for m in (21, 22, 37, 150, 2, 1, 6):
        resized = replace(drawn, sizes=(m, min(drawn.sizes[1], 9)))
        if resized.run(0, 10**5) is not None:
            wanted, got = (observed(each, resized.load()[1](0)) for each in (function, compiled))
            assert got == wanted, f"for {m} rows, in\n{drawn.source}"
    return any(" <= len(" in guard for guard in report.guards)


def test_random_functions_of_changing_sizes():
    assert sum(map(check_random_function, range(25))) >= 5
