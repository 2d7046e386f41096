"""A segment is what lies between two breaks, as one generated Python function.

It checks its guards, runs its graph, applies the logged effects, performs the instruction that
broke the graph, and says where to go on. Until its graph has run it changes nothing, so if a guard
fails or the graph raises, CPython can still run the same stretch from its start.
"""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from opgauge.compiler.ir import Graph
from opgauge.compiler.ops.transcendental import NegativePowerError
from opgauge.compiler.tracer.bytecode.decoding import Apply, Branch, Call, Literal, Step
from opgauge.compiler.tracer.bytecode.resume import same_line
from opgauge.compiler.tracer.dispatch import kernels
from opgauge.compiler.tracer.dispatch.aliasing import guard_aliasing
from opgauge.compiler.tracer.dispatch.rebuilding import Rebuilder, as_tuple
from opgauge.compiler.tracer.dispatch.traced import Traced
from opgauge.compiler.tracer.numpy.elementwise import REUSING
from opgauge.compiler.tracer.python.contexts import ENTERED, QUIET
from opgauge.compiler.tracer.python.interpreter import Trace, is_bare_super, split_call
from opgauge.compiler.tracer.state import temporaries
from opgauge.compiler.tracer.state.breaks import (
    Break,
    Cut,
    Handover,
    Pause,
    Retrace,
)
from opgauge.compiler.tracer.state.factory import RAGGED
from opgauge.compiler.tracer.state.function_graph import History, Policy
from opgauge.compiler.tracer.state.sizes import LEADER
from opgauge.compiler.tracer.state.trackers import is_safe_name
from opgauge.compiler.tracer.state.variables import (
    NULL,
    DynamicVariable,
    FloatVariable,
    ObjectVariable,
    UnreadVariable,
    Variable,
)

if TYPE_CHECKING:
    from opgauge.compiler.tracer.dispatch.session import Point

# Rough costs in nanoseconds, as in `kernels`.
SEGMENT_COST, CHECK_COST = 400, 30
# After one of these from a graph, Python runs the same stretch and raises its own error.
_REFUSALS = (IndexError, MemoryError, NegativePowerError)
_BUILTINS = {x.__name__: x for x in (type, len, id, next, Exception, BaseException)}
_ERROR_STATE = importlib.import_module("numpy._core.umath")._extobj_contextvar
_quiet_state = None


def errors_are_quiet() -> bool:
    """Kernels cannot raise or report floating-point errors, as `np.errstate` may ask."""
    global _quiet_state
    state = _ERROR_STATE.get()
    if state is not _quiet_state:
        if not QUIET.issuperset(np.geterr().values()):
            return False
        _quiet_state = state
    return True


@dataclass(frozen=True, eq=False)
class Loop:
    """A loop that runs as native code. `source` is LLVM IR, or Python for Numba."""

    filename: str
    line: int
    source: str

    def __str__(self) -> str:
        return f"native loop at {self.filename}:{self.line}"


@dataclass(frozen=True, eq=False)
class Segment:
    """`run(function, *state)` gives None if a guard fails. Else it gives the next point (None at
    the end), its state (or the result), and about how many nanoseconds were saved."""

    run: Callable[..., Any]
    graph: Graph | None
    guards: Callable[[], list[str]]
    stop: Break | None
    numpy_ops: int  # operations on arrays that it leaves to NumPy
    finishes_in_python: bool
    loop: Loop | None = None


def trace_segment(point: Point, function: FunctionType, state: Sequence[object]) -> Segment:
    with drafted(point, function, state, point.policy) as draft:
        return draft.segment(draft.kernel)


@contextmanager
def drafted(
    point: Point,
    function: FunctionType,
    state: Sequence[object],
    policy: Policy,
    history: History | None = None,
) -> Iterator[Draft]:
    while True:
        graph = Trace(point.routine.code, function.__globals__, policy, history or point.history)
        with closing(Traced(point, function, state, graph)) as traced:
            try:
                traced.run()
                draft = Draft(traced)
            except Retrace:
                continue
            try:
                yield draft
            finally:
                draft.stop = None  # its traceback leads back here
            return


class Draft:
    """The source of a segment, and its graph, which is still to be compiled."""

    def __init__(self, traced: Traced) -> None:
        self.point, self.graph, self.frame = traced.point, traced.graph, traced.frame
        self.stop, self.build = traced.stop, Rebuilder(traced.graph)
        self.finishes_in_python = False
        # Names of what changes from run to run. `v` is the result of the breaking instruction.
        history, stop = self.graph.history, self.stop
        self._varying = history.varying | ({"v"} if stop and stop.varying else set())
        self._ragged = set(history.ragged)
        if stop and (stop.ragged or RAGGED in stop.reason):
            self._ragged.add("v")
        graph, build = self.graph, self.build
        for template, operands in graph.effects:
            statement = template.format(*map(build, operands))
            build.lines.append(statement)
        for state in graph.get(ENTERED, ()):
            statement = f"{build(state)}.__enter__()"
            build.lines.append(statement)
        self._last_lines = self._ending()
        self.kernel = kernels.assemble(graph, build.results)
        guard_aliasing(graph)
        # All but the graph itself, for comparing two drafts.
        self.text = self._launch(self.kernel), build.lines, self._last_lines, graph.checks

    def segment(self, kernel: kernels.Kernel | None) -> Segment:
        graph, session, ending = self.graph, self.point.routine.session, self._last_lines
        launch = self._launch(kernel) if kernel or graph.statements else []
        checks = list(dict.fromkeys(graph.checks))
        body = [
            *_attempt(list(map(str, checks)), "Exception", "return"),
            *launch,
            *self.build.lines,
        ]
        gain = (
            (kernel.gain(session.target) if kernel else 0) - SEGMENT_COST - CHECK_COST * len(checks)
        )
        if kernel and kernel.sized:
            leader, longest = graph.get(LEADER), replace(kernel, graph=kernel.sized.graph)
            now = len(leader.array)
            per_row = (longest.gain(session.target) - kernel.gain(session.target)) / (
                kernel.sized.n - now
            )
            body.append(f"gain = {gain} + {per_row} * ({graph.name(leader.length)} - {now})")
        if self.stop and self.stop.in_callee:  # its arrays must not seem shared, to NumPy
            body += _let_go(body, ending) + ending[:-1]
            ending = _let_go(body, ending[-1:]) + ending[-1:]
        body += ending
        bound = {
            **_BUILTINS,
            **dict(graph.history.constants.values()),
            "gain": gain,
            "kernel": kernel and session.build(kernel, session.target, session.passes),
        }
        history, stop = graph.history, self.stop
        return Segment(
            self._function(body, bound),
            kernel.graph if kernel else None,
            lambda: [history.spell(text) for name, text in checks if name is None],
            None if stop is None or isinstance(stop, Pause) else stop.place,
            self._numpy_ops(),
            self.finishes_in_python,
        )

    def _numpy_ops(self) -> int:
        stop, frame = self.stop, self.frame
        if stop is None or stop.in_callee or self._is_cut():
            return 0
        name, step = (Step("none"), *frame.instruction.steps)[-1]
        count = step.pops if name == "apply" else step.arguments + 2 if name == "call" else 0
        if name == "apply" and step.function in (getattr, bool, iter):
            return 0
        operands = frame.stack[len(frame.stack) - count :]
        operands += [x.owner for x in operands if hasattr(x, "owner")]
        values = [getattr(x, "ghost", getattr(x, "value", None)) for x in operands]
        return int(any(isinstance(value, np.ndarray) and value.ndim for value in values))

    def _function(self, body: list[str], bound: dict[str, Any]) -> FunctionType:
        """It has the user's globals, name and line, for tracebacks, warnings and logging."""
        header = f"def segment({', '.join(['fn', *self.point.parameters])}):"
        lines = [
            f"def make({', '.join(bound)}):",
            *_indent([header, *_indent(body), "return segment"]),
        ]
        scope: dict[str, Any] = {}
        exec("\n".join(lines), scope)
        made, user = scope["make"](*bound.values()), self.graph.code
        code = made.__code__.replace(
            co_filename=user.co_filename,
            co_name=user.co_name,
            co_qualname=user.co_qualname,
            co_firstlineno=self.frame.listing.instructions[self._last_index()].line,
            co_linetable=same_line(made.__code__.co_code),
        )
        return FunctionType(code, self.graph.globals, None, None, made.__closure__)

    def _last_index(self) -> int:
        return self.frame.index - (self.frame.result is not None)

    def _launch(self, kernel: kernels.Kernel | None) -> list[str]:
        """Even ops whose results are unused must raise if `np.errstate` says so."""
        name, point = self.graph.name, self.point
        run = f"kernel({', '.join(name(x.source) for x in kernel.feeds)})" if kernel else "()"
        call = f"r = {run} if {name(errors_are_quiet)}() else None"
        return [
            *_attempt([call], name(_REFUSALS), "r = None"),
            f"if r is None: return {name(point.in_python)}, {as_tuple(point.parameters)}, 0",
            *(
                f"{name(place)}[...] = r[{output}]"
                if mask is None
                else f"{name(np.copyto)}({name(place)}, r[{output}], where=r[{mask}])"
                for output, place, mask in (kernel.stores if kernel else ())
            ),
        ]

    def _is_cut(self) -> bool:
        return isinstance(self.stop, Cut) and self.frame.resumed_at is None

    def _ending(self) -> list[str]:
        frame, stop = self.frame, self.stop
        if stop is None:
            assert frame.result is not None
            return [f"return None, {self.build(frame.result)}, gain"]
        if self._is_cut():
            return [self._go(frame.index, frame.stack)]
        is_handed_over = isinstance(stop, Handover) and not stop.in_callee
        match () if is_handed_over else frame.instruction.steps:
            case [(_, Apply() as step)]:
                return self._apply(step)
            case [(_, Call() as step)] if not is_bare_super(
                *split_call(step, frame.stack[-step.arguments - 2 :])[:2]
            ):
                return self._call(step, stop.in_callee)
            case [(_, Branch() as step)]:
                return self._branch(step)
            case [("for_iter", _)]:
                return self._next_item()
        self.finishes_in_python = True
        return [self._go(frame.index, frame.stack, in_python=True)]

    def _go(self, index: int | None, stack: Sequence[Variable | str], **how: bool) -> str:
        """Returns to the driver. A value that will not be read again is not worth building."""
        assert index is not None
        listing = self.frame.listing
        places: list[Variable | str] = list(self.frame.slots[: len(listing.slots)])
        for slot, x in enumerate(places):
            # An object is kept all the same, since letting go of it may close or delete something.
            if not listing.live[index] >> slot & 1 and not isinstance(
                x, UnreadVariable | ObjectVariable
            ):
                places[slot] = "None"
        places += stack
        filled = [x for x in places if x is not NULL]
        names = [x if isinstance(x, str) else self.build(x) for x in filled]

        def point_with(*depths: int) -> str:
            pattern = tuple(x is not NULL for x in places)
            point = self.point.routine.point(index, pattern, depths, **how)
            for parameter, name, x in zip(point.parameters, names, filled):
                # What is known to change need not be found out again, by a recompile.
                if isinstance(x, DynamicVariable | FloatVariable) or name in self._varying:
                    point.history.varying.add(parameter)
                if name in self._ragged:
                    point.history.ragged.add(parameter)
            return self.graph.name(point)

        known = [depth for depth, x in enumerate(stack) if self._is_temporary(x)]
        target = point_with(*known)
        steps = listing.instructions[index].steps
        if "v" in stack[-1:] and not (steps and steps[0].name in ("store", "pop", "return")):
            array, is_unshared = map(self.graph.name, (np.ndarray, temporaries.is_unshared))
            test = f"type(v) is {array} and {is_unshared}([v])"
            target = f"{point_with(*known, len(stack) - 1)} if {test} else {target}"
        return f"return {target}, {as_tuple(names)}, gain"

    def _is_temporary(self, x: Variable | str) -> bool:
        return not isinstance(x, str) and temporaries.is_temporary(
            self.graph, x, self.frame.held(x)
        )

    def _perform(self, expression: str) -> list[str]:
        """If it raises inside a `try` or `with`, CPython goes on with the handler."""
        frame = self.frame
        if frame.instruction.handler is None:
            return [f"v = {expression}"]
        kept = frame.stack[: frame.instruction.handler.depth]
        handle = self._go(frame.index, [*kept, "error"], in_python=True, raising=True)
        return _attempt([f"v = {expression}"], "BaseException as error", handle)

    def _apply(self, step: Apply) -> list[str]:
        stack, name = self.frame.stack, self.graph.name
        args = [
            name(x.value) if isinstance(x, Literal) else self.build(stack[x]) for x in step.operands
        ]
        results: list[Variable | str] = [f"v[{i}]" for i in range(step.results or 0)]
        results += ["v"] * (step.results is None)
        if step.null is not None:
            results.insert(step.null, NULL)
        go = self._go(self.frame.index + 1, [*stack[: len(stack) - step.pops], *results])
        function = step.function
        if function in REUSING and any(reusable := tuple(map(self._is_temporary, stack[-2:]))):
            function, args = temporaries.operate, [name(function), repr(reusable), *args]
        return [*self._perform(f"{name(function)}({', '.join(args)})"), go]

    def _call(self, step: Call, traces_callee: bool) -> list[str]:
        stack, count = self.frame.stack, step.arguments + 2
        callee, positional, named = split_call(step, stack[-count:])
        function, args = self.build(callee), [self.build(x) for x in positional]
        if step.starred:
            args = ["*" * (i + 1) + text for i, text in enumerate(args)]
        for key, item in named.items():
            text = self.build(item)
            args.append(f"{key}={text}" if is_safe_name(key) else f"**{{{key!r}: {text}}}")
        if traces_callee:
            function, args = self.graph.name(self.point.routine.session), [function, *args]
        go = self._go(self.frame.index + 1, [*stack[:-count], "v"])
        return [*self._perform(f"{function}({', '.join(args)})"), go]

    def _branch(self, step: Branch) -> list[str]:
        frame, top = self.frame, self.build(self.frame.stack[-1])
        taken = self._go(frame.instruction.target, frame.stack if step.keeps else frame.stack[:-1])
        return [
            *self._perform(f"{top} is None" if step.on_none else f"not not {top}"),
            f"if v is {step.when}: {taken}",
            self._go(frame.index + 1, frame.stack[:-1]),
        ]

    def _next_item(self) -> list[str]:
        frame, end = self.frame, self.graph.name(NULL)
        return [
            *self._perform(f"next({self.build(frame.stack[-1])}, {end})"),
            f"if v is {end}: {self._go(frame.instruction.target, frame.stack[:-1])}",
            self._go(frame.index + 1, [*frame.stack, "v"]),
        ]


def _let_go(before: Sequence[str], after: Sequence[str]) -> list[str]:
    """Deletes what the lines `before` loaded, computed or built, unless those `after` use it."""
    held: set[str] = set()
    for line in before:
        held.update(re.findall(r"^ ?(r|[tb]\d+) = ", line))
        held.difference_update(line[4:].split(", ") if line.startswith("del ") else ())
    spare = held.difference(re.findall(r"\w+", " ".join(after)))
    return [f"del {', '.join(sorted(spare))}"] if spare else []


def _indent(lines: Sequence[str]) -> list[str]:
    return [f" {line}" for line in lines]


def _attempt(lines: Sequence[str], caught: str, handler: str) -> list[str]:
    return ["try:", *_indent(lines), f"except {caught}: {handler}"] if lines else []
