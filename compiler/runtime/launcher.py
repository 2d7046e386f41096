"""Making loaded code callable from Python, through the native entry point in `launcher.ll`."""

import math
import struct
import threading
from collections.abc import Callable, Iterator, Sequence, Set
from ctypes import addressof, c_char, c_void_p, py_object
from functools import partial
from itertools import accumulate, chain, dropwhile
from operator import mul
from typing import Any, TypeAlias

import numpy as np

from opgauge.compiler.ir import Array, Graph, Shape, TensorType
from opgauge.compiler.ir.types import U8
from opgauge.compiler.ops.memory import check_memory
from opgauge.compiler.runtime import pool, support
from opgauge.compiler.runtime.backends import Code, Task
from opgauge.compiler.schedule.inplace import Update
from opgauge.compiler.schedule.lowering import Layouts

# Smaller calls keep the GIL, because releasing it would cost more than they take.
GIL_BYTES = 16 * 1024
# Smaller results come from NumPy's own allocator, which is quicker for them.
LARGE_BYTES = 64 * 1024
# Instructions between two looks at signals: some tens of milliseconds.
PIECE = 50_000_000
# A kernel of fewer pieces is over soon enough, even if it cannot be stopped.
_LONG = 3
# Returns None, having done nothing, if the arrays are not what it was compiled for.
Launch: TypeAlias = Callable[..., tuple[Array, ...] | None]
_ALIGNED, _WRITEABLE = 0x100, 0x400
_MUCH_MEMORY = 2**30
_PLAN_WORDS, _PARAM_WORDS = 11, 8
_new_function = pool.c_api("PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p)
_starting = threading.Lock()


class _Plan(np.ndarray[Any, Any]):
    """The words that the launcher reads. It keeps alive all that they point to."""

    keep: object


def _pieces(tasks: Sequence[Task], updated: Set[int]) -> Iterator[tuple[int, int, int, bool, bool]]:
    """Long tasks are cut up, so that Ctrl-C is seen between the pieces, until one of the
    `updated` slots may have been written."""
    may_stop, since = True, 0
    for address, steps, work, slots, is_spread in tasks:
        may_stop &= updated.isdisjoint(slots)
        threads, extent = pool.thread_count() if is_spread else 1, len(steps)
        count = max(min(work // (PIECE * threads), extent // threads), 1) if may_stop else 1
        for n in range(count):
            first, stop = extent * n // count, extent * (n + 1) // count
            since += work // (count * threads)
            pauses = may_stop and since >= PIECE
            since *= not pauses
            yield address, steps.start + first, stop - first, pauses, is_spread


def bind(code: Code, graph: Graph, layouts: Layouts, updates: Sequence[Update] = ()) -> Launch:
    """A function that checks its arguments, allocates the outputs and runs the tasks."""
    shapes = [value.shape for value in (*graph.inputs, *graph.outputs)]
    return Binder(code, graph, layouts, updates).bind(code.tasks, shapes)


class Binder:
    """`bind` in two steps, for code that serves many sizes. The second has to be quick."""

    def __init__(
        self, code: Code, graph: Graph, layouts: Layouts, updates: Sequence[Update]
    ) -> None:
        with _starting:
            library, self.method, self.memory_handler = support.load()
            if any(task.is_spread for task in code.tasks):
                pool.start(library)
        self.code, self.name, self.inputs = code, graph.name, len(graph.inputs)
        self.arena = code.shared_bytes + code.scratch_bytes * pool.thread_count()
        self.dtypes = [value.dtype for value in (*graph.inputs, *graph.outputs)]
        holders = {self.inputs + update.output: update.input for update in updates}
        self.targets, self.updated = set(holders.values()), set(holders)
        self.params = []
        for k, (dtype, layout) in enumerate(zip(self.dtypes, layouts)):
            flags = _ALIGNED | _WRITEABLE * (k >= self.inputs or k in self.targets)
            strides = layout and [step * dtype.itemsize for step in layout]
            self.params.append((id(dtype), dtype.itemsize, strides, flags, holders.get(k, k)))

    def bind(self, tasks: Sequence[Task], shapes: Sequence[Shape]) -> Launch:
        code, offsets = self.code, self.code.shared_offsets
        nbytes = [math.prod(shape) * dtype.itemsize for shape, dtype in zip(shapes, self.dtypes)]
        total, work = self.arena + sum(nbytes), sum([task.work for task in tasks])
        if total >= _MUCH_MEMORY:
            made = [*map(TensorType, self.dtypes, shapes)][self.inputs :]
            check_memory([*made, TensorType(U8, (self.arena,))], f"a kernel of {self.name!r}")
        saves = work >= _LONG * PIECE and self._is_worth_saving(tasks, nbytes)
        pieces = list(_pieces(tasks, set() if saves else self.updated))
        words = [*[0] * _PLAN_WORDS, *offsets, *chain.from_iterable(pieces)]
        count = len(words) + _PARAM_WORDS * len(shapes) + 2 * sum(map(len, shapes))
        plan = _Plan(count, np.int64)
        plan.keep, start, params = self, addressof(c_char.from_buffer(plan)), list[int]()  # type: ignore[arg-type]
        for shape, size, (dtype, step, strides, flags, holder) in zip(shapes, nbytes, self.params):
            at = start + 8 * len(words)
            words += shape
            words += strides or [*accumulate(shape[::-1], mul, initial=step)][-2::-1]
            handler = id(self.memory_handler) if size >= LARGE_BYTES else 0
            params += dtype, len(shape), at, at + 8 * len(shape), flags, size > 0, holder, handler
        words[:_PLAN_WORDS] = (
            *(self.inputs, len(shapes), start + 8 * len(words)),
            *(len(pieces), start + 8 * (_PLAN_WORDS + len(offsets))),
            *(len(offsets), start + 8 * _PLAN_WORDS),
            *(self.arena, code.shared_bytes, code.scratch_bytes),
            total > GIL_BYTES or work >= PIECE,
        )
        struct.pack_into(f"{count}q", plan, 0, *words, *params)  # type: ignore[arg-type]
        launch: Launch = _new_function(self.method, plan, None)
        return partial(_all_or_nothing, launch, self.targets) if saves else launch

    def _is_worth_saving(self, tasks: Sequence[Task], nbytes: Sequence[int]) -> bool:
        """Whether the updates take long, and far longer than a copy of their targets would."""
        rest = dropwhile(lambda task: self.updated.isdisjoint(task.slots), tasks)
        copying = sum(nbytes[k] for k in self.targets) // 4
        return sum(task.work for task in rest) >= max(_LONG * PIECE, copying)


def _all_or_nothing(launch: Launch, targets: Set[int], *arrays: Array) -> tuple[Array, ...] | None:
    """Python never leaves an array half updated, so a kernel that is stopped is undone."""
    if threading.current_thread() is not threading.main_thread():  # which alone gets signals
        return launch(*arrays)
    saved = {k: np.copy(arrays[k]) for k in targets}
    try:
        return launch(*arrays)
    except BaseException:
        for k, old in saved.items():
            arrays[k][...] = old
        raise
