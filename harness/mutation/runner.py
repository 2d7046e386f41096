"""Running a suite against mutants, as a pytest plugin.

The suite is collected once. Every run of it is a forked child, so a mutant that crashes or hangs
costs only itself, and no test sees what another run left behind.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any, NamedTuple, TypeAlias

import pytest

from opgauge.compiler.frontend import parse
from opgauge.compiler.ir import Graph
from opgauge.compiler.ir.graph import FUSION_GROUPS, subgraph
from opgauge.compiler.passes import apply_passes
from opgauge.compiler.runtime import get_target
from opgauge.errors import OpgaugeError
from opgauge.harness.engine.passes import LISTENERS, PassRun
from opgauge.harness.engine.reproducers import CHECKING
from opgauge.harness.isolation.workers import CAN_FORK, Died, Hung, in_parallel
from opgauge.harness.mutation import kernels, rules, witnesses
from opgauge.harness.mutation.kernels import KernelMutant
from opgauge.harness.mutation.rules import Definition, RuleMutant

Mutant: TypeAlias = RuleMutant | KernelMutant
# A mutant counts as hanging after this many times its tests' usual time, and this many seconds.
SLOWDOWN, GRACE_SECONDS = 10, 60


class Result(NamedTuple):
    """A survivor with no `test` made no difference on any graph that was tried."""

    mutant: Mutant
    killed_by: str | None = None
    test: str | None = None
    remark: str | None = None  # why there is no test, if not for that reason


@dataclass
class Coverage:
    """What a run with no mutant found out. Tests are known by their position."""

    # For each function and each kernel mutant, how much each test has to do with it.
    tests: dict[Definition | KernelMutant, Counter[int]] = field(
        default_factory=partial(defaultdict, Counter)
    )
    examples: dict[str, str] = field(default_factory=dict)  # a graph for each op
    seconds: dict[int, float] = field(default_factory=dict)
    failed: list[int] = field(default_factory=list)


@dataclass(eq=False)
class Runner:
    target: str
    workers: int
    wanted: Callable[[Mutant], bool]
    announce: Callable[[Result], None]
    results: list[Result] = field(default_factory=list)
    failing: list[str] = field(default_factory=list)  # with no mutant, so they kill none
    items: Sequence[pytest.Item] = ()
    errors: list[str] = field(default_factory=list)
    failed: bool = False

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.errors += [report.longreprtext] * report.failed

    def pytest_internalerror(self, excrepr: object) -> None:
        self.errors.append(str(excrepr))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.failed |= report.failed

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self.items = session.items
        if self.errors or not self.items:
            return True
        parts = [range(i, len(self.items), self.workers) for i in range(self.workers)]
        coverage = Coverage()
        for _, part in _forked([(partial(self.cover, p), None) for p in parts], self.workers):
            if isinstance(part, str):
                self.errors.append(f"the suite stopped with no mutant in it: {part}")
                return True
            _merge(coverage, part)
        self.failing = [self.items[i].nodeid for i in coverage.failed]
        self.run_mutants(coverage)
        return True

    def run_mutants(self, coverage: Coverage) -> None:
        cases: list[tuple[Mutant, list[int], float]] = []
        for key in sorted(coverage.tests, key=str):
            ranked = coverage.tests[key].most_common()
            tests = [i for i, _ in ranked if i not in coverage.failed]
            limit = GRACE_SECONDS + SLOWDOWN * sum(coverage.seconds[i] for i in tests)
            family = rules.mutants_of(key) if isinstance(key, Definition) else [key]
            cases += [(mutant, tests, limit) for mutant in family if self.wanted(mutant)]
        attacks = [(partial(self.attack, mutant, tests), limit) for mutant, tests, limit in cases]
        survivors = []
        for position, killer in _forked(attacks, self.workers):
            if killer is None:
                survivors.append(cases[position])
            else:
                self.results.append(Result(cases[position][0], killer))
        # The search is a job of its own, so that its running out of time cannot count as a kill.
        searches = [(partial(self.search, m, t, coverage), limit) for m, t, limit in survivors]
        for position, found in _forked(searches, self.workers):
            if isinstance(found, str):
                found = None, f"the search for a test ended in {found}"
            self.results.append(Result(survivors[position][0], None, *found))
            self.announce(self.results[-1])

    def fails(self, position: int) -> bool:
        item, self.failed = self.items[position], False
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        return self.failed

    def building(self, change: Callable[[Graph], Graph]) -> None:
        """From now on in this process, the target builds `change(graph)`."""
        target = get_target(self.target)
        build = target.build
        object.__setattr__(target, "build", lambda graph: build(change(graph)))

    def cover(self, positions: Sequence[int]) -> Coverage:
        coverage, position = Coverage(), 0

        def note_functions(run: PassRun) -> None:
            functions = run.feedback.functions if run.subject.bridge is None else {}
            ran = functions.keys() & {(file, line) for file, line, _ in run.feedback.branches}
            for key in functions:  # a rule that never runs has mutants too
                # The fewer functions a test runs, the more it is about each of them.
                share = {position: 1 + 100 // len(ran)} if key in ran else {}
                coverage.tests[Definition(*key)].update(share)

        def note_kernels(graph: Graph) -> Graph:
            for node in graph.nodes:
                for mutant in kernels.mutants_of(node):
                    shows = mutant.broken(node) is not None
                    coverage.tests[mutant].update([position] * shows)
                    if node.op not in coverage.examples or (shows and node.output.size < 200):
                        coverage.examples[node.op] = str(subgraph([node], node.outputs))
            return graph

        self.building(note_kernels)
        with _listening(note_functions):
            for position in positions:
                start = time.monotonic()
                coverage.failed += [position] * self.fails(position)
                coverage.seconds[position] = time.monotonic() - start
        return coverage

    def attack(self, mutant: Mutant, tests: Sequence[int]) -> str | None:
        """The first test that fails with the mutant in place."""
        with ExitStack() as stack:
            if isinstance(mutant, RuleMutant):
                stack.enter_context(mutant.active())
            else:
                self.building(partial(_broken, mutant))
            return next((self.items[i].nodeid for i in tests if self.fails(i)), None)

    def search(
        self, mutant: Mutant, tests: Sequence[int], coverage: Coverage
    ) -> tuple[str | None, str | None]:
        """The `test` and `remark` of a survivor."""
        if isinstance(mutant, KernelMutant):
            example = parse(coverage.examples[mutant.op])
            return witnesses.for_kernel(mutant, example), None
        if not tests:
            return None, "no test runs it"
        seen: dict[int, PassRun] = {}

        def note(run: PassRun) -> None:
            seen.setdefault(position, run)

        with _listening(note):
            for position in tests[: witnesses.MAX_SEEDS]:
                self.fails(position)
        return witnesses.for_rule(mutant, list(seen.values())), None


def _broken(mutant: KernelMutant, graph: Graph) -> Graph:
    changed = mutant(graph)
    if changed is graph:
        return graph
    return apply_passes(changed, ["Decomposer", *["OpFusionPass"] * (FUSION_GROUPS in graph.attrs)])


@contextmanager
def _listening(listener: Callable[[PassRun], None]) -> Iterator[None]:
    LISTENERS.append(listener)
    try:
        yield
    finally:
        LISTENERS.remove(listener)


def _merge(whole: Coverage, part: Coverage) -> None:
    for key, tests in part.tests.items():
        whole.tests[key].update(tests)
    whole.examples.update(part.examples)
    whole.seconds.update(part.seconds)
    whole.failed += part.failed


def _forked(
    jobs: Sequence[tuple[Callable[[], Any], float | None]], workers: int
) -> Iterator[tuple[int, Any]]:
    """Runs jobs with time limits. Yields each one's position and result, or why it has none."""
    if not CAN_FORK:
        raise OpgaugeError("mutation needs a system on which processes can fork")

    def run(position: int) -> Any:
        os.environ[CHECKING] = "1"  # a failure here is expected, and needs no reproducer
        return jobs[position][0]()

    ended = in_parallel(run, range(len(jobs)), workers, lambda i: jobs[i][1] or inf, reuse=False)
    with closing(ended):
        for position, end in ended:
            how = "a timeout" if isinstance(end, Hung) else "a crash"
            yield position, how if isinstance(end, Died) else end
