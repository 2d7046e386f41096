"""Matrix products on a CPU: a tile of results stays in registers while its terms stream past."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from opgauge.compiler.loops.arithmetic import DOT
from opgauge.compiler.loops.buffer import Load
from opgauge.compiler.loops.index import Var
from opgauge.compiler.loops.stmt import Block, blocks
from opgauge.compiler.schedule.auto.costs import TINY, power_of_two, trips
from opgauge.compiler.schedule.schedule import IRSchedule
from opgauge.errors import ScheduleError

# By the bytes in a vector: the vectors across a tile, and the registers that hold the tile.
_TILES = {64: (4, 24), 32: (2, 12), 16: (2, 8)}
MAX_TILE_ROWS = 12
# A longer sum is done in parts, as BLAS does it, which keeps its rounding error as small.
MAX_TERMS = 512
# Each share of the rows packs a panel for itself, which this many rows repay.
SHARE_ROWS = 120
# In multiplications: below this, waking another core costs more than it saves.
PARALLEL_WORK = 2**19
ENOUGH_TASKS = 64
# From these sizes on, leaving out half of a symmetric result repays copying the other half.
MIRRORED_PANELS, MIRRORED_TERMS = 2, 64


class Product(NamedTuple):
    """The loops of a block that multiplies matrices. The operand `across` is read in vectors."""

    block: Block
    batch: list[Var]
    rows: list[Var]  # all the loops that `across` is the same for
    column: Var
    term: Var
    across: Load


class Tiled(NamedTuple):
    stages: list[str]  # the blocks that the product has become
    pack: str | None  # the block that copies a panel, whose own loops are still to be tuned


def tile_products(schedule: IRSchedule, vector_bytes: int) -> list[Tiled]:
    """Schedules each product that tiles suit. The others are reductions like any other."""
    found = [_as_product(schedule, b) for b in schedule.get_blocks() if b.combiner is DOT]
    return [_tile(schedule, product, vector_bytes) for product in found if product]


def _as_product(schedule: IRSchedule, block: Block) -> Product | None:
    (term,) = block.carried
    free = [var for var in schedule.get_loops(block.name) if var is not term]
    result = block.buffer.address(block.indices)
    own = [var for var in free if sum(var in load.leaves for load in block.loads) == 1]
    if len(block.loads) != 2 or not own:
        return None
    column = min(own, key=lambda var: abs(result.stride(var) or 0))
    across = next(load for load in block.loads if column in load.leaves)
    rows = [var for var in free if var not in across.leaves]
    batch = [var for var in free if var not in rows and var is not column]
    # With few rows, transposing an operand would take longer than the product.
    fewest_rows = TINY if _step(across, term) == 1 else 2
    if trips(rows) < fewest_rows or max(column.extent, term.extent) < TINY:
        return None
    return Product(block, batch, rows, column, term, across)


def _step(load: Load, var: Var) -> int:
    return load.buffer.address(load.indices).stride(var) or 0


def _tile(schedule: IRSchedule, product: Product, vector_bytes: int) -> Tiled:
    block, batch, rows, column, term, across = product
    most_vectors, registers = _TILES[vector_bytes]
    per_vector = vector_bytes // block.buffer.dtype.itemsize
    vectors = min(most_vectors, power_of_two(2 * -(-column.extent // per_vector) - 1))
    width, height = vectors * per_vector, min(registers // vectors, MAX_TILE_ROWS)

    is_large = column.extent >= MIRRORED_PANELS * width and term.extent >= MIRRORED_TERMS
    if is_large and (*rows, column) == block.indices[-2:]:
        with suppress(ScheduleError):  # unless the product is symmetric
            block = schedule.get_block(schedule.mirror(block.name, height, width))
    pack = None
    is_stored = across.buffer in schedule.kernel.inputs and _step(across, column) == 1
    if not is_stored or (trips(rows) > 2 * height and _step(across, term) > width):
        pack = schedule.cache_read(block.name, across.buffer.name, along=column)
    schedule.reorder([*batch, *rows, column, term])
    row = schedule.fuse(rows) if len(rows) > 1 else rows[0]
    *panels, lane = _chunk(schedule, column, width)
    tasks, mirrored = trips(batch + panels), block is not product.block
    shares, tiles, row = _split_rows(schedule, row, height, tasks, bool(pack), mirrored)
    *parts, term = _chunk(schedule, term, _part_length(term.extent))

    outer = _outer_loops(batch, panels, shares, lambda var: _is_ragged(schedule, var))
    schedule.reorder([*outer.spread, *outer.serial, *tiles, lane, *parts, term, row])
    work = trips([*batch, *panels, lane, *shares, *tiles, row, *parts, term])
    is_parallel = bool(outer.spread) and work >= PARALLEL_WORK
    spread = outer.spread
    if is_parallel and len(spread) > 1:
        spread = [schedule.fuse(spread)]
    around = [*spread, *outer.serial]
    if pack and around:
        schedule.compute_at(pack, around[-1])
    if is_parallel:
        schedule.parallel(spread[0])
    schedule.vectorize(lane)
    stages = [block.name, schedule.rfactor(parts, block.name)] if parts else [block.name]
    stages += [schedule.cache_write(name) for name in stages]
    for name in stages:
        # Only at constant addresses does LLVM keep the tile in registers.
        schedule.unroll(schedule.get_loops(name)[-1])
    return Tiled(stages, pack)


class _Outer(NamedTuple):
    spread: list[Var]
    serial: list[Var]


def _outer_loops(
    batch: list[Var], panels: list[Var], shares: list[Var], is_ragged: Callable[[Var], bool]
) -> _Outer:
    """Which loops to fuse and spread over cores. Only the first of them may be ragged, because
    the fused loop could not be cut where the others end."""
    ragged = sorted(filter(is_ragged, panels + shares), key=lambda var: -var.extent)
    even = [var for var in batch + panels + shares if var not in ragged]
    return _Outer(ragged[:1] + even, ragged[1:])


def _is_ragged(schedule: IRSchedule, var: Var) -> bool:
    inside = blocks(schedule.get_loop(var))
    return any(var in test.leaves for block in inside for test in block.tests)


def _split_rows(
    schedule: IRSchedule, row: Var, height: int, tasks: int, packs: bool, aligned: bool
) -> tuple[list[Var], list[Var], Var]:
    """Shares for the cores (if `tasks` are too few), tiles, and the rows of one tile."""
    fewest = 2 * height if not packs else SHARE_ROWS // (4 if tasks == 1 else 1)
    shares = min(ENOUGH_TASKS // tasks, row.extent // fewest)
    if shares < 2:
        *tiles, row = _chunk(schedule, row, height)
        return [], tiles, row
    shares = power_of_two(shares)
    if row.extent % shares == 0 and tasks > 1 and not aligned:
        share, row = schedule.split(row, [shares, None])
        *tiles, row = _chunk(schedule, row, height)
    else:
        share, *tiles, row = schedule.split(row, [None, -(-row.extent // shares // height), height])
    return [share], tiles, row


def _part_length(terms: int) -> int:
    """Equal parts need no code for a last, shorter one."""
    lengths = range(MAX_TERMS, MAX_TERMS // 4, -1) if terms > MAX_TERMS else ()
    return next((length for length in lengths if terms % length == 0), MAX_TERMS)


def _chunk(schedule: IRSchedule, loop: Var, size: int) -> list[Var]:
    return schedule.split(loop, [None, size]) if loop.extent > size else [loop]
