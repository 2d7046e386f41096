"""Running a model eagerly, and seeing all that its caller can see."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from opgauge.compiler.ir import Array, Graph, Value
from opgauge.compiler.ir.types import is_inexact
from opgauge.errors import UnsupportedError
from opgauge.harness.isolation.workers import Died, Raised, describe
from opgauge.harness.outside.torch import tensors
from opgauge.harness.outside.torch.calling import arguments_of
from opgauge.harness.outside.torch.masked_rows import (
    as_original,
    fuses_attention,
    with_zeros_for_masked_rows,
)
from opgauge.harness.outside.torch.memory import resolved, storage, touches_memory, written_storages
from opgauge.harness.outside.torch.model import TRACED_AT, Exporter, Model, order_in
from opgauge.harness.outside.torch.ops import MAX_TRIED

Order = Sequence[int] | None
_ALLOCATORS = ("aten::empty", "aten::new_empty", "prims::empty")


class Seen(NamedTuple):
    """`homes` has the storage of each input and output, and then of each of the second call's."""

    outputs: list[Array]
    inputs: list[Array]
    homes: list[int]
    second: list[Array]


class _Filling(fx.Interpreter):  # type: ignore[misc]
    """Gives new memory known contents, so that reading it always shows on a second call."""

    def __init__(self, module: fx.GraphModule, filler: int) -> None:
        super().__init__(module)
        self.filler, self.extra_traceback = filler, False

    def run_node(self, node: fx.Node) -> Any:
        result = super().run_node(node)
        return result.fill_(self.filler) if _is_empty(node.target) else result


def _is_empty(target: fx.node.Target) -> bool:
    return isinstance(target, OpOverload) and target.name().startswith(_ALLOCATORS)


def observed(module: fx.GraphModule, feeds: Sequence[Array], orders: Sequence[Order]) -> Seen:
    calls, alive = [], []
    allocates = any(node.users and _is_empty(node.target) for node in module.graph.nodes)
    with tensors.eagerly():
        for filler in (3, 5):
            inputs = list(map(tensors.to_tensor, feeds, orders))
            torch.default_generator.manual_seed(0)
            returned = _Filling(module, filler).run(*inputs) if allocates else module(*inputs)
            outputs = returned if type(returned) is tuple else tree_leaves(returned)
            if strange := [x for x in outputs if type(x) not in (torch.Tensor, torch.nn.Parameter)]:
                raise AssertionError(f"an output is a {type(strange[0]).__name__}, not a tensor")
            calls.append([list(map(tensors.to_array, part)) for part in (outputs, inputs)])
            alive += [*inputs, *outputs]
    homes = [storage(x) if x.numel() else -i for i, x in enumerate(alive)]
    return Seen(calls[0][0], calls[0][1], homes, [*calls[1][0], *calls[1][1]])


def _differ(these: Sequence[Array], those: Sequence[Array]) -> list[int]:
    pairs = enumerate(zip(these, those))
    return [i for i, (x, y) in pairs if x.shape != y.shape or x.tobytes() != y.tobytes()]


class Eager:
    """A graph in PyTorch's ops, and what it does before any pass."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.exporter = graph, Exporter(graph, symbolic=False)
        self.orders = [order_in(graph, value) for value in graph.inputs]
        fakes = self.exporter.fakes
        homes = written_storages(graph, fakes)
        self.written = [i for i, x in enumerate(graph.inputs) if storage(fakes[x]) in homes]
        self.writes_constants = any(storage(fakes[x]) in homes for x in self.exporter.names)
        # The types of each op were tried apart. Only integers can crash by their values.
        self.may_crash = not all(is_inexact(x.dtype) or x.dtype == bool for x in graph.users)
        self.homes: list[int] = []
        self.keeps_state = False

    @cached_property
    def model(self) -> Model:
        """What a pass is given."""
        symbolic = self.graph.attrs.get(TRACED_AT)
        return (Exporter(self.graph, symbolic=True) if symbolic else self.exporter).model

    @cached_property
    def meaning(self) -> Graph:
        if not touches_memory(self.graph):
            return self.graph
        after: list[Value] = [self.graph.inputs[i] for i in self.written]
        return resolved(self.graph, self.exporter.fakes, after)

    def __call__(self, feeds: Sequence[Array]) -> list[Array]:
        """The outputs, and then the inputs that it writes to. Raises IndexError for bad data."""
        model = self.exporter.model
        try:
            self.try_apart(model, feeds)
            seen = observed(model.module, feeds, self.orders)
        except (RuntimeError, ValueError, Died) as error:
            raise IndexError(describe(error)) from None
        self.keeps_state |= bool(_differ([*seen.outputs, *seen.inputs], seen.second))
        if self.keeps_state:
            raise UnsupportedError("the program's results change from one call to the next")
        if {*_differ(feeds, seen.inputs)} - {*self.written}:
            raise UnsupportedError("an op changes an input, and its schema does not say so")
        self.homes = seen.homes
        return [*seen.outputs, *(seen.inputs[i] for i in self.written)]

    def try_apart(self, model: Model, feeds: Sequence[Array]) -> None:
        """Raises Died if running the model would end the process."""
        held = {x.target: model.held(x.target) for x in model.graph.find_nodes(op="get_attr")}
        plain = {key: x for key, x in held.items() if isinstance(x, torch.Tensor)}
        size = sum(x.numel() for x in plain.values()) + sum(x.size for x in feeds)
        if self.may_crash and size < MAX_TRIED:
            arrays = {key: tensors.to_array(x) for key, x in plain.items()}
            with suppress(Raised):
                tensors.apart(_run_source, model.module.code, arrays, feeds, self.orders)


def _run_source(
    code: str, held: Mapping[str, Array], feeds: Sequence[Array], orders: Sequence[Order]
) -> None:
    root = SimpleNamespace(**{key: tensors.to_tensor(x) for key, x in held.items()})
    _forward(code)(root, *map(tensors.to_tensor, feeds, orders))


@lru_cache(4)
def _forward(code: str) -> Callable[..., Any]:
    scope = {"torch": torch, "operator": operator, "device": torch.device}
    exec(code, scope := {**scope, "inf": math.inf, "nan": math.nan})
    forward: Callable[..., Any] = scope["forward"]
    return forward


class Rewritten:
    """Runs what passes made of a graph, and holds it to what the original's caller could see."""

    def __init__(self, model: Model, original: Eager) -> None:
        self.model, self.original = model, original
        self.homes: list[int] = []

    @cached_property
    def obstacle(self) -> str | None:
        """Why it cannot be judged."""
        for node in self.model.graph.nodes:
            if getattr(node.target, "_inductor_lowering_function", False):
                return f"only Inductor's code generator can run {node.name}"
        if new := _random_ops(self.model) - (old := _random_ops(self.original.model)):
            return f"{new.pop()} draws other random numbers" if old else None
        return None

    def __call__(self, *feeds: Array) -> list[Array]:
        original = self.original
        if self.obstacle:
            raise UnsupportedError(f"cannot judge the result: {self.obstacle}")
        original.try_apart(self.model, feeds)
        try:
            seen = observed(self.model.module, feeds, original.orders)
        except NotImplementedError as error:
            if "backend" not in str(error):  # a dtype that it lacks is the pass's doing
                raise
            why = str(error).partition(". ")[0]
            raise UnsupportedError(f"cannot judge the result: {why}") from None
        for i in sorted({*_differ(feeds, seen.inputs)} - {*original.written}):
            raise AssertionError(f"it changes {self._name(i)}, which the program leaves alone")
        for i in _differ(first := [*seen.outputs, *seen.inputs], seen.second):
            was, now = (x[i].ravel()[:6].tolist() for x in (first, seen.second))
            raise AssertionError(f"a second call on the same inputs gives {now}, not {was}")
        self.homes = seen.homes
        if not original.homes:
            original(feeds)
        results = [*seen.outputs, *(seen.inputs[i] for i in original.written)]
        if self.zeroing:
            others = observed(self.zeroing, feeds, original.orders).outputs
            results[: len(others)] = map(as_original, results, original(feeds), others)
        return results

    @cached_property
    def zeroing(self) -> fx.GraphModule | None:
        """The original with zeros for masked rows, if the result has that freedom."""
        is_free = not self.model.is_strict and fuses_attention(self.original.model, self.model)
        return with_zeros_for_masked_rows(self.original.exporter.model.copy()) if is_free else None

    def new_alias(self) -> str | None:
        old, new = self.original.homes, self.homes
        for i, home in enumerate(new if len(old) == len(new) else ()):
            for j in range(i):
                if new[j] == home and old[j] != old[i]:
                    return f"{self._name(i)} now shares memory with {self._name(j)}"
        return None

    def _name(self, position: int) -> str:
        graph = self.original.graph
        names = [f"the input %{graph.names[x]}" for x in graph.inputs]
        names += [f"output {i}" for i in range(len(graph.outputs))]
        return names[position % len(names)] + " of a second call" * (position >= len(names))


def _random_ops(model: Model) -> set[OpOverload]:
    """Attention is random only with dropout."""
    calls = (x for x in model.graph.nodes if isinstance(x.target, OpOverload))
    seeded = (x for x in calls if torch.Tag.nondeterministic_seeded in x.target.tags)
    return {x.target for x in seeded if "attention" not in str(x.target) or _drops(x)}


def _drops(node: fx.Node) -> bool:
    return bool(arguments_of(node).get("dropout_p"))
