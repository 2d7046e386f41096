"""The state of one translation: the code so far, and where to go when a check fails."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from itertools import takewhile
from types import CodeType
from typing import Any

from opgauge.compiler.ir.types import I32, I64, DType
from opgauge.compiler.loops.control import (
    ONE,
    WORD,
    ZERO,
    Block,
    Invoke,
    Jump,
    Procedure,
    Register,
    word,
)
from opgauge.compiler.loops.expr import FALSE, TRUE, Expr, select
from opgauge.compiler.loops.integers import (
    at_most,
    at_pass,
    below,
    bounds,
    integer,
    known,
    minus,
    plus,
    set_in,
    times,
)
from opgauge.compiler.runtime.procedures import Append, Request, Run, Word
from opgauge.compiler.tracer.loops.exits import RUN, Exit, Position, Reason, Saver, Script
from opgauge.compiler.tracer.loops.inputs import Inputs
from opgauge.compiler.tracer.loops.values import (
    Array,
    Made,
    Memory,
    dense_strides,
    number,
    size_of,
    whole,
)
from opgauge.compiler.tracer.state.breaks import Retrace
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.variables import ConstantVariable, Variable

# From this size on, a graph's kernels, which are fused and use every core, do better.
LARGE = 2**15
MAX_WRONG_LINES = 2
# Signals are looked at after this much work. A unit is what NumPy takes for one element.
FUEL = 4_000_000
SCALAR_FUEL = 6 * FUEL  # native code gains far more on Python's instructions than on NumPy's loops
_NEAR, _FAR = 1024, integer(2**62)
_NUMPY_CALL = integer(1000)  # in units of work

Line = tuple[CodeType, int]
# Takes a reduction, its arguments and keywords, and an array that holds its result.
Judge = Callable[[Any, tuple[Any, ...], dict[str, Any], Any], None]


class Refused(Retrace):
    """The loop is left to the tracer. With `for_now`, its next pass may well be accepted."""

    def __init__(self, reason: str, *, is_large: bool = False, for_now: bool = False) -> None:
        super().__init__(reason)
        self.is_large, self.for_now = is_large, for_now


class AlwaysSpecial(Retrace):
    """This instruction is for Python on every run that reaches it."""


@dataclass
class Lessons:
    """What earlier passes over a loop have found. It is translated until they find no more."""

    wrong: set[Line]  # lines on which an index was negative, or a slice was cut short
    carried: dict[Hashable, list[Variable]] = field(default_factory=dict)
    steps: dict[Hashable, int | None] = field(default_factory=dict)  # None if not always the same
    apart: bool = True
    are_new: bool = False


@dataclass(eq=False)
class Checkpoint:
    """Where Python can go on from, since nothing has been written since. The outermost is first."""

    frames: tuple[Position, ...]
    dropped: Variable = ConstantVariable(None)  # noqa: RUF009
    block: Block | None = None


@dataclass(eq=False)
class Counted:
    """A `for` loop, before which checks can be made for all its passes."""

    before: Block
    checkpoint: Checkpoint
    counter: Register
    count: Expr
    outer: Counted | None  # the loop around it, if all its passes come here


@dataclass(eq=False)
class Moving:
    """An int that changes by the same `step` on each pass of a `while`."""

    before: Block
    checkpoint: Checkpoint
    start: Expr
    step: int
    # Where it is used as an index, and the size of that axis.
    limits: list[tuple[Block, Expr]] = field(default_factory=list)


class Context:
    def __init__(
        self, graph: FunctionGraph, lessons: Lessons, fixed: set[str], judge: Judge | None
    ) -> None:
        self.judge = judge
        self.graph, self.lessons, self.code = graph, lessons, Procedure()
        self.code.reserve(len(Word))
        self.inputs = Inputs(graph, self.code, fixed, lessons.apart)
        self.read = self.inputs.read
        self._ask = self.inputs.add(Run.ASK), self.code.read(word(Word.RUN))
        self._entry = self.code.go_on()
        self.code.go_on()
        self.start = self.checkpoint = Checkpoint(())
        self.has_written = self.writes = False  # since the checkpoint, and anywhere
        self.line: Line = graph.code, 0
        self.counted: Counted | None = None  # the innermost loop, if all its passes come here
        self.head: Block | None = None  # of the loop that was entered last
        self.carried: list[Register] = []  # the identities of arrays that go from pass to pass
        self.moving: dict[Expr, Moving] = {}
        self.exits: list[Exit] = []
        self.assumptions: list[Line] = []
        self.requests: list[Script] = []
        self.appends: list[Append] = []
        self.log = 0  # the first of its words, if there are appends
        self.problems: list[str] = []  # why paths were left to Python
        self.steps = self.sweeps = 0
        self.work = Counter[Block]()  # what Python would take for the instructions of each
        self._when = TRUE
        self._paused_in: Block | None = None

    def release(self) -> None:
        """Breaks the cycles that would keep the arguments alive until a garbage collection."""
        for part in (self.graph, self.inputs, self):
            vars(part).clear()

    def exit(self, checkpoint: Checkpoint, reason: Expr | int) -> Jump:
        code = self.code
        if checkpoint.block is None:
            with code.at(block := code.new_block(None)):
                save, checkpoint.block = Saver(self.graph, code), block
                code.write(word(Word.REASON), block.parameter(I64))
                code.write(word(Word.EXIT), integer(len(self.exits)))
                code.write(word(Word.SPENT), code.spend(ZERO))
                self.exits.append(save.exit(checkpoint.frames, checkpoint.dropped))
        return Jump(checkpoint.block, (reason if isinstance(reason, Expr) else integer(reason),))

    @contextmanager
    def only_if(self, condition: Expr) -> Iterator[None]:
        """Checks inside count only where `condition` holds."""
        outer, self._when = self._when, self._when & condition
        try:
            yield
        finally:
            self._when = outer

    def require(self, condition: Expr, reason: Expr | int = Reason.SPECIAL) -> None:
        assert not self.has_written
        if (condition := condition | ~self._when) is FALSE:
            raise AlwaysSpecial
        if not self.code.knows(condition):
            self.code.require(condition, self.exit(self.checkpoint, reason))

    def assume(self, condition: Expr) -> bool:
        """Whether code may rely on what usually holds. If it fails, the loop is compiled anew."""
        if condition is FALSE or not self.may_assume():
            return self.code.knows(condition)
        self.require(condition, self._assumption())
        return True

    def may_assume(self) -> bool:
        return self.line not in self.lessons.wrong and len(self.lessons.wrong) <= MAX_WRONG_LINES

    def _assumption(self) -> int:
        if self.line not in self.assumptions:
            self.assumptions.append(self.line)
        return len(Reason) + self.assumptions.index(self.line)

    def position(self, index: Expr, size: Expr) -> Expr:
        """An index as Python takes it."""
        low, high = bounds(index)
        wrapped = select(index < 0, index + size, index) if low < 0 else index
        # As in `a[i - 1]`, with `i` from 0. That may well be meant to wrap around.
        is_near_zero = -_NEAR < low < 0
        if high < 0:
            index = plus(index, size)
        elif is_near_zero and self.counted and set_in(index) < self.counted.counter.block:
            index = wrapped
        if self._holds_throughout(index, size) or self._holds_on_one_side(index, size):
            return index
        if low < 0 <= high and not is_near_zero and self.assume(below(index, size)):
            return index
        index = index if high < 0 else wrapped
        self.require(below(index, size))
        return index

    def _holds_throughout(self, index: Expr, size: Expr) -> bool:
        """An index that moves by a fixed step is checked once, for the first and last pass."""
        loop, code = self.counted, self.code
        if code.knows(below(index, size)):
            return True
        if loop is None or not self.may_assume() or not self._check_before(loop, index, size):
            return False
        code.block.required.add(below(index, size))
        return True

    def _check_before(self, loop: Counted, index: Expr, size: Expr, unless: Expr = FALSE) -> bool:
        """The check moves out of as many loops as it can. It does not count if `unless` holds."""
        if max(set_in(size), set_in(unless)) >= loop.counter.block:
            return False
        first, second, last = (
            at_pass(index, loop.counter, n) for n in (ZERO, ONE, minus(loop.count, ONE))
        )
        if not (first and second and last):
            return False
        may_wrap = bounds(index) == WORD and known(minus(second, first)) not in (-1, 0, 1)
        is_outside = FALSE in (below(first, size), below(last, size))
        if may_wrap or is_outside or (self.inputs.evaluate(first) or 0) < 0:
            return False
        unless |= at_most(loop.count, ZERO)
        for end in dict.fromkeys([first, last]):
            if not (loop.outer and self._check_before(loop.outer, end, size, unless)):
                self.assume_before(loop.before, loop.checkpoint, below(end, size) | unless)
        return True

    def assume_before(self, block: Block, checkpoint: Checkpoint, condition: Expr) -> None:
        with self.code.at(block):
            if not self.code.knows(condition):
                self.code.require(condition, self.exit(checkpoint, self._assumption()))

    def _holds_on_one_side(self, index: Expr, size: Expr) -> bool:
        """In a `while`, an index that only falls or only rises can leave the axis at one end."""
        for register in sorted(index.leaves & self.moving.keys(), key=lambda x: x.serial):
            moving = self.moving[register]
            first, second = (at_pass(index, register, plus(moving.start, n)) for n in (ZERO, ONE))
            is_steady = set_in(size) < register.block and self.may_assume()
            if first and second and is_steady and minus(second, first) is ONE:
                ends = (ZERO, _FAR) if moving.step > 0 else (minus(ZERO, _FAR), minus(size, ONE))
                starts_inside = at_most(ends[0], first) & at_most(first, ends[1])
                if starts_inside is FALSE or self.inputs.evaluate(starts_inside) == 0:
                    return False
                self.assume_before(moving.before, moving.checkpoint, starts_inside)
                self.require(index < size if moving.step > 0 else index >= 0, self._assumption())
                self.code.block.required.add(below(index, size))
                moving.limits.append((self.code.block, size))
                return True
        return False

    def wrote(self) -> None:
        self.has_written = self.writes = True

    def invoke(self, function: Expr, *arguments: Expr) -> Expr:
        self.code.add(Invoke(result := self.code.register(I32), function, arguments))
        return result

    def ask(self, request: int, *arguments: Expr, refusal: Reason = Reason.SPECIAL) -> None:
        """Calls back into Python, which may raise, or say that the loop cannot go on."""
        for n, value in enumerate([integer(request), *arguments]):
            self.code.write(word(Word.REQUEST + n), value)
        answer = self.invoke(*self._ask)
        self.require(answer > 0, select(answer < 0, integer(Reason.RAISED), integer(refusal)))

    def call_back(self, call: Made) -> None:
        self.requests.append(Saver(self.graph, self.code).call(call))
        self.ask(len(Request) + len(self.requests) - 1)

    def charge_blocks(self) -> None:
        """Comes last. Each block counts its own work, so a branch that is skipped adds none."""
        for block, work in self.work.items():
            with self.code.at(block):
                self.code.spend(integer(work))

    def pause_after(self, limit: int = SCALAR_FUEL) -> None:
        """Lets Python have a turn, if so much work has been done since its last."""
        total = self.code.spend(ZERO)
        with self.code.rarely(total > limit):
            self.ask(Request.PAUSE, total, refusal=Reason.LEFT)
            self.code.spend(-total)

    def work_on(self, shape: Sequence[Expr], cost: int = 1) -> None:
        """Comes before each operation on arrays."""
        size, self.sweeps = times(size_of(shape), integer(cost)), self.sweeps + 1
        if (now := self.inputs.evaluate(size)) is not None:
            if now > LARGE:
                raise Refused("its arrays are large", is_large=True)
            with self.code.at(self._entry):
                if not self.code.knows(is_small := at_most(size, integer(LARGE))):
                    self.code.require(is_small, self.exit(self.start, Reason.UNSUITED))
        since = takewhile(lambda block: block is not self.head, self.code.block.ancestors())
        self.code.spend(plus(size, _NUMPY_CALL))
        if now is None or self._paused_in not in list(since):  # once in a pass is enough
            self._paused_in = self.code.block
            self.pause_after(FUEL)

    def allocate(self, dtype: DType, shape: Sequence[Expr]) -> Array:
        """Each place in the code has its own buffers, and takes one that is not being carried."""
        code, passed = self.code, {block.number for block in self.code.block.ancestors()}
        carried = [x for x in self.carried if x.block in passed]
        count = len(carried) + 1
        first = code.reserve(2 * count)  # for each buffer, its address and its size
        entry = integer(first)
        for other in range(first + 2, first + 2 * count, 2):
            is_taken = reduce(operator.or_, (x.eq(-entry) for x in carried))
            entry = select(is_taken, integer(other), entry)
        for extent in shape if len(shape) > 1 else ():
            self.require(at_most(extent, integer(2 ** (56 // len(shape)))))
        self.require(at_most(size := size_of(shape), integer(2**56)))
        needed = times(size, integer(dtype.itemsize))
        with code.rarely(code.read(word(plus(entry, ONE))) <= needed):
            self.ask(Request.GROW, entry, needed)
        identity = minus(ZERO, entry)
        memory = Memory(code.read(word(entry)), identity, tuple(shape), dense_strides(shape))
        return self.holder(dtype, memory)

    def holder(self, dtype: DType, memory: Memory) -> Array:
        sizes = (number(int, x) for x in (memory.identity, *memory.shape))
        return whole(Made(Run.array, (RUN, ConstantVariable(dtype), *sizes)), dtype, memory)
