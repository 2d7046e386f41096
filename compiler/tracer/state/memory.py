"""Arrays as memory: views and in-place writes become pure ops on the versions of a storage."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Array, Value
from opgauge.compiler.ir.types import BOOL, is_complex
from opgauge.compiler.ops.layout import as_shaped, inverse, stretched
from opgauge.compiler.ops.reduction import as_type
from opgauge.compiler.tracer.state import layouts, sizes
from opgauge.compiler.tracer.state.breaks import Cut, GraphBreak
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.trackers import CallTracker, ItemTracker, Tracker
from opgauge.compiler.tracer.state.variables import ArrayVariable

# As a pure op, a write to part of an array copies the rest. From this size on, that is worth a cut.
LARGE = 1 << 14
# From this many bytes on, the pages of `np.zeros` that are never written must take no memory.
LAZY_BYTES = 1 << 23
# Keys in the log: the outside storages that have been used, and those that have been written.
USED, WRITTEN = "used storages", "written storages"
PARTS = ("real", "imag")


def make_view(array: Any, kind: str, arg: tuple[Any, ...]) -> Any:
    if kind == "index":
        return array[arg]
    if kind == "diagonal":
        return array.diagonal()
    if kind in PARTS:
        return getattr(array, kind)
    return np.broadcast_to(array, arg) if kind == "broadcast_to" else getattr(array, kind)(arg)


class View(NamedTuple):
    """One step from an array to a view of it."""

    kind: str  # index, transpose, reshape, real or imag; or, read-only, broadcast_to or diagonal
    arg: tuple[Any, ...]

    def of(self, array: Any) -> Any:
        return make_view(array, *self)

    def tracked(self, tracker: Tracker) -> Tracker:
        if self.kind == "index":
            return ItemTracker(tracker, self.arg)
        return CallTracker(make_view, (tracker, *self))

    def read(self, x: Value) -> Value:
        if self.kind == "diagonal":
            return diagonal(x)
        if self.kind in PARTS:
            return ops.get_op(self.kind)(x)
        return x[self.arg] if self.kind == "index" else ops.get_op(self.kind)(x, self.arg)

    def write(self, x: Value, part: Value) -> Value:
        """`x`, with `part` in place of this view of it."""
        if self.kind in PARTS:
            return ops.complex(
                *((part, x.imag) if self.kind == "real" else (x.real, part)), x.dtype
            )
        if self.kind == "transpose":
            return ops.transpose(part, inverse(self.arg))
        if self.kind == "reshape" or (part.size == x.size and not self._reverses()):
            return as_shaped(part, x.shape)
        keys = [key for key in self.arg[:-1] if key is not None]
        cuts = [key if isinstance(key, slice) else slice(key, key + 1 or None) for key in keys]
        part = as_shaped(part, tuple(len(range(n)[cut]) for n, cut in zip(x.shape, cuts)))
        bounds = zip(*((cut.start, cut.stop, cut.step) for cut in cuts))
        return ops.slice_assign(x, part, *bounds)

    def _reverses(self) -> bool:
        return any(isinstance(key, slice) and (key.step or 1) < 0 for key in self.arg)


@dataclass(frozen=True, eq=False)
class Storage:
    """The memory of one array. An outside one has the `real` array and its `tracker`."""

    ghost: Array
    tracker: Tracker | None = None
    real: Any = None
    parent: Storage | None = None  # the outside array that it lies in, at a run-time offset
    owns_data: bool = False  # NumPy made it as an array of its own, and not as a view of one

    @property
    def root(self) -> Storage:
        return self.parent or self

    @property
    def example(self) -> Any:
        """Like the real array, but in the shape that the trace gives it."""
        return self.ghost if type(self.real) is np.ndarray else self.real

    @cached_property
    def bounds(self) -> tuple[int, int]:
        return layouts.bounds(self.root.real)

    def may_overlap(self, other: Storage) -> bool:
        return self.bounds[0] < other.bounds[1] and other.bounds[0] < self.bounds[1]


class Version(NamedTuple):
    """A storage's contents after `part` was written to `views`. A full write has no `earlier`.

    With a `mask`, only those elements of `part` are new, and no others may be stored.
    """

    whole: Value
    part: Value
    views: tuple[View, ...]
    ghost: Array
    earlier: Version | None = None
    mask: Value | None = None

    @property
    def chain(self) -> list[Version]:
        """The last full write, or else the first contents, and then each write since."""
        versions = [self]
        while earlier := versions[-1].earlier:
            versions.append(earlier)
        return versions[::-1]


def diagonal(x: Value) -> Value:
    step = x.shape[1] + 1
    return as_shaped(x, (x.size,))[: min(x.shape) * step : step]


def outside_array(
    graph: FunctionGraph,
    array: Any,
    tracker: Tracker,
    parent: Storage | None = None,
    ghost: Array | None = None,
) -> ArrayVariable:
    if ghost is None:
        ghost = array if type(array) is np.ndarray else layouts.host_ghost(array)
    storage = Storage(ghost, tracker, array, parent)
    return ArrayVariable(graph, storage, (), ghost, tracker=tracker)


def new_array(graph: FunctionGraph, value: Value, sample: Any) -> ArrayVariable:
    """An array that holds `value`. `sample` is what NumPy returned for miniature operands."""
    if (sample.dtype, sample.ndim) != (value.dtype, value.ndim):
        raise GraphBreak(f"NumPy gives {sample.dtype} here, but the op gives {value.type}")
    if value.size == 0:
        raise GraphBreak("an empty array is left to NumPy")
    ghost = layouts.dense(value.shape, value.dtype, layouts.axis_order(sample))
    storage = Storage(ghost, owns_data=sample.flags.owndata)
    graph.put(storage, Version(value, value, (), ghost))
    return ArrayVariable(graph, storage, (), ghost, isinstance(sample, np.generic))


def view(x: ArrayVariable, kind: str, arg: tuple[Any, ...]) -> ArrayVariable:
    """A reshape must be one that NumPy can do without a copy."""
    if kind == "reshape":
        arg = tuple(-1 if sizes.size_of(x.graph, size) else size for size in arg)
    elif kind == "index":
        sizes.note_subscript(x.graph, x.ghost.shape, arg)
    elif kind == "diagonal":
        sizes.require_fixed(x.graph, x.ghost.shape)
    step = View(kind, arg)
    ghost = step.of(x.ghost)
    if not x.is_scalar:
        return ArrayVariable(x.graph, x.storage, (*x.views, step), ghost)
    if not ghost.ndim:
        raise GraphBreak("a NumPy scalar is used as an array of rank 0")
    return view(new_array(x.graph, read(x), x.ghost), kind, arg)  # NumPy makes an array of it


def tracker_of(storage: Storage, views: tuple[View, ...]) -> Tracker:
    """How to make a view of an outside array before the graph runs."""
    tracker = storage.tracker
    assert tracker is not None, "only an outside array exists before the graph runs"
    for step in views:
        tracker = step.tracked(tracker)
    return tracker


def real_view(storage: Storage, views: tuple[View, ...]) -> Any:
    return through(storage.real, views)


def through(array: Any, views: tuple[View, ...]) -> Any:
    return reduce(lambda array, step: step.of(array), views, array)


def read(x: ArrayVariable) -> Value:
    """The elements that `x` has now."""
    if x.ghost.size == 0:
        raise GraphBreak("an empty array is left to NumPy")
    version = _current(x)
    while version.earlier and not layouts.share_elements(version.ghost, x.ghost):
        version = version.earlier
    if _place(version.ghost) == _place(x.ghost):
        return version.part
    if version.ghost.size < x.storage.ghost.size and x.storage.tracker and _is_large(x):
        raise Cut("a large array is read after part of it was written")
    value = version.whole
    for step in x.views:
        value = step.read(value)
    return value


def write(x: ArrayVariable, value: Value, mask: Value | None = None) -> None:
    """Stores `value` in `x`, cast and broadcast as by an assignment, wherever `mask` holds."""
    graph, storage = x.graph, x.storage
    if x.is_scalar or x.ghost.size == 0 or layouts.overlaps_itself(storage.ghost):
        raise GraphBreak("a write to a scalar, an empty array or one that overlaps itself")
    if storage.tracker and storage.example is storage.ghost:
        graph.guard("{}.flags.writeable is {}", storage.tracker, storage.ghost.flags.writeable)
    if not x.ghost.flags.writeable:
        raise GraphBreak("a write to a read-only array")
    if not storage.tracker and _is_large(x) and 8 * x.ghost.size < storage.ghost.size:
        raise Cut("a small part of a large array is written")
    version = _current(x)
    whole = part = fitted(value, x.ghost.dtype, x.ghost.shape)
    if mask is not None:
        mask = fitted(mask, BOOL, x.ghost.shape)
        whole = part = ops.where(mask, part, read(x))
    outer = [version.whole]
    for step in x.views[:-1]:
        outer.append(step.read(outer[-1]))
    for step, around in zip(reversed(x.views), reversed(outer)):
        whole = step.write(around, whole)
    if version.earlier and _place(version.ghost) == _place(x.ghost):
        mask = None if mask is None or version.mask is None else mask | version.mask
        version = version.earlier
    if x.ghost.nbytes == storage.ghost.nbytes and (
        mask is None or not _is_as_found(graph, storage)
    ):
        graph.put(storage, Version(whole, whole, (), storage.ghost))
    else:
        graph.put(storage, Version(whole, part, x.views, x.ghost, version, mask))
    if storage.tracker:
        graph.note(WRITTEN, storage)


def converted(value: Value, dtype: Any) -> Value:
    if dtype is not None and is_complex(value.dtype) and np.dtype(dtype).kind not in "bc":
        raise GraphBreak("NumPy warns that it drops the imaginary part")
    return value if dtype is None else as_type(value, dtype)


def fitted(value: Value, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Value:
    value = converted(value, dtype)
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = ops.reshape(value, value.shape[1:])
    return stretched(value, shape)


def is_written_back(x: ArrayVariable, new: ArrayVariable) -> bool:
    """Whether `x[...] = new` is the second half of `x[key] += y`, and so changes nothing."""
    version = x.graph.get(x.storage)
    if version is None or x.storage is not new.storage or _place(x.ghost) != _place(new.ghost):
        return False
    was_written = version is not x.graph.get(("first", x.storage))
    return was_written and x.ghost.flags.writeable


def pending_writes(graph: FunctionGraph, storage: Storage) -> list[Version]:
    """What must be stored in an outside array, in order: its parts, or all of it at once.

    No other element may be, even with the value that it had: another thread may be writing it.
    """
    latest = graph.get(storage)
    everything, parts = Version(latest.whole, latest.whole, (), storage.ghost), latest.chain[1:]
    if not _is_as_found(graph, storage):
        return [everything]
    is_plain = all(x.mask is None and x.ghost.dtype == storage.ghost.dtype for x in parts)
    if len(parts) == 1 or storage.ghost.size >= LARGE or not is_plain:
        return parts  # type: ignore[no-any-return]
    positions = np.arange(storage.ghost.size).reshape(storage.ghost.shape)
    covered = np.zeros(storage.ghost.shape, bool)
    for part in parts:
        covered.flat[through(positions, part.views)] = True
    return [everything if covered.all() else everything._replace(mask=graph.add_constant(covered))]


def allocated_lazily(x: ArrayVariable) -> ArrayVariable:
    """Notes that `x` is zeros which NumPy has not touched."""
    may_be_large = x.ghost.nbytes >= LAZY_BYTES or sizes.are_changing(x.graph, x.ghost.shape)
    if may_be_large and not x.graph.policy.device:
        x.graph.put(("first", x.storage), x.graph.get(x.storage))
    return x


def sparse_zeros(graph: FunctionGraph, storage: Storage, number: int) -> Tracker | None:
    """If few of its zeros can have changed, NumPy allocates the array and the graph updates it.

    `number` tells apart the arrays of one graph.
    """
    first, *parts = graph.get(storage).chain
    written = sum(part.ghost.size for part in parts if part.mask is None)
    if first is not graph.get(("first", storage)) or 2 * written > storage.ghost.size:
        return None
    source, shape = sizes.real_shape(graph, storage.ghost.shape)
    recipe = storage.ghost.dtype, storage.ghost.flags.c_contiguous, number
    tracker = CallTracker(_zeros, (source, *recipe))
    if parts:
        graph.put(outside := Storage(storage.ghost, tracker, _zeros(shape, *recipe)), parts[-1])
        graph.put(("first", outside), first)
        graph.note(WRITTEN, outside)
    return tracker


def _zeros(shape: tuple[int, ...], dtype: np.dtype[Any], is_row_major: bool, _: int) -> Array:
    return np.zeros(shape, dtype, "C" if is_row_major else "F")


def first_value(graph: FunctionGraph, storage: Storage) -> Value:
    """What an outside array holds before the graph runs."""
    return graph.get(("first", storage)).whole  # type: ignore[no-any-return]


def _is_as_found(graph: FunctionGraph, storage: Storage) -> bool:
    """Whether its memory is there without the graph, and no write has covered all of it."""
    return graph.get(storage).chain[0] is graph.get(("first", storage))


def _current(x: ArrayVariable) -> Version:
    graph, storage = x.graph, x.storage
    if storage.tracker:
        for other in graph.get(WRITTEN, ()):
            if other is not storage and other.may_overlap(storage):
                raise Cut("an array is used after a write to one that may overlap it")
        if graph.get(storage) is None:
            if graph.policy.whole and graph.get(("input", graph.name(storage.tracker))) is None:
                value = graph.add_constant(storage.real)
            else:
                value = graph.add_input(storage.tracker, storage.example)
            graph.put(storage, first := Version(value, value, (), storage.ghost))
            graph.put(("first", storage), first)
            graph.note(USED, storage)
    return graph.get(storage)  # type: ignore[no-any-return]


def overlap(a: ArrayVariable, b: ArrayVariable) -> bool:
    if a.storage is b.storage:
        return layouts.share_elements(a.ghost, b.ghost)
    return bool(a.storage.tracker and b.storage.tracker) and a.storage.may_overlap(b.storage)


def require_steady(mask: ArrayVariable, target: ArrayVariable) -> None:
    """NumPy reads a mask as it writes, so one that lies in the target may change on the way."""
    is_same = mask.storage is target.storage and _place(mask.ghost) == _place(target.ghost)
    if not is_same and overlap(mask, target):
        raise GraphBreak("a mask overlaps the array that is written through it")


def _place(ghost: Array) -> Any:
    """What tells apart two views of a storage: where they start, and how they step."""
    return ghost.__array_interface__["data"][0], ghost.shape, ghost.strides, ghost.dtype


def _is_large(x: ArrayVariable) -> bool:
    return x.graph.policy.may_cut and x.storage.ghost.size >= LARGE
