"""A compiled graph: its kernels and library calls, run in order."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from opgauge.compiler.ir import Array, Graph, Node, Value
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.reference import as_results, check_feeds
from opgauge.compiler.runtime.backends import Backend, as_njit
from opgauge.compiler.runtime.kernel import CompiledKernel, in_layout
from opgauge.compiler.runtime.plan import Step, plan
from opgauge.compiler.schedule.lowering import Layouts


class _Instruction(NamedTuple):
    run: Callable[..., Sequence[Array]]
    reads: list[int]
    writes: list[int]
    last_reads: list[int]  # slots to let go of, so that their memory can be reused


class Executable:
    """Call it with the graph's inputs. Any strides will do; the results are new arrays.

    They are row-major, unless `results` gives other layouts.
    """

    def __init__(self, backend: Backend, graph: Graph, results: Layouts | None = None) -> None:
        results = results or [None] * len(graph.outputs)
        layouts = dict(zip(graph.outputs[::-1], results[::-1]))
        self.graph = graph
        self.steps = plan(graph)
        self.kernels: list[CompiledKernel] = []
        slots = {value: i for i, value in enumerate(graph.inputs)}
        slots |= {
            v: i for i, v in enumerate((v for s in self.steps for v in s.outputs), len(slots))
        }
        self._spare: list[Array | None] = [None] * (len(slots) - len(graph.inputs))
        steps, runs = [], []
        for step in self.steps:
            if isinstance(step.work, Node) and step.work.op == "constant":
                self._spare[slots[step.work.output] - len(graph.inputs)] = step.work.attrs["value"]
                continue
            steps.append(step)
            if isinstance(step.work, Graph):
                self.kernels.append(
                    CompiledKernel(backend, step.work, [*map(layouts.get, step.outputs)])
                )
            runs.append(
                self.kernels[-1] if isinstance(step.work, Graph) else library_call(step.work)
            )
        self._instructions = _instructions(steps, runs, slots, graph.outputs)
        self._results = list(zip(map(slots.__getitem__, graph.outputs), results, self._must_copy()))
        self._expected = [(np.ndarray, value.dtype, value.shape) for value in graph.inputs]
        only = self.steps[0] if len(self.steps) == len(self.kernels) == 1 else None
        # When one kernel is the whole graph, its launcher's own checks are enough.
        self._direct = only is not None and only[1:] == (graph.inputs, graph.outputs)

    @classmethod
    def ready(cls, backend: Backend, graph: Graph) -> Self:
        """An executable whose kernels are already compiled for row-major inputs."""
        executable = cls(backend, graph)
        for kernel in executable.kernels:
            kernel.prepare()
        return executable

    def __call__(self, *arrays: Any) -> tuple[Array, ...]:
        if self._direct and len(arrays) == len(self._expected):
            results = self.kernels[0].launch(*arrays)
            if results is not None:
                return results
        found = [(type(x), x.dtype, x.shape) if type(x) is np.ndarray else None for x in arrays]
        slots: list[Any] = [
            *(arrays if found == self._expected else check_feeds(self.graph, arrays))
        ]
        slots += self._spare
        for run, reads, writes, last_reads in self._instructions:
            for slot, result in zip(writes, run(*[slots[slot] for slot in reads])):
                slots[slot] = result
            for slot in last_reads:
                slots[slot] = None
        return tuple([in_layout(slots[slot], layout, copy) for slot, layout, copy in self._results])

    def njit(self) -> Any:
        """The whole graph as one unthreaded `@njit` function, which a user's own can call."""
        return as_njit(self.graph)

    def _must_copy(self) -> list[bool]:
        """For each output: True if it may share memory with an input or another output."""
        own = {
            value
            for step in self.steps
            if isinstance(step.work, Graph) or OPS[step.work.op].costly
            for value in step.outputs
        }
        copies: list[bool] = []
        for value in self.graph.outputs:
            copies.append(value not in own)
            own.discard(value)
        return copies


def library_call(
    node: Node, attrs: Mapping[str, Any] | None = None
) -> Callable[..., Sequence[Array]]:
    routine, attrs = OPS[node.op].call_library, dict(attrs or node.attrs)

    def run(*arrays: Array) -> Sequence[Array]:
        given = iter(arrays)
        operands = [next(given) if isinstance(x, Value) else x for x in node.inputs]
        return as_results(routine(*operands, **attrs))

    return run if OPS[node.op].is_view else np.errstate(all="ignore")(run)


def _instructions(
    steps: Sequence[Step],
    runs: Sequence[Callable[..., Sequence[Array]]],
    slots: dict[Value, int],
    outputs: Sequence[Value],
) -> list[_Instruction]:
    needed = set(outputs)
    instructions = []
    for step, run in zip(reversed(steps), reversed(runs)):
        groups = step.inputs, step.outputs, {*step.inputs, *step.outputs} - needed
        instructions.append(_Instruction(run, *([slots[v] for v in group] for group in groups)))
        needed.update(step.inputs)
    return instructions[::-1]
