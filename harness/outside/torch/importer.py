"""PyTorch programs as graphs. Their ATen nodes stay as they are written."""

import inspect
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import fx
from torch._ops import OperatorBase, OpOverload
from torch.utils import _pytree as pytree

from opgauge.compiler.ir import Array, Graph, Node, Value
from opgauge.compiler.ops import OPS
from opgauge.errors import OpgaugeError, UnsupportedError
from opgauge.harness.isolation.workers import describe
from opgauge.harness.outside.torch import calling, tensors
from opgauge.harness.outside.torch.functionalized import WRAPPERS, functionalized
from opgauge.harness.outside.torch.memory import resolved, touches_memory
from opgauge.harness.outside.torch.model import ORDERS, Exporter
from opgauge.harness.outside.torch.ops import definition, named_node, node_of

Inputs: TypeAlias = Sequence[Any] | Mapping[str, Any] | torch.Tensor | None


def load(program: Any, inputs: Inputs) -> tuple[Graph, list[Array]]:
    """The graph, and the data of its inputs."""
    name = getattr(program, "__name__", type(program).__name__).strip("<>")
    if isinstance(program, str | os.PathLike):
        name, program = Path(program).stem, _read(program)
    if isinstance(program, torch.export.ExportedProgram):
        if inputs is None and program.example_inputs is not None:
            args, kwargs = program.example_inputs
            inputs = [*args, *kwargs.values()]
        with tensors.quietly():
            program = program.module(check_guards=False)
    if not callable(program):
        raise OpgaugeError(f"a PyTorch program is a function or a module, not {program!r}")
    given = _arguments(program, inputs)
    leaves, spec = pytree.tree_flatten(given)
    leaves = [tensors.to_tensor(x) if isinstance(x, np.ndarray) else x for x in leaves]
    data = [x for x in leaves if isinstance(x, torch.Tensor)]
    names = [key for key, item in given.items() for x in pytree.tree_leaves(item) if _is_array(x)]
    arrays = list(map(tensors.to_array, data))
    # Copies, so that the strides are ones that a graph can state and an update harms nothing.
    data = [tensors.to_tensor(x, tensors.order_of(t)) for x, t in zip(arrays, data)]

    def filled(flat: Sequence[torch.Tensor]) -> list[Any]:
        rest = iter(flat)
        return [next(rest) if isinstance(x, torch.Tensor) else x for x in leaves]

    def call(*flat: torch.Tensor) -> Any:
        values = pytree.tree_unflatten(filled(flat), spec)
        if isinstance(inputs, Mapping):
            return program(**values)
        return program(*values.values())

    if is_aten(program) and len(program.graph.find_nodes(op="placeholder")) == len(leaves):
        return read_module(program, filled(data), names, name), arrays
    return read_module(traced(call, data), data, names, name), arrays


def _is_array(item: object) -> bool:
    return isinstance(item, torch.Tensor | np.ndarray)


def _read(path: str | os.PathLike[str]) -> torch.export.ExportedProgram:
    try:
        with open(path, "rb") as file, tensors.quietly():
            return torch.export.load(file)
    except Exception as error:
        raise OpgaugeError(f"{path} is not an exported program: {describe(error)}") from None


def _arguments(program: Callable[..., Any], inputs: Inputs) -> dict[str, Any]:
    """By name, in the order of the program's parameters."""
    if inputs is None and isinstance(program, fx.GraphModule):
        fakes = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
        if all(isinstance(x, torch.Tensor) for x in fakes):
            draws = torch.Generator().manual_seed(0)
            inputs = [
                (torch.rand([*map(int, x.shape)], generator=draws) * 2).to(x.dtype) for x in fakes
            ]
    inputs = [inputs] if isinstance(inputs, torch.Tensor) else inputs
    if not isinstance(inputs, Mapping | list | tuple):
        raise OpgaugeError("a PyTorch program is traced on its inputs: give a list, or a dict")
    names: list[str] = []
    with suppress(TypeError, ValueError):  # a built-in function has no signature
        parameters = inspect.signature(getattr(program, "forward", program)).parameters.values()
        names = [x.name for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    if isinstance(inputs, Mapping):
        return {key: inputs[key] for key in (*names, *inputs) if key in inputs}
    return dict(zip([*names, *(f"input_{i}" for i in range(len(names), len(inputs)))], inputs))


def traced(function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> fx.GraphModule:
    def flat(*given: torch.Tensor) -> list[torch.Tensor]:
        return [x for x in pytree.tree_leaves(function(*given)) if isinstance(x, torch.Tensor)]

    try:
        with tensors.quietly():
            return calling.traced(flat, inputs)
    except OpgaugeError:
        raise
    except Exception as error:
        raise OpgaugeError(f"PyTorch cannot trace the program: {describe(error)}") from error


def is_aten(program: object) -> bool:
    """Whether it is a graph that needs no tracing."""

    def fits(node: fx.Node) -> bool:
        if node.op != "call_function":
            return node.op not in ("call_method", "call_module")
        if isinstance(node.target, OpOverload) or node.target in WRAPPERS:
            return True
        sizes = (x.meta.get("val") for x in node.all_input_nodes)
        if node.target is operator.getitem:
            return not any(
                x.op == "placeholder" or isinstance(x.meta.get("val"), torch.Tensor)
                for x in node.all_input_nodes
            )
        return all(
            isinstance(x, torch.SymInt | torch.SymBool | torch.SymFloat) for x in sizes
        ) and bool(node.all_input_nodes)

    return isinstance(program, fx.GraphModule) and all(map(fits, program.graph.nodes))


def read_module(
    module: fx.GraphModule, arguments: Sequence[Any], names: Sequence[str], name: str
) -> Graph:
    """`names` are for the tensors among `arguments`, which may be fake."""
    reader = _Reader(module, arguments, names)
    outputs = [x for x in pytree.tree_leaves(reader.read()) if isinstance(x, Value)]
    graph = Graph(name, tuple(reader.inputs), tuple(reader.nodes), tuple(outputs))
    if orders := tuple((graph.names[x], order) for x, order in reader.orders.items() if order):
        graph = graph.with_attrs(**{ORDERS: orders})
    if touches_memory(graph):
        return resolved(graph, Exporter(graph, symbolic=False).fakes)
    return graph


class _Reader:
    def __init__(
        self, module: fx.GraphModule, arguments: Sequence[Any], names: Sequence[str]
    ) -> None:
        self.module, self.arguments, self.names = module, iter(arguments), iter(names)
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.orders: dict[Value, tuple[int, ...] | None] = {}
        self.constants: dict[torch.Tensor, Value] = {}

    def read(self) -> Any:
        known: dict[fx.Node, Any] = {}
        for node in self.module.graph.nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), known.__getitem__)
            if node.op == "output":
                return args
            if node.op == "placeholder":
                known[node] = self.input(next(self.arguments))
            elif node.op == "get_attr":
                known[node] = self.constant(operator.attrgetter(node.target)(self.module), node)
            else:
                try:
                    known[node] = self.call(node, args, kwargs)
                except OpgaugeError as error:
                    raise UnsupportedError(f"{node.target} cannot be imported: {error}") from None
        return ()

    def input(self, item: Any) -> Any:
        if not isinstance(item, torch.Tensor):
            return item
        self.inputs.append(value := Value(tensors.type_of(item), next(self.names)))
        self.orders[value] = tensors.order_of(item)
        return value

    def constant(self, item: Any, node: fx.Node) -> Value:
        if not isinstance(item, torch.Tensor):
            raise UnsupportedError("control flow, such as torch.cond, cannot be imported")
        if item not in self.constants:
            name = node.name.lstrip("_").removeprefix("tensor_")
            self.nodes.append(OPS["constant"].apply((), {"value": tensors.to_array(item)}, name))
            self.constants[item] = value = self.nodes[-1].output
            self.orders[value] = tensors.order_of(item)
        return self.constants[item]

    def call(self, node: fx.Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        target, name = node.target, node.name.lstrip("_")
        if target in WRAPPERS:
            op = functionalized(args[0])
            return self.items(named_node(op, op.unwrapped(kwargs), name))
        if not isinstance(target, OpOverload):  # an item of several results, or a sum of sizes
            if target is not operator.getitem and any(
                isinstance(x, Value) for x in pytree.tree_leaves(args)
            ):
                raise UnsupportedError("it is not an op with a schema")
            return target(*args, **kwargs)
        schema = target._schema
        if not schema.is_mutable and not any("Tensor" in str(x.type) for x in schema.returns):
            # A size, or an assertion. Sizes are fixed here.
            size = self.faked(target, args, kwargs) if schema.returns else None
            if isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool):
                raise UnsupportedError("it turns data into a Python number")
            return size
        made = node_of(target, args, kwargs, name)
        if len(schema.returns) != 1 or str(schema.returns[0].type) != "Tensor":
            return self.items(made)
        self.nodes.append(made)
        return made.output

    def items(self, made: Node) -> list[Value | None]:
        """Adds a node that returns a sequence, in which PyTorch may have None."""
        self.nodes.append(made)
        op, results = definition(made.op), iter(made.outputs)
        returned = self.faked(op.target, *op.call(made.inputs, made.attrs))
        return [None if x is None else next(results) for x in returned or ()]

    def faked(self, target: OperatorBase, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with tensors.quietly(), tensors.fake_mode():
            args, kwargs = pytree.tree_map_only(
                Value, lambda x: tensors.blank(x.type), (args, kwargs)
            )
            return target(*args, **kwargs)
