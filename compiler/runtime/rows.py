"""Running a graph for any size of one axis, with code that is compiled once.

Each kernel has a loop over blocks of rows, then loops over smaller blocks for the rows left over.
The blocks have fixed shapes, so a new size only needs a new plan for the launcher.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast

import numpy as np

from opgauge.compiler.ir import Array, Graph, Node, Value
from opgauge.compiler.ir.graph import free_values
from opgauge.compiler.loops.index import row_major
from opgauge.compiler.loops.stmt import Kernel
from opgauge.compiler.ops import OPS
from opgauge.compiler.passes import apply_passes
from opgauge.compiler.runtime import launcher
from opgauge.compiler.runtime.backends import BACKENDS, Task
from opgauge.compiler.runtime.executable import library_call
from opgauge.compiler.runtime.kernel import in_layout, layout_of
from opgauge.compiler.runtime.launcher import Launch
from opgauge.compiler.runtime.sizes import Size, SizedGraph, attrs_of
from opgauge.compiler.runtime.special import with_masks_applied, write_back
from opgauge.compiler.runtime.stages import Group, Stages
from opgauge.compiler.runtime.targets import Target
from opgauge.compiler.schedule.auto.costs import power_of_two
from opgauge.compiler.schedule.inplace import Update, schedule_updates
from opgauge.compiler.schedule.lowering import Layouts
from opgauge.compiler.schedule.rows import MAX_ROWS, PARTIAL, over_rows

BLOCK_ELEMENTS = 2048
# Short rows and sums over rows are taken several at once, and a product's rows in whole tiles.
LONG_ROW, SHARED_HEIGHT, PRODUCT_HEIGHT = 256, 16, 12
# In instructions: below this, waking another core costs more than it saves.
PARALLEL_WORK = 50_000
MAX_SIZES = 4096  # whose plans are kept

Layout = tuple[int, ...] | None
Run = Callable[..., Sequence[Array] | None]


class _Step(NamedTuple):
    bind: Callable[[int], Run]  # gives the function for a size
    inputs: Sequence[Value]
    outputs: Sequence[Value]


def for_any_size(
    sized: SizedGraph,
    examples: Sequence[Array],
    target: Target,
    results: Layouts,
    updates: Mapping[int, int],
    masked: Sequence[int],
    overlapping: bool,
) -> Launch:
    """As `specialise`, but the caller answers for the shapes and strides of the arguments."""
    graph, builder = sized.graph, _Builder(sized, target, examples, results)
    order = builder.stages.order
    in_place = not overlapping and _can_update(sized, order, updates, masked)
    steps = [builder.step(stage, {}, ()) for stage in order[: -1 if in_place else None]]
    steps += [builder.step(order[-1], updates, masked)] if in_place else []
    outputs = graph.outputs[: len(graph.outputs) - len(masked) * in_place]
    # A result that NumPy gave may be a view of something else.
    own = {x for x in outputs if x in builder.compiled or (x.node and OPS[x.node.op].costly)}
    copies = [x not in own or x in outputs[:k] for k, x in enumerate(outputs)]
    is_ready = [
        (in_place and k in updates) or (not copy and builder.has_layout(x, results[k]))
        for k, (x, copy) in enumerate(zip(outputs, copies))
    ]
    names = {x: f"v{k}" for k, x in enumerate(graph.users)}
    returned = [
        names[x] if is_ready[k] else f"in_layout({names[x]}, {results[k]}, {copies[k]})"
        for k, x in enumerate(outputs)
    ]
    program = _program(steps, names, graph.inputs, outputs, returned)
    is_direct = len(steps) == 1 and all(is_ready) and steps[0][1:] == (graph.inputs, outputs)

    @lru_cache(MAX_SIZES)
    def for_size(n: int) -> Launch:
        bound = [step.bind(n) for step in steps]
        return cast(Launch, bound[0]) if is_direct else partial(program, *bound)

    def launch(*arrays: Array) -> tuple[Array, ...] | None:
        return for_size(size_in(arrays))(*arrays)

    def launch_and_write(*arrays: Array) -> tuple[Array, ...] | None:
        computed = launch(*arrays)
        return computed and write_back(computed, arrays, updates, masked)

    size_in = sized.size_in
    return launch if in_place or not updates else launch_and_write


def _can_update(
    sized: SizedGraph, order: Sequence[Group | Node], updates: Iterable[int], masked: Sequence[int]
) -> bool:
    """Whether the last kernel makes all the updates, and no block reads another's rows."""
    outputs, last = sized.graph.outputs, order[-1] if order else None
    if not isinstance(last, Group) or len(set(outputs)) < len(outputs):
        return False
    written = [*(outputs[k] for k in updates), *outputs[::-1][: len(masked)]]
    has_views = any(isinstance(stage, Node) and OPS[stage.op].is_view for stage in order)
    return not has_views and all(x in last.outputs and sized.size(x) for x in written)


def _program(
    steps: Sequence[_Step],
    names: Mapping[Value, str],
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    returned: Sequence[str],
) -> Launch:
    """A function of each step's function, and then of the inputs."""

    def listed(values: Sequence[Value]) -> str:
        return "".join(f"{names[x]}, " for x in values)

    lines, needed = [f"return {', '.join(returned)},"], set(outputs)
    for k, (_, reads, writes) in reversed(list(enumerate(steps))):
        spent = [x for x in dict.fromkeys([*reads, *writes]) if x not in needed]
        needed.update(reads)
        lines += [f"del {listed(spent)}"] * bool(spent)
        lines += [f"{listed(writes)} = r", f"if (r := f{k}({listed(reads)})) is None: return"]
    functions = "".join(f"f{k}, " for k in range(len(steps)))
    scope: dict[str, Any] = {"in_layout": in_layout}
    exec("\n ".join([f"def run({functions}{listed(inputs)}):", *reversed(lines)]), scope)
    return scope["run"]  # type: ignore[no-any-return]


class _Builder:
    def __init__(
        self, sized: SizedGraph, target: Target, examples: Sequence[Array], results: Layouts
    ) -> None:
        self.sized, self.target, self.backend = sized, target, BACKENDS[target.name]
        self.stages = Stages(sized, "LargeCallsPass" in target.passes)
        # Of the values whose strides are known.
        self.layouts = dict(zip(sized.graph.inputs, map(layout_of, examples)))
        self.wanted = {x: layout for x, layout in zip(sized.graph.outputs, results) if layout}
        self.compiled: set[Value] = set()

    def has_layout(self, value: Value, layout: Layout) -> bool:
        return value in self.layouts and self.layouts[value] == layout

    def step(self, stage: Group | Node, updates: Mapping[int, int], masked: Sequence[int]) -> _Step:
        return (
            self._call(stage) if isinstance(stage, Node) else self._kernel(stage, updates, masked)
        )

    def _call(self, node: Node) -> _Step:
        if node.op == "slice" and (x := node.values[0]) in self.layouts:
            strides = zip(self.layouts[x] or row_major(x.shape), node.attrs["steps"])
            layout = tuple(stride * step for stride, step in strides)
            if self.sized.axis(x) == 0 or self.layouts[x]:  # else they depend on the size
                is_dense = layout == row_major(node.output.shape)
                self.layouts[node.output] = None if is_dense else layout

        def bind(n: int) -> Run:
            return library_call(node, attrs_of(node, lambda size: size.at(n)))

        def bind_count(n: int) -> Run:
            return partial(tuple, [np.array(node.attrs["fill_value"].at(n), node.output.dtype)])

        if node.op == "full" and not node.output.ndim:
            self.layouts[node.output] = None
            return _Step(bind_count, (), node.outputs)
        return _Step(bind, node.values, node.outputs)

    def _rows_first(self, value: Value) -> Layout:
        """Dense, with the rows outermost, so that no stride depends on how many there are."""
        axis = self.sized.axis(value)
        if axis is None or math.prod(value.shape[:axis]) == 1:
            return None
        first, *others = row_major([0, *value.shape[:axis], *value.shape[axis + 1 :]])
        return (*others[:axis], first, *others[axis:])

    def _kernel(self, group: Group, updates: Mapping[int, int], masked: Sequence[int]) -> _Step:
        part, writes = self._part(group, updates, masked)
        outputs = part.outputs[: len(part.outputs) - len(masked)]
        folds = {k: x.node for k, x in enumerate(outputs) if self.stages.kinds[x.node] == "partial"}  # type: ignore[index]
        loose = {k: self._rows_first(x) for k, x in enumerate(part.inputs) if x not in self.layouts}
        layouts = [loose[k] if k in loose else self.layouts[x] for k, x in enumerate(part.inputs)]
        made = [self.wanted.get(x) or self._rows_first(x) for x in outputs]
        for write in writes:
            made[write.output] = layouts[write.input]
        self.layouts |= {x: made[k] for k, x in enumerate(outputs) if k not in folds}
        self.layouts |= {outputs[k]: None for k in folds}
        self.compiled.update(outputs)
        layouts += [None if k in folds else x for k, x in enumerate(made)]
        launch = self._launcher(group.rows, part, layouts, writes, set(folds))
        ufuncs = {k: getattr(OPS[node.op], "ufunc", np.add) for k, node in folds.items()}  # type: ignore[union-attr]

        def bind(n: int) -> Launch:
            bound = partial(_laid_out, launch(n), loose) if loose else launch(n)
            return partial(_folded, bound, ufuncs) if folds else bound

        return _Step(bind, part.inputs, outputs)

    def _part(
        self, group: Group, updates: Mapping[int, int], masked: Sequence[int]
    ) -> tuple[Graph, tuple[Update, ...]]:
        """The masks of its updates are its last outputs."""
        graph = self.sized.graph
        nodes = [node for node in graph.nodes if node in group.nodes]
        read = {*free_values(nodes), *(graph.inputs[k] for k in updates.values())}
        read.update(graph.inputs if len(self.stages.order) == 1 else ())  # to be called directly
        inputs = [x for x in graph.users if x in read]
        count = len(graph.outputs) - len(masked)
        masks, ranks = graph.outputs[count:], {x: k for k, x in enumerate(graph.outputs[:count])}
        kept = [x for x in group.outputs if x in ranks or x not in masks]
        outputs = sorted(kept, key=lambda x: ranks.get(x, count))
        writes = tuple(
            Update(outputs.index(graph.outputs[k]), inputs.index(graph.inputs[at]), (), k in masked)
            for k, at in sorted(updates.items())
        )
        return Graph(graph.name, tuple(inputs), tuple(nodes), (*outputs, *masks)), writes

    def _launcher(
        self,
        rows: Size | None,
        part: Graph,
        layouts: Layouts,
        writes: tuple[Update, ...],
        folds: set[int],
    ) -> Callable[[int], Launch]:
        sized, backend = self.sized, self.backend

        def with_rows(count: int) -> Graph:
            return sized.resized(part, lambda size: size.slope // size.rows.slope * count)

        def optimised(count: int) -> Graph:
            graph = apply_passes(with_rows(count), self.target.passes, check=False)
            targets = {x.output: x.input for x in writes}
            return with_masks_applied(graph, targets, [x.output for x in writes if x.masked])

        if rows is None:
            fixed = launcher.bind(backend.load(graph := optimised(1), layouts), graph, layouts)
            return lambda n: fixed
        row, outputs = with_rows(1), part.outputs[: len(layouts) - len(part.inputs)]
        heights = _heights(row, bool(folds))
        axes = [sized.axis(x) for x in part.inputs]
        axes += [PARTIAL if k in folds else sized.axis(x) for k, x in enumerate(outputs)]

        def kernel() -> Kernel:
            graphs = map(optimised, heights)
            kernels = [schedule_updates(x, layouts, writes, backend.schedule) for x in graphs]
            return over_rows(kernels, heights, axes)

        details = layouts, writes, axes, self.target.passes, heights, with_rows(2).structure
        code = backend.cached(row, details, kernel)
        binder = launcher.Binder(code, part.replace(outputs=outputs), layouts, writes)
        loops = {len(task.steps): task for task in code.tasks}
        # Each shape, as its sizes before the rows, how many entries a row has, and those after.
        forms = [
            ((), 0, x.shape)
            if at in (None, PARTIAL)
            else (x.shape[:at], x.shape[at], x.shape[at + 1 :])
            for x, at in zip((*row.inputs, *row.outputs), axes)
        ]

        def bind(n: int) -> Launch:
            count, done, blocks, tasks = rows.at(n), 0, 0, []
            for height in heights:
                steps = range(done // height, count // height)
                done, blocks = steps.stop * height, blocks + len(steps)
                if steps and (task := loops.get(MAX_ROWS // height)):
                    work = task.work // len(task.steps) * len(steps)
                    tasks.append(Task(task.address, steps, work, task.slots, work >= PARALLEL_WORK))
            shapes = [(*a, each * count, *b) if each else b for a, each, b in forms]
            for k in folds:
                shapes[len(part.inputs) + k] = (blocks, *outputs[k].shape)
            return binder.bind(tasks, shapes)

        return bind


def _heights(row: Graph, has_folds: bool) -> tuple[int, ...]:
    """How many rows the blocks have, from the graph for one. Each divides the one before."""
    if any(x.op == "matmul" and max(y.ndim for y in x.values) > 1 for x in row.nodes):
        return PRODUCT_HEIGHT, PRODUCT_HEIGHT // 3, 1
    length = max(x.size for node in row.nodes for x in (*node.values, *node.outputs))
    if length > LONG_ROW and not has_folds:
        return (1,)
    height = power_of_two(BLOCK_ELEMENTS // length)
    if height <= 2 * SHARED_HEIGHT:
        return max(height, SHARED_HEIGHT), 1
    return height, max(height // 32, SHARED_HEIGHT), 1


def _laid_out(
    launch: Launch, layouts: Mapping[int, Layout], *arrays: Array
) -> tuple[Array, ...] | None:
    """What NumPy gave may not have the strides that the kernel was compiled for."""
    return launch(*arrays) or launch(
        *(in_layout(x, layouts[k], False) if k in layouts else x for k, x in enumerate(arrays))
    )


@np.errstate(all="ignore")
def _folded(
    launch: Launch, folds: Mapping[int, np.ufunc], *arrays: Array
) -> tuple[Array, ...] | None:
    """Combines the partial results of the blocks."""
    if (launched := launch(*arrays)) is None:
        return None
    results = list(launched)
    for k, ufunc in folds.items():
        results[k] = np.asarray(ufunc.reduce(results[k], 0, results[k].dtype))
    return tuple(results)
