"""The paths through a function: where they part, meet again and come round."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opgauge.compiler.ir.types import I64
from opgauge.compiler.loops.control import ZERO, Block, Branch, Jump, Register
from opgauge.compiler.loops.expr import Expr
from opgauge.compiler.loops.integers import (
    at_most,
    bounds,
    integer,
    known,
    least,
    minus,
    plus,
)
from opgauge.compiler.tracer.bytecode.flow import loops_of, stored_in
from opgauge.compiler.tracer.loops import arrays, merging
from opgauge.compiler.tracer.loops.context import (
    SCALAR_FUEL,
    AlwaysSpecial,
    Checkpoint,
    Context,
    Counted,
    Line,
    Moving,
    Refused,
)
from opgauge.compiler.tracer.loops.exits import Position, Reason
from opgauge.compiler.tracer.loops.values import Cursor, Number, Option, Series
from opgauge.compiler.tracer.python.interpreter import Frame, Trace
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import describe
from opgauge.compiler.tracer.state.variables import (
    NONE,
    FunctionVariable,
    Variable,
)

# Units of work for an instruction, and for one that Python hands to NumPy or to a function.
STEP_WORK, CALL_WORK = 4, 60
# The same, to bound the time between two looks at signals: a load may miss every cache.
_SLOWEST_STEP, _SLOWEST_CALL = 12, 600
_FEW_PASSES = 16


class Edge(NamedTuple):
    """A block that is still open, and the frame as it is there."""

    block: Block
    places: list[Variable]  # the slots, then the stack
    checkpoint: Checkpoint


class Brief(NamedTuple):
    """A `while` that may do without its `pause`, if it makes at `most` so many passes."""

    pause: Branch
    most: int
    line: Line


@dataclass(eq=False)
class Head:
    span: range
    block: Block
    places: list[Variable]
    varying: list[int]  # which of the places
    problems: int  # how many the translation had met before
    counted: Counted | None = None
    # A long `for` goes in stretches, and between two goes back to `outer` to look at signals.
    outer: Head | None = None
    limit: Expr = ZERO
    brief: Brief | None = None
    came_back: bool = False


def _as_int(x: Variable) -> Expr | None:
    match x:
        case Number(options=[Option(kind, value, _)]) if kind is int and value.dtype == I64:
            return value
    return None


class Paths(Frame):
    """Takes the instructions in order, so every path to one is known by then, but for a loop's."""

    def __init__(
        self,
        cx: Context,
        function: FunctionVariable,
        slots: Sequence[Variable],
        callers: tuple[Position, ...] = (),
    ) -> None:
        assert isinstance(cx.graph, Trace)
        super().__init__(cx.graph, function, slots)
        self.cx, self.function, self.callers = cx, function, callers
        self.loops, self.span = loops_of(self.listing), range(len(self.listing.instructions))
        self.pending: dict[int, list[Edge]] = defaultdict(list)
        self.returns: list[Edge] = []
        self.heads: dict[int, Head] = {}
        self.around = cx.counted  # the caller's loop
        self.given: Series | None = None  # what the outermost `for` walks
        self._falls = True

    def here(self, dropped: Variable = NONE) -> Checkpoint:
        at = Position(self.function, self.listing, self.index, (*self.slots,), (*self.stack,))
        return Checkpoint((*self.callers, at), dropped)

    def _edge(self) -> Edge:
        cx = self.cx
        if cx.has_written:
            cx.checkpoint, cx.has_written = self.here(), False
        return Edge(cx.code.block, [*self.slots, *self.stack], cx.checkpoint)

    def _take(self, places: list[Variable]) -> None:
        count = len(self.slots)
        self.slots, self.stack = places[:count], places[count:]

    def _go(self, target: int, dropped: Variable = NONE) -> None:
        cx, source = self.cx, self.index
        if target != source + 1 or self.pending.get(target):
            self._settle()
        self.index = target
        if target not in self.span:
            cx.code.block.end, cx.has_written = cx.exit(self.here(dropped), Reason.LEFT), False
        elif target > source:
            self.pending[target].append(self._edge())
        else:
            self._come_back(self.heads[target])
        self.index = source

    def _settle(self) -> None:
        self.stack = [arrays.forced(self.cx, x) for x in self.stack]

    def _is_live(self, live: int, place: int) -> bool:
        return place >= len(self.listing.slots) or bool(live >> place & 1)

    def _arrive(self, edges: list[Edge], live: int) -> None:
        cx, code = self.cx, self.cx.code
        code.block, places, cx.checkpoint = edges[0]
        if len(edges) > 1:
            block, columns = code.meeting([x.block for x in edges]), zip(*(x.places for x in edges))
            places, varying = [], []
            for n, column in enumerate(columns):
                is_same = all(x is column[0] for x in column)
                if not is_same and self._is_live(live, n):
                    varying.append(n)
                    places.append(merging.merged(cx, block, column, is_head=False))
                else:
                    places.append(column[0] if is_same else NONE)
            for code.block, values, cx.checkpoint in edges:
                self._jump(block, [(places[n], values[n]) for n in varying])
            code.block = block
        self._take(places)
        if any(edge.checkpoint is not cx.checkpoint for edge in edges):
            cx.checkpoint = self.here()

    def _jump(self, block: Block, pairs: list[tuple[Variable, Variable]]) -> None:
        try:
            flows = dict(x for pair in pairs for x in merging.flow(self.cx, block, *pair))
        except (AlwaysSpecial, GraphBreak) as error:
            raise Refused("a variable changes its shape or kind") from error
        self.cx.code.block.end = Jump(block, tuple(flows[x] for x in block.parameters))

    def _open(self, span: range) -> None:
        cx, code = self.cx, self.cx.code
        steps = [step.name for index in span for step in self.listing.instructions[index].steps]
        weight = _SLOWEST_STEP * len(span) + _SLOWEST_CALL * steps.count("call")
        is_innermost = not any(x in span[1:] for x in self.loops)
        if steps[0] != "for_iter":
            self._open_while(span, weight, is_innermost)
            return
        if not isinstance(cursor := self.stack[-1], Cursor):
            raise Refused(f"iteration over {describe(cursor)}")
        count, stretch = cursor.series.length, SCALAR_FUEL // weight + 1
        is_tiny = is_innermost and bounds(count)[1] <= _FEW_PASSES
        # Setting up stretches costs an inner loop as much as several passes.
        seems_short = is_innermost and cx.head and cx.inputs.largest < stretch
        is_short = is_tiny or (seems_short and cx.assume(at_most(count, integer(stretch))))
        if is_short and not is_tiny:
            cx.pause_after()
        checkpoint, before, outer, limit = self.here(), code.go_on(), None, count
        if not is_short:
            carried, outer = len(cx.carried), self._head(span, is_for=True)
            limit = least(count, plus(self._cursor.position, integer(stretch)))
            cx.pause_after()
            del cx.carried[carried:]
        head = self.heads[span.start] = self._head(span, is_for=True)
        head.outer, head.limit, counter = outer, limit, self._cursor.position
        assert isinstance(counter, Register)
        head.counted = Counted(before, checkpoint, counter, count, cx.counted)

    def _open_while(self, span: range, weight: int, is_innermost: bool) -> None:
        cx, entering = self.cx, self.slots.copy()
        steps, most = cx.lessons.steps, SCALAR_FUEL // weight
        counts = any(steps.get(self._key(n)) for n in range(len(entering)))
        if may_be_short := is_innermost and counts and cx.inputs.largest < most and cx.may_assume():
            cx.pause_after()
        checkpoint, before = self.here(), cx.code.go_on()
        head = self.heads[span.start] = self._head(span, is_for=False)
        for n in head.varying:
            step, register = steps.get(self._key(n)), _as_int(head.places[n])
            if step and isinstance(register, Register) and (start := _as_int(cx.read(entering[n]))):
                cx.moving[register] = Moving(before, checkpoint, start, step)
        cx.pause_after()
        if may_be_short:
            assert isinstance(head.block.end, Branch)
            head.brief = Brief(head.block.end, most, cx.line)

    def _end_pass(self, head: Head, values: list[Variable]) -> None:
        """Of a `while`. If each pass moves along a short axis, it need not look at signals."""
        cx, steps, passed = self.cx, self.cx.lessons.steps, set(self.cx.code.block.ancestors())
        for n in head.varying:
            old, new = _as_int(head.places[n]), _as_int(values[n])
            step = known(minus(new, old)) if old and new else None
            if steps.get(key := self._key(n), step) != step or abs(step or 0) > _FEW_PASSES:
                step = None
            cx.lessons.are_new |= steps.get(key) != step
            steps[key] = step
        if (brief := head.brief) is None:
            return
        head.block.end, head.brief = brief.pause, None
        movers = (cx.moving.get(x) for x in head.block.parameters)
        for moving in filter(None, movers):
            sizes = [size for block, size in moving.limits if block in passed]
            if sizes:
                cx.line, is_short = brief.line, at_most(sizes[0], integer(brief.most))
                cx.assume_before(moving.before, moving.checkpoint, is_short)
                head.block.end, head.brief = brief.pause.other, brief
                return

    @property
    def _cursor(self) -> Cursor:
        cursor = self.stack[-1]
        assert isinstance(cursor, Cursor)
        return cursor

    def _key(self, place: int) -> Hashable:
        return *(at.index for at in self.callers), self.listing.code, self.index, place

    def _head(self, span: range, is_for: bool) -> Head:
        """A block with a parameter for whatever a pass may change."""
        cx, live = self.cx, self.listing.live[span.start]
        block, entering = cx.code.new_block(cx.code.block), [*self.slots, *self.stack]
        places, varying = entering.copy(), [len(entering) - 1] * is_for
        for slot in dict.fromkeys(stored_in(self.listing, span)):
            if self._is_live(live, slot):
                varying.append(slot)
            else:
                places[slot] = NONE
        for n in varying:
            samples = cx.lessons.carried.get(self._key(n), [])
            places[n] = merging.merged(cx, block, [entering[n], *samples], is_head=True)
        self._jump(block, [(places[n], entering[n]) for n in varying])
        cx.code.block = cx.head = block
        self._take(places.copy())
        cx.checkpoint = self.here()
        return Head(span, block, places, varying, len(cx.problems))

    def _come_back(self, head: Head) -> None:
        cx, values = self.cx, self._edge().places
        if head.block not in cx.code.block.ancestors():
            raise Refused("a loop is entered in its middle")
        head.came_back = True
        if head.counted is None:
            self._end_pass(head, values)
        try:
            self._jump(head.block, [(head.places[n], values[n]) for n in head.varying])
        except merging.Wider:
            for n in head.varying:
                cx.lessons.carried.setdefault(self._key(n), [])
                if not isinstance(values[n], Cursor):
                    cx.lessons.carried[self._key(n)].append(values[n])
            cx.lessons.are_new = True

    def _counted(self) -> Counted | None:
        """The innermost loop, if it is a `for` of which every pass comes to this instruction."""
        head = next((x for x in reversed(self.heads.values()) if self.index in x.span), None)
        if head is None:
            return None if self.pending or self.returns else self.around
        is_skipped = head.came_back or any(target in head.span for target in self.pending)
        return None if is_skipped else head.counted
