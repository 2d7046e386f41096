"""Checking a pass: on the program that its author wrote, and then on that program's neighbours."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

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
)
from opgauge.harness.engine.exploring import BUDGET, Explorer
from opgauge.harness.engine.findings import (
    NO_VERDICT,
    Cause,
    Failure,
    Finding,
    blamed,
    failure_of,
)
from opgauge.harness.engine.originals import Trial
from opgauge.harness.engine.passes import Passes, PassRun
from opgauge.harness.engine.stages import Foreign
from opgauge.harness.engine.subject import CRASH, REPEATED, RefusedData, Tolerance
from opgauge.harness.engine.surveys import SILENT, Survey, Voice, sizes_of
from opgauge.harness.isolation.cpu_limit import OutOfTime
from opgauge.harness.loading import load_program
from opgauge.harness.oracle import Expectation, Inconclusive
from opgauge.harness.outside import formats
from opgauge.harness.outside.bridge import ForeignPass
from opgauge.harness.outside.original import Original, Sized
from opgauge.harness.programs.edits import Edit
from opgauge.harness.programs.feeds import complete_feeds, redrawn_feeds

__all__ = ["PassDiff", "Survey", "check_pass", "count_kernels", "replay", "survey"]

BUDGET_VARIABLE = "OPGAUGE_NEIGHBOURS"


class DefaultPasses(tuple[str, ...]):
    """Base passes that the author did not ask for, to be left out if they remove the pattern."""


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
    precision: DTypeLike | None = None,
    min_sqnr: float | None = None,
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

    A pass that narrows on purpose takes `precision`, the dtype to which any step may round. A
    quantiser takes `min_sqnr`, the decibels that each output must keep.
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
        precision=precision,
        min_sqnr=min_sqnr,
        target=target,
        neighbours=neighbours,
        seed=seed,
        reproducers=reproducers,
    )
    if found.faults:
        raise AssertionError("\n".join([*found.verdict, found.report()]))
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
    voice: Voice = SILENT,
    **tolerance: Any,
) -> Survey:
    """As `check_pass`, but it returns the faults that it finds, other than those that are `known`.

    With no `effects`, the passes need not fire.
    """
    __tracebackhide__ = True
    subject = _subject(test_passes, base_passes, Tolerance.of(**tolerance))
    budget, folder = budget_of(neighbours), as_folder(reproducers)
    with seeded(seed):
        program = formats.opened(program, inputs)
        original = subject.original(program, formats.plain(inputs))
        sized = original.graphs() if original else iter(())
        first = next(sized, None)
        if original and (first is None or (subject.tolerance.min_sqnr and original.runs)):
            trial = Trial.of(subject, original, voice)
            found, record = trial.survey(effects), _record(subject)
            record.update({} if trial.fault else sizes_of(found.run))
            failures = trial.search(found, get_target(target or current_case().target), budget)
            findings = [trial.finding] if trial.finding else found.shrunk(failures, known)
            found.settle(findings, folder, record)
            return found
        program, inputs = first[:2] if first else (program, inputs)
        check = _Check(subject, program, inputs, target, effects)
        if isinstance(base_passes, DefaultPasses):
            check.leave_out_harmful_base()
        found, failure = check.first_survey(voice)
        if original and first and found.fired:
            failure = check.at_other_sizes(found, failure, original, chain([first], sized))
        return check.survey(found, failure, budget, folder, known)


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


def budget_of(neighbours: int | None) -> int:
    given = os.environ.get(BUDGET_VARIABLE) or BUDGET if neighbours is None else neighbours
    if given is not False and not str(given).isdecimal():
        name = BUDGET_VARIABLE if neighbours is None else "neighbours"
        raise OpgaugeError(f"{name} must be a count of graphs, 0 or more, not {given!r}")
    return int(given)


def _record(subject: Passes) -> dict[str, Any]:
    tolerance = subject.tolerance
    return current_case().record(
        "pass",
        passes=[item.name for item in subject.tested],
        tolerance=explicit_tolerance(tolerance.max_relative_error, tolerance.all_equal),
        freedoms=sorted(tolerance.freedoms.union(*(x.freedoms for x in subject.tested))),
    )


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
        self.given, self.notes, self.is_told = inputs, list[str](), True
        self.rng = np.random.default_rng(case.next_seed())
        self.record = _record(subject)

    def leave_out_harmful_base(self) -> None:
        bare = self.subject.replace(base=())
        may = self.effects and self.effects.must_fire and not any(x.requires for x in bare.tested)
        if may and not fires(self.subject, self.graph) and fires(bare, self.graph):
            self.subject = bare
            self.notes.append("the default base passes remove the pattern, so none was run")

    def first_survey(self, voice: Voice) -> tuple[Survey, Failure | None]:
        __tracebackhide__ = True
        found = Survey(self.first_run(), notes=self.notes, voice=voice)
        self.record.update(notes=found.notes)
        if self.subject.bridge and (names := self.subject.bridge.opaque(found.run.before)):
            found.say(f"Opaque ops: {len(names)} ({', '.join(sorted(set(names)))}).")
        return found, self.as_written(found.run)

    def at_other_sizes(
        self,
        found: Survey,
        failure: Failure | None,
        original: Original[Any],
        sized: Iterator[Sized],
    ) -> Failure | None:
        """Runs the one result at each size after the first, and says how the model came out."""
        first = next(sized)
        if isinstance(found.run.result, Foreign):
            sized = chain(sized, original.masked(found.run.result.model))
        right = [first.sizes] * (failure is None)
        for graph, inputs, sizes in sized if right and not self.subject.base else ():
            feeds, run = complete_feeds(graph, inputs, self.rng), found.run.at(graph)
            with suppress(*NO_VERDICT):
                fault, verdict, _ = run.check(feeds)
                if fault and not (other := blamed(graph, run, feeds, fault)).note:
                    failure = replace(other, edits=(Edit("values", f"it runs with {sizes}"),))
                    break
                right += [sizes] * (not fault and (verdict is None or verdict.conclusive))
        if self.is_told and not (failure and failure.note):
            found.say_how_it_went(original, right, failure is not None)
        return failure

    def survey(
        self,
        found: Survey,
        failure: Failure | None,
        budget: int,
        folder: Path | bool,
        known: Sequence[Cause],
    ) -> Survey:
        run, failures = found.run, [failure] if failure else []
        if budget and (failure is None or failure.note):
            explorer = Explorer(run, self.target, self.rng)
            failures += found.search(explorer, self.graph, self.feeds, budget)
        # After the neighbours, this also shows state that leaks from one graph to the next.
        if not failures and not found.was_stopped and (fault := run.subject.unstable(run)):
            failures.append(blamed(self.graph, run, self.feeds, fault))
        found.settle(found.shrunk(failures, known), folder, self.record)
        if failure and failure.blame.is_baseline:
            shown = (each for each in found.findings if each.first.blame.is_baseline)
            found.obstacle = next(shown, Finding(failure, failure))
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
        is_plain = not subject.bridge and not any(item.rules for item in subject.tested)
        if is_plain and run.fault and run.fault.kind == CRASH:
            return replace(run, fault=run.fault._replace(hint=formats.wrapper_hint(before)))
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
            self.record.update(sizes_of(run))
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
            self.is_told = False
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
