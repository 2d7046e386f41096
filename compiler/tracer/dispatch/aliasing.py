"""Guards that what a trace took for separate objects, and wrote to, is separate on every run."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from opgauge.compiler.tracer.python.attributes import CHANGED_NAMESPACES, NAMESPACES
from opgauge.compiler.tracer.state import layouts
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import MUTATED, OBJECTS
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.memory import USED, WRITTEN
from opgauge.compiler.tracer.state.trackers import AttributeTracker, Tracker
from opgauge.compiler.tracer.state.variables import DictVariable, ObjectVariable


def guard_aliasing(graph: FunctionGraph) -> None:
    _guard_arrays(graph)
    objects, mutated = graph.get(OBJECTS, ()), graph.get(MUTATED, ())
    for kind in dict.fromkeys(type(x.value) for x in mutated):
        _guard_distinct(graph, [x.tracker for x in objects if type(x.value) is kind])
    _guard_namespaces(graph)


def _distinct(count: int) -> str:
    if count == 2:
        return "{0} is not {1}"
    return f"len({{{{{', '.join(f'id({{{i}}})' for i in range(count))}}}}}) == {count}"


def _guard_distinct(graph: FunctionGraph, trackers: list[object]) -> None:
    if len(trackers) > 1:
        graph.guard(_distinct(len(trackers)), *trackers)


def _guard_arrays(graph: FunctionGraph) -> None:
    written = {storage.root for storage in graph.get(WRITTEN, ())}
    roots = list(dict.fromkeys(storage.root for storage in graph.get(USED, ())))
    if not written or len(roots) < 2:
        return
    changed = frozenset(i for i, root in enumerate(roots) if root in written)
    known = frozenset(layouts.overlapping(*(root.real for root in roots)))
    guard_by(graph, [(x.tracker, x.real) for x in roots], _apart, changed, known)


def guard_by(
    graph: FunctionGraph,
    arrays: Sequence[tuple[Tracker | None, object]],
    test: Callable[..., bool],
    *others: object,
) -> None:
    """Guards `test(*arrays, *others)`, which holds now, and so must if arrays stay apart."""
    count = len(arrays)
    last = count + len(others)
    template = f"{{{last}}}({', '.join(f'{{{i}}}' for i in range(last))})"
    if all(type(x) is np.ndarray and x.flags.owndata for _, x in arrays):
        # Different arrays that own their memory cannot overlap, which is much quicker to see.
        owners = " and ".join(f"{{{i}}}.flags.owndata" for i in range(count))
        template = f"({owners} and {_distinct(count)}) or {template}"
    graph.guard(template, *(tracker for tracker, _ in arrays), *others, test)


def _apart(*arguments: Any) -> bool:
    """Whether no written array meets another, but for the pairs that the trace knew of."""
    *arrays, changed, known = arguments
    return all(map(changed.isdisjoint, layouts.overlapping(*arrays) - known))


def _guard_namespaces(graph: FunctionGraph) -> None:
    """A dict may also be a module's globals, or an object's attributes."""
    objects, mutated = graph.get(OBJECTS, ()), graph.get(MUTATED, ())
    dicts = [x for x in objects if isinstance(x, DictVariable)]
    changed = set(map(id, graph.get(CHANGED_NAMESPACES, ())))
    spaces = [(space, space, id(space) in changed) for space in graph.get(NAMESPACES, ())]
    for x in objects if dicts else ():
        if isinstance(x, ObjectVariable) and type(x.value).__dictoffset__:
            space = AttributeTracker(x.tracker, "__dict__")
            spaces.append((space, object.__getattribute__(x.value, "__dict__"), x in mutated))
    for x, (source, real, was_changed) in product(dicts, spaces):
        if was_changed or x in mutated:
            if x.value is real:
                raise GraphBreak("a dict that holds attributes or globals is changed")
            graph.guard("{} is not {}", x.tracker, source)
