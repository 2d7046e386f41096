"""One run of the passes under test on one graph, and what is wrong with the result."""

from __future__ import annotations

import dataclasses
import re
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from opgauge.compiler.ir import Array, Graph, TensorType, Value
from opgauge.compiler.ir.types import is_float
from opgauge.compiler.ops.reference import evaluate_node
from opgauge.compiler.passes import Pass, apply_passes
from opgauge.compiler.patterns import Rule, recording
from opgauge.compiler.patterns.rewriter import Log, Replacement
from opgauge.compiler.runtime import Target
from opgauge.errors import PassError, UnsupportedError, VerifyError
from opgauge.harness.engine import contract
from opgauge.harness.isolation.cpu_limit import VARIABLE, OutOfTime, allowed_seconds, within
from opgauge.harness.oracle import Expectation, Verdict
from opgauge.harness.oracle.pointwise import RECIPROCALS
from opgauge.harness.programs import Variation
from opgauge.harness.programs.foreign import DEFAULTS

WRONG_VALUES, WRONG_TYPE = "wrong values", "wrong shape or dtype"
CRASH, INVALID, DOES_NOT_RUN = "a crash", "an invalid graph", "a graph that does not run"
RENAMED, REPEATED, UNSTABLE = "changed inputs", "repeated work", "an unrepeatable result"
ENDLESS, TOO_SLOW = "endless rewriting", "a hang"
# The rewrites that the passes may make in all. A rule may push each op through all the others.
MAX_FIRINGS = 2500


class Outcome(Protocol):
    """What a foreign pass made. Calling it runs that on feeds for the graph that it was given."""

    changed: bool
    text: str
    op_counts: Counter[str]

    def __call__(self, *feeds: Array) -> Sequence[Array]: ...


class Adapter(Protocol):
    """How the harness drives a pass that works on another format: `Pass.adapter`."""

    strict: bool  # if not, a failure that needs NaN, infinite or empty inputs is only a note
    variations: Sequence[Variation]

    def accepts(self, graph: Graph) -> bool:
        """Whether the graph is valid in that format, and runs."""

    def defines(self, graph: Graph, feeds: Sequence[Array]) -> bool:
        """Whether that format says what the graph gives for these feeds."""

    def run(self, graph: Graph) -> Outcome:
        """Raises PassError for a crash, and VerifyError for an invalid result."""

    def op_counts(self, graph: Graph) -> Counter[str]: ...

    def reproducer(
        self, graph: Graph, feeds: Sequence[Array], expected: Sequence[Array], directory: Path
    ) -> Path:
        """Writes a script that exits with an error for as long as the fault is there."""


class Fault(NamedTuple):
    kind: str
    problem: str
    rule: str | None = None  # known here only if the rule itself raised
    verdict: Verdict | None = None

    @property
    def dear(self) -> bool:
        """Whether seeing it again takes long."""
        return self.kind in (ENDLESS, TOO_SLOW)

    @property
    def message(self) -> str:
        """With the freedom that would excuse it, which takes time to find."""
        return self.verdict.message if self.verdict else self.problem


class RefusedData(Exception):
    """The graph before the passes has no result for these feeds: an index is out of range, say."""


@dataclass(frozen=True)
class Subject:
    """The passes under test, and what their results are held to."""

    tested: tuple[Pass, ...]
    base: tuple[Pass, ...] = ()
    freedoms: frozenset[str] = frozenset()
    max_relative_error: float | None = None
    all_equal: bool = False
    target: Target | None = None  # where results run, if not on the reference
    may_repeat_work: bool = False
    may_round_quotients: bool = False  # so `x * (1 / c)` for `x / c` is rounding, even at a tie

    @property
    def label(self) -> str:
        return " + ".join(item.name for item in self.tested)

    @property
    def adapter(self) -> Adapter | None:
        adapter: Adapter | None = self.tested[0].adapter if len(self.tested) == 1 else None
        return adapter

    def replace(self, **changes: Any) -> Subject:
        return dataclasses.replace(self, **changes)

    def prepared(self, graph: Graph) -> Graph | None:
        """The graph that the tested passes get, or None if they are not to answer for this one."""
        try:
            with within(allowed_seconds(len(graph.nodes)) if self.base else 0):
                before = apply_passes(graph, self.base, check=False)
        except (Exception, OutOfTime):  # a base pass has tests of its own
            return None
        return before if self.adapter is None or self.adapter.accepts(before) else None

    def run(self, before: Graph, limit: int | None = None) -> Trial:
        """Runs the tested passes, and lets at most `limit` rules fire."""
        trial, ops = Trial(self, before), len(before.nodes)
        most = MAX_FIRINGS + ops * (20 + ops)
        seconds = 0 if self.adapter else allowed_seconds(ops)  # a foreign pass has its own limit
        # Past the limit no rule fires, which ends a loop that waits for a fixed point.
        with recording(most if limit is None else limit) as trial.log:
            try:
                with within(seconds):
                    trial.run_passes()
            except UnsupportedError as refusal:
                trial.refusal = refusal
            except (Exception, SystemExit) as error:
                trial.fault = _fault_of(error, foreign=self.adapter is not None)
            except OutOfTime as error:
                rule, place = _origin(error)
                problem = f"it still ran after {seconds:g} s of CPU time; {VARIABLE} sets the limit"
                trial.fault = Fault(TOO_SLOW, problem + place, rule)
        if len(firings := trial.log.firings) >= most:
            rules = list(dict.fromkeys(firing.rule for firing in firings[-100:]))
            problem = f"after {most} rewrites, these rules still fire: {', '.join(sorted(rules))}"
            trial.fault = Fault(ENDLESS, f"{problem}; make one decline the others' results")
        return trial

    def trial(self, graph: Graph) -> Trial | None:
        before = self.prepared(graph)
        return None if before is None else self.run(before)

    def is_note(self, graph: Graph, feeds: Sequence[Array], fault: Fault) -> bool:
        """Whether a fault needs inputs that foreign optimisers often do not promise to handle."""
        if self.adapter is None or self.adapter.strict:
            return False
        constants = [node.attrs["value"] for node in graph.nodes if node.op == "constant"]
        floats = [array for array in constants if is_float(array.dtype)]
        if graph.attrs.get(DEFAULTS) or not all(array.size for array in (*feeds, *floats)):
            return True
        data = [*floats, *feeds] if fault.kind == WRONG_VALUES else floats
        return not all(np.isfinite(array).all() for array in data)


@dataclass(eq=False)
class Trial:
    subject: Subject
    before: Graph
    after: Graph | None = None
    outcome: Outcome | None = None  # in place of `after`, from a foreign pass
    fault: Fault | None = None  # one that needs no data to show
    refusal: UnsupportedError | None = None
    log: Log = field(default_factory=Log)
    judged: int = 0  # how often the results differed, so that the oracle had to decide
    verdict: Verdict = field(default_factory=Verdict)  # on the last feeds that were checked

    def run_passes(self) -> None:
        if adapter := self.subject.adapter:
            self.outcome = adapter.run(self.before)
            return
        self.after = after = apply_passes(self.before, self.subject.tested)
        if after is self.before:
            return
        if problem := contract.renamed_inputs(self.before, after):
            self.fault = Fault(RENAMED, problem)
        elif problem := contract.repeated_work(self.before, after):
            self.fault = None if self.subject.may_repeat_work else Fault(REPEATED, problem)

    def without_passes(self) -> Trial:
        """A trial that holds the target to the graph that the passes were given."""
        trial = Trial(self.subject, self.before, self.before)
        trial.fired = True
        return trial

    @cached_property
    def fired(self) -> bool:
        if self.after is not None and self.fault is None:
            return contract.differ(self.before, self.after)
        return self.outcome.changed if self.outcome is not None else self.fault is not None

    @cached_property
    def only_kernels(self) -> bool:
        """Whether the passes changed how the ops run, and no op. The reference cannot show that."""
        if self.after is None or self.after.structure != self.before.structure:
            return False
        return contract.kernel_plan(self.after) != contract.kernel_plan(self.before)

    @property
    def text(self) -> str:
        return self.outcome.text if self.outcome is not None else str(self.after or "")

    @cached_property
    def op_counts(self) -> tuple[Counter[str], Counter[str]]:
        """Before and after, under the names that the passes know."""
        if self.subject.adapter and self.outcome is not None:
            return self.subject.adapter.op_counts(self.before), self.outcome.op_counts
        return self.before.op_counts(), (self.after or self.before).op_counts()

    def unstable(self) -> Fault | None:
        again = self.subject.run(self.before)
        if self.after is not None and again.after is not None:
            same = not contract.differ(self.after, again.after)
        else:  # a foreign tool may make up new names each time
            same = bool(again.fault) == bool(self.fault) and again.fired == self.fired
        second = again.fault.problem if again.fault else again.text
        return None if same else Fault(UNSTABLE, f"a second run on the same graph gave\n{second}")

    @cached_property
    def run_after(self) -> Callable[..., Sequence[Array]]:
        if self.outcome is not None:
            return self.outcome
        assert self.after is not None
        return self._runner(self.after)

    @cached_property
    def run_before(self) -> Callable[..., Sequence[Array]]:
        return self._runner(self.before)

    def _runner(self, graph: Graph) -> Callable[..., Sequence[Array]]:
        target = self.subject.target
        return target.build(graph) if target else lambda *feeds: run_reference(graph, feeds)

    def check(self, feeds: Sequence[Array]) -> Fault | None:
        """The fault that shows on `feeds`, if any. Raises RefusedData."""
        self.verdict = Verdict()
        if self.refusal or not self.fired:
            return None
        if (adapter := self.subject.adapter) and not adapter.defines(self.before, feeds):
            raise RefusedData("the result is undefined")
        try:
            known: dict[Value, Array] = {}
            expected = run_reference(self.before, feeds, known)
        except (ArithmeticError, LookupError, ValueError) as error:
            raise RefusedData(error) from None
        if self.fault:  # only now is the graph known to be a program that means something
            return self.fault
        try:
            if self.after is not None and self.subject.target is None:
                actual = run_reference(self.after, feeds, known)
            else:
                actual = [np.asarray(result) for result in self.run_after(*feeds)]
        except UnsupportedError:
            return None
        except Exception as error:
            return Fault(DOES_NOT_RUN, f"{type(error).__name__}: {error}")
        old, new = ([TensorType(x.dtype, x.shape) for x in side] for side in (expected, actual))
        if old != new:
            old_text, new_text = (", ".join(map(str, side)) for side in (old, new))
            return Fault(WRONG_TYPE, f"the outputs were {old_text}, and are now {new_text}")
        # Most rewrites change no bit, and then there is nothing for the oracle to weigh.
        if all(map(_identical, expected, actual)):
            return None
        return self._judge(feeds, actual)

    @property
    def freedoms(self) -> frozenset[str]:
        """The passes', and those of whatever runs their result."""
        runners = (self.subject.target, self.outcome)
        granted = self.subject.freedoms.union([RECIPROCALS] * self.subject.may_round_quotients)
        return granted.union(*(getattr(x, "freedoms", ()) for x in runners))

    def _judge(self, feeds: Sequence[Array], actual: Sequence[Array]) -> Fault | None:
        subject, expectation = self.subject, Expectation(self.before, feeds)
        self.judged += 1
        verdict = Verdict()
        explicit = subject.all_equal or subject.max_relative_error is not None
        if explicit:
            # A target's exp and sums are not NumPy's to the bit, so it is measured from itself.
            verdict = expectation.judge(
                actual,
                freedoms=self.freedoms,
                max_relative_error=subject.max_relative_error,
                all_equal=subject.all_equal,
                against=self.run_before(*feeds) if subject.target else None,
            )
        if verdict.ok and (not explicit or (subject.target and subject.all_equal)):
            verdict = expectation.judge(actual, freedoms=self.freedoms)
        self.verdict = verdict
        return None if verdict.ok else Fault(WRONG_VALUES, verdict.problem, verdict=verdict)


def run_reference(
    graph: Graph, feeds: Sequence[Array], known: dict[Value, Array] | None = None
) -> list[Array]:
    """As `evaluate`, for feeds that are known to fit, and with no copies.

    `known` collects the values, so that the ops which a pass has left alone run only once.
    """
    values = {} if known is None else known
    if any(values.get(value, feed) is not feed for value, feed in zip(graph.inputs, feeds)):
        values = {}  # the inputs have changed places
    values.update(zip(graph.inputs, feeds))
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            if node.outputs[0] not in values:
                operands = [values[x] if isinstance(x, Value) else x for x in node.inputs]
                values.update(zip(node.outputs, evaluate_node(node, operands)))
    return [values[output] for output in graph.outputs]


def _identical(a: Array, b: Array) -> bool:
    return a.tobytes() == b.tobytes()


def _origin(error: BaseException) -> tuple[str | None, str]:
    """The rule that was running, and the last line outside our own machinery."""
    rule, place = None, ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        for item in frame.f_locals.values():
            if isinstance(item, Replacement):
                rule = item.rule
        if isinstance(owner := frame.f_locals.get("self"), Rule):
            rule = owner.name
        module = frame.f_globals.get("__name__", "")
        if not re.match(r"opgauge\.(compiler\.(?!passes)|harness)|numpy", module):
            place = f"\n  at {frame.f_code.co_filename}:{line}, in {frame.f_code.co_name}"
    return rule, place


def _fault_of(error: BaseException, *, foreign: bool) -> Fault:
    rule, place = _origin(error)
    if isinstance(error, VerifyError):
        return Fault(INVALID, str(error), rule)
    if not isinstance(error, PassError):
        return Fault(CRASH, f"{type(error).__name__}: {error}{place}", rule)
    if foreign or error.__cause__:
        return Fault(CRASH, str(error), rule)
    retyped = re.search("of type .* with|changed the outputs", str(error))
    return Fault(WRONG_TYPE if retyped else INVALID, str(error), rule)
