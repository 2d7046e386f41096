"""Copying an array that many rows read with a stride, so that its lanes are shuffled only once."""

from contextlib import suppress

from opgauge.compiler.schedule.auto.costs import TINY, accesses, by_stride, trips
from opgauge.compiler.schedule.auto.fusing import Sweep
from opgauge.compiler.schedule.schedule import IRSchedule
from opgauge.errors import ScheduleError

# A copy repays itself if each of its elements is then read this often.
MIN_READS = 16


def pack_rereads(schedule: IRSchedule, sweep: Sweep) -> list[str]:
    """As for the coordinates in the distances of all pairs. Returns the blocks that copy."""
    chosen = [schedule.get_block(name) for name in sweep.names]
    long = [var for var in by_stride(sweep.loops, accesses(chosen)) if var.extent >= TINY]
    packs = []
    for block in chosen if long else ():
        # A reduction that does not move a read runs inside it, with the lanes in registers.
        free = {*schedule.get_loops(block.name)} - block.carried
        strided = (
            load.buffer
            for load in block.loads
            if abs(load.buffer.address(load.indices).stride(long[-1]) or 0) > 1
            and trips(free | (block.carried & load.leaves)) >= MIN_READS * load.buffer.size
        )
        for buffer in dict.fromkeys(strided):
            with suppress(ScheduleError):  # unless the same nest writes it
                packs.append(schedule.cache_read(block.name, buffer.name, along=long[-1]))
    return packs
