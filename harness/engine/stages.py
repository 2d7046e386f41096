"""A program on its way through passes: a graph of ours, or a model in another format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from opgauge.compiler.ir import Array, DType, Graph
from opgauge.compiler.ops.reference import evaluate_values
from opgauge.compiler.runtime import Target
from opgauge.harness.outside.bridge import Bridge, Runner


@dataclass(frozen=True, eq=False)
class Native:
    """It runs on the target, or with none, on the reference."""

    graph: Graph
    target: Target | None = None

    @property
    def text(self) -> str:
        return str(self.graph)

    @property
    def op_counts(self) -> Counter[str]:
        return self.graph.op_counts()

    @property
    def dtypes(self) -> set[DType]:
        return {value.dtype for value in self.graph.users}

    @property
    def allowances(self) -> frozenset[str]:
        return self.target.freedoms if self.target else frozenset()

    @cached_property
    def _compiled(self) -> Runner:
        assert self.target is not None
        return self.target.build(self.graph)

    def __call__(self, *feeds: Array) -> Sequence[Array]:
        return self._compiled(*feeds) if self.target else evaluate_values(self.graph, feeds, {})


@dataclass(frozen=True, eq=False)
class Foreign:
    """A model that passes made of `source`."""

    bridge: Bridge[Any]
    model: Any
    source: Graph
    runner: Runner
    # If it may remember them: the calls that returned, and those of them before the latest call.
    calls: list[Sequence[Array]] = field(default_factory=list)
    past: list[Sequence[Array]] = field(default_factory=list)

    @cached_property
    def graph(self) -> Graph:
        return self.bridge.read(self.model, self.source)

    @property
    def text(self) -> str:
        return self.bridge.text(self.model)

    @property
    def op_counts(self) -> Counter[str]:
        return self.bridge.op_counts(self.model)

    @property
    def dtypes(self) -> set[DType]:
        return self.bridge.dtypes(self.model)

    @cached_property
    def allowances(self) -> frozenset[str]:
        return self.bridge.allowances(self.model, self.source)

    def __call__(self, *feeds: Array) -> Sequence[Array]:
        self.past[:] = self.calls
        results = self.runner(*feeds)
        if self.bridge.is_back_end:
            self.calls.append(feeds)
        return results


Stage = Native | Foreign
