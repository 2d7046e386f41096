"""Compiling a procedure for this host, and running it.

It runs under the GIL, as the Python that it replaces did. It calls back now and then, which lets
signal handlers and other threads have their turn.
"""

import ctypes
import enum
import struct
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgauge.compiler.codegen.llvm.procedures import emit_procedure
from opgauge.compiler.codegen.numba_procedures import print_procedure
from opgauge.compiler.ir import Array, DType
from opgauge.compiler.loops.control import Procedure
from opgauge.compiler.runtime import cache, native, support
from opgauge.compiler.runtime.backends import BACKENDS, CPU
from opgauge.compiler.runtime.pool import c_api

_SIGNATURE = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
_ALIGNMENT = 64
LOG_ENTRIES, LOG_WORDS = 1024, 5  # an entry is its kind, then the numbers
_LOOK_SECONDS = 0.002  # how often the guards are checked again, which costs far more than a pause
# Longer code is mostly sweeps, which LLVM's slower passes do not improve.
_MANY_LINES = 1500


class Word(enum.IntEnum):
    """The words under the table that every procedure has."""

    REQUEST, FIRST, SECOND, RUN, EXIT, REASON, SPENT = range(-7, 0)


class Request(enum.IntEnum):
    """Higher numbers are a procedure's own."""

    PAUSE = 0  # with the work done since the last
    GROW = 1


_COMMON, _OWN_REQUESTS = struct.Struct(f"{len(Word)}q"), len(Request)
_at = ctypes.c_char.from_buffer


def source_of(procedure: Procedure, target: str) -> str:
    if target == CPU.name:
        return emit_procedure(procedure, native.host().vector_bytes)
    return print_procedure(procedure)


def load(source: str, target: str) -> Callable[[int], None]:
    """A function of the table's address. It raises what a call back has raised."""
    backend = BACKENDS[target]
    support.check_array_layout()

    def build() -> bytes:
        if backend is not CPU:
            return backend.assemble(source, 1)[0]
        level = 1 if source.count("\n") > _MANY_LINES else 2
        return native.assemble(source, opt=level, level=level)

    def link(data: bytes) -> Any:
        library = native.link([data], ["task0"])
        function: Any = _SIGNATURE(library["task0"])
        function.library = library
        return function

    loaded: Callable[[int], None] = cache.cached(repr((backend.stamp, source)), build, link)
    return loaded


class Append(NamedTuple):
    """A kind of entry in the log: numbers that are to be appended to the list of this name."""

    name: str
    kinds: Sequence[type]
    is_tuple: bool

    def items(self, entries: Array) -> Iterable[object]:
        columns = []
        for n, kind in enumerate(self.kinds, 1):
            words: Array = entries[:, n : n + 1].view(np.int64 if kind is int else kind)[:, 0]
            columns.append(words if issubclass(kind, np.generic) else words.tolist())
        return zip(*columns) if self.is_tuple else columns[0]


class Setting(NamedTuple):
    """What all the runs of a procedure share."""

    words_below: int
    arrays: Sequence[str]  # the names of those that it is given
    requests: Sequence[Callable[["Run"], object]]
    # From the caller's state, the inputs and the objects by name. None if it is not for that state.
    enter: Callable[..., tuple[bytes, Mapping[str, Any]] | None]
    appends: Sequence[Append]
    log: int  # the word that counts its entries, which follow


class Run:
    """One run of a procedure: its table, its buffers, and the answers to its requests."""

    # Native code asks for the truth of this object, since that returns no reference to look after.
    ASK = ctypes.cast(c_api("PyObject_IsTrue", None), ctypes.c_void_p).value
    _work, _next_look, _is_over = 0, 0.0, False

    def __init__(
        self, setting: Setting, inputs: bytes, names: Mapping[str, Any], state: Sequence[object]
    ) -> None:
        self._setting, self.names, self._state = setting, names, state
        self.middle = middle = 8 * setting.words_below
        self.table = table = bytearray(middle - _COMMON.size)
        table += _COMMON.pack(0, 0, 0, id(self), -1, 0, 0) + inputs
        self.address = ctypes.addressof(_at(table)) + middle
        self._buffers: dict[int, Array] = {}
        self._built: dict[int, Array] = {}

    @property
    def _words(self) -> memoryview:
        return memoryview(self.table)[: self.middle].cast("q")

    @property
    def has_left(self) -> bool:
        return self._words[Word.EXIT] >= 0

    def finish(self) -> tuple[int, int, int]:
        """By which exit the procedure left, why, and about how much work it did."""
        self._is_over = True
        if self._setting.appends:
            self._empty_log()
        exit, reason, spent = _COMMON.unpack_from(self.table, self.middle - _COMMON.size)[-3:]
        return exit, reason, spent + self._work

    def __bool__(self) -> bool:
        request, first, second = _COMMON.unpack_from(self.table, self.middle - _COMMON.size)[:3]
        if self._setting.appends:
            self._empty_log()
        if request >= _OWN_REQUESTS:
            try:
                self._setting.requests[request - _OWN_REQUESTS](self)
            finally:
                self._built.clear()
            return True
        return self._grow(first, second) if request else self._may_go_on(first)

    def _empty_log(self) -> None:
        words, (*_, appends, first) = self._words, self._setting
        start, words[first], count = self.middle + 8 * first + 8, 0, words[first]
        if not count:
            return
        entries: Array = np.ndarray((count, LOG_WORDS), np.int64, self.table, start)
        kinds = entries[:, 0]
        if len(appends) == 1 or not np.count_nonzero(kinds != kinds[0]):
            only = appends[kinds[0]]
            self.names[only.name].extend(only.items(entries))
            return
        items = [iter(x.items(entries[kinds == n])) for n, x in enumerate(appends)]
        lists = [self.names[x.name] for x in appends]
        for n in kinds.tolist():
            lists[n].append(next(items[n]))

    def _may_go_on(self, work: int) -> bool:
        """A signal handler or another thread may have changed what the loop has read."""
        self._work += work
        if time.monotonic() < self._next_look:
            return True
        self._next_look = time.monotonic() + _LOOK_SECONDS
        entered = self._setting.enter(*self._state)
        return entered is not None and entered[0] == self.table[self.middle :]

    def _grow(self, entry: int, needed: int) -> bool:
        size = min(2 * needed, needed + 2**24) + 4 * _ALIGNMENT
        try:
            memory = np.empty(size + _ALIGNMENT, np.uint8)
        except MemoryError:
            return False
        address = memory.ctypes.data
        self._buffers[-entry] = memory[-address % _ALIGNMENT :]
        self._words[entry], self._words[entry + 1] = address + -address % _ALIGNMENT, size
        return True

    def array(self, dtype: DType, identity: int, *shape: int) -> Any:
        """An array that the procedure was given or has made. In the end it gets its own memory."""
        if identity < 0:
            return self.names[self._setting.arrays[~identity]]
        if identity not in self._built:
            view: Array = np.ndarray(shape, dtype, self._buffers[identity])
            self._built[identity] = view.copy() if self._is_over else view
        return self._built[identity]
