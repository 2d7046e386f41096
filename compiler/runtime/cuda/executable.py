"""A graph's kernels and library calls, run in order on arrays that stay on one device."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from opgauge.compiler.ir import Array, Graph, Node, Value
from opgauge.compiler.loops.stmt import Kernel
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.reference import evaluate_node
from opgauge.compiler.runtime.cuda import compiling
from opgauge.compiler.runtime.cuda.compiling import Capability, Code, Function
from opgauge.compiler.runtime.kernel import MAX_LAYOUTS, layout_of
from opgauge.compiler.runtime.plan import plan
from opgauge.compiler.schedule.auto.gpu import WIDE_BYTES
from opgauge.compiler.schedule.lowering import Layouts
from opgauge.errors import UnsupportedError

Run: TypeAlias = Callable[..., Sequence[Any]]


class Device(Protocol):
    """A GPU or the simulator. Its arrays have NumPy's attributes."""

    capability: Capability
    gpu_bytes: int | None  # None if its memory is the host's

    def empty(self, shape: Any, dtype: Any) -> Any: ...

    def upload(self, array: Array) -> Any: ...

    def address(self, array: Any) -> int: ...

    def bind(self, function: Function) -> Callable[[Sequence[Any]], None]:
        """What launches `function` on a list of arrays."""

    def library(self, node: Node) -> Run:
        """What runs a library call. It takes the node's operands, literals included."""


def executable(device: Device, graph: Graph, kernel: Kernel | None = None) -> Run:
    """What runs `graph`, or in its place a `kernel` that is already scheduled."""
    if kernel is None:
        return Executable(device, graph)
    if any(buffer.strides for buffer in kernel.params):
        raise UnsupportedError("a schedule for a GPU must have row-major inputs and outputs")
    run = _bind(device, graph, compiling.decode(compiling.build(kernel, cc=device.capability)))

    def is_plain(array: Any) -> bool:
        return bool(array.flags.c_contiguous) and device.address(array) % WIDE_BYTES == 0

    return lambda *arrays: run(*[x if is_plain(x) else x.copy("C") for x in arrays])


def _bind(device: Device, graph: Graph, code: Code) -> Run:
    """What runs `code` on the graph's inputs, and returns new outputs."""
    launches = [(device.bind(function), function.slots) for function in code.functions]
    wanted = [(value.shape, value.dtype) for value in graph.outputs] + code.temporaries
    empty, count = device.empty, len(graph.outputs)

    def run(*inputs: Any) -> list[Any]:
        fresh = [empty(shape, dtype) for shape, dtype in wanted]
        arrays = [*inputs, *fresh]
        for launch, slots in launches:
            launch([arrays[slot] for slot in slots])
        return fresh[:count]

    return run


class _Kernel:
    """One fused group, specialised to the strides and alignment that it is called with."""

    def __init__(self, device: Device, graph: Graph) -> None:
        self.device, self.graph = device, graph
        self.variants: dict[tuple[Layouts, tuple[int, ...]], Run] = {}
        self.plain = (None,) * len(graph.inputs), ()
        self.prepare(*self.plain)

    def prepare(self, layouts: Layouts, misaligned: tuple[int, ...]) -> Run:
        every = (*layouts, *[None] * len(self.graph.outputs))
        code = compiling.load(self.graph, every, misaligned, self.device.capability)
        run = self.variants[layouts, misaligned] = _bind(self.device, self.graph, code)
        return run

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        misaligned = [i for i, x in enumerate(arrays) if self.device.address(x) % WIDE_BYTES]
        key = tuple(map(layout_of, arrays)), tuple(misaligned)
        if key not in self.variants and len(self.variants) >= MAX_LAYOUTS:
            return self.variants[self.plain](*(x.copy("C") for x in arrays))
        return (self.variants.get(key) or self.prepare(*key))(*arrays)


class Executable:
    """Call it with the device's arrays, of the right types. It returns new row-major ones."""

    def __init__(self, device: Device, graph: Graph) -> None:
        self.graph = graph
        self._steps: list[tuple[Run, Sequence[Value], Sequence[Value], set[Value]]] = []
        needed = set(graph.outputs)
        own: set[Value] = set()
        for work, inputs, outputs in reversed(plan(graph, device.gpu_bytes)):
            run = _Kernel(device, work) if isinstance(work, Graph) else _library(device, work)
            self._steps.insert(0, (run, inputs, outputs, {*inputs, *outputs} - needed))
            needed.update(inputs)
            if isinstance(work, Graph) or (inputs and OPS[work.op].costly):
                own.update(outputs)
        # Any other result may share memory with an input, a constant or an earlier result.
        self._results = [
            (value, value in own and value not in graph.outputs[:position])
            for position, value in enumerate(graph.outputs)
        ]

    def __call__(self, *arrays: Any) -> tuple[Any, ...]:
        values = dict(zip(self.graph.inputs, arrays))
        for run, inputs, outputs, finished in self._steps:
            values.update(zip(outputs, run(*[values[value] for value in inputs])))
            for value in finished:
                del values[value]
        results = [(values[value], own) for value, own in self._results]
        return tuple([x if own and x.flags.c_contiguous else x.copy("C") for x, own in results])


def _library(device: Device, node: Node) -> Run:
    if not node.inputs:  # a constant, or numbers from NumPy's own seeded stream
        data = [device.upload(array) for array in evaluate_node(node, [])]
        return lambda: data
    routine = device.library(node)

    def run(*arrays: Any) -> Sequence[Any]:
        given = iter(arrays)
        return routine(*[next(given) if isinstance(x, Value) else x for x in node.inputs])

    return run
