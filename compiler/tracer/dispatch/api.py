"""`jit`, `explain` and `trace`."""

import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MethodType
from typing import Any, TypeVar, overload

import numpy as np

from opgauge.compiler.ir import Graph, Value
from opgauge.compiler.passes import PassLike, as_passes
from opgauge.compiler.runtime import Target, get_target
from opgauge.compiler.tracer.bytecode import decoding
from opgauge.compiler.tracer.dispatch.explanation import Explanation
from opgauge.compiler.tracer.dispatch.session import Session
from opgauge.compiler.tracer.python import calls
from opgauge.compiler.tracer.python.attributes import class_attribute
from opgauge.compiler.tracer.python.interpreter import Trace
from opgauge.compiler.tracer.state import containers, memory
from opgauge.compiler.tracer.state.breaks import GraphBreak, GraphBreakError
from opgauge.compiler.tracer.state.factory import describe, look
from opgauge.compiler.tracer.state.function_graph import FunctionGraph, Policy
from opgauge.compiler.tracer.state.trackers import LocalTracker, is_safe_name
from opgauge.compiler.tracer.state.variables import (
    ArrayVariable,
    ConstantVariable,
    DictVariable,
    ListVariable,
    TupleVariable,
    UnreadVariable,
    Variable,
)
from opgauge.errors import OpgaugeError

F = TypeVar("F", bound=Callable[..., Any])


@overload
def jit(
    fn: F, /, *, target: str | Target = ..., fullgraph: bool = ..., passes: Iterable[PassLike] = ...
) -> F: ...
@overload
def jit(
    *, target: str | Target = ..., fullgraph: bool = ..., passes: Iterable[PassLike] = ...
) -> Callable[[F], F]: ...
def jit(
    fn: Any = None,
    /,
    *,
    target: str | Target = "cpu",
    fullgraph: bool = False,
    passes: Iterable[PassLike] = (),
) -> Any:
    """Compiles the NumPy code in `fn` as it runs. All else about the function stays as it was.

    `fullgraph=True` raises instead of breaking the graph or falling back. `passes` run on each
    graph before the target's own.
    """
    if not isinstance(fullgraph, bool | np.bool_):
        raise OpgaugeError(f"fullgraph must be True or False, not {fullgraph!r}")
    options = {"fullgraph": fullgraph, "passes": as_passes(passes)}
    chosen = get_target(target)
    if fn is None:
        return lambda fn: wrap(fn, chosen, **options)
    return wrap(fn, chosen, **options)


def wrap(fn: Any, target: Target, **options: Any) -> Any:
    """`fn`, run through a new session that has `options`."""
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(wrap(fn.__func__, target, **options))
    function, first, named = unwrap(fn)
    if not decoding.SUPPORTED:
        if options.get("fullgraph"):
            raise GraphBreakError("fullgraph=True, but this version of Python cannot be traced")
        _warn_unsupported()
        return fn
    session = Session(target, package_of(function), **options)
    routine = session.routine(function)
    code, run = routine.code, routine.run

    def jitted(*args: Any, **kwargs: Any) -> Any:
        if function.__code__ is code:
            return run(function, args, kwargs)
        return session.routine(function).run(function, args, kwargs)

    if is_lazy(function):
        session.fall_back(code, code.co_firstlineno, "a generator or coroutine is not traced")
        return fn
    functools.update_wrapper(jitted, function)
    setattr(jitted, calls.ORIGINAL, (jitted, function))
    if isinstance(fn, MethodType) and len(first) == 1 and not named:
        return MethodType(jitted, first[0])
    return functools.partial(jitted, *first, **named) if first or named else jitted


@functools.cache
def _warn_unsupported() -> None:
    version = ".".join(map(str, decoding.VERSION))
    message = f"jit traces CPython 3.11 to 3.14; on this Python {version} functions run as they are"
    warnings.warn(message, RuntimeWarning, stacklevel=4)


def unwrap(fn: Any) -> tuple[FunctionType, tuple[Any, ...], dict[str, Any]]:
    """The Python function behind a callable, and the arguments that the callable supplies."""
    if type(fn) is FunctionType:
        wrapper, original = getattr(fn, calls.ORIGINAL, (None, fn))
        return original if wrapper is fn else fn, (), {}
    if type(fn) is staticmethod:
        return unwrap(fn.__func__)
    if type(fn) is MethodType:
        fn = functools.partial(fn.__func__, fn.__self__)
    if type(fn) is functools.partial:
        function, first, named = unwrap(fn.func)
        return function, (*first, *fn.args), {**named, **fn.keywords}
    if type(method := class_attribute(type(fn), "__call__")) is FunctionType:
        return unwrap(MethodType(method, fn))
    if callable(fn):
        raise OpgaugeError(
            f"only Python functions can be traced, not {fn!r}; call it from a lambda"
        )
    hint = f"; name a target as target={fn!r}" if isinstance(fn, str) else ""
    raise OpgaugeError(f"expected a function, not a value of type {type(fn).__name__}{hint}")


def is_lazy(function: FunctionType) -> bool:
    """Whether a call only makes a generator or a coroutine."""
    flags = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
    return bool(function.__code__.co_flags & flags)


def package_of(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]


def explain(
    fn: Callable[..., Any], /, *args: Any, target: str | Target = "cpu", **kwargs: Any
) -> Explanation:
    """Calls `fn` once under a fresh `jit`, with all its effects, and says what was compiled."""
    explanation = Explanation(get_target(target))
    explanation.result = wrap(fn, explanation.target, watch=explanation.note)(*args, **kwargs)
    return explanation


def trace(fn: Callable[..., Any], /, *arrays: Any) -> Graph:
    """`fn` as one graph, with an input for each array argument. Nothing is run or changed.

    The outputs are the arrays that it returns, then the arguments that it changes in place.
    """
    function, first, named = unwrap(fn)
    if not decoding.SUPPORTED:
        raise GraphBreakError("this version of Python cannot be traced")
    code, session = function.__code__, Session(get_target("reference"), package_of(function))
    policy = Policy(session.may_inline, whole=True, may_cut=False)
    graph = Trace(code, function.__globals__, policy)

    def outside(name: str, value: Any) -> Variable:
        return UnreadVariable(value, tracker=LocalTracker(name))

    args = [outside(f"s{i}", value) for i, value in enumerate(first)]
    inputs = []
    for position, value in enumerate(arrays, len(first)):
        name = code.co_varnames[position] if position < code.co_argcount else ""
        name = f"{name if is_safe_name(name) else f'input_{position}'}_"
        if isinstance(value, np.ndarray | np.generic):
            value = np.array(value)  # so that no two inputs are one array
            inputs.append(graph.add_input(LocalTracker(name), value))
        args.append(outside(name, value))
    kwargs = {key: outside(f"v{i}", value) for i, (key, value) in enumerate(named.items())}
    try:
        outputs = list(_arrays_in(graph, calls.call(graph, outside("fn", function), args, kwargs)))
    except (GraphBreak, TypeError) as stop:
        place = getattr(stop, "place", None) or stop
        raise GraphBreakError(f"{code.co_name} is not one graph: {place}") from stop.__cause__
    if graph.effects:
        raise GraphBreakError(f"{code.co_name} changes Python objects, which a graph cannot do")
    written = graph.get(memory.WRITTEN, ())
    versions = {memory.first_value(graph, x): graph.get(x).whole for x in written}
    outputs += [versions[x] for x in inputs if x in versions and versions[x] not in outputs]
    if not outputs:
        raise GraphBreakError(f"{code.co_name} neither returns nor changes an array")
    graph.tape.recording = False
    return Graph.of(inputs, outputs, code.co_name)


def _arrays_in(graph: FunctionGraph, variable: Variable) -> Iterator[Value]:
    x = look(graph, variable)
    if isinstance(x, ArrayVariable):
        yield memory.read(x)
    elif isinstance(x, ListVariable | TupleVariable | DictVariable):
        is_dict = isinstance(x, DictVariable)
        items: Any = containers.entries_of if is_dict else containers.items_of
        for item in items(graph, x).values() if is_dict else items(graph, x):
            yield from _arrays_in(graph, item)
    elif not (isinstance(x, ConstantVariable) and x.value is None):
        raise GraphBreak(f"it returns {describe(x)}, which is not an array")
