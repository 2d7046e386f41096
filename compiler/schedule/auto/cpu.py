"""Tuning fused loops for a CPU: order, vectors, accumulators and threads.

Nothing here depends on the number of cores, so neither does the order of any sum.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from opgauge.compiler.loops.index import Var, weighted_sum
from opgauge.compiler.loops.stmt import Block, For, LoopKind, blocks, placed_blocks
from opgauge.compiler.schedule.auto import costs
from opgauge.compiler.schedule.auto.costs import TINY, accesses, by_stride, power_of_two, trips
from opgauge.compiler.schedule.auto.fusing import Cluster, Sweep, fuse_blocks, undo_reshapes
from opgauge.compiler.schedule.auto.packing import pack_rereads
from opgauge.compiler.schedule.auto.products import tile_products
from opgauge.compiler.schedule.schedule import IRSchedule
from opgauge.errors import ScheduleError

# The most terms that one accumulator takes in a row. Longer sums are done in levels, which keeps
# them as accurate as pairwise summation.
MAX_CHAIN = 32
MAX_LANES = 128
SHORT_ROW = 128
CHAINS = 4
SHORT_SUM_BYTES = 128  # of results at once, where each has only a few terms
# Elements along each side of a transposed tile in registers, and tiles along each side in cache.
TILE = 8
TILES_IN_CACHE = 4
# In the units of `costs`: below this, waking another core costs more than it saves.
PARALLEL_WORK = 200_000
PARALLEL_TRIPS = 64


def schedule_for_cpu(schedule: IRSchedule, vector_bytes: int) -> None:
    tuner = _Tuner(schedule, vector_bytes)
    products = tile_products(schedule, vector_bytes)
    settled = {name for product in products for name in (*product.stages, product.pack) if name}
    clusters = fuse_blocks(
        schedule, rows_at_once=_rows_at_once, settled=settled, most_terms=TINY // 2
    )
    packs = [product.pack for product in products if product.pack]
    for cluster in clusters:
        packs += [pack for sweep in cluster.sweeps for pack in pack_rereads(schedule, sweep)]
        tuner.tune_cluster(cluster)
    for pack in packs:
        tuner.tune_pack(pack)
    for stmt in schedule.kernel.body:
        if isinstance(stmt, For) and blocks(stmt)[0].name not in settled:
            _spread_over_cores(schedule, stmt)


def _rows_at_once(length: int) -> int:
    """A short row is one long chain of dependent steps, so each sweep takes several rows."""
    return 32 if length < TINY else 16 if length <= SHORT_ROW else 1


class _Tuner:
    def __init__(self, schedule: IRSchedule, vector_bytes: int) -> None:
        self.schedule, self.vector_bytes = schedule, vector_bytes

    def blocks(self, names: Sequence[str]) -> list[Block]:
        return [self.schedule.get_block(name) for name in names]

    def carried(self, names: Sequence[str]) -> frozenset[Var]:
        return frozenset().union(*(block.carried for block in self.blocks(names)))

    def tune_cluster(self, cluster: Cluster) -> None:
        everything = [name for sweep in cluster.sweeps for name in sweep.names]
        shared = self.collapse(cluster.shared, everything)
        main = max(cluster.sweeps, key=lambda sweep: trips(sweep.loops))
        order = by_stride(shared + main.loops, accesses(self.blocks(main.names)))
        across = trips(main.loops) < TINY or order[-1] in shared
        if not shared or not across:
            for sweep in cluster.sweeps:
                self.tune(undo_reshapes(self.schedule, sweep))
            return
        # Each lane takes a row of its own through all the sweeps.
        self.in_lanes(shared[-1], self.lanes(everything, most_vectors=2))
        for sweep in cluster.sweeps:
            self.unroll_if_tiny(sweep.loops)

    def tune(self, sweep: Sweep) -> None:
        if not sweep.loops:
            return
        names = sweep.names
        loops = self.arrange(sweep.loops, by_stride(sweep.loops, accesses(self.blocks(names))))
        loops = self.collapse(loops, names)
        carried = self.carried(names)
        other = self.transposed_loop(loops, names) if trips(carried) > TILE else None
        if any(block.ordered for block in self.blocks(names)):
            self.tune_ordered(loops, names, carried)
        elif other and loops[-1].extent >= TILE and not carried.isdisjoint([other, loops[-1]]):
            self.reduce_in_tiles(loops, other, names)
        elif carried:
            self.tune_reduction(loops, names, carried)
        else:
            self.tune_map(loops, names)

    def tune_pack(self, name: str) -> None:
        """The loops stay in their order, which is that of the copy's axes."""
        if depth := self.depth([name]):
            loops = self.schedule.get_loops(name)[-depth:]
            self.tune_map(undo_reshapes(self.schedule, Sweep(loops, [name])).loops, [name])

    def tune_map(self, loops: list[Var], names: Sequence[str]) -> None:
        inner, lanes = loops[-1], self.lanes(names)
        has_tiny_rows = len(loops) > 1 and inner.extent < TINY
        if has_tiny_rows and _is_stacked(inner, self.blocks(names)):
            self.in_lanes(loops[-2], self.lanes(names, most_vectors=2))
            self.schedule.unroll(inner)
        elif has_tiny_rows:
            self.in_whole_rows(loops[-2], inner, names)
        elif other := self.transposed_loop(loops, names):
            self.tile(loops, other)
        else:
            self.in_lanes(inner, lanes)

    def in_whole_rows(self, row: Var, tiny: Var, names: Sequence[str]) -> None:
        rows = min(self.lanes(names, most_vectors=2), power_of_two(MAX_LANES // tiny.extent))
        self.schedule.vectorize(self.schedule.fuse([self.chunk(row, rows)[-1], tiny]))

    def transposed_loop(self, loops: list[Var], names: Sequence[str]) -> Var | None:
        """An outer loop along which some large array is contiguous, though not along the inner."""
        for buffer, address in accesses(self.blocks(names)):
            if abs(address.stride(loops[-1]) or 0) >= TILE and buffer.size >= TILE * TILE:
                for var in loops[:-1]:
                    if address.stride(var) == 1 and var.extent >= TILE:
                        return var
        return None

    def tile(self, loops: list[Var], other: Var) -> None:
        rows, columns = (self.chunk(var, TILE) for var in (other, loops[-1]))
        row_tiles, column_tiles = (
            self.chunk(parts[0], TILES_IN_CACHE) if len(parts) > 1 else []
            for parts in (rows, columns)
        )
        outer = [var for var in loops[:-1] if var is not other]
        tiles = [*row_tiles[:-1], *column_tiles[:-1], *row_tiles[-1:], *column_tiles[-1:]]
        self.schedule.reorder([*outer, *tiles, rows[-1], columns[-1]])
        self.schedule.vectorize(self.schedule.fuse([rows[-1], columns[-1]]))

    def reduce_in_tiles(self, loops: list[Var], other: Var, names: list[str]) -> None:
        """Each lane of a square tile has an accumulator of its own."""
        *rows, row = self.chunk(other, TILE)
        *columns, column = self.chunk(loops[-1], TILE)
        carried = self.carried(names)
        outer = [*(var for var in loops[:-1] if var is not other), *rows, *columns]
        loops = [*sorted(outer, key=carried.__contains__), row, column]
        self.schedule.reorder(loops)
        budget = MAX_CHAIN * trips(carried & {row, column})
        partials = names
        if trips(carried) > budget:
            partials = self.in_chunks(loops, names, carried, budget).names
        self.with_lane_sums([row, column], partials)
        self.tune_second_stages(names, partials)

    def tune_ordered(self, loops: list[Var], names: Sequence[str], carried: frozenset[Var]) -> None:
        free = [var for var in loops if var not in carried]
        self.schedule.reorder(free + [var for var in loops if var in carried])
        if loops[-1] in free:
            self.in_lanes(loops[-1], self.lanes(names))
        elif free and free[-1].extent >= CHAINS:
            # Each step of a scan waits for the one before, so several scans take turns.
            row = self.chunk(free[-1], CHAINS)[-1]
            self.schedule.reorder([*(var for var in loops if var in carried), row])
            self.schedule.unroll(row)

    def tune_reduction(self, loops: list[Var], names: list[str], carried: frozenset[Var]) -> None:
        inner, lanes = loops[-1], self.lanes(names)
        free = [var for var in loops if var not in carried]
        short = trips(carried) < TINY and bool(free)
        if inner in carried and not short:
            along = min(lanes, inner.extent) if inner.extent >= TINY else lanes // TINY
        else:
            along = lanes // TINY if inner.extent < TINY and loops[-2] in carried else 1
        if trips(carried) > MAX_CHAIN * max(along, 1):
            first = self.in_chunks(loops, names, carried, MAX_CHAIN * max(along, 1))
            self.tune(first)
            self.tune_second_stages(names, first.names)
        elif short and (inner in carried or inner.extent < TINY):
            most = SHORT_SUM_BYTES // self.vector_bytes
            self.across_results(loops, names, carried, self.lanes(names, most_vectors=most))
        elif inner.extent < TINY and len(loops) > 1 and (inner in carried or along > 1):
            rows = self.chunk(loops[-2], max(lanes // TINY, 1))
            self.with_lane_sums([rows[-1], inner], names)
        elif inner in carried:
            self.with_lane_sums(self.chunk(inner, lanes)[-1:], names)
        else:
            self.across_results(loops, names, carried, lanes)

    def in_chunks(
        self, loops: list[Var], names: list[str], carried: frozenset[Var], budget: int
    ) -> Sweep:
        """The sweep that reduces chunks of at most `budget` terms, for later blocks to fold."""
        outer = [var for var in loops if var in carried]
        while outer[-1].extent <= budget:
            budget //= outer.pop().extent
        if budget > 1:
            outer[-1] = self.chunk(outer[-1], _chunk_length(outer[-1].extent, budget))[0]
        loops = self.schedule.get_loops(names[0])
        own = loops[len(loops) - self.depth(names) :]
        leading = list(takewhile(lambda var: var not in carried and var not in outer, own))
        if own == loops and trips(leading) < PARALLEL_TRIPS:
            leading = []  # too few to share out, so the chunks go outermost
        rest = [var for var in own if var not in leading and var not in outer]
        self.schedule.reorder(leading + outer + rest)
        return Sweep(rest, self.factor(outer, names))

    def with_lane_sums(self, lane_loops: list[Var], names: list[str]) -> None:
        """Gives each lane an accumulator of its own, and folds the lanes at the end."""
        reductions = [block for block in self.blocks(names) if block.carried]
        direct = len(lane_loops) == 1 and reductions[0].carried == set(lane_loops)
        factored = [var for var in lane_loops if var in reductions[0].carried]
        partials = names if direct else self.factor(factored, names)
        fused = self.schedule.fuse(lane_loops) if len(lane_loops) > 1 else lane_loops[0]
        self.schedule.vectorize(fused)
        for name in (name for name in names if name not in partials):
            last = self.schedule.get_loops(name)[-len(lane_loops) :]
            self.schedule.vectorize(max(last, key=lambda var: var.extent))

    def across_results(
        self, loops: list[Var], names: list[str], carried: frozenset[Var], lanes: int
    ) -> None:
        """Gives each lane a result of its own, accumulated in a register."""
        reduced = [var for var in loops if var in carried]
        free = [var for var in loops if var not in carried]
        self.arrange(loops, free + reduced)
        if len(free) > 1 and free[-1].extent < TINY:
            self.in_whole_rows(free[-2], free[-1], names)
        else:
            self.in_lanes(free[-1], lanes)
        for block in self.blocks(names):
            if block.carried:
                self.schedule.cache_write(block.name)
        self.unroll_if_tiny(reduced)

    def factor(self, loops: Sequence[Var], names: Sequence[str]) -> list[str]:
        """The blocks that stay in the nest once each reduction is factored over `loops`."""
        return [
            self.schedule.rfactor(loops, block.name) if block.carried else block.name
            for block in self.blocks(names)
        ]

    def tune_second_stages(self, names: Sequence[str], partials: Sequence[str]) -> None:
        for name in (name for name in names if name not in partials):
            self.tune(Sweep(self.schedule.get_loops(name)[-self.depth([name]) :], [name]))

    def depth(self, names: Sequence[str]) -> int:
        """How many of the innermost loops around these blocks hold nothing else."""
        loops = map(self.schedule.get_loop, reversed(self.schedule.get_loops(names[0])))
        return len(list(takewhile(lambda loop: len(blocks(loop)) == len(names), loops)))

    def arrange(self, loops: list[Var], order: list[Var]) -> list[Var]:
        if order != loops:
            with suppress(ScheduleError):  # an ordered block may forbid it
                self.schedule.reorder(order)
                return order
        return loops

    def collapse(self, loops: list[Var], names: Sequence[str]) -> list[Var]:
        """Fuses neighbouring loops that together walk every array at one stride."""
        result = loops[:1]
        for inner in loops[1:]:
            if _is_seamless(result[-1], inner, self.blocks(names)):
                result[-1] = self.schedule.fuse([result[-1], inner])
            else:
                result.append(inner)
        return result

    def chunk(self, loop: Var, size: int) -> list[Var]:
        return self.schedule.split(loop, [None, size]) if loop.extent > size else [loop]

    def in_lanes(self, loop: Var, lanes: int) -> None:
        self.schedule.vectorize(self.chunk(loop, lanes)[-1])

    def unroll_if_tiny(self, loops: Sequence[Var]) -> None:
        if trips(loops) <= TINY // 2:
            for loop in loops:
                self.schedule.unroll(loop)

    def lanes(self, names: Sequence[str], most_vectors: int = 0) -> int:
        """Several vectors at once hide latency, but make long code slow to compile."""
        chosen = self.blocks(names)
        most_vectors = most_vectors or _vectors_at_once(chosen, self.vector_bytes)
        affordable = power_of_two(512 // sum(map(costs.total_cost, chosen)))
        per_vector = self.vector_bytes // costs.widest_item(chosen)
        # Where there is little work in all, one chain of steps is over as soon as several.
        chains = -(-trips(self.schedule.get_loops(names[0])) // (per_vector * MAX_CHAIN))
        useful = power_of_two(2 * chains - 1)
        return min(per_vector * min(most_vectors, affordable, useful), MAX_LANES)


def _vectors_at_once(chosen: Sequence[Block], vector_bytes: int) -> int:
    """AVX2 has 16 registers, and must load each constant into one before it is used."""
    if vector_bytes != 32:
        return 4
    terms = {term for block in chosen for term in costs.scalars(block)}
    if any(term.op == "call" for term in terms):
        return 4  # they share the loads of the formula's constants
    reads = Counter(arg for term in terms for arg in set(term.args) if arg.leaves and arg in terms)
    held = sum(count > 1 for count in reads.values()) + sum(bool(b.carried) for b in chosen)
    return 4 if 4 * held < 16 else 2


def _is_stacked(loop: Var, chosen: Sequence[Block]) -> bool:
    """Whether its steps choose among formulas. As lanes, each would compute them all."""
    return any(x.op == "test" and loop in x.leaves for b in chosen for x in costs.scalars(b))


def _chunk_length(terms: int, budget: int) -> int:
    """If it can, one that leaves less than a vector over, so that the last chunk needs no loop."""
    most = power_of_two(budget)
    step = max(most // MAX_CHAIN, TINY)
    lengths = range(most, most // 2, -step)
    return next((length for length in lengths if terms % length < step), most)


def _is_seamless(outer: Var, inner: Var, chosen: Sequence[Block]) -> bool:
    for block in chosen:
        tested = any(outer in test.leaves or inner in test.leaves for test in block.tests)
        if tested or (outer in block.carried) != (inner in block.carried):
            return False
    for _, address in accesses(chosen):
        # What a position is read from is among the accesses too.
        linear = weighted_sum((atom, k) for atom, k in address.terms.items() if atom.op != "lookup")
        step = linear.stride(inner)
        if step is None or linear.stride(outer) != step * inner.extent:
            return False
    return True


def _spread_over_cores(schedule: IRSchedule, top: For) -> None:
    placed = placed_blocks([top])
    work = sum(costs.total_cost(b) * trips(f.var for f in loops) for b, loops in placed)
    carried = frozenset().union(*(block.carried for block, _ in placed))
    chain: list[Var] = []
    for loop in placed[0][1]:
        if loop.kind is not LoopKind.SERIAL or loop.var in carried:
            break
        chain.append(loop.var)
        if len(loop.body) > 1 or trips(chain) >= PARALLEL_TRIPS:
            break
    if chain and work >= PARALLEL_WORK:
        # A fused loop can be cut where its first part is ragged, but not where a later one is.
        tested = {leaf for block, _ in placed for test in block.tests for leaf in test.leaves}
        fused = [chain[0], *takewhile(lambda var: var not in tested, chain[1:])]
        if len(chain) > len(fused) and trips(fused) < TINY:
            longest = max(chain, key=lambda var: var.extent)
            schedule.reorder([longest, *(var for var in chain if var is not longest)])
            fused = [longest]
        schedule.parallel(schedule.fuse(fused) if len(fused) > 1 else fused[0])
