"""Translating a loop's bytecode, every path of it, with the functions that it calls."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType

from opgauge.compiler.loops.control import ONE
from opgauge.compiler.loops.expr import FALSE, TRUE
from opgauge.compiler.loops.integers import plus
from opgauge.compiler.tracer.bytecode import primitives
from opgauge.compiler.tracer.bytecode.decoding import Apply, Branch, Call, Literal
from opgauge.compiler.tracer.loops import arrays, calls
from opgauge.compiler.tracer.loops.context import (
    AlwaysSpecial,
    Checkpoint,
    Refused,
)
from opgauge.compiler.tracer.loops.creation import is_list, is_none
from opgauge.compiler.tracer.loops.exits import Reason, finished
from opgauge.compiler.tracer.loops.paths import CALL_WORK, STEP_WORK, Edge, Paths
from opgauge.compiler.tracer.loops.values import (
    Array,
    Cursor,
    Made,
    Number,
    Series,
    Unbound,
    either,
)
from opgauge.compiler.tracer.numpy.elementwise import IN_PLACE
from opgauge.compiler.tracer.python import calls as python_calls
from opgauge.compiler.tracer.python.interpreter import MAX_DEPTH, Trace, split_call
from opgauge.compiler.tracer.state.breaks import GraphBreak, Retrace
from opgauge.compiler.tracer.state.factory import describe, literal
from opgauge.compiler.tracer.state.variables import (
    NONE,
    NULL,
    FunctionVariable,
    GeneratorVariable,
    MethodVariable,
    TupleVariable,
    Variable,
)

# Beyond these, the code is sure to be too long to compile.
MAX_STEPS, MAX_SWEEPS = 3000, 64
_STEPS = {"constant", "null", "pop", "copy", "swap", "load", "store", "load_deref", "load_global"}
_STEPS |= {"apply", "call", "branch", "jump", "for_iter", "return"}


class _Ended(Retrace):
    """No path comes back from a call."""


class LoopTrace(Trace):
    """Holds the guards. A call to a Python function comes back to the walker that made it."""

    walker: Walker

    def call(
        self, callee: Variable, args: Sequence[Variable], kwargs: Mapping[str, Variable]
    ) -> Variable:
        raise GraphBreak("a property is not modelled here")

    def inline(self, function: FunctionVariable, values: Sequence[Variable]) -> Variable:
        return self.walker.inline(function, values)


class Walker(Paths):
    """A method `do_<name>` translates the step of that name."""

    graph: LoopTrace

    def run(self) -> None:
        cx, clean = self.cx, self.here()
        self.pending[self.index].append(self._edge())
        for index in self.span:
            if edges := self.pending.pop(index, None):
                self.index = index
                self._arrive(edges, self.listing.live[index])
                cx.line, cx.counted = (self.listing.code, self.instruction.line), self._counted()
                if index in self.loops:
                    self._open(self.loops[index])
                if not any(map(arrays.is_pending, self.stack)):
                    clean = self.here()
                self._perform(clean)
        for head in self.heads.values():
            if not head.came_back and cx.problems[head.problems :]:
                raise Refused(cx.problems[head.problems])

    def _perform(self, clean: Checkpoint) -> None:
        """What is not modelled ends the path, at the last place where Python can take over."""
        cx, block = self.cx, self.cx.code.block
        length, checkpoint, self._falls = len(block.statements), cx.checkpoint, True
        cx.steps += 1
        cx.work[block] += STEP_WORK
        if cx.steps > MAX_STEPS or cx.sweeps > MAX_SWEEPS:
            raise Refused("it is too long")
        try:
            for name, arg in self.instruction.steps:
                getattr(self, f"do_{name}" if name in _STEPS else "do_unsupported")(arg)
            if self._falls:
                self._go(self.index + 1)
        except _Ended:
            pass
        except (Refused, AssertionError):
            raise
        except Exception as error:
            if cx.has_written or cx.checkpoint is not checkpoint:
                raise Refused(str(error)) from error
            del block.statements[length:]
            cx.problems.append(f"line {self.instruction.line}: {error!r}")
            is_special = isinstance(error, AlwaysSpecial)
            block.end = cx.exit(clean, Reason.SPECIAL if is_special else Reason.LEFT)

    def do_for_iter(self, _: int) -> None:
        code, cursor, target = self.cx.code, self._cursor, self.instruction.target
        assert target is not None
        head, at, self._falls = self.heads.get(self.index), cursor.position, False
        body, code.block = code.fork(at < (head.limit if head else cursor.series.length))
        if head and head.outer:
            code.block, done = code.fork(at < cursor.series.length, is_rare=True)
            self.cx.pause_after(0)
            values = [*self.slots, *self.stack]
            self._jump(head.outer.block, [(head.outer.places[n], values[n]) for n in head.varying])
            code.block = done
        self.stack.pop()
        self._go(target, Made(finished, (cursor,)) if cursor.series is self.given else NONE)
        code.block = body
        try:
            self.stack += [Cursor(cursor.series, plus(at, ONE)), cursor.series.item(at)]
        except (GraphBreak, AlwaysSpecial) as error:
            raise Refused(str(error)) from error
        self._go(self.index + 1)

    def do_pop(self, _: None) -> None:
        if isinstance(x := self.stack[-1], Cursor) and x.series is self.given:
            self.cx.code.block.end = self.cx.exit(self.here(), Reason.LEFT)
            raise _Ended
        self.stack.pop()

    def do_jump(self, _: None) -> None:
        assert self.instruction.target is not None
        self._falls = False
        self._go(self.instruction.target)

    def do_branch(self, step: Branch) -> None:
        cx, target = self.cx, self.instruction.target
        assert target is not None
        test = (is_none if step.on_none else calls.truth)(cx.read(self.stack[-1]))
        taken = test if step.when else ~test
        self._settle()
        stack, self._falls = self.stack, False
        ways = [(self.index + 1, stack[:-1]), (target, stack if step.keeps else stack[:-1])]
        if taken in (TRUE, FALSE):
            ways, blocks = [ways[taken is TRUE]], [cx.code.block]
        else:
            blocks = list(cx.code.fork(taken)[::-1])
        for cx.code.block, (index, self.stack) in zip(blocks, ways):
            self._go(index)

    def do_return(self, _: None) -> None:
        if not self.callers:
            raise GraphBreak("the function returns")
        self._settle()
        self.returns.append(self._edge()._replace(places=[self.stack[-1]]))
        self._falls = False

    def do_load(self, slot: int) -> None:
        super().do_load(slot)
        if isinstance(x := self.stack[-1], Number) and any(y.kind is Unbound for y in x.options):
            if len(x.options) == 1:
                raise AlwaysSpecial
            self.cx.require(~next(y.when for y in x.options if y.kind is Unbound))
            self.stack[-1] = either(y for y in x.options if y.kind is not Unbound)

    def _kept(self, x: Variable) -> Variable:
        if (isinstance(x, Series) and x.is_iterator) or is_list(x):
            raise GraphBreak("an iterator or a list is kept")
        return arrays.forced(self.cx, x)

    def do_store(self, slot: int) -> None:
        self.slots[slot] = self._kept(self.stack.pop())

    def do_copy(self, depth: int) -> None:
        self.stack[-depth] = self._kept(self.stack[-depth])
        super().do_copy(depth)

    def do_apply(self, step: Apply) -> None:
        cx = self.cx
        if step.function is primitives.build_tuple:
            self.stack.append(TupleVariable(tuple(map(self._kept, self._pop(step.pops)))))
            return
        if step.function is primitives.build_list:
            items = (x if is_list(x) else self._kept(x) for x in self._pop(step.pops))
            self.stack.append(Made(step.function, tuple(items)))
            return
        if (handler := calls.FUNCTIONS.get(step.function)) is None:
            raise GraphBreak(f"{step.function.__name__} is not modelled here")
        operands = [
            literal(x.value) if isinstance(x, Literal) else cx.read(self.stack[x])
            for x in step.operands
        ]
        self._pop(step.pops)
        if step.results == 0 or step.function in IN_PLACE:
            self._settle()
        cx.work[cx.code.block] += CALL_WORK * any(isinstance(x, Array) for x in operands)
        result = handler(cx, *operands)
        results = [result] if step.results is None else list(getattr(result, "items", ()))
        if step.null is not None:
            results.insert(step.null, NULL)
        self.stack += results

    def do_call(self, step: Call) -> None:
        cx = self.cx
        callee, args, kwargs = split_call(step, self._pop(step.arguments + 2))
        callee = cx.read(callee)
        if calls.method_name(callee) != "append":  # Python still has to make those objects
            cx.work[cx.code.block] += CALL_WORK
        if step.starred or getattr(callee, "value", None) is iter:
            raise GraphBreak("this call is not modelled here")
        if handler := calls.handler_of(callee):
            if "out" in kwargs or calls.method_name(callee) in ("fill", "append"):
                self._settle()
            named = {name: cx.read(x) for name, x in kwargs.items()}
            self.stack.append(handler(cx, *map(cx.read, args), **named))
            return
        is_method = isinstance(callee, MethodVariable) and not isinstance(callee.function, str)
        if not is_method and type(getattr(callee, "value", None)) is not FunctionType:
            raise GraphBreak(f"a call of {describe(callee)}")
        self._settle()
        self.graph.walker, named = self, {name: self._kept(x) for name, x in kwargs.items()}
        result = python_calls.call(self.graph, callee, list(map(self._kept, args)), named)
        if isinstance(result, GeneratorVariable):
            raise GraphBreak("a generator is made")
        self.stack.append(result)

    def inline(self, function: FunctionVariable, values: Sequence[Variable]) -> Variable:
        cx, code, callers = self.cx, function.code, self.here().frames
        is_recursive = any(at.listing.code is code for at in callers) or len(callers) > MAX_DEPTH
        if is_recursive or code.co_cellvars or code.co_flags & inspect.CO_VARKEYWORDS:
            raise GraphBreak(f"{code.co_name} is not inlined here")
        callee = Walker(cx, function, values, callers)
        callee.index = callee.listing.first
        callee.run()
        if not callee.returns:
            raise _Ended
        return self._returned(callee.returns)

    def _returned(self, edges: list[Edge]) -> Variable:
        """The paths out of a callee meet at the instruction after the call."""
        places = [*self.slots, *self.stack]
        self.index += 1
        self._arrive([x._replace(places=places + x.places) for x in edges], -1)
        self.index -= 1
        return self.stack.pop()
