"""Random legal schedules must give the reference's results."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pytest

from opgauge import (
    IRSchedule,
    NetBuilder,
    OpgaugeError,
    OpTest,
    assert_matches,
    compile_schedule,
    current_case,
)

PROGRAMS: dict[str, Callable[[NetBuilder, Any], Any]] = {
    "softmax": lambda b, x: b.softmax(x),
    "column-sum": lambda b, x: x + b.sum(x * x, 0),
    "stencil": lambda b, x: b.sum(abs(y := x * 3)[1:, :-1] - y[:-1, 1:]),
    "matmul": lambda b, x: b.relu(x @ x.T),
    "concatenate": lambda b, x: b.max(b.concatenate([x + 1, x[::-1]], 1).T, 1),
    "scan": lambda b, x: b.cumsum(b.reshape(x * 2, [-1, 4]), 0) + 1,
}


def pick(rng: np.random.Generator, items: Sequence[Any]) -> Any:
    return items[int(rng.integers(len(items)))]


def try_random_primitive(rng: np.random.Generator, schedule: IRSchedule) -> None:
    """Applies one primitive to random loops and blocks, if it is legal there."""
    blocks = schedule.get_blocks()
    loops = list({loop: None for block in blocks for loop in schedule.get_loops(block.name)})
    if not loops:
        return
    block, loop = pick(rng, blocks), pick(rng, loops)
    own = schedule.get_loops(block.name) or [loop]
    start = rng.integers(len(own))
    alike = [other for other in loops if other.extent == loop.extent]
    sources = [load.buffer.name for load in block.loads] or [""]
    steps = [
        ("split", loop, pick(rng, [[None, 2], [None, 4], [3, None], [None, 5]])),
        ("fuse", own[start : start + 2]),
        ("reorder", [own[i] for i in rng.permutation(len(own))[:3]]),
        ("parallel", own[0]),
        ("vectorize", loop),
        ("unroll", min(own, key=lambda var: var.extent)),
        ("compute_inline", block.name),
        ("write_out", block.name),
        ("rfactor", pick(rng, own), block.name),
        ("cache_read", block.name, pick(rng, sources)),
        ("cache_read", block.name, pick(rng, sources), pick(rng, own)),
        ("cache_write", block.name),
        ("hoist", block.name),
        # These three are refused most often, so they are tried more.
        *[("compute_at", block.name, loop)] * 3,
        *[("reverse_compute_at", block.name, loop)] * 3,
        *[("merge", loop, pick(rng, alike))] * 3,
    ]
    primitive, *args = pick(rng, steps)
    with suppress(OpgaugeError):
        getattr(schedule, primitive)(*args)


@pytest.mark.opgauge(targets=("cpu", "numba"), sample=12)
class TestRandomSchedules(OpTest):
    @pytest.mark.parametrize("number", range(8))
    @pytest.mark.parametrize("program", PROGRAMS)
    def test(self, program: str, number: int) -> None:
        builder = NetBuilder(program)
        graph = builder.build(PROGRAMS[program](builder, builder.create_input("float32", [7, 12])))
        schedule = IRSchedule(graph)
        while len(schedule.trace) < 3 + number:
            try_random_primitive(self.rng, schedule)
        current_case().record("schedule", primitives=[step.primitive for step in schedule.trace])
        x = self.random([7, 12])
        assert_matches(graph, [x], compile_schedule(schedule, target=self.target)(x))
