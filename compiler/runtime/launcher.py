"""Making loaded code callable from Python, through the native entry point in `launcher.ll`."""

import threading
from collections.abc import Iterator, Sequence
from ctypes import c_void_p, py_object
from itertools import pairwise
from typing import Any

import numpy as np

from opgauge.compiler.ir import Graph, TensorType
from opgauge.compiler.ir.types import U8
from opgauge.compiler.loops.index import row_major
from opgauge.compiler.ops.memory import check_memory
from opgauge.compiler.runtime import pool, support
from opgauge.compiler.runtime.backends import Code
from opgauge.compiler.schedule.inplace import Update
from opgauge.compiler.schedule.lowering import Layouts

# Smaller calls keep the GIL, because releasing it would cost more than they take.
GIL_BYTES = 16 * 1024
# Smaller results come from NumPy's own allocator, which is quicker for them.
LARGE_BYTES = 64 * 1024
# Instructions between two looks at signals: some tens of milliseconds.
PIECE = 50_000_000
_ALIGNED, _WRITEABLE = 0x100, 0x400
_new_function = pool.c_api("PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p)
_starting = threading.Lock()


class _Plan(np.ndarray[Any, Any]):
    """The words that the launcher reads. It keeps alive all that they point to."""

    keep: list[Any]

    def point_to(self, words: Sequence[Any]) -> int:
        self.keep.append(array := np.array(words, np.int64))
        return int(array.__array_interface__["data"][0])


def _pieces(code: Code, updated: set[int]) -> Iterator[tuple[int, int, int, bool]]:
    """Long tasks are cut up, so that Ctrl-C is seen between the pieces. That ends once an array
    may have been changed, since Python never leaves one half updated."""
    may_stop, since = True, 0
    for (address, extent), work, slots in zip(code.tasks, code.work, code.slots):
        may_stop &= updated.isdisjoint(slots)
        threads = pool.thread_count() if extent else 1
        count = max(min(work // (PIECE * threads), extent // threads), 1) if may_stop else 1
        for first, stop in pairwise(extent * n // count for n in range(count + 1)):
            since += work // (count * threads)
            pauses = may_stop and since >= PIECE
            since *= not pauses
            yield address, first, stop - first, pauses


def bind(code: Code, graph: Graph, layouts: Layouts, updates: Sequence[Update] = ()) -> Any:
    """A builtin function that checks its arguments, allocates the outputs and runs the tasks."""
    with _starting:
        library, method, memory_handler = support.load()
        if any(extent for _, extent in code.tasks):
            pool.start(library)
    values = (*graph.inputs, *graph.outputs)
    nbytes = [value.size * value.dtype.itemsize for value in values]
    plan = np.zeros(11, np.int64).view(_Plan)
    plan.keep = [code, [value.dtype for value in values]]
    holders = {len(graph.inputs) + update.output: update.input for update in updates}
    params = []
    for position, (value, layout) in enumerate(zip(values, layouts)):
        strides = [step * value.dtype.itemsize for step in layout or row_major(value.shape)]
        written = position >= len(graph.inputs) or position in holders.values()
        params.append(
            (
                *(id(value.dtype), value.ndim, plan.point_to(value.shape), plan.point_to(strides)),
                *(_ALIGNED | _WRITEABLE * written, value.size > 0, holders.get(position, position)),
                id(memory_handler) if nbytes[position] >= LARGE_BYTES else 0,
            )
        )
    arena = code.shared_bytes + code.scratch_bytes * pool.thread_count()
    results = [value.type for value in graph.outputs]
    check_memory([*results, TensorType(U8, (arena,))], f"a kernel of {graph.name!r}")
    pieces = list(_pieces(code, {*holders, *holders.values()}))
    unlocks = arena + sum(nbytes) > GIL_BYTES or any(piece[-1] for piece in pieces)
    plan[:] = (
        *(len(graph.inputs), len(values), plan.point_to(params)),
        *(len(pieces), plan.point_to(pieces)),
        *(len(code.shared_offsets), plan.point_to(code.shared_offsets)),
        *(arena, code.shared_bytes, code.scratch_bytes, unlocks),
    )
    return _new_function(method, plan, None)
