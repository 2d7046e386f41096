"""For a mutant that survived, a test that would catch it. It is looked for among neighbours."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ops.candidates import Dice
from opgauge.compiler.ops.reference import DATA_ERRORS, evaluate
from opgauge.errors import OpgaugeError
from opgauge.harness.engine.expected_effects import count_kernels, removed_ops
from opgauge.harness.engine.exploring import fresh_search
from opgauge.harness.engine.findings import Finding
from opgauge.harness.engine.passes import Passes, PassRun
from opgauge.harness.engine.reproducers import source_of
from opgauge.harness.engine.shrinking import shrink
from opgauge.harness.engine.subject import Call
from opgauge.harness.mutation.kernels import KernelMutant
from opgauge.harness.mutation.rules import RuleMutant
from opgauge.harness.pass_check import survey
from opgauge.harness.programs.feeds import complete_feeds

BUDGET = 600
MAX_SEEDS = 4


def for_kernel(mutant: KernelMutant, graph: Graph) -> str | None:
    """The mutant is a pass, so a graph on which that pass is wrong is one that shows it."""
    with suppress(AssertionError, OpgaugeError):
        found = survey(graph, test_passes=[mutant], target="reference", reproducers=False)
        for finding in found.faults:
            if finding.shrunk.run.result is not None:
                call = Call("check_op", {"GRAPH": finding.graph}, {})
                return source_of(f"Catches {mutant}", call, finding.feeds)
    return None


def for_rule(mutant: RuleMutant, seen: Sequence[PassRun]) -> str | None:
    """`seen` is what the suite's tests gave to the passes, the likeliest first."""
    for run in seen:
        subject = run.subject.replace(base=(), target=None)
        search = fresh_search(subject, [run.before], Dice(0))
        for neighbour in islice(search, BUDGET):
            right = subject.run(neighbour.graph, observed=True)
            search.learn(neighbour, right.feedback, fired=right.changed)
            if not right.fault and _differ(mutant, right):
                test = _test(mutant, subject, neighbour.graph)
                if test is not None:
                    return test
    return None


def _differ(mutant: RuleMutant, right: PassRun) -> bool:
    with mutant.active():
        wrong = right.subject.run(right.before)
    return bool(wrong.fault) or wrong.text != right.text


def _counts(run: PassRun) -> dict[str, str]:
    """The keywords of `check_pass` that pin down what a run did."""
    options = {"pass_diff": repr(removed_ops(run)), "fires": repr(run.changed)}
    if run.only_kernels and run.after is not None:
        options["kernels"] = repr((count_kernels(run.before), count_kernels(run.after)))
    return options


def _test(mutant: RuleMutant, subject: Passes, graph: Graph) -> str | None:
    """A test of wrong values if there are any, and otherwise of what the passes remove."""
    title = f"Catches the mutant {mutant}"
    with mutant.active():
        finding = _finding(subject, graph)
    options = subject.spelled() or {"test_passes": f"[...],  # {subject.label}"}
    options |= subject.tolerance.keywords()
    if finding and not _finding(subject, graph):
        return source_of(title, Call("replay", {"GRAPH": finding.graph}, options), finding.feeds)

    def counts_differ(graph: Graph, feeds: Sequence[Array]) -> bool:
        try:
            evaluate(graph, feeds)
        except DATA_ERRORS:  # no test can be made of a program that has no result
            return False
        right = subject.run(graph)
        with mutant.active():
            wrong = subject.run(graph)
        return not right.fault and _counts(right) != _counts(wrong)

    feeds = complete_feeds(graph, None, np.random.default_rng(0))
    if not counts_differ(graph, feeds):
        return None
    graph, feeds = shrink(graph, feeds, counts_differ, trials=100)
    options.update(_counts(subject.run(graph)))
    return source_of(title, Call("check_pass", {"GRAPH": graph}, options), feeds)


def _finding(subject: Passes, graph: Graph) -> Finding | None:
    with suppress(AssertionError, OpgaugeError):
        found = survey(
            graph,
            test_passes=subject.tested,
            allow=subject.tolerance.freedoms,
            all_equal=subject.tolerance.all_equal,
            target="reference",
            neighbours=1,
            reproducers=False,
        )
        return next(iter(found.faults), None)
    return None
