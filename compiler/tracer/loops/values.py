"""What stands for a value inside a native loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

from opgauge.compiler.ir.types import BOOL, F32, F64, I64, INTEGERS, U8, U64, DType
from opgauge.compiler.loops.complexes import COMPLEX
from opgauge.compiler.loops.control import LANE, ONE, ZERO, Place, element
from opgauge.compiler.loops.expr import FALSE, TRUE, Expr, const, select
from opgauge.compiler.loops.integers import combine, integer, plus, times
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.variables import Variable

# One of Python's or NumPy's functions, as the key of its model.
Operation: TypeAlias = Callable[..., Any]


class Unbound:
    """The kind of a variable that has not been assigned."""


NUMPY_KINDS: dict[type, DType] = {
    dtype.type: dtype for dtype in (BOOL, *INTEGERS, F32, F64, *COMPLEX)
}
NUMBER_KINDS: dict[type, DType] = {
    bool: BOOL,
    int: I64,
    float: F64,
    complex: COMPLEX[1],
    **NUMPY_KINDS,
}
# A `str` is one ASCII character.
KINDS: dict[type, DType] = {**NUMBER_KINDS, str: U8, NoneType: BOOL, Unbound: BOOL}


class Option(NamedTuple):
    kind: type
    value: Expr
    when: Expr = TRUE


@dataclass(eq=False, repr=False)
class Number(Variable):
    """A scalar. Its type may depend on the run: exactly one of its options holds."""

    options: tuple[Option, ...]

    @property
    def is_constant(self) -> bool:
        return len(self.options) == 1 and self.options[0].value.op == "const"

    @property
    def constant(self) -> Any:
        if not self.is_constant:
            raise GraphBreak("a value that must be constant is not")
        kind, value = self.options[0].kind, self.options[0].value.number.item()
        return None if kind is NoneType else chr(value) if kind is str else kind(value)

    def of(self, part: Callable[[Option], Expr]) -> Expr:
        """`part` of the option that holds."""
        *others, last = self.options
        return reduce(lambda rest, x: select(x.when, part(x), rest), others, part(last))


def number(kind: type, value: Expr) -> Number:
    return Number((Option(kind, value),))


def constant_number(value: Any) -> Number | None:
    kind = type(value)
    if kind is int and not -(2**63) <= value < 2**63:
        # NumPy takes these beside a uint64. Python's own arithmetic on them is not modelled.
        return number(int, const(value, U64)) if 0 < value < 2**64 else None
    if kind is str:
        return number(str, const(ord(value), U8)) if len(value) == 1 and value.isascii() else None
    return number(kind, const(value is not None and value, KINDS[kind])) if kind in KINDS else None


def either(options: Iterable[Option]) -> Number:
    """A number with one option for each kind."""
    merged: dict[type, Option] = {}
    for kind, value, when in options:
        if when is not FALSE:
            if old := merged.get(kind):
                value, when = select(when, value, old.value), old.when | when
            merged[kind] = Option(kind, value, when)
    found = tuple(merged.values())
    return Number(found) if len(found) > 1 else number(*found[0][:2])


@dataclass(eq=False, repr=False)
class Made(Variable):
    """What `function(*parts)` gives. It is really called if Python ever needs the object."""

    function: Operation
    parts: tuple[Variable, ...]


@dataclass(eq=False, repr=False)
class Series(Variable):
    """Something to iterate over. `item` takes a position that is in range."""

    source: Variable
    length: Expr
    item: Callable[[Expr], Variable]
    is_iterator: bool = False  # so it is used up, and only a `for` that made it may hold it


@dataclass(eq=False, repr=False)
class Cursor(Variable):
    """The iterator of a `for`."""

    series: Series
    position: Expr


class Memory(NamedTuple):
    """A whole array: one that the loop was given, or one that it made."""

    address: Expr
    identity: Expr  # negative for those that were given
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]  # in elements
    region: int | None = None
    is_writeable: bool = True
    is_row_major: bool = True  # its strides fall from left to right
    is_reshaped: bool = False  # it is a part of the array that `identity` names, with other axes


class Axis(NamedTuple):
    extent: Expr
    along: int | None  # which axis of the memory
    step: int = 1


@dataclass(eq=False, repr=False)
class Array(Variable):
    """A view whose first element is at `origin` in `memory`. `source` gives the real one."""

    source: Variable
    dtype: DType
    memory: Memory
    origin: tuple[Expr, ...]
    axes: tuple[Axis, ...]
    is_whole: bool = False

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(axis.extent for axis in self.axes)

    @property
    def strides(self) -> tuple[Expr, ...]:
        steps = self.memory.strides
        return tuple(
            ZERO if along is None or extent is ONE else times(steps[along], integer(step))
            for extent, along, step in self.axes
        )

    @property
    def reads(self) -> tuple[Array, ...]:
        return (self,)

    @property
    def is_row_major(self) -> bool:
        order = [along for extent, along, _ in self.axes if along is not None and extent is not ONE]
        return len(order) < 2 or (self.memory.is_row_major and order == sorted(order))

    def place(self, index: Sequence[Expr] = ()) -> Place:
        """The index is aligned on the right, as in broadcasting."""
        pairs = [*zip(self.origin, self.memory.strides), *zip(index[::-1], self.strides[::-1])]
        offset = combine(*((times(at, stride), 1) for at, stride in pairs if at is not LANE))
        return Place(self.memory.address, offset, self.dtype, self.memory.region)

    def at(self, index: Sequence[Expr]) -> Expr:
        """An element in a sweep. One of the indices is `LANE`."""
        strides = [stride for at, stride in zip(index[::-1], self.strides[::-1]) if at is LANE]
        return element(self.place(index), reduce(plus, strides, ZERO))


@dataclass(eq=False, repr=False)
class Lazy(Variable):
    """A new array that is still to be computed. It lasts only until something is written."""

    dtype: DType
    shape: tuple[Expr, ...]
    at: Callable[[Sequence[Expr]], Expr]
    reads: tuple[Array, ...]

    @property
    def is_row_major(self) -> bool:
        return all(x.is_row_major for x in self.reads)


Elements = Array | Lazy


def size_of(shape: Iterable[Expr]) -> Expr:
    return reduce(times, shape, ONE)


def dense_strides(shape: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(size_of(shape[axis + 1 :][::-1]) for axis in range(len(shape)))


def whole(source: Variable, dtype: DType, memory: Memory) -> Array:
    axes = tuple(Axis(extent, along) for along, extent in enumerate(memory.shape))
    return Array(source, dtype, memory, (ZERO,) * len(axes), axes, is_whole=True)
