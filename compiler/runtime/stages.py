"""Cutting a graph for every size into stages: kernels over rows, and NumPy calls between them."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from opgauge.compiler.ir import Node, Value
from opgauge.compiler.ir.types import is_float
from opgauge.compiler.ops import OPS, is_library_call
from opgauge.compiler.ops.reduction import Fold
from opgauge.compiler.passes.products import is_modest_product
from opgauge.compiler.runtime.sizes import Size, SizedGraph

# Each block of rows reads the other operand of a product again, so it should stay in cache.
MAX_WEIGHTS = 2**16
# Computing these again costs less than keeping them for a later stage.
_CHEAP = {"full", "cast", "add", "subtract", "multiply"}

# A node is the same for each row, adds up or compares rows, involves no rows, or needs them all.
Kind = Literal["rows", "partial", "fixed", "whole"]


@dataclass(eq=False)
class Group:
    """The nodes of one kernel. It runs over `rows`, or else its sizes are fixed."""

    rows: Size | None
    nodes: set[Node] = field(default_factory=set)
    outputs: dict[Value, None] = field(default_factory=dict)


class Stages:
    """`order` has the kernels, and the nodes that NumPy runs."""

    def __init__(self, sized: SizedGraph, own_products: bool) -> None:
        self.sized, graph = sized, sized.graph
        self.kinds = {node: self._kind(node, own_products) for node in graph.nodes}
        self._groups: dict[tuple[int, Size | None], Group] = {}
        self._owners: dict[Node, Group] = {}
        phases = self._phases()
        end = max(phases.values(), default=0)
        whole = [node for node in graph.nodes if self.kinds[node] == "whole"]
        wanted = {*graph.outputs, *(x for node in whole for x in node.values)}
        by_phase = defaultdict(list)
        for node, kind in self.kinds.items():
            if kind == "partial" or (kind != "whole" and node.output in wanted):
                by_phase[phases[node]].append(node)
        self.order: list[Group | Node] = []
        for phase in range(end + 1):
            for node in by_phase[phase]:
                self._pull(node, phase)
            groups = [x for (at, _), x in self._groups.items() if at == phase]
            self.order += [node for node in whole if phases[node] == phase]
            self.order += sorted(groups, key=lambda group: group.rows is not None)

    def rows_of(self, node: Node) -> Size | None:
        sizes = map(self.sized.size, (*node.outputs, *node.values))
        return next((size.rows for size in sizes if size), None)

    def _phases(self) -> dict[Node, int]:
        """In each phase, NumPy's calls come first."""
        phases: dict[Node, int] = {}
        for node, kind in self.kinds.items():
            waits = ("partial",) if kind != "whole" else ("partial", "rows", "fixed")
            sources = [x.node for x in node.values if x.node in phases]
            phases[node] = max((phases[x] + (self.kinds[x] in waits) for x in sources), default=0)
        return phases

    def _pull(self, root: Node, phase: int) -> None:
        """Makes `root` an output of its kernel in this phase, which gains what that needs."""
        rows = self.rows_of(root)
        group = self._groups.setdefault((phase, rows), Group(rows))
        group.outputs[root.output] = None
        pending = [root]
        while pending:
            group.nodes.add(node := pending.pop())
            self._owners.setdefault(node, group)
            for source in (x.node for x in node.values):
                if source is None or source in group.nodes:
                    continue
                kind, owner = self.kinds[source], self._owners.get(source)
                is_cheap = OPS[source.op].is_view or (source.op in _CHEAP and kind == "rows")
                if kind in ("partial", "whole"):
                    continue
                if owner and not is_cheap:
                    owner.outputs[source.output] = None
                elif kind == "fixed" and rows and not is_cheap:
                    self._pull(source, phase)
                else:
                    pending.append(source)

    def _kind(self, node: Node, own_products: bool) -> Kind:
        op, attrs, sized = OPS[node.op], node.attrs, self.sized
        if not op.lowers or is_library_call(node) or Size in map(type, attrs.values()):
            return "whole"
        families = {size.rows for size in map(sized.size, (*node.values, node.output)) if size}
        axes, axis = [sized.axis(x) for x in node.values], sized.axis(node.output)
        if node.op == "matmul":
            return self._product_kind(node, own_products)
        if not families:
            return "fixed"
        if len(families) > 1:
            return "whole"
        if isinstance(op, Fold) and axis is None:
            # Partial products would overflow apart.
            return "whole" if node.op == "prod" and is_float(node.output.dtype) else "partial"
        if axis is None:
            return "whole"
        if node.op == "reshape":
            before = math.prod(node.values[0].shape[: axes[0]]), math.prod(node.output.shape[:axis])
            return "rows" if before[0] == before[1] else "whole"
        if "starts" in attrs:
            taken = attrs["starts"][axis], attrs["stops"][axis], attrs["steps"][axis]
            return "rows" if taken == (0, sized.size(node.values[0]), 1) else "whole"
        if isinstance(op, Fold) or "axis" not in attrs:
            return "rows"
        along = axes[:1] if node.op == "gather_clamped" else axes
        return "whole" if attrs["axis"] in along else "rows"

    def _product_kind(self, node: Node, own_products: bool) -> Kind:
        sized, has_library = self.sized, OPS[node.op].has_library_routine(node)
        a, inner = node.values[0], -1 - (node.attrs["trans_a"] and node.values[0].ndim > 1)
        if has_library and not own_products:
            return "whole"
        if self.rows_of(node) is None:
            return "fixed" if is_modest_product(node) or not has_library else "whole"
        if sized.axis(a) == a.ndim + inner:
            return "partial" if node.output.ndim < 2 and node.attrs["alpha"] == 1 else "whole"
        weights = [x.size for x in node.values if sized.axis(x) is None and x.ndim > 1]
        return "rows" if max(weights, default=0) <= MAX_WEIGHTS or not has_library else "whole"
