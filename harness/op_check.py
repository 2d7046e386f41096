"""Checking results against the reference: a target's, a gradient's, or any that the caller has."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, Graph, Node
from opgauge.compiler.ir.types import NAMES, is_float
from opgauge.compiler.ops import OPS, is_library_call
from opgauge.compiler.ops.grad import grad
from opgauge.compiler.ops.reference import DATA_ERRORS, Feeds, check_feeds
from opgauge.compiler.passes import PassLike, as_passes
from opgauge.compiler.runtime import Target, get_target
from opgauge.errors import OpgaugeError, UnsupportedError
from opgauge.harness.arguments import as_folder, as_outputs, check_flag, explicit_tolerance
from opgauge.harness.context import current_case
from opgauge.harness.engine.findings import blamed, finding_of
from opgauge.harness.engine.reproducers import CHECKING
from opgauge.harness.engine.subject import Fault, Judgement, RefusedData, Run, Tolerance
from opgauge.harness.engine.targets import Built, Gradient, OnTarget
from opgauge.harness.loading import load_program
from opgauge.harness.oracle import Expectation, Inconclusive, Verdict
from opgauge.harness.oracle.gradients import is_differentiable
from opgauge.harness.outside import formats
from opgauge.harness.programs.feeds import draw, redrawn_feeds


def assert_matches(
    program: Any,
    inputs: Feeds,
    actual: Any,
    *,
    allow: Iterable[str] = (),
    max_relative_error: float | None = None,
    all_equal: bool = False,
    equal_nan: bool = True,
) -> None:
    """Checks results that anything computed against the reference run of `program`.

    `actual` is one array, or a list or tuple of them. `allow` names the freedoms it may take.
    """
    __tracebackhide__ = True
    tolerance = Tolerance.of(allow, max_relative_error, all_equal, equal_nan)
    graph, feeds = load_program(program, inputs)
    if not callable(program):  # drawn data would not be what `actual` was computed from
        check_feeds(graph, () if inputs is None else formats.plain(inputs))
    try:
        expectation = Expectation(graph, feeds)
    except DATA_ERRORS as error:
        raise OpgaugeError(f"the program has no result for its inputs: {error}") from error
    tolerance.judge(expectation, as_outputs("actual", formats.plain(actual))).require()


def check_op(
    program: Any,
    inputs: Feeds | None = None,
    *,
    target: str | Target | None = None,
    expected: Any = None,
    gradients: bool | None = None,
    passes: Sequence[PassLike] | None = None,
    allow: Iterable[str] = (),
    max_relative_error: float | None = None,
    all_equal: bool = False,
    equal_nan: bool = True,
    reproducers: str | Path | bool = True,
) -> None:
    """Runs `program` on a target, and checks every output and the memory that the run touches.

    `expected` gives the outputs by independent means, and so checks the reference too.
    By default, gradients are checked against finite differences wherever that can be done.
    `gradients=True` insists on it, and also runs the gradient on the target.
    A failure is shrunk, and written as a test file in `reproducers`, as by `check_pass`.
    """
    __tracebackhide__ = True
    check_flag("gradients", gradients, or_none=True)
    tolerance = Tolerance.of(allow, max_relative_error, all_equal, equal_nan)
    expected = None if expected is None else as_outputs("expected", formats.plain(expected))
    case, folder = current_case(), as_folder(reproducers)
    chosen = get_target(target or case.target)
    graph, first = load_program(program, inputs)
    rng = np.random.default_rng(case.next_seed())
    pipeline = tuple(as_passes(chosen.passes if passes is None else passes))
    subject = OnTarget(target=chosen, pipeline=pipeline, tolerance=tolerance, twice=not chosen.slow)
    typed = graph.inputs or graph.outputs
    record = case.record(
        "op",
        op=graph.nodes[-1].op if graph.nodes else "identity",
        dtype=NAMES[typed[0].dtype] if typed else "",
        tolerance=explicit_tolerance(max_relative_error, all_equal),
        freedoms=sorted(subject.freedoms),
    )
    if gradients and not is_differentiable(graph):
        raise OpgaugeError("there is no gradient to check: it takes a float input and output")
    check, run = _Check(subject, record, folder), subject.run(graph)
    if isinstance(run.result, Built):
        record["libraries"] = _libraries(run.result, chosen)
    for feeds in chain([first], redrawn_feeds(graph, inputs, rng) if expected is None else ()):
        try:
            check.outputs(run, feeds, expected)
            break
        except (Inconclusive, RefusedData) as error:
            failure = error
    else:
        raise failure.args[0] if isinstance(failure, RefusedData) else failure
    if gradients:
        check.gradients(graph, feeds, rng)
    elif gradients is None:
        with suppress(Inconclusive, UnsupportedError):
            check.require(Gradient(seed=case.seed).run(graph), feeds)
            record["gradients"] = True


def _libraries(built: Built, target: Target) -> list[str]:
    steps = [step.work for step in getattr(built.compiled, "steps", ())]
    nodes = [x for x in steps if isinstance(x, Node)] if steps else built.graph.nodes
    calls = (OPS[node.op] for node in nodes if target.passes and is_library_call(node))
    return sorted({x.library or "" for x in calls if not x.is_view})


@dataclass(frozen=True)
class _Check:
    subject: OnTarget
    record: dict[str, Any]
    folder: Path | bool

    def outputs(self, run: Run, feeds: list[Array], expected: Any) -> None:
        __tracebackhide__ = True
        if expected is not None:
            with suppress(*DATA_ERRORS):  # then the target must refuse the data too
                tolerance = self.subject.tolerance.allowing(self.subject.freedoms)
                verdict = tolerance.judge(Expectation(run.before, feeds), expected)
                self._measured(verdict).require("the expected result, against the reference")
        if self.require(run, feeds).is_vacuous and expected is None:
            raise Inconclusive(
                "inconclusive: the reference gives nothing but NaN on this data, and so would "
                "most wrong programs; change the data, or state the result with expected="
            )

    def gradients(self, graph: Graph, feeds: list[Array], rng: np.random.Generator) -> None:
        __tracebackhide__ = True
        gradient = Gradient(seed=current_case().seed)
        self.require(gradient.run(graph), feeds)
        zeros = any(is_float(x.dtype) and (x == 0).any() for x in feeds)
        if zeros and len(graph.nodes) == 1 and not OPS[graph.nodes[0].op].elementwise:
            with suppress(Inconclusive):  # a rule that divides by its operand fails only at 0
                self.require(gradient.replace(keep_zeros=True).run(graph), feeds)
        backward = grad(graph, cotangents=True)
        cotangents = [draw(rng, x.shape, x.dtype) for x in backward.inputs[len(feeds) :]]
        subject = self.subject.replace(tolerance=self.subject.tolerance.computed)
        # A gradient may cancel to zero, and then finite differences have vouched for it.
        with suppress(Inconclusive):
            self.require(subject.run(backward), [*feeds, *cotangents], "the gradient, on ")
        self.record["gradients"] = True

    def require(self, run: Run, feeds: list[Array], prefix: str = "") -> Judgement:
        __tracebackhide__ = True
        fault, verdict, _ = judgement = run.check(feeds)
        who = f"{prefix}{run.subject.label}"
        if verdict:
            self._measured(verdict)
        if fault:
            error = fault.error or AssertionError(f"{who}: {fault.message}")
            if CHECKING not in os.environ:
                error.add_note(f"\n{self._shrunk(run, feeds, fault)}")
            raise error
        if verdict:
            verdict.require(who)
        return judgement

    def _shrunk(self, run: Run, feeds: list[Array], fault: Fault) -> str:
        finding = finding_of(blamed(run.before, run, feeds, fault))
        finding = finding.reproduced(self.folder, confirm=False)
        self.record.update(finding.fields())
        return finding.smallest

    def _measured(self, verdict: Verdict) -> Verdict:
        self.record["bound_used"] = max(self.record.get("bound_used", 0.0), verdict.used)
        return verdict
