"""What an ONNX op is here: a function from its operands to our ops, from which all else follows.

A node keeps its attributes as the model wrote them, so one that was left out is not in `attrs`.
Three more say what a list of operands cannot: `absent` and `results` give the positions of the
operands left out and of the results asked for, and `known` holds the data of each operand that
decides a shape.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Array, Graph, Node, TensorType, Value
from opgauge.compiler.ir.types import I64, as_ints
from opgauge.compiler.ir.values import Operand, Tape, exact_key
from opgauge.compiler.ops import attrs as kinds
from opgauge.compiler.ops.attrs import REQUIRED, Kind
from opgauge.compiler.ops.definition import OPS, Op
from opgauge.compiler.ops.known import binding, known_so_far
from opgauge.compiler.ops.memory import check_memory
from opgauge.compiler.ops.reference import evaluate_node, evaluate_values
from opgauge.errors import OpgaugeError, UnsupportedError

PREFIX = "onnx."
BOOKKEEPING = ("absent", "results", "known")

# The elements of one array that importing may compute: a shape, or a table of positions.
MAX_COMPUTED = 2**26
MAX_UNUSED_RESULTS = 10_000

Ints: TypeAlias = tuple[int, ...]


class NotKnown(UnsupportedError):
    """A shape depends on the data of `value`, a graph input."""

    def __init__(self, value: Value) -> None:
        super().__init__(
            f"a shape depends on the data of the input {value.name!r}; give that data in `inputs`"
        )
        self.value = value


class Unwritten(UnsupportedError):
    """Our definition of an op leaves this form of it out."""


def check_computed(*sizes: int) -> None:
    """Refuses an array of these sizes before it is made: a tiny model can ask for terabytes."""
    if (count := math.prod(sizes)) > MAX_COMPUTED:
        raise UnsupportedError(
            f"it needs {count:,} elements worked out before it runs, over the limit of 2**26"
        )


def known_data(value: Value) -> Array:
    """The data of a value that follows from constants, shapes and bound inputs."""
    data, pending = known_so_far().data, [value]
    for source in _sources(value):
        if source not in data:
            raise NotKnown(source)
    while pending:
        if pending[-1] in data:
            pending.pop()
            continue
        node = pending[-1].node
        assert node
        if missing := [x for x in _needed(node) if x not in data]:
            pending += missing
            continue
        plan = _plan(node)
        for step in plan.nodes if plan else [node]:
            check_computed(max(x.size for x in step.outputs))
        operands = [data.get(x) if isinstance(x, Value) else x for x in node.inputs]
        with np.errstate(all="ignore"):
            results = evaluate_values(plan, operands, {}) if plan else evaluate_node(node, operands)
        data.update(zip(node.outputs, results))
    return data[value]


def is_constant(value: Value) -> bool:
    """Whether the value follows from constants and shapes alone."""
    return not _sources(value)


def _sources(value: Value) -> tuple[Value, ...]:
    """The graph inputs whose data it needs. They are kept, as each op of a deep model may ask."""
    found, pending = known_so_far().sources, [value]
    while pending:
        if (top := pending.pop()) in found:
            continue
        needed = _needed(top.node) if top.node else ()
        if missing := [x for x in needed if x not in found]:
            pending += [top, *missing]
        else:
            behind = dict.fromkeys(source for x in needed for source in found[x])
            found[top] = tuple(behind) if top.node else (top,)
    return found[value]


def _plan(node: Node) -> Graph | None:
    op = OPS[node.op]
    return (
        op.expansion(node.values, node.attrs) if isinstance(op, OnnxOp) and op.decomposes else None
    )


def _needed(node: Node) -> Sequence[Value]:
    """The operands whose data the node reads. Shape, for one, reads none."""
    if (plan := _plan(node)) is None:
        return node.values
    return [x for x, own in zip(node.values, plan.inputs) if plan.users[own] or own in plan.outputs]


@dataclass(frozen=True)
class _Application:
    op: "OnnxOp"
    types: tuple[TensorType, ...]
    key: Any
    attrs: Mapping[str, Any] = field(compare=False)


def _expansion(call: _Application) -> Graph:
    inputs = [Value(kind, f"operand_{i}") for i, kind in enumerate(call.types)]
    try:
        with binding({}):
            return Graph.of(inputs, call.op.expand(inputs, call.attrs))
    except (ValueError, IndexError, TypeError, ArithmeticError) as error:
        raise OpgaugeError(f"the operands do not fit the attributes ({error})") from None


_cached_expansion = lru_cache(maxsize=4096)(_expansion)


class OnnxOp(Op):
    """One ONNX op type. Its types and its reference are those of its expansion."""

    op_type: str
    domain = ""
    bookkeeping: tuple[str, ...] = BOOKKEEPING

    def static_operands(self, attrs: Mapping[str, Any]) -> Mapping[int, Kind]:
        absent, kinds = attrs.get("absent", ()), self.operand_kinds.items()
        return {at - sum(x < at for x in absent): kind for at, kind in kinds if at not in absent}

    def body(self, operands: list[Any], attrs: dict[str, Any], results: Ints) -> Any:
        """The results at all positions, from ONNX's operands. A known one arrives as an array."""
        raise TypeError(f"op {self.name} has no body")

    def expand(self, operands: Sequence[Value], attrs: Mapping[str, Any]) -> list[Value]:
        known = attrs.get("known") or [None] * len(operands)
        given = [x if data is None else data for x, data in zip(operands, known)]
        written = {key: item for key, item in attrs.items() if key not in BOOKKEEPING}
        positions = attrs.get("results", (0,))
        returned = self.body(with_gaps(given, attrs), written, positions)
        results = [returned] if isinstance(returned, Value) else returned
        if max(positions) >= len(results):
            raise Unwritten(f"its result {max(positions)} is not supported")
        return [results[position] for position in positions]

    def expansion(self, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Graph:
        types = tuple(TensorType(x.dtype, x.shape) for x in operands)
        if np.size(attrs.get("value", 0)) > 1024:  # weights, which a cache would keep
            return _expansion(_Application(self, types, (), attrs))
        key = exact_key(attrs) if attrs else ()
        return _cached_expansion(_Application(self, types, key, dict(attrs)))

    def infer(self, *operands: Value, **attrs: Any) -> list[TensorType]:
        return [value.type for value in self.expansion(operands, attrs).outputs]

    def reference(self, *arrays: Array, **attrs: Any) -> Any:
        for array, data in zip(arrays, attrs.get("known", ())):
            if data is not None and not np.array_equal(array, data):
                raise IndexError(f"{self.name} was imported for {data.tolist()}, not for {array}")
        plan = self.expansion(arrays, attrs)
        if len(plan.nodes) > 1:  # the windows of a convolution can dwarf its operands and result
            check_memory([max(plan.users, key=attrgetter("size")).type], self.name)
        results = evaluate_values(plan, arrays, {})
        return results[0] if len(results) == 1 else results

    def decompose(self, *operands: Value, **attrs: Any) -> list[Value]:
        results = self.expand(operands, attrs)
        for operand, data in zip(operands, attrs.get("known", ())):
            if data is not None and data.size and not is_constant(operand):
                # Other data would need other shapes. Index 1 of 1 makes every target refuse it.
                differs = ops.cast(ops.max(ops.not_equal(operand, data)), I64)
                results = [ops.take(ops.reshape(x, (1, *x.shape)), differs, 0) for x in results]
        return results

    def result(self, node: Node) -> Any:
        return node.output if len(node.outputs) == 1 else node.outputs

    def apply(
        self,
        operands: Sequence[Any],
        attrs: Mapping[str, Any],
        name: str | None = None,
        tape: Tape | None = None,
    ) -> Node:
        if gaps := tuple(i for i, x in enumerate(operands) if x is None):
            operands, attrs = [x for x in operands if x is not None], {**attrs, "absent": gaps}
        try:
            return super().apply(operands, attrs, name, tape)
        except OpgaugeError as error:
            if isinstance(error.__context__, NotKnown):
                raise error.__context__ from None
            if isinstance(error.__context__, UnsupportedError):
                kind = Unwritten if isinstance(error.__context__, Unwritten) else UnsupportedError
                raise kind(str(error)) from None
            raise

    def written_attrs(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        normal = {}
        for key in attrs.keys() - {attr.name for attr in self.attrs} - {*self.bookkeeping}:
            raise Unwritten(f"its attribute {key!r} is not supported")
        for name, kind, default in self.attrs:
            if attrs.get(name) is not None:
                normal[name] = kind.normalise(attrs[name], 0)
                if kind.name == "choice" and normal[name] not in kind.choices:
                    raise Unwritten(f"{name}={normal[name]!r} is not supported")
            elif default is REQUIRED:
                raise OpgaugeError(f"the attribute {name!r} is missing")
        for key, default in (("absent", ()), ("results", (0,))):
            if (positions := as_ints(attrs.get(key, default), key)) != default:
                normal[key] = positions
        return normal

    def normal_attrs(self, operands: Sequence[Operand], attrs: Mapping[str, Any]) -> dict[str, Any]:
        normal = self.written_attrs(attrs)
        self._check_positions(len(operands), normal.get("absent", ()), normal.get("results", (0,)))
        earlier = attrs.get("known")
        return self._with_known(operands, normal, earlier if isinstance(earlier, tuple) else ())

    def _check_positions(self, given: int, absent: Ints, results: Ints) -> None:
        required = len(self.operands) - self.optional_operands
        for position in absent:
            if self.variadic or not required <= position < given + len(absent):
                raise OpgaugeError(f"its operand {position} cannot be left out")
        if not results or min(results) < 0:
            raise OpgaugeError("it has no result")
        if max(results) >= len(results) + MAX_UNUSED_RESULTS:
            raise UnsupportedError(f"its result {max(results)} is not supported")

    def _with_known(
        self, operands: Sequence[Any], attrs: dict[str, Any], earlier: Sequence[Any]
    ) -> dict[str, Any]:
        slots = with_gaps(range(len(operands)), attrs)
        wanted = [i for at, i in enumerate(slots) if at in self.operand_kinds and i is not None]
        known: list[Array | None] = [None] * len(operands)
        while True:
            for i in wanted:
                known[i] = _data_of(operands[i], earlier[i] if i < len(earlier) else None)
            complete = {**attrs, "known": tuple(known)} if wanted else attrs
            try:
                self.expansion(operands, complete)
            except NotKnown as error:  # a function's body shows which operands it needs
                wanted = [int(str(error.value.name).removeprefix("operand_"))]
            else:
                return complete


def _data_of(operand: Value, earlier: Any) -> Array:
    try:
        return kinds.as_array(known_data(operand))
    except NotKnown:
        if not isinstance(earlier, np.ndarray | np.generic):
            raise
        if (earlier.dtype, earlier.shape) != operand.type:
            raise
        return kinds.as_array(earlier)
    except IndexError as error:
        raise OpgaugeError(f"an operand that decides a shape has no value: {error}") from None


def with_gaps(operands: Sequence[Any], attrs: Mapping[str, Any], gap: Any = None) -> list[Any]:
    """`operands` at the positions that ONNX gives them."""
    slots = list(operands)
    for position in sorted(attrs.get("absent", ())):
        slots.insert(position, gap)
    return slots
