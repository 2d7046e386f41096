"""Checking a pass: on the program that its author wrote, and then on that program's neighbours."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from opgauge.compiler.ir import Graph
from opgauge.compiler.ops.reference import DATA_ERRORS, Feeds
from opgauge.compiler.passes import Pass, PassLike, apply_passes, as_passes
from opgauge.compiler.runtime import Target, get_target
from opgauge.errors import OpgaugeError
from opgauge.harness.arguments import as_folder, explicit_tolerance
from opgauge.harness.context import current_case, seeded
from opgauge.harness.engine import contract
from opgauge.harness.engine.expected_effects import (
    Effects,
    PassDiff,
    count_kernels,
    fires,
    removed_ops,
)
from opgauge.harness.engine.exploring import BUDGET, Explorer, Tally
from opgauge.harness.engine.findings import Cause, Failure, Finding, blamed, failure_of, findings_of
from opgauge.harness.engine.passes import Passes, PassRun
from opgauge.harness.engine.subject import REPEATED, RefusedData, Tolerance
from opgauge.harness.isolation.cpu_limit import OutOfTime
from opgauge.harness.loading import load_program
from opgauge.harness.oracle import Expectation, Inconclusive
from opgauge.harness.outside.bridge import ForeignPass
from opgauge.harness.programs.feeds import redrawn_feeds

__all__ = ["PassDiff", "Survey", "check_pass", "count_kernels", "replay", "survey"]

BUDGET_VARIABLE = "OPGAUGE_NEIGHBOURS"
MAX_UNREACHED_SHOWN = 8


class DefaultPasses(tuple[str, ...]):
    """Base passes that the author did not ask for, to be left out if they remove the pattern."""


@dataclass
class Survey:
    """What a pass did to a program, and what is wrong with it. Notes are among the findings."""

    run: PassRun
    findings: list[Finding] = field(default_factory=list)
    tally: Tally = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)
    # What runs the result is wrong on the author's program with no pass, so that went unchecked.
    obstacle: Finding | None = None

    @property
    def fired(self) -> bool:
        return self.run.changed

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.note]

    @property
    def summary(self) -> str:
        """How hard the pass was tested."""
        cells = (f"{kind} {n['ran']}/{n['fired']}/{n['failed']}" for kind, n in self.tally.items())
        lines = [f"Neighbours that ran/fired/failed: {', '.join(cells)}"] * bool(self.tally)
        if count := len(self.unreached):
            lines.append(f"No neighbour reached {count} line{'s' * (count > 1)} of the pass:")
            lines += [f"  {line}" for line in self.unreached[:MAX_UNREACHED_SHOWN]]
            lines += ["  ..."] * (count > MAX_UNREACHED_SHOWN)
        return "\n".join(lines)

    def require_checked(self) -> None:
        __tracebackhide__ = True
        if self.obstacle:
            raise Inconclusive(
                f"inconclusive: the program could not show whether {self.run.subject.label} is "
                f"right, as it fails with no pass too.\n{self.obstacle}"
            )

    def report(self) -> str:
        faults = self.faults
        parts = [str(finding) for finding in faults]
        if len(faults) > 1:
            others = [f"  and {finding.headline}" for finding in faults[1:]]
            parts.insert(0, "\n".join([faults[0].headline, *others]))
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
    seed: int | None = None,
    reproducers: str | Path | bool = True,
) -> None:
    """Runs `base_passes` and then `test_passes`, and checks what the latter did.

    The graphs before and after them run on the target. Each is compared with the other and with
    the reference run of the original, so a fault that they share cannot cancel out. Then the
    passes must stay right on up to `neighbours` similar programs. `reproducers` is the directory
    for test files that reproduce failures: by default a temporary one, and with False none.
    """
    __tracebackhide__ = True
    found = survey(
        program,
        inputs,
        test_passes=test_passes,
        base_passes=base_passes,
        effects=Effects(pass_diff, kernels, fires),
        allow=allow,
        max_relative_error=max_relative_error,
        all_equal=all_equal,
        equal_nan=equal_nan,
        target=target,
        neighbours=neighbours,
        seed=seed,
        reproducers=reproducers,
    )
    if found.faults:
        raise AssertionError(found.report())
    found.require_checked()


def survey(
    program: Any,
    inputs: Feeds | None = None,
    *,
    test_passes: Sequence[PassLike],
    base_passes: Sequence[PassLike] = (),
    effects: Effects | None = None,
    target: str | Target | None = None,
    neighbours: int | None = None,
    seed: int | None = None,
    reproducers: str | Path | bool = True,
    known: Sequence[Cause] = (),
    **tolerance: Any,
) -> Survey:
    """As `check_pass`, but it returns the faults that it finds, other than those that are `known`.

    With no `effects`, the passes need not fire.
    """
    __tracebackhide__ = True
    subject = _subject(test_passes, base_passes, Tolerance.of(**tolerance))
    budget, folder = _budget(neighbours), as_folder(reproducers)
    with seeded(seed):
        check = _Check(subject, program, inputs, target, effects)
        if isinstance(base_passes, DefaultPasses):
            check.leave_out_harmful_base()
        return check.survey(budget, folder, known)


def replay(
    graph: Graph,
    inputs: Feeds,
    *,
    test_passes: Sequence[PassLike],
    base_passes: Sequence[PassLike] = (),
    target: str | Target | None = None,
    **tolerance: Any,
) -> None:
    """Checks the passes on just this graph and data, whether they fire or not. Reproducers do.

    It takes the tolerances of `check_pass`.
    """
    __tracebackhide__ = True
    subject = _subject(test_passes, base_passes, Tolerance.of(**tolerance))
    graph, feeds = load_program(graph, inputs)
    subject = subject.replace(target=get_target(target) if target else None)
    run = subject.run(subject.after_base(graph, check=True))
    if fault := run.check(feeds).fault or subject.unstable(run):
        culprit = subject.culprit(run, feeds, fault).culprit
        raise AssertionError(f"{fault.kind} from {culprit}\n{fault.message}\n{run.text}")


def _subject(
    test_passes: Sequence[PassLike], base_passes: Sequence[PassLike], tolerance: Tolerance
) -> Passes:
    base, tested = tuple(as_passes(base_passes)), tuple(as_passes(test_passes))
    if not tested:
        raise OpgaugeError(
            "test_passes is empty, so there is nothing to check; give test_passes=[...]"
        )
    declared = (item.freedoms for item in tested if not isinstance(item, ForeignPass))
    return Passes(tested=tested, base=base, tolerance=tolerance.allowing(*declared))


def _budget(neighbours: int | None) -> int:
    given = os.environ.get(BUDGET_VARIABLE) or BUDGET if neighbours is None else neighbours
    if given is not False and not str(given).isdecimal():
        name = BUDGET_VARIABLE if neighbours is None else "neighbours"
        raise OpgaugeError(f"{name} must be a count of graphs, 0 or more, not {given!r}")
    return int(given)


class _Check:
    def __init__(
        self,
        subject: Passes,
        program: Any,
        inputs: Feeds | None,
        target: str | Target | None,
        effects: Effects | None,
    ) -> None:
        case, tolerance = current_case(), subject.tolerance
        # Neighbours have NaN on purpose, so only the author's own results are refused for it.
        self.subject = subject.replace(tolerance=tolerance.replace(equal_nan=True))
        self.effects, self.equal_nan = effects, tolerance.equal_nan
        self.target = get_target(target or case.target)
        self.graph, self.feeds = load_program(program, inputs)
        self.given, self.notes = inputs, list[str]()
        self.rng = np.random.default_rng(case.next_seed())
        self.record = case.record(
            "pass",
            passes=[item.name for item in subject.tested],
            tolerance=explicit_tolerance(tolerance.max_relative_error, tolerance.all_equal),
            freedoms=sorted(tolerance.freedoms.union(*(x.freedoms for x in subject.tested))),
        )

    def leave_out_harmful_base(self) -> None:
        bare = self.subject.replace(base=())
        may = self.effects and self.effects.must_fire and not any(x.requires for x in bare.tested)
        if may and not fires(self.subject, self.graph) and fires(bare, self.graph):
            self.subject = bare
            self.notes.append("the default base passes remove the pattern, so none was run")

    def survey(self, budget: int, folder: Path | bool, known: Sequence[Cause]) -> Survey:
        __tracebackhide__ = True
        run = self.first_run()
        found = Survey(run, notes=self.notes)
        self.record.update(notes=found.notes)
        failure = self.as_written(run)
        failures, granted = [failure] if failure else [], run.tolerance.freedoms
        if budget and (failure is None or failure.note):
            explorer = Explorer(run, self.target, self.rng)
            explorer.explore(self.graph, self.feeds, budget)
            failures += explorer.failures
            found.tally, found.unreached = dict(explorer.tally), explorer.unreached
            granted |= explorer.granted
            if mishaps := explorer.mishaps:
                found.notes.append(
                    f"opgauge itself failed on {len(mishaps)} neighbours: {mishaps[0]}"
                )
        # After the neighbours, this also shows state that leaks from one graph to the next.
        if not failures and (fault := run.subject.unstable(run)):
            failures.append(blamed(self.graph, run, self.feeds, fault))
        findings = enumerate(findings_of(failures, known))
        found.findings = [each.reproduced(folder, confirm=not at) for at, each in findings]
        found.notes += [finding.one_line for finding in found.findings if finding.note]
        if failure and failure.blame.is_baseline:
            shown = (each for each in found.findings if each.first.blame.is_baseline)
            found.obstacle = next(shown, Finding(failure, failure))
        self.record.update(neighbours=found.tally, unreached=found.unreached)
        self.record["freedoms"] = sorted(granted.union(self.record["freedoms"]))
        self.record.update(found.faults[0].fields() if found.faults else {})
        return found

    def first_run(self) -> PassRun:
        subject = self.subject
        _check_order([*subject.base, *subject.tested], self.graph)
        try:
            before = subject.after_base(self.graph, check=True)
        except (Exception, SystemExit, OutOfTime) as error:
            if (run := self.base_as_tested().run(self.graph)).fault is None:
                raise error from None
            return run
        run = subject.run(before)
        asked = self.effects is not None and self.effects.pass_diff is not None
        if asked and run.after and contract.count_costly(run.after) > contract.count_costly(before):
            fault = None if run.fault and run.fault.kind == REPEATED else run.fault
            return replace(run, subject=subject.replace(may_repeat_work=True), fault=fault)
        return run

    def base_as_tested(self) -> Passes:
        base = self.subject.base
        declared = (item.freedoms for item in (*base, *self.subject.tested))
        freedoms = self.subject.tolerance.freedoms.union(*declared)
        return Passes(tested=base, tolerance=Tolerance(freedoms), may_repeat_work=True)

    def as_written(self, run: PassRun) -> Failure | None:
        """Checks the author's own program. Raises if the test is at fault, and not the pass."""
        __tracebackhide__ = True
        if not run.fault:
            self.record.update(_sizes(run))
        try:
            failure = self.on_data(run)
            if self.effects and (failure is None or (failure.note and not run.fault)):
                self.effects.check(self.graph, run)
        except AssertionError as error:
            self.record.update(before=str(run.before), after=run.text)
            graphs = f"before:\n{run.before}\n\nafter:\n{run.text}"
            raise type(error)(f"{error}\n\n{graphs}") from None
        return failure

    def on_data(self, run: PassRun) -> Failure | None:
        """Data that the author did not give is drawn again until it shows something."""
        __tracebackhide__ = True
        for feeds in redrawn_feeds(self.graph, self.given, self.rng):
            try:
                return self.compare(run)
            except (Inconclusive, _Vacuous, RefusedData):
                self.feeds = feeds
        try:
            return self.compare(run)
        except RefusedData as error:
            raise OpgaugeError(f"the program has no result for its inputs: {error}") from None
        except (Inconclusive, _Vacuous):
            if self.effects is not None:
                raise
            self.notes.append(
                "on the program as written, no data that was tried could show a fault"
            )
            return None

    def compare(self, run: PassRun) -> Failure | None:
        """The three-way comparison: before and after, on the target and on the reference."""
        __tracebackhide__ = True
        subject, feeds = run.subject, self.feeds
        fault, verdict, _ = run.check(feeds)
        if fault:
            return blamed(self.graph, run, feeds, fault)
        verdicts, expectation = [verdict], self.expectation()
        if run.after is None or subject.bridge:  # a foreign result does not run on our target
            if failure := self.base_failure():
                return failure
        else:
            compiled = run.on(self.target)
            tolerance = self.base_as_tested().tolerance.allowing(self.target.freedoms)
            tolerance = tolerance.replace(equal_nan=self.equal_nan)
            if not (old := tolerance.judge(expectation, compiled.unchanged(*feeds))).ok:
                if failure := self.base_failure():
                    return failure
                where = f"on target {self.target.name}, before {subject.label} has run"
                raise AssertionError(f"wrong values {where}: {old.message}")
            fault, verdict, _ = compiled.check(feeds)
            if fault:
                return Failure(self.graph, feeds, compiled.subject.culprit(compiled, feeds, fault))
            verdicts += [verdict] + [old] * (subject.tolerance.max_relative_error is None)
        self.record["bound_used"] = max((each.used for each in verdicts if each), default=0.0)
        for each in filter(None, verdicts):
            each.require(subject.label)
        return None

    def expectation(self) -> Expectation:
        __tracebackhide__ = True
        try:
            expectation = Expectation(self.graph, self.feeds)
        except DATA_ERRORS as error:
            raise RefusedData(error) from None
        if not expectation.reference:
            raise AssertionError("the program has no outputs, so nothing was compared")
        if expectation.all_nan:
            raise _Vacuous("the expected output is all NaN, so nothing was compared")
        return expectation

    def base_failure(self) -> Failure | None:
        base = self.base_as_tested()
        return failure_of(base, self.graph, self.feeds) if base.tested else None


class _Vacuous(AssertionError):
    """The data could not show a fault."""


def _check_order(passes: Sequence[Pass], graph: Graph) -> None:
    """A pass whose required attribute nothing provides is misused, and not at fault."""
    known = set(graph.attrs)
    for item in passes:
        if not known.issuperset(item.requires):
            apply_passes(graph, passes[: passes.index(item) + 1])
        known.update(item.provides)


def _sizes(run: PassRun) -> dict[str, Any]:
    old, new = run.counts
    sizes: dict[str, Any] = {"ops": [old.total(), new.total()], "by_op": removed_ops(run)}
    if run.after is not None and not run.subject.bridge:
        sizes["kernels"] = [count_kernels(run.before), count_kernels(run.after)]
    return sizes
