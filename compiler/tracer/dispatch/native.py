"""A native loop as a segment: its guards, its call, and how Python goes on from each way out."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import compress, takewhile
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from opgauge.compiler.ir import Array
from opgauge.compiler.ir.collector import collector_paused
from opgauge.compiler.loops.control import ZERO
from opgauge.compiler.runtime import procedures
from opgauge.compiler.runtime.procedures import Run, Setting
from opgauge.compiler.tracer.bytecode.decoding import Listing
from opgauge.compiler.tracer.bytecode.flow import constant_slots, loops_of
from opgauge.compiler.tracer.bytecode.resume import resumable, resumed, same_line
from opgauge.compiler.tracer.dispatch.aliasing import guard_by
from opgauge.compiler.tracer.dispatch.segments import Loop, Segment, errors_are_quiet
from opgauge.compiler.tracer.loops import series
from opgauge.compiler.tracer.loops.context import AlwaysSpecial, Context, Lessons, Refused
from opgauge.compiler.tracer.loops.exits import Exit, Reason
from opgauge.compiler.tracer.loops.values import NUMBER_KINDS, Cursor
from opgauge.compiler.tracer.loops.walker import LoopTrace, Walker
from opgauge.compiler.tracer.state import layouts
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.variables import NULL

if TYPE_CHECKING:
    from opgauge.compiler.tracer.dispatch.session import Point

MAX_TRANSLATIONS = 8
# Of source. LLVM takes about half a second for so many, and Numba several.
MAX_LINES = {"cpu": 7000, "numba": 500}
# Rough nanoseconds: for going in and out, for a log of appends, and Python's for a unit of work.
ENTRY_COST, LOG_COST, UNIT_GAIN = 5000, 4000, 0.5
# As plain numbers, since an enum is slow to look into.
_SPECIAL, _UNSUITED, _REASONS = int(Reason.SPECIAL), int(Reason.UNSUITED), len(Reason)
_resumable = lru_cache(maxsize=256)(resumable)


def translate(
    point: Point, function: FunctionType, state: Sequence[object], end: ExitStack
) -> Context:
    """Raises `Refused` if the loop is better left to graphs and Python."""
    lessons = Lessons(point.routine.session.wrong_lines)
    for _ in range(MAX_TRANSLATIONS):
        lessons.are_new = False
        cx = _translate_once(point, function, state, lessons, end)
        arrays = cx.inputs.arrays
        if cx.writes and len(arrays) > 1:
            apart = _are_apart(*(x.value for x in arrays))
            guard_by(
                cx.graph, [(x.tracker, x.value) for x in arrays], _are_apart if apart else _meet
            )
            lessons.are_new |= apart != lessons.apart
            lessons.apart = apart
        if not lessons.are_new:
            return cx
    raise Refused("the types of its variables do not settle")


def _are_apart(*arrays: Array) -> bool:
    return not layouts.overlapping(*arrays)


def _meet(*arrays: Array) -> bool:
    return not _are_apart(*arrays)


def _translate_once(
    point: Point, function: FunctionType, state: Sequence[object], lessons: Lessons, end: ExitStack
) -> Context:
    listing, (own, places) = point.routine.listing, point.variables(function, state)
    graph = LoopTrace(listing.code, function.__globals__, point.policy, point.history)
    defaults = range(listing.code.co_argcount)[::-1][: len(function.__defaults__ or ())]
    steady = constant_slots(listing).union(defaults)
    fixed = {graph.name(places[n].tracker) for n in steady if point.filled[n]}
    cx, count = Context(graph, lessons, fixed, point.routine.session.judge), len(listing.slots)
    end.callback(cx.release)
    walker = Walker(cx, own, places[:count])
    walker.stack, walker.index = places[count:], point.index
    walker.span = loops_of(listing)[point.index]
    cx.start = cx.checkpoint = walker.here()
    cx.line = listing.code, walker.instruction.line
    try:
        if any(step.name == "for_iter" for step in walker.instruction.steps):
            walker.given = series.of_iterator(cx, places[-1], _enumerates(listing, point.index))
            walker.stack[-1] = Cursor(walker.given, ZERO)
        walker.run()
    except (GraphBreak, AlwaysSpecial) as error:
        raise Refused(str(error)) from error
    if not walker.heads[point.index].came_back or graph.statements or graph.effects:
        raise Refused("no pass of it comes to an end")
    cx.charge_blocks()
    return cx


def _enumerates(listing: Listing, head: int) -> bool:
    """Whether a `for` itself calls `enumerate`, so that nothing else has its iterator."""
    line = listing.instructions[head].line
    before = takewhile(lambda x: x.line >= line, listing.instructions[head - 1 :: -1])
    return any(("load_global", "enumerate") in each.steps for each in before)


@collector_paused()
def loop_segment(point: Point, function: FunctionType, state: Sequence[object]) -> Segment:
    target, code = point.routine.session.target.name, point.routine.code
    with ExitStack() as end:
        cx = translate(point, function, state, end)
        source = procedures.source_of(cx.code, target)
        if source.count("\n") > MAX_LINES[target]:
            raise Refused("it is too long")
        guards = [text for name, text in dict.fromkeys(cx.graph.checks) if name is None]
        runner = _Runner(point, cx, procedures.load(source, target))
    loop = Loop(code.co_filename, point.routine.listing.instructions[point.index].line, source)
    return Segment(
        runner, None, lambda: list(map(point.history.spell, guards)), None, 0, False, loop
    )


def for_alike(
    segment: Callable[..., Any], state: Sequence[object], sizes: bool
) -> Callable[..., Any]:
    """`segment`, but only for the kinds of object that a native loop was refused for."""
    tests, bound = ["True"], dict[str, Any](segment=segment)
    for n, x in enumerate(state):
        if type(x) is np.ndarray:
            bound[f"k{n}"], bound["array"] = x.dtype, np.ndarray
            tests.append(f"type(s[{n}]) is array and s[{n}].dtype == k{n}")
            tests += [f"s[{n}].size >= {x.size // 2}"] * sizes
        elif type(x) not in NUMBER_KINDS:
            bound[f"k{n}"] = type(x)
            tests.append(f"type(s[{n}]) is k{n}")
    source = f"lambda f, *s: segment(f, *s) if {' and '.join(tests)} else None"
    alike: Callable[..., Any] = eval(compile(source, __file__, "eval"), bound)
    return alike


class _Runner:
    def __init__(self, point: Point, cx: Context, native: Callable[[int], None]) -> None:
        self.point, self.native, self.is_stale = point, native, False
        self.exits, self.assumptions = cx.exits, cx.assumptions
        self.cost = ENTRY_COST + LOG_COST * bool(cx.appends)
        formats, names = zip(*cx.inputs.words)
        lines = list(map(str, dict.fromkeys(cx.graph.checks)))
        lines += ["names = locals()", f"return pack({', '.join(names)}), names"]
        scope = dict(cx.graph.history.constants.values())
        scope["pack"] = struct.Struct("".join(formats)).pack
        header = f"def enter({', '.join(['fn', *point.parameters])}):\n try:"
        exec("\n  ".join([header, *lines]) + "\n except Exception: return", scope)
        self.enter = scope["enter"]
        arrays = [cx.graph.name(x.tracker) for x in cx.inputs.arrays]
        requests = [script.run for script in cx.requests]
        self.setting = Setting(
            cx.code.words_below, arrays, requests, self.enter, cx.appends, cx.log
        )

    def __call__(self, *state: Any) -> Any:
        if self.is_stale or (entered := self.enter(*state)) is None:
            return None
        if not errors_are_quiet():
            return self.point.in_python, state[1:], 0
        run, error = Run(self.setting, entered[0], entered[1], state), None
        try:
            self.native(run.address)
        except BaseException as raised:
            if not run.has_left:
                raise
            error = raised
        exit, reason, work = run.finish()
        if reason == _UNSUITED and error is None:
            return None
        if reason >= _REASONS:
            self.point.routine.session.wrong_lines.add(self.assumptions[reason - _REASONS])
            self.is_stale = True
        point, state = self._go_on(run, self.exits[exit], error, reason == _SPECIAL)
        return point, state, work * UNIT_GAIN - self.cost

    def _go_on(
        self, run: Run, exit: Exit, error: BaseException | None, in_python: bool
    ) -> tuple[Point, tuple[object, ...]]:
        """Functions that were inlined finish in CPython, the innermost first."""
        returned: list[object] = []
        frames = exit.script.run(run)
        while True:
            function, *places = frames.pop()
            listing, index = exit.places[len(frames)]
            if error is not None:
                instruction = listing.instructions[index]
                error = _passed_through(listing, instruction.line, error)
                depth = instruction.handler.depth if instruction.handler else 0
                places = [*places[: len(listing.slots) + depth], error]
            elif returned:
                index, places = index + 1, places + returned
            filled = tuple([x is not NULL for x in places])
            state, raising = tuple(compress(places, filled)), error is not None
            if not frames:
                break
            try:
                code = _resumable(listing, index, filled, raising)
                returned, error = [resumed(code, function, state)()], None
            except BaseException as raised:
                returned, error = [], raised
        point = self.point.routine.point(index, filled, (), in_python or raising, raising)
        if not point.segments:  # what a loop leaves is likely to be another number next time
            changed = zip(point.parameters, state)
            point.history.varying.update(
                name
                for name, x in changed
                if x is not run.names.get(name) and type(x) in NUMBER_KINDS
            )
        return point, state


def _passed_through(listing: Listing, line: int, error: BaseException) -> BaseException:
    """Adds a line of the user's to the traceback."""

    def throw(error: BaseException) -> BaseException:
        try:
            raise error
        except BaseException:
            return error

    user, own = listing.code, throw.__code__
    code = own.replace(
        co_filename=user.co_filename,
        co_name=user.co_name,
        co_qualname=user.co_qualname,
        co_firstlineno=line,
        co_linetable=same_line(own.co_code),
    )
    result: BaseException = FunctionType(code, globals())(error)
    return result
