"""Graphs for every size `n` of one axis, found by comparing those for two large sizes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from opgauge.compiler.ir import Array, Graph, Node, TensorType, Value
from opgauge.compiler.ir.values import exact_key
from opgauge.compiler.ops import OPS


class Unlike(Exception):
    """What was made for two sizes is not one thing for all sizes."""


@dataclass(frozen=True)
class Size:
    """The number `slope * n + offset`."""

    slope: int
    offset: int

    @classmethod
    def near(cls, number: int, n: int) -> "Size | None":
        """What `number` stands for, if `n` is so large that only its multiples come near it."""
        slope = (2 * number + n) // (2 * n)
        return cls(slope, number - slope * n) if slope else None

    def at(self, n: int) -> int:
        return self.slope * n + self.offset

    @property
    def rows(self) -> "Size":
        """Without a common factor: `3 * n - 3` elements are `n - 1` rows of three."""
        factor = math.gcd(self.slope, self.offset)
        return Size(self.slope // factor, self.offset // factor)


@dataclass(frozen=True)
class SizedGraph:
    """The types of `graph` are those for the size `n`. Its attributes may hold a `Size`."""

    graph: Graph
    n: int
    reach: int  # the furthest from either end that it looks along the axis

    @classmethod
    def of(cls, first: Graph, second: Graph, n: int, m: int) -> "SizedGraph":
        """From the graphs for the sizes `n` and `m`."""
        reach = [0]

        def merged(a: Any, b: Any) -> Any:
            if type(a) is type(b) is tuple and len(a) == len(b):
                return tuple(map(merged, a, b))
            if exact_key(a) == exact_key(b):
                return a
            is_whole = type(a) is type(b) and (type(a) is int or (type(a) is float and a % 1 == 0))
            size = Size.near(int(a), n) if is_whole else None
            if size is None or size.at(m) != b:
                raise Unlike
            reach.append(abs(size.offset))
            return size

        if _wiring(first) != _wiring(second):
            raise Unlike
        for a, b in zip(first.users, second.users):
            shape = merged(a.shape, b.shape)
            found = [x for x in shape if isinstance(x, Size)]
            if len(found) > 1 or found != list(filter(None, (Size.near(x, n) for x in a.shape))):
                raise Unlike
        values, nodes = {x: x for x in first.inputs}, []
        for node, other in zip(first.nodes, second.nodes):
            operands = []
            for position, (x, y) in enumerate(zip(node.inputs, other.inputs)):
                operands.append(values[x] if isinstance(x, Value) else merged(x, y))
                if isinstance(operands[-1], Size):
                    nodes.append(_scalar(node, position, operands[-1]))
                    operands[-1] = nodes[-1].output
            attrs = {key: merged(x, other.attrs[key]) for key, x in node.attrs.items()}
            nodes.append(Node(node.op, operands, attrs, [x.type for x in node.outputs]))
            values.update(zip(node.outputs, nodes[-1].outputs))
            for ends in (attrs[key] for key in ("starts", "stops") if key in attrs):
                along = zip(ends, node.values[0].shape)
                reach += [abs(end) for end, size in along if type(end) is int and 2 * size > n]
        outputs = tuple(values[x] for x in first.outputs)
        return cls(Graph(first.name, first.inputs, tuple(nodes), outputs), n, max(reach))

    def axis(self, value: Value) -> int | None:
        """The axis whose size changes."""
        return next((k for k, size in enumerate(value.shape) if 2 * size >= self.n), None)

    def size(self, value: Value) -> Size | None:
        return Size.near(max(value.shape, default=0), self.n)

    def size_in(self, arrays: Sequence[Array]) -> int:
        """The `n` of these inputs."""
        position, axis, size = self._witness
        return (arrays[position].shape[axis] - size.offset) // size.slope  # type: ignore[no-any-return]

    @cached_property
    def _witness(self) -> tuple[int, int, Size]:
        found = ((k, self.axis(x), self.size(x)) for k, x in enumerate(self.graph.inputs))
        return next((k, axis, size) for k, axis, size in found if size and axis is not None)

    def at(self, n: int) -> Graph:
        return self.resized(self.graph, lambda size: size.at(n))

    def resized(self, part: Graph, number: Callable[[Size], int]) -> Graph:
        """A part of the graph, with a number for each size."""
        values = {x: Value(self._type_of(x, number), x.name) for x in part.inputs}
        nodes = []
        for node in part.nodes:
            operands = [values[x] if isinstance(x, Value) else x for x in node.inputs]
            types = [self._type_of(x, number) for x in node.outputs]
            nodes.append(Node(node.op, operands, attrs_of(node, number), types))
            values.update(zip(node.outputs, nodes[-1].outputs))
        inputs, outputs = (tuple(values[x] for x in xs) for xs in (part.inputs, part.outputs))
        return Graph(part.name, inputs, tuple(nodes), outputs)

    def _type_of(self, value: Value, number: Callable[[Size], int]) -> TensorType:
        sizes = ((x, Size.near(x, self.n)) for x in value.shape)
        return TensorType(value.dtype, tuple(number(size) if size else x for x, size in sizes))


def attrs_of(node: Node, number: Callable[[Size], int]) -> dict[str, Any]:
    def filled(x: Any) -> Any:
        return number(x) if type(x) is Size else tuple(map(filled, x)) if type(x) is tuple else x

    return {key: filled(x) for key, x in node.attrs.items()}


def _wiring(graph: Graph) -> object:
    numbers = {value: k for k, value in enumerate(graph.users)}
    nodes = [
        (node.op, [numbers[x] if isinstance(x, Value) else None for x in node.inputs])
        for node in graph.nodes
    ]
    return [x.dtype for x in numbers], nodes, [numbers[x] for x in graph.outputs]


def _scalar(node: Node, position: int, size: Size) -> Node:
    """Stands for a literal operand, such as the count that a mean divides by."""
    dtype = OPS[node.op].dtypes(*node.inputs, **node.attrs)[position]  # type: ignore[attr-defined]
    attrs = {"shape": (), "fill_value": size, "dtype": dtype}
    return Node("full", (), attrs, [TensorType(dtype, ())])
