"""The tracer's own parts, and what `jit` promises beyond one call."""

import collections
import dataclasses
import functools
import gc
import inspect
import operator
import os
import pickle
import sys
import traceback
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opgauge import OpgaugeError, Target, check_trace, compile, explain, jit
from opgauge.compiler.ops.reference import evaluate
from opgauge.compiler.tracer import (
    BuiltinVariable,
    DanglingTracker,
    FunctionGraph,
    GraphBreakError,
    LocalTracker,
    VariableFactory,
    trace,
)
from opgauge.compiler.tracer.bytecode import decoding
from opgauge.compiler.tracer.dispatch import api, session
from opgauge.compiler.tracer.python import interpreter

X = np.array([1.0, -2.0, 4.0])


def counted(fn, **options):
    """`jit(fn)`, and the graphs that it has compiled so far."""
    graphs = []
    return jit(fn, passes=[lambda graph: graphs.append(graph) or graph], **options), graphs


def inner(x, y):
    x[0] += 10
    x[1] += 20
    x[2] -= 10
    print(y)


def outer(x, y):
    x[0] += 1
    inner(x, y)
    return x[0] + y


def test_restore_memo_discards_statements_any_number_of_times():
    frame = inspect.currentframe()
    graph = FunctionGraph(frame.f_code, frame.f_globals)
    a = VariableFactory().from_value(np.array(1.0), graph, LocalTracker("a"))
    b = VariableFactory().from_value(np.array(2.0), graph, LocalTracker("b"))
    add, multiply = (
        BuiltinVariable(f, a.graph, DanglingTracker()) for f in (operator.add, operator.mul)
    )
    out = multiply(add(a, b), a)
    memo = graph.save_memo()
    for _ in range(2):
        assert len(graph.statements) == 2
        add(out, out)
        assert (len(graph.statements), memo.statements) == (3, 2)
        graph.restore_memo(memo)
    assert len(graph.statements) == 2


def test_effects_of_a_callee_that_breaks_are_logged_and_then_discarded(capsys, monkeypatch):
    discarded, restore = [], FunctionGraph.restore_memo

    def spy(graph, memo):
        discarded.append(len(graph.effects) - memo.effects)
        restore(graph, memo)

    monkeypatch.setattr(FunctionGraph, "restore_memo", spy)
    x = [1, 2, 3]
    assert jit(outer)(x, np.array(42)) == 54
    assert (x, capsys.readouterr().out, discarded[0]) == ([12, 22, -7], "42\n", 3)
    monkeypatch.setattr(FunctionGraph, "restore_memo", lambda graph, memo: None)
    jit(outer)(x := [1, 2, 3], np.array(42))
    assert x == [22, 42, -17]


def test_a_changing_scalar_becomes_an_input_after_one_recompile():
    fn, graphs = counted(lambda x, step, rate: x * rate / (1 - 0.9**step))
    x = X.astype(np.float32)
    for step in range(1, 30):
        got, wanted = fn(x, step, 1 / step), fn.__wrapped__(x, step, 1 / step)
        assert got.dtype == np.float32 and got.tolist() == wanted.tolist()
    assert len(graphs) == 2


def test_a_changing_integer_that_stops_fitting_raises_as_in_numpy():
    fn, x = jit(lambda x, k: (x < k, x + k)), np.array([1], np.int8)
    assert [fn(x, k)[1][0] for k in (1, 2, 3)] == [2, 3, 4]
    with pytest.raises(OverflowError):
        fn(x, 300)
    assert fn(x, 4)[1][0] == 5


def test_unused_arguments_are_not_guarded_and_nothing_is_kept_alive():
    fn, graphs = counted(lambda x, unused: (x + 1, unused))
    x = X.copy()
    for unused in (1, "a", [], X):
        assert fn(x, unused)[1] is unused
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert len(graphs) == 1 and alive() is None


def test_a_fallback_for_one_input_does_not_stop_tracing_for_others():
    fn, graphs = counted(lambda x: x * 2 + 1)
    assert type(fn(np.ma.array(X))) is np.ma.MaskedArray and not graphs
    fn(X)
    assert len(graphs) == 1


def test_ever_new_shapes_stop_being_compiled():
    fn, graphs = counted(lambda x: (x * 2).sum(), target="reference")
    assert [fn(np.ones(n)) for n in range(1, 40)] == [2 * n for n in range(1, 40)]
    assert len(graphs) <= 20


def test_scalar_python_settles_into_plain_python():
    def count(n):
        total = 0
        for i in range(n):
            total += len(str(i))
        return total, type(sys.exc_info())

    fn = jit(count)
    assert fn(5000) == count(5000)
    called = []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    try:
        fn(5000)
    finally:
        sys.setprofile(None)
    assert count.__code__ in called and len(called) < 6


def test_a_call_that_has_spent_its_budget_finishes_in_python(monkeypatch):
    def steps(x):
        x = x + 1
        str(x)
        return x * 2

    monkeypatch.setattr(session, "COMPILE_SECONDS", 1e-9)
    fn, graphs = counted(steps)
    for compiled in (1, 2):
        assert fn(X).tolist() == steps(X).tolist() and len(graphs) == compiled


@pytest.mark.parametrize("fn", [lambda x: x / 0, lambda x: (x / 0, None)[1]])
def test_errstate_raises_even_after_compiling(fn):
    fn = jit(fn)
    fn(X)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        fn(X)


def test_read_only_and_overlapping_arguments_are_guarded():
    def double(x):
        x[1:] += x[:-1]

    fn, x = jit(double), X.copy()
    fn(x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fn(x)
    assert x.tolist() == [1, -1, 2]


def test_a_dict_that_holds_an_objects_attributes():
    class Box:
        k = 1.0

    def fn(x, box, table):
        table["k"] = 3.0
        return x * box.k

    jitted, box = jit(fn), Box()
    assert jitted(X, box, {})[0] == 1 and jitted(X, box, vars(box))[0] == 3


def test_an_exception_names_the_users_function_and_line():
    def fails(x):
        y = x + 1
        return y @ np.ones(7)

    with pytest.raises(ValueError, match="matmul") as caught:
        jit(fails)(X)
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.name, last.line) == ("fails", "return y @ np.ones(7)")
    with pytest.raises(TypeError, match=r"fails\(\) missing 1 required"):
        jit(fails)()


class Model:
    scale = 3

    @jit
    def apply(self, x, *, shift=1):
        """The docstring."""
        return x * self.scale + shift

    @jit
    @staticmethod
    def square(x):
        return x * x

    def __call__(self, x):
        return self.apply(self.square(x))


def test_methods_signatures_and_other_callables():
    model = Model()
    assert model.apply(X, shift=0)[0] == 3 and jit(model)(X)[1] == 13
    assert str(inspect.signature(model.apply)) == "(x, *, shift=1)"
    assert Model.apply.__doc__ == "The docstring."
    assert pickle.loads(pickle.dumps(Model.apply)) is Model.apply
    assert jit(functools.partial(model.apply, shift=2))(X)[0] == 5
    assert len(explain(model, X).graphs) == 1
    with pytest.raises(OpgaugeError, match="only Python functions"):
        jit(np.add)


def test_frames_that_are_looked_at_are_not_traced():
    def fn(x):
        y = x + 1
        return sorted(locals())

    assert jit(fn)(X) == ["x", "y"]
    assert "locals" in explain(fn, X).breaks[0].reason


def test_deep_recursion_around_a_break():
    def descend(x, n):
        return x if n == 0 or x.sum() > 1e9 else descend(x + 1, n - 1)

    assert jit(descend)(X, 500)[0] == 501


def test_a_long_function_is_cut_into_graphs_of_bounded_size(monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_OPS", 3)
    found = explain(lambda x: np.exp(np.sin(x + 1) * 2 - 3) / 4 + 5, X, target="reference")
    assert [len(graph.nodes) for graph in found.graphs] == [4, 3] and not found.breaks
    assert found.result.tolist() == (np.exp(np.sin(X + 1) * 2 - 3) / 4 + 5).tolist()


def test_a_list_of_numbers_that_changes_costs_one_recompile():
    fn, graphs = counted(lambda x, order: x[order] * 2)
    for order in ([0, 1, 2], [1, 1, 2], [1, 0, 2], [1, 0, -1]):
        assert fn(X, order).tolist() == (X[order] * 2).tolist()
    assert len(graphs) == 2
    with pytest.raises(IndexError):
        fn(X, [0, 1, 2**70])


def test_many_views_of_one_buffer_are_guarded_against_overlap():
    def step(rows, others):
        for row, other in zip(rows, others):
            row += other

    jitted = jit(step, target="reference")
    for start in (10, 0, 1):
        got, wanted = np.arange(40.0).reshape(20, 2), np.arange(40.0).reshape(20, 2)
        for fn, data in ((jitted, got), (step, wanted)):
            fn(list(data[1:11] if start < 10 else data[:10]), list(data[start : start + 10]))
        assert got.tolist() == wanted.tolist()


def test_defaults_that_are_replaced_are_followed():
    def fn(x, a=1, *, b=2):
        return x * a + b

    jitted = jit(fn)
    jitted(X)
    fn.__defaults__, fn.__kwdefaults__["b"] = (5,), 7
    assert jitted(X).tolist() == fn(X).tolist()


def test_an_import_is_traced_once_its_module_is_loaded(monkeypatch):
    def fn(x):
        import colorsys
        import os.path
        from math import pi

        return x * pi * colorsys.ONE_THIRD * len(os.sep)

    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    assert "has to be imported" in explain(fn, X).breaks[0].reason
    check_trace(fn, X, graphs=1, breaks=0, target="reference")


def test_a_frozen_dataclass_and_a_partial_are_made_inside_the_graph():
    @dataclasses.dataclass(frozen=True)
    class State:
        x: object
        step: object

    def fn(x):
        state = State(x + 1, functools.partial(np.multiply, 2))
        return state, state.step(state.x)

    check_trace(fn, X, graphs=1, breaks=0, target="reference")


def test_named_tuples_and_context_managers_are_inlined():
    pair = collections.namedtuple("Pair", "low high", defaults=[0])

    class Counted:
        depth = 0

        def __enter__(self):
            self.depth += 1
            return self.depth

        def __exit__(self, *error):
            self.depth += 10

    def fn(bounds, manager):
        low, high = bounds
        with manager as depth:
            made = pair(low * depth)
        return made, pair(high=made[0] + high, low=len(made))

    check_trace(fn, pair(X, X + 1), Counted(), graphs=1, breaks=0, target="reference")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jit("cpu"), "not a value of type str; name a target as target='cpu'"),
        (lambda: jit(np.exp), "call it from a lambda"),
        (lambda: explain(X), "expected a function, not a value of type ndarray"),
        (lambda: jit(inner, fullgraph="no"), "fullgraph must be True or False"),
        (lambda: trace(lambda x: [x + i for i in range(10**9)], X), "more than 10000 passes"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(OpgaugeError, match=message):
        call()


def test_inlining_is_bounded():
    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    report = explain(lambda x: x * fib(15), X)
    assert report.result[0] == 610 and "too much Python" in report.breaks[0].reason


def test_names_and_keys_stay_text():
    text = "a'\n\"{0}\\"

    def fn(x, table, space):
        table[text] = getattr(space, text) * x
        return dict(**{text: 1})

    space, table = Model(), {}
    setattr(space, text, 2)
    assert jit(fn, fullgraph=True)(X, table, space) == {text: 1} and table[text][0] == 2


def test_python_resumes_with_many_locals_and_handlers():
    names = [f"v{i}" for i in range(300)]
    body = "".join(f"  {name} = x + {i}\n" for i, name in enumerate(names[:3]))
    body += "".join(f"  {name} = {i}\n" for i, name in enumerate(names[3:]))
    source = f"def f(x):\n try:\n{body}  int('z')\n except ValueError:\n  return {'+'.join(names)}"
    exec(source, scope := {})
    assert jit(scope["f"])(X).tolist() == scope["f"](X).tolist()


def test_threads_share_one_compilation():
    fn, graphs = counted(lambda x: np.tanh(x) * 2)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fn, [np.full(5000, k / 50) for k in range(50)]))
    np.testing.assert_allclose([r[0] for r in results], np.tanh(np.arange(50) / 50) * 2)
    assert len(graphs) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_traces_although_the_lock_was_held_at_the_fork():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(session._lock.acquire).result()
        if (child := os.fork()) == 0:
            os._exit(int(jit(lambda x: x * 7)(X)[0]))
        pool.submit(session._lock.release).result()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_a_newer_python_runs_the_function_and_warns_once(monkeypatch):
    monkeypatch.setattr(decoding, "SUPPORTED", False)
    api._warn_unsupported.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert jit(inner) is inner and jit(outer) is outer
    assert len(caught) == 1 and caught[0].filename == __file__


def test_a_target_that_fails_is_reported_and_python_runs():
    broken = Target("broken", lambda graph: 1 / 0)
    with pytest.warns(RuntimeWarning, match="compiling it failed"):
        assert jit(lambda x: x + 1, target=broken)(X)[0] == 2


def test_a_missing_gpu_is_an_error_on_every_call():
    def build(graph):
        raise OpgaugeError("no usable GPU")

    fn = jit(lambda x: x + 1, target=Target("cuda-absent", build))
    for _ in range(2):
        with pytest.raises(OpgaugeError, match="no usable GPU"):
            fn(X)


def test_fullgraph_raises_before_any_effect(capsys):
    x = [1, 2, 3]
    with pytest.raises(GraphBreakError, match=r"a call of print\n +print\(y\)"):
        jit(outer, fullgraph=True)(x, X)
    assert x == [1, 2, 3] and not capsys.readouterr().out


def test_explain_reports_graphs_kernels_guards_and_breaks():
    report = explain(outer, [1, 2, 3], np.array(42))
    assert (len(report.graphs), report.kernels, report.result) == (1, 1, 54)
    assert [(b.reason, b.source) for b in report.breaks] == [("a call of print", "print(y)")]
    assert "type(x) is list" in report.guards
    assert str(report).startswith(f"1 graph, 1 kernel, 1 break, {len(report.guards)} guards\n")
    assert "type(x) is list" not in str(report)


def test_trace_makes_one_graph_and_changes_nothing():
    def step(w, g, rate):
        for _ in range(20):
            w -= rate * g * X
        return {"norm": (g * g).sum()}

    w = np.zeros(3)
    graph = trace(step, w, w + 1, 0.5)
    assert [x.name for x in graph.inputs] == ["w", "g"] and not w.any()
    norm, updated = compile(graph)(w, w + 1)
    assert norm == 3 and updated.tolist() == (-10 * X).tolist()
    with pytest.raises(GraphBreakError, match="a branch on array data"):
        trace(lambda x: x if x.sum() > 0 else -x, X)


class DeviceArray:
    """Stands in for a CuPy array: NumPy cannot compute with it."""

    def __init__(self, data):
        self.data, self.dtype, self.shape, self.strides = data, data.dtype, data.shape, data.strides

    @property
    def __cuda_array_interface__(self):
        return self.data.__array_interface__

    def __getitem__(self, key):
        return DeviceArray(self.data[key])

    def __setitem__(self, key, value):
        self.data[key] = value.data


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lends such addresses")
def test_a_device_array_may_be_larger_than_the_hosts_memory():
    huge = DeviceArray(np.lib.stride_tricks.as_strided(np.zeros(1), [2**37], [8]))
    target = Target("cuda-double", lambda graph: lambda x: (graph.outputs[0].shape,))
    assert jit(lambda x: x * 2, target=target, fullgraph=True)(huge) == huge.shape


def test_device_arrays_go_to_the_target_as_they_are():
    def build(graph):
        def run(*arrays):
            feeds = [x.data if isinstance(x, DeviceArray) else x for x in arrays]
            return tuple(map(DeviceArray, evaluate(graph, feeds)))

        return run

    @jit(target=Target("cuda-double", build), fullgraph=True)
    def step(w, g, rate):
        w[1:] -= rate * g[1:]
        return w * 2

    w, g = DeviceArray(np.zeros(3)), DeviceArray(X)
    results = [step(w, g, rate) for rate in (1.0, 2.0, 3.0)]
    assert w.data.tolist() == [0, 12, -24] and results[0].data.tolist() == [0, 4, -8]
