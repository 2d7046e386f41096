"""The immutable SSA graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from opgauge.compiler.ir.text import format_graph
from opgauge.compiler.ir.types import NAMES
from opgauge.compiler.ir.values import Node, Value, exact_key
from opgauge.errors import OpgaugeError

# The graph attribute that lists, for each kernel, the positions of its nodes.
FUSION_GROUPS = "fusion_groups"
MAX_OPS = 2**22  # an op takes most of a kilobyte, so this stops a runaway loop in time


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Inputs, nodes in execution order, and outputs. `attrs` holds what passes derived."""

    name: str
    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for part in ("inputs", "nodes", "outputs"):
            object.__setattr__(self, part, tuple(getattr(self, part)))
        object.__setattr__(self, "attrs", MappingProxyType(dict(self.attrs)))

    @classmethod
    def of(cls, inputs: Sequence[Value], outputs: Sequence[Value], name: str = "main") -> Graph:
        """The graph of exactly the nodes that `outputs` need."""
        nodes = ancestors(value.node for value in outputs)
        return cls(name, tuple(inputs), tuple(nodes), tuple(outputs))

    def replace(self, **changes: Any) -> Graph:
        parts: dict[str, Any] = {part: getattr(self, part) for part in self.__match_args__}
        return Graph(**{**parts, **changes})

    def with_attrs(self, **attrs: Any) -> Graph:
        copy = self.replace(attrs={**self.attrs, **attrs})
        if "users" in vars(self):  # the same nodes have the same users
            vars(copy)["users"] = self.users
        return copy

    def op_counts(self) -> Counter[str]:
        return Counter(node.op for node in self.nodes)

    @cached_property
    def users(self) -> Mapping[Value, Sequence[Node]]:
        """The nodes that read each value, in graph order, once for each read."""
        users: dict[Value, list[Node]] = {value: [] for value in self.inputs}
        for node in self.nodes:
            for value in node.values:
                users.setdefault(value, []).append(node)
            for value in node.outputs:
                users.setdefault(value, [])
        return users

    @cached_property
    def groups(self) -> tuple[tuple[Node, ...], ...]:
        """The nodes of each kernel, in an order that can run. Unfused, each node is its own."""
        if FUSION_GROUPS not in self.attrs:
            return tuple((node,) for node in self.nodes)
        return tuple(tuple(self.nodes[i] for i in group) for group in self.attrs[FUSION_GROUPS])

    @cached_property
    def names(self) -> Mapping[Value, str]:
        """A distinct name for each value: its own where that is free, else `<op>_<position>`."""
        stems = {value: f"input_{i}" for i, value in enumerate(self.inputs)}
        for position, node in enumerate(self.nodes):
            stems.update(dict.fromkeys(node.outputs, f"{node.op}_{position}"))
        owners = {value.name: value for value in reversed(stems) if value.name is not None}
        copies: Counter[str] = Counter()
        for value, stem in stems.items():
            if value.name is None or owners[value.name] is not value:
                name = stem
                while name in owners:
                    copies[stem] += 1
                    name = f"{stem}_{copies[stem]}"
                owners[name] = value
        return {value: name for name, value in owners.items()}

    @cached_property
    def structure(self) -> Hashable:
        """A key that is equal for graphs that differ at most in names, marks and `attrs`."""
        numbers = {value: i for i, value in enumerate(self.inputs)}
        rows = []
        for node in self.nodes:
            operands = [numbers[x] if isinstance(x, Value) else exact_key(x) for x in node.inputs]
            rows.append((node.op, tuple(operands), exact_key(node.attrs) if node.attrs else ()))
            for value in node.outputs:
                numbers[value] = len(numbers)
        types = tuple((NAMES[value.dtype], value.shape) for value in self.inputs)
        return types, tuple(rows), tuple(numbers[value] for value in self.outputs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and (self is other or self._key() == other._key())

    def __hash__(self) -> int:
        return hash(self.structure)

    def _key(self) -> object:
        marks = [node.library for node in self.nodes]
        names = [self.names[value] for value in self.users]
        attrs = {key: _comparable(item) for key, item in self.attrs.items()}
        return self.name, self.structure, names, marks, attrs

    def __str__(self) -> str:
        return format_graph(self)

    def __repr__(self) -> str:
        return f"<Graph {self.name}: {len(self.inputs)} inputs, {len(self.nodes)} ops>"


def _comparable(attr: object) -> object:
    """Arrays and NaN do not compare equal by themselves."""
    if isinstance(attr, tuple):
        return tuple(map(_comparable, attr))
    return exact_key(attr) if isinstance(attr, np.ndarray | np.generic | float) else attr


def require_graph(graph: object, user: str) -> None:
    if not isinstance(graph, Graph):
        raise OpgaugeError(
            f"{user} takes a Graph, not a {type(graph).__name__}; "
            "make one with builder.build, parse, trace or from_onnx"
        )


def ancestors(roots: Iterable[Node | None], known: Container[Node] = ()) -> list[Node]:
    """`roots` and all that they read, producers first, without entering `known` nodes."""
    done: dict[Node, None] = {}
    for root in roots:
        stack = [root]
        while stack:
            node = stack.pop()
            if node is None or node in done or node in known:
                continue
            producers = [value.node for value in node.values]
            waiting = [p for p in producers if p is not None and p not in done and p not in known]
            if waiting:
                stack += [node, *reversed(waiting)]
            else:
                done[node] = None
    return list(done)


def subgraph(nodes: Sequence[Node], outputs: Sequence[Value], name: str = "main") -> Graph:
    """A standalone copy of `nodes`. Its inputs stand for `free_values(nodes)`, in order."""
    copies = {value: Value(value.type, value.name) for value in free_values(nodes)}
    inputs = tuple(copies.values())
    copied = []
    for node in nodes:
        copy = node.replace(inputs=[copies[x] if isinstance(x, Value) else x for x in node.inputs])
        copies.update(zip(node.outputs, copy.outputs))
        copied.append(copy)
    return Graph(name, inputs, tuple(copied), tuple(copies[value] for value in outputs))


def free_values(nodes: Sequence[Node]) -> list[Value]:
    """The values that `nodes` read and do not produce, in order of first use."""
    inside = set(nodes)
    return list({v: None for node in nodes for v in node.values if v.node not in inside})
