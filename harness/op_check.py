"""Checking a target against the reference, and gradients against finite differences."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from opgauge.compiler.ir import Array, Graph, Node
from opgauge.compiler.ir.types import NAMES, is_float
from opgauge.compiler.ops import OPS, is_library_call
from opgauge.compiler.ops.grad import grad
from opgauge.compiler.ops.reference import DATA_ERRORS, Feeds
from opgauge.compiler.passes import PassLike, apply_passes, as_freedoms, as_passes
from opgauge.compiler.runtime import Target, get_target
from opgauge.errors import OpgaugeError, UnsupportedError
from opgauge.harness.arguments import as_outputs, check_flag, explicit_tolerance
from opgauge.harness.context import current_case
from opgauge.harness.loading import load_program
from opgauge.harness.oracle import Expectation, Inconclusive, Verdict
from opgauge.harness.oracle.gradients import check_gradients, is_differentiable
from opgauge.harness.oracle.memory_safety import run_guarded
from opgauge.harness.programs.feeds import draw, redrawn_feeds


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
) -> None:
    """Runs `program` on a target, and checks every output and the memory that the run touches.

    `expected` gives the outputs by independent means, and so checks the reference too.
    By default, gradients are checked against finite differences wherever that can be done.
    `gradients=True` insists on it, and also runs the gradient on the target.
    """
    __tracebackhide__ = True
    check_flag("gradients", gradients, or_none=True)
    check_flag("equal_nan", equal_nan)
    expected = None if expected is None else as_outputs("expected", expected)
    case = current_case()
    chosen = get_target(target or case.target)
    graph, first = load_program(program, inputs)
    rng = np.random.default_rng(case.next_seed())
    pipeline = as_passes(chosen.passes if passes is None else passes)
    freedoms = as_freedoms(allow).union(chosen.freedoms, *(item.freedoms for item in pipeline))
    typed = graph.inputs or graph.outputs
    record = case.record(
        "op",
        op=graph.nodes[-1].op if graph.nodes else "identity",
        dtype=NAMES[typed[0].dtype] if typed else "",
        tolerance=explicit_tolerance(max_relative_error, all_equal),
        freedoms=sorted(freedoms),
    )
    if gradients and not is_differentiable(graph):
        raise OpgaugeError("there is no gradient to check: it takes a float input and output")
    options = {"max_relative_error": max_relative_error, "all_equal": all_equal}
    check = _Check(chosen, pipeline, {"freedoms": freedoms, "equal_nan": equal_nan}, record)
    compiled = check.build(graph)
    for feeds in chain([first], redrawn_feeds(graph, inputs, rng) if expected is None else ()):
        try:
            check.outputs(graph, compiled, feeds, expected, options)
            break
        except (Inconclusive, _Refused) as error:
            failure = error
    else:
        raise failure.args[0] if isinstance(failure, _Refused) else failure
    if gradients:
        check.gradients(graph, feeds, rng)
    elif gradients is None and is_differentiable(graph):
        with suppress(Inconclusive, UnsupportedError):
            check_gradients(graph, feeds, rng)
            record["gradients"] = True


class _Refused(Exception):
    """Holds the error with which both the reference and the target refused the data."""


@dataclass(frozen=True)
class _Check:
    target: Target
    pipeline: Sequence[PassLike]
    options: dict[str, Any]
    record: dict[str, Any]

    def build(self, graph: Graph) -> Any:
        optimised = apply_passes(graph, self.pipeline)
        compiled = self.target.build(optimised)
        steps = [step.work for step in getattr(compiled, "steps", ())]
        nodes = [x for x in steps if isinstance(x, Node)] if steps else optimised.nodes
        calls = (OPS[node.op] for node in nodes if self.target.passes and is_library_call(node))
        self.record.setdefault(
            "libraries", sorted({x.library or "" for x in calls if not x.is_view})
        )
        return compiled

    def outputs(
        self, graph: Graph, compiled: Any, feeds: list[Array], expected: Any, limits: dict[str, Any]
    ) -> None:
        __tracebackhide__ = True
        who = f"target {self.target.name}"
        try:
            expectation = Expectation(graph, feeds)
        except DATA_ERRORS as error:
            with suppress(type(error)):
                compiled(*feeds)
                raise AssertionError(f"{who} gave a result, not {error!r}") from None
            raise _Refused(error) from None
        if expected is not None:
            verdict = expectation.judge(expected, **self.options, **limits)
            self._require(verdict, "the expected result, against the reference")
        try:
            results = run_guarded(compiled, graph, feeds, twice=not self.target.slow)
        except AssertionError as error:
            raise AssertionError(f"{who}: {error}") from None
        self._require(expectation.judge(results, **self.options, **limits), who)
        if expected is None and expectation.all_nan:
            raise Inconclusive(
                "inconclusive: the reference gives nothing but NaN on this data, and so would "
                "most wrong programs; change the data, or state the result with expected="
            )

    def gradients(self, graph: Graph, feeds: list[Array], rng: np.random.Generator) -> None:
        __tracebackhide__ = True
        check_gradients(graph, feeds, rng)
        zeros = any(is_float(x.dtype) and (x == 0).any() for x in feeds)
        if zeros and len(graph.nodes) == 1 and not OPS[graph.nodes[0].op].elementwise:
            with suppress(Inconclusive):  # a rule that divides by its operand fails only at 0
                check_gradients(graph, feeds, rng, keep_zeros=True)
        backward = grad(graph, cotangents=True)
        cotangents = [draw(rng, x.shape, x.dtype) for x in backward.inputs[len(feeds) :]]
        try:
            self.outputs(backward, self.build(backward), [*feeds, *cotangents], None, {})
        except Inconclusive:
            pass  # a gradient that cancels to zero; finite differences have vouched for it
        except AssertionError as error:
            raise AssertionError(f"the gradient, on {error}") from None
        self.record["gradients"] = True

    def _require(self, verdict: Verdict, who: str) -> None:
        __tracebackhide__ = True
        self.record["bound_used"] = max(self.record.get("bound_used", 0.0), verdict.used)
        verdict.require(who)
