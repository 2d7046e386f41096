"""Generated code that turns variables back into real objects, once the graph has run."""

from collections.abc import Generator, Iterable
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from opgauge.compiler.tracer.python import attributes, contexts, iterators
from opgauge.compiler.tracer.state import containers
from opgauge.compiler.tracer.state.breaks import Retrace
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.memory import Storage, make_view, sparse_zeros
from opgauge.compiler.tracer.state.variables import (
    NULL,
    ArrayVariable,
    CellVariable,
    ConstantVariable,
    DictVariable,
    DictViewVariable,
    ErrstateVariable,
    FloatVariable,
    FunctionVariable,
    GeneratorVariable,
    InstanceVariable,
    IteratorVariable,
    ListVariable,
    MethodVariable,
    PartialVariable,
    SelectionVariable,
    SuperVariable,
    TupleVariable,
    Variable,
)


class Rebuilder:
    """Each variable is built once, so that what was one object stays one."""

    def __init__(self, graph: FunctionGraph) -> None:
        self.graph = graph
        self.lines: list[str] = []
        self.results: list[Storage] = []  # the graph must return these, as `r[0]`, ...
        self._storages: dict[Storage, str] = {}
        self._names: dict[Variable, str] = {}

    def __call__(self, x: Variable) -> str:
        """The name of the real object. An outside one is loaded before any effect is applied."""
        if x.is_outside:
            return self.graph.name(x.tracker)
        if isinstance(x, ConstantVariable):
            return self.graph.name(x.value)
        if x not in self._names:
            is_object = isinstance(x, InstanceVariable) and not issubclass(x.kind, tuple)
            if is_object or isinstance(x, ListVariable | DictVariable | CellVariable):
                self._build_mutable(x)
            else:
                expression = self._expression(x)
                if x not in self._names:  # it is, if it contains itself
                    self._assign(x, expression)
        return self._names[x]

    def _assign(self, x: Variable, expression: str) -> str:
        name = self._names[x] = f"b{len(self._names)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def _call(self, function: object, *arguments: str) -> str:
        return f"{self.graph.name(function)}({', '.join(arguments)})"

    def _build_mutable(self, x: Variable) -> None:
        """It is made empty and then filled, because it may contain itself."""
        graph = self.graph
        if isinstance(x, ListVariable):
            name = self._assign(x, "[]")
            filling = [f"{name} += {as_tuple(map(self, graph.get(x)))}"]
        elif isinstance(x, DictVariable):
            name, entries = self._assign(x, "{}"), containers.entries_of(graph, x)
            filling = [f"{name}[{graph.name(key)}] = {self(v)}" for key, v in entries.items()]
        elif isinstance(x, InstanceVariable):
            name = self._assign(x, self._call(object.__new__, graph.name(x.kind)))
            fields = attributes.fields_of(graph, x).items()
            filling = [
                self._call(object.__setattr__, name, repr(key), self(v)) for key, v in fields
            ]
        else:
            name, contents = self._assign(x, self._call(CellType)), graph.get(x)
            filling = [] if contents is NULL else [f"{name}.cell_contents = {self(contents)}"]
        self.lines += filling

    def _expression(self, x: Variable) -> str:
        name = self.graph.name
        if isinstance(x, ArrayVariable):
            return self._array(x)
        if isinstance(x, FloatVariable):
            return self._call(float, self(x.scalar))
        if isinstance(x, SelectionVariable):
            self.graph.history.escaping.add(x.number)
            raise Retrace
        if isinstance(x, TupleVariable):
            return as_tuple(map(self, x.items))
        if isinstance(x, InstanceVariable):
            items = attributes.fields_of(self.graph, x).values()
            return self._call(tuple.__new__, name(x.kind), as_tuple(map(self, items)))
        if isinstance(x, ErrstateVariable):
            made = self._call(np.errstate, f"**{dict(x.settings)!r}")
            was_left = self.graph.get(x) and x not in self.graph.get(contexts.ENTERED)
            return self._call(contexts.spent, made) if was_left else made
        if isinstance(x, PartialVariable):
            return self._call(partial, self(x.function), self._arguments(x))
        if isinstance(x, DictViewVariable):
            return f"{self(x.owner)}.{x.kind}()"
        if isinstance(x, SuperVariable):
            return self._call(super, name(x.kind), self(x.owner))
        if isinstance(x, MethodVariable):
            if isinstance(x.function, str):
                return self._call(getattr, self(x.owner), repr(x.function))
            return self._call(MethodType, self(x.function), self(x.owner))
        if isinstance(x, FunctionVariable):
            parts = (f"{key}={self(part)}" for key, part in x.parts.items())
            return self._call(_make_function, name(x.code), name(x.globals), *parts)
        if isinstance(x, GeneratorVariable):
            made = f"{self(x.function)}({self._arguments(x)})"
            return made if self.graph.get(x) is None else self._call(_finished, made)
        assert isinstance(x, IteratorVariable)
        sources, position = [self(source) for source in x.sources], self.graph.get(x, 0)
        if x.maker in (iter, reversed):
            return self._call(iterators.positioned, name(x.maker), *sources, repr(position))
        if x.maker is enumerate:
            sources[1] += f" + {position}"
        return self._call(x.maker, *sources, *["strict=True"] * x.strict)

    def _arguments(self, x: GeneratorVariable | PartialVariable) -> str:
        named = ", ".join(f"{key!r}: {self(item)}" for key, item in x.kwargs.items())
        return f"*{as_tuple(map(self, x.args))}, **{{{named}}}"

    def _array(self, x: ArrayVariable) -> str:
        if x.storage.tracker:
            text = self.graph.name(x.storage.tracker)
        else:
            text = self._storages.get(x.storage) or self._allocate(x.storage)
        for kind, arg in x.views:
            name = self.graph.name(arg)
            text = (
                f"{text}[{name}]"
                if kind == "index"
                else self._call(make_view, text, repr(kind), name)
            )
        return text + "[()]" * x.is_scalar

    def _allocate(self, storage: Storage) -> str:
        if zeros := sparse_zeros(self.graph, storage, len(self._storages)):
            return self._storages.setdefault(storage, self.graph.name(zeros))
        self.results.append(storage)
        return self._storages.setdefault(storage, f"r[{len(self.results) - 1}]")


def as_tuple(names: Iterable[str]) -> str:
    return f"({''.join(f'{name}, ' for name in names)})"


def _make_function(code: CodeType, namespace: dict[str, Any], **parts: Any) -> FunctionType:
    function = FunctionType(code, namespace, None, None, parts.pop("__closure__", None))
    for name, part in parts.items():
        is_flat = name == "__annotations__" and type(part) is tuple
        setattr(function, name, dict(zip(part[::2], part[1::2])) if is_flat else part)
    return function


def _finished(generator: Generator[object, None, None]) -> Generator[object, None, None]:
    generator.close()
    return generator
