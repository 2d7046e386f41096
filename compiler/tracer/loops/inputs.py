"""Where outside values enter a native loop. Only their types and layouts are guarded."""

import operator
from ctypes import c_void_p, py_object
from typing import Any

import numpy as np

from opgauge.compiler import ir
from opgauge.compiler.ir.types import F64, I64, U8, U64, DType
from opgauge.compiler.loops.complexes import joined, part_dtypes
from opgauge.compiler.loops.control import ONE, WORD, Bounds, Place, Procedure, word
from opgauge.compiler.loops.expr import Expr, cast, walk
from opgauge.compiler.loops.integers import fits, integer
from opgauge.compiler.runtime.pool import c_api
from opgauge.compiler.tracer.loops.values import (
    NUMBER_KINDS,
    NUMPY_KINDS,
    Array,
    Made,
    Memory,
    Series,
    constant_number,
    dense_strides,
    number,
    whole,
)
from opgauge.compiler.tracer.state import layouts
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import literal, look
from opgauge.compiler.tracer.state.function_graph import FunctionGraph, fingerprint
from opgauge.compiler.tracer.state.trackers import AttributeTracker, CallTracker, LocalTracker
from opgauge.compiler.tracer.state.variables import (
    NULL,
    ConstantVariable,
    UnreadVariable,
    Variable,
)

# Sums and products of a few such numbers need no check for overflow.
_SMALL = 2**28
_RANGES: tuple[Bounds, ...] = ((0, _SMALL), (-_SMALL, _SMALL), WORD)
# Words of a NumPy array object. `runtime.support` checks that they are there.
_DATA, _SHAPE, _STRIDES = (object.__basicsize__ // 8 + n for n in (0, 2, 3))
_FLAGS = 0x501  # row-major, aligned and writeable
_USUAL = "{0}.dtype is {4} and {0}.ndim == {5} and {0}.flags.num & {6} == {7}"
_USUAL += " and 1 not in {0}.shape and 0 < {0}.size <= {8}"
_TEXT: dict[type, Any] = {
    bytes: c_api("PyBytes_AsString", c_void_p, py_object),
    str: c_api("PyUnicode_AsUTF8", c_void_p, py_object),
}
_EVALUATED = {
    op: getattr(operator, f"__{op}__")
    for op in ("add", "sub", "mul", "le", "eq", "and", "or", "not")
}


def form(x: ir.Array) -> tuple[Any, ...]:
    """All that native code assumes about an array."""
    flags, shape, dtype = x.flags, x.shape, x.dtype
    layout = None
    if not flags.c_contiguous:
        sizes = list(x.strides)
        layout = (
            tuple([step == x.itemsize for step in x.strides]),
            sizes == sorted(set(sizes), reverse=True) and sizes[-1] > 0,
            layouts.overlaps_itself(x),
            any(step % x.itemsize for step in sizes),
        )
    ones = len(shape) > 1 and 1 in shape and tuple([n == 1 for n in shape])
    is_usable = flags.aligned and dtype.isnative and dtype.metadata is None
    is_small = max(shape, default=0) <= _SMALL
    return dtype.type, len(shape), is_usable, flags.writeable, is_small, ones, layout


class Inputs:
    """Each input is one word, which the first block reads."""

    def __init__(self, graph: FunctionGraph, code: Procedure, fixed: set[str], apart: bool) -> None:
        self.graph, self.code = graph, code
        self.fixed = fixed  # variables that are likely to hold the same number on every call
        self.apart = apart  # no two arrays overlap
        self.words: list[tuple[str, str]] = []  # a format for `struct`, and a name in the graph
        self.arrays: list[UnreadVariable] = []
        self.examples: dict[Expr, Any] = {}
        self._read: dict[str, Variable] = {}

    def add(self, source: object, dtype: DType = I64, bounds: Bounds = WORD) -> Expr:
        """`source` is a tracker or a constant."""
        wide = F64 if dtype.kind == "f" else U64 if dtype == U64 else I64
        self.words.append(({F64: "d", U64: "Q", I64: "q"}[wide], self.graph.name(source)))
        x = self._load(word(len(self.words) - 1, wide), bounds)
        return x.ne(0) if dtype.kind == "b" else cast(x, dtype)

    def _load(self, place: Place, bounds: Bounds = WORD) -> Expr:
        with self.code.at(self.code.blocks[0]):
            return self.code.read(place, bounds)

    def read(self, x: Variable) -> Variable:
        if isinstance(x, UnreadVariable):
            name = self.graph.name(x.tracker)
            if name not in self._read:
                self._read[name] = self._outside(x, name)
            x = self._read[name]
        if isinstance(x, ConstantVariable):
            if type(x.value) is slice:
                return Made(slice, tuple(map(literal, (x.value.start, x.value.stop, x.value.step))))
            return constant_number(x.value) or x
        if x is NULL:
            raise GraphBreak("a variable is read before it is assigned")
        return x

    def _outside(self, x: UnreadVariable, name: str) -> Variable:
        graph, value, kind = self.graph, x.value, type(x.value)
        if kind in NUMBER_KINDS:
            is_steady = name in self.fixed or not _is_local(x.tracker)
            if is_steady and not graph.history.changed(name, fingerprint(value)):
                graph.guard_value(x.tracker, value)
                return ConstantVariable(value)
            return number(kind, self._number(x))
        if kind is np.ndarray:
            return self._array(x)
        if kind in _TEXT:
            return self._text(x)
        if kind is range:
            graph.guard("type({}) is {}", x.tracker, range)
            return x
        return look(graph, x)

    def _number(self, x: UnreadVariable) -> Expr:
        kind, span = type(x.value), WORD
        self.graph.guard("type({}) is {}", x.tracker, kind)
        if (dtype := NUMBER_KINDS[kind]).kind == "c":
            halves = (AttributeTracker(x.tracker, name) for name in ("real", "imag"))
            return joined(*map(self.add, halves, part_dtypes(dtype)))
        if kind is int:
            span = next((b for b in _RANGES if fits((x.value, x.value), b)), WORD)
            is_word = fits((x.value, x.value))
            self.graph.guard("({} <= {} <= {}) is {}", span[0], x.tracker, span[1], is_word)
            if not is_word:
                raise GraphBreak("an int has more than 64 bits")
        source = CallTracker(bool, (x.tracker,)) if kind is np.bool_ else x.tracker
        self.examples[value := self.add(source, dtype, span)] = x.value
        return value

    def _array(self, x: UnreadVariable) -> Array:
        graph, real = self.graph, x.value
        for other in self.arrays:
            if other.value is real:
                graph.guard("{} is {}", x.tracker, other.tracker)
                return self.read(other)  # type: ignore[return-value]
        kind, rank, is_usable, is_writeable, is_small, ones, layout = found = form(real)
        test = "{2}({0}) == {3}"
        if (
            is_small and is_usable and not (layout or ones)
        ):  # as is usual, and this much is quicker to see
            test = f"({_USUAL} or {test})"
        usual = real.dtype, rank, _FLAGS, real.flags.num & _FLAGS, _SMALL
        graph.guard("type({0}) is {1} and " + test, x.tracker, np.ndarray, form, found, *usual)
        units, is_row_major, overlaps, is_uneven = layout or ((), True, False, False)
        if kind not in NUMPY_KINDS or not rank or not is_usable or is_uneven:
            raise GraphBreak(f"an array of dtype {real.dtype} and strides {real.strides}")
        self.arrays.append(x)
        head = self.add(CallTracker(id, (x.tracker,)))

        def field(address: Expr, at: int, bounds: Bounds = WORD) -> Expr:
            return self._load(Place(address, integer(at), I64), bounds)

        sizes, span = field(head, _SHAPE), (0, _SMALL if is_small else 2**62)
        shape = tuple(ONE if ones and ones[n] else field(sizes, n, span) for n in range(rank))
        self.examples.update(zip(shape, real.shape))
        strides = dense_strides(shape)
        if layout:
            steps, shift = field(head, _STRIDES), real.itemsize.bit_length() - 1
            strides = tuple(ONE if units[n] else field(steps, n) >> shift for n in range(rank))
        count = len(self.arrays)
        region = count if self.apart else None
        flags = is_writeable and not overlaps, is_row_major
        memory = Memory(field(head, _DATA), integer(-count), shape, strides, region, *flags)
        return whole(x, NUMPY_KINDS[kind], memory)

    def _text(self, x: UnreadVariable) -> Variable:
        kind = type(x.value)
        self.graph.guard("type({}) is {}", x.tracker, kind)
        if kind is str:
            self.graph.guard("{}.isascii() is {}", x.tracker, x.value.isascii())
            if not x.value.isascii():
                raise GraphBreak("a text is not ASCII")
        address = self.add(CallTracker(_TEXT[kind], (x.tracker,)))

        def item(at: Expr) -> Variable:
            code = self.code.read(Place(address, at, U8, 0))
            return number(str, code) if kind is str else number(int, cast(code, I64))

        return Series(x, self.add(CallTracker(len, (x.tracker,)), I64, (0, 2**48)), item)

    @property
    def largest(self) -> float:
        """Of the extents and integers that have been read."""
        return max((x for x in self.examples.values() if type(x) is int), default=0)

    def evaluate(self, root: Expr) -> int | None:
        """The value that an integer has on this run, if the inputs alone decide it."""
        values = dict(self.examples)
        for term in walk(root, values.__contains__):
            args = [values[arg] for arg in term.args]
            if term.op == "const":
                values[term] = int(term.number)
            elif term.op == "select":
                values[term] = args[1] if args[0] else args[2]
            elif term.op in _EVALUATED and (term.op != "not" or term.dtype.kind == "b"):
                values[term] = _EVALUATED[term.op](*map(int, args))
            else:
                return None
        return int(values[root])


def _is_local(tracker: object) -> bool:
    """Whether a value comes from the function's own variables, and not from a module."""
    while hasattr(tracker, "owner"):
        tracker = tracker.owner
    return isinstance(tracker, LocalTracker | CallTracker)
