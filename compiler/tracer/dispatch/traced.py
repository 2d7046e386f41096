"""Tracing from a point until the function returns or the graph breaks."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from types import FunctionType
from typing import TYPE_CHECKING

from opgauge.compiler.tracer.python.interpreter import Frame, Trace
from opgauge.compiler.tracer.state import temporaries
from opgauge.compiler.tracer.state.breaks import GraphBreak, GraphBreakError, Handover, Pause
from opgauge.compiler.tracer.state.function_graph import Memo
from opgauge.compiler.tracer.state.variables import Variable

if TYPE_CHECKING:
    from opgauge.compiler.tracer.dispatch.session import Point


class Traced:
    """The frame where tracing stopped, with the failed instruction rolled back."""

    def __init__(
        self, point: Point, function: FunctionType, state: Sequence[object], graph: Trace
    ) -> None:
        self.point, self.graph, listing = point, graph, point.routine.listing
        own, places = point.variables(function, state)
        self.frame = frame = Frame(self.graph, own, places[: len(listing.slots)])
        frame.stack, frame.index = places[len(listing.slots) :], point.index
        frame.resumed_at = point.index
        self.stop: GraphBreak | None = None
        self._starts: deque[tuple[Memo, list[Variable], list[Variable], int]] = deque(maxlen=2)
        inherited = tuple(frame.stack[depth].tracker for depth in point.temporaries)
        self.graph.put(temporaries.INHERITED, inherited)

    def run(self) -> None:
        while self.frame.result is None and self.stop is None:
            self._step()
        # The break's traceback leads to this frame, so no local may hold it.
        if self.point.routine.session.fullgraph and self.stop and not isinstance(self.stop, Pause):
            message = f"fullgraph=True, but the graph breaks at {self.stop.place}"
            raise GraphBreakError(message) from self.stop.__cause__

    def close(self) -> None:
        """Breaks the cycles that would keep the arguments alive until a garbage collection."""
        self.graph.release()
        self.stop = None  # its traceback leads back here

    def _step(self) -> None:
        graph, frame = self.graph, self.frame
        self._starts.append(
            (graph.save_memo(), frame.slots.copy(), frame.stack.copy(), frame.index)
        )
        try:
            frame.step()
        except GraphBreak as stop:
            # CPython must load the array itself too, because it may do that without a reference.
            back = isinstance(stop, Handover) and not stop.in_callee
            memo, slots, stack, frame.index = self._starts[0 if back else -1]
            reasons = graph.checks[memo.checks :]
            graph.restore_memo(memo)
            frame.slots, frame.stack, frame.result, self.stop = slots, stack, None, stop
            if not stop.in_callee and not isinstance(stop, Pause):
                graph.checks += reasons  # so that other values get a trace of their own
