"""Ways out of a native loop, and how the values that it leaves become Python's objects again."""

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from struct import Struct
from types import MethodType, NoneType
from typing import Any, NamedTuple

from opgauge.compiler.ir.types import I64
from opgauge.compiler.loops.complexes import parts
from opgauge.compiler.loops.control import Procedure, word
from opgauge.compiler.loops.expr import Expr
from opgauge.compiler.runtime.procedures import Run
from opgauge.compiler.tracer.bytecode.decoding import Listing
from opgauge.compiler.tracer.loops.values import (
    Array,
    Cursor,
    Made,
    Number,
    Option,
    Series,
    Unbound,
)
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.variables import (
    NONE,
    NULL,
    ConstantVariable,
    MethodVariable,
    TupleVariable,
    Variable,
)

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


class Script:
    """Source that rebuilds objects from a run's table. Few are needed, so it is compiled late."""

    def __init__(self) -> None:
        self.lines = ["table, middle, names = run.table, run.middle, run.names"]
        self.scope: dict[str, Any] = {}

    @cached_property
    def run(self) -> Callable[[Run], Any]:
        exec("\n ".join(["def script(run):", *self.lines]), self.scope)
        return self.scope["script"]  # type: ignore[no-any-return]


class Exit(NamedTuple):
    """For each frame, the outermost first, the script gives its function, slots and stack."""

    places: list[tuple[Listing, int]]
    script: Script


class Saver:
    """Writes values to the table. Each is built once, so that what was one object stays one."""

    def __init__(self, graph: FunctionGraph, code: Procedure) -> None:
        self.graph, self.code, self.script = graph, code, Script()
        self._names: dict[Variable, str] = {RUN: "run"}

    def exit(self, frames: Sequence[Position], dropped: Variable) -> Exit:
        self._name(dropped)
        self.script.lines.append(f"return [{', '.join([self._frame(at) for at in frames])}]")
        return Exit([(at.listing, at.index) for at in frames], self.script)

    def call(self, call: Made) -> Script:
        self._name(call)
        return self.script

    def _frame(self, at: Position) -> str:
        live = at.listing.live[at.index]
        slots = [
            x if live >> n & 1 or x.is_outside or x is NULL else NONE
            for n, x in enumerate(at.slots[: len(at.listing.slots)])
        ]
        return f"[{', '.join(map(self._name, [at.function, *slots, *at.stack]))}]"

    def _name(self, x: Variable) -> str:
        if x is NULL or isinstance(x, ConstantVariable):
            return self._constant(getattr(x, "value", NULL))
        if x not in self._names:
            text = self._expression(x)
            self._names[x] = f"v{len(self._names)}"
            self.script.lines.append(f"{self._names[x]} = {text}")
        return self._names[x]

    def _constant(self, value: object) -> str:
        self.script.scope[name := f"k{len(self.script.scope)}"] = value
        return name

    def _expression(self, x: Variable) -> str:
        if x.is_outside:
            return f"names[{self.graph.name(x.tracker)!r}]"
        match x:
            case Number():
                *others, last = x.options
                choices = (f"{self._number(y)} if {self._word(y.when)} else " for y in others)
                return "".join(choices) + self._number(last)
            case Array() | Series():
                return self._name(x.source)
            case Cursor():
                return self._call(advanced, self._name(x.series), self._word(x.position))
            case TupleVariable():
                return f"({''.join([f'{self._name(item)}, ' for item in x.items])})"
            case MethodVariable(function=Variable() as function):
                return self._call(MethodType, self._name(function), self._name(x.owner))
        assert isinstance(x, Made), x
        return self._call(x.function, *map(self._name, x.parts))

    def _call(self, function: Callable[..., object], *arguments: str) -> str:
        return f"{self._constant(function)}({', '.join(arguments)})"

    def _number(self, x: Option) -> str:
        if x.kind in (Unbound, NoneType):
            return self._constant(NULL if x.kind is Unbound else None)
        value = self._word(x.value)
        return value if x.kind is int else self._call(chr if x.kind is str else x.kind, value)

    def _word(self, value: Expr) -> str:
        if value.op == "const":
            return self._constant(value.number.item())
        if value.dtype.kind == "c":
            return self._call(complex, *map(self._word, parts(value)))
        at = self.code.reserve(1)
        self.code.write(word(at, value.dtype), value)
        unpack = Struct("q" if value.dtype == I64 else value.dtype.char).unpack_from
        return self._call(unpack, "table", f"middle - {-8 * at}") + "[0]"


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


def finished(iterator: Iterator[object]) -> None:
    """What a `for` does at its end, which an iterator that is shared can show."""
    next(iterator, None)
