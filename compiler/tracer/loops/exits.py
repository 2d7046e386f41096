"""Ways out of a native loop, and how the values that it leaves become Python's objects again."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from struct import Struct
from types import MethodType
from typing import Any

from opgauge.compiler.ir.types import I64
from opgauge.compiler.loops.complexes import parts
from opgauge.compiler.loops.control import Procedure, word
from opgauge.compiler.loops.expr import TRUE, Expr
from opgauge.compiler.runtime.procedures import Run
from opgauge.compiler.tracer.bytecode.decoding import Listing
from opgauge.compiler.tracer.loops.values import (
    Array,
    Cursor,
    Made,
    Number,
    Series,
    Unbound,
    boxed,
)
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.variables import (
    NULL,
    ConstantVariable,
    MethodVariable,
    TupleVariable,
    Variable,
)

Getter = Callable[[Run], Any]
# As a part of a `Made`, this stands for the run itself.
RUN = Variable()


class Reason(enum.IntEnum):
    """Why native code was left. Higher numbers name an assumption that did not hold."""

    SPECIAL = 0  # Python would raise, or do what native code cannot
    RAISED = 1  # a signal handler did
    LEFT = 2  # the loop is over, or the next statement is not modelled
    UNSUITED = 3  # nothing was done, since the arrays are large


@dataclass(frozen=True)
class Position:
    """A frame between two instructions. In a frame that has called another, `index` is the call."""

    function: Variable
    listing: Listing
    index: int
    slots: tuple[Variable, ...]
    stack: tuple[Variable, ...]


@dataclass(frozen=True)
class Saved:
    """A `Position` as it can be read back. `places` gives the slots, then the stack."""

    function: Getter
    listing: Listing
    index: int
    places: list[Getter]


class Saver:
    """Writes values to the table. Each is built once, so that what was one object stays one."""

    def __init__(self, graph: FunctionGraph, code: Procedure) -> None:
        self.graph, self.code = graph, code
        self._getters: dict[Variable, Getter] = {}

    def position(self, at: Position) -> Saved:
        live = at.listing.live[at.index]
        slots = [
            x if live >> n & 1 or x.is_outside or x is NULL else ConstantVariable(None)
            for n, x in enumerate(at.slots[: len(at.listing.slots)])
        ]
        return Saved(self(at.function), at.listing, at.index, list(map(self, [*slots, *at.stack])))

    def __call__(self, x: Variable) -> Getter:
        if x not in self._getters:
            self._getters[x] = self._getter(x)
        return self._getters[x]

    def _getter(self, x: Variable) -> Getter:
        if x is NULL or isinstance(x, ConstantVariable):
            value = getattr(x, "value", NULL)
            return lambda run: value
        if x is RUN:
            return lambda run: run
        if x.is_outside:
            fetch = itemgetter(self.graph.name(x.tracker))
            return lambda run: fetch(run.names)
        match x:
            case Number():
                return self._number(x)
            case Array() | Series():
                return self(x.source)
            case Cursor():
                return self._call(advanced, [self(x.series), self._word(x.position)])
            case TupleVariable():
                return self._call(lambda *items: items, list(map(self, x.items)))
            case MethodVariable(function=Variable() as function):
                return self._call(MethodType, [self(function), self(x.owner)])
        assert isinstance(x, Made), x
        return self._call(x.function, list(map(self, x.parts)))

    def _call(self, function: Callable[..., Any], args: Sequence[Getter]) -> Getter:
        def get(run: Run) -> Any:
            if get not in run.built:
                run.built[get] = function(*[arg(run) for arg in args])
            return run.built[get]

        return get

    def _number(self, x: Number) -> Getter:
        options = [(kind, self._word(value), self._word(when)) for kind, value, when in x.options]

        def get(run: Run) -> Any:
            kind, value, _ = next(x for x in options if x[2](run))
            return NULL if kind is Unbound else boxed(kind, value(run))

        return get

    def _word(self, value: Expr) -> Getter:
        if value.op == "const":
            fixed = value is TRUE or value.number.item()
            return lambda run: fixed
        if value.dtype.kind == "c":
            return self._call(complex, list(map(self._word, parts(value))))
        at = self.code.reserve(1)
        self.code.write(word(at, value.dtype), value)
        unpack = Struct("q" if value.dtype == I64 else value.dtype.char).unpack_from
        return lambda run: unpack(run.table, run.middle + 8 * at)[0]


def advanced(iterable: Any, count: int) -> Any:
    """An iterator that has been asked for `count` items. One that was given is itself moved on."""
    iterator = iter(iterable)
    _, inner, *state = iterator.__reduce__()
    if type(iterator) is enumerate:
        return enumerate(advanced(inner[0], count), inner[1] + count)
    if type(iterator) is zip:
        return zip(*(advanced(part, count) for part in inner))
    if state and count:
        iterator.__setstate__((state[0] or 0) + (-count if type(iterator) is reversed else count))
    return iterator


def finished(iterator: Any) -> None:
    """What a `for` does at its end, which an iterator that is shared can show."""
    next(iterator, None)
