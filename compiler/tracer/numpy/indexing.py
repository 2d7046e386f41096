"""Reading and assigning through array subscripts."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Value
from opgauge.compiler.ir.types import BOOL, I64
from opgauge.compiler.ops.layout import as_shaped, inverse, permuted
from opgauge.compiler.tracer.numpy import selections
from opgauge.compiler.tracer.numpy.operands import (
    array_of,
    as_array,
    sample,
    stored,
)
from opgauge.compiler.tracer.state import layouts, memory
from opgauge.compiler.tracer.state.breaks import Cut, GraphBreak, Pause
from opgauge.compiler.tracer.state.factory import describe, example, look, source_of, wrap_array
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.trackers import ItemTracker, Tracker
from opgauge.compiler.tracer.state.variables import (
    ArrayVariable,
    ConstantVariable,
    TupleVariable,
    Variable,
)

_ALL = ConstantVariable(slice(None))


class _Selection(NamedTuple):
    """A subscript as its basic part, then integer arrays on some axes of that view."""

    view: ArrayVariable
    indices: dict[int, ArrayVariable]
    leading: bool = False  # the index arrays' axes go first, because a slice separates them
    is_element: bool = False


def get(x: ArrayVariable, key: Variable) -> Variable:
    graph = x.graph
    parts = _parts(graph, key)
    if len(parts) == 1 and _is_mask(parts[0]):
        return selections.select(x, array_of(graph, parts[0]))
    view, indices, leading, is_element = _select(x, parts)
    if is_element and not indices:
        return memory.new_array(graph, memory.read(view), np.zeros((), x.ghost.dtype)[()])
    if not indices:
        return view
    flat = _Flattened(view, indices, leading)
    value = ops.take(flat.array, flat.index, flat.axis)
    return memory.new_array(graph, value, _probe(x, parts))


def assign(x: ArrayVariable, key: Variable, new: Variable, add: bool = False) -> None:
    """`x[key] = new`, or with `add`, `np.add.at(x, key, new)`."""
    graph, new = x.graph, look(x.graph, new)
    parts = _parts(graph, key)
    if len(parts) == 1 and _is_mask(parts[0]) and not add:
        memory.require_steady(array_of(graph, parts[0]), x)
        selections.assign(x, array_of(graph, parts[0]), new)
        return
    view, indices, leading, is_element = _select(x, parts)
    if add and not indices:
        raise GraphBreak("add.at without an index array")
    if indices:
        flat = _Flattened(view, indices, leading)
        outer, inner = flat.array.shape[: flat.axis], flat.array.shape[flat.axis + 1 :]
        shape = (*outer, *flat.index.shape, *inner)
        if graph.policy.may_cut and view.ghost.size > memory.LARGE + 4 * math.prod(shape):
            raise Pause("NumPy changes a few elements of a large array without copying it")
        updates = memory.fitted(stored(x.graph, x.ghost.dtype, new), x.ghost.dtype, shape)
        scatter = ops.scatter_add if add else ops.scatter_assign
        mask = flat.chosen(graph) if x.storage.tracker and not graph.policy.whole else None
        memory.write(view, flat.restored(scatter(flat.array, updates, flat.index, flat.axis)), mask)
    elif not (isinstance(new, ArrayVariable) and memory.is_written_back(view, new)):
        value = stored(x.graph, x.ghost.dtype, new)
        if is_element and value.ndim:
            raise GraphBreak("an array is assigned to one element")
        if isinstance(new, ArrayVariable) and _is_copied_unbuffered(view, new):
            raise GraphBreak("NumPy overwrites an overlapping source of another stride as it reads")
        memory.write(view, value)


def _is_copied_unbuffered(target: ArrayVariable, source: ArrayVariable) -> bool:
    """For one axis NumPy only picks a direction, which protects a source of the same stride."""
    if target.ghost.ndim != 1 or source.ghost.size <= 1:
        return False
    return memory.overlap(source, target) and source.ghost.strides[-1] != target.ghost.strides[0]


def _is_mask(part: Variable) -> bool:
    return isinstance(part, ArrayVariable) and part.ghost.dtype.kind == "b"


def _parts(graph: FunctionGraph, key: Variable) -> list[Variable]:
    key = look(graph, key)
    parts = [look(graph, x) for x in key.items] if isinstance(key, TupleVariable) else [key]
    return [as_array(graph, part) for part in parts]


def _is_integer(value: Any) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def _select(x: ArrayVariable, parts: Sequence[Variable]) -> _Selection:
    graph, basic, advanced, arrays = x.graph, [], [], {}
    for position, part in enumerate(parts):
        if not isinstance(part, ArrayVariable):
            value = example(graph, part)
            if _is_integer(value):
                advanced.append(position)
            elif not (value is None or value is ... or type(value) is slice):
                raise GraphBreak(f"an index is {describe(part)}")
        elif _is_mask(part):
            raise GraphBreak(selections.UNKNOWN_COUNT, ragged=True)
        elif not np.can_cast(part.ghost.dtype, I64):
            raise GraphBreak(f"an index has dtype {part.ghost.dtype}")
        else:
            advanced.append(position)
            arrays[position], part = part, _ALL
        basic.append(part)
    values = [example(graph, part) for part in basic]
    spare = x.ghost.ndim - sum(value is not None and value is not ... for value in values)
    widths = [spare if value is ... else int(not _is_integer(value)) for value in values]
    indices = {sum(widths[:position]): array for position, array in arrays.items()}
    leading = bool(advanced) and advanced[-1] - advanced[0] >= len(advanced)
    only_scalars = not any(array.ghost.ndim for array in arrays.values())
    is_element = only_scalars and len(advanced) == len(parts) == x.ghost.ndim
    if arrays and only_scalars and not is_element:
        raise Cut("where a view starts depends on the data")
    if not any(value is ... for value in values):
        basic.append(ConstantVariable(...))  # so that even one element is a view
    return _Selection(_basic(x, TupleVariable(tuple(basic))), indices, leading, is_element)


def _basic(x: ArrayVariable, key: TupleVariable) -> ArrayVariable:
    graph, values = x.graph, example(x.graph, key)
    x.ghost[values]  # NumPy's own check
    source = source_of(graph, key)
    if not isinstance(source, Tracker):
        gap = next(i for i, value in enumerate(values) if value is ...)
        spare = x.ghost.ndim - sum(value is not None for value in values) + 1
        spelled = (*values[:gap], *[slice(None)] * spare, *values[gap + 1 :])
        return memory.view(x, "index", (*map(_plain_index, spelled), ...))
    # The view is made before the graph runs, so one kernel serves every offset.
    if x.storage.tracker is None or x.is_scalar:
        raise Cut("an array that the graph computes is indexed at a changing position")
    tracker = ItemTracker(memory.tracker_of(x.storage, x.views), source)
    known = "variable", graph.name(tracker)
    if graph.get(known) is None:
        if graph.history.call in graph.history.forms.get(known[1], {}).values():
            graph.history.ragged.add(known[1])  # a slice that grows in a loop will go on growing
        real = memory.real_view(x.storage, x.views)[values]
        graph.put(known, wrap_array(graph, real, tracker, x.storage.root))
    view = graph.get(known)
    if not isinstance(view, ArrayVariable):
        raise GraphBreak("the length of a slice keeps changing", ragged=True)
    # Each subscript makes a new object, even where they share a view.
    return memory.view(view, "index", (*[slice(None)] * view.ghost.ndim, ...))


def _plain_index(value: Any) -> Any:
    if type(value) is slice:
        return slice(*map(_plain_index, (value.start, value.stop, value.step)))
    return None if value is None else operator.index(value)


def _probe(x: ArrayVariable, parts: Sequence[Variable]) -> Any:
    """The same kind of subscript on a miniature, for the memory order of the result."""
    key = []
    for part in parts:
        value = sample(x.graph, part)
        key.append(0 if _is_integer(value) else slice(None) if type(value) is slice else value)
    return layouts.miniature(x.ghost)[tuple(key)]


class _Flattened:
    """An array with its indexed axes merged into one, so that one `take` does for any subscript."""

    def __init__(self, view: ArrayVariable, indices: dict[int, ArrayVariable], leading: bool):
        x, axes = memory.read(view), list(indices)
        others = [axis for axis in range(x.ndim) if axis not in axes]
        self.axis = 0 if leading else axes[0]
        self._order = [*others[: self.axis], *axes, *others[self.axis :]]
        moved = permuted(x, self._order)
        self._shape, sizes = moved.shape, [x.shape[axis] for axis in axes]
        merged = (
            *moved.shape[: self.axis],
            math.prod(sizes),
            *moved.shape[self.axis + len(axes) :],
        )
        self.array = as_shaped(moved, merged)
        self.index = _linear([memory.read(index) for index in indices.values()], sizes)

    def chosen(self, graph: FunctionGraph) -> Value:
        """A mask of the elements that the index reaches."""
        shape = self.array.shape
        none = graph.create("full", shape=(shape[self.axis],), fill_value=False, dtype=BOOL)
        each = graph.create("full", shape=self.index.shape, fill_value=True, dtype=BOOL)
        reached = ops.scatter_assign(none, each, self.index, 0)
        column = as_shaped(reached, reached.shape + (1,) * (len(shape) - self.axis - 1))
        return self.restored(memory.fitted(column, BOOL, shape))

    def restored(self, array: Value) -> Value:
        return permuted(as_shaped(array, self._shape), inverse(self._order))


def _linear(indices: Sequence[Value], sizes: Sequence[int]) -> Value:
    """One position for several indices. It is out of range if any of them is."""
    if len(indices) == 1:
        return indices[0]
    position: Any = 0
    inside: Any = True
    for index, size in zip(indices, sizes):
        index = memory.fitted(index, I64, index.shape)
        inside = (index >= -size) & (index < size) & inside
        position = ops.where(index < 0, index + size, index) + position * size
    return ops.where(inside, position, math.prod(sizes))
