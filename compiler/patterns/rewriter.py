"""The rewrite engine: one sweep that owns rewiring, use counts, type checks and the log."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from opgauge.compiler.ir import Graph, Node, Value
from opgauge.compiler.ir.graph import ancestors
from opgauge.compiler.ops import OPS
from opgauge.errors import PassError, TypeChange

# The rewrites that one op may set off before rules count as looping. It grows with the graph,
# because a rule may rightly push an op through all the others.
FUEL, FUEL_PER_OP = 2000, 4


class Replacement(NamedTuple):
    """What `rule` puts in place of a node's results. `matched` is the nodes that it looked at."""

    rule: str
    values: Sequence[Value]
    matched: Sequence[Node] = ()


class Firing(NamedTuple):
    rule: str
    node: Node


@dataclass
class Log:
    """What fired and what declined. After `limit` firings, nothing more is rewritten."""

    limit: int | None = None
    firings: list[Firing] = field(default_factory=list)
    declines: list[tuple[str, str]] = field(default_factory=list)
    running: str | None = None  # the rule at work, so that an error can be laid at its door


# A pass is any callable, so the log cannot be handed down to the engine as an argument.
active_log: ContextVar[Log | None] = ContextVar("active_log", default=None)


@contextmanager
def recording(limit: int | None = None) -> Iterator[Log]:
    """Logs the rewrites made inside the block."""
    log = Log(limit)
    token = active_log.set(log)
    try:
        yield log
    finally:
        active_log.reset(token)


# How many readers each value has. Being an output counts as one, and so does being written by
# the author and never read: a rewrite removes only what it orphans.
Uses: TypeAlias = Counter[Value]
Proposer: TypeAlias = Callable[[Node, Uses], Replacement | None]


def rewrite(graph: Graph, propose: Proposer) -> Graph:
    """Offers each node to `propose` in order, new nodes too, and removes what that orphans."""
    return _Sweep(graph).run(lambda written, node, uses: propose(node, uses))


def substitute(graph: Graph, replacements: Mapping[Node, Replacement]) -> Graph:
    """Makes replacements that were planned on `graph`. Each may read any earlier value."""
    return _Sweep(graph).run(lambda written, node, uses: replacements.get(written))


class _Sweep:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.uses = uses = Counter([v for node in graph.nodes for v in node.values])
        uses.update(graph.outputs)
        is_unread = uses.keys().isdisjoint
        uses.update([v for node in graph.nodes if is_unread(node.outputs) for v in node.outputs])
        self.moved: dict[Value, Value] = {}
        self.names: dict[Value, str] = {}
        self.kept: dict[Node, None] = {}
        self.known: set[Node] = set()  # the kept nodes, and those whose results have moved
        self.maybe_read: dict[Node, list[Value]] = {}  # for ops with several results
        self.log = active_log.get()

    def run(self, propose: Callable[[Node, Node, Uses], Replacement | None]) -> Graph:
        graph, log = self.graph, self.log
        most = FUEL + FUEL_PER_OP * len(graph.nodes)
        for original in graph.nodes:
            pending, fuel = [original], most
            while pending:
                written = pending.pop()
                node = self.rewired(written) if self.moved else written
                exhausted = log and log.limit is not None and len(log.firings) >= log.limit
                change = None if exhausted else propose(written, node, self.uses)
                if log:
                    log.running = change.rule if change else None
                if change is None or not _differs(node, change):
                    self.kept[node] = None
                    self.known.add(node)
                    continue
                if not (fuel := fuel - 1):
                    problem = "keeps firing on its own results; make it decline when it is done"
                    raise PassError(f"rule {change.rule} {problem}")
                pending += reversed(self.replace(node, change))
        if log:
            log.running = None
        if not self.moved:
            return graph
        outputs = tuple(map(self.current, graph.outputs))
        return Graph(graph.name, graph.inputs, tuple(self.kept), outputs)

    def current(self, value: Value) -> Value:
        while value in self.moved:
            value = self.moved[value]
        return value

    def rewired(self, node: Node) -> Node:
        """`node`, reading the current operands and under the names that it has inherited."""
        moved, names = self.moved, self.names
        if moved.keys().isdisjoint(node.values) and names.keys().isdisjoint(node.outputs):
            return node
        inputs = [self.current(x) if isinstance(x, Value) else x for x in node.inputs]
        return self.copy(node, inputs=inputs)

    def copy(
        self, node: Node, inputs: Sequence[object] | None = None, library: bool | None = None
    ) -> Node:
        names = [self.names.pop(value, value.name) for value in node.outputs]
        copy = node.replace(inputs=inputs, names=names, library=library)  # type: ignore[arg-type]
        self.move(node, copy.outputs)
        return copy

    def move(self, node: Node, values: Sequence[Value]) -> None:
        uses = self.uses
        self.known.add(node)
        for before, after in zip(node.outputs, values):
            self.moved[before] = after
            uses[after] = uses.get(after, 0) + uses.pop(before, 0)

    def replace(self, node: Node, change: Replacement) -> list[Node]:
        """Makes the replacement, and returns the nodes that it adds."""
        values = [self.current(value) for value in change.values]
        needed = [new.node for old, new in zip(node.outputs, values) if self.uses[old]]
        fresh = ancestors(needed, self.known)
        if node in fresh or any(value.node is node for value in values):
            raise PassError(f"rule {change.rule} reads the result of the {node.op} it replaces")
        if self.log:
            self.log.firings.append(Firing(change.rule, node))
        for added in fresh:
            for value in map(self.current, added.values):
                self.uses[value] = self.uses.get(value, 0) + 1
        for old, new in zip(node.outputs, values):
            if old.name and not new.name and new.node and new.node not in self.known:
                self.names[new] = old.name
        self.move(node, values)
        self.release(node)
        if node.library or any(matched.library for matched in change.matched):
            return [self.marked(added) for added in fresh]
        return fresh

    def marked(self, node: Node) -> Node:
        """A rewrite of a library call is still one."""
        op = OPS[node.op]
        if node.library or not (op.costly and op.has_library_routine(node)):
            return node
        return self.copy(node, library=True)

    def release(self, node: Node) -> None:
        orphans = [node]
        while orphans:
            for value in map(self.current, orphans.pop().values):
                self.uses[value] -= 1
                producer = value.node
                if not self.uses[value] and producer in self.kept and self.is_orphan(producer):
                    del self.kept[producer]
                    self.known.remove(producer)
                    orphans.append(producer)

    def is_orphan(self, node: Node) -> bool:
        if len(node.outputs) > 1:  # a split may have thousands, so pass each unread one only once
            left = self.maybe_read.get(node) or self.maybe_read.setdefault(node, [*node.outputs])
            while left and not self.uses[left[-1]]:
                left.pop()
            if left:
                return False
        return not any(self.uses[value] for value in node.outputs)


def _differs(node: Node, change: Replacement) -> bool:
    """Whether `change` does anything. Raises PassError unless it fits `node`."""
    for value in change.values:
        if not isinstance(value, Value):
            raise PassError(f"rule {change.rule} must return a value or Decline, not {value!r}")
    if [value.type for value in change.values] != [value.type for value in node.outputs]:
        old, new = (", ".join(str(v.type) for v in side) for side in (node.outputs, change.values))
        raise TypeChange(
            f"rule {change.rule} replaced a {node.op} of type {old} with {new or 'nothing'}"
        )
    return tuple(change.values) != node.outputs
