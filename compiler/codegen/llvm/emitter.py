"""A program's tasks as LLVM functions."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from opgauge.compiler.codegen.linear import Instruction, Let, Loop, Store
from opgauge.compiler.codegen.llvm import memory
from opgauge.compiler.codegen.llvm.scalars import emit_formula, emit_scalar
from opgauge.compiler.codegen.llvm.writer import (
    Function,
    Reg,
    constant,
    element_type,
    integer,
    integers,
    memory_type,
)
from opgauge.compiler.codegen.program import ALIGNMENT, Program, Task
from opgauge.compiler.codegen.storage import padded
from opgauge.compiler.ir.types import BOOL
from opgauge.compiler.loops.arithmetic import Combiner
from opgauge.compiler.loops.buffer import Buffer, Load, reads_nothing
from opgauge.compiler.loops.expr import TRUE, Expr, Term, placeholder
from opgauge.compiler.loops.index import Index, Var, evaluate_index, weighted_sum
from opgauge.compiler.loops.stmt import LoopKind
from opgauge.compiler.schedule.reshaping import LIMITS
from opgauge.compiler.schedule.rows import MAX_ROWS

_SIGNATURE = "(ptr %table, i64 %start, i64 %stop, ptr %scratch)"
# Reading this many bytes in a row is worth prefetches, and writing that many bypasses the caches.
BEYOND_OWN_CACHE = 1 << 20
BEYOND_CACHES = 1 << 25


def emit_module(program: Program, vector_bytes: int) -> str:
    """A module with a function `task<n>` for each task."""
    declarations: dict[str, None] = {}
    functions = []
    for n, task in enumerate(program.tasks):
        function = Function(f"void @task{n}{_SIGNATURE}", declarations)
        functions.append(str(_TaskEmitter(function, vector_bytes).emit(task)))
    # Left alone, LLVM would split 512-bit vectors in two on many processors.
    widths = [f'"{key}-vector-width"="{vector_bytes * 8}"' for key in ("prefer", "min-legal")]
    attributes = f"attributes #0 = {{ nounwind {' '.join(widths)} }}"
    return "\n\n".join([*functions, "\n".join(declarations), attributes]) + "\n"


def emit_inline_function(name: str, formula: Expr, arity: int) -> str:
    """A module with one scalar function, whose parameters are the formula's placeholders."""
    kind, declarations = element_type(formula.dtype), dict[str, None]()
    parameters = [Reg(f"%x{n}", kind) for n in range(arity)]
    out = Function(f"{kind} @{name}({', '.join(map(str, parameters))})", declarations)
    out.do(f"ret {emit_formula(out, formula, parameters)}")
    return "\n".join([str(out), *declarations, "attributes #0 = { nounwind alwaysinline }"])


def _first_and_offsets(address: Index, lane: Var) -> tuple[Index, Sequence[int] | None]:
    """The first lane's address, and how far the others are from it, if that is constant."""
    if step := address.stride(lane):
        return weighted_sum([(address, 1), (lane, -step)]), range(0, step * lane.extent, step)
    shared, own = address.separate([lane])
    if own.leaves != {lane}:
        return address, None
    found = evaluate_index(own, lane)
    return shared + found[0], [offset - found[0] for offset in found]


def _neighbours(code: Sequence[Instruction]) -> list[dict[int, Store]]:
    """By position, runs of stores that can go as one, as the parts of a complex number can."""
    runs: list[dict[int, Store]] = []
    last: Store | None = None
    for position, item in enumerate(code):
        if isinstance(item, Let):
            last = None if last and last.buffer in item.term.leaves else last
        elif not isinstance(item, Store) or item.combiner:
            last = None
        else:
            follows = last and last._replace(address=last.address + 1, value=item.value) == item
            if not follows or len(runs[-1]) == memory.MAX_SPREAD:
                runs.append({})
            last = runs[-1][position] = item
    return [run for run in runs if len(run) > 1]


def _terms(code: Sequence[Instruction]) -> Iterator[Term]:
    for item in code:
        if isinstance(item, Loop):
            yield from _terms(item.body)
        elif isinstance(item, Let):
            yield item.term
        elif item.combiner:
            yield item.buffer[[item.address]]


class _TaskEmitter:
    def __init__(self, out: Function, vector_bytes: int) -> None:
        self.out = out
        self.has_masks = vector_bytes == 64  # AVX-512, where a masked access costs no more
        self.stack: tuple[Buffer, ...] = ()
        self.padded: frozenset[Buffer] = frozenset()
        self.values: dict[Term, Reg] = {}
        self.pointers: dict[Buffer, Reg] = {}
        self.widened: set[Term] = set()  # AVX-512 shuffles bytes freely, and so needs no list
        self.around: list[Var] = []  # the open loops that are not vectors
        self.streamed: set[Buffer] = set()
        self.lane: Var | None = None
        self.shared_out = 0  # iterations of the parallel loops so far

    def emit(self, task: Task) -> Function:
        out = self.out
        for buffer, slot in task.table.items():
            entry = out.offset(Reg("%table", "ptr"), "ptr", integer(slot))
            self.pointers[buffer] = out.let("ptr", 0, f"load ptr, {entry}")
        self.stack, self.padded = task.stack, task.padded
        for buffer in task.stack:
            size = padded(buffer.size) if buffer.size <= LIMITS[LoopKind.VECTOR] else buffer.size
            size *= 1 + (buffer in task.padded)  # the last piece of a cut loop may run over
            self.pointers[buffer] = out.stack(memory_type(buffer.dtype), size, ALIGNMENT)
        for buffer, offset in task.scratch.items():
            self.pointers[buffer] = out.offset(Reg("%scratch", "ptr"), "i8", integer(offset))
        casts = (x for x in _terms(task.code) if x.op == "cast" and x.dtype.itemsize >= 4)
        self.widened = set() if self.has_masks else {x.args[0] for x in casts}
        read = {x.buffer for x in _terms(task.code) if isinstance(x, Load)}
        # A kernel for any number of rows does not know that its arrays are large.
        large = {x for x in task.table if x.nbytes >= BEYOND_CACHES and x.size < MAX_ROWS}
        self.streamed = large - read
        self.run(task.code)
        if self.streamed:  # such stores are not ordered with the one that says the task is done
            out.do("fence seq_cst")
        out.do("ret void")
        return out

    def run(self, code: Sequence[Instruction]) -> None:
        runs = {at: run for run in _neighbours(() if self.lane is None else code) for at in run}
        for position, item in enumerate(code):
            if isinstance(item, Let):
                self.values[item.term] = self.compute(item.term)
            elif isinstance(item, Store):
                if position not in runs:
                    self.store(item)
                elif position == max(runs[position]):
                    self.store_all([*runs[position].values()])
            elif item.guard is TRUE:
                self.loop(item)
            else:
                with self.out.when(self.value(item.guard)):
                    self.loop(item)

    def loop(self, loop: Loop) -> None:
        out, extent = self.out, loop.var.extent
        if loop.kind is LoopKind.VECTOR:
            lanes = [*range(extent), *[extent - 1] * (padded(extent) - extent)]
            self.lane, self.values[loop.var] = loop.var, integers(lanes, "i64")
            self.run(loop.body)
            self.lane = None
        elif loop.kind is LoopKind.PARALLEL:
            start, stop = (
                out.binary("sub", Reg(bound, "i64"), integer(self.shared_out))
                for bound in ("%start", "%stop")
            )
            start = out.call("llvm.smax.i64", start, start, integer(0))
            stop = out.call("llvm.smin.i64", stop, stop, integer(extent))
            self.shared_out += extent
            with out.when(out.binary("icmp slt", start, stop)):
                self.iterate(loop, start, stop)
        else:
            self.iterate(loop, integer(0), integer(extent))

    def iterate(self, loop: Loop, start: Reg, stop: Reg) -> None:
        with self.out.loop(start, stop, loop.var.extent) as counter:
            self.values[loop.var] = counter
            self.around.append(loop.var)
            self.run(loop.body)
            self.around.pop()

    def value(self, term: Any) -> Reg:
        if term.op == "const":
            return constant(term.data, term.dtype)
        if term.op != "affine":
            return self.values[term]
        # Scalar terms come first, so that only the last additions are on vectors.
        total = integer(term.offset)
        for atom, factor in sorted(term.terms.items(), key=lambda t: self.lane in t[0].leaves):
            part = self.values[atom]
            part = part if factor == 1 else self.out.binary("mul nsw", part, integer(factor))
            total = part if total.text == "0" else self.out.binary("add nsw", total, part)
        return total

    def compute(self, term: Any) -> Reg:
        if isinstance(term, Load):
            return self.load(
                term.buffer, term.indices[0], self.mask(term.guard), term in self.widened
            )
        args = [self.value(arg) for arg in term.args]
        if term.op in ("value", "lookup"):
            return args[0]
        if term.op == "test":
            return self.out.binary("icmp sge", args[0], integer(0))
        if isinstance(term, Index):
            return self.divide(term, args[0])
        return emit_scalar(self.out, term, args)

    def divide(self, term: Index, x: Reg) -> Reg:
        """Floor quotient or remainder: shifted until it cannot be negative, then unsigned."""
        out, (source,), divisor = self.out, term.args, term.data
        shift = min(source.lo // divisor, 0)
        if shift:
            x = out.binary("sub", x, integer(shift * divisor))
        narrow = x.lanes and max(source.hi - shift * divisor, divisor) < 2**31
        x = out.convert("trunc", x, "i32") if narrow else x
        x = out.binary("udiv" if term.op == "quotient" else "urem", x, integer(divisor, x.element))
        x = out.convert("zext", x, "i64") if narrow else x
        return out.binary("add", x, integer(shift)) if shift and term.op == "quotient" else x

    def mask(self, guard: Expr) -> Reg | None:
        return None if guard is TRUE else self.value(guard)

    def place(
        self, buffer: Buffer, address: Index, mask: Reg | None
    ) -> tuple[memory.Place, Reg | None]:
        """Where the loop's lanes are, and which of them count. Padding is left out or masked."""
        out, lane, element, offsets = self.out, self.lane, memory_type(buffer.dtype), None
        if lane is not None and lane in address.leaves:
            address, offsets = _first_and_offsets(address, lane)
        pointer = out.offset(self.pointers[buffer], element, self.value(address))
        place = memory.Place(pointer, element, buffer.dtype.itemsize, offsets)
        if lane is None or lane.extent == (width := padded(lane.extent)):
            return place, mask
        is_whole = buffer in self.stack and buffer.size == lane.extent
        if place.is_contiguous and (is_whole or buffer in self.padded):
            return place._replace(offsets=range(width)), mask
        if place.is_contiguous and buffer not in self.stack and self.has_masks:
            real = integers([int(i < lane.extent) for i in range(width)], "i1")
            mask = out.binary("and", real, mask) if mask else real
            return place._replace(offsets=range(width)), mask
        place = place._replace(pointer=out.resize(pointer, lane.extent))
        return place, mask and out.resize(mask, lane.extent)

    def load(self, buffer: Buffer, address: Index, mask: Reg | None, widened: bool = False) -> Reg:
        out, (place, mask) = self.out, self.place(buffer, address, mask)
        if place.is_contiguous and self.is_long_run(buffer, address):
            memory.prefetch(out, place)
        is_plain = mask or not widened
        loaded = memory.load(out, place, mask) if is_plain else memory.load_to_widen(out, place)
        loaded = out.resize(loaded, padded(loaded.lanes))
        if buffer.dtype == BOOL:
            return self.out.binary("icmp ne", loaded, integer(0, "i8"))
        return loaded

    def is_long_run(self, buffer: Buffer, address: Index) -> bool:
        """Whether the loops around a vector go on through much memory, in order and only once."""
        reach = self.lane.extent if self.lane else 0
        for var in reversed(self.around):
            if not 0 < (step := address.stride(var) or 0) <= reach:
                break
            reach += step * (var.extent - 1)
        return reach * buffer.dtype.itemsize >= BEYOND_OWN_CACHE

    def store(self, store: Store) -> None:
        out, buffer, mask = self.out, store.buffer, self.mask(store.guard)
        value = self.value(store.value)
        in_lanes = self.lane is not None and self.lane in store.address.leaves
        if self.lane is not None and (in_lanes or store.combiner):
            (value,) = out.spread(value, lanes=padded(self.lane.extent))
        if store.combiner:
            if self.lane is not None and not in_lanes:
                value, mask = self.fold_lanes(store.combiner, buffer, value, mask, self.lane.extent)
            old = self.load(buffer, store.address, mask)
            value = self.combine(store.combiner, buffer, old, value)
        if buffer.dtype == BOOL:
            value = out.convert("zext", value, "i8")
        place, mask = self.place(buffer, store.address, mask)
        self.write(store, place, out.resize(value, place.lanes), mask)

    def store_all(self, stores: Sequence[Store]) -> None:
        out, first, count = self.out, stores[0], len(stores)
        place, mask = self.place(first.buffer, first.address, self.mask(first.guard))
        offsets = [offset + part for offset in place.offsets or () for part in range(count)]
        if not offsets or len(set(offsets)) < len(offsets):
            for store in stores:
                self.store(store)
            return
        whole = memory.interleaved(out, place.lanes, [self.value(x.value) for x in stores])
        if first.buffer.dtype == BOOL:
            whole = out.convert("zext", whole, "i8")
        if mask and mask.lanes:
            mask = memory.interleaved(out, place.lanes, [mask] * count)
        self.write(first, place._replace(offsets=offsets), whole, mask)

    def write(self, store: Store, place: memory.Place, value: Reg, mask: Reg | None) -> None:
        out = self.out
        is_plain = store.buffer in self.streamed and place.is_contiguous and mask is None
        if is_plain and self.is_long_run(store.buffer, store.address):
            memory.stream(out, place, value)
            return
        # On some processors a store with an empty mask is very slow, if its page was never touched.
        by_data = not reads_nothing(store.guard)
        with out.when(out.any(mask)) if mask and mask.lanes and by_data else nullcontext():
            memory.store(out, place, value, mask)

    def fold_lanes(
        self, combiner: Combiner, buffer: Buffer, value: Reg, mask: Reg | None, count: int
    ) -> tuple[Reg, Reg | None]:
        """Folds `count` lanes pairwise into a scalar, and says whether any of them counted."""
        out, identity = self.out, self.value(combiner.identity(buffer.dtype))
        if count < value.lanes:
            real = integers([int(i < count) for i in range(value.lanes)], "i1")
            value = out.select(real, value, identity)
            mask = out.binary("and", real, mask) if mask and mask.lanes else mask
        if mask is not None and mask.lanes:
            value = out.select(mask, value, identity)
            mask = out.any(mask)
        while half := value.lanes // 2:
            low, high = out.shuffle(value, range(half)), out.shuffle(value, range(half, 2 * half))
            value = self.combine(combiner, buffer, low, high)
        return out.lane(value, integer(0)), mask

    def combine(self, combiner: Combiner, buffer: Buffer, a: Reg, b: Reg) -> Reg:
        step = combiner.apply(placeholder(0, buffer.dtype), placeholder(1, buffer.dtype))
        return emit_formula(self.out, step, [a, b])
