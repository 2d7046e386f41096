"""Making a failing program smaller: fewer ops, then smaller shapes, then plainer data.

A candidate is kept only if it is valid, smaller and still fails, so shrinking ends.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, Graph, TensorType, Value
from opgauge.compiler.ir.types import F32, is_float
from opgauge.compiler.ops.reference import DATA_ERRORS, check_feeds, evaluate_all
from opgauge.harness.programs.draft import Draft, Step
from opgauge.harness.programs.neighbours import elements
from opgauge.harness.programs.repair import all_sizes, repaired, resized
from opgauge.harness.programs.settings import refitted, retyped, settings, with_setting

StillFails = Callable[[Graph, list[Array]], bool]
# How many elements of one input are simplified one by one.
MAX_SINGLE_ELEMENTS = 12


def shrink(
    graph: Graph, feeds: Sequence[Array], still_fails: StillFails, *, trials: int = 400
) -> tuple[Graph, list[Array]]:
    """The smallest failing graph and feeds found in at most `trials` calls of `still_fails`."""
    shrinker = _Shrinker(graph, check_feeds(graph, feeds), still_fails, trials)
    size = None
    while size != (size := _size(shrinker.graph)):
        shrinker.fewer_ops()
        shrinker.smaller_shapes()
    shrinker.plainer_dtypes()
    shrinker.plainer_numbers()
    shrinker.plainer_values()
    return shrinker.graph, shrinker.feeds


def _size(graph: Graph) -> tuple[int, ...]:
    work = sum(bool(node.inputs) for node in graph.nodes)
    ranks = sum(value.ndim for value in graph.inputs)
    return work, len(graph.nodes), len(graph.outputs), len(graph.inputs), elements(graph), ranks


class _Shrinker:
    def __init__(
        self, graph: Graph, feeds: list[Array], still_fails: StillFails, trials: int
    ) -> None:
        self.still_fails, self.trials = still_fails, trials
        self.tried: set[object] = set()
        self.keep(graph, feeds)

    def keep(self, graph: Graph, feeds: list[Array]) -> None:
        self.graph, self.feeds, self.draft = graph, feeds, Draft.of(graph)
        # A value that becomes an input is fed what it had, so the fault sees the same data.
        values = _evaluated(graph, feeds) or dict(zip(graph.inputs, feeds))
        self.data = {graph.names[value]: array for value, array in values.items()}

    def offer(self, graph: Graph, feeds: list[Array]) -> bool:
        key = hash((graph.structure, *((feed.tobytes(), feed.strides) for feed in feeds)))
        if self.trials <= 0 or key in self.tried:
            return False
        self.tried.add(key)
        self.trials -= 1
        if not self.still_fails(graph, feeds):
            return False
        self.keep(graph, feeds)
        return True

    def offer_draft(self, draft: Draft, crops: Sequence[float] = (0,)) -> bool:
        attempt = repaired(draft, may_equalise=False) if self.trials > 0 else None
        graph = attempt.graph if attempt else None
        if graph is None or not graph.outputs or _size(graph) >= _size(self.graph):
            return False
        old = [(self.data.get(graph.names[v], np.ones(v.shape)), v.type) for v in graph.inputs]
        feeds = ([_laid_out(_cropped(x, kind, at), x) for x, kind in old] for at in crops)
        return any(self.offer(graph, each) for each in feeds)

    def fewer_ops(self) -> None:
        self.offer_draft(self.draft.pruned())
        self.drop_runs(lambda: self.draft.outputs, self.without_outputs)
        self.drop_runs(lambda: self.draft.work, self.without_steps)
        while any(map(self.offer_draft, self.bypasses())):
            pass

    def drop_runs(self, items: Callable[[], Sequence[Any]], without: Callable[..., Any]) -> None:
        """Delta debugging: tries to do without halves of the items, then quarters, and so on."""
        length = math.ceil(len(items()) / 2)
        while length:
            end = len(items())
            while end > 0:
                start = max(end - length, 0)
                any(map(self.offer_draft, without(items()[start:end])))
                end = min(start, len(items()))
            length = min(length // 2, len(items()))

    def without_outputs(self, names: Sequence[str]) -> Iterator[Draft]:
        outputs = list(self.draft.outputs)
        for name in names:
            outputs.remove(name)
        yield self.draft.replace(outputs=tuple(outputs)).pruned()

    def without_steps(self, gone: Sequence[Step]) -> Iterator[Draft]:
        """What they gave becomes an input, and what only they read becomes an output."""
        draft, lost = self.draft, {name for step in gone for name in step.results}
        steps = tuple(step for step in draft.steps if step.name not in lost)
        read = dict.fromkeys(x for step in steps for x in step.operands if isinstance(x, str))
        inputs = {**draft.inputs, **{x: draft.types[x] for x in read if x in lost}}
        kept = tuple(x for x in draft.outputs if x not in lost)
        computed = {x for step in steps if step.operands for x in step.results}
        loose = dict.fromkeys(x for step in gone for x in step.reads if x in computed)
        cut = draft.replace(inputs=inputs, steps=steps)
        exposed = cut.replace(outputs=(*kept, *(x for x in loose if x not in (*read, *kept))))
        yield exposed.pruned()
        if len(gone) == 1:
            yield cut.replace(outputs=tuple(dict.fromkeys((*kept, *loose)))).pruned()
        if len(draft.pruned().steps) < len(draft.steps):  # the fault needs dead code
            yield cut.replace(outputs=kept or exposed.outputs)

    def bypasses(self) -> Iterator[Draft]:
        """An op gives way to one of its operands, or an input to another."""
        draft = self.draft
        swaps = [(step.name, x) for step in draft.work for x in dict.fromkeys(step.reads)]
        names = list(draft.inputs)[:6]
        swaps += [(name, other) for i, name in enumerate(names) for other in names[:i]]
        for old, new in swaps:
            if draft.types[old] == draft.types[new]:
                steps = tuple(step.renamed({old: new}) for step in draft.steps)
                outputs = tuple(new if x == old else x for x in draft.outputs)
                yield draft.replace(steps=steps, outputs=outputs).pruned()

    def smaller_shapes(self) -> None:
        while any(self.offer_draft(draft, (0, 1, 0.5)) for draft in self.reshapes()):
            pass

    def reshapes(self) -> Iterator[Draft]:
        draft = self.draft
        sizes = sorted(all_sizes(draft), reverse=True)
        for small in (1, 2):
            yield resized(draft, {n: small for n in sizes if n > small})
        for size in sizes:
            for small in _below(size):
                yield resized(draft, {size: small})
        types = {name: draft.types[name] for name in draft.leaves}
        rank = max((len(kind.shape) for kind in types.values()), default=0)
        if rank > 1:
            top = {x: t for x, t in types.items() if len(t.shape) == rank}
            yield retyped(draft, {x: t._replace(shape=t.shape[1:]) for x, t in top.items()})
        for name, kind in types.items():
            for axis, size in enumerate(kind.shape):
                for small in _below(size)[:2]:
                    shape = (*kind.shape[:axis], small, *kind.shape[axis + 1 :])
                    yield retyped(draft, {name: kind._replace(shape=shape)})

    def plainer_dtypes(self) -> None:
        """If an unusual dtype is left, the fault needs it."""
        types = {name: self.draft.types[name] for name in self.draft.leaves}
        for dtype in dict.fromkeys(kind.dtype for kind in types.values() if kind.dtype != F32):
            plain = {
                x: kind._replace(dtype=F32) for x, kind in types.items() if kind.dtype == dtype
            }
            if graph := retyped(self.draft, plain).attempt().graph:
                self.offer(graph, [refitted(x, v.type) for x, v in zip(self.feeds, graph.inputs)])

    def plainer_numbers(self) -> None:
        """If a huge or infinite constant is left, the fault needs it."""
        for at in range(len(settings(self.draft, "number", "array"))):
            setting = settings(self.draft, "number", "array")[at : at + 1]
            for value in _plain_numbers(setting[0].value) if setting else ():
                graph = with_setting(self.draft, setting[0], value).attempt().graph
                if graph and self.offer(graph, self.feeds):
                    break

    def plainer_values(self) -> None:
        self.offer(self.graph, [np.array(feed, order="C") for feed in self.feeds])
        for i in range(len(self.feeds)):

            def offer(array: Array, i: int = i) -> bool:
                array = _laid_out(array, self.feeds[i])
                same = array.tobytes() == self.feeds[i].tobytes()
                return same or self.offer(
                    self.graph, [*self.feeds[:i], array, *self.feeds[i + 1 :]]
                )

            if any(map(offer, _plain_arrays(self.feeds[i]))):
                continue
            for position in range(min(self.feeds[i].size, MAX_SINGLE_ELEMENTS)):
                any(map(offer, _plain_elements(self.feeds[i], position)))


def _evaluated(graph: Graph, feeds: list[Array]) -> Mapping[Value, Array] | None:
    try:
        return evaluate_all(graph, feeds)
    except DATA_ERRORS:  # the failure may be about just this
        return None


def _below(size: int) -> list[int]:
    return [n for n in dict.fromkeys((1, 2, size // 2, size - 1)) if 0 < n < size]


def _cropped(array: Array, kind: TensorType, at: float) -> Array:
    """The part of `array` at its start (0), middle (0.5) or end (1)."""
    shape = (1,) * (array.ndim - len(kind.shape)) + kind.shape
    if len(shape) == array.ndim:
        starts = [int(max(old - new, 0) * at) for old, new in zip(array.shape, shape)]
        array = array[tuple(slice(start, start + n) for start, n in zip(starts, shape))]
    return refitted(array, kind)


def _laid_out(array: Array, like: Array) -> Array:
    """`array`, with its axes in the same order and direction in memory, and as far apart."""
    if like.flags.c_contiguous or like.ndim != array.ndim:
        return array
    order = np.argsort([-abs(stride) for stride in like.strides], kind="stable")
    gap = 1 + (min(map(abs, like.strides)) > like.itemsize)
    wide = np.repeat(array.transpose(order), gap, -1).transpose(np.argsort(order))
    steps = [
        (gap if axis == order[-1] else 1) * (-1 if n < 0 else 1)
        for axis, n in enumerate(like.strides)
    ]
    (result := np.array(wide, order="K")[tuple(slice(None, None, n) for n in steps)])[...] = array
    return result


def _plain_numbers(old: Any) -> Iterator[Any]:
    """Everyday numbers in the place of the others."""
    array = np.asarray(0 if old is None else old)
    with np.errstate(all="ignore"):
        odd = is_float(array.dtype) and (array != 0) & ~((abs(array) > 1e-3) & (abs(array) < 1e3))
        for size in (2, 0.5, 1e-6, 1e6, -2) if np.any(odd) else ():
            new = np.where(odd, np.where(array < 0, -size, size), array).astype(array.dtype)
            yield new if isinstance(old, np.ndarray) else type(old)(new)


def _plain_arrays(array: Array) -> Iterator[Array]:
    kind = TensorType(array.dtype, array.shape)
    counting = np.arange(1, array.size + 1)
    yield from (refitted(data, kind) for data in (counting, -counting))
    if is_float(array.dtype):
        with np.errstate(all="ignore"):
            wide = array.astype(np.float64)
            if (np.abs(wide) < 100).all():
                yield from (refitted(wide.round(digits), kind) for digits in (0, 1))


def _plain_elements(array: Array, position: int) -> Iterator[Array]:
    short = float(f"{float(array.flat[position]):.1g}") if is_float(array.dtype) else 0
    for number in (1, short):
        changed = array.copy()
        with np.errstate(all="ignore"):
            changed.flat[position] = number
        if np.isfinite(changed.flat[position]):  # rounding must not make a number infinite
            yield changed
