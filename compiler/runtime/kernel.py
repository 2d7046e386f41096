"""One fused group as native code, specialised to the strides that it is called with."""

from collections.abc import Sequence

import numpy as np

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.runtime import launcher
from opgauge.compiler.runtime.backends import Backend
from opgauge.compiler.runtime.launcher import Launch
from opgauge.compiler.schedule.lowering import Layouts

# With more layouts than this, copying an input is cheaper than compiling yet again.
MAX_LAYOUTS = 8


class CompiledKernel:
    """Takes arrays of the right dtypes and shapes, and returns new ones in layouts `results`."""

    def __init__(self, backend: Backend, graph: Graph, results: Layouts | None = None) -> None:
        self.backend, self.graph = backend, graph
        self.launch: Launch = lambda *arrays: None  # the variant that was used last
        self._variants: dict[Layouts, Launch] = {}
        self._row_major = (*[None] * len(graph.inputs), *(results or [None] * len(graph.outputs)))

    def prepare(self, layouts: Layouts | None = None) -> Launch:
        """The native function for these layouts. It takes the inputs, then any outputs."""
        layouts = self._row_major if layouts is None else tuple(layouts)
        if layouts not in self._variants:
            code = self.backend.load(self.graph, layouts)
            self._variants[layouts] = launcher.bind(code, self.graph, layouts)
        launch = self.launch = self._variants[layouts]
        return launch

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        return self.launch(*arrays) or self._run_other_layout(arrays)

    def _run_other_layout(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        arrays = [x if has_whole_strides(x) else x.copy() for x in arrays]
        layouts: Layouts = (*map(layout_of, arrays), *self._row_major[len(arrays) :])
        if layouts not in self._variants and len(self._variants) >= MAX_LAYOUTS:
            arrays, layouts = [np.asarray(x, order="C") for x in arrays], self._row_major
        results = self.prepare(layouts)(*arrays)
        assert results is not None, "the arrays do not have the types that the graph declares"
        return results


def has_whole_strides(array: Array) -> bool:
    return array.flags.aligned and not any(step % array.itemsize for step in array.strides)


def layout_of(array: Array) -> tuple[int, ...] | None:
    """Strides in elements, or None for row-major. An axis of size 1 has no stride to speak of."""
    if array.flags.c_contiguous:
        return None
    return tuple(step // array.itemsize * (n > 1) for step, n in zip(array.strides, array.shape))


def in_layout(array: Array, layout: tuple[int, ...] | None, copy: bool) -> Array:
    """`array` in a dense layout, copied if that is asked for or needed."""
    if layout is None:
        return np.array(array, order="C", copy=copy or None)
    strides = tuple(step * array.itemsize for step in layout)
    if array.strides == strides and not copy:
        return array
    result: Array = np.ndarray(array.shape, array.dtype, strides=strides)
    result[...] = array
    return result
