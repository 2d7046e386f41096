"""The part of scheduling that is the same on every machine: what to inline, and which loops merge.

After it, a kernel is a list of clusters. A cluster's sweeps share their outer loops, so that a row
is still in cache when the next sweep reads it. A sweep's blocks share all their loops.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from opgauge.compiler.loops.arithmetic import DOT
from opgauge.compiler.loops.buffer import Buffer, Load
from opgauge.compiler.loops.expr import TRUE, walk
from opgauge.compiler.loops.index import Var
from opgauge.compiler.loops.stmt import Block, placed_blocks
from opgauge.compiler.schedule.auto.costs import accesses, arithmetic_cost, by_stride, trips
from opgauge.compiler.schedule.inlining import at_indices
from opgauge.compiler.schedule.placement import writer_counts
from opgauge.compiler.schedule.schedule import IRSchedule
from opgauge.errors import ScheduleError

# Work this cheap is done again, up to this many times, rather than stored.
CHEAP_COST = 3
MAX_REPEATS = 3
# Each distinct read of an inlined block is another copy of its code.
MAX_COPIES = 32
# Shorter rows are computed faster as one long run, in a sweep of their own.
MIN_ROW_FOR_INLINING = 32
# Sweeps share loops only if that leaves enough iterations to spread over cores.
MIN_SHARED_TRIPS = 8
# Sharing the loop that walks along memory turns the others into long strides, so only short ones.
MAX_STRIDED_TRIPS = 64


@dataclass
class Sweep:
    """Blocks, by name, in one perfect nest."""

    loops: list[Var]
    names: list[str]


@dataclass
class Cluster:
    """Sweeps inside `shared` loops. Each sweep lists only the loops that are its own."""

    shared: list[Var]
    sweeps: list[Sweep]


def fuse_blocks(
    schedule: IRSchedule,
    accepts: Callable[[Cluster], bool] = lambda cluster: True,
    rows_at_once: Callable[[int], int] = lambda length: 1,
    settled: Collection[str] = (),
    most_terms: int = 0,
) -> list[Cluster]:
    """`accepts` may refuse a cluster, for instance one whose rows the machine cannot hold.

    `rows_at_once` says how many rows of a given length each sweep takes before the next begins.
    The blocks named in `settled` keep their loops, though others may be inlined into them.
    A reduction of up to `most_terms` may be inlined into another.
    """
    if inlined := _worth_inlining(schedule, settled):
        schedule.compute_inline(*inlined)
    if most_terms:
        _inline_short_reductions(schedule, settled, most_terms)
    _hoist_small_blocks(schedule, settled)
    plans: list[_Plan] = []
    homes: dict[Buffer, _Plan] = {}
    for sweep in _merge_sweeps(schedule, settled):
        blocks = [schedule.get_block(name) for name in sweep.names]
        member = _Member(sweep, blocks)
        needed = {homes.get(buffer) for block in blocks for buffer in _buffers(block)}
        latest = next((plan for plan in reversed(plans) if plan in needed), None)
        if latest is None or not latest.join(member, accepts):
            plans.append(latest := _Plan(member))
        homes.update({block.buffer: latest for block in blocks})
    return [plan.apply(schedule, rows_at_once) for plan in plans]


def _buffers(block: Block) -> set[Buffer]:
    return {block.buffer, *(load.buffer for load in block.loads)}


def _inline_short_reductions(schedule: IRSchedule, settled: Collection[str], most: int) -> None:
    """Into reductions that read them by rows. The loads for a distance then overlap its root."""
    computed, trial, short = set(writer_counts(schedule.kernel)), IRSchedule(schedule.kernel), []
    unsuited = {
        load.buffer
        for block, loops in placed_blocks(schedule.kernel.body)
        for load in block.loads
        if not (block.is_reduction and loops and load.indices[-1:] == (loops[-1].var,))
        or loops[-1].var.extent < MIN_ROW_FOR_INLINING
    }
    for block in schedule.get_blocks():
        is_short = block.is_reduction and block.combiner is not DOT and trips(block.carried) <= most
        # Narrow integers would lose their lanes in a reader that widens them.
        is_suited = block.buffer not in unsuited and block.buffer.dtype.kind == "f"
        if is_short and is_suited and computed.isdisjoint(block.leaves):
            with suppress(ScheduleError):
                trial.write_out(block.name)
                short.append(block.name)
    if chosen := short and [name for name in _worth_inlining(trial, settled) if name in short]:
        for name in chosen:
            schedule.write_out(name)
        schedule.compute_inline(*chosen)


def _hoist_small_blocks(schedule: IRSchedule, settled: Collection[str]) -> None:
    """Left between two sweeps, a nest such as that of `1 + gain` would keep them apart."""
    reach: dict[Buffer, int] = {}  # the largest nest that each result needs
    largest = 0
    for block, loops in placed_blocks(schedule.kernel.body):
        needs = (reach.get(buffer, 0) for buffer in _buffers(block))
        size = reach[block.buffer] = max(trips(loop.var for loop in loops), *needs)
        if size * MIN_SHARED_TRIPS <= largest and block.name not in settled:
            with suppress(ScheduleError):
                schedule.hoist(block.name)
        largest = max(largest, size)


def _worth_inlining(schedule: IRSchedule, settled: Collection[str]) -> list[str]:
    """Works from the outputs back, tracking how often each block would be evaluated."""
    kernel, inlined = schedule.kernel, []
    writers = writer_counts(kernel)
    reads: dict[Buffer, dict[Load, int]] = defaultdict(dict)
    # Work that moves into a chain of dependent steps loses its vectors, so only this much may.
    allowances: dict[Buffer, float] = defaultdict(lambda: math.inf)
    for block, loops in reversed(placed_blocks(kernel.body)):
        wanted = reads[block.buffer]
        plain = not (block.combiner or block.ordered) and writers[block.buffer] == 1
        is_free = block.buffer not in kernel.outputs and block.name not in settled
        left = allowances[block.buffer] - arithmetic_cost(block)
        if plain and is_free and left >= 0 and _is_cheap_enough(block, wanted):
            inlined.append(block.name)
            allowances |= {x.buffer: min(allowances[x.buffer], left) for x in block.loads}
            for load, count in wanted.items():
                for inner in block.loads:
                    # A load whose guard can never hold here is no longer a load.
                    if isinstance(moved := at_indices(inner, block, load), Load):
                        reads[inner.buffer][moved] = count
        else:
            is_chain = block.ordered and loops and loops[-1].var in block.carried
            for load in block.loads:
                reads[load.buffer][load] = _read_count(load, [loop.var for loop in loops])
                if is_chain:
                    allowances[load.buffer] = CHEAP_COST
    return inlined


def _read_count(load: Load, loops: Sequence[Var]) -> int:
    """Loops are cut where a guard changes, so one part of a concatenation is read only once."""
    is_part = load.guard is not TRUE and all(
        len(index.terms) <= 1 and all(isinstance(atom, Var) for atom in index.terms)
        for index in load.indices
    )
    if is_part and load.leaves.issuperset(loops):
        return min(trips(loops), load.buffer.size)
    return trips(loops)


def _is_cheap_enough(block: Block, reads: dict[Load, int]) -> bool:
    cost = arithmetic_cost(block)
    if not block.loads and not cost:
        return True
    # Reading narrow data and widening it is no slower than reading a wide copy.
    source = block.value.args[0] if block.value.op == "cast" else None
    widens = isinstance(source, Load) and source.dtype.itemsize < block.value.dtype.itemsize
    if not cost or (widens and sum(reads.values()) <= MAX_COPIES * block.buffer.size):
        return len(reads) <= MAX_COPIES
    repeats = MAX_REPEATS if cost <= CHEAP_COST else 1
    return len(reads) <= MAX_COPIES and sum(reads.values()) <= repeats * block.buffer.size


def _merge_sweeps(schedule: IRSchedule, settled: Collection[str]) -> list[Sweep]:
    """Gives blocks over the same space one nest, wherever that is legal."""
    sweeps: list[Sweep] = []
    positions: dict[Buffer, int] = {}
    for block in schedule.get_blocks():
        loops = [] if block.name in settled else schedule.get_loops(block.name)
        earliest = max(positions.get(buffer, 0) for buffer in _buffers(block))
        later = range(earliest, len(sweeps))
        fitting = (i for i in later if _absorb(schedule, sweeps[i], block, loops))
        position = positions[block.buffer] = next(fitting, len(sweeps))
        if position == len(sweeps):
            sweeps.append(Sweep(loops, []))
        sweeps[position].names.append(block.name)
    return sweeps


def _absorb(schedule: IRSchedule, sweep: Sweep, block: Block, loops: Sequence[Var]) -> bool:
    if not loops or [var.extent for var in loops] != [var.extent for var in sweep.loops]:
        return False
    for other in map(schedule.get_block, sweep.names):
        alike = [v in other.carried for v in sweep.loops] == [v in block.carried for v in loops]
        if block.ordered or other.ordered or (block.carried and other.carried and not alike):
            return False
        if other.carried and other.buffer in block.leaves:
            return False
    with suppress(ScheduleError), schedule.all_or_nothing():
        for ours, theirs in zip(sweep.loops, loops):
            schedule.merge(ours, theirs)
        return True
    return False


class _Member:
    def __init__(self, sweep: Sweep, blocks: Sequence[Block]) -> None:
        self.sweep, self.blocks = sweep, blocks
        self.order = by_stride(sweep.loops, accesses(blocks))
        free = [v for v in self.order if not any(v in block.carried for block in blocks)]
        # The member's own loop for each loop of the cluster's first member.
        self.axes = {var: var for var in free if not any(block.ordered for block in blocks)}

    def inside(self, shared: Sequence[Var]) -> Sweep:
        """The sweep, less the loops that it shares."""
        outer = [self.axes[axis] for axis in shared]
        return Sweep([var for var in self.sweep.loops if var not in outer], self.sweep.names)

    def would_stride(self, axis: Var, shared: Sequence[Var]) -> bool:
        private = trips(self.order) // trips(shared)
        return self.axes[axis] is self.order[-1] and private > MAX_STRIDED_TRIPS


class _Plan:
    """A cluster that is still taking members."""

    def __init__(self, first: _Member) -> None:
        self.members, self.shared = [first], list(first.axes)

    def join(self, new: _Member, accepts: Callable[[Cluster], bool]) -> bool:
        found = {axis: self._counterpart(axis, new) for axis in self.shared}
        axes = {axis: var for axis, var in found.items() if var is not None}
        if len(set(axes.values())) < len(axes):
            return False
        own, new.axes = new.axes, axes
        members, shared = [*self.members, new], list(axes)
        while bad := [a for a in shared if any(m.would_stride(a, shared) for m in members)]:
            shared.remove(bad[0])
        cluster = Cluster(shared, [member.inside(shared) for member in members])
        if trips(shared) < MIN_SHARED_TRIPS or self._upsets(new, shared) or not accepts(cluster):
            new.axes = own
            return False
        self.members, self.shared = members, shared
        return True

    def _upsets(self, new: _Member, shared: Sequence[Var]) -> bool:
        """Whether much smaller sweeps would turn the loops of `new` out of their best order."""
        largest = max(trips(member.order) for member in self.members)
        in_order = {new.axes[axis] for axis in shared} == set(new.order[: len(shared)])
        return not in_order and largest * MAX_STRIDED_TRIPS <= trips(new.order)

    def _counterpart(self, axis: Var, new: _Member) -> Var | None:
        """The loop of `new` that reads the cluster's results along `axis`, if there is just one."""
        writers = {b.buffer: (b, m.axes[axis]) for m in self.members for b in m.blocks}
        found = set()
        for block in new.blocks:
            if block.buffer in writers:
                return None
            for load in block.loads:
                if load.buffer in writers:
                    writer, var = writers[load.buffer]
                    found.add(dict(zip(writer.indices, load.indices)).get(var))
        only = found.pop() if len(found) == 1 else None
        fits = isinstance(only, Var) and only in new.axes and only.extent == axis.extent
        return only if fits else None  # type: ignore[return-value]

    def apply(self, schedule: IRSchedule, rows_at_once: Callable[[int], int]) -> Cluster:
        if len(self.members) == 1:
            return Cluster([], [self.members[0].sweep])
        sweeps = [member.inside(self.shared) for member in self.members]
        along_rows = all(
            m.order[-1] in sweep.loops for m, sweep in zip(self.members, sweeps) if sweep.loops
        )
        rows = rows_at_once(max(trips(sweep.loops) for sweep in sweeps)) if along_rows else 1
        shared: list[Var] = []
        for member, sweep in zip(self.members, sweeps):
            outer = [member.axes[axis] for axis in self.shared]
            if outer + sweep.loops != member.sweep.loops:
                schedule.reorder(outer + sweep.loops)
            if 1 < rows <= outer[-1].extent // MIN_SHARED_TRIPS:
                outer[-1], row = schedule.split(outer[-1], [None, rows])
                sweep.loops.insert(0, row)
            for ours, theirs in zip(shared, outer):
                schedule.merge(ours, theirs)
            shared = shared or outer
        return Cluster(shared, sweeps)


def undo_reshapes(schedule: IRSchedule, sweep: Sweep) -> Sweep:
    """Splits each loop where addresses divide it, which makes them linear again."""
    done, pending = [], sweep.loops[::-1]
    while pending:
        loop = pending.pop()
        divisors = {
            term.data
            for _, address in accesses(map(schedule.get_block, sweep.names))
            for term in walk(address)
            if term.op in ("quotient", "remainder") and term.args[0].stride(loop) in (1, -1)
        }
        if even := [n for n in divisors if 1 < n < loop.extent and loop.extent % n == 0]:
            pending += schedule.split(loop, [None, max(even)])[::-1]
        else:
            done.append(loop)
    return Sweep(done, sweep.names)
