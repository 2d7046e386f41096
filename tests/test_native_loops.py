"""Loops that run as native code, and every way out of them."""

import math
import os
import signal
import threading
import time
import traceback

import numpy as np
import pytest

from corpus.programs import PROGRAMS, elements, slices
from opgauge import check_trace, compile, explain, jit, trace
from opgauge.compiler.loops import arithmetic
from opgauge.compiler.runtime import get_target, launcher
from opgauge.compiler.tracer import Explanation
from opgauge.compiler.tracer.dispatch.api import wrap
from opgauge.compiler.tracer.loops import reductions
from opgauge.harness.fuzz import loops
from opgauge.harness.programs.random_loops import random_loop_program

SEEDS = int(os.environ.get("OPGAUGE_TRACER_SEEDS", "40"))
GO_ON = True


def watched(function):
    report = Explanation(get_target("cpu"))
    return wrap(function, report.target, watch=report.note), report


def check(function, *args, **options):
    report = check_trace(function, *args, target="cpu", rollback=False, **options)
    assert report.loops
    return report


def test_random_loops_are_exactly_python():
    programs = map(random_loop_program, range(SEEDS))
    reports = [loops.check_loops(*loops.load(program), "cpu") for program in programs]
    assert sum(bool(report.loops) for report in reports) > 0.7 * SEEDS


def test_the_numba_target_prints_the_same_loops():
    def function(x):
        for i in range(len(x)):
            x[i] += np.sin(x[: i + 1].max()) ** 2

    pytest.importorskip("numba")
    report = check_trace(function, np.arange(20.0), target="numba", rollback=False)
    assert "def task0(" in report.loops[0].source


def test_one_compiled_loop_serves_every_size():
    compiled, report = watched(slices.crout)
    for n in range(20, 60, 3):
        got, wanted = (np.eye(n) * n + np.arange(n) % 3 for _ in range(2))
        compiled(got), slices.crout(wanted)
        np.testing.assert_allclose(got, wanted, atol=1e-12)
    assert len(report.loops) == 1 and not report.finished_in_python


def test_a_branch_on_data_in_a_loop_is_allowed_in_a_full_graph():
    table, keys = np.arange(40.0), np.array([3.5, 17.0, 99.0])
    assert jit(elements.binary_search, fullgraph=True)(table, keys).tolist() == [4, 17, 40]


def test_an_int_outgrows_64_bits():
    def factorials(out):
        product = 1
        for i in range(1, len(out)):
            product *= i
            out[i] = product % 1009
        return product

    check(factorials, np.zeros(40, np.int16))
    assert jit(factorials)(np.zeros(40, np.int16)) == math.factorial(39)


@pytest.mark.parametrize("data", [np.zeros(20, np.float32), np.arange(20, dtype=np.int8)])
def test_a_variable_keeps_the_type_that_python_gives_it(data):
    def best(x):
        found = 0
        for value in x:
            found = max(found, value * 5)
        return found

    check(best, data)


def test_a_square_is_the_c_librarys():
    def squares(x):
        for i in range(len(x)):
            x[i] = x[i] ** 2

    rng = np.random.default_rng(0)
    x = rng.normal(size=60_000) * 2.0 ** (
        rng.integers(-540, 500, 60_000) * rng.integers(2, size=60_000)
    )
    wanted = [value**2 for value in x.tolist()]
    jit(squares)(x)
    assert x.tolist() == wanted


def halve(x, i):
    x[i] += 1
    return 1 // int(x[i])


def test_an_exception_in_a_helper_has_both_lines_and_the_writes_before_it():
    def function(x):
        for i in range(len(x)):
            x[i] += halve(x, i)

    outcomes = []
    for version in (function, jit(function)):
        x = np.arange(30) - 21
        with pytest.raises(ZeroDivisionError) as caught:
            version(x)
        frames = traceback.extract_tb(caught.tb)[1:]
        outcomes.append(
            (x.tolist(), [(f.name, f.lineno) for f in frames if f.filename == __file__])
        )
    assert outcomes[0] == outcomes[1]


def test_a_rare_statement_that_is_not_modelled_leaves_and_comes_back():
    def function(x, log):
        for i in range(len(x)):
            x[i] = x[i - 1] + i
            if i % 40 == 39:
                log.insert(0, i)

    report = check(function, np.zeros(100, int), [])
    assert sum(count for segment, count in report.runs.items() if segment.loop) >= 3


def skips_calls(n, period):
    seen = set()
    for i in range(n):
        if i % period == 0:
            seen.add(abs(min(i, n - i)) + max(int(math.sqrt(i)), abs(i), min(i, 3), len(seen)))
    return seen


def breaks_early(n, period):
    found = {}
    for i in range(n):
        for j in range(n):
            if j > i % 3:
                break
        if i % period == 0:
            found[i] = j
    return found


@pytest.mark.parametrize("function", [skips_calls, breaks_early])
@pytest.mark.parametrize(("period", "stays"), [(9, False), (2000, True)])
def test_a_loop_that_keeps_leaving_settles_into_python(function, period, stays):
    compiled, report = watched(function)
    for _ in range(2):
        assert compiled(20_000, period) == function(20_000, period)
    assert report.loops and report.finished_in_python != stays
    assert sum(count for segment, count in report.runs.items() if segment.loop) < 100


def test_numbers_are_appended_without_leaving():
    def function(x, first, second):
        best = 0
        for i in range(len(x)):
            best = max(best, x[i])
            first.append(best)
            if i % 3:
                second.append((i, x[i] > 0, 0.5))

    x, shared = np.linspace(-1, 1, 3000, dtype=np.float32), []
    for lists in (([], []), (shared, shared)):
        report = check(function, x, *lists)
        assert sum(count for segment, count in report.runs.items() if segment.loop) == 1


def test_an_index_that_falls_may_still_wrap_around():
    def function(x, j):
        while x[j] < 90:
            x[j] += j
            j -= 1
        return j

    for start in (30, 45, 60):
        check(function, np.arange(50) * 2 * (np.arange(50) > 44), start - 16)
    check(function, np.zeros(50, int), 40)


def test_an_iterator_that_others_hold_is_moved_on():
    def function(x, first, second):
        for i, j in zip(first, second):
            if x[i] > j:
                break
        return [*first], [*second]

    for x in (np.zeros(50), np.arange(50) * 2 - 20):
        compiled, report = watched(function)
        runs = [f(x, iter(range(50)), iter(range(30))) for f in (function, compiled)]
        assert runs[0] == runs[1] and report.loops


def test_an_assignment_between_crossing_views_is_numpys():
    def function(m):
        for i in range(len(m)):
            m[i] = m[:, i // 2]

    check(function, np.arange(400).reshape(20, 20))


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8])
def test_medians_sorts_and_searches_are_numpys(dtype):
    def function(x, found):
        for i in range(1, len(x)):
            row = x[i, ::-1][: i % 9 + 1]
            found.append((np.median(row), np.median(x[i - 1 : i + 1]), np.sort(row)[i % 2 - 1]))
            found.append((np.searchsorted(row, x[0, i % 9]), row.searchsorted(0.5, side="right")))

    values = [0.0, -0.0, -0.0, 1, -2, 100, 127] + [3e38, -np.inf, 1e-45] * (dtype != np.int8)
    x = np.random.default_rng(0).choice(values, (200, 9)).astype(dtype)
    x[-2, -1] = 0 if dtype == np.int8 else np.nan
    (compiled, report), wanted, got = watched(function), [], []
    with np.errstate(all="ignore"):
        function(x, wanted), compiled(x, got)
    assert repr(got) == repr(wanted)
    assert list(report.runs.values()) == [1] * len(report.runs) and report.loops


@pytest.mark.parametrize("dtype", [np.float64, np.complex64, np.int32])
def test_linear_algebra_is_numpys_up_to_a_singular_matrix(dtype):
    def function(stack, out):
        for i, a in enumerate(stack):
            out[i, 3] = np.linalg.det(a)
            inverse, x = np.linalg.inv(a.T), np.linalg.solve(a, a[::-1, 1] + 1)
            out[i, :3] = inverse + x + np.linalg.cholesky(a)
            out[i, :3, :2] -= np.linalg.solve(a[::-1], inverse[:, 1:])

    stack = (np.random.default_rng(0).random((30, 3, 3)) * 5 + 20 * np.eye(3)).astype(dtype)
    stack[25] = 1
    (compiled, report), outs = watched(function), np.ones((2, 30, 4, 3), np.result_type(dtype, 0.5))
    for version, out in zip((function, compiled), outs):
        with pytest.raises(np.linalg.LinAlgError, match="Singular"):
            version(stack, out)
    assert outs[0].tobytes() == outs[1].tobytes() and report.loops


def cancelling(x, out):
    for i in range(2, len(x)):
        out[i] = 1 if np.sum(x[:i] - x[:i].mean()) > 0 else x[:i] @ x[:i][::-1]


def test_a_check_keeps_the_rounding_of_a_sum_from_a_branch():
    check(cancelling, np.random.default_rng(0).normal(size=60), np.zeros(60))


def test_a_check_finds_a_wrong_sum(monkeypatch):
    monkeypatch.setattr(reductions, "DOT", arithmetic.MAX)
    with pytest.raises(AssertionError, match="matmul"):
        check(cancelling, np.random.default_rng(0).normal(size=60), np.zeros(60))


def test_a_large_product_whose_size_changes_goes_to_blas():
    def function(a, out):
        for i in range(20):
            out[i] = (a[: 3 * i, : 3 * i] @ a[: 3 * i, :40]).sum()

    check(function, np.arange(3600.0).reshape(60, 60) % 7, np.zeros(20))


def test_large_arrays_stay_with_graphs():
    function = PROGRAMS["heat"][0]
    compiled, report = watched(function)
    compiled(np.ones((10, 10)), 20)
    assert report.loops and not report.graphs
    compiled(np.ones((300, 300)), 20)
    assert report.graphs
    assert not explain(function, np.ones((300, 300)), 20).loops


def test_an_interrupt_comes_between_two_passes():
    def count(x, n):
        done = 0
        try:
            for i in range(n):
                x[i % 7] += 1
                done += 1
        except KeyboardInterrupt:
            return done

    def interrupt(*_):
        if x.any():
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise KeyboardInterrupt

    x, before = np.zeros(7, int), signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        assert jit(count)(x, 10**15) == x.sum() > 0
    finally:
        signal.signal(signal.SIGVTALRM, before)


def test_a_long_kernel_is_cut_into_pieces_and_can_be_interrupted(monkeypatch):
    def function(x):
        return np.sin(x[:, None] * x).sum(1)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(launcher, "PIECE", 10_000)
        x = np.linspace(0, 1, 601)
        np.testing.assert_allclose(jit(function)(x), function(x))
        ones = np.ones(2**22 + 5, np.int8)
        assert (jit(lambda x: x.cumsum(dtype=np.int32))(ones) == np.arange(1, 2**22 + 6)).all()
    # It would take many minutes to come to its end.
    x = np.linspace(0, 1, 500_000)
    kernel, before = compile(trace(function, x)), signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            kernel(x)
    finally:
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("any_size", [False, True])
def test_a_long_update_in_place_is_stopped_and_undone(any_size):
    def function(x, y):
        x += np.sin(x[:, None] * y).sum(1)

    def interrupt(*_):
        if x.max() > 0.5:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise KeyboardInterrupt

    x, y = np.full(500_000, 0.5), np.ones(60_000)
    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        with pytest.raises(KeyboardInterrupt):
            wrap(function, get_target("cpu"), any_size=any_size)(x, y)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert (x == 0.5).all()


def test_a_loop_sees_what_another_thread_changes():
    def wait(x):
        while GO_ON:
            x[0] += 1

    def stop():
        global GO_ON
        while not x[0]:
            time.sleep(0.001)
        GO_ON = False

    x, (compiled, report) = np.zeros(1), watched(wait)
    (thread := threading.Thread(target=stop)).start()
    compiled(x)
    thread.join()
    assert report.loops
