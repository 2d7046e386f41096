"""What `explain` reports."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from opgauge.compiler.ir import Graph
from opgauge.compiler.ops import OPS
from opgauge.compiler.passes import apply_passes
from opgauge.compiler.runtime import Target
from opgauge.compiler.runtime.plan import plan
from opgauge.compiler.tracer.dispatch.kernels import fuse_inner_product
from opgauge.compiler.tracer.dispatch.segments import Loop, Segment
from opgauge.compiler.tracer.state.breaks import Break


@dataclass
class Explanation:
    """What one call did. `str()` of it is a report."""

    target: Target
    result: Any = None
    runs: Counter[Segment] = field(default_factory=Counter)
    breaks: list[Break] = field(default_factory=list)
    finished_in_python: bool = False  # some function ran on, or ran wholly, without the tracer

    def note(self, event: Segment | Break) -> None:
        if isinstance(event, Segment):
            self.runs[event] += 1
        self.finished_in_python |= isinstance(event, Break) or event.finishes_in_python
        place = event.stop if isinstance(event, Segment) else event
        if place is not None and place not in self.breaks:
            self.breaks.append(place)

    @property
    def graphs(self) -> list[Graph]:
        """The different graphs that ran."""
        found = {x.graph.structure: x.graph for x in reversed(self.runs) if x.graph is not None}
        return list(found.values())[::-1]

    @property
    def loops(self) -> list[Loop]:
        """The loops that ran as native code."""
        return [segment.loop for segment in self.runs if segment.loop]

    @property
    def guards(self) -> list[str]:
        return list(dict.fromkeys(guard for segment in self.runs for guard in segment.guards()))

    @property
    def kernels(self) -> int:
        """How many fused groups the graphs compile to. Library calls are not counted."""
        passes = [fuse_inner_product, *self.target.passes]
        plans = (plan(apply_passes(graph, passes)) for graph in self.graphs)
        return sum(isinstance(step.work, Graph) for steps in plans for step in steps)

    @property
    def captured_ops(self) -> int:
        """How many array operations ran in graphs. Views are not counted."""
        nodes = ((node, n) for x, n in self.runs.items() if x.graph for node in x.graph.nodes)
        return sum(n for node, n in nodes if not OPS[node.op].is_view)

    @property
    def numpy_ops(self) -> int:
        """How many array operations ran in NumPy at a break."""
        return sum(segment.numpy_ops * count for segment, count in self.runs.items())

    def __str__(self) -> str:
        counts = {"graph": len(self.graphs), "kernel": self.kernels, "break": len(self.breaks)}
        counts |= {"native loop": len(self.loops)} if self.loops else {}
        counts["guard"] = len(self.guards)
        parts = [", ".join(f"{n} {word}{'s' * (n != 1)}" for word, n in counts.items())]
        parts += [str(graph).rstrip() for graph in self.graphs]
        parts += map(str, self.loops)
        parts += [f"break at {place}" for place in self.breaks]
        return "\n\n".join(parts)
