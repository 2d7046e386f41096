"""Compiling a procedure for this host, and running it.

It runs under the GIL, as the Python that it replaces did. It calls back now and then, which lets
signal handlers and other threads have their turn.
"""

import ctypes
import enum
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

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
_LOOK_SECONDS = 0.002  # how often `may_go_on` is asked, which costs far more than a pause
# Longer code is mostly sweeps, which LLVM's slower passes do not improve.
_MANY_LINES = 1500


class Word(enum.IntEnum):
    """The words under the table that every procedure has."""

    REQUEST, FIRST, SECOND, RUN, EXIT, REASON, SPENT = range(-7, 0)


class Request(enum.IntEnum):
    """Higher numbers are a procedure's own."""

    PAUSE = 0
    GROW = 1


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
        return native.assemble(source, level=1 if source.count("\n") > _MANY_LINES else 2)

    def link(data: bytes) -> Any:
        library = native.link([data], ["task0"])
        function: Any = _SIGNATURE(library["task0"])
        function.library = library
        return function

    loaded: Callable[[int], None] = cache.cached(repr((backend.stamp, source)), build, link)
    return loaded


class Run:
    """One run of a procedure: its table, its buffers, and the answers to its requests."""

    # Native code asks for the truth of this object, since that returns no reference to look after.
    ASK = ctypes.cast(c_api("PyObject_IsTrue", None), ctypes.c_void_p).value

    def __init__(
        self,
        words_below: int,
        inputs: bytes,
        names: Mapping[str, Any],
        arrays: Sequence[str],
        requests: Sequence[Callable[["Run"], Any]],
        may_go_on: Callable[[], bool],
    ) -> None:
        self.middle = 8 * words_below
        self.table = bytearray(self.middle) + inputs
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.table)) + self.middle
        self._words = memoryview(self.table).cast("q")[:words_below]
        self._words[Word.RUN], self._words[Word.EXIT] = id(self), -1
        self.names, self._arrays = names, arrays
        self._requests, self._may_go_on = requests, may_go_on
        self._buffers: dict[int, Array] = {}
        self.built: dict[Any, Any] = {}
        self.pauses, self._next_look = 0, time.monotonic() + _LOOK_SECONDS
        self.is_over = False

    def __getitem__(self, word: Word) -> int:
        return self._words[word]

    def __bool__(self) -> bool:
        request = self[Word.REQUEST]
        if request == Request.PAUSE:
            self.pauses += 1
            if time.monotonic() < self._next_look:
                return True
            self._next_look = time.monotonic() + _LOOK_SECONDS
            return self._may_go_on()
        if request == Request.GROW:
            return self._grow(self[Word.FIRST], self[Word.SECOND])
        try:
            self._requests[request - len(Request)](self)
        finally:
            self.built.clear()
        return True

    def _grow(self, entry: int, needed: int) -> bool:
        size = min(2 * needed, needed + 2**24) + 4 * _ALIGNMENT
        try:
            memory = np.empty(size + _ALIGNMENT, np.uint8)
        except MemoryError:
            return False
        address = memory.__array_interface__["data"][0]
        self._buffers[-entry] = memory[-address % _ALIGNMENT :]
        self._words[entry], self._words[entry + 1] = address + -address % _ALIGNMENT, size
        return True

    def array(self, dtype: DType, identity: int, *shape: int) -> Any:
        """An array that the procedure was given or has made. In the end it gets its own memory."""
        if identity < 0:
            return self.names[self._arrays[~identity]]
        if (key := ("array", identity)) not in self.built:
            view: Array = np.ndarray(shape, dtype, self._buffers[identity])
            self.built[key] = view.copy() if self.is_over else view
        return self.built[key]
