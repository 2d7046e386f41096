"""A graph in a form that is easy to edit: values are names, and nothing is checked until later."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar

from opgauge.compiler.ir import Array, Graph, Node, Operand, Scalar, TensorType, Value
from opgauge.compiler.ir.graph import FUSION_GROUPS
from opgauge.compiler.ir.types import as_dtype, as_shape
from opgauge.compiler.ops import OPS, Op
from opgauge.compiler.ops.attrs import Kind
from opgauge.errors import OpgaugeError, unknown

T = TypeVar("T")
# The name of a value, or a literal.
Ref: TypeAlias = str | Scalar
# A changed draft's values may have this many elements, or so many times the largest that it had.
MAX_ELEMENTS, MAX_GROWTH = 20_000, 4


@dataclass(frozen=True, eq=False)
class Step:
    """One op of a draft."""

    op: str
    operands: tuple[Ref, ...]
    attrs: Mapping[str, Any]
    results: tuple[str, ...]
    library: bool = False

    @property
    def name(self) -> str:
        return self.results[0]

    @property
    def definition(self) -> Op:
        return OPS[self.op]

    @cached_property
    def static(self) -> Mapping[int, Kind]:
        """The positions of operands that are really attributes, such as shapes."""
        return self.definition.static_operands(self.attrs)

    @cached_property
    def reads(self) -> list[str]:
        """The values that it reads as data."""
        pairs = enumerate(self.operands)
        return [x for i, x in pairs if isinstance(x, str) and i not in self.static]

    def replace(self, **changes: Any) -> Step:
        return _replaced(self, _STEP_FIELDS, changes)

    def with_operand(self, position: int, operand: Ref) -> Step:
        operands = (*self.operands[:position], operand, *self.operands[position + 1 :])
        return self.replace(operands=operands)

    def renamed(self, names: Mapping[str, str]) -> Step:
        """The same op, reading other values."""
        if not any(isinstance(x, str) and x in names for x in self.operands):
            return self
        operands = (names.get(x, x) if isinstance(x, str) else x for x in self.operands)
        return self.replace(operands=tuple(operands))


_STEP_FIELDS = [item.name for item in dataclasses.fields(Step)]


def _replaced(item: T, fields: Sequence[str], changes: Mapping[str, Any]) -> T:
    """`dataclasses.replace`, at a fraction of its cost."""
    old, new = vars(item), object.__new__(type(item))
    vars(new).update({key: old[key] for key in fields}, **changes)
    return new


def constant_step(name: str, value: Array) -> Step:
    return Step("constant", (), {"value": value}, (name,))


class Attempt(NamedTuple):
    """How far a draft builds. `graph` is None if the step at `reached` does not fit."""

    draft: Draft
    values: dict[str, Value]
    reached: int
    graph: Graph | None

    @property
    def types(self) -> dict[str, TensorType]:
        return {name: value.type for name, value in self.values.items()}

    def settled(self) -> Draft:
        """The draft as a base for further changes."""
        draft = self.draft.replace(types=self.types)
        vars(draft)["graph"] = self.graph
        return draft


@dataclass(frozen=True, eq=False)
class Draft:
    """Every method returns a changed copy. `types` is what each value had before the changes."""

    name: str
    inputs: Mapping[str, TensorType]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any]
    types: Mapping[str, TensorType]
    most_elements: int = MAX_ELEMENTS
    # The nodes that it and its ancestors have built, so that only changes are checked.
    built: dict[Any, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, graph: Graph) -> Draft:
        names = graph.names
        steps = [
            Step(
                node.op,
                tuple(names[x] if isinstance(x, Value) else x for x in node.inputs),
                node.attrs,
                tuple(names[value] for value in node.outputs),
                node.library,
            )
            for node in graph.nodes
        ]
        inputs = {names[value]: value.type for value in graph.inputs}
        outputs = tuple(names[value] for value in graph.outputs)
        attrs = {key: item for key, item in graph.attrs.items() if key != FUSION_GROUPS}
        types = {name: value.type for value, name in names.items()}
        most = max([MAX_ELEMENTS, *(MAX_GROWTH * value.size for value in names)])
        return cls(graph.name, inputs, tuple(steps), outputs, attrs, types, most)

    def replace(self, **changes: Any) -> Draft:
        return _replaced(self, _DRAFT_FIELDS, changes)

    @cached_property
    def producers(self) -> Mapping[str, Step]:
        return {name: step for step in self.steps for name in step.results}

    @cached_property
    def uses(self) -> Counter[str]:
        """How often each value is read. Being an output counts once."""
        reads = [x for step in self.steps for x in step.operands if isinstance(x, str)]
        return Counter([*reads, *self.outputs])

    @cached_property
    def work(self) -> list[Step]:
        """The steps that have operands."""
        return [step for step in self.steps if step.operands]

    @cached_property
    def leaves(self) -> list[str]:
        """The inputs, and the arrays that are made from nothing and read as data."""
        read = {*self.outputs, *(name for step in self.steps for name in step.reads)}
        made = [step.name for step in self.steps if not step.operands and step.name in read]
        return [*self.inputs, *made]

    def upstream(self, names: Iterable[str]) -> set[str]:
        """`names`, and every value that they are computed from."""
        found = set(names)
        for step in reversed(self.steps):
            if not found.isdisjoint(step.results):
                found.update(x for x in step.operands if isinstance(x, str))
        return found

    def fresh(self, stem: str, taken: Container[str] = ()) -> str:
        """A name that no value has."""
        name, copy = stem, 1
        while any(name in each for each in (self.inputs, self.producers, self.types, taken)):
            name = f"{stem}{(copy := copy + 1)}"
        return name

    def with_step(self, old: Step, *new: Step) -> Draft:
        """`new` in the place of the step that has `old`'s results."""
        at = self.steps.index(self.producers[old.name])
        return self.replace(steps=(*self.steps[:at], *new, *self.steps[at + 1 :]))

    def with_attrs(self, step: Step, /, **attrs: Any) -> Draft:
        current = self.producers[step.name]
        return self.with_step(current, current.replace(attrs={**current.attrs, **attrs}))

    def with_input(self, name: str, kind: TensorType) -> Draft:
        """Adds an input, or changes the type of one."""
        if not isinstance(kind, TensorType):
            wanted = "a type, such as draft.inputs[name]._replace(shape=...)"
            raise OpgaugeError(f"with_input takes {wanted}, not {kind!r}")
        kind = TensorType(as_dtype(kind.dtype), as_shape(kind.shape))
        return self.replace(inputs={**self.inputs, name: kind})

    def with_outputs(self, *names: str) -> Draft:
        """Adds outputs."""
        return self.replace(outputs=(*self.outputs, *names))

    def pruned(self, keep: Iterable[str] = ()) -> Draft:
        """Without the steps and inputs that no output needs, nor any value in `keep`."""
        writes = (step.name for step in self.steps if step.op in OPS and step.definition.writes)
        live = self.upstream((*self.outputs, *keep, *writes))
        return self.replace(
            inputs={name: kind for name, kind in self.inputs.items() if name in live},
            steps=tuple(step for step in self.steps if not live.isdisjoint(step.results)),
        )

    def missing(self) -> str | None:
        """Says if it names an op or a value that does not exist, which no repair can help."""
        known = set(self.inputs)
        for step in (*self.steps, Step("identity", self.outputs, {}, ())):
            if step.op not in OPS:
                return str(unknown("op", step.op, OPS))
            for name in step.operands:
                if isinstance(name, str) and name not in known:
                    return f"%{name} is read, but no input or earlier step gives it"
            known.update(step.results)
        return None

    def node_of(self, name: str) -> Node | None:
        """The node that gives a value now, if the draft builds that far."""
        value = self.attempt(until=name).values.get(name)
        return None if value is None else value.node

    @cached_property
    def graph(self) -> Graph | None:
        return self.attempt().graph

    def attempt(self, until: str | None = None) -> Attempt:
        values = {name: self._input(name, kind) for name, kind in self.inputs.items()}
        nodes = []
        for position, step in enumerate(self.steps):
            operands = [values[x] if isinstance(x, str) else x for x in step.operands]
            key = (step, *operands)
            if key not in self.built:
                self.built[key] = _node(step, operands, self.most_elements)
            if (node := self.built[key]) is None or until in values:
                return Attempt(self, values, position, None)
            nodes.append(node)
            values.update(zip(step.results, node.outputs))
        inputs, outputs = (tuple(values[x] for x in part) for part in (self.inputs, self.outputs))
        graph = Graph(self.name, inputs, tuple(nodes), outputs, self.attrs)
        return Attempt(self, values, len(nodes), graph)

    def _input(self, name: str, kind: TensorType) -> Value:
        if (name, kind) not in self.built:
            self.built[name, kind] = Value(kind, name)
        value: Value = self.built[name, kind]
        return value


_DRAFT_FIELDS = [item.name for item in dataclasses.fields(Draft)]


def _checked(step: Step, operands: Sequence[Operand]) -> tuple[dict[str, Any], list[TensorType]]:
    """The attributes in normal form and the types of the results, or none if it does not fit."""
    op = step.definition
    if op.elementwise or all(isinstance(x, Value) for x in operands):
        # A type rule meets stranger operands here than its author had in mind.
        with suppress(OpgaugeError, ArithmeticError, LookupError, TypeError, ValueError):
            return op.check(operands, step.attrs)
    return {}, []


def types_of(step: Step, operands: Sequence[Operand]) -> list[TensorType]:
    return _checked(step, operands)[1]


def _node(step: Step, operands: Sequence[Operand], most: int) -> Node | None:
    attrs, types = _checked(step, operands)
    if len(types) != len(step.results) or any(kind.size > most for kind in types):
        return None
    node = Node(step.op, operands, attrs, types, step.results)
    marked = step.library and step.definition.has_library_routine(node)
    return node.replace(library=True) if marked else node
