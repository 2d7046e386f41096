"""Checking a pass: on the program that its author wrote, and then on that program's neighbours."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from opgauge.compiler.ir import Graph
from opgauge.compiler.ops.reference import Feeds
from opgauge.compiler.passes import Pass, PassLike, apply_passes, as_freedoms, as_passes
from opgauge.compiler.runtime import Target, get_target
from opgauge.errors import OpgaugeError
from opgauge.harness.arguments import check_flag, explicit_tolerance
from opgauge.harness.context import current_case
from opgauge.harness.engine import contract
from opgauge.harness.engine.blame import blame
from opgauge.harness.engine.expected_effects import Effects, PassDiff, count_kernels, removed_ops
from opgauge.harness.engine.exploring import BUDGET, Explorer, Tally
from opgauge.harness.engine.findings import Failure, Finding, failure_of, findings_of
from opgauge.harness.engine.trial import REPEATED, Fault, RefusedData, Subject, Trial
from opgauge.harness.isolation.cpu_limit import OutOfTime, allowed_seconds, within
from opgauge.harness.loading import load_program
from opgauge.harness.oracle import Expectation, Inconclusive, Verdict
from opgauge.harness.programs.feeds import redrawn_feeds

__all__ = ["PassDiff", "Survey", "check_pass", "count_kernels", "replay", "survey"]

BUDGET_VARIABLE = "OPGAUGE_NEIGHBOURS"


@dataclass
class Survey:
    """What a pass did to a program, and what is wrong with it. Notes are among the findings."""

    trial: Trial
    findings: list[Finding] = field(default_factory=list)
    tally: Tally = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def fired(self) -> bool:
        return self.trial.fired

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.note]

    @property
    def summary(self) -> str:
        cells = (f"{kind} {n['ran']}/{n['fired']}/{n['failed']}" for kind, n in self.tally.items())
        return f"Neighbours that ran/fired/failed: {', '.join(cells)}" if self.tally else ""

    def report(self) -> str:
        faults = self.faults
        parts = [str(finding) for finding in faults]
        if len(faults) > 1:
            parts = [faults[0].headline + f" (the first of {len(faults)} causes)", *parts]
        return f"\n\n{'-' * 40}\n".join(parts) + f"\n\n{self.summary}".rstrip()


def check_pass(
    program: Any,
    inputs: Feeds | None = None,
    *,
    test_passes: Sequence[PassLike],
    base_passes: Sequence[PassLike] = (),
    pass_diff: PassDiff = None,
    kernels: tuple[int, int] | None = None,
    fires: bool | None = None,
    allow: Iterable[str] = (),
    max_relative_error: float | None = None,
    all_equal: bool = False,
    equal_nan: bool = True,
    target: str | Target | None = None,
    neighbours: int | None = None,
    reproducers: str | Path | bool = True,
) -> None:
    """Runs `base_passes` and then `test_passes`, and checks what the latter did.

    The graphs before and after them run on the target. Each is compared with the other and with
    the reference run of the original, so a fault that they share cannot cancel out. Then the
    passes must stay right on up to `neighbours` similar programs. `reproducers` is the directory
    for test files that reproduce failures: by default a temporary one, and with False none.
    """
    __tracebackhide__ = True
    check_flag("equal_nan", equal_nan)
    subject = _subject(test_passes, base_passes, allow, max_relative_error, all_equal)
    check = _Check(subject, program, inputs, target, Effects(pass_diff, kernels, fires), equal_nan)
    found = check.run(neighbours, reproducers)
    if found.faults:
        raise AssertionError(found.report())


def survey(
    program: Any,
    inputs: Feeds | None = None,
    *,
    test_passes: Sequence[PassLike],
    base_passes: Sequence[PassLike] = (),
    allow: Iterable[str] = (),
    max_relative_error: float | None = None,
    all_equal: bool = False,
    target: str | Target | None = None,
    neighbours: int | None = None,
    reproducers: str | Path | bool = True,
) -> Survey:
    """As `check_pass`, but it returns the faults that it finds, and the passes need not fire."""
    subject = _subject(test_passes, base_passes, allow, max_relative_error, all_equal)
    return _Check(subject, program, inputs, target, None, True).run(neighbours, reproducers)


def replay(
    graph: Graph,
    inputs: Feeds,
    *,
    test_passes: Sequence[PassLike],
    base_passes: Sequence[PassLike] = (),
    allow: Iterable[str] = (),
    max_relative_error: float | None = None,
    all_equal: bool = False,
    target: str | None = None,
) -> None:
    """Checks the passes on just this graph and data, whether they fire or not. Reproducers do."""
    __tracebackhide__ = True
    subject = _subject(test_passes, base_passes, allow, max_relative_error, all_equal)
    graph, feeds = load_program(graph, inputs)
    subject = subject.replace(target=get_target(target) if target else None)
    trial = subject.run(apply_passes(graph, subject.base))
    if fault := trial.check(feeds) or trial.unstable():
        culprit = blame(trial, feeds, fault).culprit
        raise AssertionError(f"{fault.kind} from {culprit}\n{fault.message}\n{trial.text}")


def _subject(
    test_passes: Sequence[PassLike],
    base_passes: Sequence[PassLike],
    allow: Iterable[str],
    max_relative_error: float | None,
    all_equal: bool,
) -> Subject:
    base, tested = tuple(as_passes(base_passes)), tuple(as_passes(test_passes))
    if not tested:
        raise OpgaugeError(
            "test_passes is empty, so there is nothing to check; give test_passes=[...]"
        )
    explicit_tolerance(max_relative_error, all_equal)
    freedoms = as_freedoms(allow).union(*(item.freedoms for item in tested))
    return Subject(tested, base, freedoms, max_relative_error, all_equal)


def _budget(neighbours: int | None) -> int:
    given = os.environ.get(BUDGET_VARIABLE) or BUDGET if neighbours is None else neighbours
    if given is not False and not str(given).isdecimal():
        name = BUDGET_VARIABLE if neighbours is None else "neighbours"
        raise OpgaugeError(f"{name} must be a count of graphs, 0 or more, not {given!r}")
    return int(given)


def _folder(reproducers: Any) -> Path | bool:
    if isinstance(reproducers, bool):
        return reproducers
    if not isinstance(reproducers, str | os.PathLike) or "\0" in str(reproducers):
        raise OpgaugeError(f"reproducers must be a directory, True or False, not {reproducers!r}")
    path = Path(reproducers)
    if file := next((each for each in (path, *path.parents) if os.path.isfile(each)), None):
        raise OpgaugeError(f"reproducers must be a directory, but {file} is a file")
    return path


class _Check:
    def __init__(
        self,
        subject: Subject,
        program: Any,
        inputs: Feeds | None,
        target: str | Target | None,
        effects: Effects | None,
        equal_nan: bool,
    ) -> None:
        case = current_case()
        self.subject, self.effects, self.equal_nan = subject, effects, equal_nan
        self.target = get_target(target or case.target)
        self.graph, self.feeds = load_program(program, inputs)
        self.given = inputs
        self.rng = np.random.default_rng(case.next_seed())
        self.record = case.record(
            "pass",
            passes=[item.name for item in subject.tested],
            tolerance=explicit_tolerance(subject.max_relative_error, subject.all_equal),
            freedoms=sorted(subject.freedoms),
        )

    def run(self, neighbours: int | None, reproducers: str | Path | bool) -> Survey:
        __tracebackhide__ = True
        budget, directory = _budget(neighbours), _folder(reproducers)
        trial = self.first_trial()
        found = Survey(trial)
        failure = self.as_written(trial)
        failures = [failure] if failure else []
        if budget and (failure is None or failure.note):
            explorer = Explorer(trial.subject, self.target, self.rng)
            explorer.explore(self.graph, self.feeds, trial, budget)
            failures += explorer.failures
            found.tally, found.notes = dict(explorer.tally), list(dict.fromkeys(explorer.notes))[:3]
        # After the neighbours, this also shows state that leaks from one graph to the next.
        if not failures and (fault := trial.unstable()):
            failures.append(self.failure(trial, fault))
        found.findings = findings_of(failures, directory)
        found.notes += [finding.headline for finding in found.findings if finding.note]
        self.record.update(neighbours=found.tally, notes=found.notes)
        for finding in found.faults[:1]:
            first = finding.first.trial
            self.record.update(before=str(first.before), after=first.text)
            if path := finding.reproducer:
                self.record["reproducer"] = path.read_text(encoding="utf-8")
        return found

    def failure(self, trial: Trial, fault: Fault) -> Failure:
        return Failure(self.graph, self.feeds, trial, fault, blame(trial, self.feeds, fault))

    def first_trial(self) -> Trial:
        subject = self.subject
        _check_order([*subject.base, *subject.tested], self.graph)
        try:
            with within(allowed_seconds(len(self.graph.nodes))):
                before = apply_passes(self.graph, subject.base)
        except (Exception, SystemExit, OutOfTime):
            return self.base_as_tested().run(self.graph)
        trial = subject.run(before)
        if trial.refusal:
            raise trial.refusal
        asked = self.effects is not None and self.effects.pass_diff is not None
        if (
            asked
            and trial.after
            and contract.count_costly(trial.after) > contract.count_costly(before)
        ):
            trial.subject = subject.replace(may_repeat_work=True)
            trial.fault = None if trial.fault and trial.fault.kind == REPEATED else trial.fault
        return trial

    def base_as_tested(self) -> Subject:
        freedoms = self.subject.freedoms.union(*(item.freedoms for item in self.subject.base))
        return Subject(self.subject.base, (), freedoms, may_repeat_work=True)

    def as_written(self, trial: Trial) -> Failure | None:
        """Checks the author's own program. Raises if the test is at fault, and not the pass."""
        __tracebackhide__ = True
        if not trial.fault:
            self.record.update(_sizes(trial))
        try:
            failure = self.on_data(trial)
            if failure is None and self.effects:
                self.effects.check(self.graph, trial)
        except AssertionError as error:
            self.record.update(before=str(trial.before), after=trial.text)
            graphs = f"before:\n{trial.before}\n\nafter:\n{trial.text}"
            raise type(error)(f"{error}\n\n{graphs}") from None
        return failure

    def on_data(self, trial: Trial) -> Failure | None:
        """Data that the author did not give is drawn again until it shows something."""
        __tracebackhide__ = True
        for feeds in redrawn_feeds(self.graph, self.given, self.rng):
            try:
                return self.compare(trial)
            except (Inconclusive, _Vacuous, RefusedData):
                self.feeds = feeds
        try:
            return self.compare(trial)
        except RefusedData as error:
            raise OpgaugeError(f"the program has no result for its inputs: {error}") from None
        except (Inconclusive, _Vacuous):
            if self.effects is not None:
                raise
            return None

    def compare(self, trial: Trial) -> Failure | None:
        """The three-way comparison: before and after, on the target and on the reference."""
        __tracebackhide__ = True
        subject, feeds = trial.subject, self.feeds
        if fault := trial.check(feeds):
            return self.failure(trial, fault)
        verdicts = [trial.verdict]
        expectation = self.expectation()
        if not subject.adapter:
            on_target = Trial(subject.replace(target=self.target), trial.before, trial.after)
            on_target.log = trial.log
            freedoms = self.base_as_tested().freedoms | self.target.freedoms
            old = expectation.judge(
                on_target.run_before(*feeds), freedoms=freedoms, equal_nan=self.equal_nan
            )
            if not old.ok:
                return self.blame_base(old)
            if fault := on_target.check(feeds):
                return self.failure(on_target, fault)
            verdicts += [on_target.verdict] + [old] * (subject.max_relative_error is None)
        self.record["bound_used"] = max(verdict.used for verdict in verdicts)
        for verdict in verdicts:
            verdict.require(subject.label)
        return None

    def expectation(self) -> Expectation:
        __tracebackhide__ = True
        try:
            expectation = Expectation(self.graph, self.feeds)
        except (ArithmeticError, LookupError, ValueError) as error:
            raise RefusedData(error) from None
        if not expectation.reference:
            raise AssertionError("the program has no outputs, so nothing was compared")
        if expectation.all_nan:
            raise _Vacuous("the expected output is all NaN, so nothing was compared")
        return expectation

    def blame_base(self, verdict: Verdict) -> Failure:
        __tracebackhide__ = True
        base = self.base_as_tested()
        failure = failure_of(base, self.graph, self.feeds) if base.tested else None
        if failure is None:
            where = f"on target {self.target.name}, before {self.subject.label} has run"
            raise AssertionError(f"wrong values {where}: {verdict.message}")
        return failure


class _Vacuous(AssertionError):
    """The data could not show a fault."""


def _check_order(passes: Sequence[Pass], graph: Graph) -> None:
    """A pass whose required attribute nothing provides is misused, and not at fault."""
    known = set(graph.attrs)
    for item in passes:
        if not known.issuperset(item.requires):
            apply_passes(graph, passes[: passes.index(item) + 1])
        known.update(item.provides)


def _sizes(trial: Trial) -> dict[str, Any]:
    old, new = trial.op_counts
    sizes: dict[str, Any] = {"ops": [old.total(), new.total()], "by_op": removed_ops(trial)}
    if trial.after is not None:
        sizes["kernels"] = [count_kernels(trial.before), count_kernels(trial.after)]
    return sizes
