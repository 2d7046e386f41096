"""Checking `jit` against plain Python: `check_trace`, and `TraceTest`, a thin skin over it."""

import contextlib
import inspect
import io
import random
import traceback
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import CodeType
from typing import Any

import numpy as np

from opgauge.compiler.passes import PassLike, as_passes
from opgauge.compiler.runtime import Target, get_target
from opgauge.compiler.tracer import Explanation, GraphBreak
from opgauge.compiler.tracer.bytecode.decoding import decode
from opgauge.compiler.tracer.dispatch.api import is_lazy, package_of, unwrap, wrap
from opgauge.compiler.tracer.state.breaks import Cut
from opgauge.errors import OpgaugeError, UnsupportedError
from opgauge.harness.arguments import check_flag, check_keywords, explicit_tolerance
from opgauge.harness.context import current_case
from opgauge.harness.oracle.kernel_audit import Audit, far_apart
from opgauge.harness.oracle.python_state import Numbers, Walk
from opgauge.harness.testcase import Case

Place = tuple[CodeType, int]


def check_trace(
    fn: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    target: str | Target | None = None,
    graphs: int | None = None,
    breaks: int | None = None,
    passes: Iterable[PassLike] = (),
    rollback: bool = True,
    max_relative_error: float | None = None,
) -> Explanation:
    """Requires `jit(fn)` to do what `fn` does: results, mutations, aliasing, exceptions, output.

    With `rollback`, it must still do so with a break forced at each instruction in turn. Every
    run starts from the same state, and that state is put back at the end.
    """
    case = current_case()
    chosen, function = get_target(case.target if target is None else target), unwrap(fn)[0]
    _check_options(fn, args, kwargs, graphs=graphs, breaks=breaks)
    check_flag("rollback", rollback)
    tolerance = explicit_tolerance(max_relative_error, False)
    record = case.record("trace", function=function.__qualname__)
    trial = _Trial(fn, args, dict(kwargs or {}), tolerance)
    options = {"passes": as_passes(passes), "thorough": True, "build": trial.audit.build}
    options["judge"] = trial.audit.reduction
    explanation, places = Explanation(chosen), dict[Place, None]()
    jitted = wrap(
        fn, chosen, watch=explanation.note, visit=lambda *at: places.setdefault(at), **options
    )
    trial.require(jitted, "under jit")
    record.update(graphs=_compiled(explanation), breaks=len(explanation.breaks))
    for name, wanted in (("graphs", graphs), ("breaks", breaks)):
        if wanted is not None and record[name] != wanted:
            raise AssertionError(f"expected {wanted} {name}, but got {explanation}")
    if graphs is None and not record["graphs"]:
        raise AssertionError(f"nothing was compiled; say graphs=0 to expect {explanation}")
    first_call = Explanation(chosen, None, explanation.runs.copy(), explanation.breaks.copy())
    trial.require(jitted, "on a second call under jit")
    record["rollbacks"] = 0
    if rollback:
        trial.require(wrap(fn, chosen, any_size=True, **options), "when compiled for every size")
    for code, index in places if rollback else ():
        where = f"{code.co_filename}:{decode(code).instructions[index].line}"
        for stop in (GraphBreak, Cut):  # Python performs the instruction, or the next graph does
            forced = wrap(fn, chosen, visit=_stop_at((code, index), stop), **options)
            trial.require(forced, f"with a break forced at {where} (instruction {index})")
        record["rollbacks"] += 1
    return first_call


def _compiled(explanation: Explanation) -> int:
    """A native loop counts as one graph."""
    return len(explanation.graphs) + len(explanation.loops)


def _check_options(fn: Any, args: tuple[Any, ...], kwargs: Any, **counts: Any) -> None:
    for name, count in counts.items():
        if count is not None and (type(count) is not int or count < 0):
            raise OpgaugeError(f"{name} must be a count, not {count!r}")
    if not isinstance(kwargs, Mapping | None):
        raise OpgaugeError(f"kwargs must be a dict of keyword arguments, not {kwargs!r}")
    function, first, named = unwrap(fn)
    if counts["graphs"] == 0:  # then a refusal, or Python's own error, is what is being checked
        return
    if is_lazy(function):
        problem = f"{function.__qualname__} is a generator or coroutine, which jit leaves as it is"
        raise OpgaugeError(f"{problem}; check a function that consumes it")
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        signature.bind(*first, *args, **{**named, **(kwargs or {})})
    except TypeError as error:
        problem = f"{function.__qualname__}{signature} cannot take these arguments"
        raise OpgaugeError(f"{problem}: {error}") from None


def _stop_at(place: Place, stop: type[GraphBreak]) -> Callable[[CodeType, int], None]:
    """It raises once the instruction has been traced, so that there is something to roll back."""

    def visit(code: CodeType, index: int) -> None:
        if code is place[0] and index == place[1]:
            raise stop("a forced break")

    return visit


class _Trial:
    """Runs versions of one function from one state, and compares them with the plain one."""

    def __init__(
        self, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tolerance: float | None
    ) -> None:
        function, first, named = unwrap(fn)
        self._args, self._kwargs, self._tolerance = args, kwargs, tolerance
        self._name, self._package = function.__qualname__, package_of(function)
        self.audit = Audit(tolerance)
        self._file = function.__code__.co_filename
        self._roots = {
            "args": args,
            "kwargs": kwargs,
            "the function": fn,
            "the random module": random.random.__self__,  # type: ignore[attr-defined]
            "numpy.random": np.random.random.__self__,  # type: ignore[attr-defined]
        }
        self._start = Walk(self._roots, self._package)

        def plain(*args: Any, **kwargs: Any) -> Any:
            return function(*first, *args, **{**named, **kwargs})

        self._expected = self._observe(plain)
        if difference := _difference(self._observe(plain), self._expected, tolerance):
            problem = f"{self._name} cannot be checked, because two plain runs of it differ"
            raise OpgaugeError(f"{problem}: {difference}")

    def require(self, version: Callable[..., Any], how: str) -> None:
        if difference := _difference(self._observe(version), self._expected, self._tolerance):
            raise AssertionError(f"{self._name} differs {how}: {difference}")
        for verdict, graph in self.audit.failures:
            verdict.require(f"{self._name} differs {how}, in\n{graph}\nwhere")

    def _observe(self, version: Callable[..., Any]) -> dict[str, Any]:
        printed, result, raised = io.StringIO(), None, "none"
        try:
            try:
                with contextlib.redirect_stdout(printed):
                    result = version(*self._args, **self._kwargs)
            except UnsupportedError:
                raise
            except Exception as error:
                frames = traceback.walk_tb(error.__traceback__)
                lines = [line for frame, line in frames if frame.f_code.co_filename == self._file]
                raised = f"{error!r} on line {lines[-1] if lines else 'unknown'}"
            leaves = Walk({**self._roots, "result": result}, self._package).leaves
        finally:
            self._start.restore()
        return {"the exception": raised, "the printed text": repr(printed.getvalue()), **leaves}


def _difference(
    actual: dict[str, Any], expected: dict[str, Any], tolerance: float | None
) -> str | None:
    for path in {**expected, **actual}:
        got, wanted = (x.get(path, "absent") for x in (actual, expected))
        facts = [x.facts if isinstance(x, Numbers) else x for x in (got, wanted)]
        if facts[0] != facts[1]:
            return f"{path} is {facts[0]}, but in plain Python it is {facts[1]}"
        if isinstance(got, Numbers):
            x, y = (np.asarray(each.data) for each in (got, wanted))
            wrong = far_apart(x, y, tolerance)
            if wrong.any():
                at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
                element = f"{path}{list(at) or ''}"
                return f"{element} is {x[at]}, but in plain Python it is {y[at]}"
    return None


class TraceTest(Case):
    """Checks functions under `jit`, on each target. The options are those of `check_trace`."""

    def assert_results(self, fn: Callable[..., Any], /, *args: Any, **options: Any) -> Explanation:
        """Compares all that `fn` returns and does, with the breaks that it has by itself."""
        return self.assert_results_with_side_effects(fn, *args, **{"rollback": False, **options})

    def assert_results_with_side_effects(
        self, fn: Callable[..., Any], /, *args: Any, **options: Any
    ) -> Explanation:
        """Also forces a break at each point, so that every effect is rolled back once."""
        check_keywords(options, check_trace)
        return check_trace(fn, *args, **options)

    def assert_scenario(self, scenario: Callable[[Any], Any], *, graphs: int) -> None:
        """For what takes several calls: `scenario(jit)` must return just what it does unjitted."""
        _check_options(scenario, (None,), None, graphs=graphs)
        record = current_case().record("trace", function=unwrap(scenario)[0].__name__)
        explanation = Explanation(self.target)
        jit = partial(wrap, target=self.target, watch=explanation.note, thorough=True)
        expected, actual = (
            Walk({"result": scenario(each)}, "").leaves for each in (lambda fn: fn, jit)
        )
        record.update(graphs=_compiled(explanation), breaks=len(explanation.breaks))
        if difference := _difference(actual, expected, 0):
            raise AssertionError(f"{record['function']} differs under jit: {difference}")
        if record["graphs"] != graphs:
            raise AssertionError(f"expected {graphs} graphs, but got {explanation}")
