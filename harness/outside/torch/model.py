"""A graph as a `torch.fx` graph with fake values, in the form that `make_fx` gives."""

import operator
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import sympy
import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx._lazy_graph_module import _make_graph_module
from torch.fx.passes.shape_prop import _extract_tensor_metadata

from opgauge.compiler.ir import Graph, Node, Operand, Scalar, TensorType, Value
from opgauge.errors import UnsupportedError
from opgauge.harness.outside.torch import tensors
from opgauge.harness.outside.torch.ops import definition

# Graph attributes. The first has (name, order of the axes in memory) for inputs and constants. With
# the second, sizes are symbols, and each (size, other) says what a size is while the pass runs.
ORDERS, TRACED_AT = "orders", "traced_at"
# The op that says what a value holds after an update. In PyTorch it is the same tensor as before.
REREAD = "torch.reread"
Held: TypeAlias = torch.Tensor | torch.nn.Module


@dataclass(frozen=True, eq=False)
class Model:
    """`root` holds what `get_attr` nodes name. `sizes` has the true size of each symbol."""

    graph: fx.Graph
    root: Mapping[str, torch.Tensor] | fx.GraphModule
    mode: FakeTensorMode
    sizes: Mapping[sympy.Expr, int] = field(default_factory=dict)
    is_strict: bool = False  # whether a pass that has no freedom made it

    @cached_property
    def module(self) -> fx.GraphModule:
        """To run, and never to change."""
        if isinstance(self.root, Mapping):
            return fx.GraphModule(dict(self.root), self.graph)
        self.root.recompile()  # a pass may leave stale code
        return self.root

    def copy(self) -> fx.GraphModule:
        """For a pass to change, weights and all."""
        graph = fx.Graph()
        graph.output(graph.graph_copy(self.graph, {}))
        names = {n.target: None for n in graph.nodes if n.op in ("get_attr", "call_module")}
        return _make_graph_module({name: _copied(self.held(name)) for name in names}, graph)

    def held(self, name: str) -> Held:
        if isinstance(self.root, Mapping):
            return self.root[name]
        return operator.attrgetter(name)(self.root)

    @cached_property
    def key(self) -> Hashable:
        """The same for graphs that differ only in their names."""
        rows: list[Hashable] = []
        numbers: dict[fx.Node, _Number] = {}
        held: dict[str, _Number] = {}
        for node in self.graph.nodes:
            if node.op in ("get_attr", "call_module") and node.target not in held:
                held[node.target] = _Number(len(rows))
                rows.append(_contents(self.held(node.target)))
            if node.op == "get_attr":
                numbers[node] = held[node.target]
            elif node.users or node.target is not operator.getitem:
                numbers[node] = _Number(len(rows))
                arguments = repr(fx.map_arg((node.args, node.kwargs), numbers.get))
                rows.append((node.op != "placeholder" and node.target, arguments))
        return tuple(rows)

    @cached_property
    def source(self) -> str:
        """The function `forward(self, ...)`."""
        return tidy(self.module.code)


def tidy(code: str) -> str:
    """Without the statements that only free memory."""
    return re.sub(r";  (\w+ = )+None$", "", code, flags=re.MULTILINE).strip()


@dataclass(frozen=True)
class _Number:
    number: int


def _copied(item: Held) -> Held:
    return item.clone() if isinstance(item, torch.Tensor) else item


def _contents(item: Held) -> Hashable:
    if isinstance(item, torch.nn.Module):
        return repr(item), item.training, *map(_contents, item.state_dict().values())
    if type(item) not in (torch.Tensor, torch.nn.Parameter):
        return id(item)
    data = item.detach().clone(memory_format=torch.contiguous_format).untyped_storage()
    raw = torch.empty(0, dtype=torch.uint8).set_(data).numpy()
    return item.dtype, item.shape, item.stride(), hash(raw.tobytes())


def order_in(graph: Graph, value: Value) -> Sequence[int] | None:
    order = dict(graph.attrs.get(ORDERS, ())).get(graph.names[value])
    return order if order is not None and len(order) == value.ndim else None


class Exporter:
    """`fakes` has each value's tensor as it was made, which shows its strides and its storage."""

    def __init__(self, graph: Graph, *, symbolic: bool) -> None:
        self.source, self.graph = graph, fx.Graph()
        self.others = dict(graph.attrs.get(TRACED_AT, ())) if symbolic else {}
        self.mode = tensors.new_fake_mode(static=False) if self.others else tensors.fake_mode()
        self.fakes: dict[Value, torch.Tensor] = {}
        self.nodes: dict[Value, fx.Node] = {}
        self.later: dict[fx.Node, fx.Node] = {}  # after an op in place, its result is what is read
        self.held: dict[str, torch.Tensor] = {}
        self.names: dict[Value, str] = {}  # of the constants
        self.sizes: dict[sympy.Expr, int] = {}
        self.axes: dict[int, tuple[fx.Node, int]] = {}  # of an input, for each symbolic size
        read = {*graph.outputs, *(value for node in graph.nodes for value in node.values)}
        with tensors.quietly():
            for value in graph.inputs:
                self._input(value)
            for node in graph.nodes:
                self._node(node, read)
            self.graph.output(tuple(map(self._read, graph.outputs)))
        self.model = Model(self.graph, self.held, self.mode, self.sizes)

    def _input(self, value: Value) -> None:
        shape = tuple(self.others.get(n, n) for n in value.shape)
        kind, order = TensorType(value.dtype, shape), order_in(self.source, value)
        if self.others:
            fake = self.mode.from_tensor(tensors.blank(kind, order))
            for symbol, size in zip(fake.shape, value.shape):
                is_fixed = isinstance(symbol, int)
                if (symbol if is_fixed else self.sizes.setdefault(symbol.node.expr, size)) != size:
                    raise UnsupportedError("two sizes would share a symbol")
        else:
            fake = tensors.fake(kind, order)
        node = self.graph.placeholder(self.source.names[value].replace("self", "self_"))
        node.target = node.name
        self.nodes[value], self.fakes[value] = _with_value(node, fake), fake
        self.axes |= {n: (node, i) for i, n in enumerate(value.shape) if n in self.others}

    def _size(self, size: int) -> fx.Node | int:
        if size not in self.axes:
            return size
        (node, axis), op = self.axes[size], torch.ops.aten.sym_size.int
        made = (x for x in node.users if x.target is op and x.args[1] == axis)
        symbol = node.meta["val"].shape[axis]
        return next(made, None) or _with_value(self.graph.call_function(op, (node, axis)), symbol)

    def _read(self, operand: Operand) -> fx.Node | Scalar:
        if not isinstance(operand, Value):
            return operand
        if operand in self.names:
            return _with_value(self.graph.get_attr(self.names[operand]), self.fakes[operand])
        node = self.nodes[operand]
        while node in self.later:
            node = self.later[node]
        return node

    def _node(self, node: Node, read: set[Value]) -> None:
        first = node.output
        if node.op == "constant":
            order, self.names[first] = (
                order_in(self.source, first),
                f"_tensor_constant{len(self.held)}",
            )
            self.held[self.names[first]] = tensors.to_tensor(node.attrs["value"], order)
            self.fakes[first] = tensors.fake(first.type, order, self.mode)
        elif node.op == REREAD:
            for table in (self.fakes, self.nodes, self.names):
                if node.values[0] in table:
                    table[first] = table[node.values[0]]
        else:
            self._call(node, read)

    def _call(self, node: Node, read: set[Value]) -> None:
        op = definition(node.op)
        fakes = [self.fakes[x] if isinstance(x, Value) else x for x in node.inputs]
        attrs = dict(node.attrs)
        for key in (key for key in ("size", "shape") if self.axes and attrs.get(key)):
            attrs[key] = tuple(map(self._size, attrs[key]))
        try:
            with self.mode:
                if op.overload._schema.is_mutable:  # it may change the shape of what it is given
                    fakes = [x.detach() if isinstance(x, torch.Tensor) else x for x in fakes]
                args, kwargs = op.call(fakes, attrs)
                if self.axes:
                    args, kwargs = fx.map_arg((args, kwargs), lambda x: x.meta["val"])
                returned = op.target(*args, **kwargs)
        except Exception as error:
            raise UnsupportedError(f"PyTorch refuses {node.op} here: {error}") from None
        operands = list(map(self._read, node.inputs))
        made = self.graph.create_node(
            "call_function", op.target, *op.call(operands, attrs), op.stem
        )
        _with_value(made, returned)
        items = returned if isinstance(returned, list | tuple) else ()
        for value, fake in zip(node.outputs, op.results_in(returned, fakes, node.attrs)):
            self.fakes[value] = fake
            same = [x for x, its in zip(operands, fakes) if its is fake] if op.writes else []
            if fake is returned:
                self.nodes[value] = made
                self.later.update(dict.fromkeys(same, made))
            elif same:
                self.nodes[value] = same[0]
            elif value in read:
                at = next(i for i, item in enumerate(items) if item is fake)
                item = self.graph.call_function(operator.getitem, (made, at))
                self.nodes[value] = _with_value(item, fake)


def _with_value(node: fx.Node, fake: Any) -> fx.Node:
    node.meta["val"] = fake
    if isinstance(fake, torch.Tensor):
        node.meta["tensor_meta"] = _extract_tensor_metadata(fake, include_contiguity=False)
    return node
