"""Running a jitted function: finding, tracing and chaining its segments, or deciding not to."""

from __future__ import annotations

import inspect
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from opgauge.compiler.passes import PassLike
from opgauge.compiler.runtime import Target
from opgauge.compiler.runtime.backends import BACKENDS
from opgauge.compiler.tracer.bytecode.decoding import decode
from opgauge.compiler.tracer.bytecode.flow import loops_of
from opgauge.compiler.tracer.bytecode.resume import resumable, resumed
from opgauge.compiler.tracer.dispatch import kernels, native, segments, sizes
from opgauge.compiler.tracer.dispatch.segments import Segment
from opgauge.compiler.tracer.loops.context import Judge, Refused
from opgauge.compiler.tracer.python.attributes import class_attribute
from opgauge.compiler.tracer.python.binding import STARRED, binder
from opgauge.compiler.tracer.python.calls import ORIGINAL
from opgauge.compiler.tracer.state.breaks import Break, GraphBreak, GraphBreakError
from opgauge.compiler.tracer.state.function_graph import History, Policy
from opgauge.compiler.tracer.state.trackers import LocalTracker, is_safe_name
from opgauge.compiler.tracer.state.variables import NULL, FunctionVariable, UnreadVariable, Variable
from opgauge.errors import OpgaugeError, UnsupportedError

MAX_SEGMENTS = 16  # from one point
MAX_NESTING = 16  # of traced callees, each of which takes several frames
# After this much tracing and compiling, a call finishes in Python. The next call compiles more.
COMPILE_SECONDS = 0.6
# Estimated nanoseconds that a function may lose to plain Python before it settles into it.
MAX_LOSS, MISS_COST = 300_000, 200
_STANDARD = os.path.dirname(inspect.__file__)
_lock = threading.RLock()


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()  # the thread that held it does not exist in the child


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


def is_users(namespace: Mapping[str, Any], package: str) -> bool:
    """Libraries are not traced into: they are mostly checks, and some look at their caller."""
    top, path = str(namespace.get("__name__")).partition(".")[0], namespace.get("__file__") or ""
    installed = "site-packages" in path or "dist-packages" in path
    is_standard = top in sys.stdlib_module_names and (not path or path.startswith(_STANDARD))
    return top == package or not (installed or is_standard)


class _Thread(threading.local):
    nesting = 0
    call: _Call | None = None


@dataclass(eq=False)
class _Call:
    """One call from outside that had to trace."""

    seconds: float = 0.0


@dataclass(eq=False)
class Session:
    """The options and compiled code of one jitted function, and of the functions that it calls."""

    target: Target
    package: str = ""  # its functions are the user's, even if it is installed
    passes: Sequence[PassLike] = ()
    fullgraph: bool = False
    thorough: bool = False  # for checks: compile whatever it costs, and hide no failure
    any_size: bool = False  # for checks: do not wait for a leading size to change
    build: kernels.Builder = kernels.build
    judge: Judge | None = None  # for checks: sees each sum and product in a native loop
    visit: Callable[[CodeType, int], None] | None = None
    watch: Callable[[Segment | Break], None] | None = None  # told of each segment run, and fallback
    routines: dict[tuple[int, int], Routine] = field(default_factory=dict)
    long_loops: set[tuple[CodeType, int]] = field(default_factory=set)
    heads: dict[tuple[CodeType, int], bool] = field(default_factory=dict)
    wrong_lines: set[tuple[CodeType, int]] = field(default_factory=set)
    thread: _Thread = field(default_factory=_Thread)

    @property
    def on_device(self) -> bool:
        """Then the costs that we weigh, which are the CPU's, say nothing of what is best."""
        return self.target.name.startswith("cuda")

    @property
    def has_loops(self) -> bool:
        """Native loops are not graphs, so other targets and a user's passes would miss them."""
        return self.target.name in BACKENDS and not self.passes

    def may_inline(self, function: FunctionType) -> bool:
        is_jitted = getattr(function, ORIGINAL, (None,))[0] is function
        return not is_jitted and is_users(function.__globals__, self.package)

    def routine(self, function: FunctionType) -> Routine:
        key = id(function.__code__), id(function.__globals__)
        return self.routines.get(key) or self.routines.setdefault(key, Routine(self, function))

    def __call__(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Calls what could not be inlined, and traces it as a function of its own."""
        function, bound = callee, args
        if type(callee) is MethodType:
            function, bound = callee.__func__, (callee.__self__, *args)
        elif type(callee) is not FunctionType:
            function, bound = class_attribute(type(callee), "__call__"), (callee, *args)
        thread = self.thread
        if type(function) is not FunctionType or thread.nesting >= MAX_NESTING:
            return callee(*args, **kwargs)
        key = id(function.__code__), id(function.__globals__)
        if key not in self.routines and not self.may_inline(function):
            return callee(*args, **kwargs)
        thread.nesting += 1
        try:
            return self.routine(function).run(function, bound, kwargs)
        finally:
            thread.nesting -= 1

    def fall_back(self, code: CodeType, line: int, reason: str) -> None:
        place = Break(reason, code.co_filename, line)
        if self.fullgraph:
            raise GraphBreakError(f"fullgraph=True, but {place}")
        if self.watch:
            self.watch(place)


class Routine:
    """One code object: the points at which its segments begin."""

    def __init__(self, session: Session, function: FunctionType) -> None:
        self.session, self.globals = session, function.__globals__
        code = self.code = function.__code__
        self.listing = decode(code)
        self._points: dict[Hashable, Point] = {}
        count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & STARRED).bit_count()
        self.entry = self.point(0, tuple(i < count for i in range(len(self.listing.slots))))
        self._arity = count if count == code.co_argcount else -1
        self.refusal = self.listing.refusal
        if code.co_flags & inspect.CO_GENERATOR:
            self.refusal = "it is a generator"
        self._may_settle = not (session.fullgraph or session.thorough or session.on_device)
        self._balance = 0.0
        self.settled: set[int] = set()  # the sizes of arguments for which Python is faster

    def point(
        self,
        index: int,
        filled: tuple[bool, ...],
        temporaries: tuple[int, ...] = (),
        in_python: bool = False,
        raising: bool = False,
    ) -> Point:
        key = index, filled, temporaries, in_python, raising
        if key not in self._points:
            self._points[key] = Point(self, *key)
        return self._points[key]

    def run(self, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.settled and _sizes(args, kwargs) in self.settled:
            return function(*args, **kwargs)
        state = (
            args if len(args) == self._arity and not kwargs else self._bind(function, args, kwargs)
        )
        if state is None or self.refusal:
            if state is not None:
                reason = f"{self.code.co_name} is not traced: {self.refusal}"
                self.session.fall_back(self.code, self.code.co_firstlineno, reason)
            return function(*args, **kwargs)
        point, balance, call = self.entry, 0.0, None
        while True:
            for segment in point.segments:
                step = segment(function, *state)
                if step is not None:
                    break
                balance -= MISS_COST
            else:
                if call is None:
                    thread = self.session.thread
                    call = thread.call = (thread.nesting and thread.call) or _Call()
                step = point.extend(function, state, call)
            following, state, gain = step
            balance += gain
            if following is None:
                break
            point = following
            if point.index == 0:  # the first segment could not run its graph
                return function(*args, **kwargs)
            if balance < -MAX_LOSS and self._may_settle:
                point = point.in_python
            if point.is_python:
                finish = resumed(point.code, function, state)
                del state, step  # NumPy looks at how many references an array has
                state = finish()
                break
        if balance < 0 or self._balance < 0:
            self._balance = min(self._balance + balance, 0)
            if balance < 0 and self._balance < -MAX_LOSS and self._may_settle:
                self.settled.add(_sizes(args, kwargs))
                self._balance = -MAX_LOSS / 2
                reason = f"{self.code.co_name} is faster as plain Python"
                self.session.fall_back(self.code, self.code.co_firstlineno, reason)
        return state

    @cached_property
    def _bound(self) -> Any:
        return FunctionType(binder(self.code), {})

    def _bind(self, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The values of the parameters, or None if the call is wrong."""
        bind, defaults, named = self._bound, function.__defaults__, function.__kwdefaults__
        if bind.__defaults__ is not defaults or bind.__kwdefaults__ is not named:
            bind = FunctionType(bind.__code__, {}, None, defaults)
            bind.__kwdefaults__ = named
            self._bound = bind
        try:
            return bind(*args, **kwargs)
        except TypeError:
            return None


def _sizes(args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """How large a call's arrays are, roughly, so that small calls decide nothing for large ones."""
    total = 0
    for x in (*args, *kwargs.values()) if kwargs else args:
        if type(x) is np.ndarray:
            total += x.size
    return total.bit_length()


class Point:
    """A place in the code, with a pattern of filled slots. Its segments are tried in order."""

    def __init__(
        self,
        routine: Routine,
        index: int,
        filled: tuple[bool, ...],
        temporaries: tuple[int, ...],
        in_python: bool,
        raising: bool,
    ) -> None:
        self.temporaries = temporaries  # the depths in the stack of arrays that NumPy could reuse
        self.is_python = in_python
        self.routine, self.index, self.filled, self._raising = routine, index, filled, raising
        self.history = History(long_loops=routine.session.long_loops)
        self.history.heads = routine.session.heads if routine.session.has_loops else None
        self.segments: tuple[Callable[..., Any], ...] = ()
        slots = routine.listing.slots
        names = [
            f"{name}_" if is_safe_name(name) and slots.count(name) == 1 else f"v{slot}"
            for slot, name in enumerate(slots)
        ]
        names += [f"s{depth}" for depth in range(len(filled) - len(slots))]
        self.parameters = [name for name, has_value in zip(names, filled) if has_value]

    @property
    def policy(self) -> Policy:
        session = self.routine.session
        device = session.on_device
        may_cut = not (session.fullgraph or device)
        policy = Policy(session.may_inline, may_cut=may_cut, device=device, visit=session.visit)
        return replace(policy, any_size=session.any_size)

    def variables(
        self, function: FunctionType, state: Sequence[object]
    ) -> tuple[FunctionVariable, list[Variable]]:
        """The function, and its slots and stack, as a trace finds them here."""
        given = (UnreadVariable(x, tracker=LocalTracker(y)) for x, y in zip(state, self.parameters))
        code, tracker = self.routine.code, LocalTracker("fn")
        own = FunctionVariable(code, function.__globals__, function, tracker=tracker)
        return own, [next(given) if filled else NULL for filled in self.filled]

    @cached_property
    def in_python(self) -> Point:
        """The same place, from which CPython runs the rest of the function."""
        if self._raising:
            return self
        return self.routine.point(self.index, self.filled, in_python=True)

    @cached_property
    def code(self) -> CodeType:
        return resumable(self.routine.listing, self.index, self.filled, self._raising)

    def extend(self, function: FunctionType, state: Sequence[object], call: _Call) -> Any:
        """Runs a new segment, since none has guards that hold. It may leave the rest to Python."""
        session, tried = self.routine.session, len(self.segments)
        patient = session.thorough or session.fullgraph or session.watch or session.on_device
        reason = None
        if tried >= MAX_SEGMENTS:
            reason = f"the guards of {MAX_SEGMENTS} traces all failed"
        elif patient or call.seconds < COMPILE_SECONDS or self._is_head:
            with _lock:
                if len(self.segments) == tried:  # else another thread has just traced it
                    reason = self._trace(function, state, call)
        fallback = self.in_python, state, -MISS_COST * tried
        if reason:
            line = self.routine.listing.instructions[self.index].line
            session.fall_back(self.routine.code, line, reason)
        elif len(self.segments) > tried:
            return self.segments[-1](function, *state) or fallback
        return fallback

    @property
    def _is_head(self) -> bool:
        return self.routine.session.has_loops and self.index in loops_of(self.routine.listing)

    def _segment(self, function: FunctionType, state: Sequence[object]) -> Segment:
        session = self.routine.session
        if not self._is_head:
            may_vary = session.has_loops and (self.segments or session.any_size)
            found = sizes.for_any_size(self, function, state) if may_vary else None
            return found or segments.trace_segment(self, function, state)
        heads, key = session.heads, (self.routine.code, self.index)
        try:
            heads[key] = True
            return native.loop_segment(self, function, state)
        except Refused as refusal:
            heads[key], is_large = refusal.for_now and not self.segments, refusal.is_large
        segment = segments.trace_segment(self, function, state)
        if len(self.segments) >= MAX_SEGMENTS // 2:
            return segment
        return replace(segment, run=native.for_alike(segment.run, state, is_large))

    def _trace(self, function: FunctionType, state: Sequence[object], call: _Call) -> str | None:
        """Adds a segment, or says why there can be none."""
        session, start = self.routine.session, time.thread_time()
        self.history.call = call
        try:
            segment = self._segment(function, state)
        except Exception as error:
            if not isinstance(error, GraphBreak):
                # A GPU that is missing or unusable is for the user to fix, not for us to hide.
                unusable = self.policy.device and type(error) is OpgaugeError
                if session.thorough or session.fullgraph or session.passes or unusable:
                    raise
                if not isinstance(error, UnsupportedError | RecursionError | MemoryError):
                    name = self.routine.code.co_name
                    message = f"{name} runs as plain Python, because compiling it failed: {error!r}"
                    warnings.warn(message, RuntimeWarning, stacklevel=5)
            if not session.fullgraph:
                self.segments += (lambda _, *state: (self.in_python, state, 0),)
            return str(error)
        finally:
            # A loop does not count: in Python it could take far longer than to compile.
            call.seconds += 0 if self._is_head else time.thread_time() - start
        self.segments += (_watched(segment, session.watch) if session.watch else segment.run,)
        return None


def _watched(segment: Segment, watch: Callable[[Segment], None]) -> Callable[..., Any]:
    def run(*state: Any) -> Any:
        step: Any = ()
        try:
            step = segment.run(*state)
        finally:
            if step is not None:
                watch(segment)
        return step

    return run
