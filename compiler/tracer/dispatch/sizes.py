"""One segment for every size of a leading axis, once that has had two."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from types import FunctionType
from typing import TYPE_CHECKING

from opgauge.compiler.ir import TensorType, Value
from opgauge.compiler.passes import apply_passes
from opgauge.compiler.runtime.sizes import SizedGraph, Unlike
from opgauge.compiler.tracer.dispatch.kernels import Kernel
from opgauge.compiler.tracer.dispatch.segments import Draft, Segment, drafted
from opgauge.compiler.tracer.state.breaks import Pause
from opgauge.compiler.tracer.state.function_graph import Feed, History
from opgauge.compiler.tracer.state.sizes import LEADER, REACH, Leader
from opgauge.errors import OpgaugeError

if TYPE_CHECKING:
    from opgauge.compiler.tracer.dispatch.session import Point

# The shorter stand-in for the size is at least this, and several times any size that is there.
SHORTEST = 2**18
# The parts of a history that a failed attempt must not change.
_LEARNED = ("constants", "arrays", "ragged", "long_loops", "escaping", "heads")
_PASSES = ("Decomposer", "CommonSubexpressionEliminationPass")


def for_any_size(point: Point, function: FunctionType, state: Sequence[object]) -> Segment | None:
    """None if no size has changed, or if what the code does depends on it in other ways."""
    history = point.history
    before = {name: copy(x) for name, x in vars(history).items() if name in _LEARNED}
    try:
        with ExitStack() as end:
            return _segment(point, function, state, end)
    except (Unlike, OpgaugeError, MemoryError):
        for name, old in before.items():  # some are shared, so they are put back in place
            if old is not None:
                getattr(history, name).clear()
                getattr(history, name).update(old)
        return None


def _segment(
    point: Point, function: FunctionType, state: Sequence[object], end: ExitStack
) -> Segment:
    def draft(length: int) -> Draft:
        policy = replace(point.policy, length=length)
        return end.enter_context(drafted(point, function, state, policy))

    n = SHORTEST + 1
    while (leader := (first := draft(n)).graph.get(LEADER)) and 4 * len(leader.array) > n:
        n = 4 * len(leader.array) + 1
    if not leader:
        raise Unlike
    second = draft(m := 4 * n + 2022)
    if first.text != second.text or not _stops_anyway(first, point, function, state):
        raise Unlike
    kernel, reach = first.kernel, first.graph.get(REACH, 0)
    if kernel and second.kernel:
        other = _with_leader(second.kernel, second.graph.get(LEADER))
        kernel = _for_both(_with_leader(kernel, leader), other, n, m, len(leader.array))
        reach = max(reach, kernel.sized.reach if kernel.sized else 0)
    if len(leader.array) < (least := 2 * reach + 2):
        raise Unlike
    first.graph.guard("{} <= {} <= {}", least, leader.length, m)
    return first.segment(kernel)


def _stops_anyway(
    draft: Draft, point: Point, function: FunctionType, state: Sequence[object]
) -> bool:
    """A break may be due to the stand-ins, as beside an array that has the real size."""
    if draft.stop is None or isinstance(draft.stop, Pause):
        return True
    fresh = History(escaping=copy(point.history.escaping), varying=copy(point.history.varying))
    fresh.heads, fresh.long_loops = point.history.heads, point.history.long_loops
    with drafted(point, function, state, point.policy, fresh) as plain:
        return plain.stop is not None and plain.stop.place == draft.stop.place


def _with_leader(kernel: Kernel, leader: Leader) -> Kernel:
    """The kernel reads the size off its inputs, so it must have one that shows it."""
    if any(2 * size > len(leader.ghost) for x in kernel.graph.inputs for size in x.shape):
        return kernel
    value = Value(TensorType(leader.ghost.dtype, leader.ghost.shape))
    graph = kernel.graph.replace(inputs=(*kernel.graph.inputs, value))
    feeds = [*kernel.feeds, Feed(leader.tracker, leader.ghost)]
    return replace(kernel, graph=graph, feeds=feeds)


def _for_both(first: Kernel, second: Kernel, n: int, m: int, now: int) -> Kernel:
    def rest(x: Kernel) -> object:
        return x.strides, x.updates, x.overlapping, x.masked, [f.example.strides for f in x.feeds]

    if rest(first) != rest(second):
        raise Unlike
    a, b = (apply_passes(x.graph, _PASSES, check=False) for x in (first, second))
    sized = SizedGraph.of(a, b, n, m)
    return replace(first, graph=sized.at(now), sized=sized)
