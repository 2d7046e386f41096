"""For a mutant that survived, a test that would catch it. It is looked for among neighbours."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from opgauge.compiler.ir import Array, Graph
from opgauge.compiler.ops.reference import DATA_ERRORS, evaluate
from opgauge.errors import OpgaugeError
from opgauge.harness.engine.expected_effects import count_kernels, removed_ops
from opgauge.harness.engine.findings import Finding
from opgauge.harness.engine.reproducers import pass_options, source_of_test
from opgauge.harness.engine.shrinking import shrink
from opgauge.harness.engine.trial import Subject, Trial
from opgauge.harness.mutation.kernels import KernelMutant
from opgauge.harness.mutation.rules import RuleMutant
from opgauge.harness.pass_check import survey
from opgauge.harness.programs import VARIATIONS
from opgauge.harness.programs.feeds import complete_feeds
from opgauge.harness.programs.search import Search

BUDGET = 600
MAX_SEEDS = 4


def for_kernel(mutant: KernelMutant, graph: Graph) -> str | None:
    """The mutant is a pass, so a graph on which that pass is wrong is one that shows it."""
    with suppress(AssertionError, OpgaugeError):
        found = survey(graph, test_passes=[mutant], target="reference", reproducers=False)
        for finding in found.faults:
            if finding.shrunk.trial.after is not None:
                graphs = {"GRAPH": finding.graph}
                return source_of_test(f"Catches {mutant}", "check_op", graphs, finding.feeds, {})
    return None


def for_rule(mutant: RuleMutant, seen: Sequence[tuple[Subject, Graph]]) -> str | None:
    """`seen` is what the suite's tests gave to the passes, the likeliest first."""
    for subject, graph in seen:
        subject = subject.replace(base=(), target=None)
        search = Search([graph], list(VARIATIONS.values()), BUDGET, np.random.default_rng(0))
        for neighbour in islice(search, BUDGET):
            right = subject.run(neighbour.graph)
            neighbour.fired = right.fired
            if not right.fault and _differ(mutant, right):
                test = _test(mutant, subject, neighbour.graph)
                if test is not None:
                    return test
    return None


def _differ(mutant: RuleMutant, right: Trial) -> bool:
    with mutant.active():
        wrong = right.subject.run(right.before)
    return bool(wrong.fault) or wrong.text != right.text


def _counts(trial: Trial) -> dict[str, str]:
    """The keywords of `check_pass` that pin down what a trial did."""
    options = {"pass_diff": repr(removed_ops(trial)), "fires": repr(trial.fired)}
    if trial.only_kernels and trial.after is not None:
        options["kernels"] = repr((count_kernels(trial.before), count_kernels(trial.after)))
    return options


def _test(mutant: RuleMutant, subject: Subject, graph: Graph) -> str | None:
    """A test of wrong values if there are any, and otherwise of what the passes remove."""
    title = f"Catches the mutant {mutant}"
    with mutant.active():
        finding = _finding(subject, graph)
    options = pass_options(subject) or {"test_passes": f"[...],  # {subject.label}"}
    if finding and not _finding(subject, graph):
        return source_of_test(title, "replay", {"GRAPH": finding.graph}, finding.feeds, options)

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
    return source_of_test(title, "check_pass", {"GRAPH": graph}, feeds, options)


def _finding(subject: Subject, graph: Graph) -> Finding | None:
    with suppress(AssertionError, OpgaugeError):
        found = survey(
            graph,
            test_passes=subject.tested,
            allow=subject.freedoms,
            all_equal=subject.all_equal,
            target="reference",
            neighbours=1,
            reproducers=False,
        )
        return next(iter(found.faults), None)
    return None
