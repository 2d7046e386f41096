"""A target, and the gradient of a program, as subjects."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ops.reference import DATA_ERRORS
from opgauge.compiler.passes import Pass, apply_passes, as_passes
from opgauge.compiler.runtime import Target
from opgauge.compiler.runtime.targets import Compiled
from opgauge.errors import UnsupportedError
from opgauge.harness.engine import subject
from opgauge.harness.engine.subject import Call, Fault, Judgement, RefusedData, Run, Subject
from opgauge.harness.oracle import Expectation, Inconclusive
from opgauge.harness.oracle.gradients import check_gradients, is_differentiable
from opgauge.harness.oracle.memory_safety import run_guarded
from opgauge.harness.pass_sources import spelling


@dataclass(frozen=True, eq=False)
class Built:
    """`graph` is what the target was given, after the passes."""

    graph: Graph
    compiled: Compiled

    @property
    def text(self) -> str:
        return str(self.graph)

    @property
    def op_counts(self) -> Counter[str]:
        return self.graph.op_counts()

    def __call__(self, *feeds: Array) -> Sequence[Array]:
        return self.compiled(*feeds)


@dataclass(frozen=True, kw_only=True)
class OnTarget(Subject):
    """`extra` passes run before those of `pipeline`, and a failure is tried without each."""

    target: Target
    pipeline: tuple[Pass, ...]
    extra: tuple[Pass, ...] = ()
    twice: bool = False  # whether a second call must leave the first one's results alone

    @property
    def label(self) -> str:
        return " + ".join([*(item.name for item in self.extra), f"target {self.target.name}"])

    @property
    def freedoms(self) -> frozenset[str]:
        declared = (item.freedoms for item in (*self.extra, *self.pipeline))
        return self.tolerance.freedoms.union(self.target.freedoms, *declared)

    def run(self, before: Graph) -> Run:
        try:
            graph = apply_passes(before, [*self.extra, *self.pipeline])
            return Run(self, before, Built(graph, self.target.build(graph)))
        except UnsupportedError:
            raise
        except Exception as error:
            return Run(self, before, fault=_crash(error))

    def check(self, run: Run, feeds: Sequence[Array]) -> Judgement:
        if not isinstance(run.result, Built):
            return Judgement(run.fault)
        try:
            expectation = Expectation(run.before, feeds)
        except DATA_ERRORS as error:
            with suppress(type(error)):
                run(*feeds)
                return Judgement(Fault(subject.MISBEHAVES, f"it gave a result, not {error!r}"))
            raise RefusedData(error) from None
        try:
            results = run_guarded(run.result.compiled, run.before, feeds, twice=self.twice)
        except UnsupportedError:
            raise
        except Exception as error:
            if isinstance(error, DATA_ERRORS) and expectation.may_raise(self.freedoms):
                raise Inconclusive("an index or an exponent depends on rounding") from None
            if isinstance(error, AssertionError) and str(error):
                return Judgement(Fault(subject.MISBEHAVES, str(error)))
            return Judgement(_crash(error))
        verdict = self.tolerance.allowing(self.freedoms).judge(expectation, results)
        return Judgement.of(verdict)._replace(is_vacuous=expectation.all_nan)

    def simpler(self, graph: Graph, run: Run) -> Iterator[tuple[Subject, Graph]]:
        for at in range(len(self.extra)):
            yield self.replace(extra=self.extra[:at] + self.extra[at + 1 :]), graph

    @property
    def shrink_trials(self) -> int:
        return 12 if self.target.slow else 100

    def call(self, graph: Graph, run: Run, fault: Fault) -> Call | None:
        keywords = self.tolerance.keywords()
        passes = [*self.extra, *self.pipeline]
        if [x.name for x in passes] != [x.name for x in as_passes(self.target.passes)]:
            spelled = [spelling(item) or "" for item in passes]
            if "" in spelled:
                return None
            keywords["passes"] = f"[{', '.join(spelled)}]"
        return Call("check_op", {"GRAPH": graph}, {**keywords, "gradients": "False"}, self.target)


@dataclass(frozen=True, kw_only=True)
class Gradient(Subject):
    """`grad`, against finite differences along directions that are drawn from `seed`."""

    seed: int = 0
    keep_zeros: bool = False

    @property
    def label(self) -> str:
        return "grad"

    def run(self, before: Graph) -> Run:
        if not is_differentiable(before):
            raise UnsupportedError("the graph has no gradient")
        return Run(self, before)

    def check(self, run: Run, feeds: Sequence[Array]) -> Judgement:
        try:
            check_gradients(run.before, feeds, np.random.default_rng(self.seed), self.keep_zeros)
        except (Inconclusive, UnsupportedError):
            raise
        except Exception as error:
            is_verdict = isinstance(error, AssertionError) and str(error)
            return Judgement(
                Fault(subject.WRONG_GRADIENT, str(error)) if is_verdict else _crash(error)
            )
        return Judgement()

    @property
    def shrink_trials(self) -> int:
        return 100

    def call(self, graph: Graph, run: Run, fault: Fault) -> Call:
        return Call("check_op", {"GRAPH": graph}, {"target": '"reference"', "gradients": "True"})


def _crash(error: Exception) -> Fault:
    return Fault(subject.CRASH, f"{type(error).__name__}: {error}", error=error)
