"""A sweep as LLVM loops: whole vectors first, then what is left, under a mask or one by one."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from opgauge.compiler.codegen.llvm import memory
from opgauge.compiler.codegen.llvm.scalars import emit_formula, emit_scalar
from opgauge.compiler.codegen.llvm.writer import (
    Function,
    Reg,
    constant,
    integer,
    integers,
    memory_type,
)
from opgauge.compiler.ir.types import BOOL
from opgauge.compiler.loops.arithmetic import DOT, SUM
from opgauge.compiler.loops.control import LANE, Register, Sweep
from opgauge.compiler.loops.expr import Expr, placeholder, walk
from opgauge.compiler.loops.integers import bounds, known

# A fold keeps this many vectors going at once, since each step has to wait for the one before.
ACCUMULATORS = 4
# Elements that lie apart are moved one by one, so wide vectors of them gain nothing.
STRIDED_LANES = 4
_AS_IT_IS = '!{!"llvm.loop.unroll.disable"}, !{!"llvm.loop.isvectorized", i32 1}'

Totals = list[Reg]


class Sweeper:
    def __init__(
        self, out: Function, sweep: Sweep, outside: Callable[[Expr], Reg], vector_bytes: int
    ) -> None:
        self.out, self.sweep = out, sweep
        self.folds_lanes = isinstance(sweep.target, Register)
        changing = {LANE, *(counter for counter, _ in sweep.over)}
        roots = [sweep.extent, sweep.value, *(extent for _, extent in sweep.over)]
        roots += [] if self.folds_lanes else [sweep.target]
        roots += [sweep.combiner.identity(sweep.value.dtype)] if sweep.combiner else []
        terms = [x for root in roots for x in walk(root, lambda x: changing.isdisjoint(x.leaves))]
        needed = [*roots, *(arg for term in terms for arg in term.args)]
        self.values = {x: outside(x) for x in needed if changing.isdisjoint(x.leaves)}
        elements = [x for x in terms if x.op == "element"]
        vectors = [x for x in terms if LANE in x.leaves and x is not LANE] or [sweep.value]
        self.lanes = vector_bytes // max(x.dtype.itemsize for x in vectors)
        strides = {known(x.args[2]) for x in elements}
        if not strides <= {-1, 0, 1}:
            self.lanes = min(self.lanes, STRIDED_LANES)
        apart = sum(known(x.args[2]) not in (-1, 0, 1) for x in elements)
        is_light = not sweep.combiner and not any(x.op in ("div", "sqrt") for x in terms)
        self.is_scalar = is_light and 2 * apart > len(elements)
        can_mask = vector_bytes == 64 or all(x.dtype.itemsize >= 4 for x in elements)
        can_mask &= self.folds_lanes or known(sweep.target.args[2]) == 1
        self.masks = strides <= {0, 1} and vector_bytes >= 32 and can_mask

    def emit(self) -> Reg | None:
        """The result, if the target is a register."""
        out, sweep, lanes = self.out, self.sweep, self.lanes
        if not self.folds_lanes:
            self.stages(self.store_lanes, [])
            return None
        assert sweep.combiner
        identity = self.values[sweep.combiner.identity(sweep.value.dtype)]
        start = [identity, *out.spread(identity, lanes=lanes) * self.widest]
        single, *vectors = self.nest(sweep.over, start, partial(self.stages, self.fold_lanes))
        total = reduce(self.combine, vectors)
        while half := total.lanes // 2:
            low, high = out.shuffle(total, range(half)), out.shuffle(total, range(half, 2 * half))
            total = self.combine(low, high)
        total = out.lane(total, integer(0))
        return total if self.masks else self.combine(total, single)

    @property
    def widest(self) -> int:
        is_long = bounds(self.sweep.extent)[1] >= ACCUMULATORS * self.lanes
        return ACCUMULATORS if self.sweep.combiner and is_long else 1

    def stages(self, work: Callable[..., Totals], totals: Totals) -> Totals:
        """Calls `work(starts, lanes, mask, totals)` for each piece of the sweep."""
        out, count, at = self.out, self.values[self.sweep.extent], integer(0)

        def whole(copies: int, lanes: int, at: Reg, totals: Totals) -> Totals:
            starts = [out.binary("add", at, integer(n * lanes)) for n in range(copies)]
            return work(starts, lanes, None, totals)

        for copies in () if self.is_scalar else dict.fromkeys([self.widest, 1]):
            stop = out.binary("and", count, integer(-copies * self.lanes))
            body = partial(whole, copies, self.lanes)
            totals, at = self.loop(at, stop, copies * self.lanes, totals, body), stop
        if not self.masks:
            return self.loop(at, count, 1, totals, partial(whole, 1, 0))

        def rest(at: Reg, totals: Totals) -> Totals:
            left = out.convert("trunc", out.binary("sub", count, at), "i32")
            mask = out.binary("icmp slt", integers(range(self.lanes), "i32"), left)
            return work([at], self.lanes, mask, totals)

        return self.loop(at, count, 0, totals, rest)

    def loop(
        self,
        start: Reg,
        stop: Reg,
        step: int,
        totals: Totals,
        body: Callable[[Reg, Totals], Totals],
    ) -> Totals:
        """A step of 0 means at most one pass."""
        out = self.out
        before, head, done = out.block, out.label(), out.label()
        out.do(f"br {out.binary('icmp slt', start, stop)}, label %{head}, label %{done}")
        out.start(head)
        first = len(out.lines)
        at, *current = (
            out.let(x.element, x.lanes, f"phi {x.type} [{x.text}, %{before}]")
            for x in (start, *totals)
        )
        after = body(at, current)
        if step:
            following = out.binary("add nsw", at, integer(step))
            for n, x in enumerate([following, *after]):
                out.lines[first + n] += f", [{x.text}, %{out.block}]"
            again, name = out.binary("icmp slt", following, stop), 10_000 + next(out.numbers)
            out.do(f"br {again}, label %{head}, label %{done}, !llvm.loop !{name}")
            out.declarations[f"!{name} = distinct !{{!{name}, {_AS_IT_IS}}}"] = None
        else:
            out.do(f"br label %{done}")
        last = out.block
        out.start(done)
        return [
            out.let(x.element, x.lanes, f"phi {x.type} [{x.text}, %{before}], [{y.text}, %{last}]")
            for x, y in zip(totals, after)
        ]

    def nest(
        self,
        over: Sequence[tuple[Register, Expr]],
        totals: Totals,
        body: Callable[[Totals], Totals],
    ) -> Totals:
        if not over:
            return body(totals)

        def inner(at: Reg, totals: Totals) -> Totals:
            self.values[over[0][0]] = at
            return self.nest(over[1:], totals, body)

        return self.loop(integer(0), self.values[over[0][1]], 1, totals, inner)

    def fold_lanes(self, starts: list[Reg], lanes: int, mask: Reg | None, totals: Totals) -> Totals:
        totals = totals.copy()
        for n, at in enumerate(starts, bool(lanes)):
            folded = self.fold(totals[n], at, lanes, mask)
            totals[n] = self.out.select(mask, folded, totals[n]) if mask else folded
        return totals

    def store_lanes(self, starts: list[Reg], lanes: int, mask: Reg | None, _: Totals) -> Totals:
        sweep = self.sweep
        if sweep.combiner:
            identity = self.values[sweep.combiner.identity(sweep.value.dtype)]
            results = self.nest(
                sweep.over,
                self.out.spread(identity, lanes=lanes) * len(starts),
                lambda totals: [self.fold(x, at, lanes, mask) for x, at in zip(totals, starts)],
            )
        else:
            results = self.compute([sweep.value], starts[0], lanes, mask)
        for x, at in zip(results, starts):
            self.store(self.out.spread(x, lanes=lanes)[0], at, mask)
        return []

    def fold(self, total: Reg, at: Reg, lanes: int, mask: Reg | None) -> Reg:
        out, value = self.out, self.sweep.value
        if self.sweep.combiner is DOT and value.op == "mul" and value.dtype.kind == "f":
            args = out.spread(*self.compute(value.args, at, lanes, mask), total)
            return out.call(f"llvm.fmuladd.{total.suffix}", total, *args)
        return self.combine(total, *self.compute([value], at, lanes, mask))

    def combine(self, a: Reg, b: Reg) -> Reg:
        dtype, combiner = self.sweep.value.dtype, self.sweep.combiner or SUM
        step = combiner.apply(placeholder(0, dtype), placeholder(1, dtype))
        return emit_formula(self.out, step, [a, b])

    def compute(self, roots: Sequence[Expr], at: Reg, lanes: int, mask: Reg | None) -> list[Reg]:
        values = {**self.values, LANE: at}
        for root in roots:
            for term in walk(root, values.__contains__):
                args = [values[arg] for arg in term.args]
                if term.op == "element":
                    values[term] = self.load(term, args, lanes, mask)
                elif term.op == "const":
                    values[term] = constant(term.data, term.dtype)
                else:
                    if lanes and LANE in term.args:
                        each = self.out.binary("add", at, integers(range(lanes), "i64"))
                        args = [each if x is LANE else y for x, y in zip(term.args, args)]
                    values[term] = emit_scalar(self.out, term, args)
        return [values[root] for root in roots]

    def place(self, term: Expr, args: Sequence[Reg], lane: int, lanes: int) -> memory.Place:
        """`lanes` neighbours, of which the one at the lowest address is at `lane`."""
        out, (base, offset, stride, at), kind = self.out, args, memory_type(term.dtype)
        first = out.offset(out.convert("inttoptr", base, "ptr"), kind, offset)
        steps = out.binary("mul", out.binary("add", at, integer(lane)) if lane else at, stride)
        pointer = out.offset(first, kind, steps)
        return memory.Place(pointer, kind, term.dtype.itemsize, range(lanes) if lanes else None)

    def load(self, term: Expr, args: Sequence[Reg], lanes: int, mask: Reg | None) -> Reg:
        out, stride = self.out, known(term.args[2])
        if stride == 0 or not lanes:
            x = memory.load(out, self.place(term, args, 0, 0), None)
        elif stride == 1:
            x = memory.load(out, self.place(term, args, 0, lanes), mask)
        elif stride == -1:
            x = memory.load(out, self.place(term, args, lanes - 1, lanes), None)
            x = out.shuffle(x, range(lanes)[::-1])
        else:
            x = Reg("poison", memory_type(term.dtype), lanes)
            for lane in range(lanes):
                one = memory.load(out, self.place(term, args, lane, 0), None)
                x = out.let(x.element, lanes, f"insertelement {x}, {one}, i64 {lane}")
        return out.binary("icmp ne", x, integer(0, "i8")) if term.dtype == BOOL else x

    def store(self, x: Reg, at: Reg, mask: Reg | None) -> None:
        out, target = self.out, self.sweep.target
        args = [*(self.values[arg] for arg in target.args[:3]), at]
        x = out.convert("zext", x, "i8") if target.dtype == BOOL else x
        if known(target.args[2]) == 1 or not x.lanes:
            memory.store(out, self.place(target, args, 0, x.lanes), x, mask)
            return
        for lane in range(x.lanes):
            memory.store(out, self.place(target, args, lane, 0), out.lane(x, integer(lane)), None)
